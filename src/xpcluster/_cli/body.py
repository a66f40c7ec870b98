"""Turn rows of cells into a Table. This defines the result for every format, and words every error."""

import math
import warnings
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from xpcluster._runtime.dispatch import backend_for

from .cells import is_number_like, parse_number
from .columns import Columns
from .layout import Layout
from .progress import tracked
from .rows import Row
from .table import ReadOptions, Table

_TEXT_BYTES = 80  # A short string and its place in a list.
_WAY_OUT = "Pick fewer --columns, or save the numbers as a .npy file, which pca and k-means can stream."


class Body(NamedTuple):
    """Every row of data. A value is not finite only where --drop-missing is to leave its row out."""

    values: np.ndarray
    names: list[str] | None
    truth: list[str] | None

    def complete_rows(self) -> np.ndarray:
        complete = np.isfinite(self.values).all(axis=1)
        return complete if self.truth is None else complete & np.fromiter(map(bool, self.truth), bool)


def require_table(n_rows: float, columns: Columns, copies: float) -> None:
    """Refuse a table whose numbers, in this many copies, and names cannot fit."""
    backend_for([]).require(
        table_bytes(n_rows, columns, copies), f"Reading about {n_rows:,.0f} rows", _WAY_OUT
    )


def table_bytes(n_rows: float, columns: Columns, copies: float) -> float:
    return n_rows * (8 * copies * len(columns.numbers) + _TEXT_BYTES * (1 + (columns.truth is not None)))


def read_rows(rows: Iterable[Row], layout: Layout, drop_missing: bool) -> Body:
    columns = layout.columns
    values, names, truth = array("d"), [], []
    for row in tracked(rows, "reading", "rows"):
        _check_cells(row, layout)
        values.extend(_numbers(row, layout, drop_missing))
        if columns.names is not None:
            names.append(row.cells[columns.names])
        if columns.truth is not None:
            truth.append(row.cells[columns.truth])
            if not truth[-1] and not drop_missing:
                raise ValueError(f"{_place(row, columns.truth, layout)}: the cell is empty. {DROP_HINT}")
    return Body(np.frombuffer(values).reshape(-1, len(columns.numbers)), names or None, truth or None)


def as_table(body: Body, layout: Layout, form: str, options: ReadOptions) -> Table:
    values, names, truth = body
    columns, notes = layout.columns, layout.describe(form)
    names = names or [str(row) for row in range(1, len(values) + 1)]
    if options.drop_missing:
        kept = np.flatnonzero(body.complete_rows()).tolist()
        if not kept:
            raise ValueError("--drop-missing leaves no rows. Pick the complete columns with --columns.")
        notes.append(f"rows left out for missing values: {len(values) - len(kept):,} of {len(values):,}")
        values, names, truth = values[kept], [names[i] for i in kept], truth and [truth[i] for i in kept]
    for doubt in _doubts(values, columns, options):
        warnings.warn(doubt, stacklevel=1)
    titles = [columns.title(column) or f"column {column + 1}" for column in columns.numbers]
    return Table(values, names, titles, truth, notes)


DROP_HINT = "--drop-missing leaves such rows out."


def _doubts(values: np.ndarray, columns: Columns, options: ReadOptions) -> Iterator[str]:
    """What was read as written, but may not be what the user means."""
    for column in columns.mixed:
        yield f"column {columns.label(column)} holds some numbers but mostly text, so it is left out."
    if len(values) < 5 or values.shape[1] < 2:
        return
    unsettled = options.names is None and options.columns is None and columns.names is None
    if unsettled and np.all(np.diff(values[:, 0]) == 1):
        yield (
            f"column {columns.label(columns.numbers[0])} counts the rows, yet is used as a measurement. "
            "Give --names if it holds the names, or --no-names if it is a measurement."
        )
    if values[-1].all() and np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-3, atol=0):
        yield "the last row is the sum of the others. If it is a row of totals, delete it."


def _place(row: Row, column: int, layout: Layout) -> str:
    return f"row {row.line}, column {layout.columns.label(column)}"


def _check_cells(row: Row, layout: Layout) -> None:
    columns = layout.columns
    if len(row.cells) < columns.width or any(row.cells[columns.width :]):
        raise ValueError(
            f"row {row.line}, which starts with {row.cells[0][:40]!r}, has {row.extent} "
            f"cell{'s' * (row.extent != 1)}, but the table has {columns.width} columns."
        )
    for column in columns.empty:
        if is_number_like(row.cells[column]):
            raise ValueError(
                f"row {layout.first_line}, column {columns.label(column)}: the cell is empty, "
                f"but the column has a number in row {row.line}. Say with --columns whether to use it."
            )


def _numbers(row: Row, layout: Layout, drop_missing: bool) -> list[float]:
    cells = [row.cells[column] for column in layout.columns.numbers]
    # Plain spellings convert a whole row at once. Python would read 1_2 as 12.
    joined = "\0".join(cells)
    if "_" not in joined and (layout.decimal != "," or "." not in joined):
        try:
            numbers = list(map(float, joined.replace(layout.decimal or ".", ".").split("\0")))
            if len(numbers) == len(cells) and math.isfinite(sum(numbers)):
                return numbers
        except ValueError:
            pass
    return [_number(row, column, layout, drop_missing) for column in layout.columns.numbers]


def _number(row: Row, column: int, layout: Layout, drop_missing: bool) -> float:
    cell = row.cells[column]
    number = parse_number(cell, layout.decimal)
    if number is not None:
        return number
    problem = f"{cell[:40]!r} is not a finite number." if cell else "the cell is empty."
    # Such a number is misread, not missing, so its row is never dropped.
    if parse_number(cell, "." if layout.decimal == "," else ",") is not None:
        problem += " If the decimal mark was guessed wrongly, give --decimal."
    elif drop_missing:
        return math.nan
    else:
        problem += f" {DROP_HINT}"
        if column == 0 and cell:
            problem += " If this column holds the names, give --names."
    if row.line == layout.first_line and layout.columns.header is None:
        problem += " If this row is the header, give --header."
    raise ValueError(f"{_place(row, column, layout)}: {problem}")
