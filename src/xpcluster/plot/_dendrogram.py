"""Draw a tree."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba

from xpcluster._cluster import ClusterResult
from xpcluster._data.names import Names
from xpcluster._runtime.arguments import check_flag, choose
from xpcluster._tree import Tree
from xpcluster.plot._canvas import Canvas, Fitted, axes_for, keep_inside
from xpcluster.plot._colors import INK
from xpcluster.plot._inputs import row_names
from xpcluster.plot._skeleton import Skeleton, skeleton_of, tree_of
from xpcluster.plot._text import literal, widest
from xpcluster.plot._tree_layouts import LAYOUTS, Shape, draw_branches

_MOST_NAMES = 400
_PAD = 0.5  # Font sizes between a tip, its name and the end of its box.


def dendrogram(
    tree: Tree | ClusterResult,
    n_clusters: int | None = None,
    *,
    height: float | None = None,
    layout: str = "rectangular",
    horizontal: bool | None = None,
    names: Names = None,
    boxes: bool = True,
    max_leaves: int | None = None,
    ax: Canvas = None,
) -> Axes:
    """Draw a tree, with its groups coloured, boxed and numbered.

    Parameters
    ----------
    tree : Tree or ClusterResult
    n_clusters : int, optional
    height : float, optional
        Where to cut, as for `Tree.cut`. By default a ClusterResult's own count; a Tree is left uncut.
    layout : {"rectangular", "fan", "radial", "unrooted", "cladogram"}
        The first two show heights and the cut line, and "unrooted" shows branch lengths. The others
        show only the branching.
    horizontal : bool, optional
        Put the root of a rectangular tree or cladogram on the left. By default if the rows have names.
    names : list, optional
        A name for each row; by default the tree's own, else row numbers.
    boxes : bool
        Draw a numbered box around each group.
    max_leaves : int, optional
        Fold the tree to this many branches, each with its count of rows. By default a tree of up to
        100 rows is whole, and a larger one has 40. Above 400, names are left out.
    ax : Axes or empty Figure, optional
        In given axes, names shrink to fit.

    Returns
    -------
    Axes
    """
    lay_out, fit = choose("layout", layout, LAYOUTS), tree_of(tree)
    rows, boxes = row_names(names, fit.names, fit.n_leaves), check_flag("boxes", boxes)
    skeleton = skeleton_of(tree, n_clusters, height, max_leaves)
    shape = lay_out(
        skeleton, rows is not None if horizontal is None else check_flag("horizontal", horizontal)
    )
    rim = _Rim(skeleton, shape, skeleton.tip_names(rows) if skeleton.n_tips <= _MOST_NAMES else [], boxes)
    ax = axes_for(ax, *(shape.frame.figure_size(rim.width) if rim.names else (620, 620)))

    made_by = f" ({fit.method}, {fit.metric})" if fit.method else ""
    shape.frame.dress(ax, f"Height{made_by}" if shape.to_scale else None)
    draw_branches(ax, skeleton, shape.branches)
    _join_tips_to_names(ax, skeleton, shape)
    _mark_cut(ax, skeleton, shape)
    rim.draw(ax)
    return keep_inside(ax)


def _join_tips_to_names(ax: Axes, tree: Skeleton, shape: Shape) -> None:
    """A folded tip widens to its name; a tip that ends short of it has a dotted line."""
    project, tips = shape.frame.project, np.arange(tree.n_tips)
    ends = np.array([branch[0] for branch in shape.branches[: tree.n_tips]])
    short = np.flatnonzero((ends != project(tips, 0)).any(axis=1)).tolist()
    colors = [tree.color(tip) for tip in short]
    if shape.to_scale:
        wedges = [np.vstack([ends[tip], shape.frame.across(tip - 0.36, tip + 0.36, 0)]) for tip in short]
        fills = [to_rgba(color, 0.45) for color in colors]
        ax.add_collection(PolyCollection(wedges, facecolors=fills, edgecolors=colors, lw=0.6), autolim=False)
    else:
        leaders = [[ends[tip], project(tip, 0)] for tip in short]
        ax.add_collection(LineCollection(leaders, colors=colors, lw=0.6, ls=":", alpha=0.7), autolim=False)


def _middle(path: np.ndarray) -> np.ndarray:
    return (path[len(path) // 2 - 1] + path[len(path) // 2]) / 2


def _mark_cut(ax: Axes, tree: Skeleton, shape: Shape) -> None:
    style: dict[str, Any] = {"color": INK, "scalex": False, "scaley": False, "label": "_cut"}
    if not shape.to_scale or tree.cut_height is None:  # No line makes the groups, so mark each branch cut.
        paths = [shape.branches[node] for node in tree.group_roots if node < len(tree.parents)]
        cuts = [_middle(path[:2] if shape.to_scale else path) for path in paths]
        ax.plot(*np.reshape(cuts, (-1, 2)).T, "o", markersize=4, markerfacecolor="white", **style)
    elif 0 <= tree.cut_height <= tree.top:
        ax.plot(*shape.frame.across(-0.5, tree.n_tips - 0.5, tree.cut_height).T, "--", lw=0.9, **style)


class _Rim:
    """What depends on the size of the text: the names, and the numbered boxes that enclose them."""

    def __init__(self, tree: Skeleton, shape: Shape, names: list[str], boxes: bool) -> None:
        self.tree, self.shape, self.names = tree, shape, names
        self.roots = tree.group_roots.tolist() if boxes else []
        self.numbers = [str(tree.groups[root]) for root in self.roots] if names else []
        self.box_end = widest(names) + 2 * _PAD
        self.width = self.box_end + _PAD + (1.2 * widest(self.numbers) + 2 * _PAD if self.numbers else 0)

    def draw(self, ax: Axes) -> None:
        self.ax, colors = ax, [self.tree.color(root) for root in self.roots]
        self.boxes = PolyCollection(
            [],
            facecolors=[to_rgba(color, 0.08) for color in colors],
            edgecolors=[to_rgba(color, 0.5) for color in colors],
            linewidths=0.6,
            label="_boxes",
        )
        ax.add_collection(self.boxes, autolim=False)
        # Each text has its place along the tips, and its distance from them in font sizes.
        self.texts = [(tip, _PAD, self._text(name, tip, tip)) for tip, name in enumerate(self.names)]
        for root, number in zip(self.roots, self.numbers, strict=False):
            place = self.tree.spans[root].mean()
            text, start = self._text(number, root, place, weight="bold"), self.box_end + _PAD
            if len(self.roots) <= 10:  # One digit is narrow enough to stand upright anywhere.
                text.set(rotation=0, ha="center")
                start += _PAD
            self.texts.append((place, start, text))
        Fitted(ax, self.arrange, follows_limits=False)

    def _text(self, words: str, node: int, place: float, **style: Any) -> Any:
        angle = self.shape.frame.outward(place)
        flipped = 90 < angle <= 270
        style |= {"rotation": angle - 180 * flipped, "ha": "right" if flipped else "left", "va": "center"}
        style |= {"color": self.tree.color(node), "rotation_mode": "anchor", "in_layout": False}
        return self.ax.text(0, 0, words, **style, **literal(words))

    def arrange(self) -> None:
        frame = self.shape.frame
        font, em = frame.fit(self.ax, self.width)
        for place, distance, text in self.texts:
            text.set(position=frame.project(place, -distance * em), fontsize=font)
        self.boxes.set_verts([self._box(root, -self.box_end * em) for root in self.roots])

    def _box(self, root: int, bottom: float) -> np.ndarray:
        frame, (first, last) = self.shape.frame, self.tree.spans[root]
        inside = (self.tree.spans[:, 0] >= first) & (self.tree.spans[:, 1] <= last)
        top = min(self.shape.levels[inside].max() + 0.015 * frame.top, 1.02 * frame.top)
        if self.shape.to_scale and self.tree.cut_height is not None:
            top = min(top, self.tree.cut_height)
        start, stop = first - 0.46, last + 0.46
        return np.vstack([frame.across(start, stop, top), frame.across(stop, start, bottom)])
