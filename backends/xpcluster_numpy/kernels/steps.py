"""The primitives of one merge as kernels, and a `Step` compiled over them so that none returns to Python."""

import functools
import hashlib
import math
from types import ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np

from xpcluster._primitives import formulas
from xpcluster._primitives.formulas import Formula, Means, Rule, cluster_score
from xpcluster._primitives.merging import MatrixOrMeans, Step
from xpcluster._primitives.records import Ledger, Points
from xpcluster_numpy.kernels.compiling import aligned, compiled, kernel
from xpcluster_numpy.kernels.matrices import lowest_allowed, merge_one, merger, on_scalars
from xpcluster_numpy.kernels.simd import REGISTER_BYTES, Emitter, Lanes, Memory, lanes_of, simd

# Longer means are left to the threads: a step on them spends its time in the search, not in Python.
MOST_COLUMNS = 32

_Merge = tuple[int, int, float]
_SPREAD, _DAMPING, _SCORES = range(3)


class _Settings(NamedTuple):
    beta: float
    rising: bool


class _Columns(NamedTuple):
    """`Points` with one slot in each lane."""

    anchors: np.ndarray
    offsets: np.ndarray
    terms: np.ndarray


@kernel()
def _matrix_row(matrix: np.ndarray, row: int) -> tuple[np.ndarray]:
    return (matrix[row],)


@simd()
def _score_all(xp: Emitter, anchors: Memory, offsets: Memory, terms: Memory, row: Lanes) -> None:
    count = 2 * REGISTER_BYTES // anchors.itemsize

    def score(start: Lanes) -> tuple[()]:
        def add_column(column: Lanes, total: Lanes) -> tuple[Lanes]:
            gap = anchors.load((column, start), count) - anchors[column, row]
            gap = gap + (offsets.load((column, start), count) - offsets[column, row])
            return (total + gap * gap,)

        (total,) = xp.fold(0, anchors.shape[0], 1, add_column, [xp.full(count, 0.0, anchors)])
        sums = (terms.load((term, start), count) + terms[term, row] for term in (_SPREAD, _DAMPING))
        terms[_SCORES, start] = cluster_score(xp, total, *sums)
        return ()

    xp.fold(0, anchors.shape[1], count, score)


@kernel()
def _means_row(means: _Columns, row: int) -> tuple[np.ndarray]:
    _score_all(means.anchors, means.offsets, means.terms, row)
    return (means.terms[_SCORES],)


# Each variant rebinds these.
_scores_from, _merge_one = _matrix_row, merger(merge_one, formulas.average)
_share = _spread = _damping = on_scalars(formulas.one_half)
_step: Any = None
_kernels: Any = None


def _closest(clusters: MatrixOrMeans, ledger: Ledger) -> tuple[_Merge, Ledger]:
    (index, distance, stale), groups = ledger.near, ledger.groups
    row = lowest_allowed(distance, -1, groups)[0]
    while stale[row]:
        scores = _scores_from(clusters, row)[0][: groups.shape[0]]
        (index[row], distance[row]), stale[row] = lowest_allowed(scores, row, groups), False
        row = lowest_allowed(distance, -1, groups)[0]
    return (min(row, index[row]), max(row, index[row]), distance[row]), ledger


def _merge_in_matrix(matrix: np.ndarray, sizes: np.ndarray, merge: _Merge, settings: _Settings) -> np.ndarray:
    _merge_one(matrix, sizes, merge[0], merge[1], merge[2], settings.beta)
    return matrix


def _merge_means(means: _Columns, sizes: np.ndarray, merge: _Merge, settings: _Settings) -> _Columns:
    (anchors, offsets, terms), (a, b, _) = means, merge
    (share,), square = _share(sizes[a], sizes[b]), sizes[a] - sizes[a]
    for column in range(anchors.shape[0]):
        gap = (anchors[column, b] - anchors[column, a]) + (offsets[column, b] - offsets[column, a])
        offsets[column, a] += share * gap
        square += gap * gap
    (terms[_SPREAD, a],) = _spread(terms[_SPREAD, a], terms[_SPREAD, b], square, sizes[a], sizes[b])
    (terms[_DAMPING, a],) = _damping(sizes[a], sizes[b])
    return means


@kernel()
def _record_merge(ledger: Ledger, merge: _Merge, time: int, settings: _Settings) -> Ledger:
    (keep, gone, height), (near, sizes, groups, heights, times) = merge, ledger
    if settings.rising:
        height = heights[keep] = max(height, heights[keep], heights[gone])
    near.index[gone], near.distance[gone], near.stale[gone] = keep, math.inf, False
    sizes[keep], sizes[gone] = sizes[keep] + sizes[gone], 0
    groups[gone], heights[gone], times[gone] = -1, height, time
    return ledger


def _offer_neighbour(clusters: MatrixOrMeans, ledger: Ledger, merge: _Merge) -> Ledger:
    (index, distance, stale), groups, (keep, gone, _) = ledger.near, ledger.groups, merge
    to_new = _scores_from(clusters, keep)[0][: groups.shape[0]]
    for i in range(groups.shape[0]):
        new, old, neighbour, live = to_new[i], distance[i], index[i], groups[i] >= 0
        lost = stale[i] | (neighbour == keep) | (neighbour == gone)
        closer = ((new < old) | ((new == old) & (lost | (keep < neighbour)))) & live
        index[i], distance[i] = keep if closer else neighbour, new if closer else old
        stale[i] = lost & live & (not closer)
    (index[keep], distance[keep]), stale[keep] = lowest_allowed(to_new, keep, groups), False
    return ledger


def _steps(clusters: MatrixOrMeans, ledger: Ledger, start: int, stop: int, settings: _Settings) -> None:
    for time in range(start, stop):
        _step(_kernels, clusters, ledger, time, settings)


@functools.cache
def _compiled_steps(step: Step, formula: Formula, means: Means | None) -> Any:
    kernels: Any = ModuleType("kernels")
    variant, scores_from = formula.__name__, _matrix_row if means is None else _means_row
    if means is None:
        kernels.merge_clusters = compiled(_merge_in_matrix, variant, _merge_one=merger(merge_one, formula))
    else:
        variant = "_".join(part.__name__ for part in means)
        parts = {f"_{name}": on_scalars(part) for name, part in means._asdict().items()}
        kernels.merge_clusters = compiled(_merge_means, variant, **parts)
    kernels.closest, kernels.offer_neighbour = _searches(scores_from)
    kernels.record_merges = _record_merge
    source = hashlib.sha256(step.__code__.co_code + repr(step.__code__.co_names).encode()).hexdigest()[:8]
    return compiled(_steps, f"{variant}_{source}", _step=numba.njit(inline="always")(step), _kernels=kernels)


@functools.cache
def _searches(scores_from: Any) -> list[Any]:
    return [
        compiled(each, scores_from.__name__, _scores_from=scores_from)
        for each in (_closest, _offer_neighbour)
    ]


def run_steps(
    step: Step, clusters: MatrixOrMeans, ledger: Ledger, start: int, stop: int, rule: Rule
) -> tuple[MatrixOrMeans, Ledger]:
    dtype, n_slots = ledger.sizes.dtype, ledger.sizes.shape[0]
    settings = _Settings(dtype.type(rule.beta), rule.rising)
    if not isinstance(clusters, Points):
        clusters = np.ascontiguousarray(clusters)
        _compiled_steps(step, rule.formula, None)(clusters, ledger, start, stop, settings)
        return clusters, ledger

    def in_lanes(rows: Any) -> np.ndarray:
        padded = aligned((len(rows), n_slots + -n_slots % (2 * lanes_of(dtype))), dtype)
        padded[:, :n_slots], padded[:, n_slots:] = rows, 1
        return padded

    offsets: Any = clusters.offsets
    terms = [clusters.spread, clusters.damping, clusters.spread]
    means = _Columns(in_lanes(clusters.anchors.T), in_lanes(offsets.T), in_lanes(terms))
    _compiled_steps(step, rule.formula, rule.means)(means, ledger, start, stop, settings)
    offsets[...] = means.offsets[:, :n_slots].T
    clusters.spread[...], clusters.damping[...] = means.terms[:_SCORES, :n_slots]
    return clusters, ledger
