"""`kmeans` as an estimator."""

import dataclasses
import math
from typing import Any, Self

from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from xpcluster._data.arrays import check_weights, on_backend, same_type
from xpcluster._distances import pairwise_distances
from xpcluster._kmeans import kmeans
from xpcluster._primitives import Backend, staged
from xpcluster._runtime.arguments import check_starts, choose
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.guards import warn, warning_as
from xpcluster._system.typing import Array, ArrayLike
from xpcluster.sklearn._base import Transformer, check_option, seed_from, shows_progress, unsupported

_AUTO_STARTS = {"k-means++": 1, "random": 10}


class _OneStartWarning(UserWarning, RuntimeWarning):
    """Filters written for scikit-learn expect a RuntimeWarning here; all our warnings are UserWarnings."""


class KMeans(ClusterMixin, Transformer):
    """k-means, with the parameters and attributes of ``sklearn.cluster.KMeans``.

    Parameters
    ----------
    n_clusters, max_iter, tol
        As for `xpcluster.kmeans`.
    init : {"k-means++", "random"} or array of shape (n_clusters, d)
    n_init : int or "auto"
        "auto" is 10 starts for "random", else 1.
    verbose : int
        Show a progress bar, if tqdm is installed.
    random_state : int, RandomState or None
        An integer is the `seed` of `xpcluster.kmeans`.
    copy_x, algorithm
        No effect: the input is never written to, and "lloyd" and "elkan" have one answer.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
    labels_ : integer array of shape (n,)
    inertia_ : float
    n_iter_ : int

    References
    ----------
    Lloyd, S. P. (1982). Least squares quantization in PCM. *IEEE Transactions on Information Theory*,
    28(2), 129-137.

    Arthur, D. and Vassilvitskii, S. (2007). k-means++: the advantages of careful seeding. *Proceedings of
    the 18th ACM-SIAM Symposium on Discrete Algorithms*, 1027-1035.

    Examples
    --------
    >>> from xpcluster.sklearn import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0], [2], [8], [10]])
    >>> print(model.cluster_centers_[model.predict([[3], [7]])].round(3))
    [[1.]
     [9.]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike = None) -> Self:
        """Cluster the rows of `X`."""
        check_option("algorithm", self.algorithm, "lloyd", "elkan")
        n_starts, x = self._count_starts(), self._check_rows(X, reset=True)
        with warning_as(ConvergenceWarning):
            fit = kmeans(
                x,
                self.n_clusters,
                init=self.init,
                n_init=n_starts,
                max_iter=self.max_iter,
                tol=self.tol,
                sample_weight=_row_weights(x, sample_weight),
                seed=seed_from(self.random_state),
                progress=shows_progress(self.verbose),
            )
        self.cluster_centers_, self.labels_ = fit.centers, fit.labels
        self.inertia_, self.n_iter_ = float(fit.inertia), fit.n_iter
        self._result, self._n_features_out = fit, fit.centers.shape[0]
        return self

    def fit_predict(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike = None) -> Array:
        """Fit, and return the distance from each row to each center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: ArrayLike) -> Array:
        """Return the nearest center of each row."""
        return self._nearest(self._check_new_rows(X))

    def transform(self, X: ArrayLike) -> Array:
        """Return the distance from each row to each center."""
        return pairwise_distances(self._check_new_rows(X), self.cluster_centers_)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike = None) -> float:
        """Return minus the weighted sum of squared distances from the rows to their nearest centers."""
        x = self._check_new_rows(X)
        labels, weights = self._nearest(x), _row_weights(x, sample_weight)
        with running_on(x) as backend:
            backend = backend.for_work(x.shape[0] * math.prod(self.cluster_centers_.shape)).for_rows_of(x)
            x, centers = same_type(backend, x, self.cluster_centers_)
            return -float(_inertia(backend, x, centers, labels, weights))

    def _nearest(self, x: Array) -> Array:
        # Callers reorder or replace cluster_centers_, and scikit-learn then predicts with theirs.
        return dataclasses.replace(self._result, centers=self.cluster_centers_).predict(x)

    def _count_starts(self) -> int:
        if callable(self.init):
            unsupported("A callable init", "Call it first, and pass the centers as init.")
        n_starts = check_starts(self.n_init, start_given=False)
        if isinstance(self.init, str):
            usual = choose("init", self.init, _AUTO_STARTS)
            return n_starts or usual
        if n_starts not in (None, 1):
            warn(f"init gives the centers, so there is one start, not n_init={n_starts}.", _OneStartWarning)
        return 1


def _row_weights(x: Array, sample_weight: ArrayLike) -> Array | None:
    """scikit-learn also takes one number for all rows."""
    if sample_weight is None:
        return None
    with running_on(x) as backend:
        xp, weights = backend.xp, on_backend(backend, "sample_weight", sample_weight, backend.wide)
        weights = xp.broadcast_to(weights, x.shape[:1]) if weights.ndim == 0 else weights
        return check_weights(backend, "sample_weight", weights, x).values


@staged
def _inertia(backend: Backend, x: Array, centers: Array, labels: Array, weights: Array | None) -> Array:
    sums = backend.moments(x[None, ...], weights, centers[None, ...], labels[None, :])
    return backend.xp.sum(sums.square)
