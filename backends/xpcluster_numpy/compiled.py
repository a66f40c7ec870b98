"""The NumPy backend for all but small jobs: numba kernels, on every core the process may use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numba
import numpy as np

from xpcluster._primitives import search
from xpcluster._primitives.centers import Clusters, Projection
from xpcluster._primitives.control import Count, State
from xpcluster._primitives.formulas import DistanceFormula, Formula, Rule
from xpcluster._primitives.merging import MatrixOrMeans, Step
from xpcluster._primitives.records import (
    Assignment,
    Ledger,
    Moments,
    Nearest,
    NearestMedoids,
    Pairs,
    Points,
    Shortlist,
    Standardizer,
)
from xpcluster._system.typing import Array, DType
from xpcluster_numpy import threads, union_find
from xpcluster_numpy.kernels import (
    boxes,
    distances,
    long_rows,
    matrices,
    means,
    neighbours,
    products,
    simd,
    steps,
    stress,
    sums,
    triangles,
)
from xpcluster_numpy.kernels import centers as center_kernels
from xpcluster_numpy.kernels import groups as group_kernels
from xpcluster_numpy.kernels.compiling import aligned, compiled, frozen
from xpcluster_numpy.plain import NumpyBackend

_join_edges = compiled(union_find.join_edges, allocates=True)


@dataclass(frozen=True)
class NumbaBackend(NumpyBackend):
    """Each override hands its arrays to a kernel."""

    unread_steps: ClassVar[int] = 1
    shortlist_length: ClassVar[int] = 4
    columns_for_means: ClassVar[int] = 8

    def describe(self) -> str:
        width = f"{8 * simd.REGISTER_BYTES}-bit SIMD"
        return f"numba {numba.__version__} kernels, {width}, {threads.n_threads()} threads"

    def for_work(self, n_operations: float) -> Any:
        return self

    def empty(self, shape: int | tuple[int, ...], dtype: DType) -> Array:
        return aligned(shape if isinstance(shape, tuple) else (shape,), dtype)  # So JAX need not copy it.

    def run_all(self, function: Callable[[Any], State], items: Sequence[Any]) -> list[State]:
        if len(items) < 2:
            return super().run_all(function, items)
        with threads.single_threaded_blas():
            return threads.run_all(function, items)

    def largest_magnitude(self, x: Array) -> Array:
        contiguous = x.flags.c_contiguous or x.flags.f_contiguous
        return sums.largest_magnitude(x) if contiguous and x.size > 2**14 else super().largest_magnitude(x)

    def column_sums(self, x: Array, origin: Array) -> Array:
        return sums.column_sums(x, origin)

    def column_range(self, x: Array) -> Array:
        return sums.column_range(x)

    def column_squares(self, x: Array, by: Standardizer) -> Array:
        return self.sum_rows(
            lambda rows: (sums.column_squares(self.standardize(x[rows], by)),), x.shape[0], x.shape[1]
        )[0]

    def standardize(self, x: Array, by: Standardizer) -> Array:
        return products.standardize(x, by) if products.suits(x, by) else super().standardize(x, by)

    def column_products(self, x: Array, by: Standardizer) -> Array:
        if products.suits(x, by) and x.shape[1] <= 512:
            return products.column_products(x, by)
        return super().column_products(x, by)

    def thin_product(self, matrix: Array, block: Array) -> Array:
        if (
            block.shape[1] > 2 * simd.lanes_of(matrix.dtype)
            or block.dtype != matrix.dtype
            or not matrix.flags.c_contiguous
        ):
            return super().thin_product(matrix, block)
        return products.thin_product(matrix, block)

    def segment_sum(self, values: Array, ids: Array, n_segments: int, memory: Any = None) -> Array:
        return group_kernels.segment_sum(values, ids, n_segments)

    def lowest_in_group(self, values: Array, groups: Array) -> Array:
        return group_kernels.lowest_in_group(values, groups)

    def cycle_roots(self, target: Array) -> Array:
        return group_kernels.cycle_roots(target)

    def asymmetry(self, matrix: Array, ratio: float) -> tuple[Array, Array]:
        return triangles.asymmetry(matrix, ratio)

    def square_form(self, distances: Array, n_rows: int, unit: Array, squared: bool = False) -> Array:
        return triangles.square_form(distances, n_rows, unit, squared)

    def group_extents(self, matrix: Array, groups: Array) -> tuple[Array, Array]:
        return group_kernels.group_extents(matrix, groups)

    def swap_costs(
        self, matrix: Array, start: Count, width: int, assigned: NearestMedoids, n_medoids: int
    ) -> Array:
        return group_kernels.swap_costs(matrix, int(start), width, assigned, n_medoids)

    def stress_pulls(self, targets: Array, weights: Array | None, points: Array) -> tuple[Array, Array]:
        return stress.stress_pulls(targets, weights, points)

    def distance_block(
        self, x: Array, y: Array | None, formula: DistanceFormula, unit: Array | float = 1.0
    ) -> Array:
        if y is None:
            return distances.distances(x, x, formula, float(unit), distances.MIRRORED)
        return distances.distances(x, y, formula, float(unit), distances.FULL)

    def condensed_distances(self, x: Array, formula: DistanceFormula, unit: Array | float = 1.0) -> Array:
        return distances.distances(x, x, formula, float(unit), distances.CONDENSED)

    def paired_scores(self, queries: Points, rows: Array, candidates: Points, columns: Array) -> Array:
        first, second = (
            Points(None, points.spread[chosen], points.damping[chosen], points.groups[chosen])
            for points, chosen in ((queries, rows), (candidates, columns))
        )
        return self._finish_scores(
            neighbours.paired_squares(queries, rows, candidates, columns), first, second
        )

    def two_nearest(
        self, queries: Points, rows: Array, candidates: Points, formula: DistanceFormula
    ) -> Nearest:
        if queries is candidates and queries.ranks is not None and rows.shape[0] > 128:
            anchors = queries.anchors
            return neighbours.two_nearest_by_tree(
                queries, rows, search.rounding(self, anchors.dtype, anchors.shape[1])
            )
        return neighbours.two_nearest(queries, rows, candidates, formula)

    def spatial_ranks(self, x: Array) -> Array | None:
        # Measured: below this many rows, boxes rule out too little to beat a full scan.
        pays = x.shape[1] <= 16 and x.shape[0] >= min(2 ** (1.5 * x.shape[1] + 6), self.budget // 256)
        return boxes.spatial_ranks(x) if pays else None

    def sketch_dtype(self, dtype: DType, n_operations: float) -> DType | None:
        return super().sketch_dtype(np.dtype(np.float32), n_operations)

    def screen_error(self, dtype: DType, n_columns: int) -> tuple[float, float]:
        # Differences move a distance by at most e = 2 eps (|p| + |q|), and 2 e d <= t d^2 + e^2 / t.
        eps, share = float(np.finfo(dtype).eps), 2.0**-14
        return 8 * eps * eps * (1 + 1 / share), 2 * share + search.rounding(self, dtype, n_columns)

    def screen(self, queries: Points, rows: Array, candidates: Points, count: int) -> Shortlist:
        sketches = (points._replace(anchors=points.sketch, offsets=None) for points in (queries, candidates))
        return neighbours.shortlist(next(sketches), rows, next(sketches), count)

    def row_minima(self, matrix: Array, rows: Array, groups: Array) -> tuple[Array, Array]:
        return matrices.row_minima(np.ascontiguousarray(matrix), np.ascontiguousarray(rows), groups)

    def run_steps(
        self, step: Step, clusters: MatrixOrMeans, ledger: Ledger, start: Count, stop: Count, rule: Rule
    ) -> tuple[MatrixOrMeans, Ledger]:
        if isinstance(clusters, Points) and clusters.anchors.shape[1] > steps.MOST_COLUMNS:
            return super().run_steps(step, clusters, ledger, start, stop, rule)
        return steps.run_steps(step, clusters, ledger, int(start), int(stop), rule)

    def merge_footprint(self, n_columns: int) -> int:
        return 1

    def merge_rows(self, matrix: Array, sizes: Array, merges: Pairs, formula: Formula, beta: float) -> Array:
        return matrices.merge_rows(np.ascontiguousarray(matrix), sizes, merges, formula, beta)

    def shrink_matrix(self, matrix: Array, kept: Array) -> Array:
        return matrices.shrink_matrix(np.ascontiguousarray(matrix), kept)

    def meeting_heights(self, places: Array, spanning: Array, heights: Array) -> Array:
        return triangles.meeting_heights(places, spanning, heights)

    def join_edges(self, first: Array, second: Array) -> tuple[Array, Array]:
        joined: tuple[Array, Array] = _join_edges(frozen(first, np.intp), frozen(second, np.intp))
        return joined

    def assign(self, x: Array, centers: Array, previous: Assignment | None = None) -> Assignment:
        margin = search.rounding(self, x.dtype, x.shape[2])
        if long_rows.suits(centers):
            return long_rows.assign(x, centers, previous, margin)
        return center_kernels.assign(x, centers, previous, margin)

    def moments(
        self, x: Array, weights: Array | None, centers: Array, labels: Array, previous: Array | None = None
    ) -> Moments:
        return sums.moments(x, weights, centers, labels, previous)

    def advance_means(
        self, clusters: Clusters, change: Moments, least_shift: Array, project: Projection | None = None
    ) -> tuple[Clusters, Array]:
        if project is not None:
            return super().advance_means(clusters, change, least_shift, project)
        return means.advance_means(clusters, change, least_shift)

    def capped_squares(self, x: Array, weights: Array | None, trials: Array, caps: Array) -> Array:
        return sums.capped_squares(x, weights, trials, caps)
