"""Nearest clusters. Each query has a lane, so its best scores need no reduction across lanes."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from xpcluster._primitives.formulas import Kernel, cluster_score
from xpcluster._primitives.records import Nearest, Points
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import aligned, compiled, frozen, kernel
from xpcluster_numpy.kernels.simd import Emitter, Lanes, Memory, simd
from xpcluster_numpy.kernels.tiles import WIDE_BYTES, WIDE_ROWS, pack, tile_of, wide_lanes, wide_tile

# The rows of a panel's state.
_SPREAD, _DAMPING, _BEST, _SECOND = range(4)
_GROUP, _INDEX = range(2)


@simd()
def _keep_two(
    xp: Emitter,
    tile: Memory,
    i: Lanes,
    spread: Lanes,
    damping: Lanes,
    group: Lanes,
    index: Lanes,
    floats: Memory,
    ints: Memory,
) -> None:
    count = WIDE_BYTES // tile.itemsize
    own_spread, own_damping, best, second = (floats.load((row, 0), count) for row in range(4))
    score = cluster_score(xp, tile.load((i, 0), count), own_spread + spread, own_damping + damping)
    score = xp.where(ints.load((_GROUP, 0), count) == group, math.inf, score)
    with xp.when(xp.any(score < second)):
        ints[_INDEX, 0] = xp.where(score >= best, ints.load((_INDEX, 0), count), index)
        floats[_SECOND, 0] = xp.minimum(second, xp.maximum(best, score))
        floats[_BEST, 0] = xp.minimum(score, best)


def _scan(
    anchors: np.ndarray,
    offsets: Any,
    spread: np.ndarray,
    damping: np.ndarray,
    groups: np.ndarray,
    live: np.ndarray,
    n_live: int,
    panels: np.ndarray,
    panel_offsets: Any,
    p: float,
    floats: np.ndarray,
    ints: np.ndarray,
    tile: np.ndarray,
) -> None:
    for panel in range(panels.shape[0]):
        own_floats, own_ints = floats[panel], ints[panel]
        for first in range(0, n_live, WIDE_ROWS):
            wide_tile(anchors, offsets, live, first, panels, panel_offsets, panel, p, 1.0, tile, 0, 0)
            for i in range(min(WIDE_ROWS, n_live - first)):
                j = live[first + i]
                _keep_two(tile, i, spread[j], damping[j], groups[j], j, own_floats, own_ints)


@functools.cache
def _scanner(distance: Kernel) -> Any:
    return compiled(_scan, distance.name, wide_tile=tile_of(distance))


def _arrays(points: Points) -> tuple[Any, ...]:
    offsets = None if points.offsets is None else frozen(points.offsets)
    return (
        frozen(points.anchors),
        offsets,
        frozen(points.spread),
        frozen(points.damping),
        frozen(points.groups),
    )


def two_nearest(queries: Points, rows: np.ndarray, candidates: Points, distance: Kernel) -> Nearest:
    dtype, n_columns = queries.anchors.dtype, queries.anchors.shape[1]
    lanes, scan, scanned = wide_lanes(dtype), _scanner(replace(distance, p=0.0)), _arrays(candidates)
    live = np.flatnonzero(candidates.groups >= 0)
    n_live, live = live.shape[0], np.concatenate([live, np.zeros(WIDE_ROWS, np.intp)])
    n_panels = -(-rows.shape[0] // lanes)
    padded = np.concatenate([rows, np.full(n_panels * lanes - rows.shape[0], rows[-1])])
    floats, ints = aligned((n_panels, 4, lanes), dtype), aligned((n_panels, 2, lanes), np.int32)
    by_panel = padded.reshape(n_panels, lanes)
    floats[:, _SPREAD], floats[:, _DAMPING], floats[:, _BEST:] = (
        queries.spread[by_panel],
        queries.damping[by_panel],
        np.inf,
    )
    ints[:, _GROUP], ints[:, _INDEX] = queries.groups[by_panel], 0

    def packed(values: np.ndarray, start: int, stop: int) -> np.ndarray:
        panels = aligned((stop - start, n_columns, lanes), dtype)
        pack(frozen(values), padded[start * lanes : stop * lanes], panels)
        return panels

    def task(start: int, stop: int) -> None:
        panels = packed(queries.anchors, start, stop)
        shifts = None if queries.offsets is None else packed(queries.offsets, start, stop)
        tile = aligned((WIDE_ROWS, lanes), dtype)
        scan(*scanned, live, n_live, panels, shifts, distance.p, floats[start:stop], ints[start:stop], tile)

    threads.run_split(task, n_panels, lanes * n_live * (n_columns + 8))
    found = (ints[:, _INDEX].astype(np.intp), floats[:, _BEST], floats[:, _SECOND])
    return Nearest(*(part.reshape(-1)[: rows.shape[0]] for part in found))


@simd("float")
def _squared_gap(
    xp: Emitter, a: Memory, a_offsets: Memory | None, i: Lanes, b: Memory, b_offsets: Memory | None, j: Lanes
) -> tuple[Lanes]:
    count, n_columns = 128 // a.itemsize, a.shape[1]

    def add(width: int, column: Lanes, total: Lanes) -> tuple[Lanes]:
        gap = a.load((i, column), width) - b.load((j, column), width)
        if a_offsets is not None and b_offsets is not None:
            gap = gap + (a_offsets.load((i, column), width) - b_offsets.load((j, column), width))
        return (total + gap * gap,)

    start, total = n_columns * 0, xp.full(0, 0.0, a)
    for width in (count, 4, 1):
        stop = n_columns / width * width
        total = total + xp.sum(
            xp.fold(start, stop, width, functools.partial(add, width), [xp.full(width, 0.0, a)])[0]
        )
        start = stop
    return (total,)


@kernel()
def _paired_squares(
    first: np.ndarray,
    first_offsets: Any,
    rows: np.ndarray,
    second: np.ndarray,
    second_offsets: Any,
    columns: np.ndarray,
    groups: np.ndarray,
    out: np.ndarray,
) -> None:
    for pair in range(rows.shape[0]):
        i, j, total = rows[pair], columns[pair], 0.0
        if groups[j] >= 0:
            total = _squared_gap(first, first_offsets, i, second, second_offsets, j)[0]
        out[pair] = total


def paired_squares(queries: Points, rows: np.ndarray, candidates: Points, columns: np.ndarray) -> np.ndarray:
    """Squared distances of pairs. Dead candidates are skipped."""
    out, rows, columns = (
        np.empty(rows.shape[0], queries.anchors.dtype),
        frozen(rows, np.intp),
        frozen(columns, np.intp),
    )
    first, second = _arrays(queries)[:2], _arrays(candidates)

    def task(start: int, stop: int) -> None:
        _paired_squares(
            *first, rows[start:stop], *second[:2], columns[start:stop], second[4], out[start:stop]
        )

    threads.run_split(task, rows.shape[0], 16 * (queries.anchors.shape[1] + 8))
    return out
