"""A table gives the same numbers and names however it was saved, or an error that says where it is broken."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from xpcluster._cli import body, delimited
from xpcluster._cli.reading import read_table
from xpcluster._cli.table import ReadOptions

CLEAN = "name,x,y\nAudi A3,1.5,-2\nŁódź,0.25,3000\nЮля,7,0.125\n"
NAMES = ["Audi A3", "Łódź", "Юля"]
VALUES = [[1.5, -2], [0.25, 3000], [7, 0.125]]
BODY = CLEAN.partition("\n")[2]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
R_TABLE = '"x" "y"\n"Audi A3" 1.5 -2\n"Łódź" 0.25 3000\n"Юля" 7 0.125\n'

FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": 'name,x,y\nAudi A3,"1,5",-2\nŁódź,"0,25",3000\nЮля,7,"0,125"\n',
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "write.table": R_TABLE,
    "write.table with decimal commas": R_TABLE.replace(".", ","),
    "aligned with spaces": R_TABLE.replace('" ', '"    ').replace("\n", " \n  "),
    "padded cells": CLEAN.replace(",", " , "),
    "byte order mark": "\ufeff" + CLEAN,
    "byte order mark on a name": "\ufeff" + BODY,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,\n"),
    "title": "Cars of 2012\n" + CLEAN,
    "title with a comma": "Cars, by model\nYear,2012\n\n" + CLEAN,
    "padded title": "Cars;;\n;;\n" + EUROPEAN,
    "title of two lines": '"Cars\nof 2012",,\n' + CLEAN,
    "title and no header": "Cars of 2012\n" + BODY,
    "sep line": "sep=;\n" + EUROPEAN,
    "no header": BODY,
    "no cell over the names": "x,y\n" + BODY,
    "empty cell over the names": ",x,y\n" + BODY,
    "numbered columns": ",0,1\n" + BODY,
    "separator at line ends": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "write.csv": '"","name","x","y"\n"1","Audi A3",1.5,-2\n"2","Łódź",0.25,3000\n"3","Юля",7,0.125\n',
    "pandas": pd.DataFrame(VALUES, NAMES, ["x", "y"]).reset_index().to_csv(),
    "thousands": CLEAN.replace("3000", '"3,000"'),
    "European thousands": EUROPEAN.replace("3000", "3.000"),
    "spaced thousands": EUROPEAN.replace("3000", "3\u00a0000"),
    "other spellings": CLEAN.replace("-2", "\u22122").replace("3000", "3E+03").replace("0.25", ".25"),
}


@pytest.fixture(params=["by row", "in bulk"])
def read(request, tmp_path, monkeypatch):
    """Read text as a file, once as a small file is read and once as a large one is."""
    if request.param == "in bulk":
        monkeypatch.setattr(delimited, "BULK_MIN_BYTES", 0)

    def read_text(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return read_table(tmp_path / name, ReadOptions(**options))

    return read_text


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_as_the_clean_file(read, form):
    table = read(FORMS[form])
    assert table.values.tolist() == VALUES
    assert table.names == NAMES


@pytest.mark.parametrize(
    ("text", "options", "names", "values"),
    [
        ("1.5,2\n3,4\n", {}, ["1", "2"], [[1.5, 2], [3, 4]]),
        (
            "n, a, b, c, d\nA 3, 1, 2, 3, 0.5\nB 4, 5, 7, 6, 1.5\n",
            {},
            ["A 3", "B 4"],
            [[1, 2, 3, 0.5], [5, 7, 6, 1.5]],
        ),
        ("x\n1.5\n2\n", {}, ["1", "2"], [[1.5], [2]]),
        (",x,y\n0,1.5,2\n1,3,4\n", {}, ["0", "1"], [[1.5, 2], [3, 4]]),
        ('"x" "y"\n"1" 1.5 2\n"2" 3 4\n', {}, ["1", "2"], [[1.5, 2], [3, 4]]),
        ('"1" "2"\n"1" 0 2.5\n"2" 2.5 0\n', {"header": True}, ["1", "2"], [[0, 2.5], [2.5, 0]]),
        ("id,x\n007,1\n120,2\n", {}, ["007", "120"], [[1], [2]]),
        ("id,x\n1.50,1\n1e3,2\n", {"names": True}, ["1.50", "1e3"], [[1], [2]]),
        ("id,x\na,1\nb,2\n", {"names": False}, ["1", "2"], [[1], [2]]),
        ('id,x\nNA,1\n"a, ""b""",2\n,3\nNA,4\n', {}, ["NA", 'a, "b"', "", "NA"], [[1], [2], [3], [4]]),
        ("id;x\na;1,234\nb;5\n", {"decimal": ","}, ["a", "b"], [[1.234], [5]]),
        ("id;x\na;1,234\nb;5\n", {"decimal": "."}, ["a", "b"], [[1234], [5]]),
        ("id,2019,2020\na,1,5\n", {"header": True}, ["a"], [[1, 5]]),
        ("id,2019,2020\na,1,5\n", {"header": False}, ["id", "a"], [[2019, 2020], [1, 5]]),
        ("x\n1,5\n2,25\n", {"separator": ";"}, ["1", "2"], [[1.5], [2.25]]),
        ("x:y\n1:5\n2:3\n", {"separator": ":"}, ["1", "2"], [[1, 5], [2, 3]]),
    ],
)
def test_names_and_options(read, text, options, names, values):
    table = read(text, **options)
    assert (table.names, table.values.tolist()) == (names, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3000", "many"), "row 3, column 'y': 'many' is not"),
        (CLEAN.replace("3000", ""), "row 3, column 'y': the cell is empty"),
        (CLEAN.replace("3000", "NaN"), "row 3, column 'y': 'NaN' is not"),
        (CLEAN.replace("3000", "1e999"), "row 3, column 'y': '1e999' is not a finite"),
        (CLEAN.replace("1.5,-2", "a,b"), "row 2, column 'x': 'a' is not"),
        (CLEAN.replace("0.25,3000", ","), "row 3, column 'x': the cell is empty"),
        ("Title\n\n" + CLEAN.replace("3000", "NA"), "row 5, column 'y'"),
        (BODY.replace("-2", "NA"), "row 1, column 3: 'NA' is not"),
        (BODY.replace("-2", "oops"), "row 1 .*'oops' is not a number.*--header or --no-header"),
        ("x\noops\n1\n2\n", "row 2, column 'x': 'oops' is not"),
        ("x,y\n1,2\noops,4\n5,6\n", "row 3, column 'x'.*--names"),
        ("x,y\n1,NA\n2,NA\n3,4\n", "row 2, column 'y': 'NA' is not"),
        ("x,y\n1,5%\n2,7%\n", "row 2, column 'y': '5%' is not"),
        (CLEAN.replace(",3000", ""), "row 3, .* has 2 cells, but the table has 3"),
        (CLEAN.replace("3000", "3,000"), "row 3, .* has 4 cells, but the table has 3"),
        (EUROPEAN.replace(";7;", ";7.5;"), "row 4, column 'x': '7.5' .*--decimal"),
        ('x,note\n1,a\n2,"b\n3,c\n', "row 3 has a stray or unclosed quote"),
        ("id;x\na;1,234\nb;5\n", "row 2: '1,234' .*--decimal"),
        ("id;x\na;1.234\nb;5\n", "row 2: '1.234' .*--decimal"),
        ("id,2019,2020\na,1,5\n", "row 1 .*--header or --no-header"),
        ("0,1,2\n1.5,2,3\n", "row 1 .*--header or --no-header"),
        ("x\n1,5\n2,25\n", "row 2: '1,5' .*--separator"),
        ("name,x,y\n", "no column of numbers"),
        ("\n", "empty"),
    ],
)
def test_broken_or_ambiguous_files_name_the_place(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("z,oops,2,", "row 102, column 'x': 'oops'"),
        ("z,,2,", "row 102, column 'x': the cell is empty"),
        ("z,,,", "row 102, column 'x': the cell is empty"),
        ("z,1,inf,", "row 102, column 'y': 'inf'"),
        ('z,"1,234",2,', "row 102, column 'x': '1,234' .*--decimal"),
        ("z,+-5,2,", "row 102, column 'x': '[+]-5'"),
        ("z,1,1_2,", "row 102, column 'y': '1_2'"),
        ("z,1,2", "row 102, .* has 3 cells"),
        ("z,1,2,,4", "row 102, .* has 5 cells"),
        ("z,1,2,3", "row 2, column 'late': the cell is empty.* row 102"),
        ('"z,1,2,\nz,1,2,', "row 102 has a stray or unclosed quote"),
    ],
)
def test_faults_beyond_the_sample_are_found(read, monkeypatch, last, message):
    monkeypatch.setattr(delimited, "SAMPLE_CHARACTERS", 1)
    with pytest.raises(ValueError, match=message):
        read("name,x,y,late\n" + "a,1,2,\n" * 100 + last + "\n")


def test_text_columns_are_left_out_and_listed(read):
    table = read("name,x,colour,sold,notes,y\na,1,red,2024-01-02,,2\nb,3,blue,2024-03-04,,4\n")
    assert table.values.tolist() == [[1, 2], [3, 4]]
    assert "columns left out: 'colour', 'sold', 'notes'" in table.notes


WIDE = 'name,a,"b,c",kind,d,e\nu,1,2,p,3,4\nv,5,6,007,7,oops\nw,8,9,q,10,11\n'


@pytest.mark.parametrize(
    ("columns", "titles", "first_row"),
    [
        (("d,a",), ["d", "a"], [3, 1]),
        (("b,c", "5"), ["b,c", "d"], [2, 3]),
        (("a:3",), ["a", "b,c"], [1, 2]),
    ],
)
def test_columns_are_picked_by_name_number_or_range(read, columns, titles, first_row):
    table = read(WIDE, columns=columns, truth="kind")
    assert (table.columns, table.values[0].tolist()) == (titles, first_row)
    assert (table.names, table.truth) == (["u", "v", "w"], ["p", "007", "q"])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("g,x\n1,5\n2,6\n", ["1", "2"]),
        ("g,id,x\n1,a,5\n2,b,6\n", ["a", "b"]),
        ("x,g\n5,1\n6,2\n", ["1", "2"]),
    ],
)
def test_known_groups_are_neither_measurements_nor_names(read, text, names):
    table = read(text, truth="g")
    assert (table.names, table.truth, table.values.tolist()) == (names, ["1", "2"], [[5], [6]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (WIDE, {"columns": ("z",)}, "no column 'z'.* 1 to 6 or one of 'name', 'a'"),
        (WIDE, {"columns": ("kind",)}, "row 2, column 'kind': 'p' is not"),
        (WIDE, {"columns": ("a",), "truth": "a"}, "both --truth and --columns"),
        (WIDE, {"sheet": "one"}, "--sheet does not apply"),
        ("x,x\n1,2\n", {"truth": "x"}, "several columns"),
        ("x,g\n1,a\n2,\n", {"truth": "g"}, "row 3, column 'g': the cell is empty"),
        ("x,y\n1,\n,2\n", {"drop_missing": True}, "leaves no rows"),
        (EUROPEAN.replace(";7;", ";7.5;"), {"drop_missing": True}, "'7.5' .*--decimal"),
    ],
)
def test_impossible_choices_are_refused(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


@pytest.mark.parametrize("row", [",4,a", "NA,4,a", "oops,4,a", "inf,4,a", "3,4,", ",,a"])
def test_dropped_rows_are_counted_and_the_rest_keep_their_numbers(read, row):
    table = read(f"x,y,g\n1,2,a\n,,\n{row}\n5,6,b\n", truth="g", drop_missing=True)
    assert (table.names, table.truth, table.values.tolist()) == (["1", "3"], ["a", "b"], [[1, 2], [5, 6]])
    assert "rows left out for missing values: 1 of 3" in table.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x\n1,5\n2,3\n3,8\n4,1\n5,9\n", "column 'id' counts the rows.*--names"),
        ("n,x,y\na,1,5\nb,7,3\nc,3,8\nd,4,1\nTotal,15,17\n", "last row is the sum"),
        ("x,y\n1,low\n2,low\n3,0.5\n", "column 'y' holds some numbers"),
    ],
)
def test_doubtful_tables_warn(read, text, message):
    with pytest.warns(UserWarning, match=message):
        read(text)


@pytest.mark.parametrize(("sep", "decimal", "end"), [(",", ".", "\n"), (";", ",", "\r\n"), (" ", ".", "\n")])
def test_large_files_are_read_exactly_and_not_row_by_row(tmp_path, monkeypatch, sep, decimal, end):
    values = np.random.default_rng(0).normal(size=(12_000, 5))
    names = [f"row +-{row}_1" for row in range(len(values))]
    text = pd.DataFrame(values, names, list("abcde")).to_csv(sep=sep, decimal=decimal, lineterminator=end)
    (tmp_path / "large.csv").write_bytes(f"\ufeffTitle{end}{end}{text}{sep * 5}{end}{end}".encode())
    converted, numbers = [], body._numbers
    monkeypatch.setattr(body, "_numbers", lambda *row: converted.append(row) or numbers(*row))
    table = read_table(tmp_path / "large.csv", ReadOptions())
    np.testing.assert_array_equal(table.values, values)
    assert table.names == names
    assert len(converted) < 100


@pytest.mark.parametrize("name", ["t*.csv", "t?.csv", "t[1].csv", "file://t1.csv", "~/t1.csv", "x=1/t'.CSV"])
def test_a_path_is_that_one_local_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr(delimited, "BULK_MIN_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    Path("t1.csv").write_text(CLEAN + "decoy,0,0\n", encoding="utf-8")
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(CLEAN, encoding="utf-8")
    assert read_table(Path(name), ReadOptions()).names == NAMES


@pytest.mark.parametrize("encoding", ["utf-16", "cp1250"])
def test_other_encodings_are_refused(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("name,x\nŁódź,1\n", encoding=encoding)
    with pytest.raises(ValueError, match="not UTF-8"):
        read_table(tmp_path / "t.csv", ReadOptions())


def read_array(tmp_path, array, **options):
    with (tmp_path / "t.NPY").open("wb") as file:
        np.save(file, array)
    return read_table(tmp_path / "t.NPY", ReadOptions(**options))


@pytest.mark.parametrize(("saved", "loaded"), [("f8", "f8"), ("f4", "f4"), (">f8", "f8"), ("i2", "f8")])
def test_npy_keeps_its_precision(tmp_path, saved, loaded):
    table = read_array(tmp_path, np.array([[1, 2], [3, 4]], saved, order="F"))
    assert (table.values.tolist(), table.values.dtype, table.names) == ([[1, 2], [3, 4]], loaded, ["1", "2"])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, 2], [np.nan, 4]]), "row 2, column 1"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.zeros((2, 2), complex), "complex128"),
        (np.array([{}]), "not a whole .npy array of numbers"),
    ],
)
def test_npy_must_hold_finite_rows(tmp_path, array, message):
    with pytest.raises(ValueError, match=message):
        read_array(tmp_path, array)


def test_npy_takes_the_options_for_columns_and_rows(tmp_path):
    array = np.array([[1, np.nan, 2, 0], [np.nan, 0, 4, 1], [5, 0, 6, 1]])
    table = read_array(tmp_path, array, columns=("3,1",), truth="4", drop_missing=True)
    assert (table.names, table.truth, table.values.tolist()) == (["1", "3"], ["0", "1"], [[2, 1], [6, 5]])
