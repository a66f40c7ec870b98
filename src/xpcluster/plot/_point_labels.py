"""Names beside points, placed by textalloc so that none collide."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from textalloc import get_non_overlapping_boxes

from xpcluster._checks import check_count
from xpcluster.plot._canvas import Fitted, points_per_pixel, size_of
from xpcluster.plot._colors import GREY
from xpcluster.plot._text import LINE, LITERAL, widest, wrapped

_FONT_SIZE = 8.0
_MARKER_RADIUS = 3.0
_NEAREST, _FARTHEST, _NEEDS_LEADER = 5.0, 70.0, 8.0
_CROWD = 300


class Label(NamedTuple):
    point: np.ndarray
    name: str
    color: str


def most_telling(priority: np.ndarray, limit: int | None, name: str, all_up_to: int, few: int) -> np.ndarray:
    """Indices by falling `priority`: `limit` of them, or by default all of a short list, else a `few`."""
    default = all_up_to if len(priority) <= all_up_to else few
    return np.argsort(-priority, kind="stable")[: default if limit is None else check_count(name, limit, 0)]


class PointLabels:
    """Labels that keep off each other and, where they can, off `points` and `arrows` from the origin.

    Earlier labels get the better places, and one with no place is hidden.
    """

    def __init__(
        self, ax: Axes, labels: Sequence[Label], points: np.ndarray, arrows: np.ndarray | None = None
    ) -> None:
        if not labels:
            return
        self.ax, self.points, self.arrows = ax, points, arrows
        self.anchors = np.array([label.point for label in labels])
        style = {"fontsize": _FONT_SIZE, "ha": "center", "va": "center", "in_layout": False, "zorder": 6}
        backing = {"boxstyle": "round,pad=0.05", "color": "white", "alpha": 0.75, "linewidth": 0}
        self.texts = [
            ax.text(*point, wrapped(name), color=color, bbox=backing, **style, **LITERAL)  # type: ignore[call-arg, arg-type]
            for point, name, color in labels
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

    def _obstacles(self) -> np.ndarray | None:
        points = self._on_page(self.points)
        if len(points) > _CROWD:  # One obstacle for each occupied cell bounds the work.
            points = np.unique(np.round(points / (3 * _MARKER_RADIUS)), axis=0) * 3 * _MARKER_RADIUS
        return np.hstack([points - _MARKER_RADIUS, points + _MARKER_RADIUS]) if len(points) else None

    def arrange(self) -> None:
        anchors, (width, height) = self._on_page(self.anchors), size_of(self.ax)
        in_view = np.flatnonzero(((anchors >= 0) & (anchors <= (width, height))).all(axis=1))
        shafts = None
        if self.arrows is not None:
            shafts = np.hstack([self._on_page(0 * self.arrows), self._on_page(self.arrows)])
        # textalloc.allocate would draw the figure, from inside a draw, and print when nothing fits.
        boxes, _ = get_non_overlapping_boxes(
            [(*anchors[i], *self.sizes[i], _FONT_SIZE) for i in in_view],
            xlims=(0, width),
            ylims=(0, height),
            aspect_ratio=width / height,
            margin=0.7 / width,
            min_distance=_NEAREST / width,
            max_distance=_FARTHEST / width,
            verbose=False,
            nbr_candidates=200,
            draw_all=True,
            scatter_xy=None,
            lines_xyxy=shafts,
            scatter_sizes=None,
            scatter_plot_bbs=self._obstacles(),
            text_scatter_sizes=None,
            direction=None,
            draw_lines=True,
            avoid_label_lines_overlap=False,
            avoid_crossing_label_lines=False,
            priority_strategy=None,
        )
        corners, leaders = {in_view[box[-1]]: np.array(box[:2]) for box in boxes}, []
        for i, text in enumerate(self.texts):
            text.set_visible(i in corners)
            if i in corners:
                edge = np.clip(anchors[i], corners[i], corners[i] + self.sizes[i])
                text.set_position(tuple(self._in_data(corners[i] + self.sizes[i] / 2)))
                if np.linalg.norm(edge - anchors[i]) > _NEEDS_LEADER or len(self.points) > 100:
                    leaders.append([self.anchors[i], self._in_data(edge)])
        self.leaders.set_segments(leaders)
