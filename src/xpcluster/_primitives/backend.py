"""The numerical primitives. Each portable version is the specification of its overrides."""

import math
from dataclasses import dataclass

from xpcluster._primitives import pairs, search
from xpcluster._primitives.control import Control, Rows, add_parts
from xpcluster._primitives.formulas import SQUARES, Fold, Formula, Kernel, cluster_score
from xpcluster._primitives.records import Assignment, Moments, Nearest, Pairs, Points
from xpcluster._typing import Array, DType


@dataclass(frozen=True)
class Backend(Control):
    """Portable primitives for any Array API library. A subclass changes their speed, not their meaning."""

    def largest_magnitude(self, x: Array) -> Array:
        """The largest absolute value, 0-d. Not finite if any value is not."""
        return self.xp.maximum(self.xp.max(x), -self.xp.min(x))

    def column_sums(self, x: Array, origin: Array) -> Array:
        """The wide sum of ``x - origin`` down each column."""
        xp, origin = self.xp, self.xp.astype(origin, self.wide)

        def block(rows: Rows) -> tuple[Array]:
            return (xp.sum(xp.astype(x[rows, ...], self.wide, copy=False) - origin, axis=0),)

        return self.sum_rows(block, x.shape[0], 2 * x.shape[1])[0]

    def lowest(self, values: Array, count: int) -> Array:
        """The positions of the `count` lowest values along the last axis, from the lowest up."""
        return self.xp.argsort(values, axis=-1, stable=True)[..., :count]

    def reduce_gaps(self, a: Array, b: Array, kernel: Kernel, unit: Array | float = 1.0) -> Array:
        """Distances along the last axis of two arrays that broadcast."""
        xp = self.xp

        def fold(how: Fold, guide: Array | None) -> Array:
            terms = how.term(xp, a, b, guide, kernel.p)
            return xp.max(terms, axis=-1) if how.largest else xp.sum(terms, axis=-1)

        guide = None if kernel.guide is None else fold(kernel.guide, None)
        total = fold(kernel.fold, None if guide is None else guide[..., None])
        return kernel.finish(xp, total, guide, kernel.p, unit)

    def distance_block(self, x: Array, y: Array | None, kernel: Kernel, unit: Array | float = 1.0) -> Array:
        """Distances from differences, (n, d) and (m, d) -> (n, m).

        Equal rows are at exactly 0. With `y` None the result is for `x` alone, and exactly symmetric.
        """
        others = x if y is None else y

        def block(rows: Rows) -> tuple[Array]:
            return (self.reduce_gaps(x[rows, ...][:, None, :], others[None, :, :], kernel, unit),)

        return self.map_rows(block, x.shape[0], 3 * math.prod(others.shape))[0]

    def condensed_distances(self, x: Array, kernel: Kernel, unit: Array | float = 1.0) -> Array:
        """The upper triangle of `distance_block`, row by row, without the square."""
        xp = self.xp

        def between(first: Array, second: Array) -> Array:
            return self.reduce_gaps(xp.take(x, first, axis=0), xp.take(x, second, axis=0), kernel, unit)

        return pairs.map_pairs(self, between, x.shape[0], 5 * x.shape[1])

    def paired_scores(self, queries: Points, rows: Array, candidates: Points, columns: Array) -> Array:
        """The score on squared distance of each of `rows` with its one of `columns`; inf if barred."""

        def block(part: Rows) -> tuple[Array]:
            first, second = (
                search.select(self, queries, rows[part]),
                search.select(self, candidates, columns[part]),
            )
            return (self._scores(first, second, SQUARES),)

        return self.map_rows(block, rows.shape[0], 8 * queries.anchors.shape[1])[0]

    def two_nearest(self, queries: Points, rows: Array, candidates: Points, kernel: Kernel) -> Nearest:
        """The two lowest scores of each of the queries `rows`, from differences.

        Ties go to the lowest index. Barred candidates score inf. Offsets need the kernel `SQUARES`.
        """

        def block(part: Rows) -> Nearest:
            return self.two_smallest(
                self._scores(search.select(self, queries, rows[part], True), candidates, kernel)
            )

        return Nearest(*self.map_rows(block, rows.shape[0], 3 * math.prod(candidates.anchors.shape)))

    def sketch_dtype(self, dtype: DType, n_operations: float) -> DType | None:
        """The float type in which to `screen` a search of this size; None to do without."""
        return dtype if n_operations > min(2**18, self.budget) else None

    def screen_error(self, dtype: DType, n_columns: int) -> tuple[float, float]:
        """(a, r) such that ``|p - q|^2 >= (screened - a * (|p|^2 + |q|^2)) * (1 - r)``.

        It covers the rounding of p and q to a sketch of type `dtype`, and the arithmetic of `screen`.
        """
        eps = float(self.xp.finfo(dtype).eps)
        return (n_columns + 16) * eps, 8 * eps

    def screen(self, queries: Points, rows: Array, candidates: Points) -> Nearest:
        """`two_nearest` on the sketches, within `screen_error`. Its answers decide nothing."""
        assert candidates.sketch is not None
        columns = candidates.sketch.mT

        def block(part: Rows) -> Nearest:
            chosen = search.select(self, queries, rows[part], True)
            assert chosen.sketch is not None
            assert chosen.norms is not None
            squares = chosen.norms + candidates.norms - 2 * (chosen.sketch[:, 0, :] @ columns)
            return self.two_smallest(self._finish_scores(squares, chosen, candidates))

        return Nearest(*self.map_rows(block, rows.shape[0], 4 * sum(columns.shape)))

    def row_minima(self, matrix: Array, rows: Array, groups: Array) -> tuple[Array, Array]:
        """The column and value of the smallest entry in each of `rows`, the lowest column on a tie.

        Columns of the row's own group, or of a negative group, count as inf.
        """
        xp = self.xp

        def block(part: Rows) -> tuple[Array, Array]:
            barred = (groups[rows[part]][:, None] == groups) | (groups < 0)
            values = xp.where(barred, xp.inf, xp.take(matrix, rows[part], axis=0))
            return xp.argmin(values, axis=1), xp.min(values, axis=1)

        columns, values = self.map_rows(block, rows.shape[0], 3 * matrix.shape[1])
        return columns, values

    def merge_footprint(self, n_columns: int) -> int:
        """Temporary numbers that `merge_rows` needs for each pair."""
        return 8 * n_columns

    def merge_rows(self, matrix: Array, sizes: Array, merges: Pairs, formula: Formula, beta: float) -> Array:
        """Turn the rows and columns `keep` into the distances of the merged clusters.

        `sizes` are those before the merges, and 0 for dead clusters. The pairs are disjoint. `matrix`
        may be overwritten; its diagonal and its dead rows and columns are left undefined.
        """
        xp = self.xp
        keep, gone, heights = merges
        na, nb = sizes[keep], sizes[gone]
        da, db = xp.take(matrix, keep, axis=0), xp.take(matrix, gone, axis=0)
        rows = formula(xp, da, db, heights[:, None], na[:, None], nb[:, None], sizes, beta)
        if keep.shape[0] > 1:
            da, db = xp.take(rows, keep, axis=1), xp.take(rows, gone, axis=1)
            among = formula(xp, da, db, heights, na, nb, (na + nb)[:, None], beta)
            rows = self.put_columns(rows, keep, xp.maximum(among, among.mT))
        return self.put_columns(self.put(matrix, keep, rows), keep, rows)

    def shrink_matrix(self, matrix: Array, kept: Array) -> Array:
        """The rows and columns `kept`, which rise. `matrix` may be overwritten."""

        def block(part: Rows) -> tuple[Array]:
            return (self.xp.take(self.xp.take(matrix, kept[part], axis=0), kept, axis=1),)

        return self.map_rows(block, kept.shape[0], 2 * matrix.shape[1])[0]

    def join_edges(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Merge along the n - 1 edges of a spanning tree, in order.

        Returns the (n - 1, 2) merged nodes, the lower first, and the (n - 1,) sizes. Merge t makes
        node n + t.
        """
        xp, n_merges = self.xp, first.shape[0]
        ends = xp.stack([first, second], axis=1)

        def join(state: tuple[Array, ...]) -> tuple[Array, ...]:
            time, nodes, merges, sizes = state
            pair = nodes[xp.take(ends, time, axis=0)[0, :]]
            members = (nodes == pair[:1]) | (nodes == pair[1:])
            size = xp.sum(xp.astype(members, self.index), keepdims=True)
            merges, sizes = self.put(merges, time, pair[None, :]), self.put(sizes, time, size)
            return time + 1, xp.where(members, time + (n_merges + 1), nodes), merges, sizes

        start = (self.arange(1), self.arange(n_merges + 1), xp.zeros_like(ends), xp.zeros_like(first))
        _, _, merges, sizes = self.loop(lambda state: state[0][0] < n_merges, join, start)
        return xp.sort(merges, axis=1), sizes

    def assign(self, x: Array, centers: Array, previous: Assignment | None = None) -> Assignment:
        """The nearest of the (r, k, d) `centers` for each row, from differences; the lowest on a tie.

        Here and below `x` is (1, n, d), or (r, n, d) if each run has data of its own. `previous` is the
        result of the last call on the same `x`. Its memory is used up, and never changes the answer.
        """
        memory = None if previous is None else previous.memory
        sketchable = self.sketch_dtype(x.dtype, x.shape[1] * math.prod(centers.shape)) is not None
        if centers.shape[0] == 1 and sketchable:
            labels, memory = search.bounded_nearest(self, x[0, ...], centers[0, ...], memory)
            return Assignment(labels[None, :], memory)

        def block(rows: Rows) -> tuple[Array]:
            squares = self.reduce_gaps(x[:, rows, :][:, :, None, :], centers[:, None, :, :], SQUARES)
            return (self.xp.argmin(squares, axis=-1).mT,)

        return Assignment(self.map_rows(block, x.shape[1], 3 * math.prod(centers.shape))[0].mT, None)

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

    def two_smallest(self, scores: Array) -> Nearest:
        xp = self.xp
        index = xp.argmin(scores, axis=1)
        others = xp.where(self.arange(scores.shape[1]) == index[:, None], xp.inf, scores)
        return Nearest(index, xp.min(scores, axis=1), xp.min(others, axis=1))

    def _scores(self, first: Points, second: Points, kernel: Kernel) -> Array:
        a, b = first.anchors, second.anchors
        if first.offsets is not None:
            a, b = a - b, second.offsets - first.offsets
        return self._finish_scores(self.reduce_gaps(a, b, kernel), first, second)

    def _finish_scores(self, distances: Array, first: Points, second: Points) -> Array:
        scores = cluster_score(
            self.xp, distances, first.spread + second.spread, first.damping + second.damping
        )
        return self.xp.where((first.groups == second.groups) | (second.groups < 0), self.xp.inf, scores)
