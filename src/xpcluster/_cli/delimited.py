"""Read CSV and its kin.

`_read_by_row` defines the result and words every error. DuckDB reads large, regular files to the same
result, and hands back any file that it cannot read without a doubt.
"""

import glob
import math
import warnings
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np

from .cells import is_number_like, parse_number
from .layout import Layout, guess_layout
from .rows import Row, open_text, split_rows
from .table import ReadOptions, Table, row_numbers

SAMPLE_LINES = 30  # The layout is guessed from this many lines, then this many characters more.
SAMPLE_CHARACTERS = 100_000
BULK_MIN_BYTES = 1_000_000
BULK_MAX_COLUMNS = 2_000  # Beyond this, DuckDB's cost per column outweighs its speed.

Body = tuple[np.ndarray, list[str]]  # Values and names; no names if the file has none.


def read_delimited(path: Path, options: ReadOptions) -> Table:
    with open_text(path) as file:
        sample = [file.readline() for _ in range(SAMPLE_LINES)] + file.readlines(SAMPLE_CHARACTERS)
    layout = guess_layout(sample, options)
    large = path.stat().st_size >= BULK_MIN_BYTES and layout.width <= BULK_MAX_COLUMNS
    values, names = (large and _read_in_bulk(path, layout)) or _read_by_row(path, layout)
    for doubt in _doubts(values, layout, options):
        warnings.warn(doubt, stacklevel=1)
    return Table(values, names or row_numbers(len(values)), layout.describe())


def _doubts(values: np.ndarray, layout: Layout, options: ReadOptions) -> Iterator[str]:
    """What was read as written, but may not be what the user means."""
    for column in layout.mixed_columns:
        yield f"column {layout.label(column)} holds some numbers but mostly text, so it is left out."
    if len(values) < 5 or values.shape[1] < 2:
        return
    if options.names is None and layout.name_column is None and np.all(np.diff(values[:, 0]) == 1):
        yield (
            f"column {layout.label(layout.number_columns[0])} counts the rows, yet is used as a measurement. "
            "Give --names if it holds the names, or --no-names if it is a measurement."
        )
    if values[-1].all() and np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-3, atol=0):
        yield "the last row is the sum of the others. If it is a row of totals, delete it."


def _read_by_row(path: Path, layout: Layout, limit: int | None = None) -> Body:
    values, names = array("d"), []
    for row in islice(_body_rows(path, layout), limit):
        _check_cells(row, layout)
        values.extend(_numbers(row, layout))
        if layout.name_column is not None:
            names.append(row.cells[layout.name_column])
    return np.frombuffer(values).reshape(-1, len(layout.number_columns)), names


def _body_rows(path: Path, layout: Layout) -> Iterator[Row]:
    with open_text(path) as file:
        lines = ("\n" if line < layout.first_line else text for line, text in enumerate(file, 1))
        yield from split_rows(lines, layout.separator, strict=True)


def _check_cells(row: Row, layout: Layout) -> None:
    if len(row.cells) < layout.width or any(row.cells[layout.width :]):
        raise ValueError(
            f"row {row.line}, which starts with {row.cells[0][:40]!r}, has {row.extent} "
            f"cell{'s' * (row.extent != 1)}, but the table has {layout.width} columns."
        )
    for column in layout.empty_columns:
        if is_number_like(row.cells[column]):
            raise ValueError(
                f"row {layout.first_line}, column {layout.label(column)}: the cell is empty, "
                f"but the column has a number in row {row.line}."
            )


def _numbers(row: Row, layout: Layout) -> list[float]:
    cells = [row.cells[column] for column in layout.number_columns]
    # Plain spellings convert a whole row at once.
    joined = "\0".join(cells)
    if layout.decimal != "," or "." not in joined:
        try:
            numbers = list(map(float, joined.replace(layout.decimal or ".", ".").split("\0")))
            if len(numbers) == len(cells) and math.isfinite(sum(numbers)):
                return numbers
        except ValueError:
            pass
    return [_number(row, column, layout) for column in layout.number_columns]


def _number(row: Row, column: int, layout: Layout) -> float:
    cell = row.cells[column]
    number = parse_number(cell, layout.decimal)
    if number is not None:
        return number
    problem = f"{cell[:40]!r} is not a finite number." if cell else "the cell is empty."
    if parse_number(cell, "." if layout.decimal == "," else ",") is not None:
        problem += " If the decimal mark was guessed wrongly, give --decimal."
    elif column == 0 and cell:
        problem += " If this column holds the names, give --names."
    if row.line == layout.first_line and layout.header is None:
        problem += " If this row is the header, give --header."
    raise ValueError(f"row {row.line}, column {layout.label(column)}: {problem}")


def _read_in_bulk(path: Path, layout: Layout) -> Body | None:
    head_values, head_names = _read_by_row(path, layout, limit=SAMPLE_LINES)
    try:
        columns = _fetch_columns(path, layout)
    except duckdb.Error:
        return None
    numbers = [columns[column] for column in layout.number_columns]
    if any(np.ma.is_masked(column) for column in numbers):
        return None
    if any(np.ma.count(columns[column]) for column in layout.empty_columns):
        return None
    values = np.empty((len(numbers[0]), len(numbers)))
    for start in range(0, len(values), 4096):  # Blocks keep the transposition in the cache.
        values[start : start + 4096] = np.array([column[start : start + 4096] for column in numbers]).T
    names = []
    if layout.name_column is not None:
        names = [(name or "").strip() for name in columns[layout.name_column].tolist()]
    # The two parsers can count the lines above the table differently.
    n_head = len(head_values)
    same_start = np.array_equal(values[:n_head], head_values) and names[:n_head] == head_names
    return (values, names) if same_start and np.isfinite(values).all() else None


def _fetch_columns(path: Path, layout: Layout) -> list[np.ndarray]:
    numeric = set(layout.number_columns)
    types = {f"c{column}": "DOUBLE" if column in numeric else "VARCHAR" for column in range(layout.width)}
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
        query = f"""
            FROM read_csv(?, columns = ?, delim = ?, decimal_separator = ?, skip = ?, header = false,
                          quote = '"', escape = '"', auto_detect = false, strict_mode = true,
                          compression = 'none', hive_partitioning = false)
            WHERE {" OR ".join(f"{name} IS NOT NULL" for name in types)}
        """
        settings = [pattern, types, layout.separator, layout.decimal or ".", layout.first_line - 1]
        return list(connection.execute(query, settings).fetchnumpy().values())
