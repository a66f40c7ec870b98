"""Float16 sketches of rows and centers, made in one pass, and the error of a product of two."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from xpcluster._primitives import search
from xpcluster._primitives.points import SKETCH_REACH, plain_points
from xpcluster._primitives.records import Frame
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth

_TILE_ROWS = 32
_REACH = tl.constexpr(2 * SKETCH_REACH)


class Sketch(NamedTuple):
    """As in `Backend.sketch`, padded with zeros to whole steps of a tensor core."""

    values: Array
    norms: Array


@triton.jit
def sketch_rows(
    values: tl.tensor, norms: tl.tensor, x: tl.tensor, offsets: tl.tensor, frame: tl.tuple,
    rows: tl.tensor, present: tl.tensor, n_columns: tl.tensor, width: tl.tensor, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    factor, squares = tl.load(frame.factor), tl.full((rows.shape[0], DEPTH), 0.0, tl.float32)
    for start in range(0, width, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        places, wanted = rows[:, None] * n_columns + columns, present[:, None] & (columns < n_columns)
        centered = tl.load(x + places, wanted, 0.0) - tl.load(
            frame.origin + columns, columns < n_columns, 0.0
        )
        if offsets is not None:
            centered += tl.load(offsets + places, wanted, 0.0)
        sketch = tl.minimum(tl.maximum((centered * factor).to(tl.float32), -_REACH), _REACH).to(tl.float16)
        tl.store(values + rows[:, None] * width + columns, sketch, present[:, None] & (columns < width))
        squares += sketch.to(tl.float32) * sketch.to(tl.float32)
    tl.store(norms + rows, tl.sum(squares, 1), present)


@kernel("values", "x", "offsets", "n_columns", "width")
def _sketch(
    values: tl.tensor, norms: tl.tensor, x: tl.tensor, offsets: tl.tensor, frame: tl.tuple,
    n_rows: tl.tensor, n_columns: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    sketch_rows(values, norms, x, offsets, frame, rows, rows < n_rows, n_columns, width, DEPTH)


def frame_of(backend: Launcher, x: Array) -> Frame:
    """The frame of a sample of the rows and the corners of their box, which holds every row."""
    few = backend.xp.concat([x[:: max(x.shape[0] // 120, 1), :], backend.column_range(x)], axis=0)
    frame = search.sketched(backend, plain_points(backend, few, backend.arange(len(few))), 2**30)[1]
    assert frame is not None
    return frame


def of_rows(backend: Launcher, x: Array, frame: Frame, offsets: Array | None = None) -> Sketch:
    (n_rows, n_columns), width = x.shape, count_tiles(x.shape[1], 16) * 16
    sketch = Sketch(backend.empty((n_rows, width), np.float16), backend.empty(n_rows, np.float32))
    backend.launch(
        _sketch, (count_tiles(n_rows, _TILE_ROWS),), *sketch, x, offsets, frame, n_rows, n_columns, width,
        ROWS=_TILE_ROWS, DEPTH=tile_depth(n_columns, 64),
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
