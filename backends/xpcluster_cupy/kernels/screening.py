"""The screen: a float16 product on tensor cores that lists the best candidates and never writes the matrix.

Candidates are dealt to lanes, and lanes are compared only after the loop. If two of a query's best fall in
one lane, the second is not listed and lowers the bound instead.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from xpcluster._primitives.formulas import cluster_score
from xpcluster._primitives.records import Points, Shortlist
from xpcluster._typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.ranking import load_terms, own_share, plan_shares, terms_of
from xpcluster_cupy.kernels.sketches import load_strip, products_of

# With these a program stays within the 99 KiB of shared memory that sm_86 and sm_89 allow.
_TILE = (128, 64)
_MOST_RESIDENT_COLUMNS = 128
_DEPTH = 64
_STAGES = 3
_JOIN_TILE = (4, 256)


class _Lists(NamedTuple):
    index: Array  # type: ignore[assignment]
    score: Array
    beyond: Array


def screen_error(n_columns: int) -> tuple[float, float]:
    """`Backend.screen_error` for `screen`.

    Let D be the distance of two points, S that of their sketches p and q, and N = |p|^2 + |q|^2.

    Rounding to float16 moves a point by at most u = 2^-11 of its sketch's length. So D >= S - e, where
    e^2 <= 2 u^2 N. A further 1/16 of that covers the centering in the input's type and, with the absolute
    slack of `search.shortlist`, subnormal coordinates. As 2 e S <= t S^2 + e^2 / t for any t in (0, 1),
    D^2 >= (1 - t) (S^2 - e^2 / t). The t below is the best where S^2 = N / 8.

    Products of float16 numbers are exact in float32, but tensor cores truncate as they align and add them.
    Allow two whole float32 ulps of the sum of magnitudes for each column: 2 d eps N for 2 p.q, and as
    much for the norms. The additions that follow take under 16 eps N, and the rough quotient 8 eps.
    """
    u, t, eps = 2.0**-11, 2.0**-9, float(np.finfo(np.float32).eps)
    return 2 * u * u * (1 + 1 / 16) / t + (4 * n_columns + 16) * eps, t + 8 * eps


@triton.jit
def _no_lanes(QUERIES: tl.constexpr, LANES: tl.constexpr) -> tl.tuple:
    lowest = tl.full((QUERIES, LANES), float("inf"), tl.float32)
    return lowest, tl.full((QUERIES, LANES), 0, tl.int32), lowest


@triton.jit
def _take_in(
    lowest: tl.tensor, tags: tl.tensor, beyond: tl.tensor, scores: tl.tensor, tag: tl.tensor
) -> tl.tuple:
    """Each lane keeps its lowest score and the `tag` of that. `beyond` is the lowest that it let go."""
    beyond = tl.minimum(beyond, tl.maximum(lowest, scores))
    return tl.minimum(lowest, scores), tl.where(scores < lowest, tag, tags), beyond


@triton.jit
def _store_lists(
    found: tl.tuple, slots: tl.tensor, present: tl.tensor, lowest: tl.tensor, index: tl.tensor,
    beyond: tl.tensor, count: tl.tensor,
) -> None:  # fmt: skip
    """List the `count` lowest lanes of each query. A lane that took nothing lists candidate 0."""
    lanes, slots = tl.arange(0, lowest.shape[1])[None, :], slots.to(tl.int64)
    for place in range(count):
        best = tl.min(lowest, 1)
        chosen = lanes == tl.min(tl.where(lowest == best[:, None], lanes, lowest.shape[1]), 1)[:, None]
        listed = tl.max(tl.where(chosen & (lowest < float("inf")), index, 0), 1)
        tl.store(found.index + slots * count + place, listed, present)
        tl.store(found.score + slots * count + place, best, present)
        lowest = tl.where(chosen, float("inf"), lowest)
    tl.store(found.beyond + slots, tl.min(tl.minimum(beyond, lowest), 1), present)


@kernel()
def _pack_terms(
    packed: tl.tensor, norms: tl.tensor, terms: tl.tuple, n_candidates: tl.tensor, CANDIDATES: tl.constexpr
) -> None:
    """Three full, aligned rows for each tile, so that the screen's loop reads them with no mask."""
    lanes = tl.arange(0, CANDIDATES)
    others, tile = tl.program_id(0) * CANDIDATES + lanes, packed + tl.program_id(0) * (3 * CANDIDATES) + lanes
    spreads, dampings, groups = load_terms(terms, others, others < n_candidates)
    spreads += tl.load(norms + others, others < n_candidates, 0.0)
    tl.store(tile, tl.where(groups < 0, float("inf"), spreads).to(tl.int32, bitcast=True))
    tl.store(tile + CANDIDATES, dampings.to(tl.int32, bitcast=True))
    tl.store(tile + 2 * CANDIDATES, groups)


@kernel("sketch", "candidate_sketch", "packed", "n_columns")
def _screen(
    found: tl.tuple, rows: tl.tensor, sketch: tl.tensor, norms: tl.tensor, terms: tl.tuple,
    candidate_sketch: tl.tensor, packed: tl.tensor,
    n_queries: tl.tensor, n_candidates: tl.tensor, share_size: tl.tensor, n_columns: tl.tensor,
    count: tl.tensor, QUERIES: tl.constexpr, CANDIDATES: tl.constexpr, DEPTH: tl.constexpr,
    RESIDENT: tl.constexpr, SCORE: tl.constexpr,
) -> None:  # fmt: skip
    places = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    present = places < n_queries
    own = tl.load(rows + places, present, 0)
    spread, damping, group = load_terms(terms, own[:, None], present[:, None])
    spread += tl.load(norms + own[:, None])
    if RESIDENT:
        whole = load_strip(sketch, own, 0, n_columns, DEPTH)
    lowest, starts, beyond = _no_lanes(QUERIES, CANDIDATES)
    first, last = own_share(share_size, n_candidates)
    for start in range(first, last, CANDIDATES):
        readable = tl.minimum(start + tl.arange(0, CANDIDATES), last - 1)
        if RESIDENT:
            products = tl.dot(whole, tl.trans(load_strip(candidate_sketch, readable, 0, n_columns, DEPTH)))
        else:
            products = products_of(sketch, own, candidate_sketch, readable, n_columns, DEPTH)
        tile = (
            packed
            + tl.cast(start // CANDIDATES, tl.int64) * (3 * CANDIDATES)
            + tl.arange(0, CANDIDATES)[None, :]
        )
        spreads = spread + tl.load(tile).to(tl.float32, bitcast=True)
        dampings = damping + tl.load(tile + CANDIDATES).to(tl.float32, bitcast=True)
        scores = SCORE(-2.0 * products, spreads, dampings)
        scores = tl.where(group == tl.load(tile + 2 * CANDIDATES), float("inf"), scores)
        lowest, starts, beyond = _take_in(lowest, starts, beyond, scores, start)
    index = starts + tl.arange(0, CANDIDATES)[None, :]
    _store_lists(found, places * tl.num_programs(1) + tl.program_id(1), present, lowest, index, beyond, count)


@kernel()
def _join_lists(
    found: tl.tuple, shares: tl.tuple, n_queries: tl.tensor, n_shares: tl.tensor, count: tl.tensor,
    QUERIES: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    places = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    present, own = places < n_queries, places.to(tl.int64)[:, None] * n_shares
    lowest, index, beyond = _no_lanes(QUERIES, LANES)
    for start in range(0, n_shares * count, LANES):
        entries = start + tl.arange(0, LANES)[None, :]
        wanted = present[:, None] & (entries < n_shares * count)
        scores = tl.load(shares.score + own * count + entries, wanted, float("inf"))
        listed = tl.load(shares.index + own * count + entries, wanted, 0).to(tl.int32)
        lowest, index, beyond = _take_in(lowest, index, beyond, scores, listed)
        bounds = tl.load(shares.beyond + own + entries // count, wanted, float("inf"))
        beyond = tl.minimum(beyond, bounds)
    _store_lists(found, places, present, lowest, index, beyond, count)


def screen(backend: Launcher, queries: Points, rows: Array, candidates: Points, count: int) -> Shortlist:
    (n_candidates, n_columns), n_queries = candidates.anchors.shape, rows.shape[0]
    # A short query is read once and kept, while the candidates stream past.
    resident = n_columns <= _MOST_RESIDENT_COLUMNS
    depth = tile_depth(n_columns, _MOST_RESIDENT_COLUMNS if resident else _DEPTH)
    grid, share_size = plan_shares(backend, (n_queries, n_candidates), _TILE)

    def room(n_lists: int) -> _Lists:
        index, score = (backend.empty((n_lists, count), kind) for kind in (backend.index, np.float32))
        return _Lists(index, score, backend.empty(n_lists, np.float32))

    packed = backend.empty((count_tiles(n_candidates, _TILE[1]), 3, _TILE[1]), np.int32)
    backend.launch(
        _pack_terms, packed.shape[:1], packed, candidates.norms, terms_of(candidates), n_candidates,
        CANDIDATES=_TILE[1],
    )  # fmt: skip
    found = shares = room(n_queries * grid[1])
    backend.launch(
        _screen, grid, shares, rows, queries.sketch, queries.norms, terms_of(queries),
        candidates.sketch, packed,
        n_queries, n_candidates, share_size, n_columns, count,
        QUERIES=_TILE[0], CANDIDATES=_TILE[1], DEPTH=depth, RESIDENT=resident,
        SCORE=on_tiles(cluster_score, rough_quotients=True),
        num_warps=8, num_stages=_STAGES, enable_reflect_ftz=True,
    )  # fmt: skip
    if grid[1] > 1:
        found = room(n_queries)
        backend.launch(
            _join_lists, (count_tiles(n_queries, _JOIN_TILE[0]),), found, shares, n_queries, grid[1], count,
            QUERIES=_JOIN_TILE[0], LANES=_JOIN_TILE[1],
        )  # fmt: skip
    return Shortlist(found.index, found.beyond)
