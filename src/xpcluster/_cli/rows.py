"""Rows of text cells, and how a delimited file splits into them."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from .cells import is_number_like

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "pipe": "|"}


class Row(NamedTuple):
    line: int  # Where the row starts in the file, from 1.
    cells: list[str]

    @property
    def extent(self) -> int:
        """The number of cells without the empty ones at the end."""
        return max(index for index, cell in enumerate(self.cells, 1) if cell)


def filled_rows(rows: Iterable[Iterable[str]]) -> Iterator[Row]:
    """The rows that are not empty, of a table that is already split into cells."""
    for line, row in enumerate(rows, 1):
        if any(cells := [cell.strip() for cell in row]):
            yield Row(line, cells)


def column_cells(rows: list[Row], column: int) -> list[str]:
    return [row.cells[column] if column < len(row.cells) else "" for row in rows]


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", newline="")


def split_rows(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[Row]:
    """The rows that are not empty. `strict` refuses a stray quote, which could swallow later rows."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            cells = list(map(str.strip, cells))
            if any(cells):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"row {line} has a stray or unclosed quote ({error}).") from None


def usual_rows(rows: list[Row]) -> list[Row]:
    """Of the rows that hold a number, those with the commonest number of cells."""
    rows = [row for row in rows if any(map(is_number_like, row.cells))]
    counts = Counter(len(row.cells) for row in rows)
    usual = max(counts, key=lambda width: (counts[width], width), default=0)
    return [row for row in rows if len(row.cells) == usual]


def guess_separator(lines: list[str]) -> str:
    scores = {}
    for separator in "\t;|, ":
        rows = list(split_rows(lines, separator, strict=False))
        usual = usual_rows(rows)
        if not usual or len(usual[0].cells) == 1:
            continue
        # Commas and spaces also occur inside names and numbers; the others seldom do.
        if separator not in ", " and 2 * len(usual) >= len(rows):
            return separator
        cells = [cell for row in usual for cell in row.cells if cell]
        # Split at its space, "1, 2" would give "1,", which passes for a number with a decimal comma.
        numbers = [cell for cell in cells if is_number_like(cell) and not cell.endswith(",")]
        scores[separator] = sum(map(len, numbers)) * len(numbers) / len(cells)
    return max(scores, key=scores.__getitem__, default=",")
