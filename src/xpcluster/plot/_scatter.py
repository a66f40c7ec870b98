"""Rows as points: colours, markers, outlines, labels and the legend."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon
from scipy.spatial import ConvexHull, QhullError

from xpcluster.plot._canvas import MOST_IN_LEGEND, Canvas, add_legend, axes_for, direction
from xpcluster.plot._colors import FAINT, GREY, INK
from xpcluster.plot._inputs import Grouping
from xpcluster.plot._point_labels import Label, most_telling

MARKERS = "o^sDvP*<>phd"
_MOST_POINTS = 20_000


def _hull(points: np.ndarray) -> np.ndarray:
    spread = np.ptp(points, axis=0)
    try:
        return points[ConvexHull((points - points[0]) / np.where(spread > 0, spread, 1)).vertices]
    except QhullError:  # The points are in a line.
        along = points[:, spread.argmax()]
        return points[[along.argmin(), along.argmax()]]


def _ellipse(points: np.ndarray) -> np.ndarray:
    """Holds 95% of a normal distribution with the mean and covariance of the points."""
    if len(points) < 3:
        return _hull(points)
    variances, axes = np.linalg.eigh(np.cov(points.T))
    radii = np.sqrt(-2 * np.log(0.05) * np.maximum(variances, 0))
    return points.mean(axis=0) + (direction(np.linspace(0, 2 * np.pi, 120)) * radii) @ axes.T


OUTLINES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"hull": _hull, "ellipse": _ellipse}


def room_for(labels: Sequence[Label]) -> float:
    """How much to enlarge a figure that has these labels."""
    return float(np.clip(np.sqrt(len(labels) / 26), 1, 1.6))


def map_axes(ax: Canvas, points: np.ndarray, titles: Sequence[str], *, legend: bool, zoom: float = 1) -> Axes:
    """Axes with one scale for both directions, so that distances on the page are true."""
    width, height = np.ptp(points, axis=0)
    shape = float(np.clip(height / width if width else 1, 0.65, 1.1))
    ax = axes_for(ax, 60 + 460 * zoom + 90 * legend, 45 + 460 * zoom * shape)
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.1)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    for line in (ax.axhline, ax.axvline):
        line(0, color=FAINT, linewidth=0.6, zorder=0)
    return ax


def component_titles(components: Sequence[int], ratios: np.ndarray) -> list[str]:
    return [f"PC{j + 1} ({ratios[j]:.1%})" for j in components]


def _drawn_rows(groups: Grouping | None, n_rows: int) -> np.ndarray:
    """All rows, or of very many an even sample in which small groups stay visible."""
    step = -(-n_rows // _MOST_POINTS)
    members = [np.arange(n_rows)] if groups is None else groups.members()
    return np.concatenate([rows[:: max(min(step, len(rows) // 100), 1)] for rows in members])


def _point_style(n_points: int) -> dict[str, Any]:
    size = float(np.clip(450 / np.sqrt(n_points), 3, 36))
    return {
        "s": size,
        "linewidths": 0,
        "alpha": 0.9 if n_points < 1000 else 0.6,
        "rasterized": n_points > 1000,
    }


def draw_points(
    ax: Axes, points: np.ndarray, groups: Grouping | None, marks: Grouping | None = None
) -> np.ndarray:
    """Colour by `groups` and mark by `marks`, or else by `groups` too. Return the points drawn."""
    rows = _drawn_rows(groups, len(points))
    style = _point_style(len(rows))
    if groups is None:
        ax.scatter(*points[rows].T, color=GREY, zorder=3, **style)
        return points[rows]
    colors, shapes = np.array(groups.colors)[groups.codes[rows]], (marks or groups).codes[rows] % len(MARKERS)
    for shape in np.unique(shapes):
        chosen = shapes == shape
        x, y = points[rows[chosen]].T
        ax.scatter(x, y, c=colors[chosen], marker=MARKERS[shape], zorder=3, **style)
    add_legend(ax, _legend_entries(groups, marks))
    return points[rows]


def _legend_entries(groups: Grouping, marks: Grouping | None) -> list[tuple[Artist, str]]:
    def key(color: str, marker: str) -> Artist:
        return Line2D([], [], color=color, marker=marker, linestyle="", markeredgewidth=0, markersize=7)

    entries = []
    if len(groups.names) <= MOST_IN_LEGEND:
        for i, size in enumerate(np.bincount(groups.codes)):
            marker = "s" if marks else MARKERS[i % len(MARKERS)]
            entries.append((key(groups.colors[i], marker), f"{groups.names[i]} (n = {size:,})"))
    if marks:
        entries.append((key("none", ""), ""))
        entries += [(key(INK, marker), name) for marker, name in zip(MARKERS, marks.names, strict=False)]
    return entries


def draw_outline(ax: Axes, corners: np.ndarray, color: str) -> None:
    ax.add_patch(
        Polygon(corners, facecolor=to_rgba(color, 0.1), edgecolor=to_rgba(color, 0.7), linewidth=0.9)
    )


def row_labels(
    points: np.ndarray,
    names: Sequence[str] | None,
    groups: Grouping | None,
    priority: np.ndarray,
    max_labels: int | None,
    few: int = 20,
) -> list[Label]:
    rows = most_telling(priority, max_labels, "max_labels", 60, few)
    if names is None:
        return []
    return [Label(points[i], names[i], groups.colors[groups.codes[i]] if groups else INK) for i in rows]
