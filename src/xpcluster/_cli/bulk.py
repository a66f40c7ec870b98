"""Read whole columns with DuckDB. A table with any doubt in it goes back to be read row by row."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np

from .body import Body
from .columns import Columns


@contextmanager
def connected(path: Path) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
    """A connection that downloads and writes nothing, and the name that stands for `path` in it."""
    # Absolute and escaped, a name is neither a URL nor a pattern.
    pattern = glob.escape(str(path.resolve()))
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
    }
    with duckdb.connect(config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        if connection.execute("FROM glob(?)", [pattern]).fetchall() != [(str(path.resolve()),)]:
            raise duckdb.IOException("The name does not stand for this one file.")
        yield connection, pattern


def body_of(arrays: Sequence[np.ndarray], columns: Columns, drop_missing: bool) -> Body | None:
    """From an array for each column of the table, masked where a cell is empty."""
    if any(np.ma.count(arrays[column]) for column in columns.empty):
        return None
    numbers = [np.ma.filled(arrays[column], np.nan) for column in columns.numbers]
    values = np.empty((len(numbers[0]), len(numbers)))
    for start in range(0, len(values), 4096):  # Blocks keep the transposition in the cache.
        values[start : start + 4096] = np.array([column[start : start + 4096] for column in numbers]).T

    def text(column: int | None) -> list[str] | None:
        return None if column is None else [(cell or "").strip() for cell in arrays[column].tolist()]

    body = Body(values, text(columns.names), text(columns.truth))
    incomplete = ~body.complete_rows()
    # A row without any number may be an empty row, which does not count as a missing one.
    if incomplete.any() and (not drop_missing or np.isnan(values[incomplete]).all(axis=1).any()):
        return None
    return body
