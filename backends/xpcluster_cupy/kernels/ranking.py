"""What the searches share: scores, the lowest so far, and the split of candidates into shares.

A search runs one program for each tile of queries and each share of the candidates, so that a few queries
still fill the card. Only the device knows how many queries there are, so each program works the split out.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from xpcluster._primitives.records import Points
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.listing import NOBODY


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
def keep_lowest(lowest: tl.tensor, lowest_at: tl.tensor, values: tl.tensor, places: tl.tensor) -> tl.tuple:
    """Each lane keeps its first lowest value and its place. Lanes meet only once, in `first_lowest`."""
    lower = values < lowest
    return tl.where(lower, values, lowest), tl.where(lower, places, lowest_at)


@triton.jit
def first_lowest(values: tl.tensor, places: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    """The lowest place of the lowest value, and that value."""
    best = tl.min(values, AXIS)
    if len(values.shape) == 1:  # noqa: SIM108  Triton would compile both sides of an expression.
        tied = values == best
    else:
        tied = values == tl.expand_dims(best, AXIS)
    return tl.min(tl.where(tied, places, NOBODY), AXIS), best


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
def split_search(
    n_queries: tl.tensor, n_candidates: tl.tensor, n_programs: tl.tensor, QUERIES: tl.constexpr,
    step: tl.tensor,
) -> tl.tuple:  # fmt: skip
    """The number of tiles, the number of shares, and the size of a share, which is a multiple of `step`.

    Tiles times shares is under `n_programs` plus the number of tiles.
    """
    n_tiles = (n_queries + (QUERIES - 1)) // QUERIES
    wanted = (n_programs + n_tiles - 1) // tl.maximum(n_tiles, 1)
    share_size = (n_candidates + (wanted * step - 1)) // tl.maximum(wanted * step, 1) * step
    return n_tiles, (n_candidates + (share_size - 1)) // share_size, share_size
