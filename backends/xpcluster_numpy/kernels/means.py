"""`Backend.advance_means` in one call. On small data, dozens of array operations would outlast the search."""

import math

import numpy as np

from xpcluster._primitives.centers import SQUARE_DROP, WEIGHT_DROP, Clusters
from xpcluster._primitives.records import Moments
from xpcluster_numpy.kernels.compiling import frozen, kernel


@kernel()
def _move(
    center: np.ndarray, offset: np.ndarray, weight: float, moved: np.ndarray, remaining: np.ndarray
) -> tuple[float, float]:
    """Write one cluster's mean and its offset from that. Returns the squared step and the fall in squares."""
    shift = fall = 0.0
    for j in range(center.shape[0]):
        moved[j] = center[j] + offset[j] / weight
        step = np.float64(moved[j]) - np.float64(center[j])
        remaining[j] = offset[j] - weight * step
        shift += step * step
        fall += step * (offset[j] + remaining[j])
    return shift, fall


@kernel()
def _advance(
    centers: np.ndarray,
    offset: np.ndarray,
    terms: np.ndarray,
    moved: np.ndarray,
    least_shift: np.ndarray,
    drops: tuple[int, int],
    advanced: np.ndarray,
    trial: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """`terms` holds the weights, the squares and their peaks. Moves are tried before they are kept."""
    weight, square, peak_weight, peak_square = terms[0], terms[1], terms[2], terms[3]
    (n_runs, n_clusters, n_columns), (new_centers, new_offset, new_square) = centers.shape, trial
    for run in range(n_runs):
        total = 0.0 if moved[run] > 0 else -math.inf
        for i in range(n_clusters if moved[run] > 0 else 0):
            shift, fall = _move(
                centers[run, i], offset[run, i], weight[run, i], new_centers[i], new_offset[i]
            )
            new_square[i] = max(square[run, i] - fall, 0.0)
            sound = weight[run, i] * drops[0] > peak_weight[run, i] and weight[run, i] > 0
            total += shift if sound and peak_square[run, i] <= drops[1] * new_square[i] else -math.inf
        advanced[run] = total > least_shift[run]
        for i in range(n_clusters if advanced[run] else 0):
            square[run, i] = new_square[i]
            for j in range(n_columns):
                centers[run, i, j], offset[run, i, j] = new_centers[i, j], new_offset[i, j]


def advance_means(old: Clusters, change: Moments, least_shift: np.ndarray) -> tuple[Clusters, np.ndarray]:
    centers, offset, shape = old.centers.copy(), old.sums.offset + change.offset, old.centers.shape
    terms, advanced = np.empty((4, *shape[:2])), np.empty(shape[0], bool)
    np.maximum(old.peak_weight, np.add(old.sums.weight, change.weight, out=terms[0]), out=terms[2])
    np.maximum(old.peak_square, np.add(old.sums.square, change.square, out=terms[1]), out=terms[3])
    trial = np.empty(shape[1:], centers.dtype), np.empty(shape[1:]), np.empty(shape[1])
    _advance(
        centers,
        offset,
        terms,
        frozen(change.moved),
        frozen(least_shift),
        (WEIGHT_DROP, SQUARE_DROP),
        advanced,
        trial,
    )
    sums = Moments(change.moved, old.sums.sizes + change.sizes, terms[0], offset, terms[1])
    return Clusters(centers, sums, terms[3], terms[2]), advanced
