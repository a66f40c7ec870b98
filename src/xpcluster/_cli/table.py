"""What every reader returns, and the choices a user can make in its place."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xpcluster._system.typing import Array


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Each field is the option of that name; None leaves the choice to the reader."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    names: bool | None = None
    sheet: str | None = None
    columns: tuple[str, ...] | None = None
    truth: str | None = None
    drop_missing: bool = False

    def refuse(self, kind: str, *options: str) -> None:
        for option in options:
            if getattr(self, option) is not None:
                raise ValueError(f"--{option} does not apply to {kind}.")


@dataclass(frozen=True)
class Table:
    """Finite numbers of shape (n, d), their names, known groups, and lines on how the file was read."""

    values: Array  # A NumPy array, or `StoredRows`.
    names: Sequence[str]
    columns: list[str]
    truth: list[str] | None
    notes: list[str]


def listed(labels: Iterable[str], most: int = 20) -> str:
    labels = list(labels)
    return ", ".join(labels[:most]) + (f" and {len(labels) - most:,} more" if len(labels) > most else "")
