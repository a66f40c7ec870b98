"""The register tile that all distances come from: a few rows against one panel of packed points.

A panel is (d, lanes): one point in each lane. Distances come from differences, in one order for every
pair, so they need no recheck and do not depend on the tiling.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpcluster._primitives.formulas import SQUARES, DistanceFormula, Fold
from xpcluster._system.typing import DType
from xpcluster_numpy.kernels.compiling import kernel
from xpcluster_numpy.kernels.simd import N_REGISTERS, REGISTER_BYTES, Emitter, Lanes, Memory, simd

WIDE_ROWS = 4
WIDE_BYTES = REGISTER_BYTES * N_REGISTERS // 8
NARROW_ROWS = 8
NARROW_BYTES = REGISTER_BYTES

# Long rows are summed in runs of this many columns, so that float32 does not drift.
_RUN = 512


def wide_lanes(dtype: DType) -> int:
    return int(WIDE_BYTES // dtype.itemsize)


@functools.cache
def tile_of(
    distance: DistanceFormula,
    n_rows: int = WIDE_ROWS,
    n_bytes: int = WIDE_BYTES,
    fetch_next: bool = False,
    paired: bool = False,
) -> Any:
    """The tile function for a distance. Its power comes at run time, as the argument `p`.

    With `fetch_next` it prefetches the rows of the next tile as it goes, for rows scattered in memory. If
    `paired`, it takes two panels of half the width at once.
    """

    @simd()
    def tile(
        xp: Emitter,
        x: Memory,
        offsets: Memory | None,
        rows: Memory,
        first: Lanes,
        panels: Memory,
        panel_offsets: Memory | None,
        panel: Lanes,
        p: Lanes,
        unit: Lanes,
        out: Memory,
        out_row: Lanes,
        out_column: Lanes,
    ) -> None:
        """Write the distances from ``x[rows[first:first + n_rows]]`` to ``panels[panel]`` into `out`."""
        count, line, n_columns = n_bytes // x.itemsize, 64 // x.itemsize, x.shape[1]
        chosen = [rows[first + i] for i in range(n_rows)]
        zeros, p = [xp.full(count, 0.0, x)] * n_rows, xp.full(0, p, x)

        def fold(how: Fold, guides: list[Any]) -> list[Lanes]:
            def join(total: Lanes, term: Lanes) -> Lanes:
                return xp.maximum(total, term) if how.largest else total + term

            def add_column(column: Lanes, *totals: Lanes) -> list[Lanes]:
                if paired:
                    packed = xp.side_by_side(
                        *(panels.load((panel + i, column, 0), count // 2) for i in (0, 1))
                    )
                else:
                    packed = panels.load((panel, column, 0), count)
                pairs = [(packed, xp.full(count, x[row, column], x)) for row in chosen]
                if offsets is not None and panel_offsets is not None:
                    shift = panel_offsets.load((panel, column, 0), count)
                    pairs = [
                        (a - b, offsets[row, column] - shift)
                        for (a, b), row in zip(pairs, chosen, strict=True)
                    ]
                return [join(totals[i], how.term(xp, *pairs[i], guides[i], p)) for i in range(n_rows)]

            def add_line(start: Lanes, *totals: Lanes) -> Sequence[Lanes]:
                for i in range(n_rows):
                    x.prefetch((rows[first + n_rows + i], start))
                return xp.fold(0, line, 1, lambda column, *sums: add_column(start + column, *sums), totals)

            def run_from(start: Any) -> list[Lanes]:
                stop = xp.minimum(n_columns, start + _RUN)
                if not fetch_next:
                    return xp.fold(start, stop, 1, add_column, zeros)
                whole = stop / line * line
                return xp.fold(whole, stop, 1, add_column, xp.fold(start, whole, line, add_line, zeros))

            return xp.fold(
                _RUN,
                n_columns,
                _RUN,
                lambda start, *totals: list(map(join, totals, run_from(start))),
                run_from(0),
            )

        guides: list[Any] = [None] * n_rows
        if distance.guide is not None:
            guides = fold(distance.guide, guides)
        for i, total in enumerate(fold(distance.fold, guides)):
            out[out_row + i, out_column] = distance.finish(xp, total, guides[i], p, unit)

    return tile


wide_tile = tile_of(SQUARES)
narrow_tile = tile_of(SQUARES, NARROW_ROWS, NARROW_BYTES)
fetching_tile = tile_of(SQUARES, NARROW_ROWS, NARROW_BYTES, fetch_next=True)
paired_tile = tile_of(SQUARES, NARROW_ROWS, 2 * NARROW_BYTES, fetch_next=True, paired=True)


@simd("float")
def squared_gap(
    xp: Emitter, a: Memory, a_offsets: Memory | None, i: Lanes, b: Memory, b_offsets: Memory | None, j: Lanes
) -> tuple[Lanes]:
    """The squared distance of one pair, with its columns across the lanes."""

    def squares(column: Lanes, count: int) -> Lanes:
        gap = a.load((i, column), count) - b.load((j, column), count)
        if a_offsets is not None and b_offsets is not None:
            gap = gap + (a_offsets.load((i, column), count) - b_offsets.load((j, column), count))
        return gap * gap

    return (xp.sum_along(a.shape[1], WIDE_BYTES // a.itemsize, squares, a),)


@simd()
def transpose_square(
    xp: Emitter,
    source: Memory,
    rows: Memory,
    first: Lanes,
    column: Lanes,
    target: Memory,
    row: Lanes,
    lane: Lanes,
) -> None:
    """Transpose a register's square of ``source[rows[first:], column:]`` to ``target[row:, lane:]``."""
    count = REGISTER_BYTES // source.itemsize
    square = [source.load((rows[first + i], column), count) for i in range(count)]
    for i, lanes in enumerate(xp.transpose(square)):
        target[row + i, lane] = lanes


@kernel()
def transpose(
    source: np.ndarray, rows: np.ndarray, left: int, right: int, target: np.ndarray, row: int, lane: int
) -> None:
    """Set ``target[row:, lane:] = source[rows, left:right].T``."""
    side, n_rows = REGISTER_BYTES // source.itemsize, rows.shape[0]
    whole_rows, whole_right = n_rows - n_rows % side, right - (right - left) % side
    for column in range(left, whole_right, side):
        for first in range(0, whole_rows, side):
            transpose_square(source, rows, first, column, target, row + column - left, lane + first)
    for i in range(n_rows):
        for column in range(whole_right if i < whole_rows else left, right):
            target[row + column - left, lane + i] = source[rows[i], column]


@simd()
def prefetch(xp: Emitter, x: Memory, row: Lanes, left: Lanes, right: Lanes) -> None:
    def fetch(column: Lanes) -> tuple[()]:
        x.prefetch((row, column))
        return ()

    xp.fold(left, right, 64 // x.itemsize, fetch)


@kernel()
def pack(x: np.ndarray, rows: np.ndarray, panels: np.ndarray) -> None:
    """Put ``x[rows]`` in the lanes of `panels`, in order. Lanes left over in the last one hold inf."""
    lanes = panels.shape[2]
    for first in range(0, rows.shape[0], lanes):
        panel, chosen = panels[first // lanes], rows[first : first + lanes]
        transpose(x, chosen, 0, x.shape[1], panel, 0, 0)
        for column in range(x.shape[1] if chosen.shape[0] < lanes else 0):
            for lane in range(chosen.shape[0], lanes):
                panel[column, lane] = math.inf
