"""Classical multidimensional scaling."""

import math
import warnings
from functools import cached_property

from xpcluster._checks import check_count
from xpcluster._dispatch import running_on
from xpcluster._eigen import Eigenpairs, axis_signs, dense_eigenpairs, krylov_eigenpairs, krylov_pays
from xpcluster._metrics import EUCLIDEAN, Metric
from xpcluster._pca import fit_pca
from xpcluster._precomputed import Source, check_source, distance_square, require_matrix
from xpcluster._primitives import Backend, staged
from xpcluster._results import counted, listing, result, static, summary
from xpcluster._typing import Array, ArrayLike

_WAY_OUT = "Given rows, metric='euclidean' needs no matrix. float32 halves it."


@result
class MDSResult:
    """A classical scaling. Arrays are in the library and on the device of the input.

    Attributes
    ----------
    points : array of shape (n, k)
        A column whose eigenvalue is not positive is 0.
    eigenvalues : array of shape (k,)
        The algebraically largest, falling.
    """

    points: Array
    eigenvalues: Array
    _basis: Array
    """What the spectrum needs, in working units: the rows if Euclidean, else the squared distances."""
    _unit: Array
    metric: str = static()

    @cached_property
    def _working_spectrum(self) -> Array:
        with running_on(self.points) as backend:
            xp, n_rows = backend.xp, self.points.shape[0]
            if self.metric == EUCLIDEAN.name:
                return _as_eigenvalues(
                    backend, fit_pca(backend, self._basis, min(self._basis.shape)).sdev, n_rows, n_rows
                )
            backend.require(3 * n_rows**2 * 8, f"The whole spectrum of {n_rows:,} rows", "Use .eigenvalues.")
            return xp.linalg.eigvalsh(_inner_products(backend, self._basis))[::-1]

    @property
    def spectrum(self) -> Array:
        """All n eigenvalues, falling; negative ones show distances that no points can have.

        This costs a full decomposition when first asked for.
        """
        return self._working_spectrum * self._unit * self._unit

    @property
    def gof(self) -> Array:
        """R's goodness of fit: the kept eigenvalues as a share of all absolute, then of all positive ones."""
        with running_on(self.points) as backend:
            xp, spectrum = backend.xp, self._working_spectrum
            totals = xp.stack([xp.sum(xp.abs(spectrum)), xp.sum(xp.maximum(spectrum, 0.0))])
            kept = xp.sum(xp.maximum(spectrum[: self.points.shape[1]], 0.0))
            return xp.where(totals > 0, kept / totals, 1.0)

    def __repr__(self) -> str:
        n_rows, count = self.points.shape
        title = f"Classical MDS ({self.metric} distances): {counted(n_rows, 'row')} in {counted(count, 'dimension')}"
        return summary(title, {"eigenvalues": listing(self.eigenvalues)})


def mds(x: ArrayLike, n_components: int = 2, *, metric: str = "euclidean", p: float = 2) -> MDSResult:
    """Place rows so that their Euclidean distances match the given ones, as R's ``cmdscale``.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row; or their distances, square or condensed, with ``metric="precomputed"``.
    n_components : int
        The number of dimensions, from 1 to n.
    metric : str
        Any of `pairwise_distances`, or "precomputed". "euclidean" is PCA, and needs no n x n matrix.
    p : float
        The power of the Minkowski distance.

    Returns
    -------
    MDSResult
        With a warning if fewer than `n_components` eigenvalues are positive.
    """
    with running_on(x) as backend:
        source = check_source(backend, x, metric, p)
        count = check_count("n_components", n_components, 1, source.n_rows, "the number of rows")
        fit = fit_mds(backend, source, count)
        n_real = backend.read(backend.xp.count_nonzero(backend.xp.any(fit.points != 0, axis=0)))
        if n_real not in (None, count):
            warnings.warn(
                f"Only {n_real} of the n_components={count} largest eigenvalues are positive, "
                "so the other columns of points are 0.",
                stacklevel=2,
            )
        return fit


def fit_mds(backend: Backend, source: Source, count: int) -> MDSResult:
    xp, (x, n_rows, metric) = backend.xp, source
    if metric == EUCLIDEAN:
        fit = fit_pca(backend.for_work(math.prod(x.shape) / 4), x, min(count, *x.shape))
        real = fit.sdev > fit.sdev[0] * 4 * math.sqrt(x.shape[1]) * float(xp.finfo(x.dtype).eps)
        points = xp.where(real, fit.scores * axis_signs(backend, fit.scores), 0.0)
        points = xp.concat([points, backend.full((n_rows, count - points.shape[1]), 0, x.dtype)], axis=1)
        unit = xp.where(fit.sdev[0] > 0, fit.sdev[0], 1.0)
        return MDSResult(
            points,
            _as_eigenvalues(backend, fit.sdev, n_rows, count),
            (x - fit.center) / unit,
            unit,
            metric.name,
        )

    backend, iterate = backend.for_work(source.work), krylov_pays(n_rows, count)
    x, unit = require_matrix(backend, source, "MDS", _WAY_OUT, copies=1.1 if iterate else 6)
    squares, unit = _squared_distances(backend, x, unit, n_rows=n_rows, metric=metric)
    pairs = None
    if iterate:
        pairs = krylov_eigenpairs(
            backend, lambda block: _apply_centered(backend, squares, block), n_rows, count, x.dtype
        )
    if pairs is None:
        backend.require(5 * n_rows**2 * 8, f"A full decomposition for {n_rows:,} rows", "Lower n_components.")
        pairs = dense_eigenpairs(backend, _inner_products(backend, squares), count=count)
    name = "precomputed" if metric is None else metric.name
    return MDSResult(*_coordinates(backend, pairs, unit), squares, unit, name)


def _as_eigenvalues(backend: Backend, sdev: Array, n_rows: int, count: int) -> Array:
    return backend.xp.concat([sdev * sdev * (n_rows - 1), backend.full(count - sdev.shape[0], 0, sdev.dtype)])


@staged
def _squared_distances(
    backend: Backend, x: Array, unit: Array, *, n_rows: int, metric: Metric | None
) -> tuple[Array, Array]:
    values, units = distance_square(backend, x, unit, n_rows=n_rows, metric=metric, near_one=True)
    values *= values
    return values, math.prod(units, start=backend.full((), 1, x.dtype))


def _centered(backend: Backend, columns: Array) -> Array:
    xp = backend.xp
    return columns - xp.astype(xp.sum(columns, axis=0, dtype=backend.wide) / columns.shape[0], columns.dtype)


@staged
def _inner_products(backend: Backend, squares: Array) -> Array:
    return _centered(backend, _centered(backend, squares).mT) * -0.5


@staged
def _apply_centered(backend: Backend, squares: Array, block: Array) -> Array:
    return _centered(backend, squares @ _centered(backend, block)) * -0.5


@staged
def _coordinates(backend: Backend, pairs: Eigenpairs, unit: Array) -> tuple[Array, Array]:
    xp, (values, vectors) = backend.xp, pairs
    real = values > 32 * float(xp.finfo(values.dtype).eps) * xp.max(xp.abs(values))
    lengths = xp.where(real, xp.sqrt(xp.where(real, values, 1.0)), 0.0)
    return vectors * (axis_signs(backend, vectors) * lengths) * unit + 0.0, values * unit * unit
