"""`mds` and `smacof` as estimators."""

import functools
import math
from collections.abc import Iterable
from typing import Any, Self

from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from xpcluster._data.arrays import on_backend
from xpcluster._mds import kept_rows, mds
from xpcluster._runtime.arguments import check_count, check_flag, check_real
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.guards import warn
from xpcluster._smacof import SmacofResult, smacof
from xpcluster._system.typing import Array, ArrayLike
from xpcluster.sklearn._base import (
    Transformer,
    check_option,
    flipped,
    negative_axes,
    shows_progress,
    unsupported,
)
from xpcluster.sklearn._metrics import Measure


class _Scaling(Transformer):
    """Keeps an embedding, and enough of the input to give its distances on request."""

    @functools.cached_property
    def dissimilarity_matrix_(self) -> Array:
        """The (n, n) distances between the fitted rows, computed on first use."""
        check_is_fitted(self)
        distances = self._measure.distances(self._input)
        with running_on(distances):
            return distances if self._unit is None else distances * self._unit

    def _keep(self, points: Array, data: Array, options: dict[str, Any], unit: Array | None = None) -> None:
        """`data` and `options` are the function's arguments; with a `unit`, `data` is our own copy in it."""
        params = dict(options)
        self._measure, self._unit = Measure(params.pop("metric"), params), unit
        # The caller may write to the rows later. Given distances are kept as they are, as in scikit-learn.
        with running_on(data) as backend:
            shared = unit is None and self._measure.name != "precomputed"
            self._input = backend.xp.asarray(data, copy=True) if shared else data
        self.embedding_, self._n_features_out = points, points.shape[1]
        self.__dict__.pop("dissimilarity_matrix_", None)


class ClassicalMDS(_Scaling):
    """Classical scaling, with the parameters and attributes of ``sklearn.manifold.ClassicalMDS``.

    Parameters
    ----------
    n_components : int
    metric : str
        Any of scikit-learn's names, or "precomputed".
    metric_params : dict, optional
        Keywords of the metric, such as ``{"p": 3}``.

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The entry of the largest magnitude in each column is positive.
    eigenvalues_ : array of shape (n_components,)
    dissimilarity_matrix_ : array of shape (n, n)

    References
    ----------
    Gower, J. C. (1966). Some distance properties of latent root and vector methods used in multivariate
    analysis. *Biometrika*, 53(3-4), 325-338.

    Examples
    --------
    >>> from xpcluster.sklearn import ClassicalMDS
    >>> print(ClassicalMDS(1).fit_transform([[0, 0], [3, 4], [15, 20]]).round(3))
    [[-10.]
     [ -5.]
     [ 15.]]
    """

    def __init__(
        self, n_components: int = 2, *, metric: str = "euclidean", metric_params: dict[str, Any] | None = None
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.metric_params = metric_params

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Place the rows of `X`, or the rows that it holds the distances of."""
        x = self._check_rows(X, reset=True, min_rows=2)
        count = min(check_count("n_components", self.n_components, 1), x.shape[0])
        data, options = Measure.of(self.metric, self.metric_params, x).arguments(x)
        fit = mds(data, count, **options)
        points, self.eigenvalues_ = flipped(fit.points, negative_axes(fit.points)), fit.eigenvalues
        if fit.metric == "euclidean":  # So fast that a second copy of the rows would show.
            rows, unit = kept_rows(fit)
            self._keep(points, rows, options, unit)
        else:
            self._keep(points, data, options)
        return self

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Array:
        """Fit, and return `embedding_`."""
        return self.fit(X).embedding_


class MDS(_Scaling):
    """Stress scaling, with the parameters and attributes of ``sklearn.manifold.MDS``.

    Parameters
    ----------
    n_components, max_iter : int
    metric_mds : True
        Non-metric MDS is refused.
    n_init : int
        Random starts to try; the lowest `stress_` wins.
    init : {"random", "classical_mds"}
    verbose : int
        Show a progress bar, if tqdm is installed.
    eps : float
        The `tol` of `xpcluster.smacof`.
    n_jobs
        No effect: starts run in turn, each on all cores.
    random_state : int, RandomState or None
        Gives the same starts as in scikit-learn.
    dissimilarity : {"euclidean", "precomputed"}
        The older name of `metric`.
    metric, metric_params
        As for `ClassicalMDS`. A boolean `metric` is the older name of `metric_mds`.
    normalized_stress : bool or "auto"
        Whether `stress_` is Kruskal's Stress-1. "auto" is False.

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
    stress_ : float
    n_iter_ : int
    dissimilarity_matrix_ : array of shape (n, n)

    References
    ----------
    de Leeuw, J. (1977). Applications of convex analysis to multidimensional scaling. In *Recent
    Developments in Statistics*, 133-145. North-Holland.

    Examples
    --------
    >>> from xpcluster.sklearn import MDS
    >>> distances = [[0, 3, 4], [3, 0, 5], [4, 5, 0]]
    >>> model = MDS(metric="precomputed", init="classical_mds").fit(distances)
    >>> model.embedding_.shape
    (3, 2)
    >>> round(model.stress_, 3)
    0.0
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric_mds: bool = True,
        n_init: int = 1,
        init: str = "random",
        max_iter: int = 300,
        verbose: int = 0,
        eps: float = 1e-6,
        n_jobs: int | None = None,
        random_state: Any = None,
        dissimilarity: str = "deprecated",
        metric: str | bool = "euclidean",
        metric_params: dict[str, Any] | None = None,
        normalized_stress: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.metric_mds = metric_mds
        self.n_init = n_init
        self.init = init
        self.max_iter = max_iter
        self.verbose = verbose
        self.eps = eps
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.dissimilarity = dissimilarity
        self.metric = metric
        self.metric_params = metric_params
        self.normalized_stress = normalized_stress

    def fit(self, X: ArrayLike, y: Any = None, init: ArrayLike = None) -> Self:
        """Place the rows of `X`. An (n, k) `init` is the one start, and sets the number of dimensions."""
        metric, x = self._metric_name(), self._check_rows(X, reset=True, min_rows=2)
        normalized = self.normalized_stress != "auto" and check_flag(
            "normalized_stress", self.normalized_stress
        )
        count, starts = self._starts(x, init)
        data, options = Measure.of(metric, self.metric_params, x).arguments(x)
        run = functools.partial(
            smacof,
            data,
            count,
            max_iter=self.max_iter,
            tol=check_real("eps", self.eps, 0),
            progress=shows_progress(self.verbose),
            **options,
        )
        stress = _stress_1 if normalized else lambda fit: float(fit.stress)
        best = min((run(init=start) for start in starts), key=stress)
        self.stress_, self.n_iter_ = stress(best), best.n_iter
        self._keep(best.points, data, options)
        return self

    def fit_transform(self, X: ArrayLike, y: Any = None, init: ArrayLike = None) -> Array:
        """Fit, and return `embedding_`."""
        return self.fit(X, init=init).embedding_

    def _metric_name(self) -> Any:
        metric = "euclidean" if self.metric is True else self.metric
        if metric is False or not check_flag("metric_mds", self.metric_mds):
            unsupported("Non-metric MDS (metric_mds=False, or metric=False)", "Use scikit-learn's own MDS.")
        if self.dissimilarity == "deprecated":
            return metric
        check_option("dissimilarity", self.dissimilarity, "euclidean", "precomputed")
        if metric != "euclidean":
            raise ValueError("dissimilarity is the older name of metric, and both are set. Pass only metric.")
        return self.dissimilarity

    def _starts(self, x: Array, given: ArrayLike) -> tuple[int, Iterable[str | Array]]:
        """The number of dimensions, and the `init` of each run."""
        check_option("init", self.init, "random", "classical_mds")
        count, n_starts = (
            check_count("n_components", self.n_components, 1),
            check_count("n_init", self.n_init, 1),
        )
        if given is None and self.init == "random":
            state = check_random_state(self.random_state)
            return count, (state.uniform(size=(x.shape[0], count)) for _ in range(n_starts))
        if n_starts > 1:
            warn(f"init gives the points, so there is one start, not n_init={n_starts}.")
        if given is None:
            return count, ["classical"]
        with running_on(x) as backend:
            given = on_backend(backend, "init", given, x.dtype)
        return given.shape[1] if given.ndim == 2 else count, [given]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise |= self.dissimilarity == "precomputed"
        return tags


def _stress_1(fit: SmacofResult) -> float:
    """Relative to the distances of the points, whose squares add up to n^2 times their total variance."""
    with running_on(fit.points) as backend:
        xp = backend.xp
        squares = fit.points.shape[0] ** 2 * float(xp.sum(xp.var(fit.points, axis=0)))
    return math.sqrt(float(fit.stress) / squares) if squares else math.nan
