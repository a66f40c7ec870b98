"""A table in colours, with its rows in the order of a tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.transforms import Affine2D, ScaledTranslation, blended_transform_factory

from xpcluster._cluster import ClusterResult
from xpcluster._data.names import Names
from xpcluster._runtime.arguments import check_flag
from xpcluster._scale import scale as z_scores
from xpcluster._system.typing import ArrayLike
from xpcluster._tree import Tree
from xpcluster.plot._canvas import Canvas, axes_for, keep_inside, size_of
from xpcluster.plot._frames import Straight
from xpcluster.plot._inputs import band_means, column_names, column_places, table
from xpcluster.plot._skeleton import Skeleton, skeleton_of, tree_of
from xpcluster.plot._text import FONT_SIZE, MOST_NAMED_ROWS, name_ticks, shortened, widest
from xpcluster.plot._tree_layouts import draw_branches, elbows

_TREE, _STRIP = 0.28, 0.035  # Widths, where the table's is 1.


def heatmap(
    x: ArrayLike,
    tree: Tree | ClusterResult,
    n_clusters: int | None = None,
    *,
    height: float | None = None,
    columns: Sequence[str | int] | None = None,
    scale: bool | None = None,
    names: Names = None,
    ax: Canvas = None,
) -> Axes:
    """Draw a table beside its tree, with the rows in the tree's order.

    Parameters
    ----------
    x : array or data frame of shape (n, d)
        Above 500 rows, neighbours in the tree are averaged into 500 bands.
    tree : Tree or ClusterResult
    n_clusters, height
        Where to cut, as for `dendrogram`.
    columns : list of names or numbers, optional
        The columns to show. If the columns have no names, d new names label them instead.
    scale : bool, optional
        Show z-scores. By default only for a ClusterResult that was scaled.
    names : list, optional
        A name for each row, shown for up to 100 rows; by default those of `tree` or `x`.
    ax : Axes or empty Figure, optional

    Returns
    -------
    Axes
    """
    skeleton = skeleton_of(tree, n_clusters, height, None)
    n_rows = len(skeleton.order)
    values, naming = table(x, n_rows, tree_of(tree), names)
    values, titles = _chosen(values, naming.columns, columns)
    scale = getattr(tree, "scaled", False) if scale is None else check_flag("scale", scale)
    bands, _ = band_means(z_scores(values) if scale else values, skeleton.order)
    rows = list(map(shortened, skeleton.tip_names(naming.rows))) if n_rows <= MOST_NAMED_ROWS else []
    titles = list(map(shortened, titles))
    ax = axes_for(
        ax,
        (1 + _TREE + _STRIP) * float(np.clip(13 * len(titles), 320, 620)) + FONT_SIZE * widest(rows) + 30,
        (max(12.5 * n_rows, 150) if rows else 440) + max(FONT_SIZE * widest(titles), 40) + 30,
    )

    image = ax.imshow(
        bands, extent=(0, 1, n_rows, 0), aspect="auto", interpolation="nearest", **_color_range(bands)
    )
    _draw_tree(ax, skeleton)
    _draw_key(ax, image, "z-score" if scale else "")
    ax.set(xlim=(-_TREE - _STRIP - 0.01, 1), ylim=(n_rows, 0))
    ax.spines[:].set_visible(False)
    ax.grid(False)
    ax.yaxis.tick_right()
    ax.tick_params(length=2)
    for _ in range(2):  # The names take room from the table, which decides how many of them fit.
        width, depth = size_of(keep_inside(ax))
        pitch, middles = (
            width / np.ptp(ax.get_xlim()) / len(titles),
            (np.arange(len(titles)) + 0.5) / len(titles),
        )
        name_ticks(ax.xaxis, middles, titles, pitch, _contrast(bands), rotation=90)
        name_ticks(ax.yaxis, np.arange(len(rows)) + 0.5, rows, depth / n_rows, np.zeros(len(rows)))
    return keep_inside(ax)


def _chosen(
    values: np.ndarray, known: Sequence[str] | None, columns: Any
) -> tuple[np.ndarray, Sequence[str]]:
    n_columns = values.shape[1]
    titles = column_names(known, n_columns)
    if columns is None:
        return values, titles
    if known is None and np.shape(columns) == (n_columns,) and all(isinstance(name, str) for name in columns):
        return values, list(columns)
    places = column_places(columns, known, n_columns)
    return values[:, places], [titles[j] for j in places]


def _contrast(bands: np.ndarray) -> np.ndarray:
    """How well each column follows the tree: the likeness of its values in neighbouring rows."""
    centered = bands - bands.mean(axis=0)
    return np.sum(centered[1:] * centered[:-1], axis=0)


def _color_range(bands: np.ndarray) -> dict[str, Any]:
    if bands.min() >= 0 or bands.max() <= 0:
        return {"cmap": "viridis"}
    # A few outliers would otherwise leave everything else white.
    reach = np.quantile(np.abs(bands[bands != 0]), 0.99, method="higher")
    return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}


def _draw_tree(ax: Axes, tree: Skeleton) -> None:
    edges = np.concatenate([[0], np.cumsum(tree.sizes)])
    beside = tree._replace(heights=-_STRIP - _TREE * tree.grounded_heights / tree.top)
    places = tree.centered((edges[:-1] + edges[1:]) / 2)
    draw_branches(ax, tree, elbows(beside, Straight(tree.n_tips, 1, horizontal=True), places))
    for root in tree.group_roots:
        start, stop = edges[tree.spans[root] + (0, 1)]
        ax.fill_betweenx([start, stop], -_STRIP, -0.2 * _STRIP, color=tree.color(root), linewidth=0)
        if (stop - start) / edges[-1] * size_of(ax)[1] > 2 * FONT_SIZE and tree.groups[root] < 10:
            style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8, "weight": "bold"}
            ax.text(-0.6 * _STRIP, (start + stop) / 2, str(tree.groups[root]), color="white", **style)
        if start:
            ax.plot([-_STRIP, 1], [start, start], color="white", linewidth=1.5, solid_capstyle="butt")


def _draw_key(ax: Axes, image: AxesImage, title: str) -> None:
    """In the corner under the tree, beside the column names."""
    origin = ScaledTranslation(0, 0, ax.transAxes)  # type: ignore[arg-type]
    points = Affine2D().scale(1 / 72) + ax.figure.figure.dpi_scale_trans + origin
    corner = ax.inset_axes((0.02, -16, 0.17, 7), transform=blended_transform_factory(ax.transAxes, points))
    clipped = np.abs(np.asarray(image.get_array())).max() > np.abs(image.get_clim()).max()
    key = ax.figure.colorbar(
        image, cax=corner, orientation="horizontal", extend="both" if clipped else "neither"
    )
    key.set_label(title, fontsize=8)
    corner.tick_params(labelsize=7, length=2)
    corner.locator_params(nbins=3)
