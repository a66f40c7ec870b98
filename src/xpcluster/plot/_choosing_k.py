"""Pictures that help to choose and judge the number of clusters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from xpcluster._cluster import ClusterResult
from xpcluster._data.names import Names
from xpcluster._gap import GapResult
from xpcluster._kmeans import KMeansResult
from xpcluster._kmedoids import KMedoidsResult
from xpcluster._runtime.dispatch import to_host
from xpcluster.plot._canvas import MOST_IN_LEGEND, Canvas, add_legend, axes_for, keep_inside, size_of
from xpcluster.plot._colors import GREY, INK
from xpcluster.plot._inputs import band_means, expect, fit_of, floats, grouping, row_names
from xpcluster.plot._text import FONT_SIZE, MOST_NAMED_ROWS, name_ticks, shortened, widest


def _gap_of(result: Any) -> GapResult:
    if isinstance(result, ClusterResult):
        if result.gap is None:
            raise ValueError("result has no gap statistic, as n_clusters was given. Pass gap_statistic(x).")
        return result.gap
    return expect("result", result, GapResult, "Make one with gap_statistic(x).")


def _draw_curve(
    canvas: Canvas, counts: np.ndarray, values: np.ndarray, title: str, chosen: GapResult | None
) -> Axes:
    ax = axes_for(canvas)
    ax.plot(counts, values, "o-", color=INK, markersize=4, linewidth=1.2)
    ax.xaxis.set_major_locator(MaxNLocator(15, integer=True, min_n_ticks=1))
    ax.set(xlabel="Number of clusters k", ylabel=title, xlim=(counts[0] - 0.5, counts[-1] + 0.5))
    if chosen is not None:
        k = int(chosen.n_clusters)
        ax.axvline(
            k, color=GREY, linestyle="--", linewidth=0.9, label=f"k = {k} (gap statistic, {chosen.rule})"
        )
        ax.plot(k, values[k - 1], "o", markersize=11, markerfacecolor="none", color=INK)
        ax.legend(fontsize=FONT_SIZE, loc="best", edgecolor="none")
    return ax


def gap(result: GapResult | ClusterResult, *, ax: Canvas = None) -> Axes:
    """Draw the gap statistic against k, with bars of one standard error and the chosen k.

    Parameters
    ----------
    result : GapResult, or a ClusterResult that chose its k
    ax : Axes or empty Figure, optional

    Returns
    -------
    Axes
    """
    fit = _gap_of(result)
    values = floats(fit.gap)
    counts = np.arange(len(values)) + 1
    ax = _draw_curve(ax, counts, values, "Gap statistic", fit)
    ax.errorbar(counts, values, floats(fit.se), fmt="none", ecolor=INK, elinewidth=0.8, capsize=3)
    return keep_inside(ax)


def elbow(result: GapResult | ClusterResult | Iterable[Any], *, ax: Canvas = None) -> Axes:
    """Draw the dispersion within clusters against k.

    Parameters
    ----------
    result : GapResult, a ClusterResult that chose its k, or a list of fits
        Of a gap statistic, ``exp(log_w)`` is drawn; of k-means fits their inertia; of k-medoids their cost.
    ax : Axes or empty Figure, optional

    Returns
    -------
    Axes
    """
    if not isinstance(result, Iterable):
        fit = _gap_of(result)
        values = np.exp(floats(fit.log_w))
        return keep_inside(
            _draw_curve(ax, np.arange(len(values)) + 1, values, "Dispersion within clusters", fit)
        )
    fits = list(map(fit_of, result))
    if {type(fit) for fit in fits} not in ({KMeansResult}, {KMedoidsResult}):
        raise TypeError(
            "result must list only k-means fits or only k-medoids fits, "
            "such as [kmeans(x, k) for k in range(1, 11)]. For a tree, pass gap_statistic(x, method=...)."
        )
    measure = "inertia" if isinstance(fits[0], KMeansResult) else "cost"
    counts, values = np.array(sorted((fit.sizes.shape[0], float(getattr(fit, measure))) for fit in fits)).T
    return keep_inside(_draw_curve(ax, counts, values, measure.capitalize(), None))


def _widths_of(result: Any, labels: Any, names: Names) -> tuple[np.ndarray, Any, Any]:
    """The widths, and the labels and names of the rows that have one."""
    if not isinstance(result, ClusterResult):
        widths = to_host(result)
        if widths.ndim != 1 or widths.dtype.kind not in "fiu" or not (np.abs(widths) <= 1 + 1e-5).all():
            raise ValueError(
                "result must be a ClusterResult, or widths from -1 to 1. Pass silhouette(x, labels)."
            )
        if labels is None:
            raise ValueError("labels is missing. Pass the labels that the widths were computed for.")
        return floats(widths), labels, row_names(names, None, len(widths))
    if labels is not None:
        raise ValueError("A ClusterResult's widths belong to its own labels. Leave labels out.")
    if result.silhouette is None:
        raise ValueError(
            "result has no silhouette, which needs from 2 to n - 1 clusters. Pass another n_clusters."
        )
    widths, labels = floats(result.silhouette), to_host(result.labels)
    if result.silhouette_rows is not None:
        return widths, labels[to_host(result.silhouette_rows)], None
    return widths, labels, row_names(names, result.names, len(widths))


def silhouette(result: Any, labels: Any = None, *, names: Names = None, ax: Canvas = None) -> Axes:
    """Draw each row's silhouette width, sorted within its cluster, and the mean of all.

    Parameters
    ----------
    result : ClusterResult, or widths of shape (n,)
    labels : array of shape (n,), or a result with labels
        The clusters of the widths.
    names : list, optional
        A name for each row, shown for up to 100 rows; by default those of a ClusterResult.
    ax : Axes or empty Figure, optional

    Returns
    -------
    Axes
    """
    widths, labels, rows = _widths_of(result, labels, names)
    groups, n_rows = grouping("labels", labels, len(widths)), len(widths)
    shown = list(map(shortened, rows)) if rows and n_rows <= MOST_NAMED_ROWS else []
    members = [rows[np.argsort(-widths[rows], kind="stable")] for rows in groups.members()]
    space = max(min(0.015 * n_rows, 0.3 * n_rows / len(members)), 0.5)
    length = n_rows + space * (len(members) + 1)
    ax = axes_for(ax, 580 + FONT_SIZE * widest(shown), max(60 + 12 * length * bool(shown), 340))

    start, places, entries = space, [], []
    for group, name, color in zip(members, groups.names, groups.colors, strict=True):
        steps, edges = band_means(widths, group)
        ax.stairs(steps, start + edges, orientation="horizontal", fill=True, color=color, linewidth=0)
        entries.append((Patch(color=color), f"{name} (n = {len(group):,}): {widths[group].mean():.2f}"))
        places.append(start + 0.5 + np.arange(len(group)))
        start += len(group) + space
    mean = ax.axvline(widths.mean(), color=INK, linestyle="--", linewidth=0.9)
    keys: list[tuple[Patch | Line2D, str]] = [*entries] if len(entries) <= MOST_IN_LEGEND else []
    add_legend(ax, [*keys, (mean, f"mean: {widths.mean():.2f}")])
    ax.set(xlabel="Silhouette width", xlim=(min(widths.min() - 0.03, 0), 1), ylim=(length, 0), yticks=[])
    if shown:
        order = np.concatenate(members)
        name_ticks(
            ax.yaxis,
            np.concatenate(places),
            [shown[i] for i in order],
            size_of(ax)[1] / length,
            -widths[order],
        )
    return keep_inside(ax)
