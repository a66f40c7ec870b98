"""Scores from differences: the two nearest candidates of each query, and given pairs."""

import triton
import triton.language as tl

from xpcluster._primitives.control import Rows
from xpcluster._primitives.formulas import SQUARES, Kernel, cluster_score
from xpcluster._primitives.records import Nearest, Points
from xpcluster._typing import Array
from xpcluster_cupy.kernels.compiling import metric_constants, on_tiles
from xpcluster_cupy.kernels.distances import tile_distances, transposed
from xpcluster_cupy.kernels.launching import Grid, Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.ranking import (
    keep_best_two,
    load_terms,
    none_found,
    own_share,
    scores_of,
    search_in_shares,
    store_share,
    terms_of,
)

# One warp for a tile: queries lie across its lanes, so each lane ranks its own without an exchange.
_TILE_CANDIDATES = 8
_TILE_QUERY_BYTES = 512
_TILE_PAIRS = 32


@kernel("anchors", "offsets", "stride")
def _two_nearest(
    found: tl.tuple, rows: tl.tensor, anchors: tl.tensor, offsets: tl.tensor, terms: tl.tuple,
    candidate_anchors: tl.tensor, candidate_offsets: tl.tensor, candidate_terms: tl.tuple,
    n_queries: tl.tensor, stride: tl.tensor, n_candidates: tl.tensor, share_size: tl.tensor,
    n_columns: tl.tensor, p: tl.float64, QUERIES: tl.constexpr, CANDIDATES: tl.constexpr, SCORE: tl.constexpr,
    TERM: tl.constexpr, LARGEST: tl.constexpr, GUIDE_TERM: tl.constexpr, GUIDE_LARGEST: tl.constexpr,
    FINISH: tl.constexpr,
) -> None:  # fmt: skip
    places = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    present = places[None, :] < n_queries
    query = load_terms(terms, tl.load(rows + places[None, :], present, 0), present)
    index, best, second = none_found(QUERIES, anchors.dtype.element_ty)
    first, last = own_share(share_size, n_candidates)
    for start in range(first, last, CANDIDATES):
        others = start + tl.arange(0, CANDIDATES)
        distances = tile_distances(
            candidate_anchors, candidate_offsets, tl.minimum(others, last - 1),
            anchors, offsets, places, stride, n_columns, p, 1.0,
            TERM, LARGEST, GUIDE_TERM, GUIDE_LARGEST, FINISH,
        )  # fmt: skip
        candidate = load_terms(candidate_terms, others[:, None], others[:, None] < last)
        scores = scores_of(distances, query, candidate, SCORE)
        index, best, second = keep_best_two(index, best, second, scores, start, 0)
    store_share(found, places, n_queries, index, best, second)


def two_nearest(
    backend: Launcher, queries: Points, rows: Array, candidates: Points, metric: Kernel
) -> Nearest:
    (n_candidates, n_columns), dtype = candidates.anchors.shape, candidates.anchors.dtype
    tile = (_TILE_QUERY_BYTES // dtype.itemsize, _TILE_CANDIDATES)

    def block(part: Rows) -> Nearest:
        chosen = rows[part]
        anchors = transposed(backend, queries.anchors[chosen], tile[0])
        offsets = None if queries.offsets is None else transposed(backend, queries.offsets[chosen], tile[0])

        def launch(grid: Grid, found: Nearest, share_size: int) -> None:
            backend.launch(
                _two_nearest, grid, found, chosen, anchors, offsets, terms_of(queries),
                candidates.anchors, None if offsets is None else candidates.offsets, terms_of(candidates),
                chosen.shape[0], anchors.shape[1], n_candidates, share_size, n_columns, float(metric.p),
                QUERIES=tile[0], CANDIDATES=tile[1], SCORE=on_tiles(cluster_score),
                **metric_constants(metric), num_warps=1,
            )  # fmt: skip

        return search_in_shares(backend, launch, (chosen.shape[0], n_candidates), tile, dtype)

    return Nearest(*backend.map_rows(block, rows.shape[0], 3 * n_columns))


@triton.jit
def paired_squares(
    left: tl.tensor, left_offsets: tl.tensor, left_rows: tl.tensor,
    right: tl.tensor, right_offsets: tl.tensor, right_rows: tl.tensor,
    n_columns: tl.tensor, DEPTH: tl.constexpr, SQUARE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The squared distance of each of `left_rows` to its one of `right_rows`, or to the only one."""
    left_starts = left_rows.to(tl.int64)[:, None] * n_columns
    right_starts = right_rows.to(tl.int64)[:, None] * n_columns
    total = tl.full((left_rows.shape[0], DEPTH), 0.0, left.dtype.element_ty)
    for start in range(0, n_columns, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        present = columns < n_columns
        a = tl.load(left + left_starts + columns, present, 0.0)
        b = tl.load(right + right_starts + columns, present, 0.0)
        if left_offsets is not None:
            back = tl.load(right_offsets + right_starts + columns, present, 0.0)
            back -= tl.load(left_offsets + left_starts + columns, present, 0.0)
            total += SQUARE(a - b, back, 0.0, 0.0)
        else:
            total += SQUARE(a, b, 0.0, 0.0)
    return tl.sum(total, 1)


@kernel("anchors", "offsets", "candidate_anchors", "candidate_offsets", "n_columns")
def _paired_scores(
    out: tl.tensor, rows: tl.tensor, anchors: tl.tensor, offsets: tl.tensor, terms: tl.tuple,
    partners: tl.tensor, candidate_anchors: tl.tensor, candidate_offsets: tl.tensor,
    candidate_terms: tl.tuple, n_pairs: tl.tensor, n_columns: tl.tensor,
    PAIRS: tl.constexpr, DEPTH: tl.constexpr, SQUARE: tl.constexpr, SCORE: tl.constexpr,
) -> None:  # fmt: skip
    places = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)
    present = places < n_pairs
    first, second = tl.load(rows + places, present, 0), tl.load(partners + places, present, 0)
    squares = paired_squares(
        anchors, offsets, first, candidate_anchors, candidate_offsets, second, n_columns, DEPTH, SQUARE
    )
    query, candidate = load_terms(terms, first, present), load_terms(candidate_terms, second, present)
    tl.store(out + places, scores_of(squares, query, candidate, SCORE), present)


def paired_scores(
    backend: Launcher, queries: Points, rows: Array, candidates: Points, columns: Array
) -> Array:
    n_pairs, n_columns = rows.shape[0], queries.anchors.shape[1]
    out = backend.empty(n_pairs, queries.anchors.dtype)
    backend.launch(
        _paired_scores, (count_tiles(n_pairs, _TILE_PAIRS),),
        out, rows, queries.anchors, queries.offsets, terms_of(queries),
        columns, candidates.anchors, candidates.offsets, terms_of(candidates), n_pairs, n_columns,
        PAIRS=_TILE_PAIRS, DEPTH=tile_depth(n_columns, 32),
        SQUARE=on_tiles(SQUARES.fold.term), SCORE=on_tiles(cluster_score),
    )  # fmt: skip
    return out
