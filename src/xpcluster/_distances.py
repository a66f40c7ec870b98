"""Distances between rows."""

import math
from functools import partial
from typing import Any

from xpcluster._data.arrays import check_rows, same_type
from xpcluster._data.metrics import Metric, Prepared, find_metric, prepare
from xpcluster._data.names import same_columns, take_names
from xpcluster._data.parts import pair_matrix, storage_of
from xpcluster._data.parts.opening import check_out, in_like_parts, open_rows
from xpcluster._data.units import check_fits, working_magnitude
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.formulas import DistanceFormula
from xpcluster._primitives.pairs import count_pairs
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.guards import guarded
from xpcluster._system.budget import streaming_budget
from xpcluster._system.refusals import in_float32
from xpcluster._system.typing import Array, ArrayLike


@guarded
def pairwise_distances(
    x: ArrayLike,
    y: ArrayLike = None,
    *,
    metric: str = "euclidean",
    p: float = 2,
    backend: str | None = None,
    out: Any = None,
) -> Array:
    """Compute the distance from each row of `x` to each row of `y`.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row.
    y : array of shape (m, d), optional
        In the same library as `x`. By default `x` itself; the result is then exactly symmetric.
    metric : str
        "euclidean", "sqeuclidean", "cosine", "correlation", "manhattan" ("cityblock"), "chebyshev",
        "minkowski", "canberra", "hamming" or "jaccard", with SciPy's meanings.
    p : float
        The power of the Minkowski distance.
    backend, out
        As for `scale`.

    Returns
    -------
    array of shape (n, m)
        Computed from differences: equal rows are at exactly 0.

    Examples
    --------
    >>> import xpcluster as xc
    >>> print(xc.pairwise_distances([[0, 0], [3, 4]], [[0, 0], [1, 1], [3, 0]], metric="manhattan"))
    [[0. 2. 3.]
     [7. 5. 4.]]
    """
    y = same_columns("y", y, take_names(x, None)[1].columns)
    x, y = open_rows("x", x, backend, in_parts=out is not None), open_rows("y", y)
    return _pairwise(*in_like_parts(x, y), metric, p, out)


def _pairwise(x: ArrayLike, y: ArrayLike, metric: str, p: float, out: Any) -> Array:
    with running_on(x, y=y) as backend:
        x = check_rows(backend, "x", x)
        if y is not None:
            x, y = same_type(backend, x, check_rows(backend, "y", y, n_columns=x.shape[1]))
        measure = find_metric(metric, p, x.shape[1])
        n, m = x.shape[0], (x if y is None else y).shape[0]
        check_out(out, (n, m), x.dtype, x, y)
        if out is None and not storage_of(x).lazy_results:
            _require(backend, n * m, f"A {n:,} x {m:,} distance matrix", x, y)
        backend = backend.for_work(n * m * x.shape[1])
        rows = prepare(backend, x, y, measure)
        if not storage_of(x).at_hand:
            block = partial(_block, unit=float(rows.unit), metric=measure)
            return pair_matrix(backend, block, rows.x, rows.x if rows.y is None else rows.y, out)
        matrix = _checked(backend, _matrix(backend, *rows, formula=measure.formula), rows, measure)
        return backend.with_gradient(matrix, _smooth_matrix, x, y, metric=measure)


def _require(backend: Backend, n_distances: int, job: str, *inputs: Array) -> None:
    itemsize = backend.itemsize(inputs[0].dtype)
    held = [rows.shape for rows in inputs if rows is not None and storage_of(rows).at_hand]
    data = sum(map(math.prod, held)) * itemsize
    n_bytes = n_distances * itemsize + data
    in_parts = {"pairwise_distances with a file as out=, a part of the rows at a time": streaming_budget()}
    backend.require(n_bytes, job, in_float32(n_bytes, data, itemsize) | in_parts)


def _block(
    backend: Backend, left: tuple[Array], right: tuple[Array], *, unit: float, metric: Metric
) -> Array:
    rows = Prepared(left[0], right[0], backend.full((), unit, left[0].dtype))
    return _checked(backend, _matrix(backend, *rows, formula=metric.formula), rows, metric)


@guarded
def pdist(x: ArrayLike, *, metric: str = "euclidean", p: float = 2) -> Array:
    """Compute the distance between each pair of rows, in condensed form.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row.
    metric, p
        As for `pairwise_distances`.

    Returns
    -------
    array of shape (n * (n - 1) / 2,)
        In SciPy's and R's order: (0, 1), (0, 2), ..., (1, 2), ...

    Examples
    --------
    >>> import xpcluster as xc
    >>> print(xc.pdist([[0, 0], [3, 0], [0, 4]]).round(3))
    [3. 4. 5.]
    """
    with running_on(x) as backend:
        x = check_rows(backend, "x", x)
        measure = find_metric(metric, p, x.shape[1])
        n_pairs = count_pairs(x.shape[0])
        _require(backend, n_pairs, f"A vector of {n_pairs:,} distances", x)
        backend = backend.for_work(2 * n_pairs * x.shape[1])
        rows = prepare(backend, x, None, measure)
        if n_pairs == 0:
            return backend.full(0, 0, x.dtype)
        vector = _checked(
            backend, _condensed(backend, rows.x, rows.unit, formula=measure.formula), rows, measure
        )
        return backend.with_gradient(vector, _smooth_condensed, x, metric=measure)


@staged
def _matrix(backend: Backend, x: Array, y: Array | None, unit: Array, *, formula: DistanceFormula) -> Array:
    return backend.distance_block(x, y, formula, unit)


@staged
def _condensed(backend: Backend, x: Array, unit: Array, *, formula: DistanceFormula) -> Array:
    return backend.condensed_distances(x, formula, unit)


def _smooth_matrix(backend: Backend, x: Array, y: Array | None, *, metric: Metric) -> Array:
    y = None if y is None else metric.transformed(backend, y)
    return backend.distance_block(metric.transformed(backend, x), y, metric.formula)


def _smooth_condensed(backend: Backend, x: Array, *, metric: Metric) -> Array:
    return backend.condensed_distances(metric.transformed(backend, x), metric.formula)


def _checked(backend: Backend, distances: Array, rows: Prepared, metric: Metric) -> Array:
    # Only data near the top of the float range, or a power below 1, is worth a pass over the result.
    unit = backend.read(rows.unit) or 0
    reach = 2 * rows.x.shape[1] * unit * working_magnitude(backend, distances.dtype)
    limit = float(backend.xp.finfo(distances.dtype).max)
    if metric.degree and (reach > limit ** (1 / metric.degree) or 0 < metric.formula.p < 1):
        check_fits(backend, "The distances", distances)
    return distances
