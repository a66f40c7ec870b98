"""The two nearest candidates of each listed query, from differences."""

import triton
import triton.language as tl

from xpcluster._primitives.formulas import DistanceFormula, cluster_score
from xpcluster._primitives.records import Nearest, Neighbours, Points
from xpcluster_cupy.kernels.compiling import metric_constants, on_tiles
from xpcluster_cupy.kernels.distances import tile_distances
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.listing import RowList
from xpcluster_cupy.kernels.ranking import (
    keep_best_two,
    load_terms,
    none_found,
    scores_of,
    split_search,
    terms_of,
)

# One warp for a tile: queries lie across its lanes, so each lane ranks its own without an exchange.
_TILE_CANDIDATES = 8
_TILE_QUERY_BYTES = 512
_JOIN_SHARES, _JOIN_QUERIES = 128, 8


@triton.jit
def _batch_size(listed: tl.tuple, first: tl.tensor, most: tl.tensor) -> tl.tensor:
    """How many of the `most` entries from `first` on the list has."""
    return tl.minimum(tl.maximum(tl.load(listed.length) - first, 0), most)


@kernel()
def _transpose_queries(
    anchor_tiles: tl.tensor, offset_tiles: tl.tensor, anchors: tl.tensor, offsets: tl.tensor,
    listed: tl.tuple, first: tl.tensor, most: tl.tensor, n_columns: tl.tensor,
    QUERIES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Each tile becomes (n_columns, QUERIES), so that neighbouring lanes read neighbouring values."""
    n_queries, lanes = _batch_size(listed, first, most), tl.arange(0, QUERIES)[:, None]
    if tl.program_id(0) * QUERIES < n_queries:
        places = tl.minimum(tl.program_id(0) * QUERIES + lanes, n_queries - 1)
        starts = tl.load(listed.rows + first + places).to(tl.int64) * n_columns
        for start in range(0, n_columns, DEPTH):
            columns = start + tl.arange(0, DEPTH)[None, :]
            inside = columns < n_columns
            slots = (tl.program_id(0).to(tl.int64) * n_columns + columns) * QUERIES + lanes
            tl.store(anchor_tiles + slots, tl.load(anchors + starts + columns, inside), inside)
            if offsets is not None:
                tl.store(offset_tiles + slots, tl.load(offsets + starts + columns, inside), inside)


@kernel("anchor_tiles", "offset_tiles")
def _two_nearest(
    shares: tl.tuple, anchor_tiles: tl.tensor, offset_tiles: tl.tensor, terms: tl.tuple,
    candidate_anchors: tl.tensor, candidate_offsets: tl.tensor, candidate_terms: tl.tuple,
    listed: tl.tuple, first: tl.tensor, most: tl.tensor, n_candidates: tl.tensor, n_programs: tl.tensor,
    n_columns: tl.tensor, p: tl.float64, QUERIES: tl.constexpr, CANDIDATES: tl.constexpr, SCORE: tl.constexpr,
    TERM: tl.constexpr, LARGEST: tl.constexpr, GUIDE_TERM: tl.constexpr, GUIDE_LARGEST: tl.constexpr,
    FINISH: tl.constexpr,
) -> None:  # fmt: skip
    n_queries = _batch_size(listed, first, most)
    n_tiles, n_shares, share_size = split_search(n_queries, n_candidates, n_programs, QUERIES, CANDIDATES)
    if tl.program_id(0) < n_tiles * n_shares:
        tile, share = tl.program_id(0) % n_tiles, tl.program_id(0) // n_tiles
        places = tile * QUERIES + tl.arange(0, QUERIES)
        present = places[None, :] < n_queries
        query = load_terms(terms, tl.load(listed.rows + first + places[None, :], present, 0), present)
        top = tile.to(tl.int64) * n_columns * QUERIES
        own_offsets = offset_tiles
        if offset_tiles is not None:
            own_offsets = offset_tiles + top
        index, best, second = none_found(QUERIES, anchor_tiles.dtype.element_ty)
        last = tl.minimum((share + 1) * share_size, n_candidates)
        for start in range(share * share_size, last, CANDIDATES):
            others = start + tl.arange(0, CANDIDATES)
            distances = tile_distances(
                candidate_anchors, candidate_offsets, tl.minimum(others, last - 1),
                anchor_tiles + top, own_offsets, tl.arange(0, QUERIES), QUERIES, n_columns, p, 1.0,
                TERM, LARGEST, GUIDE_TERM, GUIDE_LARGEST, FINISH,
            )  # fmt: skip
            candidate = load_terms(candidate_terms, others[:, None], others[:, None] < last)
            scores = scores_of(distances, query, candidate, SCORE)
            index, best, second = keep_best_two(index, best, second, scores, start, 0)
        slots = share * n_queries + places
        tl.store(shares.index + slots, index, places < n_queries)
        tl.store(shares.score + slots, best, places < n_queries)
        tl.store(shares.runner_up + slots, second, places < n_queries)


@kernel()
def _join_shares(
    found: tl.tuple, shares: tl.tuple,
    listed: tl.tuple, first: tl.tensor, most: tl.tensor, n_candidates: tl.tensor, n_programs: tl.tensor,
    QUERIES: tl.constexpr, CANDIDATES: tl.constexpr, SHARES: tl.constexpr, LANES: tl.constexpr,
    BY_ROW: tl.constexpr,
) -> None:  # fmt: skip
    """In order, which gives ties to the lowest index. `found` is `Neighbours` if `BY_ROW`, else `Nearest`."""
    n_queries = _batch_size(listed, first, most)
    n_shares = split_search(n_queries, n_candidates, n_programs, QUERIES, CANDIDATES)[1]
    for top in range(tl.program_id(0) * LANES, n_queries, tl.num_programs(0) * LANES):
        places = top + tl.arange(0, LANES)
        present = places < n_queries
        winner, best, second = none_found(LANES, shares.score.dtype.element_ty)
        for start in range(0, n_shares, SHARES):
            numbers = start + tl.arange(0, SHARES)[:, None]
            slots, wanted = numbers * n_queries + places[None, :], (numbers < n_shares) & present[None, :]
            scores = tl.load(shares.score + slots, wanted, float("inf"))
            winner, best, second = keep_best_two(winner, best, second, scores, start, 0)
            second = tl.minimum(second, tl.min(tl.load(shares.runner_up + slots, wanted, float("inf")), 0))
        index = tl.load(shares.index + winner * n_queries + places, present)
        if BY_ROW:
            rows = tl.load(listed.rows + first + places, present, 0)
            tl.store(found.index + rows, index, present)
            tl.store(found.distance + rows, best, present)
            tl.store(found.stale + rows, False, present)
        else:
            tl.store(found.index + first + places, index, present)
            tl.store(found.score + first + places, best, present)
            tl.store(found.runner_up + first + places, second, present)


def two_nearest(
    backend: Launcher,
    queries: Points,
    listed: RowList,
    candidates: Points,
    metric: DistanceFormula,
    found: Nearest | Neighbours,
) -> None:
    """Fill `found`: `Nearest` in the order of the list, or `Neighbours` at the listed rows."""
    (n_candidates, n_columns), dtype = candidates.anchors.shape, candidates.anchors.dtype
    tile = {"QUERIES": _TILE_QUERY_BYTES // dtype.itemsize, "CANDIDATES": _TILE_CANDIDATES}
    longest, n_programs = listed.rows.shape[0], 2 * backend.shares_to_fill(1)
    # The transposed queries must fit the budget, so a list that could be longer takes several batches.
    batch_size = min(backend.budget // (2 * n_columns * dtype.itemsize), longest)
    n_tiles = count_tiles(max(batch_size, 1), tile["QUERIES"])
    most = n_tiles * tile["QUERIES"]

    anchor_tiles = backend.empty(most * n_columns, dtype)
    offset_tiles = None if queries.offsets is None else backend.empty(most * n_columns, dtype)
    n_entries = (n_programs + n_tiles) * tile["QUERIES"]
    shares = Nearest(*(backend.empty(n_entries, kind) for kind in (backend.xp.int32, dtype, dtype)))
    for first in range(0, longest, most):
        batch = (listed, first, most)
        backend.launch(
            _transpose_queries, (n_tiles,), anchor_tiles, offset_tiles, queries.anchors, queries.offsets,
            *batch, n_columns, QUERIES=tile["QUERIES"], DEPTH=tile_depth(n_columns, 32),
        )  # fmt: skip
        backend.launch(
            _two_nearest, (n_programs + n_tiles,), shares, anchor_tiles, offset_tiles, terms_of(queries),
            candidates.anchors, None if offset_tiles is None else candidates.offsets, terms_of(candidates),
            *batch, n_candidates, n_programs, n_columns, float(metric.p),
            **tile, SCORE=on_tiles(cluster_score), **metric_constants(metric), num_warps=1,
        )  # fmt: skip
        backend.launch(
            _join_shares, (min(count_tiles(most, _JOIN_QUERIES), n_programs),), found, shares,
            *batch, n_candidates, n_programs,
            **tile, SHARES=_JOIN_SHARES, LANES=_JOIN_QUERIES, BY_ROW=isinstance(found, Neighbours),
        )  # fmt: skip
