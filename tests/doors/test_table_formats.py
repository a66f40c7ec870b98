"""Workbooks and Parquet files follow the rules of text files."""

import datetime

import openpyxl
import polars as pl
import pytest

from xpcluster._cli.reading import read_table
from xpcluster._cli.table import ReadOptions

HEADER = ["name", "x", "y"]
NAMES = ["Audi A3", "Łódź", "Юля"]
VALUES = [[1.234, -2], [0.25, 3000], [7, 1e-20]]
ROWS = [[name, *values] for name, values in zip(NAMES, VALUES, strict=True)]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()  # Its first sheet stays empty.
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.fixture(params=["xlsx", "parquet"])
def read(request, tmp_path):
    def read_rows(header, rows, **options):
        path = tmp_path / f"t[1].{request.param}"
        if request.param == "xlsx":
            save_workbook(path, data=[header, *rows])
        else:
            columns = dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))
            with path.open("wb") as file:
                pl.DataFrame(columns, strict=False).write_parquet(file)
        return read_table(path, ReadOptions(**options))

    read_rows.first_row = 2 if request.param == "xlsx" else 1
    return read_rows


def test_names_numbers_and_other_columns(read):
    rows = [[*row, datetime.date(2024, 1, 2), group] for group, row in enumerate(ROWS)]
    table = read([*HEADER, "sold", "group"], rows, truth="group")
    assert (table.names, table.columns, table.values.tolist()) == (NAMES, ["x", "y"], VALUES)
    assert table.truth == ["0", "1", "2"]
    assert "columns left out: 'sold'" in table.notes


@pytest.mark.parametrize(("cell", "problem"), [(None, "the cell is empty"), ("many", "'many' is not")])
def test_a_bad_cell_is_located_or_its_row_dropped(read, cell, problem):
    rows = [ROWS[0], ["Łódź", cell, 1], ROWS[2]]
    with pytest.raises(ValueError, match=f"row {read.first_row + 1}, column 'x': {problem}"):
        read(HEADER, rows)
    table = read(HEADER, rows, drop_missing=True)
    assert (table.names, table.values.tolist()) == (NAMES[::2], VALUES[::2])
    assert "rows left out for missing values: 1 of 3" in table.notes


@pytest.mark.parametrize(
    "rows",
    [
        [["Cars of 2012"], [], HEADER, *ROWS],
        [HEADER, ROWS[0], [], *ROWS[1:]],
        [[None, "x", "y"], *ROWS],
        [[None, 2019, 2020], *ROWS],
        [[], *([None, *row] for row in [HEADER, *ROWS])],
        [HEADER, *([str(cell) for cell in row] for row in ROWS)],
        ROWS,
    ],
    ids=["title", "empty row", "no corner", "years", "margins", "numbers as text", "no header"],
)
def test_sheets_as_people_lay_them_out(tmp_path, rows):
    table = read_table(save_workbook(tmp_path / "t.xlsx", data=rows), ReadOptions())
    assert (table.names, table.values.tolist()) == (NAMES, VALUES)


def test_a_sheet_is_picked_by_name(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", first=ROWS, second=[["x"], [1.5], ["2,5"]])
    assert "sheet 'first' of 3" in read_table(path, ReadOptions()).notes[0]
    assert read_table(path, ReadOptions(sheet="second", decimal=",")).values.tolist() == [[1.5], [2.5]]
    with pytest.raises(ValueError, match=r"no sheet 'third'.*'second'"):
        read_table(path, ReadOptions(sheet="third"))


def test_a_pandas_index_in_parquet_gives_the_names(tmp_path):
    frame = pl.DataFrame({"0": [1.5, 2.5], "1": [3, 4], "__index_level_0__": [10, 20]})
    frame.write_parquet(
        tmp_path / "t.parquet", metadata={"pandas": '{"index_columns": ["__index_level_0__"]}'}
    )
    table = read_table(tmp_path / "t.parquet", ReadOptions())
    assert (table.names, table.columns, table.values.tolist()) == (
        ["10", "20"],
        ["0", "1"],
        [[1.5, 3], [2.5, 4]],
    )


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods", "parquet"])
def test_a_damaged_file_gets_a_message(tmp_path, suffix):
    (tmp_path / f"t.{suffix}").write_text("name,x\na,1\n")
    with pytest.raises(ValueError, match="that can be read"):
        read_table(tmp_path / f"t.{suffix}", ReadOptions())
