"""Primitives that merge clusters, held as a matrix of their distances or as `Points`."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from xpcluster._primitives.control import Count
from xpcluster._primitives.distances import Distances
from xpcluster._primitives.formulas import Rule
from xpcluster._primitives.matrices import Matrices
from xpcluster._primitives.records import Ledger, Neighbours, Pairs, Points
from xpcluster._system.typing import Array

MatrixOrMeans: TypeAlias = Any  # Means are Points with offsets.

Step = Callable[[Any, MatrixOrMeans, Ledger, Count, Rule], tuple[MatrixOrMeans, Ledger]]
"""``step(backend, clusters, ledger, time, rule)``. It only passes its arguments among `closest`,
`merge_clusters`, `record_merges` and `offer_neighbour`, so a backend can compile it over its own kernels.
"""


class Merging(Matrices, Distances):
    """Each portable version is the specification of its overrides. All may overwrite what they update."""

    columns_for_means: ClassVar[int] = 0
    """Up to this many columns, steps are faster on means than on a matrix."""
    fewest_slots: ClassVar[int] = 128
    """From this many slots down, dropping the dead ones costs more than it saves."""

    def run_steps(
        self, step: Step, clusters: MatrixOrMeans, ledger: Ledger, start: Count, stop: Count, rule: Rule
    ) -> tuple[MatrixOrMeans, Ledger]:
        """Apply `step` at each time from `start` up to `stop`."""

        def advance(state: tuple[Count, MatrixOrMeans, Ledger]) -> tuple[Count, MatrixOrMeans, Ledger]:
            return state[0] + 1, *step(self, state[1], state[2], state[0], rule)

        return self.loop(lambda state: state[0] < stop, advance, (start, clusters, ledger))[1:]

    def set_neighbours(self, near: Neighbours, rows: Array, index: Array, distance: Array) -> Neighbours:
        put = self.put
        return Neighbours(
            put(near.index, rows, index), put(near.distance, rows, distance), put(near.stale, rows, False)
        )

    def _scores_from(self, clusters: MatrixOrMeans, row: Array, groups: Array) -> Array:
        """From the (1,) `row` to every slot; inf for itself and for the dead."""
        xp = self.xp
        if not isinstance(clusters, Points):
            return xp.where((groups >= 0) & (groups != row), xp.take(clusters, row, axis=0)[0, :], xp.inf)
        points, everyone = clusters._replace(groups=groups), self.arange(groups.shape[0])
        return self.paired_scores(points, xp.broadcast_to(row, everyone.shape), points, everyone)

    def _set_lowest(self, near: Neighbours, row: Array, scores: Array) -> Neighbours:
        xp = self.xp
        return self.set_neighbours(near, row, xp.argmin(scores, keepdims=True), xp.min(scores, keepdims=True))

    def closest(self, clusters: MatrixOrMeans, ledger: Ledger) -> tuple[Pairs, Ledger]:
        """The closest pair. A stale cluster is searched only once its bound is the lowest (Müllner, 2011)."""
        xp = self.xp

        def search_lowest(state: tuple[Array, Neighbours]) -> tuple[Array, Neighbours]:
            row, near = state
            near = self._set_lowest(near, row, self._scores_from(clusters, row, ledger.groups))
            return xp.argmin(near.distance, keepdims=True), near

        start = (xp.argmin(ledger.near.distance, keepdims=True), ledger.near)
        first, near = self.loop(lambda state: state[1].stale[state[0]][0], search_lowest, start)
        second = near.index[first]
        merges = Pairs(xp.minimum(first, second), xp.maximum(first, second), near.distance[first])
        return merges, ledger._replace(near=near)

    def merge_clusters(
        self, clusters: MatrixOrMeans, sizes: Array, merges: Pairs, rule: Rule
    ) -> MatrixOrMeans:
        """`merge_rows` or `merge_means`."""
        if isinstance(clusters, Points):
            return self.merge_means(clusters, sizes, merges, rule)
        return self.merge_rows(clusters, sizes, merges, rule.formula, rule.beta)

    def merge_means(self, points: Points, sizes: Array, merges: Pairs, rule: Rule) -> Points:
        """Give each of `keep` the offset, spread and damping of the merged cluster. Sketches stay behind."""
        xp, (keep, gone, _), means = self.xp, merges, rule.means
        assert means is not None
        assert points.offsets is not None
        na, nb, offsets = sizes[keep], sizes[gone], xp.take(points.offsets, keep, axis=0)
        gaps = xp.take(points.anchors, gone, axis=0) - xp.take(points.anchors, keep, axis=0)
        gaps = gaps + (xp.take(points.offsets, gone, axis=0) - offsets)
        squares = xp.sum(gaps * gaps, axis=1)
        spread = means.spread(xp, points.spread[keep], points.spread[gone], squares, na, nb)
        return points._replace(
            offsets=self.put(points.offsets, keep, offsets + means.share(xp, na, nb)[:, None] * gaps),
            spread=self.put(points.spread, keep, spread),
            damping=self.put(points.damping, keep, means.damping(xp, na, nb)),
        )

    def record_merges(self, ledger: Ledger, merges: Pairs, time: Count, rule: Rule) -> Ledger:
        """Add up the sizes, and leave the record of each merge in its slot `gone`, which dies."""
        xp, put, (keep, gone, heights) = self.xp, self.put, merges
        near, sizes, groups, height, times = ledger
        if rule.rising:  # Rounding must not put a parent below its child.
            heights = xp.maximum(heights, xp.maximum(height[keep], height[gone]))
            height = put(height, keep, heights)
        return Ledger(
            self.set_neighbours(near, gone, keep, xp.inf),
            put(put(sizes, keep, sizes[keep] + sizes[gone]), gone, 0),
            put(groups, gone, -1),
            put(height, gone, heights),
            put(times, gone, time),
        )

    def offer_neighbour(self, clusters: MatrixOrMeans, ledger: Ledger, merges: Pairs) -> Ledger:
        """Update all neighbours after one recorded merge."""
        xp, near, groups, (keep, gone, _) = self.xp, ledger.near, ledger.groups, merges
        to_new, others = self._scores_from(clusters, keep, groups), (groups >= 0) & (groups != keep)
        stale = near.stale | (near.index == keep) | (near.index == gone)
        tied = (to_new == near.distance) & (stale | (keep < near.index))
        closer = ((to_new < near.distance) | tied) & others
        near = Neighbours(
            xp.where(closer, keep, near.index), xp.minimum(to_new, near.distance), stale & others & ~closer
        )
        return ledger._replace(near=self._set_lowest(near, keep, to_new))
