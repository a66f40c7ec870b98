"""Where the distances between clusters live: in a matrix, or in the clusters' means.

Clusters sit in slots. `groups` numbers the live slots and holds -1 for the dead.
"""

import math
from typing import NamedTuple, Protocol, Self

from xpcluster._primitives import Backend, search
from xpcluster._primitives.control import Count
from xpcluster._primitives.formulas import SQUARES, DistanceFormula, Means, Rule
from xpcluster._primitives.merging import MatrixOrMeans
from xpcluster._primitives.points import plain_points, select
from xpcluster._primitives.records import Frame, Ledger, Neighbours, Points
from xpcluster._primitives.rounds import Round
from xpcluster._primitives.shortlists import Shortlists
from xpcluster._system.typing import Array


class Store(Protocol):
    """What the drivers ask of the distances. A store holds only arrays, and updates may use it up."""

    @property
    def clusters(self) -> MatrixOrMeans:
        """As `Backend.run_steps` takes them."""

    @property
    def keeps_lists(self) -> bool:
        """Whether `recall` can answer anything."""

    def search(
        self, backend: Backend, groups: Array, near: Neighbours, formula: DistanceFormula = SQUARES
    ) -> Neighbours:
        """Give each stale row the nearest live slot of another group."""

    def recall(self, backend: Backend, groups: Array, near: Neighbours) -> Neighbours:
        """`search`, as far as earlier searches have the answer. The other rows stay stale."""

    def merge_round(self, backend: Backend, ledger: Ledger, time: Count, rule: Rule) -> tuple[Self, Round]:
        """Merge every pair of reciprocal nearest neighbours."""

    def after_steps(self, backend: Backend, clusters: MatrixOrMeans) -> Self:
        """Ready for rounds again, with the `clusters` that steps have left."""

    def shrink(self, backend: Backend, kept: Array, renumbered: Array) -> Self:
        """Only the slots `kept`. `renumbered` has the new number of each live slot."""


class MatrixStore(NamedTuple):
    """All distances, updated in place by a Lance-Williams formula."""

    clusters: Array

    @property
    def keeps_lists(self) -> bool:
        return False

    def recall(self, backend: Backend, groups: Array, near: Neighbours) -> Neighbours:
        return near

    def search(
        self, backend: Backend, groups: Array, near: Neighbours, formula: DistanceFormula = SQUARES
    ) -> Neighbours:
        return backend.search_matrix(self.clusters, groups, near)

    def merge_round(self, backend: Backend, ledger: Ledger, time: Count, rule: Rule) -> tuple[Self, Round]:
        matrix, outcome = backend.matrix_round(self.clusters, ledger, time, rule)
        return self._replace(clusters=matrix), outcome

    def after_steps(self, backend: Backend, clusters: Array) -> Self:
        return self._replace(clusters=clusters)

    def shrink(self, backend: Backend, kept: Array, renumbered: Array) -> Self:
        return self._replace(clusters=backend.shrink_matrix(self.clusters, kept))


class MeansStore(NamedTuple):
    """Squared Euclidean linkages from sizes and means, in O(n d) memory."""

    clusters: Points
    frame: Frame | None
    lists: Shortlists | None

    @classmethod
    def of_rows(cls, backend: Backend, x: Array, formula: DistanceFormula, mergeable: bool) -> Self:
        points, frame = plain_points(backend, backend.contiguous(x), backend.arange(x.shape[0])), None
        if formula == SQUARES:
            points = points._replace(ranks=backend.spatial_ranks(points.anchors))
        if formula == SQUARES and points.ranks is None:
            points, frame = search.sketched(backend, points, x.shape[0])
        offsets = backend.full(x.shape, 0, x.dtype) if mergeable else None
        points = points._replace(offsets=offsets)
        keeps_lists = frame is not None and _lists_pay(backend, points)
        return cls(points, frame, Shortlists.empty(backend, points) if keeps_lists else None)

    def weighted(self, backend: Backend, sizes: Array, means: Means | None) -> Self:
        """With each point standing for this many equal rows."""
        assert means is not None
        damping = means.damping(backend.xp, backend.xp.maximum(sizes, 1.0), 0.0)
        return self._replace(clusters=self.clusters._replace(damping=damping))

    @property
    def keeps_lists(self) -> bool:
        return self.lists is not None

    def recall(self, backend: Backend, groups: Array, near: Neighbours) -> Neighbours:
        if self.lists is None:
            return near
        return backend.search_lists(self.clusters._replace(groups=groups), self.lists, near)

    def search(
        self, backend: Backend, groups: Array, near: Neighbours, formula: DistanceFormula = SQUARES
    ) -> Neighbours:
        points = self.clusters._replace(groups=groups)
        return backend.search_points(points, self.frame, self.lists, near, formula)

    def merge_round(self, backend: Backend, ledger: Ledger, time: Count, rule: Rule) -> tuple[Self, Round]:
        points, outcome = backend.means_round(self.clusters, self.frame, self.lists, ledger, time, rule)
        return self._replace(clusters=points), outcome

    def after_steps(self, backend: Backend, clusters: Points) -> Self:
        """Steps keep up neither sketches nor lists."""
        points = clusters
        if self.frame is None or points.sketch is None:
            return self._replace(clusters=points)
        sketch, norms = backend.sketch(points.anchors, points.offsets, self.frame, points.sketch.dtype)
        lists = None if self.lists is None else Shortlists.empty(backend, points)
        return self._replace(clusters=points._replace(sketch=sketch, norms=norms), lists=lists)

    def shrink(self, backend: Backend, kept: Array, renumbered: Array) -> Self:
        points = select(backend, self.clusters, kept)
        if self.lists is None or not _lists_pay(backend, points):
            return self._replace(clusters=points, lists=None)
        return self._replace(clusters=points, lists=self.lists.shrink(backend, kept, renumbered))


def _lists_pay(backend: Backend, points: Points) -> bool:
    # Lists that never merge cost far less to keep.
    size = math.prod(points.anchors.shape) * (16 if points.offsets is None else 1)
    # As with screening, a small budget sends small input down the route of large input.
    return backend.dynamic_shapes and size > backend.lists_above * min(backend.budget / 2**27, 1)


class Edges(NamedTuple):
    """Merges, each as one row from either cluster. `times` puts children before parents."""

    first: Array
    second: Array
    heights: Array
    times: Array
