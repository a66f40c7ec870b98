"""Primitives that measure distances between rows, and search among them."""

import math
from typing import ClassVar

from xpcluster._primitives import pairs
from xpcluster._primitives.control import Rows
from xpcluster._primitives.formulas import SQUARES, DistanceFormula, Fold, cluster_score
from xpcluster._primitives.points import SKETCH_REACH, select
from xpcluster._primitives.records import Frame, Nearest, Points, Shortlist
from xpcluster._primitives.reductions import Reductions
from xpcluster._system.typing import Array, DType


class Distances(Reductions):
    """Each portable version is the specification of its overrides."""

    close_calls: ClassVar[int] = 1
    """How many candidates a search takes from its `screen`. More spare it rechecks among all."""
    shortlist_length: ClassVar[int] = 2
    """How many it takes if they are kept for later searches."""
    lists_above: ClassVar[int] = 2**19
    """The size of input, in numbers, from which keeping them through merges pays."""

    def reduce_gaps(self, a: Array, b: Array, formula: DistanceFormula, unit: Array | float = 1.0) -> Array:
        """Distances along the last axis of two arrays that broadcast."""
        xp = self.xp

        def fold(how: Fold, guide: Array | None) -> Array:
            terms = how.term(xp, a, b, guide, formula.p)
            return xp.max(terms, axis=-1) if how.largest else xp.sum(terms, axis=-1)

        guide = None if formula.guide is None else fold(formula.guide, None)
        total = fold(formula.fold, None if guide is None else guide[..., None])
        return formula.finish(xp, total, guide, formula.p, unit)

    def distance_block(
        self, x: Array, y: Array | None, formula: DistanceFormula, unit: Array | float = 1.0
    ) -> Array:
        """Distances from differences, (n, d) and (m, d) -> (n, m).

        Equal rows are at exactly 0. With `y` None the result is for `x` alone, and exactly symmetric.
        """
        if y is not None and y.shape[0] > 16 * x.shape[0]:  # Blocks of the longer side stay in cache.
            return Distances.distance_block(self, y, x, formula, unit).mT
        others = x if y is None else y

        def block(rows: Rows) -> tuple[Array]:
            return (self.reduce_gaps(x[rows, ...][:, None, :], others[None, :, :], formula, unit),)

        distances = self.map_rows(block, x.shape[0], self.difference_footprint(others), 16)[0]
        # A library's pow may round one value differently at another place in an array.
        return (
            self.xp.maximum(distances, distances.mT)
            if y is None and formula.p and formula.guide
            else distances
        )

    def condensed_distances(self, x: Array, formula: DistanceFormula, unit: Array | float = 1.0) -> Array:
        """The upper triangle of `distance_block`, row by row, without the square."""
        xp = self.xp

        def between(first: Array, second: Array) -> Array:
            return self.reduce_gaps(xp.take(x, first, axis=0), xp.take(x, second, axis=0), formula, unit)

        return pairs.map_pairs(self, between, x.shape[0], 5 * x.shape[1])

    def paired_scores(self, queries: Points, rows: Array, candidates: Points, columns: Array) -> Array:
        """The score on squared distance of each of `rows` with its one of `columns`; inf if barred."""

        def block(part: Rows) -> tuple[Array]:
            first, second = (
                select(self, queries, rows[part]),
                select(self, candidates, columns[part]),
            )
            return (self._scores(first, second, SQUARES),)

        return self.map_rows(block, rows.shape[0], 8 * queries.anchors.shape[1])[0]

    def two_nearest(
        self, queries: Points, rows: Array, candidates: Points, formula: DistanceFormula
    ) -> Nearest:
        """The two lowest scores of each of the queries `rows`, from differences.

        Ties go to the lowest index. Barred candidates score inf. Offsets need the formula `SQUARES`.
        """

        def block(part: Rows) -> Nearest:
            return self.two_smallest(
                self._scores(select(self, queries, rows[part], True), candidates, formula)
            )

        return Nearest(*self.map_rows(block, rows.shape[0], self.difference_footprint(candidates.anchors)))

    def difference_footprint(self, candidates: Array) -> int:
        """Temporary numbers for the distances from one row to the (m, d) `candidates`."""
        return 3 * math.prod(candidates.shape)

    def spatial_ranks(self, x: Array) -> Array | None:
        """`Points.ranks`, with which `two_nearest` may skip far candidates for `SQUARES`; or None."""
        return None

    def sketch_dtype(self, dtype: DType, n_operations: float) -> DType | None:
        """The float type in which to `screen` a search of this size; None to do without."""
        return dtype if n_operations > min(2**18, self.budget) else None

    def sketch(self, anchors: Array, offsets: Array | None, frame: Frame, dtype: DType) -> tuple[Array, ...]:
        """The sketch of some points, and its squared lengths. A backend may add columns of zeros."""
        xp, reach = self.xp, 2 * SKETCH_REACH

        def block(rows: Rows) -> tuple[Array, Array]:
            centered = anchors[rows, ...] - frame.origin
            centered = centered if offsets is None else centered + offsets[rows, ...]
            # Clipping to a box around the data only brings a far point closer, so lower bounds hold.
            sketch = xp.astype(xp.minimum(xp.maximum(centered * frame.factor, -reach), reach), dtype)
            exact = xp.astype(sketch, xp.result_type(dtype, xp.float32), copy=False)
            return sketch, xp.sum(exact * exact, axis=1)

        return self.map_rows(block, anchors.shape[0], 4 * anchors.shape[1])

    def screen_error(self, dtype: DType, n_columns: int) -> tuple[float, float]:
        """(a, r) such that ``|p - q|^2 >= (screened - a * (|p|^2 + |q|^2)) * (1 - r)``.

        It covers the rounding of p and q to a sketch of type `dtype`, and the arithmetic of `screen`.
        """
        return self.product_error(dtype, n_columns)

    def product_error(self, dtype: DType, n_columns: int) -> tuple[float, float]:
        """`screen_error` for the library's own matrix product."""
        eps = float(self.xp.finfo(dtype).eps)
        return (n_columns + 16) * eps, 8 * eps

    def screen(self, queries: Points, rows: Array, candidates: Points, count: int) -> Shortlist:
        """Up to `count` of the lowest scores among the sketches, the very lowest included.

        Scores are within `screen_error`, so they decide nothing.
        """
        assert candidates.sketch is not None
        xp, columns = self.xp, candidates.sketch.mT

        def block(part: Rows) -> Shortlist:
            chosen = select(self, queries, rows[part], True)
            assert chosen.sketch is not None
            assert chosen.norms is not None
            squares = chosen.norms + candidates.norms - 2 * (chosen.sketch[:, 0, :] @ columns)
            scores = self._finish_scores(squares, chosen, candidates)
            found = [self.two_smallest(scores)]
            while len(found) < count:
                scores = xp.where(self.arange(scores.shape[1]) == found[-1].index[:, None], xp.inf, scores)
                found.append(self.two_smallest(scores))
            return Shortlist(xp.stack([each.index for each in found], axis=1), found[-1].runner_up)

        return Shortlist(*self.map_rows(block, rows.shape[0], 4 * sum(columns.shape)))

    def _scores(self, first: Points, second: Points, formula: DistanceFormula) -> Array:
        a, b = first.anchors, second.anchors
        if first.offsets is not None:
            a, b = a - b, second.offsets - first.offsets
        return self._finish_scores(self.reduce_gaps(a, b, formula), first, second)

    def _finish_scores(self, distances: Array, first: Points, second: Points) -> Array:
        scores = cluster_score(
            self.xp, distances, first.spread + second.spread, first.damping + second.damping
        )
        return self.xp.where((first.groups == second.groups) | (second.groups < 0), self.xp.inf, scores)
