"""Search and update a matrix of cluster distances in place."""

import triton
import triton.language as tl

from xpcluster._primitives.formulas import Formula
from xpcluster._primitives.records import Nearest, Pairs
from xpcluster._typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles
from xpcluster_cupy.kernels.launching import Grid, Launcher, count_tiles, kernel
from xpcluster_cupy.kernels.ranking import own_share, search_in_shares, store_share

_SEARCH_TILE = (4, 512)
_UPDATE_TILE = (8, 128)
_CROSSING_TILE = 16


@kernel()
def _row_minima(
    found: tl.tuple, matrix: tl.tensor, rows: tl.tensor, groups: tl.tensor,
    n_rows: tl.tensor, n_slots: tl.tensor, share_size: tl.tensor, HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    places = tl.program_id(0) * HEIGHT + tl.arange(0, HEIGHT)
    present = places[:, None] < n_rows
    own = tl.load(rows + places[:, None], present, 0).to(tl.int64)
    own_groups = tl.load(groups + own)
    # Each lane keeps its own lowest, and lanes meet only once, after the loop.
    lowest = tl.full((HEIGHT, WIDTH), float("inf"), matrix.dtype.element_ty)
    lowest_at = tl.full((HEIGHT, WIDTH), 0, tl.int32)
    first, last = own_share(share_size, n_slots)
    for start in range(first, last, WIDTH):
        columns = start + tl.arange(0, WIDTH)[None, :]
        other_groups = tl.load(groups + columns, columns < last, -1)
        allowed = present & (other_groups >= 0) & (other_groups != own_groups)
        values = tl.load(matrix + own * n_slots + columns, allowed, float("inf"))
        lower = values < lowest
        lowest, lowest_at = tl.where(lower, values, lowest), tl.where(lower, columns, lowest_at)
    best = tl.min(lowest, 1)
    index = tl.min(tl.where(lowest == best[:, None], lowest_at, n_slots), 1)
    store_share(found, places, n_rows, index, best, best)


def row_minima(backend: Launcher, matrix: Array, rows: Array, groups: Array) -> tuple[Array, Array]:
    shape = (rows.shape[0], matrix.shape[1])

    def launch(grid: Grid, found: Nearest, share_size: int) -> None:
        height, width = _SEARCH_TILE
        backend.launch(
            _row_minima, grid, found, matrix, rows, groups, *shape, share_size, HEIGHT=height, WIDTH=width
        )

    return search_in_shares(backend, launch, shape, _SEARCH_TILE, matrix.dtype)[:2]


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
