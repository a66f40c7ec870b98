"""Float32 distances from a float64 product, for cards whose tensor cores have that type.

Differences take two instructions for each column of a pair. A product takes one, and its 29 spare bits
absorb the cancellation. Pairs too close even for that are measured from differences.
"""

import triton.language as tl

from xpcluster._primitives.formulas import SQUARES, DistanceFormula
from xpcluster._primitives.pairs import count_pairs
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles
from xpcluster_cupy.kernels.distances import CONDENSED, store_tile
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel
from xpcluster_cupy.kernels.sketches import load_strip

FEWEST_ROWS, FEWEST_COLUMNS = 512, 32
"""Below these, centering and writing cost more than the product saves."""

_HEIGHT, _WIDTH, _DEPTH = 128, 64, 16
# Consecutive programs go down a band of this many tiles, whose rows stay in the cache.
_BAND = 16
_SAMPLE = 32


@kernel()
def _median_row(
    origin: tl.tensor, x: tl.tensor, n_rows: tl.tensor, n_columns: tl.tensor,
    SAMPLE: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Of a sample. One outlier would drag a mean away from the data, and make every pair a close one."""
    columns, gap = tl.program_id(0) * DEPTH + tl.arange(0, DEPTH), (n_rows // SAMPLE).to(tl.int64) * n_columns
    inside = columns < n_columns
    values = tl.load(x + tl.arange(0, SAMPLE)[:, None] * gap + columns[None, :], inside[None, :], 0.0)
    ranks = tl.full((SAMPLE, DEPTH), 0, tl.int32)
    for row in range(SAMPLE):
        ranks += (tl.load(x + row * gap + columns, inside, 0.0)[None, :] <= values).to(tl.int32)
    tl.store(origin + columns, tl.min(tl.where(ranks > SAMPLE // 2, values, float("inf")), 0), inside)


@kernel("wide", "x", "n_columns")
def _center_rows(
    wide: tl.tensor, norms: tl.tensor, x: tl.tensor, origin: tl.tensor, n_rows: tl.tensor,
    n_columns: tl.tensor, ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    squares = tl.full((ROWS, DEPTH), 0.0, tl.float64)
    for start in range(0, n_columns, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        places, present = (
            rows[:, None] * n_columns + columns,
            (rows[:, None] < n_rows) & (columns < n_columns),
        )
        centered = tl.load(x + places, present, 0.0) - tl.load(origin + columns, columns < n_columns, 0.0)
        tl.store(wide + places, centered, present)
        squares += centered * centered
    tl.store(norms + rows, tl.sum(squares, 1), rows < n_rows)


@kernel("left", "right", "n_columns")
def _distances_by_product(
    out: tl.tensor, x: tl.tensor, left: tl.tensor, left_norms: tl.tensor,
    y: tl.tensor, right: tl.tensor, right_norms: tl.tensor, unit: tl.tensor,
    n_x: tl.tensor, n_y: tl.tensor, n_columns: tl.tensor, band: tl.tensor, close: tl.tensor,
    LAYOUT: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
    FINISH: tl.constexpr,
) -> None:  # fmt: skip
    top, side = (tl.program_id(1) * band + tl.program_id(0) % band) * HEIGHT, tl.program_id(0) // band * WIDTH
    if (top < n_x) & ((top < side + WIDTH) | (LAYOUT == "full")):
        rows, columns = top + tl.arange(0, HEIGHT), side + tl.arange(0, WIDTH)
        i, j = tl.minimum(rows, n_x - 1), tl.minimum(columns, n_y - 1)
        products = tl.full((HEIGHT, WIDTH), 0.0, tl.float64)
        for start in range(0, n_columns, DEPTH):
            a, b = load_strip(left, i, start, n_columns, DEPTH), load_strip(right, j, start, n_columns, DEPTH)
            products = tl.dot(a, tl.trans(b), products, out_dtype=tl.float64)
        norms = tl.load(left_norms + i)[:, None] + tl.load(right_norms + j)[None, :]
        wide = norms - 2.0 * products
        squares = tl.where(wide > close * norms, wide.to(tl.float32), -1.0)
        if tl.min(tl.min(squares, 1), 0) < 0:
            exact = tl.full((HEIGHT, WIDTH), 0.0, tl.float32)
            for column in range(n_columns):
                mine = tl.load(x + i.to(tl.int64)[:, None] * n_columns + column)
                gaps = mine - tl.load(y + j.to(tl.int64)[None, :] * n_columns + column)
                exact += gaps * gaps
            squares = tl.where(squares < 0, exact, squares)
        store_tile(out, FINISH(squares, 0.0, 0.0, tl.load(unit)), rows, columns, n_x, n_y, LAYOUT)


def suits(backend: Launcher, x: Array, y: Array, metric: DistanceFormula) -> bool:
    large = min(x.shape[0], y.shape[0]) >= FEWEST_ROWS and x.shape[1] >= FEWEST_COLUMNS
    return (
        large
        and backend.fast_float64
        and x.itemsize == 4
        and metric.fold == SQUARES.fold
        and not metric.guide
    )


def distances(
    backend: Launcher, x: Array, y: Array, metric: DistanceFormula, unit: Array | float, layout: str
) -> Array:
    """As `distances.distances`."""
    (n_x, n_columns), n_y = x.shape, y.shape[0]
    origin = backend.empty(n_columns, backend.wide)
    backend.launch(
        _median_row,
        (count_tiles(n_columns, _DEPTH),),
        origin,
        y,
        n_y,
        n_columns,
        SAMPLE=_SAMPLE,
        DEPTH=_DEPTH,
    )

    def centered(rows: Array) -> tuple[Array, Array, Array]:
        wide, norms = backend.empty(rows.shape, backend.wide), backend.empty(len(rows), backend.wide)
        backend.launch(
            _center_rows,
            (count_tiles(len(rows), 16),),
            wide,
            norms,
            rows,
            origin,
            *rows.shape,
            ROWS=16,
            DEPTH=64,
        )
        return rows, wide, norms

    left = centered(x)
    # A square errs by under (d + 8) 2^-52 of the norms. It is kept if that is within 2^-24 of itself.
    close = (n_columns + 8) * 2.0**-28
    out = backend.empty(count_pairs(n_x) if layout == CONDENSED else (n_x, n_y), x.dtype)
    band = min(max(_BAND, count_tiles(n_x, _HEIGHT * 2**15)), count_tiles(n_x, _HEIGHT))
    backend.launch(
        _distances_by_product, (band * count_tiles(n_y, _WIDTH), count_tiles(n_x, band * _HEIGHT)),
        out, *left, *(left if y is x else centered(y)), backend.full(1, unit, x.dtype),
        n_x, n_y, n_columns, band, close, LAYOUT=layout, HEIGHT=_HEIGHT, WIDTH=_WIDTH, DEPTH=_DEPTH,
        FINISH=on_tiles(metric.finish), num_warps=8, num_stages=3, maxnreg=128,
    )  # fmt: skip
    return out
