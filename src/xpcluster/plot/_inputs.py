"""Check what the pictures are given, and bring it to the host."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xpcluster._cluster import ClusterResult
from xpcluster._data.arrays import check_finite, check_rows
from xpcluster._data.labels import encode
from xpcluster._data.names import Names, Naming, take_names
from xpcluster._results.frames import Named
from xpcluster._runtime.arguments import check_count
from xpcluster._runtime.dispatch import running_on, to_host
from xpcluster._system.typing import ArrayLike
from xpcluster._tree import Tree
from xpcluster.plot._colors import color_of

Kind = TypeVar("Kind")

_MOST_BANDS = 500


class Grouping(NamedTuple):
    """The group of each row, counted from 0, and the name and colour of each group."""

    codes: np.ndarray
    names: list[str]
    colors: list[str]

    def members(self) -> list[np.ndarray]:
        return np.split(np.argsort(self.codes, kind="stable"), np.cumsum(np.bincount(self.codes))[:-1])


def floats(values: ArrayLike) -> np.ndarray:
    return to_host(values).astype(float)


def band_means(values: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in this order, with neighbours averaged if a page cannot show all; and the bands' edges."""
    edges = np.linspace(0, len(order), min(len(order), _MOST_BANDS) + 1).round().astype(int)
    return np.array([values[rows].mean(axis=0, dtype=float) for rows in np.split(order, edges[1:-1])]), edges


def expect(name: str, value: Any, kind: type[Kind], way_out: str) -> Kind:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}; got a {type(value).__name__}. {way_out}")
    return value


def fit_of(result: Any) -> Any:
    return result.fit if isinstance(result, ClusterResult) else result


def grouping(name: str, labels: Any, n_rows: int | None) -> Grouping:
    """From labels of any kind, or a result that has them. Cluster numbers keep their own colours."""
    if isinstance(labels, Named):
        if not hasattr(labels, "labels"):
            way_out = "tree.cut(n_clusters)" if isinstance(labels, Tree) else "labels or a k-means fit"
            raise TypeError(f"{name} is a {type(labels).__name__}, which has no labels. Pass {way_out}.")
        labels = labels.labels
    with running_on(labels) as backend:
        groups = encode(backend, name, labels, n_rows)
    distinct = to_host(groups.names)
    numbers = distinct.tolist() if distinct.dtype.kind in "iu" else range(len(distinct))
    return Grouping(to_host(groups.codes), list(map(str, distinct.tolist())), list(map(color_of, numbers)))


def row_names(names: Names, own: Sequence[str] | None, n_rows: int) -> Sequence[str] | None:
    if names is None:
        return own
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"names must be a list with a name for each row; got {names!r}.")
    given = list(map(str, names))
    if len(given) != n_rows:
        raise ValueError(f"names must have one name for each of the {n_rows} rows; got {len(given)}.")
    return given


def table(x: ArrayLike, n_rows: int, fit: Any, names: Names = None) -> tuple[np.ndarray, Naming]:
    """The rows that `fit` describes, with names from either."""
    x, naming = take_names(x, names)
    with running_on(x) as backend:
        values = to_host(check_finite(backend, "x", check_rows(backend, "x", x)).values)
    if len(values) != n_rows:
        raise ValueError(f"x must hold the {n_rows} rows that were clustered; it has {len(values)}.")
    own = Naming(fit.names, fit.columns) if isinstance(fit, Named) else Naming(None, None)
    rows = (own.rows or naming.rows) if names is None else naming.rows
    columns = naming.columns or own.columns
    return values, Naming(rows, columns if columns and len(columns) == values.shape[1] else None)


def column_names(columns: Sequence[str] | None, n_columns: int) -> Sequence[str]:
    return columns or [f"column {j}" for j in range(n_columns)]


def column_places(columns: Any, known: Sequence[str] | None, n_columns: int) -> list[int]:
    """The places of columns given by name or number."""

    def place(column: Any) -> int:
        if not isinstance(column, str):
            return check_count("columns", column, 0, n_columns - 1, "the last column of x")
        if known is None or column not in known:
            have = "x has no column names" if known is None else f"x has {', '.join(known[:20])}"
            raise ValueError(f"columns names {column!r}, but {have}. Pass such names, or column numbers.")
        return known.index(column)

    if isinstance(columns, str) or not isinstance(columns, Iterable) or not (given := list(columns)):
        raise TypeError(f"columns must be a list of column names or numbers; got {columns!r}.")
    return list(map(place, given))


def two_components(components: Any, n_components: int) -> list[int]:
    if n_components < 2:
        raise ValueError("A map needs 2 components, but the fit has 1. Fit it again with n_components=2.")
    if np.shape(components) != (2,):
        raise ValueError(f"components must be a pair of numbers, such as (0, 1); got {components!r}.")
    return [check_count("components", j, 0, n_components - 1, "the last of the fit") for j in components]
