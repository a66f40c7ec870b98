"""Figures, legends and sizes. Lengths are in points."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from xpcluster.plot._text import FONT_SIZE, literal, wrapped

Canvas: TypeAlias = Axes | Figure | None

MOST_IN_LEGEND = 30
_LONGEST_SIDE = 40 * 72
_LEGEND_ROWS = 22


def axes_for(ax: Canvas, width: float = 460, height: float = 300) -> Axes:
    """The caller's axes, or new ones in a figure of this size."""
    if isinstance(ax, Axes):
        return ax
    inches = (min(width, _LONGEST_SIDE) / 72, min(height, _LONGEST_SIDE) / 72)
    if ax is None:
        from matplotlib import pyplot  # Only here, so that callers with their own figures never load it.

        ax = pyplot.figure(figsize=inches)
    if not isinstance(ax, Figure) or ax.axes:
        raise TypeError(f"ax must be Matplotlib axes, an empty figure or None; got {ax!r}.")
    ax.set_size_inches(inches)
    ax.set_layout_engine("constrained")
    axes = ax.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=FONT_SIZE)
    return axes


def points_per_pixel(ax: Axes) -> float:
    return 72 / ax.figure.dpi


def size_of(ax: Axes) -> np.ndarray:
    return np.array(ax.bbox.size) * points_per_pixel(ax)


class Fitted(Artist):
    """Arranges text whenever the axes are drawn at a new size or with new limits.

    Text is measured in points and data is not, and the final size is known only after the figure's layout.
    """

    zorder = -np.inf

    def __init__(self, ax: Axes, arrange: Callable[[], None], *, follows_limits: bool) -> None:
        super().__init__()
        self._ax, self._arrange, self._follows_limits = ax, arrange, follows_limits
        self._view = np.full(6, np.nan)
        self.set_in_layout(False)
        ax.add_artist(self)
        ax.apply_aspect()
        self.refresh()

    def refresh(self) -> None:
        view = np.array([*size_of(self._ax), *np.multiply(self._ax.viewLim.bounds, self._follows_limits)])
        if not np.allclose(view, self._view, rtol=1e-4, atol=0):
            self._view = view
            self._arrange()

    def draw(self, renderer: RendererBase) -> None:
        self.refresh()


def direction(angles: np.ndarray) -> np.ndarray:
    """Unit vectors, clockwise from the top."""
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1)


def add_legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """To the right of the axes, where it hides nothing."""
    if not entries:
        return
    legend = ax.legend(
        [handle for handle, _ in entries],
        ["-"] * len(entries),  # Matplotlib drops an entry that starts with an underscore.
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=FONT_SIZE,
        handletextpad=0.3,
        ncols=-(-len(entries) // _LEGEND_ROWS),
    )
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=wrapped(name), **literal(name))


def keep_inside(ax: Axes) -> Axes:
    """With no layout engine to do so, shrink the axes until their legend and labels are in the figure."""
    figure = ax.figure.figure
    if figure.get_layout_engine() is not None:
        return ax
    whole, page, to_figure = ax.get_tightbbox(), ax.figure.bbox, ax.figure.transSubfigure
    assert whole is not None
    box = ax.get_position(original=True).transformed(to_figure)
    # A legend must not reach into the next axes either.
    cell = ax.get_subplotspec()
    right = page.x0 + page.width * (1 if cell is None else min(cell.get_position(figure).x1 + 0.02, 1))
    spill = np.array([page.x0 - whole.x0, page.y0 - whole.y0, whole.x1 - right, whole.y1 - page.y1])
    if spill.max() > 0:
        spill = np.where(spill > 0, np.minimum(spill + 3, 0.6 * np.tile(box.size, 2)), 0)
        shrunk = Bbox.from_extents(*(box.extents + spill * [1, 1, -1, -1]))
        ax.set_position(shrunk.transformed(to_figure.inverted()))
        ax.set_in_layout(True)
    return ax
