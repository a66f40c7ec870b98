"""Primitives that relate rows to centers, for a batch of r runs."""

import math

from xpcluster._primitives import assigning
from xpcluster._primitives.control import Rows, add_parts
from xpcluster._primitives.distances import Distances
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.records import Assignment, Moments
from xpcluster._typing import Array


class Centers(Distances):
    """Each portable version is the specification of its overrides."""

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
