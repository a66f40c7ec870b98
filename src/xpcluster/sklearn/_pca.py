"""`pca` as an estimator, with the likelihood of probabilistic PCA (Tipping and Bishop, 1999)."""

import math
from numbers import Integral, Real
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from xpcluster._data.arrays import check_finite
from xpcluster._pca import PCAResult, model, pca
from xpcluster._runtime.arguments import check_count
from xpcluster._runtime.dispatch import running_on, to_host
from xpcluster._system.typing import Array, ArrayLike
from xpcluster.sklearn._base import Transformer, check_option, flipped, negative_axes, unsupported


class PCA(Transformer):
    """Principal components, with the parameters and attributes of ``sklearn.decomposition.PCA``.

    Parameters
    ----------
    n_components : int, float or None
        A count; or a share between 0 and 1, to keep the fewest that explain more than it.
    whiten : bool
        Give the scores variance 1.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}
        Each gives the exact answer. "arpack" keeps one component fewer by default.
    copy, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        No effect: the input is never written to, and nothing is approximated.

    Attributes
    ----------
    components_ : array of shape (k, d)
        The entry of the largest magnitude in each is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays of shape (k,)
    mean_ : array of shape (d,)
    noise_variance_ : float
        The mean variance of the ``min(n, d) - k`` components left out.
    n_components_, n_samples_ : int

    References
    ----------
    Pearson, K. (1901). On lines and planes of closest fit to systems of points in space. *Philosophical
    Magazine*, 2(11), 559-572.

    Tipping, M. E. and Bishop, C. M. (1999). Probabilistic principal component analysis. *Journal of the
    Royal Statistical Society B*, 61(3), 611-622.

    Examples
    --------
    >>> from xpcluster.sklearn import PCA
    >>> model = PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> print(model.components_.round(3))
    [[0.6 0.8]]
    >>> print(model.transform([[9, 12]]).round(3))
    [[10.]]
    """

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Find the components of the rows of `X`."""
        self._fit(X)
        return self

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Array:
        """Fit, and return the scores of `X`."""
        return flipped(*self._fit(X))

    def transform(self, X: ArrayLike) -> Array:
        """Return the scores of the rows."""
        x = self._check_new_rows(X)
        return self._projection().transform(x)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the rows that have these scores."""
        check_is_fitted(self)
        return self._projection().inverse_transform(X)

    def get_covariance(self) -> Array:
        """Return the (d, d) covariance of the model: the components, plus even noise."""
        check_is_fitted(self)
        with running_on(self.components_) as backend:
            xp, axes, variances = backend.xp, self.components_, self.explained_variance_
            signal = xp.maximum(variances - self.noise_variance_, 0.0)
            # scikit-learn scales whitened axes once more here, and its likelihoods follow from that.
            signal = signal * variances if self.whiten else signal
            identity = xp.eye(axes.shape[1], dtype=axes.dtype, device=backend.device)
            return (axes.mT * signal) @ axes + self.noise_variance_ * identity

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance`."""
        covariance = self.get_covariance()
        with running_on(covariance) as backend:
            return backend.xp.linalg.inv(covariance)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-likelihood of each row under the model."""
        x, precision = self._check_new_rows(X), self.get_precision()
        with running_on(precision, X=x) as backend:
            xp, gaps = backend.xp, check_finite(backend, "X", x).values - self.mean_
            sign, log_determinant = xp.linalg.slogdet(precision)
            log_determinant = float(log_determinant) if sign > 0 else -math.inf
            return (log_determinant - x.shape[1] * math.log(math.tau) - xp.vecdot(gaps @ precision, gaps)) / 2

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows."""
        likelihoods = self.score_samples(X)
        with running_on(likelihoods) as backend:
            return float(backend.xp.mean(likelihoods))

    def _projection(self) -> PCAResult:
        # Callers replace these attributes, or set saved ones on a new estimator, as scikit-learn allows.
        variances = self.explained_variance_ if self.whiten else None
        return model.projection(self.components_, self.mean_, variances, getattr(self, "_result", None))

    def _fit(self, X: ArrayLike) -> tuple[Array, Array]:
        """Set the attributes. Returns the scores, and which of their columns are still to flip."""
        check_option("svd_solver", self.svd_solver, "auto", "full", "covariance_eigh", "arpack", "randomized")
        x = self._check_rows(X, reset=True, min_rows=2)
        count = self._fixed_count(min(x.shape))
        fit = pca(x, None if count is None else max(count, 1), whiten=self.whiten)
        if count is None:
            running = to_host(fit.explained_variance_ratio).cumsum(dtype=float)
            count = 1 + int((running[:-1] <= self.n_components).sum())
        with running_on(x) as backend:
            self.noise_variance_ = model.noise_variance(backend, x, fit, count)
            fit = model.first_components(backend, fit, count)
            flips = negative_axes(fit.components.mT)
            self.components_ = flipped(fit.components.mT, flips).mT
            self.singular_values_ = fit.sdev * math.sqrt(x.shape[0] - 1)
        self.explained_variance_, self.mean_ = fit.explained_variance, fit.center
        self.explained_variance_ratio_ = fit.explained_variance_ratio
        self.n_samples_, self.n_components_, self._n_features_out = x.shape[0], count, count
        self._result = model.without_rows(fit)
        return fit.scores, flips

    def _fixed_count(self, most: int) -> int | None:
        """The number of components; None if a share of the variance decides it."""
        wanted = self.n_components
        if wanted is None:
            return most - (self.svd_solver == "arpack")
        if isinstance(wanted, str) and wanted == "mle":
            unsupported("n_components='mle'", "Pass a count, or a share of the variance such as 0.95.")
        if isinstance(wanted, Integral) or not isinstance(wanted, Real):
            return check_count("n_components", wanted, 0, most, "the smaller side of X")
        if not 0 < float(wanted) < 1:
            raise ValueError(f"n_components must be a count, or a share between 0 and 1; got {wanted}.")
        return None
