"""Passes over all rows: magnitudes, column sums, cluster sums and seeding trials."""

from typing import Any

import numpy as np

from xpcluster._primitives.records import Moments
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import aligned, frozen, kernel
from xpcluster_numpy.kernels.products import as_columns
from xpcluster_numpy.kernels.simd import REGISTER_BYTES, Emitter, Lanes, Memory, simd
from xpcluster_numpy.kernels.tiles import (
    WIDE_ROWS,
    prefetch,
    transpose,
    wide_lanes,
    wide_tile,
)

_STREAMED = 16


@kernel()
def _largest_bits(bits: np.ndarray, mask: np.ndarray) -> int:
    largest = mask[0] & bits[0]
    for i in range(bits.shape[0]):
        largest = max(largest, mask[0] & bits[i])
    return largest


def largest_magnitude(x: np.ndarray) -> Any:
    # Without their sign, floats order as their bits do, and NaN comes after infinity.
    bits = frozen(x.reshape(-1, order="A")).view(f"u{x.itemsize}")
    mask = np.array([np.iinfo(bits.dtype).max >> 1], bits.dtype)
    found = threads.run_split(
        lambda start, stop: _largest_bits(bits[start:stop], mask), bits.shape[0], _STREAMED
    )
    return bits.dtype.type(max(found)).view(x.dtype)


@kernel()
def _add_columns(x: np.ndarray, origin: np.ndarray, totals: np.ndarray) -> None:
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            totals[j] += x[i, j] - origin[j]


@kernel(reorder=True)
def _add_along(columns: np.ndarray, n_rows: int, origin: np.ndarray, totals: np.ndarray) -> None:
    for j in range(columns.shape[0]):
        column, total = columns[j], 0.0
        for i in range(n_rows):
            total += column[i] - origin[j]
        totals[j] = total


def column_sums(x: np.ndarray, origin: np.ndarray) -> np.ndarray:
    wide_origin, step = origin.astype(np.float64), max(2**17 // x.shape[1], 64)

    def task(rows: slice) -> np.ndarray:
        totals = np.zeros(x.shape[1])
        if (columns := as_columns(x[rows])) is not None:
            _add_along(columns, rows.stop - rows.start, wide_origin, totals)
            return totals
        for top in range(rows.start, rows.stop, step):
            _add_columns(frozen(x[top : min(top + step, rows.stop)]), wide_origin, totals)
        return totals

    return np.sum(threads.run_all(task, threads.fixed_shares(x.shape[0], x.shape[1], x.shape[1])), axis=0)


@kernel()
def _widen_range(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            value = x[i, j]
            low[j], high[j] = value if value < low[j] else low[j], value if value > high[j] else high[j]


def column_range(x: np.ndarray) -> np.ndarray:
    def task(start: int, stop: int) -> np.ndarray:
        found = np.stack([x[start], x[start]])
        for top in range(start, stop, 4096):
            _widen_range(frozen(x[top : min(top + 4096, stop)]), found[0], found[1])
        return found

    found = np.concatenate(threads.run_split(task, x.shape[0], _STREAMED * x.shape[1]))
    return np.stack([found.min(axis=0), found.max(axis=0)])


@kernel()
def _add_squares(x: np.ndarray, totals: np.ndarray) -> None:
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            totals[j] += x[i, j] * x[i, j]


def column_squares(x: np.ndarray) -> np.ndarray:
    totals = np.zeros(x.shape[1])
    _add_squares(frozen(x), totals)
    return totals


@simd("float")
def _add_gaps(
    xp: Emitter, centers: Memory, totals: Memory, cluster: Lanes, x: Memory, row: Lanes, share: Lanes
) -> tuple[Lanes]:
    """Add ``share * (x[row] - centers[cluster])`` to the cluster's total, and return the squared gap."""

    def gaps(column: Lanes, count: int) -> Lanes:
        gap = centers.load((cluster, column), count) - x.load((row, column), count)
        totals[cluster, column] = totals.load((cluster, column), count) - gap * share
        return gap * gap

    return (xp.sum_along(x.shape[1], 2 * REGISTER_BYTES // 8, gaps, centers),)


@simd("int")
def _list_moved(xp: Emitter, now: Memory, before: Memory, out: Memory) -> list[Lanes]:
    return [
        xp.list_places(now.shape[0], 64, lambda at, count: now.load(at, count) != before.load(at, count), out)
    ]


@simd("int")
def _list_labelled(xp: Emitter, now: Memory, out: Memory) -> list[Lanes]:
    return [xp.list_places(now.shape[0], 64, lambda at, count: now.load(at, count) >= 0, out)]


@kernel()
def _add_members(
    x: np.ndarray,
    weights: np.ndarray,
    centers: np.ndarray,
    labels: np.ndarray,
    previous: np.ndarray,
    runs: tuple[int, int],
    rows: tuple[int, int],
    moved: np.ndarray,
    counts: np.ndarray,
    offset: np.ndarray,
    queue: np.ndarray,
) -> None:
    """`weights` and `previous` may be empty. `counts` holds the sizes, weights and squares."""
    for run in range(runs[0], runs[1]):
        data, now, before = (
            x[run % x.shape[0]],
            labels[run, rows[0] : rows[1]],
            previous[run, rows[0] : rows[1]],
        )
        own_centers, totals, tally = centers[run], offset[run], counts[run]
        n_moved = (_list_moved(now, before, queue) if before.shape[0] else _list_labelled(now, queue))[0]
        moved[run] = n_moved
        for k in range(n_moved):
            i = queue[k]
            prefetch(data, rows[0] + queue[min(k + 4, n_moved - 1)], 0, data.shape[1])
            weight = weights[rows[0] + i] if weights.shape[0] else 1.0
            for side in range(2 if before.shape[0] else 1):
                cluster, sign = (now[i], 1.0) if side == 0 else (before[i], -1.0)
                if cluster >= 0:
                    square = _add_gaps(own_centers, totals, cluster, data, rows[0] + i, sign * weight)[0]
                    tally[cluster, 0] += sign
                    tally[cluster, 1] += sign * weight
                    tally[cluster, 2] += sign * weight * square


def moments(
    x: np.ndarray,
    weights: np.ndarray | None,
    centers: np.ndarray,
    labels: np.ndarray,
    previous: np.ndarray | None,
) -> Moments:
    (n_runs, n_clusters, n_columns), n_rows = centers.shape, x.shape[1]
    inputs = (
        frozen(x),
        frozen(np.empty(0) if weights is None else weights),
        frozen(centers, np.float64),
        frozen(labels, np.int32),
        frozen(np.empty((n_runs, 0)) if previous is None else previous, np.int32),
    )
    shares = threads.fixed_shares(
        n_rows, n_columns if previous is None else n_columns // 8, n_clusters * n_columns
    )
    moved = np.zeros((len(shares), n_runs), np.intp)
    counts, offset = np.zeros((len(shares), n_runs, n_clusters, 3)), np.zeros((len(shares), *centers.shape))

    def task(item: tuple[int, tuple[int, int]]) -> None:
        share, runs = item
        rows = (shares[share].start, shares[share].stop)
        _add_members(
            *inputs,
            runs,
            rows,
            moved[share],
            counts[share],
            offset[share],
            np.empty(rows[1] - rows[0], np.intp),
        )

    by_run = threads.split(n_runs, 4 * shares[0].stop * (n_columns + 8))
    threads.run_all(task, [(share, runs) for share in range(len(shares)) for runs in by_run])
    sizes, weight, square = np.moveaxis(counts.sum(axis=0), -1, 0)
    return Moments(moved.sum(axis=0), sizes.astype(np.intp), weight, offset.sum(axis=0), square)


@kernel()
def _cap_trials(
    x: np.ndarray,
    weights: np.ndarray,
    trials: np.ndarray,
    numbers: np.ndarray,
    caps: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    panel: np.ndarray,
    tile: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Each item is one panel of rows in one run."""
    n_rows, n_trials, lanes = x.shape[1], trials.shape[1], panel.shape[2]
    for item in range(start, stop):
        run, top = divmod(item, (n_rows + lanes - 1) // lanes)
        top, data = top * lanes, x[run % x.shape[0]]
        for i in range(lanes):
            rows[i] = min(top + i, n_rows - 1)
        transpose(data, rows, 0, x.shape[2], panel[0], 0, 0)
        limits, factors = caps[run, top : top + lanes], weights[top : top + lanes]
        for first in range(0, n_trials, WIDE_ROWS):
            for i in range(first * lanes // n_trials, min((first + WIDE_ROWS) * lanes // n_trials, lanes)):
                prefetch(data, min(top + lanes + i, n_rows - 1), 0, x.shape[2])
            wide_tile(trials[run], None, numbers, first, panel, None, 0, 0.0, 1.0, tile, 0, 0)
            for trial in range(min(WIDE_ROWS, n_trials - first)):
                target, squares = out[run, first + trial, top:], tile[trial]
                for i in range(limits.shape[0]):
                    value = squares[i] * factors[i] if factors.shape[0] else squares[i]
                    target[i] = value if value < limits[i] else limits[i]


def capped_squares(
    x: np.ndarray, weights: np.ndarray | None, trials: np.ndarray, caps: np.ndarray
) -> np.ndarray:
    (n_runs, n_trials, n_columns), n_rows, lanes = trials.shape, x.shape[1], wide_lanes(x.dtype)
    numbers, out = np.arange(n_trials + WIDE_ROWS) % n_trials, np.empty((n_runs, n_trials, n_rows), x.dtype)
    inputs = (
        frozen(x),
        frozen(np.empty(0) if weights is None else weights, x.dtype),
        frozen(trials),
        numbers,
        frozen(caps),
    )

    def task(start: int, stop: int) -> None:
        panel, tile = aligned((1, n_columns, lanes), x.dtype), aligned((WIDE_ROWS, lanes), x.dtype)
        _cap_trials(*inputs, start, stop, out, panel, tile, np.empty(lanes, np.intp))

    threads.run_split(task, n_runs * -(-n_rows // lanes), lanes * 16 * (n_columns + 16))
    return out
