"""The primitives that search for neighbours and merge clusters."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xpcluster._primitives.formulas import Formula, Kernel, Rule
from xpcluster._primitives.merging import MatrixOrMeans, Step
from xpcluster._primitives.records import Ledger, Nearest, Pairs, Points, Shortlist
from xpcluster._typing import Array, DType
from xpcluster_cupy.kernels import matrices, neighbours, screening, steps
from xpcluster_cupy.kernels.launching import Launcher


@dataclass(frozen=True)
class Searches(Launcher):
    """Each override hands its arrays to a kernel."""

    # A recheck scans all candidates without the tensor cores, so it is worth a second listed one to avoid.
    close_calls: ClassVar[int] = 2
    shortlist_length: ClassVar[int] = 8
    # Lists add launches to each round. By arithmetic, not by measurement, they pay from about here.
    lists_above: ClassVar[int] = 2**24

    def paired_scores(self, queries: Points, rows: Array, candidates: Points, columns: Array) -> Array:
        return neighbours.paired_scores(self, queries, rows, candidates, columns)

    def two_nearest(self, queries: Points, rows: Array, candidates: Points, kernel: Kernel) -> Nearest:
        return neighbours.two_nearest(self, queries, rows, candidates, kernel)

    def sketch_dtype(self, dtype: DType, n_operations: float) -> DType | None:
        return super().sketch_dtype(np.dtype(np.float16), n_operations)

    def screen_error(self, dtype: DType, n_columns: int) -> tuple[float, float]:
        return screening.screen_error(n_columns)

    def screen(self, queries: Points, rows: Array, candidates: Points, count: int) -> Shortlist:
        return screening.screen(self, queries, rows, candidates, count)

    def row_minima(self, matrix: Array, rows: Array, groups: Array) -> tuple[Array, Array]:
        return matrices.row_minima(self, matrix, rows, groups)

    def merge_footprint(self, n_columns: int) -> int:
        return 1

    def merge_rows(self, matrix: Array, sizes: Array, merges: Pairs, formula: Formula, beta: float) -> Array:
        return matrices.merge_rows(self, matrix, sizes, merges, formula, beta)

    def record_merges(self, ledger: Ledger, merges: Pairs, time: Array, rule: Rule) -> Ledger:
        return steps.record_all(self, ledger, merges, time, rule)

    def run_steps(
        self, step: Step, clusters: MatrixOrMeans, ledger: Ledger, start: Array, stop: Array, rule: Rule
    ) -> tuple[MatrixOrMeans, Ledger]:
        if isinstance(clusters, Points):  # One program would be too few to search long means.
            return super().run_steps(step, clusters, ledger, start, stop, rule)
        return steps.run_steps(self, step, clusters, ledger, start, stop, rule)
