"""The short summaries that results print."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xpcluster._runtime.dispatch import to_host
from xpcluster._system.typing import Array, ArrayLike


def name_list(names: Sequence[str], rows: Iterable[int], most: int = 4) -> str:
    chosen = [names[row] for row in list(rows)[: most + 1]]
    return ", ".join(chosen[:most] + ["..."] * (len(chosen) > most))


def members(names: Sequence[str] | None, labels: Array, most: int = 8) -> dict[str, str]:
    """Summary lines with the first names in each cluster."""
    if names is None:
        return {}
    host = to_host(labels)
    return {
        f"cluster {k}": name_list(names, np.flatnonzero(host == k)[:5])
        for k in range(min(host.max() + 1, most))
    }


def listing(values: ArrayLike, spec: str = ".5g", most: int = 8) -> str:
    """The first few values of a vector."""
    shown = [format(value, spec) for value in to_host(values[: min(most, values.shape[0])]).tolist()]
    return ", ".join(shown) + (", ..." if values.shape[0] > most else "")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def summary(title: str, lines: dict[str, str]) -> str:
    width = max(map(len, lines))
    return "\n".join([title, *(f"  {label:{width}}  {text}" for label, text in lines.items())])


def grid(
    title: str,
    rows: Sequence[object],
    columns: Sequence[object],
    values: Any,
    spec: str = ".4f",
    most: int = 12,
) -> str:
    """The first rows and columns of a table, whose `values` are a matrix or a list of its rows."""
    n_rows, n_columns = min(len(rows), most), min(len(columns), 8)
    more = ["..."] * (len(columns) > n_columns)
    cells = [["", *map(str, columns[:n_columns]), *more]]
    for i in range(n_rows):
        row = to_host((values[i] if isinstance(values, list) else values[i, :])[:n_columns])
        cells.append([str(rows[i]), *(format(value, spec) for value in row.tolist()), *more])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
    return "\n".join([title, *lines, *["  ..."] * (len(rows) > n_rows)])
