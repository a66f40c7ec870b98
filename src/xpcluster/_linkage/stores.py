"""Where the distances between clusters live: in a matrix, or in the clusters' means.

Clusters sit in slots. `groups` numbers the live slots and holds -1 for the dead.
"""

import math
from typing import NamedTuple, Self

from xpcluster._linkage.shortlists import Shortlists
from xpcluster._primitives import Backend, search
from xpcluster._primitives.formulas import SQUARES, Kernel, Rule
from xpcluster._primitives.records import Pairs, Points
from xpcluster._primitives.search import Frame
from xpcluster._typing import Array


class MatrixStore(NamedTuple):
    """All distances, updated in place by a Lance-Williams formula."""

    clusters: Array

    def nearest(
        self, backend: Backend, rows: Array, groups: Array, kernel: Kernel = SQUARES
    ) -> tuple[Array, Array]:
        """The nearest live slot of another group to each of `rows`, and its distance."""
        return backend.row_minima(self.clusters, rows, groups)

    def search_footprint(self, backend: Backend) -> int:
        return 8

    def merge_footprint(self, backend: Backend) -> int:
        return backend.merge_footprint(self.clusters.shape[0])

    def merge(self, backend: Backend, merges: Pairs, sizes: Array, rule: Rule) -> Self:
        return self._replace(clusters=backend.merge_clusters(self.clusters, sizes, merges, rule))

    def after_steps(self, backend: Backend) -> Self:
        return self

    def shrink(self, backend: Backend, kept: Array, renumbered: Array) -> Self:
        return self._replace(clusters=backend.shrink_matrix(self.clusters, kept))


class MeansStore(NamedTuple):
    """Squared Euclidean linkages from sizes and means, in O(n d) memory."""

    clusters: Points
    frame: Frame | None
    lists: Shortlists | None

    @classmethod
    def of_rows(cls, backend: Backend, x: Array, kernel: Kernel, mergeable: bool) -> Self:
        points, frame = search.plain_points(backend, backend.contiguous(x), backend.arange(x.shape[0])), None
        if kernel == SQUARES:
            points = points._replace(ranks=backend.spatial_ranks(points.anchors))
        if kernel == SQUARES and points.ranks is None:
            points, frame = search.sketched(backend, points, x.shape[0])
        points = points._replace(offsets=backend.xp.zeros_like(x) if mergeable else None)
        keeps_lists = frame is not None and _lists_pay(backend, points)
        return cls(points, frame, Shortlists.empty(backend, points) if keeps_lists else None)

    def recall(self, backend: Backend, rows: Array, groups: Array) -> tuple[Array, Array]:
        """`nearest`, from the lists alone. A row that they leave in doubt gets itself and a lower bound."""
        assert self.lists is not None
        xp, points, listed = backend.xp, self.clusters._replace(groups=groups), self.lists.of(backend, rows)
        index, score, _ = search.best_listed(backend, points, rows, points, listed)
        return xp.where(score < listed.beyond, index, rows), xp.minimum(score, listed.beyond)

    def nearest(
        self, backend: Backend, rows: Array, groups: Array, kernel: Kernel = SQUARES
    ) -> tuple[Array, Array]:
        points = self.clusters._replace(groups=groups)
        if self.lists is None or self.frame is None:
            return search.nearest(backend, points, rows, points, self.frame, kernel)[:2]
        listed = search.shortlist(backend, points, rows, points, self.frame, backend.shortlist_length)
        self.lists.record(backend, rows, listed)
        return search.settle(backend, points, rows, points, listed)[:2]

    def search_footprint(self, backend: Backend) -> int:
        return 8 * backend.shortlist_length

    def merge_footprint(self, backend: Backend) -> int:
        return 10 * (self.clusters.anchors.shape[1] + 2 * backend.shortlist_length)

    def merge(self, backend: Backend, merges: Pairs, sizes: Array, rule: Rule) -> Self:
        points = backend.merge_clusters(self.clusters, sizes, merges, rule)
        if self.frame is not None:
            anchors, offsets = (
                backend.xp.take(part, merges.keep, axis=0) for part in (points.anchors, points.offsets)
            )
            sketch, norms = search.make_sketch(backend, anchors, offsets, self.frame, points.sketch.dtype)
            points = points._replace(
                sketch=backend.put(points.sketch, merges.keep, sketch),
                norms=backend.put(points.norms, merges.keep, norms),
            )
        if self.lists is not None:
            self.lists.merge(backend, points, merges)
        return self._replace(clusters=points)

    def after_steps(self, backend: Backend) -> Self:
        """Steps keep up neither sketches nor lists."""
        points = self.clusters
        if self.frame is None or points.sketch is None:
            return self
        sketch, norms = search.make_sketch(
            backend, points.anchors, points.offsets, self.frame, points.sketch.dtype
        )
        lists = None if self.lists is None else Shortlists.empty(backend, points)
        return self._replace(clusters=points._replace(sketch=sketch, norms=norms), lists=lists)

    def shrink(self, backend: Backend, kept: Array, renumbered: Array) -> Self:
        points = search.select(backend, self.clusters, kept)
        if self.lists is None or not _lists_pay(backend, points):
            return self._replace(clusters=points, lists=None)
        return self._replace(clusters=points, lists=self.lists.shrink(backend, kept, renumbered))


def _lists_pay(backend: Backend, points: Points) -> bool:
    # Lists that never merge cost far less to keep.
    size = math.prod(points.anchors.shape) * (16 if points.offsets is None else 1)
    # As with screening, a small budget sends small input down the route of large input.
    return backend.dynamic_shapes and size > backend.lists_above * min(backend.budget / 2**27, 1)


Store = MatrixStore | MeansStore


class Edges(NamedTuple):
    """Merges, each as one row from either cluster. `times` puts children before parents."""

    first: Array
    second: Array
    heights: Array
    times: Array
