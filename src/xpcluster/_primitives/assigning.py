"""The exact nearest center of each row: by bounds for one run, by a batched product for several."""

import math
from typing import NamedTuple

from xpcluster._primitives.distances import Distances
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.points import plain_points
from xpcluster._primitives.records import Frame, Points
from xpcluster._primitives.search import nearest, rounding, sketched
from xpcluster._system.typing import Array


class Bounds(NamedTuple):
    """What `bounded_nearest` keeps between calls."""

    points: Points
    frame: Frame
    centers: Array
    labels: Array
    upper: Array
    lower: Array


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
    sketch, norms = backend.sketch(centers, None, frame, points.sketch.dtype)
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
