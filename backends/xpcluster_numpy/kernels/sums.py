"""Passes over all rows: magnitudes, column sums, cluster sums and seeding trials."""

from typing import Any

import numpy as np

from xpcluster._primitives.records import Moments, Standardizer
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import aligned, frozen, kernel
from xpcluster_numpy.kernels.simd import lanes_of
from xpcluster_numpy.kernels.tiles import NARROW_ROWS, narrow_tile, pack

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


def column_sums(x: np.ndarray, origin: np.ndarray) -> np.ndarray:
    wide_origin = origin.astype(np.float64)

    def task(rows: slice) -> np.ndarray:
        totals = np.zeros(x.shape[1])
        _add_columns(frozen(x[rows]), wide_origin, totals)
        return totals

    return np.sum(threads.run_all(task, threads.fixed_shares(x.shape[0], x.shape[1], x.shape[1])), axis=0)


@kernel()
def _standardize(
    x: np.ndarray, center: np.ndarray, remainder: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            value = (x[i, j] - center[j]) - remainder[j]
            out[i, j] = value / scale[j] if scale.shape[0] else value


def standardize(x: np.ndarray, by: Standardizer) -> np.ndarray:
    out, scale = (
        aligned(x.shape, x.dtype),
        np.empty(0, x.dtype) if by.scale is None else np.full(x.shape[1], by.scale),
    )
    _standardize(frozen(x), frozen(by.center), frozen(by.remainder), frozen(scale), out)
    return out


@kernel(reorder=True)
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
) -> None:
    """`weights` and `previous` may be empty. `counts` holds the sizes, weights and squares."""
    for run in range(runs[0], runs[1]):
        data, now, before = (
            x[run % x.shape[0]],
            labels[run, rows[0] : rows[1]],
            previous[run, rows[0] : rows[1]],
        )
        for i in range(now.shape[0]):
            old = before[i] if before.shape[0] else -1
            if now[i] == old:
                continue
            moved[run] += 1
            row, weight = data[rows[0] + i], weights[rows[0] + i] if weights.shape[0] else 1.0
            for side in range(2):
                cluster, sign = (now[i], 1.0) if side == 0 else (old, -1.0)
                if cluster >= 0:
                    center, total, share, square = (
                        centers[run, cluster],
                        offset[run, cluster],
                        sign * weight,
                        0.0,
                    )
                    for j in range(row.shape[0]):
                        gap = row[j] - center[j]
                        total[j] += share * gap
                        square += gap * gap
                    counts[run, cluster, 0] += sign
                    counts[run, cluster, 1] += share
                    counts[run, cluster, 2] += share * square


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
        _add_members(*inputs, runs, rows, moved[share], counts[share], offset[share])

    by_run = threads.split(n_runs, 4 * shares[0].stop * (n_columns + 8))
    threads.run_all(task, [(share, runs) for share in range(len(shares)) for runs in by_run])
    sizes, weight, square = np.moveaxis(counts.sum(axis=0), -1, 0)
    return Moments(moved.sum(axis=0), sizes.astype(np.intp), weight, offset.sum(axis=0), square)


_TRIAL_BLOCK = 256


@kernel()
def _cap_trials(
    x: np.ndarray,
    weights: np.ndarray,
    trials: np.ndarray,
    caps: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    panels: np.ndarray,
    block: np.ndarray,
    rows: np.ndarray,
) -> None:
    n_rows, n_trials, lanes, packed = x.shape[1], trials.shape[1], panels.shape[2], -1
    for item in range(start, stop):
        run, top = divmod(item, (n_rows + _TRIAL_BLOCK - 1) // _TRIAL_BLOCK)
        top, data = top * _TRIAL_BLOCK, x[run % x.shape[0]]
        height = min(_TRIAL_BLOCK, n_rows - top)
        if run != packed:
            for i in range(n_trials):
                rows[i] = i
            pack(trials[run], rows[:n_trials], panels)
            packed = run
        for i in range(_TRIAL_BLOCK):
            rows[i] = min(top + i, n_rows - 1)
        for first in range(0, height, NARROW_ROWS):
            for panel in range(panels.shape[0]):
                narrow_tile(
                    data, None, rows, first, panels, None, panel, 0.0, 1.0, block, first, panel * lanes
                )
        limits, factors = caps[run, top:], weights[top:]
        for trial in range(n_trials):
            target = out[run, trial, top:]
            for i in range(height):
                target[i] = min(
                    block[i, trial] * factors[i] if factors.shape[0] else block[i, trial], limits[i]
                )


def capped_squares(
    x: np.ndarray, weights: np.ndarray | None, trials: np.ndarray, caps: np.ndarray
) -> np.ndarray:
    (n_runs, n_trials, n_columns), n_rows, lanes = trials.shape, x.shape[1], lanes_of(x.dtype)
    n_panels, out = -(-n_trials // lanes), np.empty((n_runs, n_trials, n_rows), x.dtype)
    inputs = (
        frozen(x),
        frozen(np.empty(0) if weights is None else weights, x.dtype),
        frozen(trials),
        frozen(caps),
    )

    def task(start: int, stop: int) -> None:
        panels, block = (
            aligned((n_panels, n_columns, lanes), x.dtype),
            aligned((_TRIAL_BLOCK, n_panels * lanes), x.dtype),
        )
        _cap_trials(*inputs, start, stop, out, panels, block, np.empty(max(_TRIAL_BLOCK, n_trials), np.intp))

    threads.run_split(
        task, n_runs * -(-n_rows // _TRIAL_BLOCK), min(n_rows, _TRIAL_BLOCK) * lanes * (n_columns + 16)
    )
    return out
