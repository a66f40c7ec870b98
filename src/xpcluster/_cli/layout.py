"""Work out from the first lines of a delimited file where its table lies and what each column holds."""

import re
from dataclasses import dataclass
from itertools import pairwise

from .cells import MISSING, guess_decimal, is_number_like, is_word
from .rows import SEPARATORS, Row, guess_separator, split_rows, usual_rows
from .table import ReadOptions


@dataclass(frozen=True)
class Layout:
    """Columns are counted from 0, lines from 1."""

    separator: str
    decimal: str | None
    n_titles: int
    header: list[str] | None
    first_line: int
    width: int
    name_column: int | None
    number_columns: list[int]
    empty_columns: list[int]
    mixed_columns: list[int]  # Left out as text, though some cells are numbers.

    def label(self, column: int) -> str:
        return repr(self.header[column]) if self.header and self.header[column] else str(column + 1)

    def describe(self) -> list[str]:
        separator = next(
            (name for name, mark in SEPARATORS.items() if mark == self.separator), repr(self.separator)
        )
        notes = [
            f"{separator}-separated, decimal {'comma' if self.decimal == ',' else 'point'}, "
            f"{'a' if self.header else 'no'} header"
        ]
        if self.n_titles:
            notes.append(f"title rows skipped: {self.n_titles}")
        if self.name_column is None:
            notes.append("no names: rows are numbered from 1")
        else:
            notes.append(f"names from column {self.label(self.name_column)}")
        hidden = {self.name_column, *self.number_columns}
        hidden.update(column for column in self.empty_columns if not (self.header and self.header[column]))
        if left_out := [self.label(column) for column in range(self.width) if column not in hidden]:
            notes.append(f"columns left out: {', '.join(left_out)}")
        return notes


def guess_layout(lines: list[str], options: ReadOptions) -> Layout:
    separator = options.separator or guess_separator(lines)
    rows = list(split_rows(lines, separator, strict=False))
    usual = usual_rows(rows)
    if not usual:
        raise ValueError(_NO_NUMBERS if rows else "the file is empty.")
    width = max(row.extent for row in usual)
    numeric = [column for column in range(width) if _holds_numbers(_column(usual, column))]
    if not numeric:
        raise ValueError(_NO_NUMBERS)

    # Names may be numbers, and a header may have no cell over them: they say nothing about the header.
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in usual)
    measured = [column for column in numeric if column != margin] or numeric
    shape = _Shape(len(usual[0].cells), width, margin, measured)
    start = _table_start(rows, shape)
    has_header = _is_header(rows[start:], shape) if options.header is None else options.header
    body = rows[start + has_header :]
    if not body:
        raise ValueError("there are no rows below the header.")
    header = None
    if has_header:
        width = max(width, rows[start].extent)
        header = (shape.align(rows[start]) + [""] * width)[:width]
        if not options.separator and separator == "," and width == 2 and shape.lacks_corner(rows[start]):
            _refuse_split_decimals(body)

    columns = [_column(body, column) for column in range(width)]
    name_column = _name_column(columns, margin, header, options.names)
    first = 0 if name_column is None else name_column + 1
    numbers = [column for column in range(first, width) if _holds_numbers(columns[column])]
    if not numbers:
        raise ValueError(_NO_NUMBERS)
    others = sorted(set(range(first, width)) - set(numbers))
    number_cells = ((row.line, cell) for c in numbers for row, cell in zip(body, columns[c], strict=True))
    return Layout(
        separator=separator,
        decimal=options.decimal or guess_decimal(number_cells, separator),
        n_titles=start,
        header=header,
        first_line=body[0].line,
        width=width,
        name_column=name_column,
        number_columns=numbers,
        empty_columns=[c for c in range(width) if c != name_column and not any(columns[c])],
        mixed_columns=[c for c in others if any(map(is_number_like, columns[c]))],
    )


_NO_NUMBERS = "found no column of numbers. If the cells were split wrongly, give --separator."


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


def _column(rows: list[Row], column: int) -> list[str]:
    return [row.cells[column] if column < len(row.cells) else "" for row in rows]


def _holds_numbers(cells: list[str]) -> bool:
    """By majority, so that a stray word becomes an error and does not turn the column into text."""
    present = [cell for cell in cells if cell not in MISSING]
    return any(cells) and 2 * sum(map(is_number_like, present)) >= len(present)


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
        shown = ", ".join(repr(cell) for cell in first.cells[:6])
        word = next((f"; {cell!r} is not a number" for cell in cells if is_word(cell)), "")
        raise ValueError(
            f"row {first.line} ({shown}) could be a header or data{word}. Give --header or --no-header."
        )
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


def _refuse_split_decimals(body: list[Row]) -> None:
    if all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in body):
        raise ValueError(
            f"row {body[0].line}: {','.join(body[0].cells)!r} could be one number or two cells. "
            "Give --separator semicolon for one number, or --separator comma for two cells."
        )


def _name_column(
    columns: list[list[str]], first: int, header: list[str] | None, wanted: bool | None
) -> int | None:
    if wanted is not None:
        return first if wanted else None
    cells = columns[first]
    if header and header[first] in ("", "Unnamed: 0"):
        # R and pandas put their row numbers ahead of the table's own names.
        following = columns[first + 1] if first + 1 < len(columns) else []
        if all(cell.isdecimal() for cell in cells) and any(following) and not _holds_numbers(following):
            return first + 1
        return first
    zero_padded = any(re.fullmatch(r"0\d+", cell) for cell in cells)
    return first if zero_padded or not _holds_numbers(cells) else None
