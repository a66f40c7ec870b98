"""Primitives that reduce, sort or rescale plain arrays."""

import math
from typing import Any

from xpcluster._primitives import pairs
from xpcluster._primitives.control import Control, Rows
from xpcluster._primitives.records import Nearest, Standardizer
from xpcluster._system.typing import Array


class Reductions(Control):
    """Each portable version is the specification of its overrides."""

    def largest_magnitude(self, x: Array) -> Array:
        """The largest absolute value, 0-d. Not finite if any value is not."""
        xp = self.xp

        def block(rows: Rows) -> tuple[Array]:
            values = xp.abs(x[rows, ...])  # Not every library's max passes NaN on.
            return (xp.max(xp.where(xp.isnan(values), xp.inf, values), axis=tuple(range(1, x.ndim))),)

        return xp.max(self.map_rows(block, x.shape[0], 3 * math.prod(x.shape[1:]))[0])

    def column_sums(self, x: Array, origin: Array) -> Array:
        """The wide sum of ``x - origin`` down each column."""
        xp, origin = self.xp, self.xp.astype(origin, self.wide)

        def block(rows: Rows) -> tuple[Array]:
            return (xp.sum(xp.astype(x[rows, ...], self.wide, copy=False) - origin, axis=0),)

        return self.sum_rows(block, x.shape[0], 2 * x.shape[1])[0]

    def column_range(self, x: Array) -> Array:
        """The lowest and the highest value of each column, as (2, d)."""
        return self.xp.stack([self.xp.min(x, axis=0), self.xp.max(x, axis=0)])

    def column_squares(self, x: Array, by: Standardizer) -> Array:
        """The wide sum of squares of each standardised column."""

        def block(rows: Rows) -> tuple[Array]:
            values = self.standardize(x[rows, ...], by)
            return (self.xp.sum(values * values, axis=0, dtype=self.wide),)

        return self.sum_rows(block, x.shape[0], 3 * x.shape[1])[0]

    def standardize(self, x: Array, by: Standardizer) -> Array:
        """``(x - center - remainder) / scale``. It may return `x` itself."""
        x = x if by.center is None else (x - by.center) - by.remainder
        return x if by.scale is None else x / by.scale

    def column_products(self, x: Array, by: Standardizer) -> Array:
        """The wide (d, d) product of the standardised rows with themselves."""
        return self.rotated_products(x, by, None)

    def rotated_products(self, x: Array, by: Standardizer, rotation: Array | None) -> Array:
        def block(rows: Rows) -> tuple[Array]:
            values = self.standardize(x[rows, ...], by)
            values = values if rotation is None else values @ rotation
            return (self.xp.astype(values.mT @ values, self.wide),)

        # A block of fewer rows than columns would spend its time adding products up.
        return self.sum_rows(block, x.shape[0], 2 * x.shape[1], 4 * x.shape[1])[0]

    def thin_product(self, matrix: Array, block: Array) -> Array:
        """``matrix @ block``, where `block` often has only a few columns."""
        return matrix @ block

    def project(
        self, x: Array, by: Standardizer, axes: Array, gains: Array | None, unit: Array | None
    ) -> tuple[Array, ...]:
        """The standardised rows along the (k, d) `axes`, times any `gains`; and the lengths of those rows.

        Squares are taken in any `unit`, so that they stay in range.
        """

        def block(rows: Rows) -> tuple[Array, Array]:
            values = self.standardize(x[rows, ...], by)
            scores, safe = self.thin_product(values, axes.mT), values if unit is None else values / unit
            lengths = self.xp.sqrt(self.xp.vecdot(safe, safe))
            return scores if gains is None else scores * gains, lengths if unit is None else lengths * unit

        return self.map_rows(block, x.shape[0], 2 * sum(axes.shape), 2 * axes.shape[0])

    def segment_sum(self, values: Array, ids: Array, n_segments: int, memory: Any = None) -> Array:
        """Add rows by id, (n, b) -> wide (n_segments, b), repeatably. Unused ids give zeros.

        `memory` is the `segment_memory` of the same ids.
        """
        xp, segments = self.xp, self.arange(n_segments)[:, None]

        def block(rows: Rows) -> tuple[Array]:
            return (xp.astype(ids[rows] == segments, self.wide) @ xp.astype(values[rows, ...], self.wide),)

        return self.sum_rows(block, ids.shape[0], 2 * n_segments + values.shape[1])[0]

    def segment_memory(self, ids: Array, n_segments: int) -> Any:
        """Whatever lets the backend skip work in many `segment_sum` with these ids."""
        return None

    def lowest(self, values: Array, count: int) -> Array:
        """The positions of the `count` lowest values along the last axis, from the lowest up."""
        return self.xp.argsort(values, axis=-1, stable=True)[..., :count]

    def lowest_in_group(self, values: Array, groups: Array) -> Array:
        """For each row, the first row of its group with the lowest value. Groups are from 0 to n - 1."""
        xp = self.xp
        order = xp.argsort(values, stable=True)
        order = order[xp.argsort(groups[order], stable=True)]
        return order[xp.searchsorted(groups[order], groups)]

    def cycle_roots(self, target: Array) -> Array:
        """Follow ``i -> target[i]`` into its cycle, and give the lowest member of that."""
        xp, n_rows = self.xp, target.shape[0]

        def double(state: tuple[Array, ...]) -> tuple[Array, ...]:
            reach, far, lowest = state
            return 2 * reach, far[far], xp.minimum(lowest, lowest[far])

        def unsettled(state: tuple[Array, ...]) -> Array:
            return (state[0] < n_rows) & xp.any(state[1][state[1]] != state[1])

        _, far, lowest = self.loop(
            unsettled, double, (self.full((), 1, self.index), target, self.arange(n_rows))
        )
        return lowest[far]

    def two_smallest(self, scores: Array) -> Nearest:
        xp = self.xp
        index = xp.argmin(scores, axis=1)
        others = xp.where(self.arange(scores.shape[1]) == index[:, None], xp.inf, scores)
        return Nearest(index, xp.min(scores, axis=1), xp.min(others, axis=1))

    def meeting_heights(self, places: Array, spanning: Array, heights: Array) -> Array:
        """For each pair of leaves, the height of the last merge `spanning` a gap between their `places`."""
        xp, n_gaps = self.xp, spanning.shape[0]
        gaps = self.arange(n_gaps)

        def widen(state: tuple[Array, ...]) -> tuple[Array, ...]:
            level, width, latest, table = state
            latest = xp.maximum(latest, latest[xp.minimum(gaps + width, n_gaps - 1)])
            return level + 1, 2 * width, latest, self.put(table, level, latest[None, :])

        n_levels, one = n_gaps.bit_length(), self.arange(1) + 1
        start = (one, one, spanning, xp.tile(spanning, (n_levels, 1)))
        table = xp.reshape(self.loop(lambda state: state[0][0] < n_levels, widen, start)[3], (-1,))
        levels = xp.searchsorted(2 ** self.arange(n_levels), self.arange(n_gaps + 1), side="right") - 1
        from_left, from_right = levels * n_gaps, levels * n_gaps - 2 ** xp.maximum(levels, 0)

        def between(first: Array, second: Array) -> Array:
            a, b = places[first], places[second]
            left, right = xp.minimum(a, b), xp.maximum(a, b)
            span = right - left
            return heights[xp.maximum(table[from_left[span] + left], table[from_right[span] + right])]

        return pairs.map_pairs(self, between, n_gaps + 1, 10)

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
