"""Pictures of a principal component analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from xpcluster._data.names import Names
from xpcluster._pca import PCAResult
from xpcluster._runtime.arguments import check_count
from xpcluster.plot._canvas import Canvas, axes_for, keep_inside, size_of
from xpcluster.plot._colors import FAINT, GREY, INK
from xpcluster.plot._inputs import column_names, expect, floats, grouping, row_names, two_components
from xpcluster.plot._point_labels import Label, PointLabels, most_telling
from xpcluster.plot._scatter import component_titles, draw_points, map_axes, room_for, row_labels
from xpcluster.plot._text import FONT_SIZE, name_ticks, shortened, widest

_BARS = "#5b7083"


def _checked(pca: Any) -> PCAResult:
    return expect("pca", pca, PCAResult, "Make one with xpcluster.pca(x).")


def _plane(pca: PCAResult, components: Sequence[int]) -> tuple[list[int], list[str]]:
    pair = two_components(components, _checked(pca).sdev.shape[0])
    return pair, component_titles(pair, floats(pca.explained_variance_ratio))


def _pair_of(matrix: Any, pair: list[int]) -> np.ndarray:
    return np.column_stack([floats(matrix[:, j]) for j in pair])


def _longest(vectors: np.ndarray, max_variables: int | None, few: int) -> np.ndarray:
    if max_variables is not None:
        check_count("max_variables", max_variables, 1)
    return most_telling(np.linalg.norm(vectors, axis=1), max_variables, "max_variables", few + 5, few)


def _draw_arrows(ax: Axes, pca: PCAResult, tips: np.ndarray, shown: np.ndarray) -> list[Label]:
    style: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 9, "shrinkA": 0, "shrinkB": 0, "lw": 0.8}
    for tip in tips[shown]:
        if tip.any():
            ax.add_artist(FancyArrowPatch((0, 0), tuple(tip), color=INK, alpha=0.75, zorder=4, **style))
    ax.update_datalim(tips[shown])
    if len(shown) < len(tips):
        ax.set_title(
            f"The {len(shown)} longest of {len(tips):,} variables", loc="right", fontsize=8, color=GREY
        )
    names = column_names(pca.columns, len(tips))
    return [Label(tips[j], names[j], "black") for j in shown]


def _outermost(points: np.ndarray) -> np.ndarray:
    """Far rows first, led by the farthest in each of 12 directions, so no corner takes every label."""
    lengths, sectors = np.linalg.norm(points, axis=1), np.floor(np.arctan2(*points.T) * 6 / np.pi) % 12
    order = np.argsort(-lengths, kind="stable")
    lengths[order[np.unique(sectors[order], return_index=True)[1]]] += lengths.max()
    return lengths


def _draw_rows(
    ax: Canvas,
    pca: PCAResult,
    points: np.ndarray,
    titles: list[str],
    labels: Any,
    names: Names,
    limit: int | None,
) -> tuple[Axes, list[Label], np.ndarray]:
    groups = None if labels is None else grouping("labels", labels, len(points))
    rows = row_names(names, pca.names, len(points))
    named = row_labels(points, rows, groups, _outermost(points), limit, few=12)
    ax = map_axes(ax, points, titles, legend=groups is not None, zoom=room_for(named))
    return ax, named, draw_points(ax, points, groups)


def individuals(
    pca: PCAResult,
    *,
    labels: Any = None,
    components: Sequence[int] = (0, 1),
    names: Names = None,
    max_labels: int | None = None,
    ax: Canvas = None,
) -> Axes:
    """Draw the rows at ``pca.individuals.coord``, as FactoMineR does.

    Parameters
    ----------
    pca : PCAResult
    labels : array of shape (n,), or a result with labels, optional
        Groups to colour by.
    components : pair of ints
        Counted from 0.
    names : list, optional
        A name for each row; by default those of `pca`.
    max_labels : int, optional
        By default all of up to 60 rows, else 12: the farthest from the origin in each direction.
    ax : Axes or empty Figure, optional

    Returns
    -------
    Axes
    """
    pair, titles = _plane(pca, components)
    ax, named, drawn = _draw_rows(
        ax, pca, _pair_of(pca.individuals.coord, pair), titles, labels, names, max_labels
    )
    PointLabels(keep_inside(ax), named, drawn)
    return ax


def biplot(
    pca: PCAResult,
    *,
    labels: Any = None,
    components: Sequence[int] = (0, 1),
    names: Names = None,
    max_labels: int | None = None,
    max_variables: int | None = None,
    ax: Canvas = None,
) -> Axes:
    """Draw the scores as points, and ``pca.variables.coord`` as arrows stretched by one factor to match.

    Parameters
    ----------
    pca, labels, components, names, max_labels, ax
        As for `individuals`.
    max_variables : int, optional
        By default all of up to 20 variables, else the 15 with the longest arrows.

    Returns
    -------
    Axes
    """
    pair, titles = _plane(pca, components)
    points, tips = _pair_of(pca.scores, pair), _pair_of(pca.variables.coord, pair)
    shown = _longest(tips, max_variables, 15)
    reach = np.quantile(np.linalg.norm(points, axis=1), 0.97)  # An outlier must not set the scale.
    tips *= (reach or 1) / (np.linalg.norm(tips, axis=1).max() or 1)
    ax, named, drawn = _draw_rows(ax, pca, points, titles, labels, names, max_labels)
    named = _draw_arrows(ax, pca, tips, shown) + named
    PointLabels(keep_inside(ax), named, drawn, tips[shown])
    return ax


def correlation_circle(
    pca: PCAResult, *, components: Sequence[int] = (0, 1), max_variables: int | None = None, ax: Canvas = None
) -> Axes:
    """Draw each variable's correlations with two components, inside the unit circle.

    Parameters
    ----------
    pca : PCAResult
    components : pair of ints
        Counted from 0.
    max_variables : int, optional
        By default all of up to 30 variables, else the 25 that the plane shows best. The rest are dots.
    ax : Axes or empty Figure, optional

    Returns
    -------
    Axes
    """
    pair, titles = _plane(pca, components)
    tips = _pair_of(pca.variables.cor, pair)
    shown, corners = _longest(tips, max_variables, 25), np.array([[-1.08, -1.08], [1.08, 1.08]])
    ax = map_axes(ax, corners, titles, legend=False)
    ax.update_datalim(corners)
    ax.add_patch(Circle((0, 0), 1, fill=False, color=GREY, linewidth=0.8))
    ax.plot(*np.delete(tips, shown, axis=0).T, ".", color=FAINT, zorder=1)
    named = _draw_arrows(ax, pca, tips, shown)
    PointLabels(keep_inside(ax), named, tips[shown], tips[shown])
    return ax


def loadings(
    pca: PCAResult, *, component: int = 0, max_variables: int | None = None, ax: Canvas = None
) -> Axes:
    """Draw the weight of each variable in one component, as sorted bars.

    Parameters
    ----------
    pca : PCAResult
    component : int
        The row of ``pca.components``.
    max_variables : int, optional
        By default all of up to 30 variables, else the 25 of largest magnitude.
    ax : Axes or empty Figure, optional

    Returns
    -------
    Axes
    """
    component = check_count("component", component, 0, _checked(pca).sdev.shape[0] - 1, "the last of the fit")
    weights = floats(pca.components[component, :])
    shown = _longest(weights[:, None], max_variables, 25)
    shown, places = shown[np.argsort(weights[shown], kind="stable")], np.arange(len(shown))
    every_name = column_names(pca.columns, len(weights))
    names = [shortened(every_name[j]) for j in shown]
    ax = axes_for(ax, 400 + FONT_SIZE * widest(names), 70 + 15 * max(len(shown), 6))
    ax.barh(places, weights[shown], color=_BARS, height=0.7)
    ax.axvline(0, color=INK, linewidth=0.8)
    (title,) = component_titles([component], floats(pca.explained_variance_ratio))
    part = f": the {len(shown)} largest of {len(weights):,}" if len(shown) < len(weights) else ""
    ax.set(xlabel=f"Loading on {title}{part}", ylim=(-0.7, len(shown) - 0.3))
    name_ticks(ax.yaxis, places, names, size_of(ax)[1] / (len(shown) + 0.4), np.abs(weights[shown]))
    return keep_inside(ax)


def scree(pca: PCAResult, *, max_components: int = 10, ax: Canvas = None) -> Axes:
    """Draw each component's share of the variance as a bar, and the running total as a line.

    Parameters
    ----------
    pca : PCAResult
    max_components : int
        How many to show.
    ax : Axes or empty Figure, optional

    Returns
    -------
    Axes
    """
    shares = (
        100
        * floats(_checked(pca).explained_variance_ratio)[: check_count("max_components", max_components, 1)]
    )
    numbers = np.arange(len(shares)) + 1
    ax = axes_for(ax)
    bars = ax.bar(numbers, shares, color=_BARS, label="each")
    ax.plot(numbers, np.cumsum(shares), "o-", color=GREY, markersize=3.5, linewidth=1, label="cumulative")
    if size_of(ax)[0] / (len(shares) + 0.4) > 8 * widest(["00.0"]):
        backing = {"color": "white", "pad": 0}
        ax.bar_label(bars, fmt="%.1f", fontsize=8, padding=4, bbox=backing)
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(decimals=0))
    ax.set(xlabel="Component", ylabel="Share of the variance", xlim=(0.3, len(shares) + 0.7), ylim=(0, 108))
    ax.legend(frameon=False, fontsize=FONT_SIZE, loc="best")
    return keep_inside(ax)
