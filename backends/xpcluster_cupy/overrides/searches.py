"""The primitives that search for neighbours and merge clusters."""

from dataclasses import dataclass

import numpy as np

from xpcluster._primitives.formulas import Formula, Kernel
from xpcluster._primitives.records import Nearest, Pairs, Points
from xpcluster._typing import Array, DType
from xpcluster_cupy.kernels import matrices, neighbours, screening
from xpcluster_cupy.kernels.launching import Launcher


@dataclass(frozen=True)
class Searches(Launcher):
    """Each override hands its arrays to a kernel."""

    def paired_scores(self, queries: Points, rows: Array, candidates: Points, columns: Array) -> Array:
        return neighbours.paired_scores(self, queries, rows, candidates, columns)

    def two_nearest(self, queries: Points, rows: Array, candidates: Points, kernel: Kernel) -> Nearest:
        return neighbours.two_nearest(self, queries, rows, candidates, kernel)

    def sketch_dtype(self, dtype: DType, n_operations: float) -> DType | None:
        return super().sketch_dtype(np.dtype(np.float16), n_operations)

    def screen_error(self, dtype: DType, n_columns: int) -> tuple[float, float]:
        return screening.screen_error(n_columns)

    def screen(self, queries: Points, rows: Array, candidates: Points) -> Nearest:
        return screening.screen(self, queries, rows, candidates)

    def row_minima(self, matrix: Array, rows: Array, groups: Array) -> tuple[Array, Array]:
        return matrices.row_minima(self, matrix, rows, groups)

    def merge_footprint(self, n_columns: int) -> int:
        return 1

    def merge_rows(self, matrix: Array, sizes: Array, merges: Pairs, formula: Formula, beta: float) -> Array:
        return matrices.merge_rows(self, matrix, sizes, merges, formula, beta)
