"""`linkage` and a cut of its tree as an estimator."""

import heapq
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from xpcluster._linkage import linkage
from xpcluster._runtime.arguments import check_count, check_flag, check_real
from xpcluster._runtime.dispatch import running_on, to_host
from xpcluster._system.typing import Array, ArrayLike
from xpcluster._tree import Tree
from xpcluster.sklearn._base import Estimator, check_option, unsupported
from xpcluster.sklearn._metrics import Measure


class AgglomerativeClustering(ClusterMixin, Estimator):
    """Linkage, with the parameters and attributes of ``sklearn.cluster.AgglomerativeClustering``.

    Parameters
    ----------
    n_clusters : int or None
        None if `distance_threshold` is given.
    metric : str
        Any of scikit-learn's names, or "precomputed". Ward needs Euclidean distance.
    memory, compute_full_tree
        No effect: the whole tree is built at each fit.
    connectivity : None
        Anything else is refused.
    linkage : {"ward", "complete", "average", "single"}
    distance_threshold : float, optional
        Make only the merges strictly below this height.
    compute_distances : bool
        Keep `distances_` even without a `distance_threshold`.

    Attributes
    ----------
    labels_ : integer array of shape (n,)
    children_ : integer array of shape (n - 1, 2)
        The nodes that each merge joins, the lower first. Merge i makes node n + i.
    distances_ : array of shape (n - 1,)
        The height of each merge.
    n_clusters_, n_leaves_, n_connected_components_ : int

    References
    ----------
    Ward, J. H. (1963). Hierarchical grouping to optimize an objective function. *Journal of the American
    Statistical Association*, 58(301), 236-244.

    Müllner, D. (2011). Modern hierarchical, agglomerative clustering algorithms. arXiv:1109.2378.

    Examples
    --------
    >>> from xpcluster.sklearn import AgglomerativeClustering
    >>> print(AgglomerativeClustering(2).fit_predict([[0], [1], [5], [7]]))
    [1 1 0 0]
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Cluster the rows of `X`, or the rows that it holds the distances of."""
        x = self._check_rows(X, reset=True, min_rows=2)
        measure = Measure.of(self.metric, None, x)
        self._check_parameters(measure, x.shape[0])
        data, options = measure.arguments(x)
        tree = linkage(data, self.linkage, **options)
        if self.distance_threshold is not None:
            heights = to_host(tree.heights).astype(np.float64)  # Or the threshold would be rounded.
            self.n_clusters_ = 1 + int(np.sum(heights >= self.distance_threshold))
        elif self.n_clusters is not None:
            self.n_clusters_ = int(self.n_clusters)
        self.labels_, self.children_ = _cut_in_heap_order(tree, self.n_clusters_), tree.merges
        self.n_leaves_, self.n_connected_components_ = tree.n_leaves, 1
        self.__dict__.pop("distances_", None)
        if self.compute_distances or self.n_clusters is None:
            self.distances_ = tree.heights
        return self

    def _check_parameters(self, measure: Measure, n_rows: int) -> None:
        if self.connectivity is not None:
            unsupported("connectivity", "Leave it out, or use scikit-learn's own estimator.")
        check_option("linkage", self.linkage, "ward", "complete", "average", "single")
        check_flag("compute_distances", self.compute_distances)
        if self.linkage == "ward" and measure.name != "euclidean":
            raise ValueError(
                f"linkage='ward' needs metric='euclidean'; got {self.metric!r}. "
                "Choose another linkage, or call xpcluster.linkage, which takes any metric."
            )
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError("Set exactly one of n_clusters and distance_threshold, and the other to None.")
        if self.n_clusters is None:
            check_real("distance_threshold", self.distance_threshold, 0)
        else:
            check_count("n_clusters", self.n_clusters, 1, n_rows, "the number of rows")


def _cut_in_heap_order(tree: Tree, n_clusters: int) -> Array:
    """scikit-learn numbers clusters by their places in a heap of nodes, after undoing the last merges."""
    merges, n_rows = to_host(tree.merges), tree.n_leaves
    heap = [2 - 2 * n_rows]
    for left, right in merges[::-1][: n_clusters - 1].tolist():
        heapq.heappush(heap, -left)
        heapq.heappushpop(heap, -right)
    leaves = -np.array(heap)
    while np.any(inner := leaves >= n_rows):
        leaves[inner] = merges[leaves[inner] - n_rows, 0]
    labels = tree.cut(n_clusters)
    with running_on(labels) as backend:
        return backend.asarray(np.argsort(to_host(labels)[leaves]), labels.dtype)[labels]
