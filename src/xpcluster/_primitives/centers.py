"""Primitives that relate rows to centers, for a batch of r runs."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from xpcluster._primitives import assigning
from xpcluster._primitives.control import Control, Rows, add_parts
from xpcluster._primitives.distances import Distances
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.records import Assignment, Moments
from xpcluster._system.typing import Array

# A cluster's sums are taken afresh once its squares or its weight fall this far below their peak,
# as taking rows out of a sum leaves the rounding of the peak behind.
SQUARE_DROP = 256
WEIGHT_DROP = 4

SAMPLING_BLOCK = 1024

Projection = Callable[[Array], tuple[Array, Array]]
"""Turns means into centers, and says which of them have none."""


class Clusters(NamedTuple):
    """Centers, the sums about them, and the most that two of those sums have been."""

    centers: Array
    sums: Moments
    peak_square: Array
    peak_weight: Array


class Trial(NamedTuple):
    """The row that each of r runs takes as its next center."""

    rows: Array
    """(r,) row numbers."""
    mass: Array
    """(r, n) what each row then costs."""
    block_sums: Array
    """The `sum_blocks` of `mass`."""
    memory: Any
    """Whatever lets the backend skip work on the next call."""


def pick_rows(backend: Control, x: Array, rows: Array) -> Array:
    """For each run its own `rows`: (1 or r, n, d) and (r, t) -> (r, t, d)."""
    xp = backend.xp
    flat = rows + backend.arange(x.shape[0])[:, None] * x.shape[1]
    picked = xp.take(xp.reshape(x, (-1, x.shape[2])), xp.reshape(flat, (-1,)), axis=0)
    return xp.reshape(picked, (*rows.shape, x.shape[2]))


def first_best(backend: Control, costs: Array, like: Array) -> Array:
    """The first of the lowest costs along the last axis. Rounding, which varies by backend, has no say."""
    xp = backend.xp
    tied = costs <= xp.min(costs, axis=-1, keepdims=True) * (1 + 16 * float(xp.finfo(like.dtype).eps))
    return xp.argmax(xp.astype(tied, xp.int8), axis=-1)


def sum_blocks(backend: Control, mass: Array) -> Array:
    xp, n_rows = backend.xp, mass.shape[-1]
    whole = n_rows - n_rows % SAMPLING_BLOCK
    parts = [xp.reshape(mass[..., :whole], (*mass.shape[:-1], -1, SAMPLING_BLOCK))] if whole else []
    parts += [mass[..., None, whole:]] if whole < n_rows else []
    return xp.astype(xp.concat([xp.sum(part, axis=-1) for part in parts], axis=-1), backend.wide)


def _invert(backend: Control, mass: Array, draws: Array) -> Array:
    """Where the running sum along the last axis passes a share `draws` of its total."""
    xp = backend.xp
    running = xp.cumulative_sum(xp.astype(mass, backend.wide, copy=False), axis=-1)
    total = running[..., -1:]
    return xp.sum(
        xp.astype((running <= draws[..., None] * total) & (running < total), backend.index), axis=-1
    )


def move_to_means(
    backend: Control, clusters: Clusters, active: Array, project: Projection | None
) -> Clusters:
    """Move the centers of the `active` runs, and restate the sums about the new centers."""
    xp, (centers, sums, _, peak_weight) = backend.xp, clusters
    movable = (sums.weight * WEIGHT_DROP > peak_weight) & active[:, None]
    means = centers + sums.offset / xp.where(movable, sums.weight, 1.0)[..., None]
    if project is not None:
        means, cancelled = project(means)
        movable = movable & ~cancelled
    moved = xp.where(movable[..., None], xp.astype(means, centers.dtype), centers)
    step = xp.astype(moved, backend.wide) - centers
    offset = sums.offset - sums.weight[..., None] * step
    square = xp.maximum(sums.square - xp.vecdot(step, sums.offset + offset), 0.0)
    return clusters._replace(centers=moved, sums=sums._replace(offset=offset, square=square))


def needs_fresh_sums(backend: Control, clusters: Clusters) -> Array:
    """Which runs must take their sums afresh, as removing rows has cancelled too many of their digits."""
    _, sums, peak_square, peak_weight = clusters
    lighter = (peak_weight >= WEIGHT_DROP * sums.weight) & (peak_weight > 0)
    return backend.xp.any(lighter | (peak_square > SQUARE_DROP * sums.square), axis=1)


def with_change(backend: Control, clusters: Clusters, change: Moments) -> Clusters:
    xp, sums = backend.xp, Moments(change.moved, *add_parts(clusters.sums[1:], change[1:]))
    peaks = xp.maximum(clusters.peak_square, sums.square), xp.maximum(clusters.peak_weight, sums.weight)
    return Clusters(clusters.centers, sums, *peaks)


class Centers(Distances):
    """Each portable version is the specification of its overrides."""

    unread_steps: ClassVar[int] = 0
    """The most `advance_means` to queue before reading how they went; 0 to check each iteration in full."""

    def assign(self, x: Array, centers: Array, previous: Assignment | None = None) -> Assignment:
        """The nearest of the (r, k, d) `centers` for each row, from differences; the lowest on a tie.

        Here and below `x` is (1, n, d), or (r, n, d) if each run has data of its own. `previous` is the
        result of the last call on the same `x`. Its memory is used up, and never changes the answer.
        """
        memory = None if previous is None else previous.memory
        if (
            centers.shape[0] == 1
            and self.sketch_dtype(x.dtype, x.shape[1] * math.prod(centers.shape)) is not None
        ):
            labels, memory = assigning.bounded_nearest(self, x[0, ...], centers[0, ...], memory)
            return Assignment(labels[None, :], memory)

        columns, norms = memory or assigning.centered_columns(self, x)

        def block(rows: Rows) -> tuple[Array]:
            return (
                assigning.nearest_in_runs(
                    self, x[:, rows, :], centers, x[:, :1, :], columns[..., rows], norms[..., rows]
                ).mT,
            )

        labels = self.map_rows(block, x.shape[1], 3 * centers.shape[0] * centers.shape[1], 256)[0].mT
        return Assignment(labels, (columns, norms))

    def moments(
        self, x: Array, weights: Array | None, centers: Array, labels: Array, previous: Array | None = None
    ) -> Moments:
        """Sums about the (r, k, d) `centers` under `labels`, less the same sums under `previous`.

        Labels are (r, n); -1 is no cluster. Only rows whose label differs take part. Sums are wide and
        repeatable.
        """
        xp, (n_runs, n_clusters, n_columns) = self.xp, centers.shape
        clusters = self.arange(n_clusters)[:, None]
        firsts = self.arange(n_runs)[:, None] * n_clusters
        flat_centers = xp.astype(xp.reshape(centers, (-1, n_columns)), self.wide)
        moved = labels >= 0 if previous is None else labels != previous

        def sums(rows: Array, counted: Array, members: Array) -> tuple[Array, ...]:
            members = xp.take(members, rows, axis=1)
            belongs = (members[:, None, :] == clusters) & counted[:, None, :]
            own = xp.take(flat_centers, xp.reshape(firsts + xp.maximum(members, 0), (-1,)), axis=0)
            gaps = xp.astype(xp.take(x, rows, axis=1), self.wide) - xp.reshape(own, (n_runs, -1, n_columns))
            shares = xp.astype(belongs, self.wide)
            shares = shares if weights is None else shares * weights[rows]
            squares = (shares @ xp.vecdot(gaps, gaps)[..., None])[..., 0]
            return (
                xp.sum(xp.astype(belongs, self.index), axis=2),
                xp.sum(shares, axis=2),
                shares @ gaps,
                squares,
            )

        def add(rows: Array, totals: tuple[Array, ...]) -> tuple[Array, ...]:
            counted = xp.take(moved, rows, axis=1) & (rows > xp.concat([rows[:1] - 1, rows[:-1]]))
            totals = add_parts(totals, sums(rows, counted, labels))
            if previous is None:
                return totals
            return tuple(a - b for a, b in zip(totals, sums(rows, counted, previous), strict=True))

        zeros = self.full((n_runs, n_clusters), 0, self.wide)
        start = (xp.astype(zeros, self.index), zeros, self.full(centers.shape, 0, self.wide), zeros)
        row_size = max(3 * n_runs * (n_clusters + n_columns), self.budget / (8 * self.longest_sum))
        totals = self.for_rows(xp.any(moved, axis=0), add, start, row_size)
        return Moments(xp.sum(xp.astype(moved, self.index), axis=1), *totals)

    def capped_squares(self, x: Array, weights: Array | None, trials: Array, caps: Array) -> Array:
        """``min(caps, w |x - trial|^2)`` for (r, t, d) `trials` and (r, n) `caps`, as (r, t, n)."""
        xp = self.xp
        if x.shape[0] == 1:
            squares = self.distance_block(xp.reshape(trials, (-1, x.shape[2])), x[0, ...], SQUARES)
            squares = xp.reshape(squares, (*trials.shape[:2], -1))
        else:

            def block(runs: Rows) -> tuple[Array]:
                return (
                    self.reduce_gaps(trials[runs, ...][:, :, None, :], x[runs, ...][:, None, :, :], SQUARES),
                )

            squares = self.map_rows(block, x.shape[0], 3 * trials.shape[1] * math.prod(x.shape[1:]))[0]
        return xp.minimum(
            squares if weights is None else squares * xp.astype(weights, x.dtype), caps[:, None, :]
        )

    def advance_means(
        self, clusters: Clusters, change: Moments, least_shift: Array, project: Projection | None = None
    ) -> tuple[Clusters, Array]:
        """The update step of Lloyd's algorithm, for the runs that need no more than that; and (r,) which.

        It is `with_change`, then `move_to_means`. A run advances if rows have moved, no cluster is empty or
        `needs_fresh_sums`, and the squared moves of its centers add up to more than the (r,) `least_shift`.
        """
        xp, old = self.xp, with_change(self, clusters, change)
        new = move_to_means(self, old, change.moved > 0, project)
        step = xp.astype(new.centers, self.wide) - old.centers
        advanced = (xp.sum(step * step, axis=(1, 2)) > least_shift) & (change.moved > 0)
        advanced = advanced & xp.all(old.sums.weight > 0, axis=1) & ~needs_fresh_sums(self, new)
        offset = xp.where(advanced[:, None, None], new.sums.offset, old.sums.offset)
        square = xp.where(advanced[:, None], new.sums.square, old.sums.square)
        centers = xp.where(advanced[:, None, None], new.centers, old.centers)
        return old._replace(centers=centers, sums=old.sums._replace(offset=offset, square=square)), advanced

    def best_trial(
        self, x: Array, weights: Array | None, trials: Array, caps: Array, memory: Any = None
    ) -> Trial:
        """Of the (r, t) rows `trials`, the `first_best` by the total of its `capped_squares`.

        `memory` is that of an earlier call on the same `x`.
        """
        masses = self.capped_squares(x, weights, pick_rows(self, x, trials), caps)
        sums = sum_blocks(self, masses)
        best = first_best(self, self.xp.sum(sums, axis=-1), x)
        mass, sums = (pick_rows(self, part, best[:, None])[:, 0, :] for part in (masses, sums))
        return Trial(trials[self.arange(trials.shape[0]), best], mass, sums, None)

    def sample_rows(self, mass: Array, block_sums: Array, draws: Array) -> Array:
        """(r, t) rows in proportion to the (r, n) `mass`, from (r, t, 2) uniform `draws`.

        One draw picks a block and the other a row of it, so that no running sum is long.
        """
        xp, n_rows = self.xp, mass.shape[1]
        if n_rows <= SAMPLING_BLOCK:
            return _invert(self, mass[:, None, :], draws[..., 1])
        starts = _invert(self, block_sums[:, None, :], draws[..., 0]) * SAMPLING_BLOCK
        rows = starts[..., None] + self.arange(SAMPLING_BLOCK)
        inside = mass[self.arange(mass.shape[0])[:, None, None], xp.minimum(rows, n_rows - 1)]
        return starts + _invert(self, xp.where(rows < n_rows, inside, 0.0), draws[..., 1])
