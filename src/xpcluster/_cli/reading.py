"""Choose the reader for a file."""

from pathlib import Path

from .arrays import is_array, is_zarr, read_array
from .delimited import read_delimited
from .excel import read_excel
from .parquet import read_parquet
from .table import ReadOptions, Table

READERS = {
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_excel),
}


def read_table(path: Path, options: ReadOptions, stream: bool | None = False) -> Table:
    """`stream` is as for `read_array`."""
    if not path.is_file() and not is_zarr(path):
        raise ValueError(f"{path} is not a regular file." if path.exists() else f"{path} does not exist.")
    reader = READERS.get(path.suffix.lower(), read_delimited)
    try:
        return read_array(path, options, stream) if is_array(path) else reader(path, options)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save the table as 'CSV UTF-8' or as .xlsx.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
