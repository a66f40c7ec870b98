"""Clusters on a map, or on two chosen columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from xpcluster._cluster import ClusterResult
from xpcluster._data.names import Names
from xpcluster._kmedoids import KMedoidsResult
from xpcluster._mds import MDSResult, mds
from xpcluster._pca import PCAResult, pca
from xpcluster._runtime.arguments import check_flag, choose
from xpcluster._runtime.dispatch import to_host
from xpcluster._smacof import SmacofResult
from xpcluster._system.typing import ArrayLike
from xpcluster.plot._canvas import Canvas, axes_for, keep_inside
from xpcluster.plot._inputs import (
    Grouping,
    column_names,
    column_places,
    fit_of,
    floats,
    grouping,
    row_names,
    table,
    two_components,
)
from xpcluster.plot._point_labels import PointLabels
from xpcluster.plot._scales import SCALES, set_scale
from xpcluster.plot._scatter import (
    MARKERS,
    OUTLINES,
    component_titles,
    draw_outline,
    draw_points,
    map_axes,
    room_for,
    row_labels,
)
from xpcluster.plot._text import literal, shortened

_MAPS = (PCAResult, MDSResult, SmacofResult)
_MDS_TITLES = ("MDS 1", "MDS 2")


class _View(NamedTuple):
    points: np.ndarray
    titles: Sequence[str]
    names: Sequence[str] | None
    is_map: bool = True


def clusters(
    result: Any,
    x: ArrayLike | None = None,
    *,
    labels: Any = None,
    columns: Sequence[str | int] | None = None,
    marker_by: Any = None,
    outline: str | None = "hull",
    centers: bool = True,
    axis_scale: str = "linear",
    names: Names = None,
    max_labels: int | None = None,
    ax: Canvas = None,
) -> Axes:
    """Draw the rows in two dimensions, coloured by cluster.

    Parameters
    ----------
    result : result or array of labels
        A ClusterResult; a k-means or k-medoids fit or labels, with `x`; or a PCA, MDS or SMACOF map.
    x : array or data frame of shape (n, d), optional
        The rows. They are shown on their first two principal axes, or as they are if d is 2.
    labels : array of shape (n,), optional
        The groups to colour by, in place of any that `result` has.
    columns : pair of names or numbers, optional
        Show these columns of `x` instead of a map.
    marker_by : array of shape (n,), optional
        A second grouping, such as known classes, shown by up to 12 markers.
    outline : {"hull", "ellipse", None}
        The convex hull of each group, or its 95% normal ellipse.
    centers : bool
        Mark each medoid, or else the mean of each group on the scale of the axes.
    axis_scale : {"linear", "sqrt", "log"}
        For columns, not maps.
    names : list, optional
        A name for each row; by default those of `result` or `x`. Rows without names get no labels.
    max_labels : int, optional
        By default all of up to 60 rows, else 20: each group's most central row, then its farthest.
    ax : Axes or empty Figure, optional

    Returns
    -------
    Axes
    """
    forward, back = choose("axis_scale", axis_scale, SCALES)
    trace = None if outline is None else choose("outline", outline, OUTLINES)
    centers = check_flag("centers", centers)
    own = None if isinstance(result, _MAPS) else grouping("result", result, None)
    view = _view(result, x, len(own.codes) if own else len(_map_of(result).points), columns, names)
    points, n_rows = view.points, len(view.points)
    groups = own if labels is None else grouping("labels", labels, n_rows)
    marks = None if marker_by is None else grouping("marker_by", marker_by, n_rows)
    if marks and len(marks.names) > len(MARKERS):
        raise ValueError(
            f"marker_by has {len(marks.names)} groups, but only {len(MARKERS)} markers can be told apart. "
            "Merge some groups, or pass them as labels."
        )
    _check_scale(view, axis_scale)
    if groups is None:
        groups, marks, trace, centers = marks, None, None, False

    scaled, members = forward(points), groups.members() if groups else [np.arange(n_rows)]
    middles = np.array([scaled[rows].mean(axis=0) for rows in members])
    if labels is None and isinstance(fit := fit_of(result), KMedoidsResult):
        middles = scaled[to_host(fit.medoids)]
    named = row_labels(points, view.names, groups, _priority(scaled, members, middles), max_labels)

    ax = (
        map_axes(ax, points, view.titles, legend=bool(groups), zoom=room_for(named))
        if view.is_map
        else _column_axes(ax, view, axis_scale, room_for(named))
    )
    drawn = draw_points(ax, points, groups, marks)
    if groups and trace:
        for rows, color in zip(members, groups.colors, strict=True):
            draw_outline(ax, back(trace(scaled[rows])), color)
    if groups and centers:
        _draw_centers(ax, back(middles), groups)
        drawn = np.vstack([drawn, back(middles)])
    PointLabels(keep_inside(ax), named, drawn)
    return ax


def _map_of(fit: Any) -> _View:
    if isinstance(fit, ClusterResult):
        ratios = fit.map_variance
        titles = _MDS_TITLES if ratios is None else component_titles((0, 1), floats(ratios))
        return _View(floats(fit.map), titles, fit.names)
    points = fit.scores if isinstance(fit, PCAResult) else fit.points
    pair = two_components((0, 1), points.shape[1])
    if isinstance(fit, PCAResult):
        return _View(
            floats(points[:, :2]), component_titles(pair, floats(fit.explained_variance_ratio)), fit.names
        )
    return _View(floats(points[:, :2]), _MDS_TITLES, fit.names)


def _view(result: Any, x: ArrayLike | None, n_rows: int, columns: Any, names: Names) -> _View:
    if columns is None and isinstance(result, (ClusterResult, *_MAPS)):
        view = _map_of(result)
        return view._replace(names=row_names(names, view.names, n_rows))
    if x is None:
        needs = "columns picks from x" if columns is not None else "result holds no coordinates"
        raise ValueError(f"x is missing, and {needs}. Pass the rows: clusters(result, x).")
    if columns is None and getattr(result, "metric", None) == "precomputed":
        return _view(mds(x, metric="precomputed", names=result.names), None, n_rows, None, names)
    values, naming = table(x, n_rows, result, names)
    n_columns = values.shape[1]
    if columns is None and n_columns > 2:
        return _map_of(pca(values, 2))._replace(names=naming.rows)
    titles = column_names(naming.columns, n_columns)
    if columns is None and n_columns == 1:
        return _View(np.column_stack([values, np.arange(n_rows) + 1.0]), [*titles, "row"], naming.rows, False)
    pair = [0, 1] if columns is None else column_places(columns, naming.columns, n_columns)
    if len(pair) != 2:
        raise ValueError(f"columns must name 2 columns, one for each axis; got {len(pair)}.")
    return _View(floats(values[:, pair]), [titles[j] for j in pair], naming.rows, False)


def _check_scale(view: _View, axis_scale: str) -> None:
    if axis_scale == "linear":
        return
    if view.is_map:
        raise ValueError(f"axis_scale={axis_scale!r} applies to columns, not to a map. Pass x and columns.")
    for title, lowest in zip(view.titles, view.points.min(axis=0), strict=True):
        if lowest < 0 or (lowest == 0 and axis_scale == "log"):
            raise ValueError(
                f"axis_scale={axis_scale!r} cannot show {lowest:zg}, in {title}. "
                "Pass x before centering, or use 'linear'."
            )


def _column_axes(canvas: Canvas, view: _View, axis_scale: str, zoom: float) -> Axes:
    ax = axes_for(canvas, 150 + 460 * zoom, 45 + 400 * zoom)
    ax.set_xlabel(shortened(view.titles[0]), **literal(view.titles[0]))
    ax.set_ylabel(shortened(view.titles[1]), **literal(view.titles[1]))
    set_scale(ax, axis_scale)
    ax.margins(0.08)
    return ax


def _draw_centers(ax: Axes, middles: np.ndarray, groups: Grouping) -> None:
    style: dict[str, Any] = {"s": 90, "marker": "X", "edgecolors": "black", "linewidths": 0.7}
    ax.scatter(middles[:, 0], middles[:, 1], c=groups.colors, zorder=4, label="_centers", **style)


def _priority(points: np.ndarray, members: list[np.ndarray], middles: np.ndarray) -> np.ndarray:
    """The groups take turns: first each one's most central row, then its rows from the outside in."""
    priority, spread = np.empty(len(points)), np.ptp(points, axis=0)
    for rows, middle in zip(members, middles, strict=True):
        distances = np.linalg.norm((points[rows] - middle) / np.where(spread > 0, spread, 1), axis=1)
        priority[rows[np.roll(np.argsort(-distances, kind="stable"), 1)]] = -np.arange(len(rows))
    return priority
