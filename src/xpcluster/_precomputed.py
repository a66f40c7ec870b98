"""Distances as the input of an algorithm: given by the user, or computed from rows."""

import math
from typing import NamedTuple

from xpcluster._checks import as_floats, check_finite, check_rows, refuse, warn
from xpcluster._memory import exact_tree_bytes, in_float32, middle_out_bytes
from xpcluster._metrics import EUCLIDEAN, Metric, find_metric, is_precomputed, prepare
from xpcluster._parts import Parts
from xpcluster._primitives import Backend, pairs, staged
from xpcluster._primitives.control import Rows
from xpcluster._primitives.formulas import SQUARES
from xpcluster._typing import Array, ArrayLike
from xpcluster._units import unit_for, working_magnitude

_ROUNDING_NEAR_ONE = 2e-6  # Of a long product in float32, which may have been widened since.


class Source(NamedTuple):
    """Input of the right shape: rows and their metric, or distances if `metric` is None."""

    values: Array
    n_rows: int
    metric: Metric | None

    @property
    def settings(self) -> tuple[str, float]:
        """The `metric` and `p` that give these distances."""
        if self.metric is None:
            return "precomputed", 2.0
        return self.metric.name, self.metric.kernel.p if self.metric.name == "minkowski" else 2.0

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
    if isinstance(x, Parts):
        raise TypeError(
            "metric='precomputed' needs the distances in memory. Pass rows, or call .compute() first."
        )
    x = as_floats(backend, "x", x)
    n_rows = (1 + math.isqrt(1 + 8 * x.shape[0])) // 2 if x.ndim == 1 else x.shape[0] if x.ndim else 0
    if x.ndim == 1 and pairs.count_pairs(n_rows) != x.shape[0]:
        raise ValueError(
            f"x has length {x.shape[0]}, but condensed distances have length n * (n - 1) / 2, "
            f"such as {pairs.count_pairs(n_rows)} or {pairs.count_pairs(n_rows + 1)}."
        )
    if x.ndim != 1 and x.shape != (n_rows, n_rows):
        raise ValueError(
            f"With metric='precomputed', x must be square or a condensed vector; got shape {x.shape}."
        )
    if p != 2:
        raise ValueError(f"p={p} has no effect on metric='precomputed'. Leave p out.")
    if n_rows < min_rows or 0 in x.shape:
        raise ValueError(
            f"x must hold the distances of at least {max(min_rows, 2)} rows; got shape {x.shape}."
        )
    return Source(x, n_rows, None)


def _warn_if_distances(backend: Backend, x: Array) -> None:
    xp = backend.xp
    if (
        x.shape[0] == x.shape[1] > 1
        and not isinstance(x, Parts)
        and backend.read(xp.abs(x[0, 0]) <= 1e-3 * xp.max(x[0, :]))
    ):
        magnitude = backend.largest_magnitude(x)
        if backend.read(~xp.any(_flaws(backend, x, magnitude)) & (magnitude > 0)):
            warn(
                "x looks like a distance matrix, but its rows are taken as observations. "
                "If it holds distances, pass metric='precomputed'."
            )


@staged
def _flaws(backend: Backend, x: Array, magnitude: Array) -> Array:
    """Whether entries are negative, asymmetric or on the diagonal, beyond rounding."""
    xp, eps = backend.xp, float(backend.xp.finfo(x.dtype).eps)
    # What a matrix product leaves, also one in float32. A square root turns eps on the diagonal to its root.
    noise, ratio = 64 * eps * magnitude, max(4 * math.sqrt(eps), 1e-6)
    # 1 - similarity has the rounding of a number near 1, however small the distances are.
    noise = xp.maximum(noise, xp.minimum(magnitude / 100, _ROUNDING_NEAR_ONE))
    if x.ndim == 1:
        return xp.stack([xp.min(x) < -noise])
    excess, lowest = backend.asymmetry(x, ratio)
    diagonal = xp.max(xp.abs(xp.linalg.diagonal(x)))
    return xp.stack([lowest < -noise, excess > noise, diagonal > xp.maximum(noise, ratio * magnitude)])


_RULES = (
    "x has a negative entry, but distances must be 0 or more. For similarities s, pass 1 - s.",
    "x is not symmetric, but distances must be. To average its two triangles, pass (x + x.T) / 2.",
    "x has a non-zero diagonal, but a row is at distance 0 from itself. For similarities s, pass 1 - s.",
)


def check_distances(backend: Backend, x: Array) -> Array:
    """Refuse broken distances, and return the unit to work in."""
    magnitude = check_finite(backend, "x", x).magnitude
    flaws = _flaws(backend, x, magnitude)
    refuse(backend, backend.xp.any(flaws), lambda: next(rule for i, rule in enumerate(_RULES) if flaws[i]))
    return unit_for(backend, magnitude)


def working_input(backend: Backend, source: Source) -> tuple[Array, Array]:
    """Check the values of the input, and return it with its unit, as `distance_square` takes them."""
    if source.metric is None:
        x = backend.constant(source.values)
        return x, check_distances(backend, x)
    x, _, unit = prepare(backend, source.values, None, source.metric)
    return x, unit


def require_matrix(
    backend: Backend, source: Source, job: str, ways_out: dict[str, float], copies: float = 1
) -> tuple[Array, Array]:
    """`working_input`, if this many `copies` of the square matrix fit in memory."""
    itemsize = backend.itemsize(source.values.dtype)
    data = math.prod(source.values.shape) * itemsize
    n_bytes = copies * source.n_rows**2 * itemsize + (0 if source.metric is None else data)
    job = f"{job} of {source.n_rows:,} rows, with its distance matrix,"
    backend.require(n_bytes, job, ways_out | in_float32(n_bytes, data, itemsize))
    return working_input(backend, source)


def other_trees(backend: Backend, source: Source) -> dict[str, float]:
    """The trees of these rows that need no matrix, and the bytes that each does need."""
    # With so many columns, every linkage takes the matrix.
    if source.metric is None or source.n_rows <= 2 * source.values.shape[1]:
        return {}
    size = (source.n_rows, source.values.shape[1], backend.itemsize(source.values.dtype))
    means = "'ward' with metric='euclidean', or 'average' with 'cosine', 'correlation' or 'sqeuclidean'"
    return {
        "linkage with method='single'": exact_tree_bytes(*size, means=False),
        means: exact_tree_bytes(*size, means=True),
        "middle_out": middle_out_bytes(*size),
    }


def euclidean_map(backend: Backend, source: Source) -> dict[str, float]:
    """As `other_trees`, for a map: a copy of the rows, and the solver's share."""
    n_bytes = 3 * math.prod(source.values.shape) * backend.itemsize(source.values.dtype) + 64 * source.n_rows
    return {} if source.metric is None else {"mds with metric='euclidean'": n_bytes}


@staged
def distance_square(
    backend: Backend,
    x: Array,
    unit: Array,
    *,
    n_rows: int,
    metric: Metric | None,
    near_one: bool = False,
    squared: bool = False,
) -> tuple[Array, Array]:
    """A new, exactly symmetric matrix, and what 1 in it is worth.

    Its entries are of the working magnitude, which is safe to square, or else `near_one`; then `squared`.
    """
    reach = working_magnitude(backend, x.dtype)
    if metric is None:
        unit = unit * reach if near_one else unit
        return backend.square_form(x, n_rows, unit, squared), unit
    inner = 1 / reach if metric.degree == 2 or (near_one and metric.degree) else 1.0
    worth = in_input_units(backend.full((), 1, x.dtype), unit / inner, metric)
    if squared and metric == EUCLIDEAN:
        return backend.distance_block(x, None, SQUARES, inner), worth
    values = backend.distance_block(x, None, metric.kernel, inner)
    if squared:
        values *= values
    return values, worth


# The functions below take the array from `working_input`. Given distances keep their units; those of
# rows are in working units, which `in_input_units` undoes.


def in_input_units(values: Array, unit: Array, metric: Metric | None) -> Array:
    for _ in range(0 if metric is None else metric.degree):
        values = values * unit
    return values


def distances_to(backend: Backend, x: Array, columns: Array, n_rows: int, metric: Metric | None) -> Array:
    """The (n, b) distances from every row to the rows `columns`."""
    xp = backend.xp
    if metric is not None:
        return backend.distance_block(x, xp.take(x, columns, axis=0), metric.kernel)
    if x.ndim == 1:
        return pairs.entries(backend, x, backend.arange(n_rows)[:, None], columns, n_rows)
    return backend.matrix_rows(x, columns).mT


def pair_distances(
    backend: Backend, x: Array, first: Array, second: Array, n_rows: int, metric: Metric | None
) -> Array:
    """The distance of each row of `first` to its one of `second`."""
    if metric is None:
        return pairs.entries(backend, x, first, second, n_rows)

    def block(part: Rows) -> tuple[Array]:
        a, b = (backend.xp.take(x, rows[part], axis=0) for rows in (first, second))
        return (backend.reduce_gaps(a, b, metric.kernel),)

    return backend.map_rows(block, first.shape[0], 5 * x.shape[1])[0]


def condensed(backend: Backend, x: Array, metric: Metric | None) -> Array:
    if metric is not None:
        return backend.condensed_distances(x, metric.kernel)
    return (
        x if x.ndim == 1 else pairs.map_pairs(backend, lambda first, second: x[first, second], x.shape[0], 2)
    )
