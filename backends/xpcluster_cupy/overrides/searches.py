"""The primitives that search for neighbours."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xpcluster._primitives.formulas import DistanceFormula
from xpcluster._primitives.records import Frame, Nearest, Neighbours, Points, Shortlist
from xpcluster._primitives.shortlists import Shortlists
from xpcluster._system.typing import Array, DType
from xpcluster_cupy.kernels import listing, matrices, neighbours, pairs, screening, shortlists, sketches
from xpcluster_cupy.kernels.launching import Launcher


@dataclass(frozen=True)
class Searches(Launcher):
    """Each override hands its arrays to a kernel."""

    # A recheck scans all candidates without the tensor cores, so it is worth a second listed one to avoid.
    close_calls: ClassVar[int] = 2
    shortlist_length: ClassVar[int] = 8
    # The screen leaves its result in the lists, so they cost next to nothing to keep.
    lists_above: ClassVar[int] = 0

    def paired_scores(self, queries: Points, rows: Array, candidates: Points, columns: Array) -> Array:
        return pairs.paired_scores(self, queries, rows, candidates, columns)

    def two_nearest(
        self, queries: Points, rows: Array, candidates: Points, formula: DistanceFormula
    ) -> Nearest:
        dtype = candidates.anchors.dtype
        found = Nearest(*(self.empty(rows.shape, kind) for kind in (self.index, dtype, dtype)))
        neighbours.two_nearest(self, queries, listing.of_rows(self, rows), candidates, formula, found)
        return found

    def sketch_dtype(self, dtype: DType, n_operations: float) -> DType | None:
        return super().sketch_dtype(np.dtype(np.float16), n_operations)

    def sketch(self, anchors: Array, offsets: Array | None, frame: Frame, dtype: DType) -> tuple[Array, ...]:
        return sketches.of_rows(self, anchors, frame, offsets)

    def screen_error(self, dtype: DType, n_columns: int) -> tuple[float, float]:
        return screening.screen_error(n_columns)

    def screen(self, queries: Points, rows: Array, candidates: Points, count: int) -> Shortlist:
        found = Shortlist(self.empty((rows.shape[0], count), self.index), self.empty(rows.shape, np.float32))
        screening.screen(self, queries, listing.of_rows(self, rows), candidates, found)
        return found

    def search_matrix(self, matrix: Array, groups: Array, near: Neighbours) -> Neighbours:
        matrices.search_matrix(self, matrix, groups, near)
        return near

    def search_lists(self, points: Points, lists: Shortlists, near: Neighbours) -> Neighbours:
        shortlists.search_lists(self, points, lists, near)
        return near

    def search_points(
        self,
        points: Points,
        frame: Frame | None,
        lists: Shortlists | None,
        near: Neighbours,
        formula: DistanceFormula,
    ) -> Neighbours:
        doubtful = stale = listing.of_mask(self, near.stale)
        if frame is not None:
            lists = lists or Shortlists.empty(self, points)
            screening.screen(self, points, stale, points, Shortlist(lists.index, lists.beyond), frame)
            doubtful = listing.with_room(self, near.stale.shape[0])
            shortlists.search_lists(self, points, lists, near, doubtful)
        neighbours.two_nearest(self, points, doubtful, points, formula, near)
        return near
