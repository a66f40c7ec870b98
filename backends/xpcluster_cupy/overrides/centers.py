"""The primitives that relate rows to centers."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from xpcluster._primitives.centers import Clusters, Projection, Trial
from xpcluster._primitives.records import Assignment, Moments
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels import assigning, means, moves, sums
from xpcluster_cupy.kernels import trials as trial_kernels
from xpcluster_cupy.kernels.launching import Launcher
from xpcluster_cupy.kernels.listing import fits_lists


@dataclass(frozen=True)
class CenterPasses(Launcher):
    """Each override hands its arrays to a kernel."""

    unread_steps: ClassVar[int] = 8

    def _screens(self, x: Array, n_centers: int) -> bool:
        pays = self.sketch_dtype(x.dtype, math.prod(x.shape) * n_centers) is not None
        return pays and x.shape[0] == 1 and fits_lists(x.shape[1])

    def assign(self, x: Array, centers: Array, previous: Assignment | None = None) -> Assignment:
        if centers.shape[0] > 1 or not self._screens(x, centers.shape[1]):
            return super().assign(x, centers, previous)
        memory = assigning.nearest_centers(
            self, x[0], centers[0], None if previous is None else previous.memory
        )
        return Assignment(memory.rows.labels[None, :], memory)

    def moments(
        self, x: Array, weights: Array | None, centers: Array, labels: Array, previous: Array | None = None
    ) -> Moments:
        if previous is None:
            return sums.moments(self, x, weights, centers, labels)
        if not fits_lists(x.shape[1]):
            return super().moments(x, weights, centers, labels, previous)
        return moves.moments(self, x, weights, centers, labels, previous)

    def advance_means(
        self, clusters: Clusters, change: Moments, least_shift: Array, project: Projection | None = None
    ) -> tuple[Clusters, Array]:
        if project is not None:
            return super().advance_means(clusters, change, least_shift, project)
        return means.advance_means(self, clusters, change, least_shift)

    def capped_squares(self, x: Array, weights: Array | None, trials: Array, caps: Array) -> Array:
        return sums.capped_squares(self, x, weights, trials, caps)

    def best_trial(
        self, x: Array, weights: Array | None, trials: Array, caps: Array, memory: Any = None
    ) -> Trial:
        if trials.shape[1] > trial_kernels.MOST_TRIALS or not self._screens(x, trial_kernels.MOST_TRIALS):
            return super().best_trial(x, weights, trials, caps)
        return trial_kernels.best_trial(self, x[0], weights, trials, caps, memory)

    def sample_rows(self, mass: Array, block_sums: Array, draws: Array) -> Array:
        if not fits_lists(mass.shape[1]):
            return super().sample_rows(mass, block_sums, draws)
        return trial_kernels.sample_rows(self, mass, block_sums, draws)
