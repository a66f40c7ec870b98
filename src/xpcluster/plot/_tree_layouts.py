"""The five shapes of a tree, and its branches."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.optimize import isotonic_regression

from xpcluster.plot._canvas import direction
from xpcluster.plot._frames import Round, Straight
from xpcluster.plot._skeleton import Skeleton

_MOST_THICK_TIPS = 200


class Shape(NamedTuple):
    frame: Straight | Round
    branches: list[np.ndarray]
    """For each node but the root, the path from it to its parent."""
    levels: np.ndarray
    """The height in the frame at which each node is drawn."""
    to_scale: bool = False
    """Whether the levels are the merge heights."""


def elbows(tree: Skeleton, frame: Straight | Round, places: np.ndarray) -> list[np.ndarray]:
    starts = frame.project(places, tree.heights)
    return [
        np.vstack([starts[node], frame.across(places[node], places[parent], tree.heights[parent])])
        for node, parent in enumerate(tree.parents.tolist())
    ]


def draw_branches(ax: Axes, tree: Skeleton, branches: list[np.ndarray]) -> None:
    colors = [tree.color(node) for node in range(len(branches))]
    width = 1.3 if tree.n_tips <= _MOST_THICK_TIPS else 0.6
    lines = LineCollection(branches, colors=colors, linewidths=width, capstyle="round", label="_branches")
    ax.add_collection(lines, autolim=False)


def _to_scale(tree: Skeleton, frame: Straight | Round) -> Shape:
    return Shape(frame, elbows(tree, frame, tree.centered(np.arange(tree.n_tips))), tree.heights, True)


def _lines(tree: Skeleton, points: np.ndarray) -> list[np.ndarray]:
    return list(np.stack([points[:-1], points[tree.parents]], axis=1))


def _evenly(n_tips: int) -> np.ndarray:
    return (np.arange(n_tips) + 0.5) * 2 * np.pi / n_tips


def rectangular(tree: Skeleton, horizontal: bool) -> Shape:
    return _to_scale(tree, Straight(tree.n_tips, tree.top, horizontal))


def fan(tree: Skeleton, horizontal: bool) -> Shape:
    return _to_scale(tree, Round(_evenly(tree.n_tips), tree.top))


def cladogram(tree: Skeleton, horizontal: bool) -> Shape:
    """Every branch has the same slope, so none cross; slanted branches at the true heights would."""
    frame, levels = Straight(tree.n_tips, 1.0, horizontal), np.ptp(tree.spans, axis=1) / (tree.n_tips - 1)
    return Shape(frame, _lines(tree, frame.project(tree.spans.mean(axis=1), levels)), levels)


def radial(tree: Skeleton, horizontal: bool) -> Shape:
    """Each merge sits in the middle of the chord that cuts off its tips, so no branches cross."""
    frame = Round(_evenly(tree.n_tips), 1.0)
    points = (frame.project(tree.spans[:, 0] - 0.3, 0) + frame.project(tree.spans[:, 1] + 0.3, 0)) / 2
    points[: tree.n_tips] = direction(frame.angles)
    points[-1] = points[tree.children[-1]].mean(axis=0)
    steps = np.linspace(0, 1, 24)[:, None] ** 2  # Close together near the rim, where branches bend most.
    branches = [_off_the_rim(start + steps * (stop - start)) for start, stop in _lines(tree, points)]
    return Shape(frame, branches, frame.height_at(_off_the_rim(points)))


def _off_the_rim(points: np.ndarray) -> np.ndarray:
    """Short chords hug the rim. This is the map from Klein's disc to Poincaré's, and a further pull."""
    squares = np.minimum(np.sum(points**2, axis=1, keepdims=True), 1)
    return points / (1 + np.sqrt(1 - squares)) ** 1.6


def unrooted(tree: Skeleton, horizontal: bool) -> Shape:
    """Felsenstein's equal-angle layout: each subtree has its own wedge, and branches keep their lengths."""
    headings = direction((tree.spans.mean(axis=1) + 0.5) * 2 * np.pi / tree.n_tips)
    heights = tree.grounded_heights / tree.top
    points = np.zeros_like(headings)
    for node, parent in reversed(list(enumerate(tree.parents.tolist()))):
        points[node] = points[parent] + abs(heights[parent] - heights[node]) * headings[node]
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    points *= 0.93 / (np.linalg.norm(points, axis=1).max() or 1)
    frame = Round(_name_angles(points[: tree.n_tips], headings[: tree.n_tips]), 1.0)
    return Shape(frame, _lines(tree, points), np.zeros(len(points)))


def _name_angles(tips: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Tips crowd, so names go on the circle: where each branch points, moved just enough to keep apart."""
    ahead = np.sum(tips * headings, axis=1)
    exits = tips + (np.sqrt(ahead**2 + 1 - np.sum(tips**2, axis=1)) - ahead)[:, None] * headings
    even = _evenly(len(tips))
    wanted = even + (np.arctan2(*exits.T) - even + np.pi) % (2 * np.pi) - np.pi
    packed, slack = 0.7 * even, 0.3 * np.pi
    shifts = isotonic_regression(wanted - packed).x
    middle = (shifts[0] + shifts[-1]) / 2
    return packed + np.clip(shifts, middle - slack, middle + slack)  # The last must not meet the first.


LAYOUTS: dict[str, Callable[[Skeleton, bool], Shape]] = {
    layout.__name__: layout for layout in (rectangular, fan, radial, unrooted, cladogram)
}
