"""Row minima, merges and compaction of a distance matrix, in place."""

import functools
import math
from typing import Any

import numpy as np

from xpcluster._primitives import formulas
from xpcluster._primitives.formulas import Formula
from xpcluster._primitives.records import Pairs
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import compiled, kernel, unsigned
from xpcluster_numpy.kernels.simd import REGISTER_BYTES, Emitter, Lanes, Memory, simd
from xpcluster_numpy.kernels.tiles import prefetch

# One operation is one lane of arithmetic; a number from memory costs about this many.
_STREAMED = 32
_SCATTERED = 400
_AHEAD = 48


@simd("int", "float")
def lowest_allowed(xp: Emitter, row: Memory, own: Lanes, groups: Memory) -> tuple[Lanes, Lanes]:
    """The first lowest value outside the group `own` and the negative groups, and its place."""

    def scan(count: int, start: Any, stop: Lanes) -> tuple[Lanes, Lanes]:
        def keep_lower(column: Lanes, best: Lanes, index: Lanes) -> tuple[Lanes, Lanes]:
            values, others = row.load(column, count), groups.load(column, count)
            lower = (values < best) & (others != own) & (others >= 0)
            return xp.where(lower, values, best), xp.where(lower, xp.iota(count) + column, index)

        best, index = xp.fold(
            start, stop, count, keep_lower, [xp.full(count, math.inf, row), xp.iota(count) * 0]
        )
        return xp.min(xp.where(best == xp.min(best), index, 2**31 - 1)), xp.min(best)

    count = 2 * REGISTER_BYTES // row.itemsize
    whole = row.shape[0] / count * count
    (index, best), (tail_index, tail_best) = scan(count, 0, whole), scan(1, whole, row.shape[0])
    return xp.where(tail_best < best, tail_index, index), xp.minimum(tail_best, best)


@kernel()
def _row_minima(
    matrix: np.ndarray, rows: np.ndarray, groups: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> None:
    for i in range(rows.shape[0]):
        columns[i], values[i] = lowest_allowed(matrix[rows[i]], groups[rows[i]], groups)


def row_minima(matrix: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns, values = np.empty(rows.shape[0], np.intp), np.empty(rows.shape[0], matrix.dtype)

    def task(start: int, stop: int) -> None:
        _row_minima(matrix, rows[start:stop], groups, columns[start:stop], values[start:stop])

    threads.run_split(task, rows.shape[0], _STREAMED * matrix.shape[1])
    return columns, values


@functools.cache
def on_scalars(formula: Formula) -> Any:
    return simd("float")(lambda xp, *numbers: (formula(xp, *numbers),))


_formula = on_scalars(formulas.average)


def _merge(
    matrix: np.ndarray,
    start: int,
    stop: int,
    sizes: np.ndarray,
    roles: np.ndarray,
    keep: np.ndarray,
    gone: np.ndarray,
    heights: np.ndarray,
    beta: float,
) -> None:
    """Update the rows `start` to `stop`. `roles` holds the pair that a row keeps, -1, or -2 if it is gone."""
    for row in range(start, stop):
        pair, size, values = roles[row], sizes[row], matrix[row]
        if pair == -2 or size == 0:
            continue
        if pair >= 0:
            others, height, other_size = matrix[gone[pair]], heights[pair], sizes[gone[pair]]
            for j in range(values.shape[0]):
                (values[j],) = _formula(values[j], others[j], height, size, other_size, sizes[j], beta)
            size += other_size
        for pair in range(keep.shape[0]):
            a, b = unsigned(keep[pair]), unsigned(gone[pair])
            (values[a],) = _formula(values[a], values[b], heights[pair], sizes[a], sizes[b], size, beta)


def merge_one(matrix: np.ndarray, sizes: np.ndarray, a: int, b: int, height: float, beta: float) -> None:
    """One pair: its new row is copied down its column, which spares reading two columns."""
    values, others, size, other_size = matrix[a], matrix[b], sizes[a], sizes[b]
    for j in range(values.shape[0]):
        (values[j],) = _formula(values[j], others[j], height, size, other_size, sizes[j], beta)
    for j in range(values.shape[0]):
        if j + _AHEAD < values.shape[0] and sizes[j + _AHEAD] > 0:
            prefetch(matrix, j + _AHEAD, a, a + 1)
        if sizes[j] > 0:
            matrix[j, a] = values[j]


@functools.cache
def merger(function: Any, formula: Formula) -> Any:
    return compiled(function, formula.__name__, _formula=on_scalars(formula))


def merge_rows(
    matrix: np.ndarray, sizes: np.ndarray, merges: Pairs, formula: Formula, beta: float
) -> np.ndarray:
    keep, gone, heights = merges
    n_rows, beta = matrix.shape[0], matrix.dtype.type(beta)
    if keep.shape[0] == 1:
        merger(merge_one, formula)(matrix, sizes, keep[0], gone[0], heights[0], beta)
        return matrix
    roles, merge = np.full(n_rows, -1), merger(_merge, formula)
    roles[keep], roles[gone] = np.arange(keep.shape[0]), -2

    def task(start: int, stop: int) -> None:
        merge(matrix, start, stop, sizes, roles, keep, gone, heights, beta)

    threads.run_split(task, n_rows, _SCATTERED * keep.shape[0])
    return matrix


@kernel()
def _compact(matrix: np.ndarray, kept: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    for i in range(start, stop):
        source, target = matrix[kept[i]], out[i]
        for j in range(kept.shape[0]):
            target[j] = source[unsigned(kept[j])]


def shrink_matrix(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Compact into the front of the same memory."""
    n_kept, done = kept.shape[0], 0
    out = matrix.reshape(-1)[: n_kept * n_kept].reshape(n_kept, n_kept)
    while done < n_kept:
        # Rows may be written at once if they all end before the first row still to be read.
        safe = min(max(int(kept[done]) * matrix.shape[1] // n_kept, done + 1), n_kept)

        def task(start: int, stop: int, first: int = done) -> None:
            _compact(matrix, kept, first + start, first + stop, out)

        threads.run_split(task, safe - done, _STREAMED * matrix.shape[1])
        done = safe
    return out
