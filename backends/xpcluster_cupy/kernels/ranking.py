"""What the searches share: scores, the best two so far, and the split of candidates into shares.

A search runs one program for each tile of queries and each share of the candidates, so that a few queries
still fill the card. Shares are joined in order, which gives ties to the lowest index.
"""

from collections.abc import Callable
from typing import NamedTuple

import triton
import triton.language as tl

from xpcluster._primitives.records import Nearest, Points
from xpcluster._typing import Array, DType
from xpcluster_cupy.kernels.launching import Grid, Launcher, count_tiles, kernel

_JOIN_TILE = 32


class Terms(NamedTuple):
    """The parts of `Points` that turn a distance into a score."""

    spread: Array
    damping: Array
    groups: Array


def terms_of(points: Points) -> Terms:
    return Terms(points.spread, points.damping, points.groups)


@triton.jit
def load_terms(terms: tl.tuple, rows: tl.tensor, present: tl.tensor) -> tl.tuple:
    """The spread, damping and group of `rows`. One that is not `present` is nobody's neighbour."""
    groups = tl.load(terms.groups + rows, present, other=-1).to(tl.int32)
    return tl.load(terms.spread + rows, present, 0.0), tl.load(terms.damping + rows, present, 1.0), groups


@triton.jit
def scores_of(distances: tl.tensor, query: tl.tuple, candidate: tl.tuple, SCORE: tl.constexpr) -> tl.tensor:
    scores = SCORE(distances, query[0] + candidate[0], query[1] + candidate[1])
    return tl.where((query[2] == candidate[2]) | (candidate[2] < 0), float("inf"), scores)


@triton.jit
def none_found(N_QUERIES: tl.constexpr, DTYPE: tl.constexpr) -> tl.tuple:
    far = tl.full((N_QUERIES,), float("inf"), DTYPE)
    return tl.full((N_QUERIES,), 0, tl.int32), far, far


@triton.jit
def keep_best_two(
    index: tl.tensor,
    best: tl.tensor,
    second: tl.tensor,
    scores: tl.tensor,
    start: tl.tensor,
    AXIS: tl.constexpr,
) -> tl.tuple:
    """Take in the `scores` of the candidates from `start` on, which lie along `AXIS`."""
    lowest, place = tl.min(scores, AXIS, return_indices=True, return_indices_tie_break_left=True)
    places = tl.expand_dims(tl.arange(0, scores.shape[AXIS]), 1 - AXIS)
    next_lowest = tl.min(tl.where(places == tl.expand_dims(place, AXIS), float("inf"), scores), AXIS)
    second = tl.minimum(tl.maximum(best, lowest), tl.minimum(second, next_lowest))
    return tl.where(lowest < best, start + place, index), tl.minimum(best, lowest), second


@triton.jit
def own_share(share_size: tl.tensor, n_candidates: tl.tensor) -> tl.tuple:
    start = tl.program_id(1) * share_size
    return start, start + tl.minimum(share_size, n_candidates - start)


@triton.jit
def store_share(
    found: tl.tuple,
    places: tl.tensor,
    n_queries: tl.tensor,
    index: tl.tensor,
    best: tl.tensor,
    second: tl.tensor,
) -> None:
    slots, present = tl.program_id(1) * n_queries + places, places < n_queries
    tl.store(found.index + slots, index, present)
    tl.store(found.score + slots, best, present)
    tl.store(found.runner_up + slots, second, present)


@kernel()
def _join_shares(
    found: tl.tuple, shares: tl.tuple, n_queries: tl.tensor, n_shares: tl.tensor, TILE: tl.constexpr
) -> None:
    places = tl.program_id(0) * TILE + tl.arange(0, TILE)
    winner, best, second = none_found(TILE, shares.score.dtype.element_ty)
    for start in range(0, n_shares, TILE):
        numbers = start + tl.arange(0, TILE)[:, None]
        slots, present = numbers * n_queries + places[None, :], (numbers < n_shares) & (places < n_queries)
        scores = tl.load(shares.score + slots, present, float("inf"))
        winner, best, second = keep_best_two(winner, best, second, scores, start, 0)
        second = tl.minimum(second, tl.min(tl.load(shares.runner_up + slots, present, float("inf")), 0))
    index = tl.load(shares.index + winner * n_queries + places, places < n_queries)
    store_share(found, places, n_queries, index, best, second)


def plan_shares(backend: Launcher, shape: tuple[int, int], tile: tuple[int, int]) -> tuple[Grid, int]:
    """The grid, and the candidates in one share. `shape` and `tile` count queries, then candidates."""
    n_tiles = count_tiles(shape[0], tile[0])
    share_size = count_tiles(shape[1], backend.shares_to_fill(n_tiles) * tile[1]) * tile[1]
    return (n_tiles, count_tiles(shape[1], share_size)), share_size


def search_in_shares(
    backend: Launcher,
    launch: Callable[[Grid, Nearest, int], None],
    shape: tuple[int, int],
    tile: tuple[int, int],
    dtype: DType,
) -> Nearest:
    """Run ``launch(grid, found, share_size)`` as `plan_shares` says, and join the shares."""
    grid, share_size = plan_shares(backend, shape, tile)
    n_queries, n_shares = shape[0], grid[1]

    def room(size: int) -> Nearest:
        return Nearest(*(backend.empty(size, kind) for kind in (backend.index, dtype, dtype)))

    shares = room(n_shares * n_queries)
    launch(grid, shares, share_size)
    if n_shares == 1:
        return shares
    found, grid = room(n_queries), (count_tiles(n_queries, _JOIN_TILE),)
    backend.launch(_join_shares, grid, found, shares, n_queries, n_shares, TILE=_JOIN_TILE)
    return found
