import bz2
import csv
import gzip
import io
import lzma
import unicodedata
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hosvd.tags import LabelWarning, TagRecommender, read_taggings

ROWS = [
    ["ada", "007", "NA"],
    ["ada", "7", "rock, hard; loud"],
    ["björn", "1.0", "café"],
    ["null", "1e3", 'say "hi"'],
    ["cy", "7", "rock 'n' roll"],
    ["cy", "#1", "two\nlines"],
]
HEADER = ["user", "item", "tag"]
POSITIONS = {"user": 0, "item": 1, "tag": 2}


def table(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_taggings(tmp_path / name, **options)

    return read


AS_SAVED = {
    "clean": table(),
    **{f"separator {mark!r}": table(delimiter=mark) for mark in ";\t| "},
    **{code: table().encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")},
    "decomposed accents": unicodedata.normalize("NFD", table()),
    "windows line ends": table(lineterminator="\r\n"),
    "old mac line ends": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "no last line end": table().rstrip(),
    "all quoted, with a byte order mark": table(quoting=csv.QUOTE_ALL, delimiter=";").encode("utf-8-sig"),
    "header case and spaces": table([[" User ", "ITEM", "Tag\xa0"], *ROWS]),
    "header with ids": table([["User ID", "item_id", "tagId"], *ROWS], delimiter="|"),
    "a tag and its id": table([[*HEADER, "tag_id"], *([*row, "1"] for row in ROWS)]),
    "padded cells": table([HEADER, *([f" {cell} \0" for cell in row] for row in ROWS)]),
    "columns reversed": table(row[::-1] for row in (HEADER, *ROWS)),
    "index and empty columns": table([["", *HEADER, "", ""], *(["0", *row, "", ""] for row in ROWS)]),
    "title": 'Export, 2" "wide\n\nsep=;\n' + table(delimiter=";"),
    "title with the header's words": "List of user item tag triples\n" + table(),
    "title padded by a spreadsheet": "Tags,,\n,,\n" + table(),
    "empty rows": "\n" + table([HEADER, [], ROWS[0], ["", "", ""], [" "], *ROWS[1:], [], ["", ""]]),
    "a separator after every row": table([[*HEADER, "n"], *([*row, "1", ""] for row in ROWS)]),
    "a separator after one row": table([HEADER, [*ROWS[0], ""], *ROWS[1:]]),
    "two files joined": table([HEADER, *ROWS[:2]]) + "\ufeff" + table([HEADER, *ROWS[2:]]),
}


GUESSED = pytest.mark.filterwarnings("ignore:.*is not UTF-8:UnicodeWarning")


@GUESSED
@pytest.mark.parametrize("form", AS_SAVED)
def test_reads_as_a_clean_file(read, form):
    frame = read(AS_SAVED[form])
    assert list(frame) == HEADER
    assert frame.values.tolist() == ROWS
    assert frame.attrs["incomplete_rows"] == 0


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed(read, suffix, packer):
    packed = packer.compress(table().encode())
    assert read(packed, f"t.csv.{suffix}").values.tolist() == ROWS
    with pytest.raises(ValueError, match="cannot be decompressed"):
        read(packed[:-10], f"t.csv.{suffix}")


@GUESSED
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_decides_the_encoding(read, encoding):
    content = table([HEADER, *[["u", "i", "plain"]] * 30_000, ["u", "i", "naïve señor"]]).encode(encoding)
    assert read(content)["tag"].iloc[-1] == "naïve señor"


@GUESSED
def test_a_cyrillic_code_page(read):
    rows = [["анна", "картина", "русская живопись"], ["иван", "песня", "народная музыка"]]
    assert read(table([HEADER, *rows]).encode("cp1251")).values.tolist() == rows


@pytest.mark.filterwarnings("error::UnicodeWarning")
@pytest.mark.parametrize(
    ("page", "word"), [("cp1250", "příběh"), ("cp1251", "рок"), ("cp1254", "şarkı"), ("mac_roman", "café")]
)
def test_a_code_page_is_never_guessed_silently(read, page, word):
    content = table([HEADER, *[["u", "i", "plain"]] * 300, ["u", "i", word]]).encode(page)
    with pytest.warns(UnicodeWarning, match="not UTF-8.*line 302 is 'u,i,.*give encoding") as caught:
        read(content)
    assert caught[0].filename == __file__
    assert read(content, encoding=page)["tag"].iloc[-1] == word


def test_stray_bytes_in_utf8_are_refused(read):
    with pytest.raises(ValueError, match=r"mixes encodings.*line \d+ is not \('u,i,na"):
        read(table().encode() + b"u,i,na\xefve\n")


@pytest.mark.filterwarnings("error::UnicodeWarning")
@pytest.mark.parametrize("saved_as", ["cp1250", "utf-8", "utf-16"])
def test_encoding_holds_for_names_that_are_not_in_unicode(read, tmp_path, saved_as):
    (tmp_path / "names.csv").write_text("1,příběh\n2,łódź\n", saved_as)
    frame = read("user,item,tag\nu,i,1\nu,i,2\n", names={"tag": tmp_path / "names.csv"}, encoding="cp1250")
    assert frame["tag"].tolist() == ["příběh", "łódź"]


@pytest.mark.parametrize("mark", ",;\t")
def test_positions_read_a_file_with_or_without_header(read, mark):
    assert read(table(ROWS, delimiter=mark), columns=POSITIONS).values.tolist() == ROWS
    with_header = table([["userID", "film", "tag"], *ROWS], delimiter=mark)
    assert read(with_header, columns=POSITIONS).values.tolist() == ROWS
    assert read(f"Tags{mark}{mark}\n" + with_header, columns=POSITIONS).values.tolist() == ROWS


@pytest.mark.parametrize("tag", ["x;y", "x|y", "x y z"])
def test_another_separator_in_every_label(read, tmp_path, tag):
    assert read(f"a,1,{tag}\nb,2,{tag}\n", columns=POSITIONS)["tag"].tolist() == [tag, tag]
    (tmp_path / "movies.csv").write_text(
        f'movieId,title,genres\n1,"Fly, The",{tag}\n2,Up,{tag}\n3,It,{tag}\n'
    )
    frame = read("user,item,tag\na,1,x\na,2,x\n", names={"item": tmp_path / "movies.csv"})
    assert frame["item"].tolist() == ["Fly, The", "Up"]


def test_columns_and_modes(read):
    content = "city,word,film,user\nRome,ciao,f1,ada\n"
    frame = read(content, columns={"city": "City", "tag": "word", "item": "film"})
    assert frame.to_dict("records") == [{"user": "ada", "item": "f1", "tag": "ciao", "city": "Rome"}]
    assert list(frame) == [*HEADER, "city"]
    assert list(read(content, modes=["word", "city"])) == ["word", "city"]
    assert list(read("film,tag\nf,t\n", columns={"item": "film"})) == ["item", "tag"]


def test_missing_labels_are_counted_with_their_lines(read, tmp_path):
    content = 'Title\nuser,item,tag,day\na,1,"x\ny",1\na,,y,1\n\nb,2\n,,,3\nb,2, ,1\nb,2,z\n'
    with pytest.warns(LabelWarning, match=r"left out 4 of 6 rows .*\(line 5, 7, 8, 9\)") as caught:
        frame = read(content)
    assert caught[0].filename == __file__
    assert frame["tag"].tolist() == ["x\ny", "z"]
    assert frame.attrs["incomplete_rows"] == 4
    with pytest.warns(LabelWarning, match="4 of 6"):
        assert TagRecommender("popular").fit(tmp_path / "t.csv").n_taggings == 2


def workbook():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("xl/workbook.xml", table())
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "is empty"),
        (",,\n,,\n", {}, "no header"),
        ("user,item,tag\n", {}, "no row with a label"),
        (table(ROWS), {}, "no header.*its position"),
        ("Title\nuser,film,tag\na,b,c\n", {}, r"\['item'\]; line 2 has \['user', 'film', 'tag'\]"),
        ("user,item,tag,tag\na,b,c,d\n", {}, "several columns that could be 'tag'"),
        ("user,item,tag\na,b,c\na,b,rock, hard\n", {}, "line 3: 4 cells in a table of 3"),
        ("user,item,tag,note\na,b,c,\na,b,rock, hard,\n", {}, "line 3: 5 cells in a table of 4"),
        ('user,item,tag\na,b,"open\na,b,c\n', {}, "line 2: a quotation mark"),
        ('user\titem\ttag\na\t"Weird Al" Y.\tc\n', {}, "line 2.*quoted=False"),
        ("user,item,tag,time\na,b,c,17\na,c,18\n", {}, "line 3: 3 cells in a table of 4"),
        (workbook(), {}, "not a text file"),
        (table().encode("cp1252"), {"encoding": "utf-8"}, "cannot be read as utf-8"),
        (table(), {"encoding": "runes"}, "cannot be read as runes"),
        (table(), {"separator": "::"}, "separator must be one character"),
        (table(), {"columns": {"user": 0, "item": 1, "tag": 3}}, "3 columns, too few"),
        ("a,new wave music\nb,free jazz trio\n", {"columns": POSITIONS}, "2 columns, too few"),
        (table(), {"columns": {"user": "item", "item": "item"}}, "to several modes"),
        (table(), {"columns": {"city": "tag"}, "modes": HEADER}, "not among the modes"),
        (table(), {"columns": {"user": 0, "item": "item"}}, r"all modes or to none: \['item'\]"),
        (table(), {"names": "films.csv"}, "names must map"),
        ('user\titem\ttag\na\t1\t"open\nb\t2\tx\nc\t3\t12"\n', {}, "line 2.*whole rows.*quoted=False"),
        ('user,item,tag,note\na,1,x,"so\n\nb,2,y,7"\n', {}, "line 2.*whole rows"),
        (table(), {"columns": HEADER}, "columns must map"),
        (table(), {"names": {"film": "x"}}, "not one of the modes"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_the_cause_is_named(read, content, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        read(content, **options)


def test_unquoted(read):
    frame = read('user\titem\ttag\na\t"Weird Al" Y.\t"open\nb\tc\t12"\n', quoted=False)
    assert frame.values.tolist() == [["a", '"Weird Al" Y.', '"open'], ["b", "c", '12"']]


def test_names_never_merge_two_ids(read, tmp_path):
    (tmp_path / "names.tsv").write_text("id\tname\n1\tEmma\n2\tEmma\n3\t311\n4\tUp\n9\tUp\n")
    content = table([HEADER, *(["u", item, "t"] for item in (1, 2, 3, 311, 4, 5))])
    frame = read(content, names={"item": tmp_path / "names.tsv"})
    assert frame["item"].tolist() == ["Emma (1)", "Emma (2)", "311 (3)", "311 (311)", "Up (4)", "5"]
    for names, cause in (
        ("1,a\n1,b\n", "several names for the id '1'"),
        ("a,1\nb,2\n", "hold the id, such as '1'"),
        ("id,name\na,1\n", "names no item"),
    ):
        (tmp_path / "names.tsv").write_text(names)
        with pytest.raises(ValueError, match=cause):
            read(content, names={"item": tmp_path / "names.tsv"})


LABELS = st.text("ab7é語,;\t\"'\n =#\\", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@given(rows=st.lists(st.lists(LABELS, min_size=3, max_size=3), min_size=1), mark=st.sampled_from(",;\t|"))
def test_whatever_csv_writes_comes_back(tmp_path_factory, rows, mark):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(table([HEADER, *rows], delimiter=mark).encode())
    assert read_taggings(path, split=False).values.tolist() == rows


@GUESSED
@pytest.mark.filterwarnings("ignore::hosvd.tags.LabelWarning")
@given(
    cut=st.integers(0, len(table())),
    noise=st.binary(max_size=8) | st.text(max_size=8).map(str.encode),
    columns=st.sampled_from([None, POSITIONS]),
)
def test_damage_gives_labels_or_a_value_error(tmp_path_factory, cut, noise, columns):
    path, content = tmp_path_factory.getbasetemp() / "damaged.csv", table().encode()
    path.write_bytes(content[:cut] + noise + content[cut + 3 :])
    try:
        outcome = read_taggings(path, columns=columns).map(len).to_numpy().all()
    except ValueError as error:
        outcome = "damaged.csv" in str(error)
    assert outcome


@GUESSED
def test_lastfm_with_names(data):
    folder = data / "lastfm"
    names = {"item": folder / "artists.dat", "tag": folder / "tags.dat"}
    frame = read_taggings(
        folder / "user_taggedartists.dat", columns={"item": "artistID"}, names=names, quoted=False
    )
    assert (len(frame), *frame.nunique()) == (186_479, 1892, 12_523, 9749)
    assert {"Björk", '"Weird Al" Yankovic'} <= set(frame["item"])
    assert "español" in set(frame["tag"])


@pytest.mark.parametrize("words", [["ñ"] * 10, ["½", "café", "ß"], ["é", "Motörhead"], ["é"], ["Åse", "€"]])
def test_a_few_western_accents_are_not_taken_for_another_script(words, read):
    rows = [["ada", "1", word] for word in words]
    with pytest.warns(UnicodeWarning, match="1252"):
        assert read(table([HEADER, *rows]).encode("cp1252")).values.tolist() == rows
