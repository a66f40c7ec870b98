"""The primitives that merge clusters."""

from dataclasses import dataclass
from typing import ClassVar

from xpcluster._primitives.control import Count
from xpcluster._primitives.formulas import Formula, Rule
from xpcluster._primitives.merging import MatrixOrMeans, Step
from xpcluster._primitives.records import Frame, Ledger, Pairs, Points
from xpcluster._primitives.rounds import Round
from xpcluster._primitives.shortlists import Shortlists
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels import matrices, rounds, shortlists, steps
from xpcluster_cupy.kernels.launching import Launcher


@dataclass(frozen=True)
class Merges(Launcher):
    """Each override hands its arrays to a kernel."""

    fewest_slots: ClassVar[int] = 2048

    def merge_rows(self, matrix: Array, sizes: Array, merges: Pairs, formula: Formula, beta: float) -> Array:
        return matrices.merge_rows(self, matrix, sizes, merges, formula, beta)

    def shrink_matrix(self, matrix: Array, kept: Array) -> Array:
        return matrices.copy_entries(self, matrix, kept, kept)

    def matrix_round(self, matrix: Array, ledger: Ledger, time: Count, rule: Rule) -> tuple[Array, Round]:
        room, outcome = rounds.pair_up(self, ledger, time, rule)
        merges = Pairs(*(part[: outcome.n_merged] for part in room))
        return self.merge_rows(matrix, ledger.sizes, merges, rule.formula, rule.beta), outcome

    def means_round(
        self,
        points: Points,
        frame: Frame | None,
        lists: Shortlists | None,
        ledger: Ledger,
        time: Count,
        rule: Rule,
    ) -> tuple[Points, Round]:
        merges, outcome = rounds.pair_up(self, ledger, time, rule, None if lists is None else lists.owner)
        rounds.merge_means(self, points, frame, ledger.sizes, merges, outcome.n_merged, rule)
        if lists is not None:
            shortlists.merge_lists(self, points, lists, merges, outcome.n_merged)
        return points, outcome

    def run_steps(
        self, step: Step, clusters: MatrixOrMeans, ledger: Ledger, start: Count, stop: Count, rule: Rule
    ) -> tuple[MatrixOrMeans, Ledger]:
        run = steps.on_means if isinstance(clusters, Points) else steps.on_matrix
        return run(self, step, clusters, ledger, int(start), int(stop), rule), ledger
