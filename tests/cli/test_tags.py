import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import python_running

import hosvd

WORDS = ["=1+1", "+49", "-ish", "@home", "a,\r=b", "\x1b[31mred", "007", "語"]


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.fixture(autouse=True)
def _model(run):
    """Film f has the word WORDS[f] from most users."""
    with open("t.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(["User", "film", "tag", "city"])
        writer.writerows((u, f, WORDS[f], "NS"[u % 2]) for u in range(6) for f in range(8) if u != f)
    summary = run("tags fit t.csv --column item=film -o m.npz").summary
    assert summary["modes"] == "user (6), item (8), tag (8)"
    assert summary["taggings"] == "42"
    assert summary["holds"].endswith("most taggings can be inferred from these")


def test_recommend_and_search_give_what_the_library_gives(run):
    model = hosvd.load("m.npz")
    expected = model.recommend({"user": 1, "item": 7}, k=3, exclude=WORDS[:1])
    found = rows(run("tags recommend m.npz --user 1 --item 7 -k 3 --exclude =1+1").out)
    assert found[0] == {"rank": "1", "tag": "語", "score": str(expected["score"][0])}
    assert [float(row["score"]) for row in found] == expected["score"].tolist()
    expected = model.search(["007", "語"], k=4, context={"user": 2})
    assert [row["item"] for row in rows(run("tags search m.npz 007 語 --user 2 -k 4").out)] == list(
        expected["item"]
    )
    assert "user" in rows(run("tags search m.npz 007 --of user").out)[0]
    assert run("info m.npz").summary["model"] == "tags, blend"


def test_a_table_of_queries_keeps_its_rows_and_no_tag_is_a_formula(run):
    Path("q.csv").write_text("user,film\n=cmd,0\n,1\n1,2\n1,3\n1,4\n1,6\n")
    warning = "hosvd: warning: 1 of 6 queries have an unknown user, such as '=cmd': answering without it\n"
    assert run("tags recommend m.npz --queries q.csv --column item=film -k 1 -o out.csv") == (0, "", warning)
    found = rows(Path("out.csv").read_bytes().decode())
    assert list(found[0]) == ["query", "item", "user", "rank", "tag", "score"]
    assert [row["tag"] for row in found] == ["'=1+1", "'+49", "'-ish", "'@home", "a,\r=b", "007"]
    assert [row["user"] for row in found[:2]] == ["'=cmd", ""]


def test_queries_of_one_column(run):
    Path("q.csv").write_text("Item ID\n6\n7\n")
    found = rows(run("tags recommend m.npz --queries q.csv --user 3 -k 1").out)
    assert [(row["user"], row["tag"]) for row in found] == [("3", "007"), ("3", "語")]


def test_a_column_of_queries_is_not_ignored_silently(run):
    Path("q.csv").write_text("user,film\n1,6\n")
    assert "'q.csv' has no column for ['item']" in run("tags recommend m.npz --queries q.csv").err
    assert run("tags recommend m.npz --queries q.csv --item 6").err == ""


def test_a_terminal_gets_a_table_without_control_codes(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    header, first = run("tags recommend m.npz --item 5 -k 1").out.splitlines()
    assert header.split() == ["rank", "tag", "score"]
    assert first.split()[:2] == ["1", r"\x1b[31mred"]


def test_unknown_labels_and_missing_ones_are_reported(run):
    result = run("tags recommend m.npz --user zed --item 6 -k 1")
    assert result.err == "hosvd: warning: the model has no user 'zed': answering without it\n"
    assert rows(result.out)[0]["tag"] == "007"
    Path("gaps.csv").write_text("user,item,tag\na,b,c\na,,c\n")
    assert "warning: 'gaps.csv': left out 1 of 2 rows" in run("tags fit gaps.csv -o g.npz").err


def test_modes_positions_and_names(run):
    assert "city (2)" in run("tags fit t.csv --column item=film --column city=city -o c.npz").summary["modes"]
    assert rows(run("tags recommend c.npz --item 6 --where city=N").out)[0]["tag"] == "007"
    Path("bare.tsv").write_text("1\tjazz\n2\tpolka\n")
    Path("names.tsv").write_text('1\tMiles\n2\t"Weird Al" Y.\n')
    layout = r"--modes item,tag --column item=0 --column tag=1 --separator '\t' --unquoted"
    assert run(f"tags fit bare.tsv {layout} --names item=names.tsv --method popular -o b.npz").status == 0
    assert rows(run("tags search b.npz polka").out)[0]["item"] == '"Weird Al" Y.'


def test_lists_of_tags_their_case_and_the_columns_of_names(run):
    Path("l.csv").write_text("user,item,tag\na,1,jazz|piano\nb,1,Jazz|piano|solo\n")
    Path("n.csv").write_text("nr,jahr,titel\n1,1959,Blue\n")
    fit = "tags fit l.csv --method popular -o l.npz"
    assert run(fit).failed_with("--split '|'")
    for options, count in ("--no-split", 2), ("--split '|' --keep-case", 4), ("--split '|'", 3):
        assert (
            f"tag ({count})"
            in run(f"{fit} {options} --names item=n.csv --name-columns item=nr,titel").summary["modes"]
        )
    assert rows(run("tags search l.npz JAZZ").out)[0]["item"] == "Blue"


def test_time(run):
    Path("d.csv").write_text(
        "user,item,tag,day\n" + "".join(f"a,{n},{n // 5},2024-01-1{n}\n" for n in range(9))
    )
    assert (
        run("tags fit d.csv --time day -o d.npz").summary["time"].startswith("day, with half-lives of 1 days")
    )
    assert rows(run("tags recommend d.npz --user a").out)[0]["tag"] == "1"
    table = rows(run("tags evaluate d.csv --column when=day --time when --methods popular").out)
    assert float(table[0]["precision"]) == 1


def test_update(run):
    Path("new.csv").write_text("user,film,tag\n" + "".join(f"zoe,{film},Noir\n" for film in (1, 2, 9)))
    before = Path("m.npz").read_bytes()
    summary = run("tags update m.npz new.csv --column item=film -o n.npz").summary
    assert (summary["taggings"], summary["new labels"]) == ("45", "user (1), item (1), tag (1)")
    assert run("tags update m.npz new.csv").failed_with("no header with the columns ['item']")
    assert Path("m.npz").read_bytes() == before
    assert run("tags update m.npz new.csv --column item=film").status == 0
    assert rows(run("tags recommend m.npz --user zoe").out)[0]["tag"] == "Noir"


def test_tags_in_a_table_of_queries_are_not_recommended(run):
    Path("q.csv").write_text("item,tag\n6,\n6,007\n6,x|007\n")
    found = rows(run("tags recommend m.npz --queries q.csv --split '|' -k 1").out)
    assert list(found[0]) == ["query", "item", "rank", "tag", "score"]
    assert [row["tag"] == "007" for row in found] == [True, False, False]


@pytest.mark.parametrize(("task", "varied"), [("recommend", "k"), ("search", "query_tags")])
def test_evaluate(run, task, varied):
    Path("t.csv").write_text("user,item,tag\n" + "".join(f"{n % 7},{n % 11},{n % 5}\n" for n in range(200)))
    table = rows(run(f"tags evaluate t.csv --task {task} --methods popular,svd --splits 2 --plot p.svg").out)
    assert {row["method"] for row in table} == {"popular", "svd"}
    assert [row[varied] for row in table[:2]] == ["1", "2"]
    assert "popular" in Path("p.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit t.csv -o m.npz", "no header with the columns ['item']"),
        ("fit t.csv --column item=film --method magic -o m.npz", "method must be one of"),
        ("fit t.csv --column item -o m.npz", "MODE=VALUE"),
        ("fit t.csv --column item=film -o ./t.csv", "also uses that file"),
        ("fit t.csv --column item=film -o .", "it is a folder"),
        ("recommend m.npz -o m.npz", "also uses that file"),
        ("recommend t.csv", "not a model"),
        ("recommend cp.npz", "holds a CP model"),
        ("recommend m.npz --where city=N", "cannot give 'city'"),
        ("recommend m.npz -k 0", "k must be at least 1"),
        ("recommend m.npz --queries other.csv", "no header with any of the columns"),
        ("recommend m.npz --queries t.csv --column film=film", "cannot give 'film'"),
        ("search m.npz zither", "no tag 'zither'"),
        ("evaluate t.csv --column item=film --core 50 -o m.npz", "nothing is left"),
        ("", "COMMAND"),
    ],
)
def test_bad_input_is_one_line_and_changes_no_file(run, line, cause):
    hosvd.CPD(1).fit(np.ones((2, 2, 2))).save("cp.npz")
    Path("other.csv").write_text("a,b\n1,2\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(f"tags {line}")
    assert result.failed_with(cause), result
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes")
def test_a_closed_pipe_is_no_error():
    command = [sys.executable, "-m", "hosvd", "tags", "recommend", "m.npz"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_overlapping_updates_all_count(run):
    for name, users in zip("abcd", (1, 2, 4, 8), strict=True):
        Path(f"{name}.csv").write_text(
            "user,item,tag\n" + "".join(f"{name}{n},x,jazz\n" for n in range(users))
        )
    assert run("tags fit a.csv --method popular -o m.npz").status == 0
    slow_disk = "import os, time; os.fsync = lambda _: time.sleep(0.3)"
    jobs = [subprocess.Popen(python_running(f"tags update m.npz {n}.csv", before=slow_disk)) for n in "bcd"]
    assert [job.wait() for job in jobs] == [0, 0, 0]
    assert hosvd.load("m.npz").n_taggings == 15


def test_forget(run):
    Path("log.csv").write_text("user,item,tag\nada,1,jazz\nbo,1,Jazz\nbo,2,folk\n")
    Path("bo.csv").write_text("user,item,tag\nbo,1,Jazz\nbo,2,folk\n")
    assert run("tags fit log.csv -o log.npz").status == 0
    summary = run("tags forget log.npz bo.csv").summary
    assert (summary["taggings"], summary["forgotten labels"]) == ("1", "user (1), item (1), tag (1)")
    assert run("tags forget log.npz bo.csv").failed_with("no user 'bo'")
    assert hosvd.load("log.npz").labels["user"].tolist() == ["ada"]
