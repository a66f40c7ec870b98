"""Distances from differences, a tile at a time.

A tile takes one column per step. Its few left rows are read in place, the same value by every lane. Its
many right rows come from a transposed copy, so that neighbouring lanes read neighbouring values.
"""

import triton
import triton.language as tl

from xpcluster._primitives.formulas import DistanceFormula
from xpcluster._primitives.pairs import count_pairs
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.compiling import metric_constants
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel

FULL, MIRRORED, CONDENSED = "full", "mirrored", "condensed"

_TILE_HEIGHT = 8
_TILE_ROW_BYTES = 2048


def transposed(backend: Launcher, rows: Array, tile_width: int) -> Array:
    """`rows` as columns, padded to whole tiles so that loads need no mask."""
    columns = backend.full(
        (rows.shape[1], count_tiles(rows.shape[0], tile_width) * tile_width), 0, rows.dtype
    )
    columns[:, : rows.shape[0]] = rows.T
    return columns


@triton.jit
def _fold(
    left: tl.tensor, left_offsets: tl.tensor, left_starts: tl.tensor,
    right: tl.tensor, right_offsets: tl.tensor, right_places: tl.tensor, right_stride: tl.tensor,
    n_columns: tl.tensor, guide: tl.tensor, p: tl.tensor, TERM: tl.constexpr, LARGEST: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    total = tl.full(guide.shape, float("-inf") if LARGEST else 0.0, guide.dtype)
    for column in range(n_columns):
        step = tl.cast(column, tl.int64) * right_stride
        a = tl.load(left + column + left_starts)
        b = tl.load(right + step + right_places)
        if left_offsets is not None:
            back = tl.load(right_offsets + step + right_places) - tl.load(left_offsets + column + left_starts)
            terms = TERM(a - b, back, guide, p)
        else:
            terms = TERM(a, b, guide, p)
        total = tl.maximum(total, terms) if LARGEST else total + terms
    return total


@triton.jit
def tile_distances(
    left: tl.tensor, left_offsets: tl.tensor, left_rows: tl.tensor,
    right: tl.tensor, right_offsets: tl.tensor, right_rows: tl.tensor, right_stride: tl.tensor,
    n_columns: tl.tensor, p: tl.tensor, unit: tl.tensor,
    TERM: tl.constexpr, LARGEST: tl.constexpr, GUIDE_TERM: tl.constexpr, GUIDE_LARGEST: tl.constexpr,
    FINISH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """From the `left_rows` of `left` to the `right_rows` of the `transposed` array `right`."""
    starts, places = left_rows.to(tl.int64)[:, None] * n_columns, right_rows[None, :]
    guide = tl.full((left_rows.shape[0], right_rows.shape[0]), 0.0, left.dtype.element_ty)
    power = tl.full((), p, guide.dtype)
    if GUIDE_TERM is not None:
        guide = _fold(
            left, left_offsets, starts, right, right_offsets, places, right_stride,
            n_columns, guide, power, GUIDE_TERM, GUIDE_LARGEST,
        )  # fmt: skip
    total = _fold(
        left, left_offsets, starts, right, right_offsets, places, right_stride,
        n_columns, guide, power, TERM, LARGEST,
    )  # fmt: skip
    return FINISH(total, guide, power, unit)


@triton.jit
def store_tile(
    out: tl.tensor, tile: tl.tensor, rows: tl.tensor, columns: tl.tensor, n_x: tl.tensor, n_y: tl.tensor,
    LAYOUT: tl.constexpr,
) -> None:  # fmt: skip
    i, j = rows.to(tl.int64)[:, None], columns.to(tl.int64)[None, :]
    if LAYOUT == "full":
        tl.store(out + i * n_y + j, tile, (i < n_x) & (j < n_y))
    elif LAYOUT == "mirrored":
        tl.store(out + i * n_y + j, tile, (i <= j) & (j < n_y))
        tl.store(out + j * n_y + i, tile, (i < j) & (j < n_y))
    else:
        tl.store(out + (i * n_y - (i + 1) * (i + 2) // 2) + j, tile, (i < j) & (j < n_y))


@kernel("y", "y_stride")
def _distances(
    out: tl.tensor, x: tl.tensor, y: tl.tensor, unit: tl.tensor,
    n_x: tl.tensor, n_y: tl.tensor, y_stride: tl.tensor, n_columns: tl.tensor, p: tl.float64,
    LAYOUT: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
    TERM: tl.constexpr, LARGEST: tl.constexpr, GUIDE_TERM: tl.constexpr, GUIDE_LARGEST: tl.constexpr,
    FINISH: tl.constexpr,
) -> None:  # fmt: skip
    # Consecutive programs share their part of y, the larger one, in the cache.
    n_down = (n_x + (HEIGHT - 1)) // HEIGHT
    top, left = tl.program_id(0) % n_down * HEIGHT, tl.program_id(0) // n_down * WIDTH
    if (top < left + WIDTH) | (LAYOUT == "full"):
        rows, columns = top + tl.arange(0, HEIGHT), left + tl.arange(0, WIDTH)
        tile = tile_distances(
            x, None, tl.minimum(rows, n_x - 1), y, None, columns, y_stride, n_columns, p, tl.load(unit),
            TERM, LARGEST, GUIDE_TERM, GUIDE_LARGEST, FINISH,
        )  # fmt: skip
        store_tile(out, tile, rows, columns, n_x, n_y, LAYOUT)


def distances(
    backend: Launcher, x: Array, y: Array, metric: DistanceFormula, unit: Array | float, layout: str
) -> Array:
    """All distances from `x` to `y`. Unless the layout is `FULL`, `y` is `x` and one triangle is computed."""
    (n_x, n_columns), n_y, width = x.shape, y.shape[0], _TILE_ROW_BYTES // x.itemsize
    out = backend.empty(count_pairs(n_x) if layout == CONDENSED else (n_x, n_y), x.dtype)
    columns = transposed(backend, y, width)
    backend.launch(
        _distances, (count_tiles(n_x, _TILE_HEIGHT) * count_tiles(n_y, width),),
        out, x, columns, backend.full(1, unit, x.dtype),
        n_x, n_y, columns.shape[1], n_columns, float(metric.p),
        LAYOUT=layout, HEIGHT=_TILE_HEIGHT, WIDTH=width, **metric_constants(metric), num_warps=4,
    )  # fmt: skip
    return out
