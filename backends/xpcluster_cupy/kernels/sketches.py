"""Float16 sketches of rows and centers, made in one pass, and the error of a product of two."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from xpcluster._primitives import search
from xpcluster._typing import Array
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth

_TILE_ROWS = 32


class Sketch(NamedTuple):
    """As in `search.make_sketch`, but padded with zeros to whole steps of a tensor core."""

    values: Array
    norms: Array


@kernel("values", "x", "n_columns", "width")
def _sketch(
    values: tl.tensor, norms: tl.tensor, x: tl.tensor, frame: tl.tuple,
    n_rows: tl.tensor, n_columns: tl.tensor, width: tl.tensor,
    columns_out: tl.tensor, stride: tl.tensor, drift: tl.tensor, before: tl.tensor,
    ROWS: tl.constexpr, DEPTH: tl.constexpr, REACH: tl.constexpr,
) -> None:  # fmt: skip
    """For centers it also gives their transpose, and their squared distances to those `before`."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    factor = tl.load(frame.factor)
    squares, moves = tl.full((ROWS, DEPTH), 0.0, tl.float32), tl.full((ROWS, DEPTH), 0.0, factor.dtype)
    for start in range(0, width, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        places, present = (
            rows[:, None] * n_columns + columns,
            (rows[:, None] < n_rows) & (columns < n_columns),
        )
        row = tl.load(x + places, present, 0.0)
        scaled = (row - tl.load(frame.origin + columns, columns < n_columns, 0.0)) * factor
        sketch = tl.minimum(tl.maximum(scaled.to(tl.float32), -REACH), REACH).to(tl.float16)
        tl.store(
            values + rows[:, None] * width + columns, sketch, (rows[:, None] < n_rows) & (columns < width)
        )
        squares += sketch.to(tl.float32) * sketch.to(tl.float32)
        if before is not None:
            tl.store(columns_out + columns.to(tl.int64) * stride + rows[:, None], row, present)
            gaps = row - tl.load(before + places, present, 0.0)
            moves += gaps * gaps
    tl.store(norms + rows, tl.sum(squares, 1), rows < n_rows)
    if before is not None:
        tl.store(drift + rows, tl.sum(moves, 1), rows < n_rows)


def frame_of(backend: Launcher, x: Array) -> search.Frame:
    """The frame of a sample of the rows and the corners of their box, which holds every row."""
    few = backend.xp.concat([x[:: max(x.shape[0] // 120, 1), :], backend.column_range(x)], axis=0)
    frame = search.sketched(backend, search.plain_points(backend, few, backend.arange(len(few))), 2**30)[1]
    assert frame is not None
    return frame._replace(factor=backend.xp.reshape(frame.factor, (1,)))


def of_rows(backend: Launcher, x: Array, frame: search.Frame) -> Sketch:
    width = count_tiles(x.shape[1], 16) * 16
    room = Sketch(backend.empty((x.shape[0], width), np.float16), backend.empty(x.shape[0], np.float32))
    return fill(backend, room, x, frame)


def fill(
    backend: Launcher, sketch: Sketch, x: Array, frame: search.Frame,
    columns: Array | None = None, drift: Array | None = None, before: Array | None = None,
) -> Sketch:  # fmt: skip
    backend.launch(
        _sketch, (count_tiles(x.shape[0], _TILE_ROWS),), *sketch, x, frame, *x.shape, sketch.values.shape[1],
        columns, 0 if columns is None else columns.shape[1], drift, before,
        ROWS=_TILE_ROWS, DEPTH=tile_depth(x.shape[1], 64), REACH=2 * search.SKETCH_REACH,
    )  # fmt: skip
    return sketch


def lowering(backend: Launcher, x: Array, more_error: float = 0.0) -> tuple[float, float, float]:
    """(keep, lost, share): ``(keep * (|p|^2 + |q|^2) - 2 p.q - lost) * share`` is below a squared distance.

    That is in the units of the sketches, and for the distance as differences give it. These are the terms
    of `search.shortlist`, with `more_error` added to the absolute one, and room for a float32 root.
    """
    n_columns = x.shape[1]
    absolute, relative = backend.screen_error(np.dtype(np.float16), n_columns)
    share = max(1 - relative - 2.0**-20 - 2 * search.rounding(backend, x.dtype, n_columns), 0.0)
    return 1 - absolute - more_error, 2 * search.underflow(backend, np.float16, n_columns), share


@triton.jit
def load_strip(
    values: tl.tensor, rows: tl.tensor, start: tl.tensor, width: tl.tensor, DEPTH: tl.constexpr
) -> tl.tensor:
    columns = start + tl.arange(0, DEPTH)[None, :]
    return tl.load(values + rows.to(tl.int64)[:, None] * width + columns, columns < width, 0.0)


@triton.jit
def products_of(
    left: tl.tensor, left_rows: tl.tensor, right: tl.tensor, right_rows: tl.tensor, width: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    products = tl.full((left_rows.shape[0], right_rows.shape[0]), 0.0, tl.float32)
    for start in range(0, width, DEPTH):
        a, b = (
            load_strip(left, left_rows, start, width, DEPTH),
            load_strip(right, right_rows, start, width, DEPTH),
        )
        products = tl.dot(a, tl.trans(b), products)
    return products


@triton.jit
def exact_squares(
    left: tl.tensor, left_rows: tl.tensor, right: tl.tensor, right_rows: tl.tensor, wanted: tl.tensor,
    n_columns: tl.tensor, DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Squared distances of paired rows, from differences. Only the `wanted` pairs are read."""
    total = tl.full((left_rows.shape[0], DEPTH), 0.0, left.dtype.element_ty)
    for start in range(0, n_columns, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        present = wanted[:, None] & (columns < n_columns)
        gaps = tl.load(left + left_rows.to(tl.int64)[:, None] * n_columns + columns, present, 0.0)
        gaps -= tl.load(right + right_rows.to(tl.int64)[:, None] * n_columns + columns, present, 0.0)
        total += gaps * gaps
    return tl.sum(total, 1)
