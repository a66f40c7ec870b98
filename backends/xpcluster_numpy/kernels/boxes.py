"""A k-d tree for few columns. Rows are ranked once; the boxes are redrawn around whatever still lives.

A node covers an aligned power-of-two range of ranks, so the tree needs no pointers.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from xpcluster._primitives.records import Points
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import frozen, kernel, unsigned

LEAF = 16

# The columns of `Boxes.terms`.
LEAST_SPREAD, MOST_DAMPING = range(2)
MIXED, EMPTY = -2, -3


class Boxes(NamedTuple):
    """Node 1 is the root, node i has the children 2 i and 2 i + 1, and the second half are leaves."""

    members: np.ndarray
    """The live points, leaf by leaf, and some padding."""
    starts: np.ndarray
    corners: np.ndarray
    """(nodes, 2, d) low and high."""
    terms: np.ndarray
    groups: np.ndarray
    """The one group in a node, or `MIXED` or `EMPTY`."""


@kernel()
def _split(points: np.ndarray, order: np.ndarray, start: int, stop: int, middle: int) -> None:
    """Put the rows lowest along the widest column before `middle`, by Hoare's selection."""
    column, widest, stride = 0, -1.0, max((stop - start) // 32, 1)
    for j in range(points.shape[1]):
        low, high = math.inf, -math.inf
        for i in range(start, stop, stride):
            low, high = min(low, points[i, j]), max(high, points[i, j])
        if high - low > widest:
            column, widest = j, high - low
    left, right = start, stop - 1
    while left < right:
        a, b, c = points[left, column], points[middle, column], points[right, column]
        pivot, i, k = max(min(a, b), min(max(a, b), c)), left, right
        while i <= k:
            while points[unsigned(i), column] < pivot:
                i += 1
            while points[unsigned(k), column] > pivot:
                k -= 1
            if i <= k:
                order[i], order[k] = order[k], order[i]
                for j in range(points.shape[1]):
                    points[i, j], points[k, j] = points[k, j], points[i, j]
                i, k = i + 1, k - 1
        left, right = i if k < middle else left, k if middle < i else right


@kernel()
def _split_levels(points: np.ndarray, order: np.ndarray, size: int, smallest: int, start: int) -> None:
    stop = min(start + size, points.shape[0])
    while size > smallest:
        for first in range(start, stop - size // 2, size):
            _split(points, order, first, min(first + size, stop), first + size // 2)
        size //= 2


def spatial_ranks(x: np.ndarray) -> np.ndarray:
    points, order, size = np.array(x, order="C"), np.arange(x.shape[0]), 1 << (x.shape[0] - 1).bit_length()
    while size > LEAF:
        smallest = size // 2 if size > 2**14 else LEAF
        split = functools.partial(_split_levels, points, order, size, smallest)
        threads.run_all(split, range(0, x.shape[0], size))
        size = smallest
    ranks = np.empty_like(order)
    ranks[order] = np.arange(x.shape[0])
    return ranks


@kernel()
def _sort_by_leaf(
    ranks: np.ndarray, chosen: np.ndarray, shift: int, starts: np.ndarray, places: np.ndarray
) -> None:
    for row in chosen:
        starts[(ranks[row] >> shift) + 2] += 1
    for leaf in range(2, starts.shape[0]):
        starts[leaf] += starts[leaf - 1]
    for i in range(chosen.shape[0]):
        leaf = (ranks[chosen[i]] >> shift) + 1
        places[starts[leaf]] = i
        starts[leaf] += 1


def sort_by_leaf(
    ranks: np.ndarray, chosen: np.ndarray, shift: int, n_leaves: int
) -> tuple[np.ndarray, np.ndarray]:
    """The places in `chosen` in the order of their leaves, and where each leaf starts."""
    starts, places = np.zeros(n_leaves + 2, np.intp), np.empty(chosen.shape[0], np.intp)
    _sort_by_leaf(frozen(ranks), frozen(chosen, np.intp), shift, starts, places)
    return places, starts


@kernel()
def _draw_leaves(
    anchors: np.ndarray,
    offsets: Any,
    spread: np.ndarray,
    damping: np.ndarray,
    groups: np.ndarray,
    boxes: Boxes,
    start: int,
    stop: int,
) -> None:
    for leaf in range(start, stop):
        node = boxes.groups.shape[0] // 2 + leaf
        corners, terms, group = boxes.corners[node], boxes.terms[node], EMPTY
        for j in range(anchors.shape[1]):
            corners[0, j], corners[1, j] = math.inf, -math.inf
        terms[LEAST_SPREAD], terms[MOST_DAMPING] = math.inf, 0
        for row in boxes.members[boxes.starts[leaf] : boxes.starts[leaf + 1]]:
            for j in range(anchors.shape[1]):
                value = anchors[row, j] if offsets is None else anchors[row, j] + offsets[row, j]
                corners[0, j], corners[1, j] = min(corners[0, j], value), max(corners[1, j], value)
            terms[LEAST_SPREAD] = min(terms[LEAST_SPREAD], spread[row])
            terms[MOST_DAMPING] = max(terms[MOST_DAMPING], damping[row])
            group = groups[row] if group == EMPTY or group == groups[row] else MIXED
        boxes.groups[node] = group


@kernel()
def _draw_parents(corners: np.ndarray, terms: np.ndarray, groups: np.ndarray) -> None:
    for node in range(groups.shape[0] // 2 - 1, 0, -1):
        a, b = 2 * node, 2 * node + 1
        for j in range(corners.shape[2]):
            corners[node, 0, j] = min(corners[a, 0, j], corners[b, 0, j])
            corners[node, 1, j] = max(corners[a, 1, j], corners[b, 1, j])
        terms[node, LEAST_SPREAD] = min(terms[a, LEAST_SPREAD], terms[b, LEAST_SPREAD])
        terms[node, MOST_DAMPING] = max(terms[a, MOST_DAMPING], terms[b, MOST_DAMPING])
        groups[node] = (
            groups[b]
            if groups[a] == EMPTY
            else groups[a]
            if groups[b] == EMPTY or groups[a] == groups[b]
            else MIXED
        )


def draw(points: Points, arrays: tuple[Any, ...], padding: int) -> tuple[Boxes, int]:
    """The boxes of the live points, and the shift that turns a rank into its leaf."""
    assert points.ranks is not None
    live, highest = np.flatnonzero(points.groups >= 0), int(points.ranks.max())
    shift = max((LEAF * (highest + 1) // max(live.shape[0], 1)).bit_length() - 1, 0)
    n_leaves, dtype, n_columns = (
        1 << max(highest >> shift, 1).bit_length(),
        points.anchors.dtype,
        points.anchors.shape[1],
    )
    places, starts = sort_by_leaf(points.ranks, live, shift, n_leaves)
    boxes = Boxes(
        np.concatenate([live[places], np.zeros(padding, np.intp)]),
        starts,
        np.empty((2 * n_leaves, 2, n_columns), dtype),
        np.empty((2 * n_leaves, 2), dtype),
        np.empty(2 * n_leaves, np.intp),
    )
    threads.run_split(lambda start, stop: _draw_leaves(*arrays, boxes, start, stop), n_leaves, 200 * LEAF)
    _draw_parents(*boxes[2:])
    return boxes, shift
