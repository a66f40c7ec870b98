"""The primitives that make one pass over rows, or over their pairs."""

from dataclasses import dataclass
from typing import Any

from xpcluster._primitives.control import Count
from xpcluster._primitives.formulas import DistanceFormula
from xpcluster._primitives.medoids import Medoids, Swap
from xpcluster._primitives.records import NearestMedoids, Standardizer
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels import columns, distances, matrices, products, sums, swaps, sweeps
from xpcluster_cupy.kernels import splitting as splitting_kernels
from xpcluster_cupy.kernels.launching import Launcher

_AS_GIVEN = Standardizer(None, None, None)


def _in_rows(x: Array) -> bool:
    """Whether a kernel can read `x` in place. The portable versions copy other arrays a block at a time."""
    return bool(x.flags.c_contiguous and x.size)


@dataclass(frozen=True)
class Passes(Launcher):
    """Each override hands its arrays to a kernel."""

    def _distances(
        self, x: Array, y: Array, formula: DistanceFormula, unit: Array | float, layout: str
    ) -> Array:
        route = products.distances if products.suits(self, x, y, formula) else distances.distances
        return route(self, x, y, formula, unit, layout)

    def distance_block(
        self, x: Array, y: Array | None, formula: DistanceFormula, unit: Array | float = 1.0
    ) -> Array:
        if y is None:
            return self._distances(x, x, formula, unit, distances.MIRRORED)
        return self._distances(x, y, formula, unit, distances.FULL)

    def condensed_distances(self, x: Array, formula: DistanceFormula, unit: Array | float = 1.0) -> Array:
        return self._distances(x, x, formula, unit, distances.CONDENSED)

    def largest_magnitude(self, x: Array) -> Array:
        return (
            columns.largest_magnitude(self, x)
            if _in_rows(x) or _in_rows(x.T)
            else super().largest_magnitude(x)
        )

    def column_sums(self, x: Array, origin: Array) -> Array:
        if not _in_rows(x):
            return super().column_sums(x, origin)
        return columns.fold(self, x, _AS_GIVEN._replace(center=origin), "sums")

    def column_range(self, x: Array) -> Array:
        return columns.fold(self, x, _AS_GIVEN, "range") if _in_rows(x) else super().column_range(x)

    def column_squares(self, x: Array, by: Standardizer) -> Array:
        return columns.fold(self, x, by, "squares") if _in_rows(x) else super().column_squares(x, by)

    def column_products(self, x: Array, by: Standardizer) -> Array:
        return (
            columns.products(self, x, by)
            if _in_rows(x) and x.itemsize == 4
            else super().column_products(x, by)
        )

    def project(
        self, x: Array, by: Standardizer, axes: Array, gains: Array | None, unit: Array | None
    ) -> tuple[Array, ...]:
        if unit is None and _in_rows(x) and x.itemsize == axes.itemsize == 4:
            return columns.project(self, x, by, axes, gains)
        return super().project(x, by, axes, gains, unit)

    def segment_sum(self, values: Array, ids: Array, n_segments: int, memory: Any = None) -> Array:
        members = memory or self.segment_memory(ids, n_segments)
        origins = self.full((1, n_segments, values.shape[1]), 0, values.dtype)
        offsets = sums.sums_by_share(self, values[None, ...], None, origins, members)[1]
        return self.xp.sum(offsets[0, ...], axis=1)

    def segment_memory(self, ids: Array, n_segments: int) -> sums.Members:
        return sums.sort_members(self, ids[None, :], n_segments)

    def matrix_rows(self, matrix: Array, rows: Array) -> Array:
        if not _in_rows(matrix):
            return super().matrix_rows(matrix, rows)
        return matrices.copy_entries(self, matrix, rows, None)

    def best_swap(
        self,
        matrix: Array,
        start: Count,
        width: int,
        assigned: NearestMedoids,
        n_medoids: int,
        first_row: Count = 0,
    ) -> Swap:
        return swaps.best_swap(self, matrix, int(start), width, assigned, n_medoids, int(first_row))

    def make_swap(self, medoids: Medoids, swap: Swap, to_new: Array, time: Count) -> Medoids:
        return swaps.make_swap(self, medoids, swap, to_new, time)

    def splinters(
        self, matrix: Array, groups: Array, sizes: Array, totals: Array, splitting: Array
    ) -> tuple[Array, Array]:
        return splitting_kernels.splinters(self, matrix, groups, sizes, totals, splitting)

    def group_extents(self, matrix: Array, groups: Array) -> tuple[Array, Array]:
        return sweeps.group_extents(self, matrix, groups)

    def stress_pulls(self, targets: Array, weights: Array | None, points: Array) -> tuple[Array, Array]:
        if points.shape[1] > sweeps.MOST_COMPONENTS:
            return super().stress_pulls(targets, weights, points)
        return sweeps.stress_pulls(self, targets, weights, points)
