"""Principal component analysis."""

import math

from xpcluster._checks import check_count, check_finite, check_flag, check_rows, choose
from xpcluster._dispatch import running_on
from xpcluster._eigen import axis_signs
from xpcluster._pca_solvers import SOLVERS, Data
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Rows
from xpcluster._results import counted, listing, result, summary
from xpcluster._scale import Standardizer, check_centerable, fit_standardizer
from xpcluster._typing import Array, ArrayLike
from xpcluster._units import unit_for


@result
class PCAResult:
    """Principal components. Arrays are in the library and on the device of the input.

    Attributes
    ----------
    scores : array of shape (n, k)
        The rows along the components.
    components : array of shape (k, d)
        Orthonormal axes. The first entry of (nearly) the largest magnitude in each is positive.
    sdev : array of shape (k,)
        The standard deviation along each component, with divisor n - 1.
    explained_variance_ratio : array of shape (k,)
        Each component's share of the variance of all the columns.
    """

    scores: Array
    components: Array
    sdev: Array
    explained_variance_ratio: Array
    _standardizer: Standardizer
    _gains: Array | None

    @property
    def explained_variance(self) -> Array:
        """The square of `sdev`."""
        return self.sdev * self.sdev

    @property
    def center(self) -> Array:
        """What was subtracted from each column; zeros without centering."""
        return self._or_constant(self._standardizer.center, 0)

    @property
    def scale(self) -> Array:
        """What each column was divided by; ones without scaling."""
        return self._or_constant(self._standardizer.scale, 1)

    def _or_constant(self, values: Array | None, constant: int) -> Array:
        with running_on(self.components) as backend:
            return (
                backend.full(self.components.shape[1], constant, self.sdev.dtype)
                if values is None
                else values
            )

    def transform(self, y: ArrayLike) -> Array:
        """Return the scores of the rows `y`."""
        with running_on(self.components, y=y) as backend:
            y = check_rows(backend, "y", y, n_columns=self.components.shape[1])
            backend = backend.for_work(math.prod(y.shape) / 4)
            check_finite(backend, "y", y)
            return _project(backend, Data(y, self._standardizer), self.components, self._gains)

    def inverse_transform(self, s: ArrayLike) -> Array:
        """Return the rows, in the units of the input, that have the scores `s`."""
        with running_on(self.components, s=s) as backend:
            s = check_finite(backend, "s", check_rows(backend, "s", s, n_columns=self.sdev.shape[0])).values
            return self._standardizer.undo((s if self._gains is None else s * self.sdev) @ self.components)

    def __repr__(self) -> str:
        (n_rows, count), ratios = self.scores.shape, self.explained_variance_ratio
        with running_on(ratios) as backend:
            running = backend.xp.cumulative_sum(ratios)
        return summary(
            f"PCA: {counted(count, 'component')} of {counted(n_rows, 'row')} and {counted(self.components.shape[1], 'column')}",
            {
                "standard deviation": listing(self.sdev, most=6),
                "share of variance": listing(ratios, ".1%", 6),
                "cumulative": listing(running, ".1%", 6),
            },
        )


def pca(
    x: ArrayLike,
    n_components: int | None = None,
    *,
    center: bool = True,
    scale: bool = False,
    whiten: bool = False,
    solver: str = "auto",
) -> PCAResult:
    """Find the principal components, as R's ``prcomp``.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row.
    n_components : int, optional
        How many to keep; min(n, d) by default.
    center, scale : bool
        Standardise the columns first, as `xpcluster.scale` does.
    whiten : bool
        Give the scores variance 1. Components with no variance beyond rounding score 0.
    solver : {"auto", "svd", "covariance", "gram", "krylov"}
        Where to start. Each checks its own accuracy and, where that falls short, goes on to an SVD.

    Returns
    -------
    PCAResult
    """
    with running_on(x) as backend:
        x = check_rows(backend, "x", x, min_rows=2)
        count = min(x.shape) if n_components is None else n_components
        count = check_count("n_components", count, 1, min(x.shape), "the smaller side of x")
        center, scale, whiten = (
            check_flag("center", center),
            check_flag("scale", scale),
            check_flag("whiten", whiten),
        )
        choose("solver", solver, SOLVERS)
        return fit_pca(backend.for_work(math.prod(x.shape) / 4), x, count, center, scale, whiten, solver)


def fit_pca(
    backend: Backend,
    x: Array,
    count: int,
    center: bool = True,
    scale: bool = False,
    whiten: bool = False,
    solver: str = "auto",
) -> PCAResult:
    backend.require(
        x.shape[0] * count * backend.itemsize(x.dtype), f"Keeping {count:,} components", "Lower n_components."
    )
    magnitude = check_centerable(backend, x)
    working = standardizer = fit_standardizer(backend, x, center=center, scale=scale, ddof=1)
    unit = (
        backend.full((), 1, x.dtype) if scale else unit_for(backend, magnitude, only_if_needed=True, power=4)
    )
    if not scale and backend.read(unit) != 1:
        working = standardizer._replace(scale=unit)
    singular, vectors, total = SOLVERS[solver](backend, Data(x, working), count)
    components, sdev, ratios, gains = _finish(backend, singular, vectors, total, unit, n_rows=x.shape[0])
    gains = gains if whiten else None
    return PCAResult(
        _project(backend, Data(x, standardizer), components, gains),
        components,
        sdev,
        ratios,
        standardizer,
        gains,
    )


@staged
def _finish(
    backend: Backend, singular: Array, vectors: Array, total: Array, unit: Array, *, n_rows: int
) -> tuple[Array, ...]:
    xp, dtype = backend.xp, singular.dtype
    sdev = singular / math.sqrt(n_rows - 1) * unit
    ratios = xp.astype(singular * singular / xp.where(total > 0, total, 1.0), dtype)
    real = sdev > sdev[0] * 4 * math.sqrt(vectors.shape[0]) * float(xp.finfo(dtype).eps)
    gains = xp.where(real, 1 / xp.where(real, sdev, 1.0), 0.0)
    return (vectors * axis_signs(backend, vectors)).mT, sdev, ratios, gains


@staged
def _project(backend: Backend, data: Data, components: Array, gains: Array | None) -> Array:
    def block(rows: Rows) -> tuple[Array]:
        scores = data.block(rows) @ components.mT
        return (scores if gains is None else scores * gains,)

    return backend.map_rows(block, data.x.shape[0], 2 * sum(components.shape), 2 * components.shape[0])[0]
