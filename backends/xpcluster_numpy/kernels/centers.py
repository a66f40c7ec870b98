"""The nearest center of each row, skipping groups of centers that bounds rule out (Ding et al., 2015)."""

import math
from typing import NamedTuple

import numpy as np

from xpcluster._primitives.records import Assignment
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import aligned, frozen, kernel, unsigned
from xpcluster_numpy.kernels.simd import Emitter, Lanes, Memory, lanes_of, simd
from xpcluster_numpy.kernels.tiles import NARROW_BYTES, NARROW_ROWS, narrow_tile, pack, prefetch

_MOST_GROUPS = 32
_BLOCK_BYTES = 2**19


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


@simd("int", "float", "float")
def _two_lowest(xp: Emitter, tile: Memory, i: Lanes, n_panels: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The place of the first lowest value in row `i`, that value, and the next lowest."""
    count = NARROW_BYTES // tile.itemsize

    def keep_two(start: Lanes, best: Lanes, second: Lanes, places: Lanes) -> tuple[Lanes, ...]:
        values = tile.load((i, start), count)
        places = xp.where(values < best, xp.iota(count) + start, places)
        return xp.minimum(values, best), xp.minimum(second, xp.maximum(best, values)), places

    start = [tile.load((i, 0), count), xp.full(count, math.inf, tile), xp.iota(count)]
    best, second, places = xp.fold(count, n_panels * count, count, keep_two, start)
    lowest = xp.min(best)
    place = xp.min(xp.where(best == lowest, places, 2**31 - 1))
    return place, lowest, xp.min(xp.where(places == place, second, best))


@kernel()
def _assign_block(
    x: np.ndarray,
    panels: np.ndarray,
    order: np.ndarray,
    group_of: np.ndarray,
    drift: np.ndarray,
    group_drift: np.ndarray,
    factors: np.ndarray,
    labels: np.ndarray,
    upper: np.ndarray,
    lower: np.ndarray,
    ints: np.ndarray,
    floats: np.ndarray,
    tile: np.ndarray,
) -> None:
    n_rows, n_groups, lanes = x.shape[0], lower.shape[0], panels.shape[2]
    group_panels = tile.shape[1] // lanes
    grow, shrink, above, below = factors[0], factors[1], factors[2], factors[3]
    doubtful, homes, queue, least, best = ints[0], ints[1], ints[2], floats[0], floats[1]
    for i in range(n_rows):
        least[i] = math.inf
    for group in range(n_groups):
        bounds, step = lower[group], group_drift[group]
        for i in range(n_rows):
            bounds[i] = (bounds[i] - step) * shrink
            least[i] = min(least[i], bounds[i])
    n_doubtful = 0
    for i in range(n_rows):
        label = unsigned(labels[i])
        upper[i] = (upper[i] + drift[label]) * grow
        doubtful[n_doubtful], homes[n_doubtful], best[i] = i, group_of[label], math.inf
        n_doubtful += not upper[i] < least[i]

    # Each row's own group goes first: that tightens the bound which the others must pass.
    for turn in range(2 * n_groups):
        group, n_queued = turn % n_groups, 0
        bounds = lower[group]
        for k in range(n_doubtful):
            i = unsigned(doubtful[k])
            queue[n_queued] = i
            n_queued += (
                homes[k] == group if turn < n_groups else (homes[k] != group) & (bounds[i] <= upper[i])
            )
        for k in range(n_queued, n_queued + 2 * NARROW_ROWS):
            queue[k] = 0
        n_panels = min(group_panels, panels.shape[0] - group * group_panels)
        for first in range(0, n_queued, NARROW_ROWS):
            if turn < n_groups:
                for k in range(first + NARROW_ROWS, first + 2 * NARROW_ROWS):
                    prefetch(x, queue[k], 0, x.shape[1])
            for panel in range(n_panels):
                narrow_tile(
                    x,
                    None,
                    queue,
                    first,
                    panels,
                    None,
                    group * group_panels + panel,
                    0.0,
                    1.0,
                    tile,
                    0,
                    panel * lanes,
                )
            for k in range(min(NARROW_ROWS, n_queued - first)):
                i = unsigned(queue[first + k])
                place, lowest, second = _two_lowest(tile, k, n_panels)
                center = order[unsigned(group * tile.shape[1] + place)]
                if turn < n_groups or lowest < best[i] or (lowest == best[i] and center < labels[i]):
                    lower[group_of[labels[i]], i] = min(
                        lower[group_of[labels[i]], i], math.sqrt(best[i]) * below
                    )
                    labels[i], best[i], upper[i] = center, lowest, math.sqrt(lowest) * above
                    lowest = second
                bounds[i] = math.sqrt(lowest) * below


@kernel()
def _assign_blocks(
    x: np.ndarray,
    start: int,
    stop: int,
    panels: np.ndarray,
    order: np.ndarray,
    group_of: np.ndarray,
    drift: np.ndarray,
    group_drift: np.ndarray,
    factors: np.ndarray,
    labels: np.ndarray,
    upper: np.ndarray,
    lower: np.ndarray,
    ints: np.ndarray,
    floats: np.ndarray,
    tile: np.ndarray,
) -> None:
    n_blocks, size = upper.shape[1:]
    for item in range(start, stop):
        run, block = divmod(item, n_blocks)
        rows = slice(block * size, (block + 1) * size)
        _assign_block(
            x[run % x.shape[0], rows], panels[run], order[run], group_of[run], drift[run], group_drift[run],
            factors, labels[run, rows], upper[run, block], lower[run, block], ints, floats, tile,
        )  # fmt: skip


@kernel()
def _pack_runs(centers: np.ndarray, order: np.ndarray, panels: np.ndarray) -> None:
    for run in range(centers.shape[0]):
        pack(centers[run], order[run], panels[run])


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


def _first_bounds(x: np.ndarray, centers: np.ndarray) -> Bounds:
    (n_runs, n_centers, n_columns), n_rows, lanes = centers.shape, x.shape[1], lanes_of(x.dtype)
    n_panels = -(-n_centers // lanes)
    # A bound costs as much to keep as a few columns cost to compare, so short rows get few groups.
    group_size = max(-(-n_panels // _MOST_GROUPS), min(64 // n_columns, n_panels, 4), 1) * lanes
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
    steps, limits = centers - before, np.finfo(dtype)
    drift = np.sqrt(np.einsum("rkd,rkd->rk", steps, steps)) * (1 + margin) + math.sqrt(
        n_columns * limits.tiny
    )
    runs, group_of = np.arange(n_runs)[:, None], np.empty_like(order)
    group_of[runs, order] = np.arange(n_centers) // group_size
    group_drift = np.maximum.reduceat(drift[runs, order], np.arange(0, n_centers, group_size), axis=1)
    factors = np.array([1 + 2 * limits.eps, 1 - 2 * limits.eps, 1 + margin, 1 - margin], dtype)
    panels = aligned((n_runs, -(-n_centers // lanes), n_columns, lanes), dtype)
    _pack_runs(centers, order, panels)
    size = upper.shape[2]

    def task(start: int, stop: int) -> None:
        scratch = np.empty((3, size + 2 * NARROW_ROWS), np.intp), np.empty((2, size), dtype)
        state = (factors, labels, upper, lower, *scratch, aligned((NARROW_ROWS, group_size), dtype))
        _assign_blocks(x, start, stop, panels, order, group_of, drift, group_drift, *state)

    threads.run_split(task, n_runs * upper.shape[1], size * (n_centers + lanes) * (n_columns + 16) / 2)
    return Assignment(labels, bounds._replace(centers=centers))
