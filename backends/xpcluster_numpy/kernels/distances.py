"""Distance matrices, full or condensed, block by block."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from xpcluster._primitives.formulas import DistanceFormula
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import aligned, compiled, frozen
from xpcluster_numpy.kernels.tiles import WIDE_ROWS, pack, tile_of, transpose, wide_lanes, wide_tile

FULL, MIRRORED, CONDENSED = range(3)

_BLOCK = 256
_PANEL_BYTES = 2**18
_PAGE_WORK = 64


def column_work(distance: DistanceFormula) -> int:
    """Operations for each column of a pair. A power is a library call for each lane."""
    return 200 if distance.p and distance.guide else 1


def _fill_columns(
    x: np.ndarray,
    start: int,
    stop: int,
    panels: np.ndarray,
    left: int,
    right: int,
    p: float,
    unit: float,
    layout: int,
    out: np.ndarray,
    block: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Rows `start` to `stop` against the packed columns `left` to `right`."""
    lanes, n = panels.shape[2], x.shape[0]
    flat = out.ravel()
    for top in range(start, stop, _BLOCK):
        height = min(_BLOCK, stop - top)
        for i in range(_BLOCK):
            rows[i] = min(top + i, stop - 1)
        for panel in range((right - left + lanes - 1) // lanes):
            for first in range(0, height, WIDE_ROWS):
                wide_tile(x, None, rows, first, panels, None, panel, p, unit, block, first, panel * lanes)
        for i in range(height):
            row = top + i
            skip = max(row + 1 - left, 0) if layout == CONDENSED else 0
            place = row * (2 * n - row - 3) // 2 - 1 if layout == CONDENSED else row * out.shape[1]
            source, target = block[i, skip : right - left], flat[place + left + skip :]
            for j in range(source.shape[0]):
                target[j] = source[j]
        if layout == MIRRORED and top < left:
            for i in range(height):
                rows[i] = i
            transpose(block, rows[: min(height, left - top)], 0, right - left, out, left, top)


@functools.cache
def _filler(distance: DistanceFormula) -> Any:
    return compiled(_fill_columns, distance.name, allocates=True, wide_tile=tile_of(distance))


def distances(
    x: np.ndarray, y: np.ndarray, distance: DistanceFormula, unit: float, layout: int
) -> np.ndarray:
    """Unless the layout is `FULL`, `y` is `x` and one triangle is computed."""
    x, y, fill = frozen(x), frozen(y), _filler(replace(distance, p=0.0))
    (n, d), m, lanes = x.shape, y.shape[0], wide_lanes(x.dtype)
    out = aligned((1, n * (n - 1) // 2) if layout == CONDENSED else (n, m), x.dtype)
    n_panels = min(max(_PANEL_BYTES // (d * x.itemsize * lanes), 1), 2 * _BLOCK // lanes, -(-m // lanes))
    width = n_panels * lanes
    lefts, row_work = range(0, m, width)[::-1], m * (d * column_work(distance) + 16) / -(-m // width)
    whole = m >= 8 * width and n * row_work <= threads.LARGEST_TASK
    slices = [(0, n)] if whole else threads.split(n, row_work, _BLOCK)
    # The first strip touches every large page of `out`. Clearing them all in one task would hold up Ctrl-C.
    first_slices = threads.split(n, row_work + _PAGE_WORK * m, _BLOCK) if out.nbytes > 2**27 else slices

    def task(bounds: tuple[int, int, int]) -> None:
        left, start, stop = bounds
        right = min(left + width, m)
        panels = aligned((n_panels, d, lanes), x.dtype)
        pack(y, np.arange(left, right), panels)
        # The padding keeps the block's columns from sharing cache sets.
        block, rows = aligned((_BLOCK, width + 64 // x.itemsize), x.dtype), np.empty(_BLOCK, np.intp)
        stop = stop if layout == FULL else min(stop, right)
        fill(x, start, stop, panels, left, right, distance.p, unit, layout, out, block, rows)

    threads.run_all(
        task, [(left, *rows) for left in lefts for rows in (first_slices if left == lefts[0] else slices)]
    )
    return out[0] if layout == CONDENSED else out
