"""Work out from the first rows of a file or a sheet where its table lies."""

import re
from dataclasses import dataclass
from itertools import pairwise

from .cells import holds_numbers, is_number_like, is_word, parse_number
from .columns import NO_NUMBERS, Columns, guess_columns
from .rows import Row, column_cells, usual_rows
from .table import ReadOptions


@dataclass(frozen=True)
class Layout:
    columns: Columns
    first_line: int  # Of the data, from 1.
    n_titles: int = 0
    decimal: str | None = None

    def describe(self, form: str) -> list[str]:
        notes = [f"{form}, {'a' if self.columns.header else 'no'} header"]
        if self.n_titles:
            notes.append(f"title rows skipped: {self.n_titles}")
        return [*notes, *self.columns.describe()]


def guess_layout(rows: list[Row], options: ReadOptions, *, commas_guessed: bool = False) -> Layout:
    usual = usual_rows(rows)
    if not usual:
        raise ValueError(NO_NUMBERS if rows else "the table is empty.")
    width = max(row.extent for row in usual)
    numeric = [column for column in range(width) if holds_numbers(column_cells(usual, column))]
    if not numeric:
        raise ValueError(NO_NUMBERS)

    # Names may be numbers, and a header may have no cell over them: they say nothing about the header.
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in usual)
    measured = [column for column in numeric if column != margin] or numeric
    shape = _Shape(len(usual[0].cells), width, margin, measured)
    start = _table_start(rows, shape)
    if options.header is False and shape.lacks_corner(rows[start]) and all(map(is_word, rows[start].cells)):
        start += 1  # Too short to be data, so it is a title.
    has_header = _is_header(rows[start:], shape) if options.header is None else options.header
    body = rows[start + has_header :]
    if not body:
        raise ValueError("there are no rows below the header.")
    header = None
    if has_header:
        width = max(width, rows[start].extent)
        header = (shape.align(rows[start]) + [""] * width)[:width]
        if options.header is None and options.names is None and shape.lacks_corner(rows[start]):
            _refuse_title_as_header(rows[start], body)
    if commas_guessed and width == 2 and (not has_header or shape.lacks_corner(rows[start])):
        _refuse_split_decimals(body, has_header)
    return Layout(guess_columns(header, body, width, margin, options), body[0].line, start, options.decimal)


@dataclass(frozen=True)
class _Shape:
    """The form of a usual row of data."""

    n_cells: int
    width: int  # Without empty cells at the end.
    margin: int  # Empty cells at the start.
    measured: list[int]

    def lacks_corner(self, row: Row) -> bool:
        """R writes no header cell over the row names."""
        return row.extent == self.width - 1 and len(row.cells) < self.n_cells

    def align(self, row: Row) -> list[str]:
        return ["", *row.cells] if self.lacks_corner(row) else row.cells

    def over_numbers(self, row: Row) -> list[str]:
        cells = self.align(row)
        return [cells[column] if column < len(cells) else "" for column in self.measured]


def _table_start(rows: list[Row], shape: _Shape) -> int:
    """The index of the header or first row of data. Titles lie above it."""
    headers = []
    for index, row in enumerate(rows):
        cells = shape.over_numbers(row)
        if len(row.cells) >= shape.width and all(map(is_number_like, cells)):
            break
        if all(map(is_word, cells)) and row.extent <= shape.n_cells:
            headers.append(index)
    # Unless an empty line parts two rows of words, the second may be broken data, so it has to be read.
    for index in headers:
        unbroken = rows[headers[-1]].line - rows[index].line == headers[-1] - index
        if index == headers[-1] or (unbroken and not _is_title(rows[index], shape)):
            return index
    return next((index for index, row in enumerate(rows) if not _is_title(row, shape)), 0)


def _is_title(row: Row, shape: _Shape) -> bool:
    filled = [cell for cell in row.cells if cell]
    if any(map(is_number_like, filled)):
        return False
    return len(filled) == 1 < shape.width - shape.margin or len(row.cells) < shape.width - 1


def _is_header(rows: list[Row], shape: _Shape) -> bool:
    first = rows[0]
    cells = shape.over_numbers(first)
    corner = (shape.align(first) + [""] * shape.margin)[shape.margin]
    has_words = any(map(is_word, cells))
    if not any(map(is_number_like, cells)) and not is_number_like(corner):
        return has_words
    numbered = _are_column_numbers(first) and not any(map(_are_column_numbers, rows[1:3]))
    if not corner and (numbered or has_words):
        return True
    if has_words or numbered:
        word = next((f"; {cell!r} is not a number" for cell in cells if is_word(cell)), "")
        raise ValueError(f"{_shown(first)} could be a header or data{word}. Give --header or --no-header.")
    return False


def _are_column_numbers(row: Row) -> bool:
    """Whether a row looks like the headings 0, 1, 2 of a data frame, or like years or wavelengths."""
    cells = [cell for cell in row.cells if is_number_like(cell)]
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    numbers = [int(cell) for cell in cells]
    steps = {second - first for first, second in pairwise(numbers)}
    years = all(1900 <= number <= 2100 for number in numbers)
    return min(steps) > 0 and (years or numbers == [0, 1] or (len(steps) == 1 and len(numbers) > 2))


def _refuse_title_as_header(first: Row, body: list[Row]) -> None:
    """Taken for R's short header, a title would turn the first measurement into names."""
    set_apart = body[0].line - first.line > min((b.line - a.line for a, b in pairwise(body)), default=1)
    names = column_cells(body, 0)
    counted = names == [str(number + 1) for number in range(len(body))]
    if set_apart and holds_numbers(names) and not counted and "\n" not in "".join(first.cells):
        raise ValueError(
            f"{_shown(first)} could be a title, or a header with no cell over the names. "
            "Give --header or --no-header."
        )


def _refuse_split_decimals(body: list[Row], has_header: bool) -> None:
    """One column with commas in its numbers looks like two. Its header or a cell like 05 betrays it."""
    lines = [",".join(row.cells) for row in body]
    doubt = has_header or any(re.search(r",0\d|^-0,", line) for line in lines)
    if doubt and any(all(parse_number(line, mark) is not None for line in lines) for mark in ",."):
        raise ValueError(
            f"row {body[0].line}: {lines[0]!r} could be one number or two cells. "
            "Give --separator semicolon for one number, or --separator comma for two cells."
        )


def _shown(row: Row) -> str:
    return f"row {row.line} ({', '.join(map(repr, row.cells[:6]))})"
