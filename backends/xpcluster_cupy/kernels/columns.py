"""Passes down the columns. Rows are standardised as they are read, so no centered copy is made."""

import triton
import triton.language as tl

from xpcluster._primitives.control import blocks
from xpcluster._primitives.records import Standardizer
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels import arithmetic
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth

_TILE = 2048
_PRODUCT_ROWS = 16


def by_column(backend: Launcher, by: Standardizer, n_columns: int) -> tuple[Array | None, ...]:
    """A scale may be one number for all columns."""
    return tuple(None if part is None else backend.xp.broadcast_to(part, (n_columns,)) for part in by)


@triton.jit
def load_standardized(
    x: tl.tensor, center: tl.tensor, remainder: tl.tensor, scale: tl.tensor,
    rows: tl.tensor, columns: tl.tensor, last_row: tl.tensor, n_columns: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """`rows` and `columns` broadcast. Entries outside the array are 0."""
    inside = columns < n_columns
    present = inside & (rows < last_row)
    values = tl.load(x + rows.to(tl.int64) * n_columns + columns, present, 0.0)
    if center is not None:
        values = (values - tl.load(center + columns, inside, 0.0)) - tl.load(remainder + columns, inside, 0.0)
    if scale is not None:
        values = arithmetic.divide(values, tl.load(scale + columns, inside, 1.0))
    return tl.where(present, values, 0.0)


@kernel("x")
def _largest_magnitude(out: tl.tensor, x: tl.tensor, size: tl.int64, TILE: tl.constexpr) -> None:
    largest = tl.full((TILE,), 0.0, x.dtype.element_ty)
    for tile in range(tl.program_id(0), ((size + (TILE - 1)) // TILE).to(tl.int32), tl.num_programs(0)):
        places = tl.cast(tile, tl.int64) * TILE + tl.arange(0, TILE)
        values = tl.abs(tl.load(x + places, places < size, 0.0))
        largest = tl.maximum(largest, tl.where(values == values, values, float("inf")))
    tl.store(out + tl.program_id(0), tl.max(largest, 0))


def largest_magnitude(backend: Launcher, x: Array) -> Array:
    out = backend.empty(min(backend.shares_to_fill(1), count_tiles(x.size, _TILE)), x.dtype)
    backend.launch(_largest_magnitude, out.shape, out, x.T if x.flags.f_contiguous else x, x.size, TILE=_TILE)
    return backend.xp.max(out)


@kernel("x", "n_columns")
def _fold_columns(
    out: tl.tensor, x: tl.tensor, center: tl.tensor, remainder: tl.tensor, scale: tl.tensor,
    n_rows: tl.tensor, n_columns: tl.tensor, FOLD: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """One share of the rows, in one strip of columns. A range takes two rows of `out`."""
    share, columns = tl.program_id(1).to(tl.int64), tl.program_id(0) * DEPTH + tl.arange(0, DEPTH)
    inside = columns < n_columns
    total = tl.full((ROWS, DEPTH), 0.0, tl.float64)
    lowest = tl.full((ROWS, DEPTH), float("inf"), x.dtype.element_ty)
    highest = -lowest
    for start in range(tl.program_id(1) * ROWS, n_rows, tl.num_programs(1) * ROWS):
        rows = start + tl.arange(0, ROWS)[:, None]
        if FOLD == "squares":
            values = load_standardized(x, center, remainder, scale, rows, columns[None, :], n_rows, n_columns)
            total += (values * values).to(tl.float64)
        else:
            values = load_standardized(x, None, None, None, rows, columns[None, :], n_rows, n_columns)
        if FOLD == "sums":
            origin = tl.load(center + columns, inside, 0.0).to(tl.float64)
            total += tl.where(rows < n_rows, values.to(tl.float64) - origin[None, :], 0.0)
        if FOLD == "range":
            lowest = tl.where((rows < n_rows) & (values < lowest), values, lowest)
            highest = tl.where((rows < n_rows) & (values > highest), values, highest)
    if FOLD == "range":
        tl.store(out + 2 * share * n_columns + columns, tl.min(lowest, 0), inside)
        tl.store(out + (2 * share + 1) * n_columns + columns, tl.max(highest, 0), inside)
    else:
        tl.store(out + share * n_columns + columns, tl.sum(total, 0), inside)


def fold(backend: Launcher, x: Array, by: Standardizer, how: str) -> Array:
    """The "range", the wide "squares", or the wide "sums" about ``by.center``."""
    xp, (n_rows, n_columns), depth = backend.xp, x.shape, tile_depth(x.shape[1], 128)
    n_strips, tile_rows = count_tiles(n_columns, depth), _TILE // depth
    n_shares = min(backend.shares_to_fill(n_strips), count_tiles(n_rows, tile_rows))
    ranged = how == "range"
    out = backend.empty((n_shares * (1 + ranged), n_columns), x.dtype if ranged else backend.wide)
    backend.launch(
        _fold_columns, (n_strips, n_shares), out, x, *by_column(backend, by, n_columns), n_rows, n_columns,
        FOLD=how, ROWS=tile_rows, DEPTH=depth,
    )  # fmt: skip
    return xp.stack([xp.min(out, axis=0), xp.max(out, axis=0)]) if ranged else xp.sum(out, axis=0)


@kernel("x", "n_columns")
def _column_products(
    out: tl.tensor, x: tl.tensor, center: tl.tensor, remainder: tl.tensor, scale: tl.tensor,
    first_row: tl.tensor, last_row: tl.tensor, n_columns: tl.tensor, TILE: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """One tile on or above the diagonal, from one share of the rows."""
    n_tiles = (n_columns + (TILE - 1)) // TILE
    top, left = tl.program_id(0) // n_tiles * TILE, tl.program_id(0) % n_tiles * TILE
    if top <= left:
        i, j = top + tl.arange(0, TILE)[:, None], left + tl.arange(0, TILE)[None, :]
        total = tl.full((TILE, TILE), 0.0, tl.float32)
        for start in range(first_row + tl.program_id(1) * ROWS, last_row, tl.num_programs(1) * ROWS):
            rows = start + tl.arange(0, ROWS)
            a = load_standardized(x, center, remainder, scale, rows[None, :], i, last_row, n_columns)
            b = load_standardized(x, center, remainder, scale, rows[:, None], j, last_row, n_columns)
            # Three TF32 products carry float32's digits. Triton adds their sum outside the tensor cores,
            # which would truncate a running total.
            total = tl.dot(a, b, total, input_precision="tf32x3")
        first = tl.program_id(1).to(tl.int64) * n_columns
        tl.store(out + (first + i) * n_columns + j, total, (i <= j) & (j < n_columns))
        tl.store(out + (first + j) * n_columns + i, total, (i < j) & (j < n_columns))


def products(backend: Launcher, x: Array, by: Standardizer) -> Array:
    """For float32. No share is longer than `longest_sum`, and their products together fit the budget."""
    (n_rows, n_columns), tile = x.shape, tile_depth(x.shape[1], 128)
    n_tiles, parts = count_tiles(n_columns, tile), by_column(backend, by, n_columns)
    wanted = max(backend.shares_to_fill(n_tiles**2), count_tiles(n_rows, backend.longest_sum))
    n_shares = min(
        wanted, backend.block_rows(n_columns**2 / 2, wanted), count_tiles(n_rows, _PRODUCT_ROWS), 2**15
    )
    out, total = backend.empty((n_shares, n_columns, n_columns), x.dtype), 0
    for rows in blocks(n_rows, n_shares * backend.longest_sum):
        backend.launch(
            _column_products, (n_tiles**2, n_shares), out, x, *parts, rows.start, rows.stop, n_columns,
            TILE=tile, ROWS=_PRODUCT_ROWS, num_warps=8 if tile == 128 else 4, num_stages=2,
        )  # fmt: skip
        total = total + backend.xp.sum(out, axis=0, dtype=backend.wide)
    return total


@kernel("x", "axes", "n_columns")
def _project(
    scores: tl.tensor, lengths: tl.tensor, x: tl.tensor, center: tl.tensor, remainder: tl.tensor,
    scale: tl.tensor, axes: tl.tensor, gains: tl.tensor, n_rows: tl.tensor, n_columns: tl.tensor,
    n_axes: tl.tensor, ROWS: tl.constexpr, AXES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    # Consecutive programs share their rows in the cache.
    n_across = (n_axes + (AXES - 1)) // AXES
    rows = (tl.program_id(0) // n_across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    numbers = tl.program_id(0) % n_across * AXES + tl.arange(0, AXES)[None, :]
    total, squares = tl.full((ROWS, AXES), 0.0, tl.float32), tl.full((ROWS, DEPTH), 0.0, tl.float32)
    for start in range(0, n_columns, DEPTH):
        columns = start + tl.arange(0, DEPTH)
        a = load_standardized(x, center, remainder, scale, rows[:, None], columns[None, :], n_rows, n_columns)
        b = load_standardized(axes, None, None, None, numbers, columns[:, None], n_axes, n_columns)
        total = tl.dot(a, b, total, input_precision="tf32x3")
        squares += a * a
    if gains is not None:
        total *= tl.load(gains + numbers, numbers < n_axes, 0.0)
    tl.store(scores + rows[:, None] * n_axes + numbers, total, (rows[:, None] < n_rows) & (numbers < n_axes))
    if tl.program_id(0) % n_across == 0:
        tl.store(lengths + rows, arithmetic.sqrt(tl.sum(squares, 1)), rows < n_rows)


def project(
    backend: Launcher, x: Array, by: Standardizer, axes: Array, gains: Array | None
) -> tuple[Array, Array]:
    """For float32."""
    (n_rows, n_columns), n_axes, tile = x.shape, axes.shape[0], tile_depth(axes.shape[0], 64)
    found = backend.empty((n_rows, n_axes), x.dtype), backend.empty(n_rows, x.dtype)
    backend.launch(
        _project, (count_tiles(n_rows, 64) * count_tiles(n_axes, tile),),
        *found, x, *by_column(backend, by, n_columns), axes, gains, n_rows, n_columns, n_axes,
        ROWS=64, AXES=tile, DEPTH=32, num_stages=2,
    )  # fmt: skip
    return found
