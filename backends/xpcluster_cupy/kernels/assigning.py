"""The nearest center of each row, with no wait for the host.

The bounds are those of `assigning.bounded_nearest`. Each kernel passes a shorter list to the next:

1. Widen the bounds, and list the rows that they leave in doubt.
2. Screen those for two candidates, and a lower bound on the distance to all other centers.
3. Measure both from differences. List the rows whose winner is not clear of that bound.
4. Search those from differences.
"""

import math
from typing import NamedTuple

import numpy as np
import triton.language as tl

from xpcluster._primitives import search
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.records import Frame
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels import arithmetic, sketches
from xpcluster_cupy.kernels.compiling import metric_constants
from xpcluster_cupy.kernels.distances import tile_distances
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.listing import CHUNK, SHARES, append, segments
from xpcluster_cupy.kernels.pairs import paired_squares
from xpcluster_cupy.kernels.sketches import Sketch, load_strip, products_of, sketch_rows

# With these a program stays within the 99 KiB of shared memory that sm_86 and sm_89 allow.
_TILE_ROWS, _TILE_CENTERS = 128, 64
_MOST_RESIDENT_COLUMNS = 128

# The score of a center that is only padding. It is finite, as its low bits get overwritten.
_FAR = tl.constexpr(1e30)


class Rows(NamedTuple):
    """A row's label, a bound above its distance to that center, and one below that to all others."""

    labels: Array
    upper: Array
    lower: Array


class Lists(NamedTuple):
    """The doubtful rows of each segment with what the screen found, and the unsure ones of each share."""

    doubtful: Array
    first: Array
    second: Array
    rest: Array
    unsure: Array
    n_doubtful: Array
    n_unsure: Array


class Memory(NamedTuple):
    frame: Frame
    sketch: Sketch
    rows: Rows
    lists: Lists
    centers: Array
    center_sketch: Sketch
    center_columns: Array
    drift: Array
    """The squared move of each center."""


@kernel("values", "centers", "n_columns", "width")
def _prepare_centers(
    values: tl.tensor, norms: tl.tensor, transposed: tl.tensor, drift: tl.tensor,
    centers: tl.tensor, before: tl.tensor, frame: tl.tuple,
    n_centers: tl.tensor, n_columns: tl.tensor, width: tl.tensor, stride: tl.tensor,
    ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Their sketch, their transpose, and their squared distances to those `before`."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    present = rows < n_centers
    sketch_rows(values, norms, centers, None, frame, rows, present, n_columns, width, DEPTH)
    tl.store(
        drift + rows,
        paired_squares(centers, None, rows, before, None, rows, n_columns, DEPTH, present),
        present,
    )
    for start in range(0, n_columns, DEPTH):
        columns = start + tl.arange(0, DEPTH).to(tl.int64)[None, :]
        wanted = present[:, None] & (columns < n_columns)
        strip = tl.load(centers + rows[:, None] * n_columns + columns, wanted)
        tl.store(transposed + columns * stride + rows[:, None], strip, wanted)


@kernel()
def _list_doubtful(
    lists: tl.tuple, state: tl.tuple, old_labels: tl.tensor, drift: tl.tensor,
    n_rows: tl.tensor, n_centers: tl.tensor, length: tl.tensor,
    margin: tl.float64, floor: tl.float64, eps: tl.float64, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    moves = tl.full((CHUNK,), 0.0, drift.dtype.element_ty)
    for start in range(0, n_centers, CHUNK):
        centers = start + tl.arange(0, CHUNK)
        moves = tl.maximum(moves, tl.load(drift + centers, centers < n_centers, 0.0))
    wider, least = 1 + tl.full((), margin, moves.dtype), tl.full((), floor, moves.dtype)
    most, outward = arithmetic.sqrt(tl.max(moves, 0)) * wider + least, 2 * tl.full((), eps, moves.dtype)
    top, count = tl.program_id(0) * length, tl.full((), 0, tl.int32)
    for start in range(top, tl.minimum(top + length, n_rows), CHUNK):
        rows = start + tl.arange(0, CHUNK)
        present = rows < n_rows
        labels = tl.load(old_labels + rows, present, 0)
        own = arithmetic.sqrt(tl.load(drift + labels)) * wider + least
        upper = (tl.load(state.upper + rows, present, 0.0) + own) * (1 + outward)
        lower = (tl.load(state.lower + rows, present, 0.0) - most) * (1 - outward)
        tl.store(state.labels + rows, labels, present)
        tl.store(state.upper + rows, upper, present)
        tl.store(state.lower + rows, lower, present)
        doubtful = present & ~(upper < lower)
        places, count = append(doubtful, count)
        tl.store(lists.doubtful + top + places, rows, doubtful)
    tl.store(lists.n_doubtful + tl.program_id(0), count)


@kernel("values", "center_values", "center_norms", "width")
def _screen_centers(
    lists: tl.tuple, values: tl.tensor, norms: tl.tensor, center_values: tl.tensor, center_norms: tl.tensor,
    n_centers: tl.tensor, width: tl.tensor, length: tl.tensor, tile_bits: tl.tensor, keep: tl.tensor,
    ROWS: tl.constexpr, CENTERS: tl.constexpr, DEPTH: tl.constexpr, RESIDENT: tl.constexpr,
) -> None:  # fmt: skip
    """Each lane keeps its two lowest scores, whose low bits number their tiles. Lanes meet at the end."""
    top, count = tl.program_id(0) * length, tl.load(lists.n_doubtful + tl.program_id(0))
    lanes, gain = tl.arange(0, CENTERS), arithmetic.divide(2.0, tl.full((), keep, tl.float32))
    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        places = start + tl.arange(0, ROWS)
        rows = tl.load(lists.doubtful + top + places, places < count, 0)
        if RESIDENT:
            whole = load_strip(values, rows, 0, width, DEPTH)
        best, beaten = tl.full((ROWS, CENTERS), _FAR, tl.float32), tl.full((ROWS, CENTERS), _FAR, tl.float32)
        for tile in range((n_centers + (CENTERS - 1)) // CENTERS):
            centers = tile * CENTERS + lanes
            if RESIDENT:
                products = tl.dot(whole, tl.trans(load_strip(center_values, centers, 0, width, DEPTH)))
            else:
                products = products_of(values, rows, center_values, centers, width, DEPTH)
            bits = (tl.load(center_norms + centers)[None, :] - gain * products).to(tl.int32, bitcast=True)
            scores = ((bits & ~tile_bits) | tile).to(tl.float32, bitcast=True)
            best, beaten = tl.minimum(best, scores), tl.minimum(beaten, tl.maximum(best, scores))
        for rank in tl.static_range(2):
            lowest = tl.min(best, 1)
            lane = tl.min(tl.where(best == lowest[:, None], lanes[None, :], CENTERS), 1)
            best = tl.where(lanes[None, :] == lane[:, None], _FAR, best)
            center = (lowest.to(tl.int32, bitcast=True) & tile_bits) * CENTERS + lane
            found = lists.first if rank == 0 else lists.second
            tl.store(found + top + places, tl.minimum(center, n_centers - 1), places < count)
        rest = (tl.min(tl.minimum(best, beaten), 1) + tl.load(norms + rows)) * keep
        tl.store(lists.rest + top + places, rest, places < count)


@kernel("x", "centers", "n_columns")
def _settle(
    lists: tl.tuple, state: tl.tuple, x: tl.tensor, centers: tl.tensor, factor: tl.tensor,
    n_columns: tl.tensor, length: tl.tensor, lost: tl.tensor, share: tl.tensor,
    margin: tl.float64, floor: tl.float64, ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    top, count = tl.program_id(0) * length, tl.load(lists.n_doubtful + tl.program_id(0))
    own_top, n_unsure = top + tl.program_id(1) * (length // tl.num_programs(1)), tl.full((), 0, tl.int32)
    scale = tl.load(factor)
    slack, least = tl.full((), margin, scale.dtype), tl.full((), floor, scale.dtype)
    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        places = top + start + tl.arange(0, ROWS)
        present = places < top + count
        rows = tl.load(lists.doubtful + places, present, 0)
        first, second = tl.load(lists.first + places, present, 0), tl.load(lists.second + places, present, 0)
        a = paired_squares(x, None, rows, centers, None, first, n_columns, DEPTH, present)
        b = paired_squares(x, None, rows, centers, None, second, n_columns, DEPTH, present)
        b = tl.where(first == second, float("inf"), b)
        rest = tl.maximum(tl.load(lists.rest + places, present, 0.0) - lost, 0.0) * share
        rest = arithmetic.divide(arithmetic.sqrt(rest).to(scale.dtype), scale) * (1 - slack) - least
        upper = arithmetic.sqrt(tl.minimum(a, b)) * (1 + slack)
        lower = tl.minimum(arithmetic.sqrt(tl.maximum(a, b)) * (1 - slack), rest)
        tl.store(
            state.labels + rows, tl.where((b < a) | ((b == a) & (second < first)), second, first), present
        )
        tl.store(state.upper + rows, upper, present)
        tl.store(state.lower + rows, lower, present)
        unsure = present & ~(upper < rest)
        slots, n_unsure = append(unsure, n_unsure)
        tl.store(lists.unsure + own_top + slots, rows, unsure)
    tl.store(lists.n_unsure + tl.program_id(0) * tl.num_programs(1) + tl.program_id(1), n_unsure)


@kernel("center_columns", "stride")
def _search_centers(
    lists: tl.tuple, state: tl.tuple, x: tl.tensor, center_columns: tl.tensor, stride: tl.tensor,
    n_centers: tl.tensor, n_columns: tl.tensor, length: tl.tensor, margin: tl.float64,
    ROWS: tl.constexpr, CENTERS: tl.constexpr,
    TERM: tl.constexpr, LARGEST: tl.constexpr, GUIDE_TERM: tl.constexpr, GUIDE_LARGEST: tl.constexpr,
    FINISH: tl.constexpr,
) -> None:  # fmt: skip
    top, count = tl.program_id(0) * length, tl.load(lists.n_unsure + tl.program_id(0))
    slack = tl.full((), margin, x.dtype.element_ty)
    for start in range(0, count, ROWS):
        places = start + tl.arange(0, ROWS)
        rows = tl.load(lists.unsure + top + places, places < count, 0)
        best, second = (
            tl.full((ROWS,), float("inf"), slack.dtype),
            tl.full((ROWS,), float("inf"), slack.dtype),
        )
        labels = tl.full((ROWS,), 0, tl.int32)
        for tile in range((n_centers + (CENTERS - 1)) // CENTERS):
            centers = tile * CENTERS + tl.arange(0, CENTERS)
            squares = tile_distances(
                x, None, rows, center_columns, None, centers, stride, n_columns, 0.0, 1.0,
                TERM, LARGEST, GUIDE_TERM, GUIDE_LARGEST, FINISH,
            )  # fmt: skip
            squares = tl.where(centers[None, :] < n_centers, squares, float("inf"))
            lowest = tl.min(squares, 1)
            center = tl.min(tl.where(squares == lowest[:, None], centers[None, :], n_centers), 1)
            others = tl.min(tl.where(centers[None, :] == center[:, None], float("inf"), squares), 1)
            second = tl.minimum(tl.maximum(best, lowest), tl.minimum(second, others))
            labels, best = tl.where(lowest < best, center, labels), tl.minimum(best, lowest)
        tl.store(state.labels + rows, labels, places < count)
        tl.store(state.upper + rows, arithmetic.sqrt(best) * (1 + slack), places < count)
        tl.store(state.lower + rows, arithmetic.sqrt(second) * (1 - slack), places < count)


def _search_width(centers: Array) -> int:
    return 128 if centers.shape[0] <= 256 else int(2048 // centers.itemsize)


def _first_memory(backend: Launcher, x: Array, centers: Array) -> Memory:
    (n_rows, n_columns), frame = x.shape, sketches.frame_of(backend, x)
    n_segments, length = segments(backend, n_rows)
    doubtful, first, second, unsure = (backend.empty(n_segments * length, np.int32) for _ in range(4))
    counts = backend.empty(n_segments, np.int32), backend.empty(n_segments * SHARES, np.int32)
    lists = Lists(doubtful, first, second, backend.empty(n_segments * length, np.float32), unsure, *counts)
    stride = count_tiles(len(centers), _search_width(centers)) * _search_width(centers)
    sketch = sketches.of_rows(backend, x, frame)
    return Memory(
        frame,
        sketch,
        Rows(*(backend.full(n_rows, 0, kind) for kind in (np.int32, x.dtype, x.dtype))),
        lists,
        centers,
        # Padded to whole tiles, so that the screen's loads need no mask.
        Sketch(
            backend.full((stride, sketch.values.shape[1]), 0, np.float16),
            backend.full(stride, _FAR.value, np.float32),
        ),
        backend.full((n_columns, stride), 0, x.dtype),
        backend.empty(len(centers), x.dtype),
    )


def nearest_centers(backend: Launcher, x: Array, centers: Array, memory: Memory | None) -> Memory:
    """What to keep for the next call. Its labels are a new array; the rest of `memory` is overwritten."""
    frame, sketch, old, lists, before, center_sketch, columns, drift = memory or _first_memory(
        backend, x, centers
    )
    (n_rows, n_columns), n_centers, width = x.shape, centers.shape[0], sketch.values.shape[1]
    rows, (n_segments, length) = (
        old._replace(labels=backend.empty(n_rows, np.int32)),
        segments(backend, n_rows),
    )
    margin, precision = search.rounding(backend, x.dtype, n_columns), np.finfo(x.dtype)
    floor = math.sqrt(n_columns * float(precision.smallest_normal))
    # A score is at most twice the sum of the norms, and gives this many low bits to the number of its tile.
    n_bits = (count_tiles(n_centers, _TILE_CENTERS) - 1).bit_length()
    keep, lost, share = sketches.lowering(backend, x, 2.0 ** (n_bits - 22))
    resident = width <= _MOST_RESIDENT_COLUMNS

    backend.launch(
        _prepare_centers, (count_tiles(n_centers, 8),), *center_sketch, columns, drift, centers, before,
        frame, n_centers, n_columns, width, columns.shape[1], ROWS=8, DEPTH=tile_depth(n_columns, 128),
    )  # fmt: skip
    backend.launch(
        _list_doubtful, (n_segments,), lists, rows, old.labels, drift, n_rows, n_centers, length,
        margin, floor, float(precision.eps), CHUNK=CHUNK, num_warps=8,
    )  # fmt: skip
    backend.launch(
        _screen_centers, (n_segments, SHARES), lists, *sketch, *center_sketch,
        n_centers, width, length, 2**n_bits - 1, keep, ROWS=_TILE_ROWS, CENTERS=_TILE_CENTERS,
        DEPTH=tile_depth(width, _MOST_RESIDENT_COLUMNS if resident else 64), RESIDENT=resident,
        num_warps=8, num_stages=3, maxnreg=128 if resident else None,
    )  # fmt: skip
    depth = tile_depth(n_columns, 64)
    backend.launch(
        _settle, (n_segments, SHARES), lists, rows, x, centers, frame.factor,
        n_columns, length, lost, share, margin, floor, ROWS=2048 // depth, DEPTH=depth,
    )  # fmt: skip
    backend.launch(
        _search_centers, (n_segments * SHARES,), lists, rows, x, columns, columns.shape[1],
        n_centers, n_columns, length // SHARES, margin,
        ROWS=8, CENTERS=_search_width(centers), **metric_constants(SQUARES),
    )  # fmt: skip
    return Memory(frame, sketch, rows, lists, centers, center_sketch, columns, drift)
