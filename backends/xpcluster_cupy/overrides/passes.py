"""The primitives that make one pass over rows, or over their pairs."""

from dataclasses import dataclass

from xpcluster._primitives.formulas import Kernel
from xpcluster._primitives.records import Moments
from xpcluster._typing import Array
from xpcluster_cupy.kernels import distances, sums
from xpcluster_cupy.kernels.launching import Launcher


@dataclass(frozen=True)
class Passes(Launcher):
    """Each override hands its arrays to a kernel."""

    def distance_block(self, x: Array, y: Array | None, kernel: Kernel, unit: Array | float = 1.0) -> Array:
        if y is None:
            return distances.distances(self, x, x, kernel, unit, distances.MIRRORED)
        return distances.distances(self, x, y, kernel, unit, distances.FULL)

    def condensed_distances(self, x: Array, kernel: Kernel, unit: Array | float = 1.0) -> Array:
        return distances.distances(self, x, x, kernel, unit, distances.CONDENSED)

    def moments(
        self, x: Array, weights: Array | None, centers: Array, labels: Array, previous: Array | None = None
    ) -> Moments:
        return sums.moments(self, x, weights, centers, labels, previous)

    def capped_squares(self, x: Array, weights: Array | None, trials: Array, caps: Array) -> Array:
        return sums.capped_squares(self, x, weights, trials, caps)
