"""What every reader returns, and the choices a user can make in its place."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for a text file; None leaves the choice to the reader."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    names: bool | None = None


@dataclass(frozen=True)
class Table:
    """Finite numbers of shape (n, d), a name for each row, and lines that say how the file was read."""

    values: np.ndarray
    names: list[str]
    notes: list[str]


def row_numbers(n_rows: int) -> list[str]:
    return [str(row) for row in range(1, n_rows + 1)]
