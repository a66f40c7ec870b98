"""The screen: a float16 product on tensor cores that lists the best candidates and never writes the matrix.

Candidates are dealt to lanes, and lanes are compared only after the loop. If two of a query's best fall in
one lane, the second is not listed and lowers the bound instead.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from xpcluster._primitives import search
from xpcluster._primitives.formulas import bound_in_row_units, cluster_score, lowered_spread
from xpcluster._primitives.records import Frame, Points, Shortlist
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.listing import RowList
from xpcluster_cupy.kernels.ranking import load_terms, split_search, terms_of
from xpcluster_cupy.kernels.sketches import load_strip, products_of

# With these a program stays within the 99 KiB of shared memory that sm_86 and sm_89 allow.
_TILE = (128, 64)
_MOST_RESIDENT_COLUMNS = 128
_DEPTH = 64
_STAGES = 3
_JOIN_TILE = (4, 128)
# Listing a share's best costs as much as several tiles do, and many shares make a long join.
_LEAST_SHARE, _MOST_SHARES = 2 * _TILE[1], _JOIN_TILE[1]

_rough_score = on_tiles(cluster_score, rough_quotients=True)
_lowered_spread, _bound_in_row_units = on_tiles(lowered_spread), on_tiles(bound_in_row_units)


class _ShareLists(NamedTuple):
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
    indices: tl.tensor, scores: tl.tensor, present: tl.tensor, lowest: tl.tensor, index: tl.tensor,
    beyond: tl.tensor, count: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """List the `count` lowest lanes of each query from these addresses on, and bound the other lanes.

    A lane that took nothing lists candidate 0.
    """
    lanes = tl.arange(0, lowest.shape[1])[None, :]
    for place in range(count):
        best = tl.min(lowest, 1)
        chosen = lanes == tl.min(tl.where(lowest == best[:, None], lanes, lowest.shape[1]), 1)[:, None]
        tl.store(indices + place, tl.max(tl.where(chosen & (lowest < float("inf")), index, 0), 1), present)
        if scores is not None:
            tl.store(scores + place, best, present)
        lowest = tl.where(chosen, float("inf"), lowest)
    return tl.min(tl.minimum(beyond, lowest), 1)


@triton.jit
def _packed_places(rows: tl.tensor, CANDIDATES: tl.constexpr) -> tl.tensor:
    return rows.to(tl.int64) // CANDIDATES * (3 * CANDIDATES) + rows % CANDIDATES


@kernel()
def _pack_terms(
    packed: tl.tensor, norms: tl.tensor, terms: tl.tuple, factor: tl.tensor, n_points: tl.tensor,
    absolute: tl.tensor, lost: tl.tensor, CANDIDATES: tl.constexpr,
) -> None:  # fmt: skip
    """Three full, aligned rows for each tile, so that the screen's loop reads them with no mask."""
    rows = tl.program_id(0) * CANDIDATES + tl.arange(0, CANDIDATES)
    spreads, dampings, groups = load_terms(terms, rows, rows < n_points)
    own_norms, tile = tl.load(norms + rows, rows < n_points, 0.0), packed + _packed_places(rows, CANDIDATES)
    if factor is not None:
        spreads = (spreads * tl.load(factor) * tl.load(factor)).to(tl.float32)
        spreads = _lowered_spread(spreads, own_norms, absolute, lost)
    spreads = tl.where(groups < 0, float("inf"), spreads.to(tl.float32) + own_norms)
    tl.store(tile, spreads.to(tl.int32, bitcast=True))
    tl.store(tile + CANDIDATES, dampings.to(tl.float32).to(tl.int32, bitcast=True))
    tl.store(tile + 2 * CANDIDATES, groups)


@kernel("sketch", "candidate_sketch", "candidate_packed", "width")
def _screen(
    shares: tl.tuple, listed: tl.tuple, sketch: tl.tensor, packed: tl.tensor,
    candidate_sketch: tl.tensor, candidate_packed: tl.tensor, width: tl.tensor,
    n_candidates: tl.tensor, n_programs: tl.tensor, share_step: tl.tensor, count: tl.tensor,
    QUERIES: tl.constexpr, CANDIDATES: tl.constexpr, DEPTH: tl.constexpr, RESIDENT: tl.constexpr,
) -> None:  # fmt: skip
    n_queries = tl.load(listed.length)
    n_tiles, n_shares, share_size = split_search(n_queries, n_candidates, n_programs, QUERIES, share_step)
    if tl.program_id(0) < n_tiles * n_shares:
        places = tl.program_id(0) % n_tiles * QUERIES + tl.arange(0, QUERIES)
        share, present = tl.program_id(0) // n_tiles, places < n_queries
        own = tl.load(listed.rows + places, present, 0)
        own_terms = packed + _packed_places(own, CANDIDATES)[:, None]
        spread = tl.load(own_terms).to(tl.float32, bitcast=True)
        damping = tl.load(own_terms + CANDIDATES).to(tl.float32, bitcast=True)
        group = tl.load(own_terms + 2 * CANDIDATES)
        if RESIDENT:
            whole = load_strip(sketch, own, 0, width, DEPTH)
        lowest, starts, beyond = _no_lanes(QUERIES, CANDIDATES)
        last = tl.minimum((share + 1) * share_size, n_candidates)
        for start in range(share * share_size, last, CANDIDATES):
            readable = tl.minimum(start + tl.arange(0, CANDIDATES), last - 1)
            if RESIDENT:
                products = tl.dot(whole, tl.trans(load_strip(candidate_sketch, readable, 0, width, DEPTH)))
            else:
                products = products_of(sketch, own, candidate_sketch, readable, width, DEPTH)
            tile = candidate_packed + tl.cast(start // CANDIDATES, tl.int64) * (3 * CANDIDATES)
            tile += tl.arange(0, CANDIDATES)[None, :]
            spreads = spread + tl.load(tile).to(tl.float32, bitcast=True)
            dampings = damping + tl.load(tile + CANDIDATES).to(tl.float32, bitcast=True)
            scores = _rough_score(-2.0 * products, spreads, dampings)
            scores = tl.where(group == tl.load(tile + 2 * CANDIDATES), float("inf"), scores)
            lowest, starts, beyond = _take_in(lowest, starts, beyond, scores, start)
        index, slots = starts + tl.arange(0, CANDIDATES)[None, :], (places * n_shares + share).to(tl.int64)
        bound = _store_lists(
            shares.index + slots * count, shares.score + slots * count, present, lowest, index, beyond, count
        )
        tl.store(shares.beyond + slots, bound, present)


@kernel()
def _join_lists(
    found: tl.tuple, shares: tl.tuple, listed: tl.tuple, factor: tl.tensor, margin: tl.float64,
    n_candidates: tl.tensor, n_programs: tl.tensor, share_step: tl.tensor, count: tl.tensor,
    QUERIES: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, BY_ROW: tl.constexpr,
) -> None:  # fmt: skip
    """Each share has a lane. A few shares have several, so that none loses its second best."""
    n_queries = tl.load(listed.length)
    n_shares = split_search(n_queries, n_candidates, n_programs, QUERIES, share_step)[1]
    for top in range(tl.program_id(0) * ROWS, n_queries, tl.num_programs(0) * ROWS):
        places = top + tl.arange(0, ROWS)
        present, own = places < n_queries, places.to(tl.int64)[:, None] * n_shares
        lanes = tl.arange(0, LANES)[None, :]
        lowest, index, beyond = _no_lanes(ROWS, LANES)
        for start in range(0, n_shares * count, LANES):
            wanted = present[:, None] & (start + lanes < n_shares * count)
            entries = (own + (start + lanes) % n_shares) * count + (start + lanes) // n_shares
            scores = tl.load(shares.score + entries, wanted, float("inf"))
            lowest, index, beyond = _take_in(
                lowest, index, beyond, scores, tl.load(shares.index + entries, wanted, 0)
            )
        bounds = tl.load(shares.beyond + own + lanes, present[:, None] & (lanes < n_shares), float("inf"))
        slots = places.to(tl.int64)
        if BY_ROW:
            slots = tl.load(listed.rows + places, present, 0).to(tl.int64)
        bound = _store_lists(
            found.index + slots * count, None, present, lowest, index, tl.minimum(beyond, bounds), count
        )
        if factor is not None:
            scale = tl.load(factor)
            bound = _bound_in_row_units(bound.to(scale.dtype), scale, tl.full((), margin, scale.dtype))
        tl.store(found.beyond + slots, bound, present)


def screen(
    backend: Launcher,
    queries: Points,
    listed: RowList,
    candidates: Points,
    found: Shortlist,
    frame: Frame | None = None,
) -> None:
    """Fill `found` as `Backend.screen` does. With a `frame`, fill its listed rows as `search.shortlist`."""
    assert candidates.sketch is not None
    (n_candidates, width), count = candidates.sketch.shape, found.index.shape[1]
    factor, slack = None if frame is None else frame.factor, search.screen_slack(backend, queries)

    def packed_terms(points: Points) -> Array:
        n_points = points.groups.shape[0]
        packed = backend.empty((count_tiles(n_points, _TILE[1]), 3, _TILE[1]), np.int32)
        backend.launch(
            _pack_terms, packed.shape[:1], packed, points.norms, terms_of(points), factor, n_points,
            slack.absolute, slack.lost, CANDIDATES=_TILE[1], num_warps=2,
        )  # fmt: skip
        return packed

    packed = packed_terms(queries)
    candidate_packed = packed if candidates is queries else packed_terms(candidates)
    # A short query is read once and kept, while the candidates stream past.
    resident = width <= _MOST_RESIDENT_COLUMNS
    n_programs, longest = backend.shares_to_fill(1), listed.rows.shape[0]
    share_step = count_tiles(n_candidates, _MOST_SHARES * _LEAST_SHARE) * _LEAST_SHARE
    split = (n_candidates, n_programs, share_step, count)
    n_tiles = n_programs + count_tiles(longest, _TILE[0])
    shares = _ShareLists(
        backend.empty((n_tiles * _TILE[0], count), np.int32),
        backend.empty((n_tiles * _TILE[0], count), np.float32),
        backend.empty(n_tiles * _TILE[0], np.float32),
    )
    backend.launch(
        _screen, (n_tiles,), shares, listed, queries.sketch, packed, candidates.sketch, candidate_packed,
        width, *split, QUERIES=_TILE[0], CANDIDATES=_TILE[1],
        DEPTH=tile_depth(width, _MOST_RESIDENT_COLUMNS if resident else _DEPTH), RESIDENT=resident,
        num_warps=8, num_stages=_STAGES, enable_reflect_ftz=True,
    )  # fmt: skip
    backend.launch(
        _join_lists, (min(count_tiles(longest, _JOIN_TILE[0]), 2 * n_programs),), found, shares, listed,
        factor, slack.margin, *split, QUERIES=_TILE[0], ROWS=_JOIN_TILE[0], LANES=_JOIN_TILE[1],
        BY_ROW=frame is not None,
    )  # fmt: skip
