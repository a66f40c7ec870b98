"""Tell numbers from text in the cells of a table."""

import math
import re
from collections.abc import Iterable

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "?", "-", "."})

_SIGN = r"[-+\u2212]?"
_CURRENCY = r"[$€£¥]"
# Wider than what parses, so that a column of "12%" or "$5" is reported and not left out as text.
_NUMBER_LIKE = re.compile(
    rf"\(?{_SIGN}{_CURRENCY}?\s?{_SIGN}(\d+([.,'\u2019\s]\d\d\d|,\d\d(?=,))*([.,]\d*)?|[.,]\d+)"
    rf"([eEdD][-+]?\d+)?\s?(%|{_CURRENCY})?\)?-?|{_SIGN}[Ii]nf"
)


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{thousands}'\u2019 \u00a0\u202f]\d\d\d)+"
    return re.compile(rf"{_SIGN}(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")


def _to_python(decimal: str, thousands: str) -> dict[int, str | None]:
    return str.maketrans({decimal: ".", "\u2212": "-"} | dict.fromkeys(thousands + "'\u2019 \u00a0\u202f"))


# Keyed by decimal mark. None: nothing showed the mark, so 1,234 must not pass for a thousand.
_MARKS = {".": (".", ","), ",": (",", "."), None: (".", "")}
_SPELLINGS = {decimal: _spelling(*marks) for decimal, marks in _MARKS.items()}
_TO_PYTHON = {decimal: _to_python(*marks) for decimal, marks in _MARKS.items()}


def is_number_like(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number_like(cell)


def holds_numbers(cells: list[str]) -> bool:
    """By majority, so that a stray word becomes an error and does not turn the column into text."""
    present = [cell for cell in cells if cell not in MISSING]
    return any(cells) and 2 * sum(map(is_number_like, present)) >= len(present)


def parse_number(cell: str, decimal: str | None) -> float | None:
    """The finite number that `cell` spells with this decimal mark, if any."""
    if not _SPELLINGS[decimal].fullmatch(cell):
        return None
    number = float(cell.translate(_TO_PYTHON[decimal]))
    return number if math.isfinite(number) else None


def guess_decimal(cells: Iterable[tuple[int, str]], separator: str) -> str | None:
    """The decimal mark that most (line, cell) pairs demand, or None if none demands one."""
    votes = {".": 0, ",": 0}
    doubtful = None
    for line, cell in cells:
        marks = [mark for mark in votes if _SPELLINGS[mark].fullmatch(cell)]
        if len(marks) == 1:
            votes[marks[0]] += 1
        # A point groups thousands only in the locales that separate cells with semicolons.
        elif marks and ("," in cell or ("." in cell and separator == ";")):
            doubtful = doubtful or (line, cell)
    if any(votes.values()):
        return "," if votes[","] > votes["."] else "."
    if doubtful:
        raise ValueError(
            f"row {doubtful[0]}: {doubtful[1]!r} could have a decimal mark or a thousands separator. "
            "Give the file's decimal mark: --decimal point or --decimal comma."
        )
    return None
