"""Read, search and update a matrix of cluster distances in place."""

import triton
import triton.language as tl

from xpcluster._primitives.formulas import Formula
from xpcluster._primitives.records import Neighbours, Pairs
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel
from xpcluster_cupy.kernels.ranking import first_lowest, keep_lowest

_SEARCH_TILE = (4, 1024)
_COPY_WIDTH = 1024
_UPDATE_TILE = (8, 128)
_CROSSING_TILE = 16


@kernel()
def _copy_entries(
    out: tl.tensor, matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, n_slots: tl.tensor,
    width: tl.tensor, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """With no `columns` it takes whole rows, as `Backend.matrix_rows` does."""
    row = tl.load(rows + tl.program_id(0)).to(tl.int64)
    for start in range(tl.program_id(1) * WIDTH, width, tl.num_programs(1) * WIDTH):
        places = start + tl.arange(0, WIDTH)
        inside = places < width
        if columns is None:
            values = tl.load(matrix + row * n_slots + places, inside)
            values = tl.where((places == row) | (values < 0), 0.0, values)
        else:
            values = tl.load(matrix + row * n_slots + tl.load(columns + places, inside, 0), inside)
        tl.store(out + tl.program_id(0).to(tl.int64) * width + places, values, inside)


def copy_entries(backend: Launcher, matrix: Array, rows: Array, columns: Array | None) -> Array:
    n_rows, width = rows.shape[0], matrix.shape[1] if columns is None else columns.shape[0]
    out = backend.empty((n_rows, width), matrix.dtype)
    grid = (n_rows, min(count_tiles(width, _COPY_WIDTH), backend.shares_to_fill(n_rows)))
    backend.launch(_copy_entries, grid, out, matrix, rows, columns, matrix.shape[1], width, WIDTH=_COPY_WIDTH)
    return out


@kernel()
def _search_matrix(
    near: tl.tuple, matrix: tl.tensor, groups: tl.tensor, n_slots: tl.tensor,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0) * HEIGHT + tl.arange(0, HEIGHT)
    stale = tl.load(near.stale + rows, rows < n_slots, 0) != 0
    if tl.max(stale.to(tl.int32), 0) > 0:
        own_groups = tl.load(groups + rows, stale, 0).to(tl.int32)[:, None]
        starts = matrix + rows.to(tl.int64)[:, None] * n_slots
        lowest = tl.full((HEIGHT, WIDTH), float("inf"), matrix.dtype.element_ty)
        lowest_at = tl.full((HEIGHT, WIDTH), 0, tl.int32)
        for start in range(0, n_slots, WIDTH):
            columns = start + tl.arange(0, WIDTH)[None, :]
            # Neither load waits for the other.
            values = tl.load(starts + columns, stale[:, None] & (columns < n_slots), float("inf"))
            other_groups = tl.load(groups + columns, columns < n_slots, -1).to(tl.int32)
            values = tl.where((other_groups < 0) | (other_groups == own_groups), float("inf"), values)
            lowest, lowest_at = keep_lowest(lowest, lowest_at, values, columns)
        index, best = first_lowest(lowest, lowest_at, 1)
        tl.debug_barrier()  # All lanes have read which rows are stale.
        tl.store(near.index + rows, index, stale)
        tl.store(near.distance + rows, best, stale)
        tl.store(near.stale + rows, False, stale)


def search_matrix(backend: Launcher, matrix: Array, groups: Array, near: Neighbours) -> None:
    (height, width), n_slots = _SEARCH_TILE, matrix.shape[0]
    backend.launch(
        _search_matrix, (count_tiles(n_slots, height),), near, matrix, groups, n_slots,
        HEIGHT=height, WIDTH=width, num_warps=8,
    )  # fmt: skip


@triton.jit
def _load_merges(merges: tl.tuple, sizes: tl.tensor, numbers: tl.tensor, n_merges: tl.tensor) -> tl.tuple:
    """The two slots, the height and the two sizes. Numbers past the end read the last merge."""
    readable = tl.minimum(numbers, n_merges - 1)
    keep, gone = tl.load(merges.keep + readable).to(tl.int64), tl.load(merges.gone + readable).to(tl.int64)
    return keep, gone, tl.load(merges.heights + readable), tl.load(sizes + keep), tl.load(sizes + gone)


@kernel()
def _update_rows(
    matrix: tl.tensor, sizes: tl.tensor, merges: tl.tuple, n_merges: tl.tensor, n_slots: tl.tensor,
    beta: tl.float64, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, FORMULA: tl.constexpr,
) -> None:  # fmt: skip
    numbers = tl.program_id(0) * HEIGHT + tl.arange(0, HEIGHT)[:, None]
    columns = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)[None, :]
    keep, gone, height, na, nb = _load_merges(merges, sizes, numbers, n_merges)
    n = tl.load(sizes + columns, columns < n_slots, 0.0)
    live = (numbers < n_merges) & (n > 0)
    da = tl.load(matrix + keep * n_slots + columns, live, 0.0)
    db = tl.load(matrix + gone * n_slots + columns, live, 0.0)
    merged = FORMULA(da, db, height, na, nb, n, tl.full((), beta, da.dtype))
    tl.store(matrix + keep * n_slots + columns, merged, live)


@triton.jit
def _to_merged(
    matrix: tl.tensor, n_slots: tl.tensor, done: tl.tuple, due: tl.tuple, wanted: tl.tensor, beta: tl.tensor,
    FORMULA: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """From the merges `done`, whose rows are updated, to the merges `due`, whose columns are not."""
    da = tl.load(matrix + done[0] * n_slots + due[0], wanted, 0.0)
    db = tl.load(matrix + done[0] * n_slots + due[1], wanted, 0.0)
    return FORMULA(da, db, due[2], due[3], due[4], done[3] + done[4], tl.full((), beta, da.dtype))


@kernel()
def _update_crossings(
    matrix: tl.tensor, sizes: tl.tensor, merges: tl.tuple, n_merges: tl.tensor, n_slots: tl.tensor,
    beta: tl.float64, TILE: tl.constexpr, FORMULA: tl.constexpr,
) -> None:  # fmt: skip
    if tl.program_id(0) <= tl.program_id(1):
        i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
        j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
        first, second = _load_merges(merges, sizes, i, n_merges), _load_merges(merges, sizes, j, n_merges)
        # One lane reads and writes both entries of a crossing, so no other lane sees them half done.
        wanted = (i < j) & (j < n_merges)
        one_way = _to_merged(matrix, n_slots, first, second, wanted, beta, FORMULA)
        merged = tl.maximum(one_way, _to_merged(matrix, n_slots, second, first, wanted, beta, FORMULA))
        tl.store(matrix + first[0] * n_slots + second[0], merged, wanted)
        tl.store(matrix + second[0] * n_slots + first[0], merged, wanted)


@kernel()
def _mirror_rows(
    matrix: tl.tensor, sizes: tl.tensor, rows: tl.tensor, n_rows: tl.tensor, n_slots: tl.tensor,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    numbers = tl.program_id(0) * HEIGHT + tl.arange(0, HEIGHT)[:, None]
    columns = (tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)[None, :]).to(tl.int64)
    own = tl.load(rows + numbers, numbers < n_rows, 0).to(tl.int64)
    live = (numbers < n_rows) & (tl.load(sizes + columns, columns < n_slots, 0.0) > 0)
    # Programs meet only at the crossings, where they write what is there already.
    tl.store(matrix + columns * n_slots + own, tl.load(matrix + own * n_slots + columns, live), live)


def merge_rows(
    backend: Launcher, matrix: Array, sizes: Array, merges: Pairs, formula: Formula, beta: float
) -> Array:
    matrix, n_merges, n_slots = backend.xp.ascontiguousarray(matrix), merges.keep.shape[0], matrix.shape[0]
    (height, width), update = _UPDATE_TILE, on_tiles(formula)
    grid = (count_tiles(n_merges, height), count_tiles(n_slots, width))
    arguments = (matrix, sizes, merges, n_merges, n_slots, float(beta))
    backend.launch(_update_rows, grid, *arguments, HEIGHT=height, WIDTH=width, FORMULA=update)
    if n_merges > 1:
        side = count_tiles(n_merges, _CROSSING_TILE)
        backend.launch(_update_crossings, (side, side), *arguments, TILE=_CROSSING_TILE, FORMULA=update)
    backend.launch(
        _mirror_rows, grid, matrix, sizes, merges.keep, n_merges, n_slots, HEIGHT=height, WIDTH=width
    )
    return matrix
