"""Decide what kind of `Observations` an input is, and check its shape. Its values are checked later."""

from xpcluster._data.arrays import as_floats, check_rows
from xpcluster._data.given_distances import CondensedDistances, SquareDistances, looks_like_distances
from xpcluster._data.metrics import find_metric, is_precomputed
from xpcluster._data.observations import Observations
from xpcluster._data.parts import Parts
from xpcluster._data.rows import DenseRows, RowsInParts
from xpcluster._primitives import Backend
from xpcluster._primitives.pairs import count_pairs
from xpcluster._runtime.guards import warn
from xpcluster._system.typing import ArrayLike


def observations_of(backend: Backend, x: ArrayLike, metric: str, p: float, min_rows: int = 2) -> Observations:
    if is_precomputed(metric):
        return _given_distances(backend, x, p, min_rows)
    x = check_rows(backend, "x", x, min_rows=min_rows)
    measure = find_metric(metric, p, x.shape[1])
    if isinstance(x, Parts):
        return RowsInParts(x, measure)
    if looks_like_distances(backend, x):
        warn(
            "x looks like a distance matrix, but its rows are taken as observations. "
            "If it holds distances, pass metric='precomputed'."
        )
    return DenseRows(x, measure)


def _given_distances(backend: Backend, x: ArrayLike, p: float, min_rows: int) -> Observations:
    if isinstance(x, Parts):
        raise TypeError(
            "metric='precomputed' needs the distances in memory. Pass rows, or call .compute() first."
        )
    x = as_floats(backend, "x", x)
    if x.ndim != 1 and (x.ndim != 2 or x.shape[0] != x.shape[1]):
        raise ValueError(
            f"With metric='precomputed', x must be square or a condensed vector; got shape {x.shape}."
        )
    data = CondensedDistances(x) if x.ndim == 1 else SquareDistances(x)
    if x.ndim == 1 and count_pairs(data.n_rows) != x.shape[0]:
        raise ValueError(
            f"x has length {x.shape[0]}, but condensed distances have length n * (n - 1) / 2, "
            f"such as {count_pairs(data.n_rows)} or {count_pairs(data.n_rows + 1)}."
        )
    if p != 2:
        raise ValueError(f"p={p} has no effect on metric='precomputed'. Leave p out.")
    if data.n_rows < min_rows or 0 in x.shape:
        raise ValueError(
            f"x must hold the distances of at least {max(min_rows, 2)} rows; got shape {x.shape}."
        )
    return data
