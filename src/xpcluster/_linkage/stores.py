"""Where the distances between clusters live: in a matrix, or in the clusters' means.

Clusters sit in slots. `groups` numbers the live slots and holds -1 for the dead.
"""

from typing import NamedTuple, Self

from xpcluster._linkage.methods import Method
from xpcluster._primitives import Backend, formulas, search
from xpcluster._primitives.formulas import SQUARES, Kernel
from xpcluster._primitives.records import Neighbours, Pairs, Points
from xpcluster._primitives.search import Frame
from xpcluster._typing import Array


class MatrixStore(NamedTuple):
    """All distances, updated in place by a Lance-Williams formula."""

    values: Array

    def nearest(
        self, backend: Backend, rows: Array, groups: Array, kernel: Kernel = SQUARES
    ) -> tuple[Array, Array]:
        """The nearest live slot of another group to each of `rows`, and its distance."""
        return backend.row_minima(self.values, rows, groups)

    def distances_from(self, backend: Backend, row: Array, groups: Array) -> Array:
        """From the slot in the (1,) array `row` to every other live slot."""
        return backend.xp.take(self.values, row, axis=0)[0, :]

    def closest(self, backend: Backend, near: Neighbours, groups: Array) -> tuple[Array, Neighbours]:
        return backend.closest(self.values, near, groups)

    def between(self, backend: Backend, first: Array, second: Array) -> Array:
        return self.values[first, second]

    def merge_footprint(self, backend: Backend) -> int:
        return backend.merge_footprint(self.values.shape[0])

    def merge(self, backend: Backend, merges: Pairs, sizes: Array, method: Method) -> Self:
        assert method.formula is not None
        return self._replace(
            values=backend.merge_rows(self.values, sizes, merges, method.formula, method.beta)
        )

    def shrink(self, backend: Backend, kept: Array) -> Self:
        return self._replace(values=backend.shrink_matrix(self.values, kept))


class MeansStore(NamedTuple):
    """Squared Euclidean linkages from sizes and means, in O(n d) memory.

    Ward's is ``|a - b|^2 / (1 / 2 na + 1 / 2 nb)``. The average is ``|a - b|^2`` plus the variances
    of the two clusters.
    """

    points: Points
    frame: Frame | None

    @classmethod
    def of_rows(cls, backend: Backend, x: Array, kernel: Kernel, mergeable: bool) -> Self:
        points, frame = search.plain_points(backend, backend.contiguous(x), backend.arange(x.shape[0])), None
        if kernel == SQUARES:
            points = points._replace(ranks=backend.spatial_ranks(points.anchors))
        if kernel == SQUARES and points.ranks is None:
            points, frame = search.sketched(backend, points, x.shape[0])
        return cls(points._replace(offsets=backend.xp.zeros_like(x) if mergeable else None), frame)

    def nearest(
        self, backend: Backend, rows: Array, groups: Array, kernel: Kernel = SQUARES
    ) -> tuple[Array, Array]:
        if rows.shape[0] == 1 and kernel == SQUARES:
            scores = self.distances_from(backend, rows, groups)
            return backend.xp.argmin(scores, keepdims=True), backend.xp.min(scores, keepdims=True)
        points = self.points._replace(groups=groups)
        return search.nearest(backend, points, rows, points, self.frame, kernel)[:2]

    def distances_from(self, backend: Backend, row: Array, groups: Array) -> Array:
        points, everyone = self.points._replace(groups=groups), backend.arange(groups.shape[0])
        return backend.paired_scores(points, backend.xp.broadcast_to(row, everyone.shape), points, everyone)

    def closest(self, backend: Backend, near: Neighbours, groups: Array) -> tuple[Array, Neighbours]:
        return backend.closest_by(lambda row: self.nearest(backend, row, groups), near)

    def between(self, backend: Backend, first: Array, second: Array) -> Array:
        return backend.paired_scores(self.points, first, self.points, second)

    def merge_footprint(self, backend: Backend) -> int:
        return 10 * self.points.anchors.shape[1]

    def merge(self, backend: Backend, merges: Pairs, sizes: Array, method: Method) -> Self:
        points, keep = self.points, merges.keep
        a, b = search.select(backend, points, keep), search.select(backend, points, merges.gone)
        assert a.offsets is not None
        assert b.offsets is not None
        size = sizes[keep] + sizes[merges.gone]
        share_a, share_b = sizes[keep] / size, sizes[merges.gone] / size
        gap = (b.anchors - a.anchors) + (b.offsets - a.offsets)
        offsets = a.offsets + share_b[:, None] * gap
        changes = {"offsets": offsets}
        if method.formula is formulas.ward:
            changes["damping"] = 0.5 / size
        else:
            between = share_a * share_b * backend.xp.sum(gap * gap, axis=1)
            changes["spread"] = share_a * a.spread + share_b * b.spread + between
        if self.frame is not None:
            assert points.sketch is not None
            sketch = search.make_sketch(backend, a.anchors, offsets, self.frame, points.sketch.dtype)
            changes["sketch"], changes["norms"] = sketch
        changed = {name: backend.put(getattr(points, name), keep, new) for name, new in changes.items()}
        return self._replace(points=points._replace(**changed))

    def shrink(self, backend: Backend, kept: Array) -> Self:
        return self._replace(points=search.select(backend, self.points, kept))


Store = MatrixStore | MeansStore


class Edges(NamedTuple):
    """Merges, each as one row from either cluster. `times` puts children before parents."""

    first: Array
    second: Array
    heights: Array
    times: Array
