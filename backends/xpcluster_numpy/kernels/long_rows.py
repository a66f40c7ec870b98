"""The nearest center of long rows, with a bound for every center (Elkan, 2003).

A few fast-moving centers void the bounds of all their groups. Where a row is several times longer than
the list of centers, a bound for each costs little, and only those few need be measured.
"""

import math
from typing import NamedTuple

import numpy as np

from xpcluster._primitives.records import Assignment
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.centers import pack_runs, widened_drift
from xpcluster_numpy.kernels.compiling import aligned, frozen, kernel
from xpcluster_numpy.kernels.simd import N_REGISTERS, Emitter, Lanes, Memory, lanes_of, simd
from xpcluster_numpy.kernels.tiles import (
    NARROW_BYTES,
    NARROW_ROWS,
    WIDE_BYTES,
    fetching_tile,
    paired_tile,
    squared_gap,
)

_BLOCK = 256


class Bounds(NamedTuple):
    centers: np.ndarray
    upper: np.ndarray
    """(r, n) on the distance to the row's own center."""
    lower: np.ndarray
    """(r, n, lanes) on the distance to each center; inf for the row's own and for padding."""


def suits(centers: np.ndarray) -> bool:
    return lanes_of(centers.dtype) < centers.shape[1] <= centers.shape[2] // 3


@simd("float")
def _loosen(xp: Emitter, lower: Memory, i: Lanes, drift: Memory, shrink: Lanes, upper: Lanes) -> tuple[Lanes]:
    """Lower a row's bounds by the `drift`, and count those that no longer rule their center out."""
    count = NARROW_BYTES // lower.itemsize

    def step(start: Lanes, n_open: Lanes) -> tuple[Lanes]:
        lower[i, start] = bounds = (lower.load((i, start), count) - drift.load(start, count)) * shrink
        return (xp.where(bounds <= upper, n_open + 1.0, n_open),)

    return (xp.sum(xp.fold(0, lower.shape[1], count, step, [xp.full(count, 0.0, lower)])[0]),)


@simd("int")
def _list_open(xp: Emitter, lower: Memory, i: Lanes, upper: Lanes, out: Memory) -> list[Lanes]:
    return [
        xp.list_places(
            lower.shape[1], lanes_of(lower), lambda at, count: lower.load((i, at), count) <= upper, out
        )
    ]


@simd("float")
def _fetching_gap(
    xp: Emitter, x: Memory, i: Lanes, centers: Memory, center: Lanes, following: Lanes
) -> tuple[Lanes]:
    """The squared distance of one pair, while the row `following` is brought in from memory."""

    def squares(column: Lanes, count: int) -> Lanes:
        for line in range(0, count, 64 // x.itemsize):
            x.prefetch((following, column + line))
        gap = x.load((i, column), count) - centers.load((center, column), count)
        return gap * gap

    return (xp.sum_along(x.shape[1], WIDE_BYTES // x.itemsize, squares, x),)


@kernel()
def _assign_rows(
    x: np.ndarray,
    centers: np.ndarray,
    panels: np.ndarray,
    drift: np.ndarray,
    factors: np.ndarray,
    labels: np.ndarray,
    upper: np.ndarray,
    lower: np.ndarray,
    queues: np.ndarray,
    tile: np.ndarray,
) -> None:
    grow, shrink, above, below = factors[0], factors[1], factors[2], factors[3]
    few, many, open_centers, n_centers = queues[0], queues[1], queues[2], centers.shape[0]
    # Two panels at once halve the loads, where there are registers for their sums.
    lanes, n_paired = panels.shape[2], panels.shape[0] // 2 * 2 if N_REGISTERS > 2 * NARROW_ROWS else 0
    for top in range(0, x.shape[0], _BLOCK):
        n_few = n_many = 0
        for i in range(top, min(top + _BLOCK, x.shape[0])):
            upper[i] = (upper[i] + drift[labels[i]]) * grow
            n_open = _loosen(lower, i, drift, shrink, upper[i])[0]
            few[n_few] = many[n_many] = i
            n_few, n_many = n_few + (0 < n_open <= n_centers // 3), n_many + (n_open > n_centers // 3)
        for k in range(n_few):
            i, bounds = few[k], lower[few[k]]
            own = label = labels[i]
            best = _fetching_gap(x, i, centers, own, few[min(k + 1, n_few - 1)])[0]
            upper[i], bounds[own] = math.sqrt(best) * above, math.sqrt(best) * below
            for center in open_centers[: _list_open(lower, i, upper[i], open_centers)[0]]:
                if bounds[center] <= upper[i] and center != own:
                    square = squared_gap(x, None, i, centers, None, center)[0]
                    bounds[center] = math.sqrt(square) * below
                    if square < best or (square == best and center < label):
                        label, best, upper[i] = center, square, math.sqrt(square) * above
            labels[i], bounds[label] = label, math.inf
        # Tiles measure all centers for less than a third of them cost one by one.
        for k in range(n_many, n_many + 2 * NARROW_ROWS):
            many[k] = top
        for first in range(0, n_many, NARROW_ROWS):
            for panel in range(0, n_paired, 2):
                paired_tile(x, None, many, first, panels, None, panel, 0.0, 1.0, tile, 0, panel * lanes)
            for panel in range(n_paired, panels.shape[0]):
                fetching_tile(x, None, many, first, panels, None, panel, 0.0, 1.0, tile, 0, panel * lanes)
            for k in range(min(NARROW_ROWS, n_many - first)):
                i, squares, bounds, label = many[first + k], tile[k], lower[many[first + k]], 0
                for center in range(squares.shape[0]):
                    bounds[center] = math.sqrt(squares[center]) * below
                best = squares[0]
                for center in range(1, n_centers):
                    if squares[center] < best:
                        label, best = center, squares[center]
                labels[i], upper[i], bounds[label] = label, math.sqrt(best) * above, math.inf


def assign(x: np.ndarray, centers: np.ndarray, previous: Assignment | None, margin: float) -> Assignment:
    """As `centers.assign`."""
    x, panels, shape = frozen(x), pack_runs(centers, None), (centers.shape[0], x.shape[1])
    width, n_rows = panels.shape[1] * panels.shape[3], x.shape[1]
    if previous is None:
        labels = np.zeros(shape, np.int32)
        bounds = Bounds(centers, np.zeros(shape, x.dtype), np.zeros((*shape, width), x.dtype))
    else:
        labels, bounds = previous.labels.copy(), previous.memory
    drift, own_centers = np.zeros((centers.shape[0], width), x.dtype), aligned(centers.shape, x.dtype)
    (drift[:, : centers.shape[1]], factors), own_centers[...] = (
        widened_drift(centers, bounds.centers, margin),
        centers,
    )

    def task(item: tuple[int, slice]) -> None:
        run, rows = item
        state = labels[run, rows], bounds.upper[run, rows], bounds.lower[run, rows]
        scratch = (
            np.empty((3, max(_BLOCK + 2 * NARROW_ROWS, width + 1)), np.intp),
            aligned((NARROW_ROWS, width), x.dtype),
        )
        _assign_rows(
            x[run % x.shape[0], rows], own_centers[run], panels[run], drift[run], factors, *state, *scratch
        )

    shares = threads.split(n_rows, width * x.shape[2] / 2, _BLOCK)
    threads.run_all(task, [(run, slice(*rows)) for run in range(centers.shape[0]) for rows in shares])
    return Assignment(labels, bounds._replace(centers=centers))
