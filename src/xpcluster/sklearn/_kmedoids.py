"""k-medoids as an estimator, with scikit-learn-extra's names."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from xpcluster._data.arrays import check_finite, on_backend
from xpcluster._data.opening import observations_of
from xpcluster._kmedoids import kmedoids
from xpcluster._kmedoids.stepwise import STARTS, STEPS, Search
from xpcluster._primitives import Backend
from xpcluster._runtime.arguments import check_count, choose
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.guards import warn
from xpcluster._system.typing import Array, ArrayLike
from xpcluster.sklearn._base import Transformer, seed_from, unsupported
from xpcluster.sklearn._metrics import Measure

_MAX_ITER = 300


class KMedoids(ClusterMixin, Transformer):
    """k-medoids, with the parameters and attributes of ``sklearn_extra.cluster.KMedoids``.

    Parameters
    ----------
    n_clusters : int
    metric : str
        Any of scikit-learn's names, or "precomputed".
    method : {"auto", "alternate", "pam"}
        An iteration moves each medoid to the center of its cluster, or makes the one best swap. "auto"
        is `xpcluster.kmedoids`, or "pam" if `init` or `max_iter` is set.
    init : {"auto", "heuristic", "random", "k-medoids++", "build"} or array of shape (n_clusters, d)
        The most central rows, random rows, rows drawn by squared distance, PAM's start, or these rows of X.
        With a named `method`, "auto" is "heuristic".
    max_iter : int
        0 keeps the start.
    random_state : int, RandomState or None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
        None for precomputed distances.
    medoid_indices_ : integer array of shape (n_clusters,)
    labels_ : integer array of shape (n,)
    inertia_ : float
        The total distance from the rows to their medoids.
    n_iter_ : int
        The number of the last iteration, from 0; 1 for `xpcluster.kmedoids`.

    References
    ----------
    Kaufman, L. and Rousseeuw, P. J. (1990). *Finding Groups in Data: An Introduction to Cluster Analysis*.
    Wiley.

    Park, H.-S. and Jun, C.-H. (2009). A simple and fast algorithm for K-medoids clustering. *Expert Systems
    with Applications*, 36(2), 3336-3341.

    Examples
    --------
    >>> from xpcluster.sklearn import KMedoids
    >>> model = KMedoids(2, random_state=0).fit([[0], [1], [2], [7], [8], [9]])
    >>> print(model.medoid_indices_)
    [1 4]
    >>> print(model.predict([[3], [6]]))
    [0 1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        metric: str = "euclidean",
        method: str = "auto",
        init: str | ArrayLike = "auto",
        max_iter: int = _MAX_ITER,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.method = method
        self.init = init
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Cluster the rows of `X`, or the rows that it holds the distances of."""
        x = self._check_rows(X, reset=True)
        self._measure = Measure.of(self.metric, None, x)
        data, options = self._measure.arguments(x)
        with running_on(x) as backend:
            if (
                self.method == "auto"
                and isinstance(self.init, str)
                and self.init == "auto"
                and self.max_iter == _MAX_ITER
            ):
                fit = kmedoids(
                    data, self.n_clusters, metric=options["metric"], seed=seed_from(self.random_state)
                )
                self.medoid_indices_, self.labels_ = fit.medoids, fit.labels
                self.inertia_, self.n_iter_ = float(fit.cost), 1
            else:
                observations = observations_of(backend, data, options["metric"], 2, min_rows=1)
                search = Search(backend.for_work(observations.work), observations)
                medoids, self.n_iter_ = self._improved(search, self._start(search, x))
                self.labels_, self.inertia_ = search.assign(medoids)
                self.medoid_indices_ = backend.asarray(medoids, backend.index)
            centers = backend.xp.take(x, self.medoid_indices_, axis=0)
        self.cluster_centers_ = None if self.metric == "precomputed" else centers
        self._n_features_out = centers.shape[0]
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the distance from each row to each medoid.

        After a fit on precomputed distances, `X` holds the distances to all the fitted rows.
        """
        return self._to_medoids(X)

    def predict(self, X: ArrayLike) -> Array:
        """Return the nearest medoid of each row. `X` is as for `transform`."""
        distances = self._to_medoids(X)
        with running_on(distances) as backend:
            return backend.xp.argmin(distances, axis=1)

    def _to_medoids(self, X: ArrayLike) -> Array:
        x = self._check_new_rows(X)
        if self.cluster_centers_ is not None:
            return self._measure.distances(x, self.cluster_centers_)
        with running_on(self.medoid_indices_, X=x) as backend:
            return backend.xp.take(check_finite(backend, "X", x).values, self.medoid_indices_, axis=1)

    def _start(self, search: Search, x: Array) -> np.ndarray:
        count = check_count("n_clusters", self.n_clusters, 1, x.shape[0], "the number of rows")
        if callable(self.init):
            unsupported("A callable init", "Call it first, and pass the rows as init.")
        if isinstance(self.init, str):
            return choose("init", self.init, {"auto": STARTS["heuristic"], **STARTS})(
                search, count, check_random_state(self.random_state)
            )
        medoids = _find_rows(search.backend, x, self.init)
        if len(medoids) != count:
            warn(f"init has {len(medoids)} rows, so there are that many clusters, not n_clusters={count}.")
        return medoids

    def _improved(self, search: Search, medoids: np.ndarray) -> tuple[np.ndarray, int]:
        step, max_iter = (
            choose("method", self.method, {"auto": STEPS["pam"], **STEPS}),
            check_count("max_iter", self.max_iter, 0),
        )
        for number in range(max_iter):
            before, medoids = medoids, step(search, medoids)
            if np.array_equal(before, medoids):
                return medoids, number
        if max_iter:
            message = f"The medoids were still moving after max_iter={max_iter} iterations. Raise max_iter."
            warn(message, ConvergenceWarning)
        return medoids, max(max_iter - 1, 0)


def _find_rows(backend: Backend, x: Array, init: ArrayLike) -> np.ndarray:
    """For each row of `init`, the first row of `x` that equals it and is not yet taken."""
    centers, found = on_backend(backend, "init", init, x.dtype), list[int]()
    if centers.ndim != 2 or centers.shape[0] == 0 or centers.shape[1] != x.shape[1]:
        raise ValueError(f"init must be one of {', '.join(STARTS)}, or rows of X; got shape {centers.shape}.")
    for place in range(centers.shape[0]):
        equal = np.flatnonzero(backend.to_host(backend.xp.all(x == centers[place, :], axis=1)))
        if not (free := np.setdiff1d(equal, found)).size:
            raise ValueError(f"init must hold different rows of X, but init[{place}] is not one.")
        found.append(int(free[0]))
    return np.array(found)
