"""Sums and extremes by group: for silhouettes, DIANA and k-medoids."""

import numpy as np

from xpcluster._primitives.records import NearestMedoids
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import frozen, kernel, unsigned
from xpcluster_numpy.kernels.tiles import prefetch


@kernel()
def _add_by_id(values: np.ndarray, ids: np.ndarray, totals: np.ndarray) -> None:
    for i in range(values.shape[0]):
        row, total = values[i], totals[ids[i]]
        for j in range(row.shape[0]):
            total[j] += row[j]


def segment_sum(values: np.ndarray, ids: np.ndarray, n_segments: int) -> np.ndarray:
    totals = np.zeros((n_segments, values.shape[1]))
    _add_by_id(frozen(values), frozen(ids, np.intp), totals)
    return totals


@kernel()
def _lowest_in_group(values: np.ndarray, groups: np.ndarray, best: np.ndarray, out: np.ndarray) -> None:
    for i in range(groups.shape[0]):
        group = unsigned(groups[i])
        if best[group] < 0 or values[i] < values[unsigned(best[group])]:
            best[group] = i
    for i in range(groups.shape[0]):
        out[i] = best[unsigned(groups[i])]


def lowest_in_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    out = np.empty(groups.shape[0], np.intp)
    _lowest_in_group(frozen(values, np.float64), frozen(groups, np.intp), np.full_like(out, -1), out)
    return out


@kernel()
def _cycle_roots(target: np.ndarray, roots: np.ndarray) -> None:
    """`roots` starts at -1, and holds -2 along the path being followed."""
    for start in range(target.shape[0]):
        row = start
        while roots[row] == -1:
            roots[row], row = -2, target[row]
        root = roots[row]
        if root == -2:
            root, member = row, target[row]
            while member != row:
                root, member = min(root, member), target[member]
        row = start
        while roots[row] == -2:
            roots[row], row = root, target[row]


def cycle_roots(target: np.ndarray) -> np.ndarray:
    roots = np.full(target.shape[0], -1)
    _cycle_roots(frozen(target, np.intp), roots)
    return roots


@kernel()
def _extents(
    matrix: np.ndarray,
    members: np.ndarray,
    ends: np.ndarray,
    start: int,
    stop: int,
    totals: np.ndarray,
    farthest: np.ndarray,
) -> None:
    for place in range(start, stop):
        row, total, largest, column = matrix[members[place]], 0.0, -1.0, 0
        for other in members[ends[place, 0] : ends[place, 1]]:
            value = row[unsigned(other)]
            total += value
            if value > largest:
                largest, column = value, other
        totals[members[place]], farthest[members[place]] = total, column


def group_extents(matrix: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    members, matrix = np.argsort(groups, kind="stable"), frozen(matrix)
    ordered, totals, farthest = groups[members], np.empty(members.shape[0]), np.empty_like(members)
    ends = np.stack([np.searchsorted(ordered, ordered, side) for side in ("left", "right")], axis=1)  # type: ignore[call-overload]

    def task(start: int, stop: int) -> None:
        _extents(matrix, members, ends, start, stop, totals, farthest)

    threads.run_split(task, members.shape[0], 100 * float(np.mean(ends[:, 1] - ends[:, 0])))
    return totals, farthest


@kernel()
def _add_swap_costs(
    matrix: np.ndarray,
    top: int,
    bottom: int,
    left: int,
    nearest: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    totals: np.ndarray,
) -> None:
    """The last row of each run's `totals` takes the gains that do not depend on the medoid replaced."""
    width = totals.shape[2]
    for row in range(top, bottom):
        values = matrix[row, left : left + width]
        if width < matrix.shape[1]:
            prefetch(matrix, min(row + 6, bottom - 1), left, left + width)
        for run in range(totals.shape[0]):
            gains, losses = totals[run, totals.shape[1] - 1], totals[run, nearest[run, row]]
            near, spare = first[run, row], second[run, row] - first[run, row]
            for j in range(width):
                change = values[j] - near
                gain = change if change < 0 else change - change
                gains[j] += gain
                losses[j] += change - gain if change < spare else spare


def swap_costs(
    matrix: np.ndarray, start: int, width: int, assigned: NearestMedoids, n_medoids: int
) -> np.ndarray:
    n_runs, matrix = assigned.nearest.shape[0], frozen(matrix)
    nearest, first, second = (
        frozen(assigned.nearest, np.intp),
        frozen(assigned.first),
        frozen(assigned.second),
    )

    def task(rows: slice) -> np.ndarray:
        totals = np.zeros((n_runs, n_medoids + 1, width))
        _add_swap_costs(matrix, rows.start, rows.stop, start, nearest, first, second, totals)
        return totals

    shares = threads.fixed_shares(matrix.shape[0], n_runs * width, n_runs * width * n_medoids)
    totals = sum(threads.run_all(task, shares), np.zeros(()))
    return np.asarray(totals[:, :-1] + totals[:, -1:])
