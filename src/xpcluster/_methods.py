"""Every clustering method behind one name, for the calls that let the user pick."""

from typing import Any, NamedTuple

from xpcluster._data.metrics import find_metric, is_precomputed
from xpcluster._diana import diana
from xpcluster._kmeans import KMeansResult, kmeans
from xpcluster._kmeans.fit import mean_metric
from xpcluster._kmedoids import KMedoidsResult, kmedoids
from xpcluster._linkage import METHODS as LINKAGES
from xpcluster._linkage import linkage
from xpcluster._linkage.methods import DEFAULT_BETA, find_method
from xpcluster._middle_out import middle_out
from xpcluster._runtime.arguments import choose
from xpcluster._system.typing import Array
from xpcluster._tree import Tree

MEANS_METHODS = ("kmeans", "middle-out")
METHODS = dict.fromkeys(["kmeans", "kmedoids", "diana", "middle-out", *LINKAGES])

Fit = KMeansResult | KMedoidsResult | Tree


class Recipe(NamedTuple):
    """A method and its settings."""

    method: str
    metric: str
    p: float
    beta: float
    seed: Any

    @property
    def one_tree(self) -> bool:
        """Whether one fit serves every number of clusters."""
        return self.method == "diana" or self.method in LINKAGES

    @property
    def uses_means(self) -> bool:
        return self.method in MEANS_METHODS

    def check(self) -> None:
        """Refuse bad settings before any work."""
        choose("method", self.method, METHODS)
        if self.uses_means:
            mean_metric(self.metric)
        if not is_precomputed(self.metric):
            find_metric(self.metric, self.p, 1)
        if self.method in LINKAGES:
            find_method(self.method, self.beta)
        elif self.beta != DEFAULT_BETA:
            raise ValueError(
                f"beta has no effect on method={self.method!r}. Use method='flexible', or leave beta out."
            )

    def fit(self, x: Array, n_clusters: int) -> Fit:
        method, metric, p, beta, seed = self
        if method == "kmeans":
            return kmeans(x, n_clusters, metric=metric, seed=seed)
        if method == "kmedoids":
            return kmedoids(x, n_clusters, metric=metric, p=p, seed=seed)
        if method == "middle-out":
            return middle_out(x, n_clusters, metric=metric, seed=seed)
        return (
            diana(x, metric=metric, p=p)
            if method == "diana"
            else linkage(x, method, metric=metric, p=p, beta=beta)
        )


def labels_of(fit: Fit, n_clusters: int) -> Array:
    return fit.cut(n_clusters) if isinstance(fit, Tree) else fit.labels
