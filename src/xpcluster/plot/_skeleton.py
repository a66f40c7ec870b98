"""The part of a tree that is drawn: its top merges, with everything below folded into tips."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xpcluster._cluster import ClusterResult
from xpcluster._runtime.arguments import check_count
from xpcluster._runtime.dispatch import to_host
from xpcluster._tree import Tree
from xpcluster.plot._colors import INK, color_of
from xpcluster.plot._inputs import expect, fit_of, floats
from xpcluster.plot._text import MOST_NAMED_ROWS, one_line

_FOLDED_TIPS = 40


class Skeleton(NamedTuple):
    """Nodes are the m tips from left to right, then the merges in order, so the root is last."""

    children: np.ndarray
    parents: np.ndarray
    """Of every node but the root."""
    heights: np.ndarray
    spans: np.ndarray
    """The first and last tip under each node."""
    groups: np.ndarray
    """The cluster of each node; -1 above the cut."""
    sizes: np.ndarray
    """The rows in each tip."""
    order: np.ndarray
    """All rows, from left to right."""
    cut_height: float | None

    @property
    def n_tips(self) -> int:
        return len(self.sizes)

    @property
    def top(self) -> float:
        return float(self.heights.max()) or 1.0

    @property
    def group_roots(self) -> np.ndarray:
        return np.flatnonzero((self.groups >= 0) & np.append(self.groups[self.parents] < 0, True))

    @property
    def grounded_heights(self) -> np.ndarray:
        """With each folded tip reaching down to 0, as a single row does."""
        return np.concatenate([np.zeros(self.n_tips), self.heights[self.n_tips :]])

    def color(self, node: int) -> str:
        return INK if self.groups[node] < 0 else color_of(self.groups[node])

    def centered(self, tip_places: np.ndarray) -> np.ndarray:
        """The place of every node, each merge midway between its children."""
        places = tip_places.tolist()
        for left, right in self.children.tolist():
            places.append((places[left] + places[right]) / 2)
        return np.array(places, float)

    def tip_names(self, names: Sequence[str] | None) -> list[str]:
        rows = self.order[np.cumsum(self.sizes) - 1].tolist()
        return [
            f"({size:,} rows)" if size > 1 else str(row) if names is None else one_line(names[row])
            for row, size in zip(rows, self.sizes.tolist(), strict=True)
        ]


def tree_of(result: Any) -> Tree:
    return expect("tree", fit_of(result), Tree, "Make one with linkage, diana or cluster(method='ward').")


def skeleton_of(result: Any, n_clusters: int | None, height: float | None, max_tips: int | None) -> Skeleton:
    tree = tree_of(result)
    if n_clusters is not None and height is not None:
        raise ValueError("Pass either n_clusters or height, but not both.")
    if height is None and n_clusters is None and isinstance(result, ClusterResult):
        n_clusters = result.n_clusters
    n_rows, order, heights = tree.n_leaves, to_host(tree.order), floats(tree.heights)
    if n_clusters is not None:
        n_clusters = check_count("n_clusters", n_clusters, 1, n_rows, "the number of rows")
    labels = np.full(n_rows, -1)
    if n_clusters is not None or height is not None:
        labels = to_host(tree.cut(n_clusters, height=height))
    n_groups = int(labels.max()) + 1
    if max_tips is None:
        max_tips = n_rows if n_rows <= MOST_NAMED_ROWS else min(max(_FOLDED_TIPS, n_groups), MOST_NAMED_ROWS)
    n_tips = min(check_count("max_leaves", max_tips, 2), n_rows)

    merges, first_shown = to_host(tree.merges), 2 * n_rows - n_tips
    tips = _tips(merges, first_shown)
    nodes = np.concatenate([tips, np.arange(first_shown, 2 * n_rows - 1)])
    by_id = np.argsort(nodes)
    children = by_id[np.searchsorted(nodes[by_id], merges[n_rows - n_tips :])]
    spans = [(tip, tip) for tip in range(n_tips)]
    for left, right in children.tolist():
        spans.append((spans[left][0], spans[right][1]))
    sizes = np.concatenate([np.ones(n_rows, int), to_host(tree.sizes)])[tips]
    tip_groups = labels[order[np.cumsum(sizes) - 1]]
    return Skeleton(
        children=children,
        parents=np.argsort(children.ravel()) // 2 + n_tips,
        heights=np.concatenate([np.zeros(n_rows), heights])[nodes],
        spans=np.array(spans),
        groups=np.where(nodes < 2 * n_rows - n_groups, tip_groups[np.array(spans)[:, 0]], -1),
        sizes=sizes,
        order=order,
        cut_height=_height_between(heights, n_groups) if height is None else float(height),
    )


def _tips(merges: np.ndarray, first_shown: int) -> np.ndarray:
    """From left to right, by a stack: a tree can be deeper than the recursion limit."""
    n_rows = len(merges) + 1
    tips, stack = [], [2 * n_rows - 2]
    while stack:
        node = stack.pop()
        if node < first_shown:
            tips.append(node)
        else:
            stack.extend(merges[node - n_rows, ::-1].tolist())
    return np.array(tips)


def _height_between(heights: np.ndarray, n_groups: int) -> float | None:
    """A height that makes these groups. Ties and inversions can leave none."""
    if n_groups < 2:
        return None
    made, unmade = np.split(heights, [len(heights) + 1 - n_groups])
    low, high = made.max(initial=0), unmade.min()
    return float(low / 2 + high / 2) if low < high else None
