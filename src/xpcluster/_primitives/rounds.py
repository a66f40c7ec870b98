"""The two halves of a round of linkage: find the lost neighbours, and merge the reciprocal ones.

Each primitive does its half for all clusters at once, so a backend need not tell the host which rows have
work. All may overwrite what they update.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from xpcluster._primitives import search
from xpcluster._primitives.control import Count, State
from xpcluster._primitives.formulas import DistanceFormula, Rule
from xpcluster._primitives.merging import Merging
from xpcluster._primitives.points import select
from xpcluster._primitives.records import Frame, Ledger, Neighbours, Pairs, Points
from xpcluster._primitives.shortlists import Shortlists
from xpcluster._system.typing import Array


class Round(NamedTuple):
    """What a round of merges leaves."""

    ledger: Ledger
    n_merged: Count
    n_stale: Count
    """How many clusters lost their neighbour."""


class Rounds(Merging):
    """Each portable version is the specification of its overrides."""

    def search_matrix(self, matrix: Array, groups: Array, near: Neighbours) -> Neighbours:
        """Give each stale row its `row_minima`."""

        def block(rows: Array, near: Neighbours) -> Neighbours:
            return self.set_neighbours(near, rows, *self.row_minima(matrix, rows, groups))

        return self.for_rows(near.stale, block, near, 8)

    def search_lists(self, points: Points, lists: Shortlists, near: Neighbours) -> Neighbours:
        """Give each stale row that has a list the best of it.

        A row that its list leaves in doubt stays stale, with itself and a lower bound.
        """
        xp = self.xp

        def block(rows: Array, near: Neighbours) -> Neighbours:
            listed = lists.of(self, rows)
            index, score, _ = search.best_listed(self, points, rows, points, listed)
            in_doubt = ~(score < listed.beyond)
            return Neighbours(
                self.put(near.index, rows, xp.where(in_doubt, rows, index)),
                self.put(near.distance, rows, xp.minimum(score, listed.beyond)),
                self.put(near.stale, rows, in_doubt),
            )

        return self.for_rows(near.stale & lists.known, block, near, 8 * self.shortlist_length)

    def search_points(
        self,
        points: Points,
        frame: Frame | None,
        lists: Shortlists | None,
        near: Neighbours,
        formula: DistanceFormula,
    ) -> Neighbours:
        """Give each stale row its `search.nearest` among all points, and a new list if there are `lists`."""

        def block(rows: Array, near: Neighbours) -> Neighbours:
            if lists is None or frame is None:
                found = search.nearest(self, points, rows, points, frame, formula)
            else:
                listed = search.shortlist(self, points, rows, points, frame, self.shortlist_length)
                lists.record(self, rows, listed)
                found = search.settle(self, points, rows, points, listed)
            return self.set_neighbours(near, rows, found.index, found.score)

        row_work = math.prod(points.anchors.shape)
        return self.for_rows(near.stale, block, near, 8 * self.shortlist_length, row_work)

    def matrix_round(self, matrix: Array, ledger: Ledger, time: Count, rule: Rule) -> tuple[Array, Round]:
        """`merge_rows` and `record_merges` for all reciprocal neighbours. No row may be stale."""

        def merge(matrix: Array, sizes: Array, merges: Pairs) -> Array:
            return self.merge_rows(matrix, sizes, merges, rule.formula, rule.beta)

        return self._round(merge, matrix, ledger, time, rule, self.merge_footprint(matrix.shape[0]))

    def means_round(
        self,
        points: Points,
        frame: Frame | None,
        lists: Shortlists | None,
        ledger: Ledger,
        time: Count,
        rule: Rule,
    ) -> tuple[Points, Round]:
        """As `matrix_round`, by `merge_means`. Sketches and lists follow the merges."""

        def merge(points: Points, sizes: Array, merges: Pairs) -> Points:
            points = self.merge_means(points, sizes, merges, rule)
            if frame is not None and points.sketch is not None:
                merged = select(self, points, merges.keep)
                sketch, norms = self.sketch(merged.anchors, merged.offsets, frame, points.sketch.dtype)
                points = points._replace(
                    sketch=self.put(points.sketch, merges.keep, sketch),
                    norms=self.put(points.norms, merges.keep, norms),
                )
            if lists is not None:
                lists.merge(self, points, merges)
            return points

        footprint = 10 * (points.anchors.shape[1] + 2 * self.shortlist_length)
        return self._round(merge, points, ledger, time, rule, footprint)

    def _round(
        self,
        merge: Callable[[State, Array, Pairs], State],
        clusters: State,
        ledger: Ledger,
        time: Count,
        rule: Rule,
        footprint: int,
    ) -> tuple[State, Round]:
        index = ledger.near.index
        paired = (index[index] == ledger.groups) & (index != ledger.groups)
        leading = paired & (ledger.groups < index)
        lost_neighbour = paired[index]

        def block(keep: Array, state: tuple[State, Ledger]) -> tuple[State, Ledger]:
            clusters, ledger = state
            merges = Pairs(keep, ledger.near.index[keep], ledger.near.distance[keep])
            return merge(clusters, ledger.sizes, merges), self.record_merges(ledger, merges, time, rule)

        clusters, ledger = self.for_rows(leading, block, (clusters, ledger), footprint)
        stale = lost_neighbour & (ledger.groups >= 0)
        ledger = ledger._replace(near=ledger.near._replace(stale=stale))
        return clusters, Round(ledger, self.count(leading), self.count(stale))
