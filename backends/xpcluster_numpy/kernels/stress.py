"""One fused pass of stress MDS."""

import math

import numpy as np

from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import aligned, frozen, kernel

_RUN = 512


@kernel(reorder=True)
def _pull_rows(
    targets: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    start: int,
    stop: int,
    pulls: np.ndarray,
    errors: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`columns` holds the points by dimension. A run of pairs stays in cache, and sums without drift."""
    zero = scratch.dtype.type(0)
    for i in range(start, stop):
        for left in range(0, targets.shape[1], _RUN):
            wanted, shares = targets[i, left : left + _RUN], weights[i % weights.shape[0], left : left + _RUN]
            width, error = wanted.shape[0], zero
            for axis in range(columns.shape[0]):
                own, others = columns[axis, i], columns[axis, left:]
                for j in range(width):
                    scratch[j] = (own - others[j]) * (own - others[j]) + (scratch[j] if axis else zero)
            for j in range(width):
                actual = math.sqrt(scratch[j])
                error += shares[j] * ((wanted[j] - actual) * (wanted[j] - actual))
                scratch[j] = shares[j] * wanted[j] / actual if actual > 0 else zero
            errors[i] += error
            for axis in range(columns.shape[0]):
                own, others, pull = columns[axis, i], columns[axis, left:], zero
                for j in range(width):
                    pull += scratch[j] * (own - others[j])
                pulls[i, axis] += pull


def stress_pulls(
    targets: np.ndarray, weights: np.ndarray | None, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    n_rows, dtype = points.shape[0], points.dtype
    inputs = (
        frozen(targets),
        frozen(np.ones((1, n_rows), dtype) if weights is None else weights),
        frozen(points.T),
    )
    pulls, errors = np.zeros(points.shape), np.zeros(n_rows)

    def task(start: int, stop: int) -> None:
        _pull_rows(*inputs, start, stop, pulls, errors, aligned((_RUN,), dtype))

    threads.run_split(task, n_rows, n_rows * (60 + 8 * points.shape[1]))
    return pulls.astype(dtype), errors
