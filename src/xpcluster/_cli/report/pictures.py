"""The report's pictures, as PNG: its size does not grow with the table, and no name in it can be markup."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

import xpcluster as xc
from xpcluster import plot
from xpcluster._data.names import Naming
from xpcluster._runtime.dispatch import to_host

from ..analysis import Analysis
from ..progress import tracked

_DOTS_PER_INCH = 144
_CSS_PIXELS_PER_INCH = 96
_MOST_MARKERS = 12

Drawing = tuple[str, str, Callable[..., object]]


class Picture(NamedTuple):
    title: str
    caption: str
    png: str  # In base 64.
    width: int
    height: int


def draw_pictures(analysis: Analysis) -> list[Picture]:
    # The user's matplotlibrc has no say in the report.
    with matplotlib.style.context("default"), warnings.catch_warnings(record=True) as caught:
        drawings = tracked(list(_drawings(analysis)), "drawing", "pictures")
        pictures = [Picture(title, caption, *_render(draw)) for title, caption, draw in drawings]
    # Matplotlib warns once for each letter that its font lacks.
    no_glyph = "The pictures' font lacks letters of some names. The report's text has them in full."
    for message in dict.fromkeys(no_glyph if "Glyph" in str(w.message) else w.message for w in caught):
        warnings.warn(message, stacklevel=1)
    return pictures


def _render(draw: Callable[..., object]) -> tuple[str, int, int]:
    figure, png = Figure(), io.BytesIO()
    draw(ax=figure)
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    width, height = np.rint(figure.get_size_inches() * _CSS_PIXELS_PER_INCH).astype(int).tolist()
    return base64.b64encode(png.getvalue()).decode(), width, height


def _marker_groups(truth: list[str] | None) -> list[str] | None:
    if truth is None or len(set(truth)) > _MOST_MARKERS:
        return None
    # In the legend, a bare number would pass for a cluster.
    return [f"group {group}" if group.isdecimal() else group for group in truth]


def _drawings(analysis: Analysis) -> Iterator[Drawing]:
    result, table = analysis.result, analysis.data.table
    tree = result.fit if isinstance(result.fit, xc.Tree) else None
    known = _marker_groups(table.truth)
    axes = "by classical MDS" if result.map_variance is None else "on their first two principal components"
    caption = f"The rows {axes}. Colours show clusters{', and markers known groups' if known else ''}."
    yield "Map", caption, partial(plot.clusters, result, marker_by=known)
    if tree is not None:
        caption = f"The order in which the rows join, and the cut that gives k = {result.n_clusters}."
        yield "Tree", caption, partial(plot.dendrogram, tree, result.n_clusters)
    if result.silhouette is not None:
        caption = "Near 1, a row sits well in its cluster. Below 0, it is closer to another one."
        yield "Silhouette", caption, partial(plot.silhouette, result)
    if result.gap is not None:
        caption = "The gap is how much tighter the clusters are than those of data with no structure."
        yield "Choice of k", caption, partial(plot.gap, result.gap)
    if not analysis.has_measurements or min(table.values.shape) < 2:
        return
    data = analysis.data
    if tree is not None and not data.streamed:
        x = to_host(xc.scale(data.x) if result.scaled else data.x)
        caption = f"The {'z-scores' if result.scaled else 'values'}, with the rows in the order of the tree."
        yield "Heat map", caption, partial(plot.heatmap, x, tree, result.n_clusters, columns=table.columns)
    components = Naming(None, tuple(table.columns)).attach(xc.pca(data.x, 2, scale=result.scaled))
    caption = "How the columns correlate with the first two principal components."
    yield "Columns", caption, partial(plot.correlation_circle, components)
