"""Nearest clusters. Each query has a lane, so its best scores need no reduction across lanes."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from xpcluster._primitives.formulas import SQUARES, DistanceFormula, cluster_score
from xpcluster._primitives.records import Nearest, Points, Shortlist
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.boxes import LEAST_SPREAD, MOST_DAMPING, Boxes, draw, sort_by_leaf
from xpcluster_numpy.kernels.compiling import aligned, compiled, frozen, kernel, unsigned
from xpcluster_numpy.kernels.distances import column_work
from xpcluster_numpy.kernels.simd import Emitter, Lanes, Memory, lanes_of, simd
from xpcluster_numpy.kernels.tiles import (
    NARROW_BYTES,
    NARROW_ROWS,
    WIDE_BYTES,
    WIDE_ROWS,
    narrow_tile,
    pack,
    squared_gap,
    tile_of,
    wide_lanes,
    wide_tile,
)

# The rows of a panel's state. Its lowest scores follow `_BEST`, rising; all but the last have an index.
_SPREAD, _DAMPING, _BEST = range(3)
_GROUP, _INDEX = range(2)


@functools.cache
def _keeper(n_bytes: int, n_kept: int) -> Any:
    @simd()
    def keep_lowest(
        xp: Emitter,
        tile: Memory,
        i: Lanes,
        spread: Lanes,
        damping: Lanes,
        group: Lanes,
        index: Lanes,
        floats: Memory,
        ints: Memory,
    ) -> None:
        count = n_bytes // tile.itemsize
        own_spread, own_damping, last = (floats.load((row, 0), count) for row in (0, 1, _BEST + n_kept))
        score = cluster_score(xp, tile.load((i, 0), count), own_spread + spread, own_damping + damping)
        score = xp.where(ints.load((_GROUP, 0), count) == group, math.inf, score)

        def insert(score: Lanes, index: Lanes) -> None:
            for place in range(n_kept):
                held, held_index = (
                    floats.load((_BEST + place, 0), count),
                    ints.load((_INDEX + place, 0), count),
                )
                stays = (score > held) | ((score == held) & (held_index <= index))
                floats[_BEST + place, 0], score = xp.minimum(score, held), xp.maximum(held, score)
                ints[_INDEX + place, 0] = xp.where(stays, held_index, index)
                index = xp.where(stays, xp.full(count, index, ints), held_index)
            floats[_BEST + n_kept, 0] = xp.minimum(last, score)

        if n_bytes == NARROW_BYTES:  # Within a leaf, most candidates improve some lane.
            return insert(score, index)
        with xp.when(xp.any(score < last)):
            return insert(score, index)

    return keep_lowest


_keep_wide, _keep_narrow = _keeper(WIDE_BYTES, 1), _keeper(NARROW_BYTES, 1)


@simd("float")
def _least_score(
    xp: Emitter,
    panels: Memory,
    offsets: Memory | None,
    panel: Lanes,
    corners: Memory,
    terms: Memory,
    node: Lanes,
    group: Lanes,
    floats: Memory,
    ints: Memory,
    margins: Memory,
) -> tuple[Lanes]:
    """The lowest score that the node could give to a lane that it might still matter to; else inf."""
    count = NARROW_BYTES // panels.itemsize

    def add_column(column: Lanes, total: Lanes) -> tuple[Lanes]:
        place = panels.load((panel, column, 0), count)
        place = place if offsets is None else place + offsets.load((panel, column, 0), count)
        gap = xp.maximum(place - corners[node, 1, column], corners[node, 0, column] - place)
        gap = xp.maximum(gap - margins[column + 1], 0.0)
        return (total + gap * gap,)

    (total,) = xp.fold(0, panels.shape[1], 1, add_column, [xp.full(count, 0.0, panels)])
    spread, damping, _, second = (floats.load((row, 0), count) for row in range(4))
    score = (
        cluster_score(xp, total, spread + terms[node, LEAST_SPREAD], damping + terms[node, MOST_DAMPING])
        * margins[0]
    )
    return (xp.min(xp.where((score <= second) & (ints.load((_GROUP, 0), count) != group), score, math.inf)),)


@kernel()
def _walk(
    anchors: np.ndarray,
    offsets: Any,
    spread: np.ndarray,
    damping: np.ndarray,
    groups: np.ndarray,
    boxes: Boxes,
    homes: np.ndarray,
    margins: np.ndarray,
    panels: np.ndarray,
    panel_offsets: Any,
    floats: np.ndarray,
    ints: np.ndarray,
    tile: np.ndarray,
    stack: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Search the tree for a panel of queries at a time: their own leaves, then nearer boxes first."""
    members, starts, corners, terms, node_groups = boxes
    n_leaves = node_groups.shape[0] // 2
    for panel in range(panels.shape[0]):
        own_floats, own_ints, stack[0], depth = floats[panel], ints[panel], 1, 1
        for leaf in homes[panel]:
            if stack[depth - 1] != n_leaves + leaf:
                stack[depth], depth = n_leaves + leaf, depth + 1
        while depth:
            node, depth = stack[depth - 1], depth - 1
            if node >= n_leaves and seen[node - n_leaves] == panel:
                continue
            least = _least_score(
                panels,
                panel_offsets,
                panel,
                corners,
                terms,
                node,
                node_groups[node],
                own_floats,
                own_ints,
                margins,
            )[0]
            while node < n_leaves and least < math.inf:
                a, b = 2 * node, 2 * node + 1
                to_a = _least_score(
                    panels,
                    panel_offsets,
                    panel,
                    corners,
                    terms,
                    a,
                    node_groups[a],
                    own_floats,
                    own_ints,
                    margins,
                )[0]
                to_b = _least_score(
                    panels,
                    panel_offsets,
                    panel,
                    corners,
                    terms,
                    b,
                    node_groups[b],
                    own_floats,
                    own_ints,
                    margins,
                )[0]
                node, stack[depth], least = (a, b, to_a) if to_a <= to_b else (b, a, to_b)
                depth += max(to_a, to_b) < math.inf
            if least == math.inf or seen[node - n_leaves] == panel:
                continue
            seen[node - n_leaves], stop = panel, starts[node - n_leaves + 1]
            for first in range(starts[node - n_leaves], stop, NARROW_ROWS):
                narrow_tile(
                    anchors, offsets, members, first, panels, panel_offsets, panel, 0.0, 1.0, tile, 0, 0
                )
                for i in range(min(NARROW_ROWS, stop - first)):
                    j = unsigned(members[first + i])
                    _keep_narrow(tile, i, spread[j], damping[j], groups[j], j, own_floats, own_ints)


def _scan(
    anchors: np.ndarray,
    offsets: Any,
    spread: np.ndarray,
    damping: np.ndarray,
    groups: np.ndarray,
    live: np.ndarray,
    n_live: int,
    p: float,
    panels: np.ndarray,
    panel_offsets: Any,
    floats: np.ndarray,
    ints: np.ndarray,
    tile: np.ndarray,
) -> None:
    for panel in range(panels.shape[0]):
        own_floats, own_ints = floats[panel], ints[panel]
        for first in range(0, n_live, WIDE_ROWS):
            wide_tile(anchors, offsets, live, first, panels, panel_offsets, panel, p, 1.0, tile, 0, 0)
            for i in range(min(WIDE_ROWS, n_live - first)):
                j = live[first + i]
                _keep_wide(tile, i, spread[j], damping[j], groups[j], j, own_floats, own_ints)


@functools.cache
def _scanner(distance: DistanceFormula, n_kept: int) -> Any:
    variant = f"{distance.name}_{n_kept}"
    return compiled(_scan, variant, wide_tile=tile_of(distance), _keep_wide=_keeper(WIDE_BYTES, n_kept))


def _arrays(points: Points) -> tuple[Any, ...]:
    offsets = None if points.offsets is None else frozen(points.offsets)
    return (
        frozen(points.anchors),
        offsets,
        frozen(points.spread),
        frozen(points.damping),
        frozen(points.groups),
    )


class _Queries:
    """Queries in panels of `lanes`, and their best candidates so far."""

    def __init__(self, points: Points, rows: np.ndarray, lanes: int, n_kept: int = 1) -> None:
        self.points, self.n_rows = points, rows.shape[0]
        self.rows = np.concatenate([rows, np.full(-self.n_rows % lanes, rows[-1])]).reshape(-1, lanes)
        self.floats = aligned((self.rows.shape[0], _BEST + n_kept + 1, lanes), points.anchors.dtype)
        self.ints = aligned((self.rows.shape[0], _INDEX + n_kept, lanes), np.int32)

    def start(self, start: int, stop: int) -> tuple[Any, ...]:
        """The packed anchors and offsets, and the state, of some panels."""
        points, rows, floats, ints = (
            self.points,
            self.rows[start:stop],
            self.floats[start:stop],
            self.ints[start:stop],
        )
        floats[:, _SPREAD], floats[:, _DAMPING], floats[:, _BEST:] = (
            points.spread[rows],
            points.damping[rows],
            np.inf,
        )
        ints[:, _GROUP], ints[:, _INDEX:] = points.groups[rows], 0

        def packed(values: np.ndarray) -> np.ndarray:
            panels = aligned((stop - start, values.shape[1], rows.shape[1]), values.dtype)
            pack(frozen(values), rows.reshape(-1), panels)
            return panels

        return (
            packed(points.anchors),
            None if points.offsets is None else packed(points.offsets),
            floats,
            ints,
        )

    def found(self) -> Nearest:
        parts = (self.ints[:, _INDEX].astype(np.intp), self.floats[:, _BEST], self.floats[:, -1])
        return Nearest(*(part.reshape(-1)[: self.n_rows] for part in parts))

    def listed(self) -> Shortlist:
        index = self.ints[:, _INDEX:].mT.astype(np.intp, order="C").reshape(self.rows.size, -1)
        return Shortlist(index[: self.n_rows], self.floats[:, -1].reshape(-1)[: self.n_rows])


def two_nearest(queries: Points, rows: np.ndarray, candidates: Points, distance: DistanceFormula) -> Nearest:
    return _scan_all(queries, rows, candidates, distance, 1).found()


def shortlist(queries: Points, rows: np.ndarray, candidates: Points, count: int) -> Shortlist:
    return _scan_all(queries, rows, candidates, SQUARES, count).listed()


def _scan_all(
    queries: Points, rows: np.ndarray, candidates: Points, distance: DistanceFormula, n_kept: int
) -> _Queries:
    dtype, n_columns = queries.anchors.dtype, queries.anchors.shape[1]
    lanes, scan, scanned = wide_lanes(dtype), _scanner(replace(distance, p=0.0), n_kept), _arrays(candidates)
    live, state = np.flatnonzero(candidates.groups >= 0), _Queries(queries, rows, lanes, n_kept)
    n_live, live = live.shape[0], np.concatenate([live, np.zeros(WIDE_ROWS, np.intp)])

    def task(start: int, stop: int) -> None:
        scan(
            *scanned, live, n_live, distance.p, *state.start(start, stop), aligned((WIDE_ROWS, lanes), dtype)
        )

    threads.run_split(task, state.rows.shape[0], lanes * n_live * (n_columns * column_work(distance) + 8))
    return state


def two_nearest_by_tree(points: Points, rows: np.ndarray, margin: float) -> Nearest:
    """Among the `points` themselves. `margin` bounds the relative rounding of a squared distance."""
    ranks: Any = points.ranks
    dtype, lanes, arrays = points.anchors.dtype, lanes_of(points.anchors.dtype), _arrays(points)
    boxes, shift = draw(points, arrays, NARROW_ROWS)
    n_leaves = boxes.groups.shape[0] // 2
    places = sort_by_leaf(ranks, rows, shift, n_leaves)[0]
    state = _Queries(points, rows[places], lanes)
    # A box holds rounded sums of anchor and offset, so it is widened by that rounding.
    rounded = 0 if points.offsets is None else 8 * np.finfo(dtype).eps
    margins = np.concatenate([[1 - 2 * margin], rounded * np.abs(boxes.corners[1]).max(axis=0)]).astype(dtype)

    def task(start: int, stop: int) -> None:
        scratch = aligned((NARROW_ROWS, lanes), dtype), np.empty(128, np.intp), np.full(n_leaves, -1)
        _walk(
            *arrays,
            boxes,
            ranks[state.rows[start:stop]] >> shift,
            margins,
            *state.start(start, stop),
            *scratch,
        )

    threads.run_split(task, state.rows.shape[0], lanes * 2 ** (points.anchors.shape[1] / 2) * 5000)
    back = np.empty_like(places)
    back[places] = np.arange(places.shape[0])
    return Nearest(*(part[back] for part in state.found()))


@kernel()
def _paired_squares(
    first: np.ndarray,
    first_offsets: Any,
    rows: np.ndarray,
    second: np.ndarray,
    second_offsets: Any,
    columns: np.ndarray,
    groups: np.ndarray,
    out: np.ndarray,
) -> None:
    for pair in range(rows.shape[0]):
        i, j, total = rows[pair], columns[pair], 0.0
        if groups[j] >= 0:
            total = squared_gap(first, first_offsets, i, second, second_offsets, j)[0]
        out[pair] = total


def paired_squares(queries: Points, rows: np.ndarray, candidates: Points, columns: np.ndarray) -> np.ndarray:
    """Squared distances of pairs. Dead candidates are skipped."""
    out, rows, columns = (
        np.empty(rows.shape[0], queries.anchors.dtype),
        frozen(rows, np.intp),
        frozen(columns, np.intp),
    )
    first, second = _arrays(queries)[:2], _arrays(candidates)

    def task(start: int, stop: int) -> None:
        _paired_squares(
            *first, rows[start:stop], *second[:2], columns[start:stop], second[4], out[start:stop]
        )

    threads.run_split(task, rows.shape[0], 16 * (queries.anchors.shape[1] + 8))
    return out
