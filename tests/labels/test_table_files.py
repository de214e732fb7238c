"""Formats, numbers and labels of table files. The forms of delimited text are in tags/test_reader.py."""

import csv
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from hosvd import CPD, LabelWarning, from_table
from hosvd.tags import read_taggings

MODES = ["well", "nm"]
TABLE = pd.DataFrame(
    {"well": ["007", "007", "NA", "NA"], "nm": [250.5, 1000] * 2, "v": [0.1, -2, 3e-9, 1234.5]}
)

WRITERS = {
    "t.csv": TABLE.to_csv,
    "t.tsv.gz": lambda path: TABLE.to_csv(path, sep="\t"),
    "commas.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=","),
    "quoted commas.csv": lambda path: TABLE.to_csv(path, decimal=","),
    "t.zip": TABLE.to_csv,
    "t.parquet": TABLE.to_parquet,
    "folder": lambda path: TABLE.to_parquet(path, partition_cols=MODES),
    "indexed.parquet": TABLE.set_index(MODES).to_parquet,
    "t.xlsx": lambda path: TABLE.to_excel(path, startrow=3, startcol=1),
    "merged cells.xlsx": TABLE.set_index(MODES).to_excel,
    "packed.zip": lambda path: TABLE.to_json(
        path, orient="records", lines=True, compression={"method": "zip", "archive_name": "t.json"}
    ),
    "t.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "t.jsonl.zip": lambda path: TABLE.to_json(path, orient="records", lines=True),
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="t.csv", **options):
        (tmp_path / name).write_text(text, "utf-8", newline="")
        return from_table(tmp_path / name, ["a", "b"], "v", absent="missing", **options)

    return read


def with_values(cells):
    return "a;b;v\n" + "".join(f"x;{row};{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_tensor(name, tmp_path):
    WRITERS[name](tmp_path / name)
    data = from_table(tmp_path / name, MODES, "v")
    np.testing.assert_array_equal(data.data.ravel(), TABLE["v"])
    assert [labels.tolist() for labels in data.labels.values()] == [["007", "NA"], [250.5, 1000]]
    assert read_taggings(tmp_path / name, modes=MODES)["well"].tolist() == TABLE["well"].tolist()


@pytest.mark.parametrize("name", ["t.zip", "t.parquet", "t.xlsx", "t.jsonl"])
def test_a_file_that_is_cut_off_is_named(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=name):
        from_table(path, MODES, "v")


def test_the_sheet_is_found_or_asked_for(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["well"]}).to_excel(book, sheet_name="notes")
        TABLE.to_excel(book, sheet_name="Monday")
        TABLE.rename(columns={"v": "w"}).assign(w=1).to_excel(book, sheet_name="Friday")
    assert from_table(path, MODES, "w").data.sum() == 4
    with pytest.raises(ValueError, match=r"\['Monday', 'Friday'\]: name one as sheet"):
        from_table(path, MODES, absent="zero")
    assert from_table(path, MODES, "v", sheet="Monday").shape == (2, 2)


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1,5", "2", "-1,25E-3"], None, [1.5, 2, -0.00125]),
        (["1.234,5", "1.000"], None, [1234.5, 1000]),
        (["1,234.5", "1,000"], None, [1234.5, 1000]),
        (["1\xa0234,5", "−2"], None, [1234.5, -2]),
        (["0,125", "1,250"], None, [0.125, 1.25]),
        (["１．５", "+2"], None, [1.5, 2]),
        (["1,250"], ",", [1.25]),
        (["1,250"], ".", [1250]),
        (["1.250"], ",", [1250]),
        (["1", "", "NA", "#N/A", "\\N", "NULL", "nan"], None, [1]),
    ],
)
def test_numbers(read, cells, decimal, expected):
    assert read(with_values(cells), decimal=decimal).data.entries.data.tolist() == expected


def test_a_point_is_the_decimal_mark_between_commas(read):
    assert read("a,b,v\nx,1,1.250\nx,2,\n").data.entries.data.tolist() == [1.25]
    with pytest.raises(ValueError, match="'1_2' is not a number"):
        read("a,b,v\nx,1,1_2\n")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["3", "1,250"], "line 3: the v '1,250' could be 1250 or 1.25"),
        (["980", "1.250"], "line 3: the v '1.250' could be 1.25 or 1250"),
        (["1,5", "2.5"], "line 3: the v '2.5' does not have the decimal mark ','"),
        (["1", "<0.05"], "line 3: the v '<0.05' is not a number"),
        (["1", "1_2"], "line 3: the v '1_2' is not a number"),
        (["1", "-inf"], "line 3: the v is infinite"),
    ],
)
def test_an_unclear_number_is_refused_with_its_line(read, cells, cause):
    with pytest.raises(ValueError, match=cause):
        read(with_values(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["10", "9"], [9, 10]),
        (["2.5", "２．５"], [2.5]),
        (["May 2, 2024", "April 13, 2024"], [pd.Timestamp("2024-04-13"), pd.Timestamp("2024-05-02")]),
        (["1.2.10", "1.3.10"], ["1.2.10", "1.3.10"]),
        (["2,5", "10"], [2.5, 10.0]),
        (["2024-03-01", "2023-12-31"], [pd.Timestamp("2023-12-31"), pd.Timestamp("2024-03-01")]),
        (["0.001", "1e-05"], [1e-5, 0.001]),
        (["1e3", "2E10"], ["1e3", "2E10"]),
        (["NA", "EU"], ["EU", "NA"]),
        (["010", "002"], ["002", "010"]),
        (["7", "007"], ["007", "7"]),
        (["320", "320.0", "320.00", "1.5"], [1.5, 320.0]),
        (["0.10000000000000001", "2.500999999999999943e+02"], [0.1, 250.1]),
        (["950", "1.000"], ["1.000", "950"]),
        (["True", "False"], ["False", "True"]),
        (["01.02.2024", "02.01.2024"], [pd.Timestamp("2024-01-02"), pd.Timestamp("2024-02-01")]),
        (["1/2/2024", "12/31/2023"], [pd.Timestamp("2023-12-31"), pd.Timestamp("2024-01-02")]),
        (["13/02/2024 08:30"], [pd.Timestamp("2024-02-13 08:30")]),
        (["13 Feb 2024", "today"], ["13 Feb 2024", "today"]),
        (["12345678901234567890123"], ["12345678901234567890123"]),
    ],
)
def test_labels_get_a_type_only_if_nothing_is_lost(read, cells, expected):
    labels = read("a;b;v\n" + "".join(f"{cell};x;1\n" for cell in cells)).labels["a"].tolist()
    assert [(label, type(label)) for label in labels] == [(label, type(label)) for label in expected]


def test_day_and_month_are_not_guessed(read):
    with pytest.warns(LabelWarning, match="the day or the month"):
        assert read("a,b,v\n01/02/2024,x,1\n").labels["a"].tolist() == ["01/02/2024"]


@pytest.mark.parametrize("mark", ["NA", "n/a", "#DIV/0!"])
def test_na_among_numbers_is_a_missing_label(read, mark):
    with pytest.warns(LabelWarning, match=r"\(line 3\)"):
        assert read(f"a,b,v\n1,x,1\n{mark},x,1\n2,x,1\n").labels["a"].tolist() == [1, 2]


def test_ids_of_digits_alone_stay_text_for_tags(tmp_path):
    (tmp_path / "t.csv").write_text("user,item,tag\n007,1.0,true\n7,1.00,TRUE\n")
    assert read_taggings(tmp_path / "t.csv", fold_case=False).values.tolist() == [
        ["007", "1.0", "true"],
        ["7", "1.00", "TRUE"],
    ]


@pytest.mark.parametrize(
    "text",
    [
        " a | b | v\n---+---+---\n x | y | 2\n \\N | y | 3\n",
        "| a | b | v |\n|:--|---|--:|\n| x | y | 2 |\n| \\N | y | 3 |\n",
        "a,b,v\n-,-,-\nx,y,2\n\\N,y,3\n",
        "+---+---+---+\n| a | b | v |\n| x | y | 2 |\n| \\N | y | 3 |\n+---+---+---+\n",
    ],
)
def test_what_databases_print(read, text):
    with pytest.warns(LabelWarning, match=r"left out 1 of 2 rows .*\(line 4\)"):
        data = read(text)
    assert (data.labels["a"].tolist(), data.data.entries.data.tolist()) == (["x"], [2])


def test_long_ids_in_json_lines_stay_exact_beside_a_gap(read):
    text = '{"a": 9007199254740993, "b": 1, "v": 1}\n\n{"a": null, "b": 1, "v": 1}\n'
    with pytest.warns(LabelWarning, match=r"\(line 3\)"):
        assert read(text, "t.jsonl").labels["a"].tolist() == [9007199254740993]


def test_versions_stay_text_with_a_warning(read):
    with pytest.warns(LabelWarning, match="'1.1' and '1.10' are two labels"):
        assert read("a,b,v\n1.1,x,1\n1.10,x,1\n").labels["a"].tolist() == ["1.1", "1.10"]


@pytest.mark.parametrize(
    ("cells", "expected"), [(["250,125", "250,375"], [250.125, 250.375]), (["950", "1.000"], [950, 1000])]
)
def test_the_decimal_mark_holds_for_labels(read, cells, expected):
    text = "a;b;v\n" + "".join(f"{cell};x;1\n" for cell in cells)
    assert read(text, decimal=",").labels["a"].tolist() == expected


def test_json_lines_have_dates_and_numbers_in_quotes(read):
    data = read('{"a": 300, "b": "2024-01-02", "v": 1}\n{"a": "300", "b": "2024-01-03", "v": 2}\n', "t.jsonl")
    assert data.labels["a"].tolist() == [300]
    assert data.labels["b"].tolist() == list(pd.date_range("2024-01-02", periods=2))


@pytest.mark.parametrize(
    ("wanted", "heading"), [("CD4+", "CD4-"), ("CD4", "CD4+"), ("dose_10", "dose_1.0"), ("t11", "t1_1")]
)
def test_signs_and_points_tell_headings_apart(wanted, heading):
    with pytest.raises(ValueError, match="has no column"):
        from_table(TABLE.rename(columns={"v": heading}), MODES, wanted)
    both = TABLE.rename(columns={"v": heading}).assign(**{f" {wanted.upper()} ": 7})
    assert np.all(from_table(both, MODES, wanted).data == 7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('"a" "b" "v"\n"1" "x" 3 1.5\n"2" "x" 4 2\n', "row.names=FALSE"),
        ("a\tb\tv\tnote\n1\tx\t3\t1.5\t\n2\tx\t4\t2\t\n", "row.names=FALSE"),
        ("a b v n\nx 3 1 9\nx 4   8 \n", "line 3: 3 cells in a table of 4"),
        ("a,b,v\nx,3,1\nx,3\n", "line 3: 2 cells in a table of 3"),
        ("a,b,v,sd\nx,3,1,0\nx,2.5,0\n", "line 3: 3 cells in a table of 4"),
        ("a,b,v\nx,3,1\nb,a,v\n4,x,2\n", "line 3: a second header has the columns in another order"),
        ("a,b,v,sd\nx,3,1,0\na,b,sd,v\nx,4,0,2\n", "line 3: a second header"),
        ("a,b,v\nx,3,1\na,b,sd\nx,4,0\n", "line 3: a second header has 'sd'"),
        ("a,b,v,note\nx,3,1,\nx,4,2,5,\n", "line 3: 5 cells in a table of 4"),
        ("a,b,v,note\nx,3,1,5,\nx,4,2,5,\n", "line 2: 5 cells in a table of 4"),
    ],
    ids=[
        "R",
        "R, blank",
        "spaces",
        "no value",
        "no label",
        "labels swapped",
        "values swapped",
        "other values",
        "a decimal comma",
        "decimal commas",
    ],
)
def test_columns_never_shift(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


ENTRIES = "x,3,1\nx,4,2\ny,3,5\ny,4,6\n"


@pytest.mark.parametrize("units", ["-,nm,mg/L", "[-],[nm],", "name,1/cm,10^3/uL"])
def test_a_row_of_units_is_left_out(read, units):
    with pytest.warns(LabelWarning, match="line 2.*row of units"):
        data = read(f"a,b,v\n{units}\n{ENTRIES}")
    assert (data.labels["a"].tolist(), data.labels["b"].tolist()) == (["x", "y"], [3, 4])
    assert data.data.entries.data.tolist() == [1, 2, 5, 6]


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ("name,nm,1", "seems to be a row of units"),
        ("z,5,n.d.", "not a number"),
        ("x,nm,n.d.", "not a number"),
    ],
)
def test_a_first_row_that_could_be_data_is_never_dropped(read, first, cause):
    with pytest.raises(ValueError, match=f"line 2.*{cause}"):
        read(f"a,b,v\n{first}\n{ENTRIES}")


def test_labels_with_exponents_are_numbers(read):
    assert read("a,b,v\nx,3.205E+02,1\nx,3.30E+02,2\n").labels["b"].tolist() == [320.5, 330]


def test_a_zip_from_finder(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w") as archive:
        for name in "d/", "d/.DS_Store", "__MACOSX/d/._t.csv":
            archive.writestr(name, "")
        archive.writestr("d/t.csv", TABLE.to_csv())
    assert from_table(path, MODES, "v").shape == (2, 2)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", "")
    with pytest.raises(ValueError, match="one file, but has 2"):
        from_table(path, MODES, "v")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["x", 4, None], "merged over C2:C3"),
        (["x", 4, "=1+1"], "formula in C3 has no stored result"),
        (["x", "=B2+1", 1], "formula in B3"),
        (["x", 4, "#DIV/0!"], "'#DIV/0!' is not a number"),
        (["b", "a", "v"], "row 3: a second header"),
    ],
)
def test_unclear_cells_of_a_workbook(row, cause, tmp_path):
    book = openpyxl.Workbook()
    for cells in ["a", "b", "v"], ["x", 3, 5], row:
        book.active.append(cells)
    if row[-1] is None:
        book.active.merge_cells("C2:C3")
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match=cause):
        from_table(tmp_path / "t.xlsx", ["a", "b"], "v", absent="missing")


@pytest.mark.parametrize("column", [*MODES, "v"])
def test_formulas_that_xlsxwriter_gave_a_zero(column, tmp_path):
    TABLE.assign(**{column: "=1+1"}).to_excel(path := tmp_path / "t.xlsx", engine="xlsxwriter")
    with pytest.raises(ValueError, match="row 2: the formula"):
        from_table(path, MODES, "v", absent="missing")


def test_a_calculated_zero_is_a_value(tmp_path):
    TABLE.assign(v="=1-1").to_excel(tmp_path / "raw.xlsx", engine="xlsxwriter")
    with zipfile.ZipFile(tmp_path / "raw.xlsx") as raw, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as saved:
        for name in raw.namelist():
            saved.writestr(name, raw.read(name).replace(b'fullCalcOnLoad="1"', b""))
    assert from_table(tmp_path / "t.xlsx", MODES, "v").data.tolist() == [[0, 0], [0, 0]]


def test_rows_may_leave_out_blank_cells_at_their_end(read):
    data = read("a,b,v,note\nx,3,1,ok\nx,4,2,ok\ny,3,5\ny,4,6,ok\n")
    assert data.data.entries.data.tolist() == [1, 2, 5, 6]


def test_columns_that_are_not_used_may_hold_anything(read):
    limit, shape = csv.field_size_limit(), "1.5 2.5, " * 20_000
    assert read(f'a,shape,b,v\nx,"{shape}",1,2\n').data.entries.data.tolist() == [2]
    assert csv.field_size_limit() == limit
    line = f'{{"a": 1, "b": 1, "v": 2, "id": {10**30}, "far": 1e999, "none": NaN}}'
    assert read(line, "t.jsonl").data.entries.data.tolist() == [2]


def test_numbered_folders_of_parquet_go_by_size(tmp_path):
    pd.DataFrame({"a": [10, 2, 1], "b": 0, "v": [3, 2, 1]}).to_parquet(tmp_path / "t", partition_cols=["a"])
    data = from_table(tmp_path / "t", ["a", "b"], "v")
    assert (data.labels["a"].tolist(), data.data.ravel().tolist()) == ([1, 2, 10], [1, 2, 3])


def test_a_separator_after_the_header_alone(read):
    assert read(f"a,b,v,\n{ENTRIES}").data.entries.data.tolist() == [1, 2, 5, 6]


def test_a_header_that_is_longer_than_every_row_is_refused(read):
    with pytest.raises(ValueError, match="line 2: 5 cells in a table of 6"):
        read("a,depth (m, approx),b,v,sd\nx,7,3,1,0\n")


@pytest.mark.parametrize("writer", ["t.csv", "t.xlsx", "t.parquet"])
def test_a_value_whose_heading_is_a_year(writer, tmp_path):
    table, path = TABLE.rename(columns={"v": "2024"}), tmp_path / writer
    {".csv": table.to_csv, ".xlsx": table.to_excel, ".parquet": table.to_parquet}[path.suffix](path)
    np.testing.assert_array_equal(from_table(path, MODES, 2024).data.ravel(), TABLE["v"])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_odd_lines_among_plain_ones_keep_their_numbers(read, end):
    plain = ["x,1,1", '"y,z",2,2'] * 5
    lines = [
        "İl,b,v",
        *plain,
        '"two',
        'lines",3,4',
        ",,",
        *plain,
        "İl,b,v",
        *plain,
        ' "y,z",4,8,',
        ",5,1",
        *plain,
    ]
    with pytest.warns(LabelWarning, match=r"1 of 43 rows .*\(line 37\)"):
        data = read(end.join(lines), columns={"a": "İl"})
    assert data.labels["a"].tolist()[1:] == ["x", "y,z"]
    assert data.data.entries.toarray().tolist() == [[0, 0, 4, 0], [20, 0, 0, 0], [0, 40, 0, 8]]


def test_values_keep_every_digit(read):
    values = np.random.default_rng(0).standard_normal(200) * 10.0 ** np.arange(-300, 300, 3)
    for mark in ".,":
        cells = [repr(value).replace(".", mark) for value in values.tolist()]
        np.testing.assert_array_equal(read(with_values([*cells, "-nan"])).data.entries.data, values)


def test_a_byte_order_mark_within_a_line_is_part_of_a_label(read):
    data = read('\ufeffa,\ufeffb,v\nx,p,1\nx,\ufeffp,2\nx,p\ufeffq,3\n"\ufeffx",pq,4\n')
    assert data.labels["a"].tolist() == ["x", "\ufeffx"]
    assert data.labels["b"].tolist() == ["p", "pq", "p\ufeffq", "\ufeffp"]


def test_a_byte_order_mark_before_a_row_is_never_dropped_silently(read):
    with pytest.warns(LabelWarning, match="line 3: a byte order mark"):
        assert read("a,b,v\nx,p,1\n\ufeffx,q,2\n").labels["a"].tolist() == ["x"]
    assert read('{"a": 1, "b": 1, "v": 1}\n\ufeff{"a": 2, "b": 1, "v": 1}\n', "t.jsonl").shape == (2, 1)


def test_a_model_that_tells_labels_apart_by_a_byte_order_mark(tmp_path):
    frame = pd.DataFrame({"a": ["\ufeffx", "x"], "b": 0, "v": [1.0, 2.0]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = CPD(1).fit(from_table(frame, ["a", "b"], "v"))
    np.testing.assert_allclose(model.predict(tmp_path / "t.csv"), [1, 2])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("header", ["a,b,v", '"a","b","v"'])
def test_joined_files_with_byte_order_marks_need_no_warning(read, header):
    data = read(f"\ufeff{header}\r\nx,p,1\r\n\ufeff{header}\r\ny,p,2\r\n")
    assert data.labels["a"].tolist() == ["x", "y"]


def test_delimited_text_needs_no_pyarrow(tmp_path):
    (path := tmp_path / "t.csv").write_text('a;b;v\nx;1;1,5\n"y;z";1;2\n')
    code = (
        "import sys; sys.modules['pyarrow'] = None; import hosvd; "
        "assert hosvd.from_table(sys.argv[1], ['a', 'b'], 'v').data.tolist() == [[1.5], [2]]"
    )
    assert subprocess.run([sys.executable, "-c", code, path], check=False).returncode == 0


def test_the_frame_of_the_caller_keeps_its_columns():
    table = TABLE.copy()
    from_table(table, MODES, "v")
    pd.testing.assert_frame_equal(table, TABLE)


@pytest.mark.parametrize("text", ["# a b v\n1 2 3\n1 3 4\n", "# a b v\n1 1 2 3\n2 1 3 4\n"])
def test_a_hash_before_the_header_is_a_heading_only_if_it_has_cells(tmp_path, text):
    (tmp_path / "t.txt").write_text(text)
    data = from_table(tmp_path / "t.txt", ["a", "b"], "v")
    assert (data.labels["b"].tolist(), data.data.tolist()) == ([2, 3], [[3, 4]])


@pytest.mark.parametrize(("cells", "known"), [("TRUE FALSE NA", [1, 0]), ("True . False", [1, 0])])
def test_truth_values_and_the_gaps_of_sas(tmp_path, cells, known):
    pd.DataFrame({"a": 0, "b": range(3), "v": cells.split()}).to_csv(tmp_path / "t.csv")
    data = from_table(tmp_path / "t.csv", ["a", "b"], "v", absent="missing")
    assert data.data.entries.data.tolist() == known


@pytest.mark.parametrize(("label", "mark"), [("1", "."), ("1", "<NA>"), ("2024-01-13", "NaT")])
def test_a_mark_for_a_gap_does_not_turn_labels_into_text(tmp_path, label, mark):
    (tmp_path / "t.csv").write_text(f"a,b,v\n{label},0,1\n{mark},0,2\n")
    with pytest.warns(LabelWarning, match="left out 1 of 2"):
        assert from_table(tmp_path / "t.csv", ["a", "b"], "v").labels["a"].dtype.kind in "iM"


@pytest.mark.parametrize("as_dates", [False, True])
def test_days_are_found_under_the_times_that_json_gives_them(tmp_path, as_dates):
    days = pd.date_range("2024-01-13", periods=3)
    table = pd.DataFrame({"a": days.date if as_dates else days, "b": 0, "v": [1.0, 2, 3]})
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    model = CPD(1).fit(from_table(table, ["a", "b"], "v"))
    np.testing.assert_allclose(model.predict(tmp_path / "t.jsonl"), table["v"])


def test_categories_of_parquet_that_were_read_with_the_types_of_arrow(tmp_path):
    pd.DataFrame({"a": pd.Categorical(["y", "x"]), "b": 0, "v": [1, 2]}).to_parquet(tmp_path / "t.parquet")
    data = from_table(pd.read_parquet(tmp_path / "t.parquet", dtype_backend="pyarrow"), ["a", "b"], "v")
    assert (data.labels["a"].tolist(), data.data.tolist()) == (["x", "y"], [[2], [1]])
