"""Choose the reader for a file."""

from pathlib import Path

from .delimited import read_delimited
from .excel import read_excel
from .npy import read_npy
from .parquet import read_parquet
from .table import ReadOptions, Table

READERS = {
    ".npy": read_npy,
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_excel),
}


def read_table(path: Path, options: ReadOptions) -> Table:
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file." if path.exists() else f"{path} does not exist.")
    reader = READERS.get(path.suffix.lower(), read_delimited)
    try:
        return reader(path, options)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save the table as 'CSV UTF-8' or as .xlsx.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
