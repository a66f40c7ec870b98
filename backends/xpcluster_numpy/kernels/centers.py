"""The nearest center of each row, skipping groups of centers that bounds rule out (Ding et al., 2015)."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from xpcluster._primitives.records import Assignment
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import aligned, compiled, frozen, kernel, unsigned
from xpcluster_numpy.kernels.simd import Emitter, Lanes, Memory, lanes_of, simd
from xpcluster_numpy.kernels.tiles import (
    NARROW_BYTES,
    NARROW_ROWS,
    WIDE_BYTES,
    WIDE_ROWS,
    fetching_tile,
    pack,
    transpose,
    wide_lanes,
    wide_tile,
)

_MOST_GROUPS = 32
_BLOCK_BYTES = 2**19
_SHORT_ROW = 40
_PADDING = 64


class Bounds(NamedTuple):
    """For r runs and g groups of centers. Rows are in blocks of b, which stay in cache across groups."""

    centers: np.ndarray
    order: np.ndarray
    """(r, k) the centers, group by group."""
    group_size: int
    upper: np.ndarray
    """(r, blocks, b) on the distance to the row's own center."""
    lower: np.ndarray
    """(r, blocks, g, b) on the distance to every other center of a group."""


class _Scratch(NamedTuple):
    doubtful: np.ndarray
    homes: np.ndarray
    queue: np.ndarray
    best: np.ndarray
    """(2, b) each row's lowest squared distance so far, and its root."""
    places: np.ndarray
    found: np.ndarray
    """(3, b) for each queued row: its lowest squared distance in a group, the root, and the next root."""
    tile: np.ndarray
    panel: np.ndarray


@simd()
def _rank_across_centers(
    xp: Emitter, tile: Memory, i: Lanes, n_panels: Lanes, places: Memory, found: Memory, k: Lanes
) -> None:
    count = NARROW_BYTES // tile.itemsize

    def keep_two(start: Lanes, *state: Lanes) -> tuple[Lanes, ...]:
        return _keep_two(xp, tile.load((i, start), count), xp.iota(count) + start, *state)

    start = [tile.load((i, 0), count), xp.full(count, math.inf, tile), xp.iota(count)]
    best, second, indices = xp.fold(count, n_panels * count, count, keep_two, start)
    lowest = xp.min(best)
    places[k] = place = xp.min(xp.where(best == lowest, indices, 2**31 - 1))
    found[0, k], found[1, k] = lowest, xp.sqrt(lowest)
    found[2, k] = xp.sqrt(xp.min(xp.where(indices == place, second, best)))


@simd()
def _rank_across_rows(
    xp: Emitter, tile: Memory, n_centers: Lanes, places: Memory, found: Memory, k: Lanes
) -> None:
    count = WIDE_BYTES // tile.itemsize

    def keep_two(center: Lanes, *state: Lanes) -> tuple[Lanes, ...]:
        return _keep_two(xp, tile.load((center, 0), count), xp.full(count, center, places), *state)

    start = [tile.load((0, 0), count), xp.full(count, math.inf, tile), xp.full(count, 0, places)]
    best, second, places[k] = xp.fold(1, n_centers, 1, keep_two, start)
    found[0, k], found[1, k], found[2, k] = best, xp.sqrt(best), xp.sqrt(second)


def _keep_two(
    xp: Emitter, values: Lanes, index: Lanes, best: Lanes, second: Lanes, indices: Lanes
) -> tuple[Lanes, ...]:
    return (
        xp.minimum(values, best),
        xp.minimum(second, xp.maximum(best, values)),
        xp.where(values < best, index, indices),
    )


@kernel()
def _centers_in_lanes(
    x: np.ndarray,
    n_queued: int,
    centers: np.ndarray,
    members: np.ndarray,
    start: int,
    stop: int,
    scratch: _Scratch,
) -> None:
    """Rank the centers `start` to `stop`, which are packed in panels, for the queued rows."""
    queue, tile, lanes = scratch.queue, scratch.tile, centers.shape[2]
    n_panels = (stop - start + lanes - 1) // lanes
    for first in range(0, n_queued, NARROW_ROWS):
        for panel in range(n_panels):
            fetching_tile(
                x, None, queue, first, centers, None, start // lanes + panel, 0.0, 1.0, tile, 0, panel * lanes
            )
        for k in range(NARROW_ROWS):
            _rank_across_centers(tile, k, n_panels, scratch.places, scratch.found, first + k)


@kernel()
def _rows_in_lanes(
    x: np.ndarray,
    n_queued: int,
    centers: np.ndarray,
    members: np.ndarray,
    start: int,
    stop: int,
    scratch: _Scratch,
) -> None:
    """The same with the rows packed: few centers then waste no lane, and no lanes are compared."""
    queue, tile, panel = scratch.queue, scratch.tile, scratch.panel
    for first in range(0, n_queued, panel.shape[2]):
        transpose(x, queue[first : first + panel.shape[2]], 0, x.shape[1], panel[0], 0, 0)
        for center in range(start, stop, WIDE_ROWS):
            wide_tile(centers, None, members, center, panel, None, 0, 0.0, 1.0, tile, center - start, 0)
        _rank_across_rows(tile, stop - start, scratch.places, scratch.found, first)


@simd("int")
def _list_doubtful(xp: Emitter, upper: Memory, least: Memory, n_rows: Lanes, out: Memory) -> list[Lanes]:
    return [xp.list_places(n_rows, 64, lambda at, count: upper.load(at, count) >= least.load(at, count), out)]


_rank_group = _centers_in_lanes


def _assign_blocks(
    data: np.ndarray,
    start: int,
    stop: int,
    moving: np.ndarray,
    centers: np.ndarray,
    order: np.ndarray,
    group_size: int,
    group_of: np.ndarray,
    drift: np.ndarray,
    group_drift: np.ndarray,
    factors: np.ndarray,
    all_labels: np.ndarray,
    all_upper: np.ndarray,
    all_lower: np.ndarray,
    scratch: _Scratch,
) -> None:
    n_blocks, n_groups, size = all_lower.shape[1:]
    grow, shrink, above, below = factors[0], factors[1], factors[2], factors[3]
    doubtful, homes, queue, best, places, found = scratch[:6]
    for item in range(start, stop):
        run, block = moving[item // n_blocks], item % n_blocks
        x, labels = (
            data[run % data.shape[0], block * size : (block + 1) * size],
            all_labels[run, block * size :],
        )
        upper, lower, members, homes_of, steps = (
            all_upper[run, block],
            all_lower[run, block],
            order[run],
            group_of[run],
            drift[run],
        )
        n_rows, least = x.shape[0], found[0]
        for i in range(n_rows):
            upper[i], least[i] = (upper[i] + steps[unsigned(labels[i])]) * grow, math.inf
        for group in range(n_groups):
            bounds, step = lower[group], group_drift[run, group]
            for i in range(n_rows):
                bounds[i] = (bounds[i] - step) * shrink
                least[i] = bounds[i] if bounds[i] < least[i] else least[i]
        n_doubtful = _list_doubtful(upper, least, n_rows, doubtful)[0]
        for k in range(n_doubtful):
            homes[k] = homes_of[unsigned(labels[unsigned(doubtful[k])])]

        # Each row's own group goes first: that tightens the bound which the others must pass.
        for turn in range(2 * n_groups if n_groups > 1 else 1):
            group, at_home, n_queued = turn % n_groups, turn < n_groups, 0
            bounds, first = lower[group], group * group_size
            for k in range(n_doubtful):
                i = unsigned(doubtful[k])
                queue[unsigned(n_queued)] = i
                n_queued += homes[k] == group if at_home else (homes[k] != group) & (bounds[i] <= upper[i])
            if n_queued == 0:
                continue
            for k in range(n_queued, n_queued + _PADDING):
                queue[k] = queue[0]
            _rank_group(
                x, n_queued, centers[run], members, first, min(first + group_size, steps.shape[0]), scratch
            )
            for k in range(n_queued):
                i, center, lowest = unsigned(queue[k]), members[unsigned(first + places[k])], found[0, k]
                if not at_home:
                    if lowest > best[0, i] or (lowest == best[0, i] and center > labels[i]):
                        bounds[i] = found[1, k] * below
                        continue
                    lower[unsigned(homes_of[unsigned(labels[i])]), i] = best[1, i] * below
                labels[i], best[0, i], best[1, i] = center, lowest, found[1, k]
                upper[i], bounds[i] = found[1, k] * above, found[2, k] * below


@functools.cache
def _assigner(by_rows: bool) -> Any:
    return compiled(
        _assign_blocks, str(by_rows), _rank_group=_rows_in_lanes if by_rows else _centers_in_lanes
    )


@kernel()
def _pack_runs(centers: np.ndarray, order: np.ndarray, panels: np.ndarray) -> None:
    for run in range(centers.shape[0]):
        pack(centers[run], order[run], panels[run])


def pack_runs(centers: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    (n_runs, n_centers, n_columns), lanes = centers.shape, lanes_of(centers.dtype)
    panels = aligned((n_runs, -(-n_centers // lanes), n_columns, lanes), centers.dtype)
    _pack_runs(
        frozen(centers), np.tile(np.arange(n_centers), (n_runs, 1)) if order is None else order, panels
    )
    return panels


def widened_drift(centers: np.ndarray, before: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """How far each center may have moved, and the factors that round a kept or a new bound outward."""
    steps, limits = centers - before, np.finfo(centers.dtype)
    lost = math.sqrt(centers.shape[2] * limits.tiny)
    factors = np.array([1 + 2 * limits.eps, 1 - 2 * limits.eps, 1 + margin, 1 - margin], centers.dtype)
    return np.sqrt(np.einsum("rkd,rkd->rk", steps, steps)) * (1 + margin) + lost, factors


def _grouped(centers: np.ndarray, members: np.ndarray, group_size: int) -> np.ndarray:
    """Order `members` so that each `group_size` of them lie close together, and rise within a group."""
    if members.shape[0] <= group_size:
        return np.sort(members)
    points = centers[members] - centers[members].mean(axis=0)
    points /= max(np.abs(points).max(), np.finfo(points.dtype).tiny)
    along = np.einsum("ij,j->i", points, points[np.einsum("ij,ij->i", points, points).argmax()])
    for _ in range(3):  # Power iteration, toward the axis of widest spread.
        along = np.einsum("ij,j->i", points, np.einsum("i,ij->j", along / (np.abs(along).max() or 1), points))
    half = -(-members.shape[0] // group_size) // 2 * group_size
    members = members[np.argsort(along, kind="stable")]
    return np.concatenate([_grouped(centers, part, group_size) for part in (members[:half], members[half:])])


def _in_lanes_by_rows(centers: np.ndarray) -> bool:
    return centers.shape[2] <= _SHORT_ROW or 2 * centers.shape[1] <= lanes_of(centers.dtype)


def _first_bounds(x: np.ndarray, centers: np.ndarray) -> Bounds:
    (n_runs, n_centers, n_columns), n_rows, lanes = centers.shape, x.shape[1], lanes_of(x.dtype)
    n_panels = -(-n_centers // lanes)
    # A bound costs as much to keep as a few columns cost to compare, so short rows get few groups.
    group_size = max(-(-n_panels // _MOST_GROUPS), min(64 // n_columns, n_panels, 4), 1) * max(
        lanes, WIDE_ROWS
    )
    n_groups = -(-n_centers // group_size)
    size = min(max(_BLOCK_BYTES // ((n_columns + n_groups + 8) * x.itemsize), 256), 4096, n_rows)
    order = np.tile(np.arange(n_centers), (n_runs, 1))
    for run in range(n_runs if n_groups > 1 else 0):
        order[run] = _grouped(centers[run], order[run], group_size)
    shape = (n_runs, -(-n_rows // size))
    return Bounds(
        centers,
        order,
        group_size,
        np.zeros((*shape, size), x.dtype),
        np.zeros((*shape, n_groups, size), x.dtype),
    )


def assign(x: np.ndarray, centers: np.ndarray, previous: Assignment | None, margin: float) -> Assignment:
    """`margin` bounds the relative rounding of a distance. Bounds are widened by it, so ties are searched."""
    x, centers = frozen(x), frozen(centers)
    (n_runs, n_centers, n_columns), dtype, lanes = centers.shape, x.dtype, lanes_of(x.dtype)
    labels = np.zeros((n_runs, x.shape[1]), np.int32) if previous is None else previous.labels.copy()
    before, order, group_size, upper, lower = bounds = (
        _first_bounds(x, centers) if previous is None else previous.memory
    )
    drift, factors = widened_drift(centers, before, margin)
    runs, group_of = np.arange(n_runs)[:, None], np.empty_like(order)
    group_of[runs, order] = np.arange(n_centers) // group_size
    group_drift = np.maximum.reduceat(drift[runs, order], np.arange(0, n_centers, group_size), axis=1)
    by_rows = _in_lanes_by_rows(centers)
    packed = centers if by_rows else pack_runs(centers, order)
    members, size = np.concatenate([order, order[:, :1].repeat(WIDE_ROWS, axis=1)], axis=1), upper.shape[2]
    moving = np.flatnonzero((centers != before).any(axis=(1, 2)) | (previous is None))
    inputs = (
        moving,
        packed,
        members,
        group_size,
        group_of,
        drift,
        group_drift,
        factors,
        labels,
        upper,
        lower,
    )

    def task(start: int, stop: int) -> None:
        length, wide = size + _PADDING, wide_lanes(dtype)
        scratch = _Scratch(
            doubtful=np.empty(length, np.int32),
            homes=np.empty(length, np.int32),
            queue=np.empty(length, np.intp),
            best=np.empty((2, length), dtype),
            places=np.empty(length, np.int32),
            found=np.empty((3, length), dtype),
            tile=aligned((group_size, wide) if by_rows else (NARROW_ROWS, group_size), dtype),
            panel=aligned((1, n_columns * by_rows, wide), dtype),
        )
        _assigner(by_rows)(x, start, stop, *inputs, scratch)

    threads.run_split(
        task, moving.shape[0] * upper.shape[1], size * (n_centers + lanes) * (n_columns + 16) / 2
    )
    return Assignment(labels, bounds._replace(centers=centers))
