"""Seeded fuzzing of the table readers, and the faults that it found."""

import pandas as pd
import pytest

from support import table_fuzz
from support.table_files import NAMES, VALUES, WRITERS
from xpcluster._cli.reading import read_table
from xpcluster._cli.table import ReadOptions


def test_a_random_table_is_read_as_written_or_the_user_is_told(tmp_path):
    assert sum(table_fuzz.check_whole_table(seed, tmp_path) for seed in range(400)) > 380


def test_damaged_text_gives_one_outcome_in_both_readers(tmp_path):
    assert sum(table_fuzz.check_damaged_text(seed, tmp_path) for seed in range(80))


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_is_read_and_damage_gives_a_table_or_a_message(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"table.{suffix}")
    table = read_table(path, ReadOptions())
    assert table.values.tolist() == VALUES
    assert table.names == NAMES or suffix == "npy"
    for seed in range(10 if suffix in ("parquet", "xlsb") else 60):
        table_fuzz.check_damaged_file(seed, tmp_path, path)


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        ("Cars, by model\n\n1.5,2,3\n4,5,7\n", "a title", {"header": False}, [[1.5, 2, 3], [4, 5, 7]]),
        ("x,y\n\n10,2,3\n40,5,7\n", "a title", {"header": True}, [[2, 3], [5, 7]]),
        ("x\n1,25e+01\n3,00e-01\n", "one number or two", {"separator": ";"}, [[12.5], [0.3]]),
        ("x\n3.333,90\n2.114,60\n", "one number or two", {"separator": ";"}, [[3333.9], [2114.6]]),
        ("x\n3,951.77\n2,929.33\n", "one number or two", {"separator": ";"}, [[3951.77], [2929.33]]),
        ("0,04\n7,12\n", "one number or two", {"separator": ";"}, [[0.04], [7.12]]),
        ("0,04\n7,12\n", "one number or two", {"separator": ","}, [[0, 4], [7, 12]]),
    ],
)
def test_an_ambiguous_file_is_refused_until_an_option_settles_it(tmp_path, text, message, options, values):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=f"could be {message}"):
        read_table(tmp_path / "t.csv", ReadOptions())
    assert read_table(tmp_path / "t.csv", ReadOptions(**options)).values.tolist() == values


def test_a_sheet_without_numbers_is_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["these cars"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame(VALUES).to_excel(book, sheet_name="Cars")
    with pytest.raises(ValueError, match=r"sheet 'Notes' of 2 \(--sheet picks another\): found no column"):
        read_table(tmp_path / "t.xlsx", ReadOptions())


@pytest.mark.parametrize("metadata", ["", "[]", '{"zarr_format": 3, "node_type": "array"}'])
def test_damaged_zarr_metadata_gets_a_message(tmp_path, metadata):
    pytest.importorskip("zarr")
    (tmp_path / "zarr.json").write_text(metadata)
    with pytest.raises(ValueError, match="not a Zarr array"):
        read_table(tmp_path, ReadOptions())
