"""Names beside points, placed by textalloc so that none collide."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from textalloc import get_non_overlapping_boxes

from xpcluster._runtime.arguments import check_count
from xpcluster.plot._canvas import Fitted, points_per_pixel, size_of
from xpcluster.plot._colors import GREY
from xpcluster.plot._text import LINE, literal, widest, wrapped

_FONT_SIZE = 8.0
_MARKER_RADIUS = 3.3
_NEAREST, _FARTHEST, _NEEDS_LEADER = 5.0, 70.0, 8.0
_CROWD = 300
_FEW_LABELS = 45


class Label(NamedTuple):
    point: np.ndarray
    name: str
    color: str


def most_telling(priority: np.ndarray, limit: int | None, name: str, all_up_to: int, few: int) -> np.ndarray:
    """Indices by falling `priority`: `limit` of them, or by default all of a short list, else a `few`."""
    default = all_up_to if len(priority) <= all_up_to else few
    return np.argsort(-priority, kind="stable")[: default if limit is None else check_count(name, limit, 0)]


class PointLabels:
    """Labels that keep off each other, off `points`, and off `arrows` from the origin.

    Earlier labels get the better places, and one with no place is hidden. The arrows' labels come first.
    """

    def __init__(
        self, ax: Axes, labels: Sequence[Label], points: np.ndarray, arrows: np.ndarray | None = None
    ) -> None:
        if not labels:
            return
        self.ax, self.points = ax, points
        self.arrows = np.empty((0, 2)) if arrows is None else arrows
        self.anchors = np.array([label.point for label in labels])
        style: dict[str, Any] = {"fontsize": _FONT_SIZE, "ha": "center", "va": "center", "in_layout": False}
        backing = {"boxstyle": "round,pad=0.05", "color": "white", "alpha": 0.75, "linewidth": 0}
        self.texts = [
            ax.text(x, y, wrapped(name), color=color, bbox=backing, zorder=6, **style, **literal(name))
            for (x, y), name, color in labels
        ]
        lines = [text.get_text().split("\n") for text in self.texts]
        self.sizes = _FONT_SIZE * np.array([(widest(parts), LINE * len(parts) - 0.2) for parts in lines])
        self.leaders = LineCollection([], colors=GREY, linewidths=0.5, zorder=2.5)
        ax.add_collection(self.leaders, autolim=False)
        ax.autoscale_view()
        Fitted(ax, self.arrange, follows_limits=True)

    def _on_page(self, points: np.ndarray) -> np.ndarray:
        return (self.ax.transData.transform(points) - self.ax.bbox.p0) * points_per_pixel(self.ax)

    def _in_data(self, points: np.ndarray) -> np.ndarray:
        return self.ax.transData.inverted().transform(points / points_per_pixel(self.ax) + self.ax.bbox.p0)

    def _markers(self) -> np.ndarray:
        points = self._on_page(self.points)
        if len(points) > _CROWD:  # One obstacle for each occupied cell bounds the work.
            points = np.unique(np.round(points / (2 * _MARKER_RADIUS)), axis=0) * 2 * _MARKER_RADIUS
        return np.hstack([points - _MARKER_RADIUS, points + _MARKER_RADIUS])

    def _place(self, anchors: np.ndarray) -> dict[int, np.ndarray]:
        """The box of each label that finds room. Those that matter most try again on easier terms."""
        page, markers, nothing = size_of(self.ax), self._markers(), np.empty((0, 4))
        shafts = np.hstack([self._on_page(0 * self.arrows), self._on_page(self.arrows)])
        in_view = np.flatnonzero(((anchors >= 0) & (anchors <= page)).all(axis=1))
        variables, rows = np.split(in_view, [np.count_nonzero(in_view < len(self.arrows))])
        attempts = [
            (variables, markers, shafts, True),
            (variables, nothing, nothing, False),
            (rows, markers, shafts, True),
            (rows if len(in_view) <= _FEW_LABELS else rows[:0], markers, nothing, False),
        ]
        boxes: dict[int, np.ndarray] = {}
        for labels, obstacles, lines, tidy in attempts:
            waiting = {i: (*anchors[i], *self.sizes[i]) for i in labels.tolist() if i not in boxes}
            boxes |= _search(waiting, page, np.vstack([obstacles, *boxes.values()]), lines, tidy)
        return boxes

    def arrange(self) -> None:
        anchors = self._on_page(self.anchors)
        boxes, leaders = self._place(anchors), []
        for i, text in enumerate(self.texts):
            text.set_visible(i in boxes)
            if i in boxes:
                corners = boxes[i].reshape(2, 2)
                edge = np.clip(anchors[i], corners[0], corners[1])
                text.set_position(tuple(self._in_data(corners.mean(axis=0))))
                if np.linalg.norm(edge - anchors[i]) > _NEEDS_LEADER or len(self.points) > _FEW_LABELS:
                    leaders.append([self.anchors[i], self._in_data(edge)])
        self.leaders.set_segments(leaders)


def _search(
    labels: dict[int, tuple[float, ...]],
    page: np.ndarray,
    obstacles: np.ndarray,
    lines: np.ndarray,
    tidy: bool,
) -> dict[int, np.ndarray]:
    """Boxes for labels given as (x, y, width, height). If `tidy`, no leader passes under a label."""
    width, height = page
    # textalloc.allocate would draw the figure, from inside a draw, and print when nothing fits.
    found, _ = get_non_overlapping_boxes(
        [(*label, _FONT_SIZE) for label in labels.values()],
        xlims=(0, width),
        ylims=(0, height),
        aspect_ratio=width / height,
        margin=0.7 / width,
        min_distance=_NEAREST / width,
        max_distance=_FARTHEST * (1 if tidy else 1.5) / width,
        verbose=False,
        nbr_candidates=200 if tidy else 600,
        draw_all=False,
        scatter_xy=None,
        lines_xyxy=lines if len(lines) else None,
        scatter_sizes=None,
        scatter_plot_bbs=obstacles if len(obstacles) else None,
        text_scatter_sizes=None,
        direction=None,
        draw_lines=True,
        avoid_label_lines_overlap=tidy,
        avoid_crossing_label_lines=False,
        priority_strategy=None,
    )
    keys = list(labels)
    return {keys[i]: np.array([x, y, x + w, y + h]) for x, y, w, h, _, i in found}
