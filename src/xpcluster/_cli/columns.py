"""Decide, for a table of any format, which columns hold the names, the measurements and the known groups."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .cells import holds_numbers, is_number_like
from .rows import Row, column_cells
from .table import ReadOptions, listed

NO_NUMBERS = "found no column of numbers."


@dataclass(frozen=True)
class Columns:
    """Columns are counted from 0."""

    header: list[str] | None
    width: int
    names: int | None
    truth: int | None
    numbers: list[int]
    empty: list[int]
    mixed: list[int]  # Left out as text, though some cells are numbers.

    def title(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def label(self, column: int) -> str:
        return repr(self.title(column)) if self.title(column) else str(column + 1)

    def describe(self) -> Iterator[str]:
        if self.names is None:
            yield "no names: rows are numbered from 1"
        else:
            yield f"names from column {self.label(self.names)}"
        if self.truth is not None:
            yield f"known groups from column {self.label(self.truth)}"
        hidden = {self.names, self.truth, *self.numbers, *(c for c in self.empty if not self.title(c))}
        if left_out := [self.label(column) for column in range(self.width) if column not in hidden]:
            yield f"columns left out: {listed(left_out)}"


def guess_columns(
    header: list[str] | None, sample: list[Row], width: int, margin: int, options: ReadOptions
) -> Columns:
    """`margin` counts the empty columns before the table."""
    cells = [column_cells(sample, column) for column in range(width)]
    truth, picked = chosen_columns(header, width, options)
    names = _name_column(cells, margin + (truth == margin), header, options.names)
    if truth is not None and names == truth:  # The text after R's row numbers is groups, not names.
        names = margin
    if names in (picked or ()):
        if options.names:
            raise ValueError("--columns includes the column that --names takes the names from.")
        names = None
    if picked:
        return Columns(header, width, names, truth, picked, empty=[], mixed=[])
    rest = [column for column in range(0 if names is None else names + 1, width) if column != truth]
    numbers = [column for column in rest if holds_numbers(cells[column])]
    if not numbers:
        raise ValueError(NO_NUMBERS)
    empty = [column for column in range(width) if column not in (names, truth) and not any(cells[column])]
    mixed = [column for column in sorted(set(rest) - set(numbers)) if any(map(is_number_like, cells[column]))]
    return Columns(header, width, names, truth, numbers, empty, mixed)


def chosen_columns(
    header: list[str] | None, width: int, options: ReadOptions
) -> tuple[int | None, list[int] | None]:
    """The columns of --truth and of --columns."""
    titles = header or []

    def find(option: str, name: str) -> int:
        if titles.count(name) > 1:
            raise ValueError(f"{option}: several columns are called {name!r}. Give the number of one.")
        if name in titles:
            return titles.index(name)
        if name.isdecimal() and 1 <= int(name) <= width:
            return int(name) - 1
        named = f" or one of {listed(repr(title) for title in titles if title)}" if titles else ""
        raise ValueError(f"{option}: there is no column {name!r}. Give a number from 1 to {width}{named}.")

    def expand(text: str) -> list[int]:
        if text not in titles and "," in text:
            return [column for part in text.split(",") for column in expand(part.strip())]
        if text not in titles and ":" in text:
            first, last = sorted(find("--columns", end.strip()) for end in text.split(":", 1))
            return list(range(first, last + 1))
        return [find("--columns", text)]

    truth = None if options.truth is None else find("--truth", options.truth)
    if options.columns is None:
        return truth, None
    picked = list(dict.fromkeys(column for text in options.columns for column in expand(text)))
    if truth in picked:
        raise ValueError(f"column {options.truth!r} is in both --truth and --columns. Keep it in one.")
    return truth, picked


def _name_column(
    columns: list[list[str]], first: int, header: list[str] | None, wanted: bool | None
) -> int | None:
    if first >= len(columns):
        return None
    if wanted is not None:
        return first if wanted else None
    cells = columns[first]
    if header and header[first] in ("", "Unnamed: 0"):
        # R and pandas put their row numbers ahead of the table's own names.
        following = columns[first + 1] if first + 1 < len(columns) else []
        if all(cell.isdecimal() for cell in cells) and any(following) and not holds_numbers(following):
            return first + 1
        return first
    zero_padded = any(re.fullmatch(r"0\d+", cell) for cell in cells)
    return first if zero_padded or not holds_numbers(cells) else None
