"""Where a tree's (place, height) coordinates lie on the page: along a line, or around a circle."""

import dataclasses
import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from xpcluster.plot._canvas import direction, size_of
from xpcluster.plot._text import FONT_SIZE, LINE

_HEADROOM = 1.03
_ROOT_RADIUS = 0.06


@dataclasses.dataclass
class Straight:
    """Tips along the bottom, or down the right side. Data coordinates are places and heights."""

    n_tips: int
    top: float
    horizontal: bool

    def project(self, places: Any, heights: Any) -> np.ndarray:
        pair = np.broadcast_arrays(places, heights)
        return np.stack(pair[::-1] if self.horizontal else pair, axis=-1).astype(float)

    def across(self, start: float, stop: float, height: float) -> np.ndarray:
        return self.project([start, stop], height)

    def outward(self, place: float) -> float:
        """The direction away from the root, in degrees."""
        return 0 if self.horizontal else 270

    def figure_size(self, text_width: float) -> tuple[float, float]:
        along, depth = max(self.n_tips * FONT_SIZE * (LINE + 0.1), 200), text_width * FONT_SIZE
        depth += max(380 if self.horizontal else 260, 0.7 * depth)
        return (depth + 20, along + 50) if self.horizontal else (max(along, 380) + 60, depth + 20)

    def dress(self, ax: Axes, height_label: str | None) -> None:
        if height_label is None:
            ax.set_axis_off()
            return
        heights, places = (ax.xaxis, ax.yaxis) if self.horizontal else (ax.yaxis, ax.xaxis)
        side = "bottom" if self.horizontal else "left"
        ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, self.top))
        heights.set_ticks(ticks[(ticks >= 0) & (ticks <= self.top * _HEADROOM)])
        heights.set_label_text(height_label)
        places.set_ticks([])
        ax.grid(False)
        for name, spine in ax.spines.items():
            spine.set_visible(name == side)
        ax.spines[side].set_bounds(0, self.top)

    def fit(self, ax: Axes, text_width: float) -> tuple[float, float]:
        """Set limits that leave room for names. Return their font size, and that size as a height."""
        along, depth = size_of(ax)[::-1] if self.horizontal else size_of(ax)
        font = min(FONT_SIZE, along / (self.n_tips + 0.4) / LINE, 0.6 * depth / text_width)
        em = font * self.top * _HEADROOM / (depth - font * text_width)
        places, heights = (-0.7, self.n_tips - 0.3), (-em * text_width, self.top * _HEADROOM)
        if self.horizontal:
            ax.set(xlim=heights[::-1], ylim=places[::-1])
        else:
            ax.set(xlim=places, ylim=heights)
        return font, em


@dataclasses.dataclass
class Round:
    """Tips on the unit circle at rising `angles`, clockwise from the top, with the root in the middle."""

    angles: np.ndarray
    top: float

    @functools.cached_property
    def _pitch(self) -> float:
        return float(np.diff(self.angles).min())

    def _angle(self, places: Any) -> np.ndarray:
        """Measured from the nearest tip, so that a box hugs its names even beside a wide gap."""
        nearest = np.clip(np.round(places), 0, len(self.angles) - 1).astype(int)
        return self.angles[nearest] + (places - nearest) * self._pitch

    @property
    def _least_radius(self) -> float:
        """In font sizes, to keep neighbouring names apart."""
        return LINE * max(1 / self._pitch, 4)

    def project(self, places: Any, heights: Any) -> np.ndarray:
        radii = 1 - (1 - _ROOT_RADIUS) * np.asarray(heights) / self.top
        return radii[..., None] * direction(self._angle(places))

    def height_at(self, points: np.ndarray) -> np.ndarray:
        return (1 - np.linalg.norm(points, axis=-1)) * self.top / (1 - _ROOT_RADIUS)

    def across(self, start: float, stop: float, height: float) -> np.ndarray:
        n_steps = 2 + int(40 * abs(self._angle(stop) - self._angle(start)))
        return self.project(np.linspace(start, stop, n_steps), height)

    def outward(self, place: float) -> float:
        return float(90 - np.degrees(self._angle(place))) % 360

    def figure_size(self, text_width: float) -> tuple[float, float]:
        side = 2 * FONT_SIZE * (text_width + max(self._least_radius, 18, 0.6 * text_width)) + 10
        return side, side

    def dress(self, ax: Axes, height_label: str | None) -> None:
        ax.set_aspect("equal")
        ax.set_axis_off()

    def fit(self, ax: Axes, text_width: float) -> tuple[float, float]:
        half = size_of(ax).min() / 2
        font = min(FONT_SIZE, half / (text_width + max(self._least_radius, 0.6 * text_width)))
        radius = half - font * text_width
        ax.set(xlim=(-half / radius, half / radius), ylim=(-half / radius, half / radius))
        return font, font / radius * self.top / (1 - _ROOT_RADIUS)
