"""Distances as the input of an algorithm: given by the user, or computed from rows."""

import math
import warnings
from typing import NamedTuple

from xpcluster._checks import as_floats, check_finite, check_rows
from xpcluster._metrics import Metric, find_metric, is_precomputed, prepare
from xpcluster._primitives import Backend, pairs, staged
from xpcluster._primitives.control import Rows
from xpcluster._typing import Array, ArrayLike
from xpcluster._units import unit_for, working_magnitude


class Source(NamedTuple):
    """Input of the right shape: rows and their metric, or distances if `metric` is None."""

    values: Array
    n_rows: int
    metric: Metric | None

    @property
    def work(self) -> int:
        """About how many operations all the distances take."""
        return self.n_rows**2 * (8 if self.metric is None else self.values.shape[1] + 8)


def check_source(backend: Backend, x: ArrayLike, metric: str, p: float, min_rows: int = 2) -> Source:
    if not is_precomputed(metric):
        x = check_rows(backend, "x", x, min_rows=min_rows)
        measure = find_metric(metric, p, x.shape[1])
        _warn_if_distances(backend, x)
        return Source(x, x.shape[0], measure)
    x = as_floats(backend, "x", x)
    n_rows = (1 + math.isqrt(1 + 8 * x.shape[0])) // 2 if x.ndim == 1 else x.shape[0] if x.ndim else 0
    if x.ndim == 1 and pairs.count_pairs(n_rows) != x.shape[0]:
        raise ValueError(
            f"x has length {x.shape[0]}, but condensed distances have length n * (n - 1) / 2, "
            f"such as {pairs.count_pairs(n_rows)} or {pairs.count_pairs(n_rows + 1)}."
        )
    if x.ndim != 1 and x.shape != (n_rows, n_rows):
        raise ValueError(
            f"With metric='precomputed', x must be a square matrix or a condensed vector; got shape {x.shape}."
        )
    if n_rows < min_rows:
        raise ValueError(f"x must hold the distances of at least {min_rows} rows; got shape {x.shape}.")
    return Source(x, n_rows, None)


def _warn_if_distances(backend: Backend, x: Array) -> None:
    xp = backend.xp
    if x.shape[0] == x.shape[1] > 1 and backend.read(xp.abs(x[0, 0]) <= 1e-3 * xp.max(x[0, :])):
        magnitude = backend.largest_magnitude(x)
        if backend.read(xp.all(_flaws(backend, x, magnitude) == 0) & (magnitude > 0)):
            warnings.warn(
                "x looks like a distance matrix, but its rows are taken as observations. "
                "If it holds distances, pass metric='precomputed'.",
                stacklevel=4,
            )


@staged
def _flaws(backend: Backend, x: Array, magnitude: Array) -> Array:
    """Count the negative, non-zero diagonal and asymmetric entries, beyond rounding."""
    xp, eps = backend.xp, float(backend.xp.finfo(x.dtype).eps)
    # What a matrix product leaves, also one in float32: a square root turns eps on the diagonal to its root.
    noise, ratio = 64 * eps * magnitude, max(4 * math.sqrt(eps), 1e-6)

    def count(flags: Array) -> Array:
        return xp.astype(xp.any(flags), backend.index)

    if x.ndim == 1:
        return xp.stack([count(xp.min(x) < -noise)])

    def block(rows: Rows) -> tuple[Array]:
        upper, lower = x[rows, ...], x[:, rows].mT
        uneven = xp.abs(upper - lower) > ratio * xp.abs(upper) + noise
        return (xp.stack([count(xp.min(upper) < -noise), count(uneven)]),)

    counts = backend.sum_rows(block, x.shape[0], 4 * x.shape[0])[0]
    return xp.concat([counts, count(xp.abs(xp.linalg.diagonal(x)) > ratio * magnitude)[None]])


_RULES = (
    "x has a negative entry, but distances must be 0 or more. For similarities s, pass 1 - s.",
    "x is not symmetric, but distances must be. To average its two triangles, pass (x + x.T) / 2.",
    "x has a non-zero diagonal, but the distance from a row to itself must be 0. For similarities s, pass 1 - s.",
)


def check_distances(backend: Backend, x: Array) -> Array:
    """Refuse broken distances, and return the unit to work in."""
    magnitude = check_finite(backend, "x", x).magnitude
    flaws = _flaws(backend, x, magnitude)
    if backend.read(backend.xp.any(flaws > 0)):
        raise ValueError(next(rule for i, rule in enumerate(_RULES) if flaws[i] > 0))
    return unit_for(backend, magnitude)


@staged
def _clean_square(backend: Backend, x: Array, unit: Array, *, n_rows: int) -> Array:
    xp, columns = backend.xp, backend.arange(n_rows)

    def block(rows: Rows) -> tuple[Array]:
        own = backend.indices(rows)[:, None]
        if x.ndim == 1:
            values = x[pairs.positions(backend, own, columns, n_rows) * xp.astype(own != columns, own.dtype)]
        else:
            values = xp.maximum(x[rows, ...], x[:, rows].mT)
        return (xp.where(own == columns, 0.0, xp.maximum(values / unit, 0.0)),)

    return backend.map_rows(block, n_rows, 6 * n_rows)[0]


def working_input(backend: Backend, source: Source) -> tuple[Array, Array]:
    """Check the values of the input, and return it with its unit, as `distance_square` takes them."""
    if source.metric is None:
        return source.values, check_distances(backend, source.values)
    x, _, unit = prepare(backend, source.values, None, source.metric)
    return x, unit


def require_matrix(
    backend: Backend, source: Source, job: str, way_out: str, copies: float = 1
) -> tuple[Array, Array]:
    """`working_input`, if this many `copies` of the square matrix fit in memory."""
    n_bytes = copies * source.n_rows**2 * backend.itemsize(source.values.dtype)
    backend.require(n_bytes, f"{job} of {source.n_rows:,} rows, with its distance matrix,", way_out)
    return working_input(backend, source)


@staged
def distance_square(
    backend: Backend, x: Array, unit: Array, *, n_rows: int, metric: Metric | None, near_one: bool = False
) -> tuple[Array, tuple[Array, ...]]:
    """A new, exactly symmetric matrix, and the factors that restore its units.

    Its entries are of the working magnitude, which is safe to square, or else `near_one`.
    """
    reach = working_magnitude(backend, x.dtype)
    if metric is None:
        unit = unit * reach if near_one else unit
        return _clean_square(backend, x, unit, n_rows=n_rows), (unit,)
    inner = 1.0 if metric.degree == 0 else (1.0 if near_one else reach ** (1 / metric.degree)) / reach
    return backend.distance_block(x, None, metric.kernel, inner), (unit / inner,) * metric.degree
