"""Scores of given pairs of points, from differences."""

import triton
import triton.language as tl

from xpcluster._primitives.formulas import SQUARES, cluster_score
from xpcluster._primitives.records import Points
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.ranking import Terms, load_terms, scores_of, terms_of

_TILE_PAIRS = 32

_squared_gap = on_tiles(SQUARES.fold.term)
_cluster_score = on_tiles(cluster_score)


def parts_of(points: Points) -> tuple[Array, Array | None, Terms]:
    """As `scores_of_pairs` takes them."""
    return points.anchors, points.offsets, terms_of(points)


@triton.jit
def paired_squares(
    left: tl.tensor, left_offsets: tl.tensor, left_rows: tl.tensor,
    right: tl.tensor, right_offsets: tl.tensor, right_rows: tl.tensor,
    n_columns: tl.tensor, DEPTH: tl.constexpr, wanted: tl.tensor = None,
) -> tl.tensor:  # fmt: skip
    """The squared distance of each of `left_rows` to its one of `right_rows`, or to the only one.

    If only some pairs are `wanted`, the others are not read.
    """
    left_starts = left_rows.to(tl.int64)[:, None] * n_columns
    right_starts = right_rows.to(tl.int64)[:, None] * n_columns
    total = tl.full((left_rows.shape[0], DEPTH), 0.0, left.dtype.element_ty)
    for start in range(0, n_columns, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        present = columns < n_columns
        if wanted is not None:
            present = present & wanted[:, None]
        a = tl.load(left + left_starts + columns, present, 0.0)
        b = tl.load(right + right_starts + columns, present, 0.0)
        if left_offsets is not None:
            back = tl.load(right_offsets + right_starts + columns, present, 0.0)
            back -= tl.load(left_offsets + left_starts + columns, present, 0.0)
            total += _squared_gap(a - b, back, 0.0, 0.0)
        else:
            total += _squared_gap(a, b, 0.0, 0.0)
    return tl.sum(total, 1)


@triton.jit
def scores_of_pairs(
    anchors: tl.tensor, offsets: tl.tensor, terms: tl.tuple, rows: tl.tensor,
    candidate_anchors: tl.tensor, candidate_offsets: tl.tensor, candidate_terms: tl.tuple,
    partners: tl.tensor, n_columns: tl.tensor, DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The score of each of `rows` with its one of `partners`, or with the only one; inf if barred."""
    squares = paired_squares(
        anchors, offsets, rows, candidate_anchors, candidate_offsets, partners, n_columns, DEPTH
    )
    query = load_terms(terms, rows, rows >= 0)
    candidate = load_terms(candidate_terms, partners, partners >= 0)
    return scores_of(squares, query, candidate, _cluster_score)


@kernel("anchors", "offsets", "candidate_anchors", "candidate_offsets", "n_columns")
def _paired_scores(
    out: tl.tensor, rows: tl.tensor, anchors: tl.tensor, offsets: tl.tensor, terms: tl.tuple,
    partners: tl.tensor, candidate_anchors: tl.tensor, candidate_offsets: tl.tensor,
    candidate_terms: tl.tuple, n_pairs: tl.tensor, n_columns: tl.tensor,
    PAIRS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    places = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)
    present = places < n_pairs
    scores = scores_of_pairs(
        anchors, offsets, terms, tl.load(rows + places, present, 0),
        candidate_anchors, candidate_offsets, candidate_terms, tl.load(partners + places, present, 0),
        n_columns, DEPTH,
    )  # fmt: skip
    tl.store(out + places, scores, present)


def paired_scores(
    backend: Launcher, queries: Points, rows: Array, candidates: Points, columns: Array
) -> Array:
    n_pairs, n_columns = rows.shape[0], queries.anchors.shape[1]
    out = backend.empty(n_pairs, queries.anchors.dtype)
    backend.launch(
        _paired_scores, (count_tiles(n_pairs, _TILE_PAIRS),),
        out, rows, *parts_of(queries), columns, *parts_of(candidates), n_pairs, n_columns,
        PAIRS=_TILE_PAIRS, DEPTH=tile_depth(n_columns, 32),
    )  # fmt: skip
    return out
