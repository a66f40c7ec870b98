"""Exact nearest neighbours: screen in low precision, bound the error, recheck close calls."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from xpcluster._primitives.control import Rows
from xpcluster._primitives.formulas import SQUARES, Kernel
from xpcluster._primitives.records import Nearest, Points
from xpcluster._typing import Array, DType

if TYPE_CHECKING:
    from xpcluster._primitives.distances import Distances

# Sketches reach this far from 0: high in float16's range, so small coordinates keep their digits.
_SKETCH_REACH = 2.0**12


class Frame(NamedTuple):
    """A sketch is ``(point - origin) * factor``."""

    origin: Array
    factor: Array


class Bounds(NamedTuple):
    """What `bounded_nearest` keeps between calls."""

    points: Points
    frame: Frame
    centers: Array
    labels: Array
    upper: Array
    lower: Array


def rounding(backend: Distances, dtype: DType, n_columns: int) -> float:
    """A bound on the relative error of a squared distance computed from differences."""
    return min((n_columns + 8) * float(backend.xp.finfo(dtype).eps), 0.5)


def select(backend: Distances, points: Points, rows: Array, against_all: bool = False) -> Points:
    """The given rows; with `against_all`, shaped to broadcast against other points."""
    parts = [None if part is None else backend.xp.take(part, rows, axis=0) for part in points]
    return Points(*(part[:, None, ...] if against_all and part is not None else part for part in parts))


def plain_points(backend: Distances, x: Array, groups: Array) -> Points:
    """Rows whose score is their distance."""
    n_rows = x.shape[0]
    return Points(x, backend.full(n_rows, 0, x.dtype), backend.full(n_rows, 0.5, x.dtype), groups)


def sketched(backend: Distances, points: Points, n_candidates: int) -> tuple[Points, Frame | None]:
    """Prepare rows for screening, if it pays."""
    xp, x = backend.xp, points.anchors
    dtype = backend.sketch_dtype(x.dtype, math.prod(x.shape) * n_candidates)
    if dtype is None:
        return points, None
    # A median: one outlier would drag a mean away from the data, and widen every error bound.
    sample = xp.sort(x[:: max(x.shape[0] // 127, 1), :], axis=0)
    origin = sample[sample.shape[0] // 2, :]
    reach = xp.max(xp.maximum(xp.max(x, axis=0) - origin, origin - xp.min(x, axis=0)))
    frame = Frame(origin, _SKETCH_REACH / xp.maximum(reach, math.sqrt(xp.finfo(x.dtype).smallest_normal)))
    sketch, norms = make_sketch(backend, x, None, frame, dtype)
    return points._replace(sketch=sketch, norms=norms), frame


def make_sketch(
    backend: Distances, anchors: Array, offsets: Array | None, frame: Frame, dtype: DType
) -> tuple[Array, ...]:
    """The sketch of some points, and its squared lengths."""
    xp = backend.xp

    def block(rows: Rows) -> tuple[Array, Array]:
        centered = anchors[rows, ...] - frame.origin
        centered = centered if offsets is None else centered + offsets[rows, ...]
        # Clipping to a box around the data only brings a far point closer, so lower bounds hold.
        sketch = xp.astype(
            xp.minimum(xp.maximum(centered * frame.factor, -2 * _SKETCH_REACH), 2 * _SKETCH_REACH), dtype
        )
        exact = xp.astype(sketch, xp.result_type(dtype, xp.float32), copy=False)
        return sketch, xp.sum(exact * exact, axis=1)

    return backend.map_rows(block, anchors.shape[0], 4 * anchors.shape[1])


def nearest(
    backend: Distances,
    queries: Points,
    rows: Array,
    candidates: Points,
    frame: Frame | None,
    kernel: Kernel = SQUARES,
) -> Nearest:
    """The index and score of `Backend.two_nearest`, with a lower bound for its runner-up."""
    if frame is None:
        return backend.two_nearest(queries, rows, candidates, kernel)
    xp, dtype, n_columns = backend.xp, queries.anchors.dtype, queries.anchors.shape[1]
    assert queries.sketch is not None
    absolute, relative = backend.screen_error(queries.sketch.dtype, n_columns)
    sketch_type = xp.finfo(queries.sketch.dtype)
    # Coordinates and squares too small for the sketch's type may be lost altogether.
    tiny = float(sketch_type.smallest_normal)
    lost = 8 * n_columns * max(tiny * tiny / float(sketch_type.eps), 2.0**-120)

    def lowered(points: Points) -> Points:
        assert points.norms is not None
        spread = xp.astype(points.spread * frame.factor * frame.factor, points.norms.dtype)
        slack = absolute * (points.norms + spread) + lost
        return points._replace(spread=spread - slack, damping=xp.astype(points.damping, spread.dtype))

    lowered_queries = lowered(queries)
    guess = backend.screen(
        lowered_queries, rows, lowered_queries if candidates is queries else lowered(candidates)
    )
    margin = max(1 - relative - rounding(backend, dtype, n_columns), 0.0)
    others = xp.maximum(xp.astype(guess.runner_up, dtype), 0.0) / frame.factor / frame.factor * margin
    found = Nearest(guess.index, backend.paired_scores(queries, rows, candidates, guess.index), others)

    def recheck(unsure: Array, found: Nearest) -> Nearest:
        exact = backend.two_nearest(queries, rows[unsure], candidates, kernel)
        return Nearest(*(backend.put(old, unsure, new) for old, new in zip(found, exact, strict=True)))

    return backend.for_rows(~(found.score < others), recheck, found, 8)


def bounded_nearest(
    backend: Distances, x: Array, centers: Array, bounds: Bounds | None
) -> tuple[Array, Bounds]:
    """The nearest center of each row, searching only rows whose bounds leave doubt (Hamerly, 2010)."""
    xp, n_rows, n_centers = backend.xp, x.shape[0], centers.shape[0]
    if bounds is None:
        zeros = backend.full(n_rows, 0, backend.index)
        points, new_frame = sketched(backend, plain_points(backend, x, zeros), n_centers)
        assert new_frame is not None
        bounds = Bounds(points, new_frame, centers, zeros, points.spread, points.spread)
    points, frame = bounds.points, bounds.frame
    assert points.sketch is not None
    sketch, norms = make_sketch(backend, centers, None, frame, points.sketch.dtype)
    targets = plain_points(backend, centers, backend.full(n_centers, 1, backend.index))
    targets = targets._replace(sketch=sketch, norms=norms)

    # Every bound is rounded outward, so a row is skipped only if a search could not even tie.
    margin, eps = rounding(backend, x.dtype, x.shape[1]), float(xp.finfo(x.dtype).eps)
    floor = math.sqrt(x.shape[1] * xp.finfo(x.dtype).smallest_normal)
    drift = xp.sqrt(backend.reduce_gaps(centers, bounds.centers, SQUARES)) * (1 + margin) + floor
    upper = (bounds.upper + drift[bounds.labels]) * (1 + 2 * eps)
    lower = (bounds.lower - xp.max(drift)) * (1 - 2 * eps)

    def search(rows: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        found = nearest(backend, points, rows, targets, frame)
        fresh = (found.index, xp.sqrt(found.score) * (1 + margin), xp.sqrt(found.runner_up) * (1 - margin))
        return tuple(backend.put(old, rows, new) for old, new in zip(state, fresh, strict=True))

    start = (xp.astype(bounds.labels, backend.index, copy=True), upper, lower)
    labels, upper, lower = backend.for_rows(~(upper < lower), search, start, 8)
    return labels, Bounds(points, frame, centers, labels, upper, lower)


def centered_columns(backend: Distances, x: Array) -> tuple[Array, Array]:
    """The (s, n, d) rows less the first, as (s, d, n), and their (s, 1, n) squared lengths."""
    columns = backend.contiguous((x - x[:, :1, :]).mT)
    return columns, backend.xp.sum(columns * columns, axis=1, keepdims=True)


def nearest_in_runs(
    backend: Distances, x: Array, centers: Array, origin: Array, columns: Array, row_norms: Array
) -> Array:
    """The nearest of the (r, k, d) `centers` to each of the (1 or r, n, d) rows, by one batched product."""
    xp, (n_runs, n_centers, n_columns), n_rows = backend.xp, centers.shape, x.shape[1]
    targets = centers - origin
    norms = xp.vecdot(targets, targets)[..., None]
    # A row's own norm is the same for every center, so it matters only to the error.
    scores = norms - (2 * targets) @ columns
    absolute, relative = backend.product_error(x.dtype, n_columns)
    error = 2 * (absolute + 2 * relative + 2 * rounding(backend, x.dtype, n_columns))
    slack = (
        error * (row_norms + xp.max(norms, axis=1, keepdims=True))
        + n_columns * xp.finfo(x.dtype).smallest_normal
    )
    close = xp.astype(scores <= xp.min(scores, axis=1, keepdims=True) + slack, x.dtype)
    # With one close center this is its number plus k; with more it is at least 2 k.
    tally = xp.reshape(
        xp.sum(close * xp.astype(backend.arange(n_centers)[:, None] + n_centers, x.dtype), axis=1), (-1,)
    )

    def recheck(unsure: Array, labels: Array) -> Array:
        own_rows = xp.take(xp.reshape(x, (-1, n_columns)), unsure % (x.shape[0] * n_rows), axis=0)
        squares = backend.reduce_gaps(
            own_rows[:, None, :], xp.take(centers, unsure // n_rows, axis=0), SQUARES
        )
        return backend.put(labels, unsure, xp.argmin(squares, axis=1))

    labels = xp.astype(tally, backend.index) - n_centers
    labels = backend.for_rows(
        (labels < 0) | (labels >= n_centers), recheck, labels, 3 * n_centers * n_columns
    )
    return xp.reshape(labels, (n_runs, n_rows))
