"""The screen: a float16 product on tensor cores that keeps the best two and never writes the matrix."""

import numpy as np
import triton
import triton.language as tl

from xpcluster._primitives.formulas import cluster_score
from xpcluster._primitives.records import Nearest, Points
from xpcluster._typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles
from xpcluster_cupy.kernels.launching import Grid, Launcher, kernel, tile_depth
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

# With these a program stays within the 99 KiB of shared memory that sm_86 and sm_89 allow.
_TILE = (128, 64)
_MOST_RESIDENT_COLUMNS = 128
_DEPTH = 64
_STAGES = 3


def screen_error(n_columns: int) -> tuple[float, float]:
    """`Backend.screen_error` for `screen`.

    Let D be the distance of two points, S that of their sketches p and q, and N = |p|^2 + |q|^2.

    Rounding to float16 moves a point by at most u = 2^-11 of its sketch's length. So D >= S - e, where
    e^2 <= 2 u^2 N. A further 1/16 of that covers the centering in the input's type and, with the absolute
    slack of `search.nearest`, subnormal coordinates. As 2 e S <= t S^2 + e^2 / t for any t in (0, 1),
    D^2 >= (1 - t) (S^2 - e^2 / t). The t below is the best where S^2 = N / 8.

    Products of float16 numbers are exact in float32, but tensor cores truncate as they align and add them.
    Allow two whole float32 ulps of the sum of magnitudes for each column: 2 d eps N for 2 p.q, and as
    much for the norms. The additions that follow take under 16 eps N, and the rough quotient 8 eps.
    """
    u, t, eps = 2.0**-11, 2.0**-9, float(np.finfo(np.float32).eps)
    return 2 * u * u * (1 + 1 / 16) / t + (4 * n_columns + 16) * eps, t + 8 * eps


@triton.jit
def _load_sketch(
    sketch: tl.tensor, rows: tl.tensor, start: tl.tensor, n_columns: tl.tensor, DEPTH: tl.constexpr
) -> tl.tensor:
    columns = start + tl.arange(0, DEPTH)[None, :]
    return tl.load(sketch + rows.to(tl.int64)[:, None] * n_columns + columns, columns < n_columns, 0.0)


@kernel("sketch", "candidate_sketch", "n_columns")
def _screen(
    found: tl.tuple, rows: tl.tensor, sketch: tl.tensor, norms: tl.tensor, terms: tl.tuple,
    candidate_sketch: tl.tensor, candidate_norms: tl.tensor, candidate_terms: tl.tuple,
    n_queries: tl.tensor, n_candidates: tl.tensor, share_size: tl.tensor, n_columns: tl.tensor,
    QUERIES: tl.constexpr, CANDIDATES: tl.constexpr, DEPTH: tl.constexpr, RESIDENT: tl.constexpr,
    SCORE: tl.constexpr,
) -> None:  # fmt: skip
    places = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    own = tl.load(rows + places, places < n_queries, 0)
    query, own_norms = load_terms(terms, own[:, None], places[:, None] < n_queries), tl.load(norms + own)
    if RESIDENT:
        whole = _load_sketch(sketch, own, 0, n_columns, DEPTH)
    index, best, second = none_found(QUERIES, tl.float32)
    first, last = own_share(share_size, n_candidates)
    for start in range(first, last, CANDIDATES):
        others = start + tl.arange(0, CANDIDATES)
        readable = tl.minimum(others, last - 1)
        if RESIDENT:
            products = tl.dot(whole, tl.trans(_load_sketch(candidate_sketch, readable, 0, n_columns, DEPTH)))
        else:
            products = tl.full((QUERIES, CANDIDATES), 0.0, tl.float32)
            for column in range(0, n_columns, DEPTH):
                left = _load_sketch(sketch, own, column, n_columns, DEPTH)
                right = _load_sketch(candidate_sketch, readable, column, n_columns, DEPTH)
                products = tl.dot(left, tl.trans(right), products)
        squares = own_norms[:, None] + tl.load(candidate_norms + readable)[None, :] - 2.0 * products
        candidate = load_terms(candidate_terms, others[None, :], others[None, :] < last)
        scores = scores_of(squares, query, candidate, SCORE)
        index, best, second = keep_best_two(index, best, second, scores, start, 1)
    store_share(found, places, n_queries, index, best, second)


def screen(backend: Launcher, queries: Points, rows: Array, candidates: Points) -> Nearest:
    n_candidates, n_columns = candidates.anchors.shape
    # A short query is read once and kept, while the candidates stream past.
    resident = n_columns <= _MOST_RESIDENT_COLUMNS
    depth = tile_depth(n_columns, _MOST_RESIDENT_COLUMNS if resident else _DEPTH)

    def launch(grid: Grid, found: Nearest, share_size: int) -> None:
        backend.launch(
            _screen, grid, found, rows, queries.sketch, queries.norms, terms_of(queries),
            candidates.sketch, candidates.norms, terms_of(candidates),
            rows.shape[0], n_candidates, share_size, n_columns,
            QUERIES=_TILE[0], CANDIDATES=_TILE[1], DEPTH=depth, RESIDENT=resident,
            SCORE=on_tiles(cluster_score, rough_quotients=True), num_warps=8, num_stages=_STAGES,
        )  # fmt: skip

    return search_in_shares(backend, launch, (rows.shape[0], n_candidates), _TILE, np.float32)
