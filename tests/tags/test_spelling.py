"""Files of names, several tags in a cell, and letter case."""

import pandas as pd
import pytest

import hosvd
from hosvd.tags import LabelWarning, TagRecommender, read_taggings

FILMS = pd.DataFrame({"id": [1, 2, 3], "year": [1996, 2009, 2017], "title": ["Emma", "Up", "It"]})


@pytest.fixture
def named(tmp_path):
    def named(text, mark=",", name="names.csv", **options):
        (tmp_path / "t.csv").write_text("user,item,tag\nu,1,t\nu,2,t\n".replace(",", mark))
        if text is not None:
            (tmp_path / name).write_text(text)
        return read_taggings(tmp_path / "t.csv", names={"item": tmp_path / name}, **options)["item"].tolist()

    return named


@pytest.fixture
def tags(tmp_path):
    def tags(cells, **options):
        pd.DataFrame({"user": "u", "item": range(len(cells)), "tag": cells}).to_csv(tmp_path / "t.csv")
        return read_taggings(tmp_path / "t.csv", **options)["tag"].tolist()

    return tags


NAMES = {
    "pandas' index": FILMS[["id", "title"]].to_csv(),
    "pandas' index, and unknown headings": ",film,titre\n0,1,Emma\n1,2,Up\n",
    "saved twice": ",Unnamed: 0,film,title\n0,0,1,Emma\n1,1,2,Up\n",
    "ids as the index": ",title\n1,Emma\n2,Up\n",
    "write.csv": '"","id","name"\n"1",2,"Up"\n"2",1,"Emma"\n',
    "write.table": '"id" "name"\n"1" 2 "Up"\n"2" 1 "Emma"\n',
    "a year between": FILMS.to_csv(index=False),
    "a year between, and an index": FILMS.to_csv(),
    "an unknown heading of ids": "year,film,Film title\n1996,1,Emma\n2009,2,Up\n",
    "the name first": "name,id\nEmma,1\nUp,2\n",
    "another id": "imdbId,item_id,item\n2,1,Emma\n1,2,Up\n",
    "headings that merely end in id": "code,title,valid\n1,Emma,2\n2,Up,1\n3,It,1\n",
    "a foreign key": "owner_id,nr,title\n2,1,Emma\n1,2,Up\n1,3,It\n",
    "a stem of its own": "movieId,fileName,movieName\n1,e.jpg,Emma\n2,u.jpg,Up\n",
    "a title": "Films, by year\n\n" + FILMS.to_csv(index=False),
    "no header": "1|Emma|1996\n2|Up|2009\n",
}


@pytest.mark.parametrize("form", NAMES)
def test_names_are_found(named, form):
    assert named(NAMES[form]) == ["Emma", "Up"]


def test_names_in_other_formats(named, tmp_path):
    FILMS.set_index("id").to_parquet(tmp_path / "n.parquet")
    FILMS.to_excel(tmp_path / "n.xlsx")
    FILMS.assign(cast=[["a"], [], []]).to_json(tmp_path / "n.jsonl", orient="records", lines=True)
    for ending in "parquet", "xlsx", "jsonl":
        assert named(None, name=f"n.{ending}") == ["Emma", "Up"]


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("id,director,titre\n1,McGrath,Emma\n2,Docter,Up\n", ("id", "Titre")),
        ("imdbId,movieId,title\n2,1,Emma\n1,2,Up\n", ("movieId", "title")),
        ("id,filename,heading\n1,e.jpg,Emma\n2,u.jpg,Up\n", ("id", "heading")),
        ("nr,title,owner_id\n1,Emma,2\n2,Up,1\n", ("nr", "title")),
        ("0,1,Emma\n1,2,Up\n", (1, 2)),
        ("1,1996,Emma\n2,2009,Up\n", (0, 2)),
    ],
)
def test_doubtful_names_are_refused_with_the_choice(named, text, choice):
    with pytest.raises(ValueError, match=r"columns begin .*name_columns=\{'item'"):
        named(text)
    assert named(text, name_columns={"item": choice}) == ["Emma", "Up"]
    with pytest.raises(ValueError, match="must be two of the columns"):
        named(text, name_columns={"item": (choice[0], "absent")})


def test_years_are_no_names(named):
    with pytest.raises(ValueError, match="name_columns"):
        named("id,year\n1,1996\n2,2009\n")
    assert named(None, name_columns={"item": (0, 1)}) == ["1996", "2009"]


def test_the_heading_in_the_taggings_picks_the_ids(tmp_path):
    (tmp_path / "t.csv").write_text("user,movieId,tag\nu,1,t\n")
    (tmp_path / "n.csv").write_text("id,movieId,title\n1,2,Up\n2,1,Emma\n")
    found = read_taggings(tmp_path / "t.csv", columns={"item": "movieId"}, names={"item": tmp_path / "n.csv"})
    assert found["item"].tolist() == ["Emma"]


def test_the_separator_reaches_names(named):
    assert named("1^Fly, The\n2^Up, Up\n", "^", separator="^") == ["Fly, The", "Up, Up"]
    assert named("id,title,genres\n1,Emma,a|b\n2,Up,c|d\n", "|", separator="|") == ["Emma", "Up"]


@pytest.mark.parametrize(
    ("cells", "mark"),
    [
        (["jazz, piano, 50s", "jazz,trumpet,", "jazz"], ","),
        (["jazz|piano|50s", "jazz|trumpet", "jazz"], "|"),
        (["['jazz', 'piano', '50s']", '{jazz,"trumpet"}', '["jazz"]'], ","),
    ],
)
def test_lists_are_split_on_request_and_never_guessed(tags, cells, mark):
    assert tags(cells, split=mark) == ["jazz", "piano", "50s", "jazz", "trumpet", "jazz"]
    assert tags(cells, split=False) == cells
    with pytest.raises(ValueError, match=f"several tags in a cell.*split='[{mark}]'"):
        tags(cells)


def test_a_quoted_member_of_a_list_keeps_its_comma(tags):
    cells = ['{jazz,"rock, hard"}', str(["a, b", "rock 'n' roll"]), "['tis, 12\"]"]
    assert tags(cells, split=",") == ["jazz", "rock, hard", "a, b", "rock 'n' roll", "'tis", '12"']


def test_a_few_commas_are_no_lists(tags):
    for cells in ["rock, hard", "rock, soft", *["rock"] * 10], ["Paris, France", "Rome, Italy"]:
        assert tags(cells) == cells


def test_real_lists_and_empty_ones(tmp_path):
    frame = pd.DataFrame({"user": "u", "item": [1, 2, 3], "tag": [["a, b", " c"], [], ["d"]]})
    frame.to_parquet(tmp_path / "t.parquet")
    with pytest.warns(LabelWarning, match=r"left out 1 .*row 2"):
        found = read_taggings(tmp_path / "t.parquet")
    assert found[["item", "tag"]].values.tolist() == [["1", "a, b"], ["1", "c"], ["3", "d"]]


def test_case_is_folded_under_the_commonest_spelling(tags, tmp_path):
    cells = ["sci-fi", "Sci-Fi", "Sci-Fi", "ÉTÉ", "été"]
    assert tags(cells) == tags(cells[::-1])[::-1] == ["Sci-Fi"] * 3 + ["été"] * 2
    assert tags(cells, fold_case=False) == cells
    (tmp_path / "t.csv").write_text("user,item,tag\nAda,aB,x\nada,Ab,x\n")
    assert read_taggings(tmp_path / "t.csv").nunique().tolist() == [2, 2, 1]


def test_queries_follow_unless_the_model_tells_cases_apart(tmp_path):
    frame = pd.DataFrame({"user": "u", "item": [1, 2, 3], "tag": ["Sci-Fi", "us", "US"]})
    TagRecommender("popular").fit(frame[:2]).save(tmp_path / "m.npz")
    model = hosvd.load(tmp_path / "m.npz")
    assert model.search("SCI-FI", k=1)["item"][0] == 1
    assert model.recommend({"item": 1}, exclude="sci-fi")["tag"].tolist() == ["us"]
    assert model.similar("tag", "US")["tag"].tolist() == ["Sci-Fi"]
    model = TagRecommender("popular").fit(frame)
    assert [model.search(tag, k=1)["item"][0] for tag in ("us", "US")] == [2, 3]
    with pytest.raises(ValueError, match="no tag 'Us'"):
        model.search("Us")
