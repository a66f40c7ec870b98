"""Classical multidimensional scaling."""

import math
from collections.abc import Callable
from functools import partial

from xpcluster._data.entry import fitting
from xpcluster._data.metrics import EUCLIDEAN, prepare
from xpcluster._data.names import Names
from xpcluster._data.observations import Coordinates, Observations, smooth_matrix
from xpcluster._data.opening import observations_of
from xpcluster._data.parts import deliver, per_row, take_rows
from xpcluster._data.parts.opening import require_rows
from xpcluster._data.units import check_fits, working_magnitude
from xpcluster._eigen import Eigenpairs, axis_signs, dense_eigenpairs, krylov_eigenpairs, krylov_pays
from xpcluster._pca.fit import above_rounding, fit_pca
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Rows
from xpcluster._primitives.formulas import DistanceFormula
from xpcluster._primitives.records import static
from xpcluster._results.declaring import lazy, result
from xpcluster._results.frames import Named, Sheet, by_column, numbered
from xpcluster._results.printing import counted, listing, summary
from xpcluster._runtime.arguments import check_count
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.guards import guarded, warn
from xpcluster._system.typing import Array, ArrayLike


@result
class MDSResult(Named):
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

    @lazy
    @guarded
    def _working_spectrum(self) -> Array:
        with running_on(self.points) as backend:
            xp, n_rows = backend.xp, self.points.shape[0]
            if self.metric == EUCLIDEAN.name:
                return _as_eigenvalues(
                    backend, fit_pca(backend, self._basis, min(self._basis.shape)).sdev, n_rows, n_rows
                )
            backend.require(3 * n_rows**2 * 8, f"The whole spectrum of {n_rows:,} rows", "Use .eigenvalues.")
            return xp.flip(xp.linalg.eigvalsh(_inner_products(backend, self._basis)))

    @property
    def spectrum(self) -> Array:
        """All n eigenvalues, falling; negative ones show distances that no points can have.

        This costs a full decomposition when first asked for.
        """
        with running_on(self.points):
            return self._working_spectrum * self._unit * self._unit

    @property
    def gof(self) -> Array:
        """R's goodness of fit: the kept eigenvalues as a share of all absolute, then of all positive ones."""
        with running_on(self.points) as backend:
            xp, spectrum = backend.xp, self._working_spectrum
            totals = xp.stack([xp.sum(xp.abs(spectrum)), xp.sum(xp.maximum(spectrum, 0.0))])
            kept = xp.sum(xp.maximum(spectrum[: self.points.shape[1]], 0.0))
            return xp.where(totals > 0, kept / totals, 1.0)

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        return {
            "points": lambda: self._by_row(**by_column(numbered("Dim", self.points.shape[1]), self.points))
        }

    def __repr__(self) -> str:
        n_rows, count = self.points.shape
        size = f"{counted(n_rows, 'row')} in {counted(count, 'dimension')}"
        return summary(
            f"Classical MDS ({self.metric} distances): {size}", {"eigenvalues": listing(self.eigenvalues)}
        )


@fitting
def mds(
    x: ArrayLike, n_components: int = 2, *, metric: str = "euclidean", p: float = 2, names: Names = None
) -> MDSResult:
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
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.

    Returns
    -------
    MDSResult
        With a warning if fewer than `n_components` eigenvalues are positive.

    References
    ----------
    Gower, J. C. (1966). Some distance properties of latent root and vector methods used in multivariate
    analysis. *Biometrika*, 53(3-4), 325-338.

    Examples
    --------
    >>> import xpcluster as xc
    >>> distances = [[0, 3, 4], [3, 0, 5], [4, 5, 0]]
    >>> fit = xc.mds(distances, metric="precomputed")
    >>> print(xc.pdist(fit.points).round(3))
    [3. 4. 5.]
    """
    with running_on(x) as backend:
        data = observations_of(backend, x, metric, p)
        count = check_count("n_components", n_components, 1, data.n_rows, "the number of rows")
        fit = fit_mds(backend, data, count)
        check_fits(backend, "The eigenvalues", fit.eigenvalues)
        n_real = backend.read(backend.xp.count_nonzero(backend.xp.any(fit.points != 0, axis=0)))
        if n_real not in (None, count):
            warn(
                f"Only {n_real} of the n_components={count} largest eigenvalues are above rounding, "
                "so the other columns of points are 0."
            )
        return fit


def fit_mds(backend: Backend, data: Observations, count: int) -> MDSResult:
    xp, n_rows = backend.xp, data.n_rows
    if data.coordinates is not None and data.metric_name == EUCLIDEAN.name:
        x = data.coordinates.rows
        require_rows(backend, "MDS", x, copies=1, row_size=4 * count)
        fit = fit_pca(backend.for_work(4 * math.prod(x.shape)), x, min(count, *x.shape))
        real = above_rounding(backend, fit.sdev, x.shape[1])
        points = xp.where(real, fit.scores * axis_signs(backend, fit.scores), 0.0)
        points = xp.concat([points, backend.full((n_rows, count - points.shape[1]), 0, x.dtype)], axis=1)
        unit = backend.constant(xp.where(fit.sdev[0] > 0, fit.sdev[0], 1.0))
        return MDSResult(
            points,
            _as_eigenvalues(backend, fit.sdev, n_rows, count),
            (x - fit.center) / unit,
            unit,
            data.metric_name,
        )

    backend = backend.for_work(data.work)
    copies = 1.1 if krylov_pays(n_rows, count) else 1 + 48 / backend.itemsize(data.dtype)
    squares, unit = target_matrix(backend, data, "MDS", copies, squared=True)
    points, values = classical_axes(backend, squares, count)
    return MDSResult(points * unit, values * unit * unit, squares, unit, data.metric_name)


def target_matrix(
    backend: Backend, data: Observations, job: str, copies: float, squared: bool = False
) -> tuple[Array, Array]:
    """The distances that a map should match, near 1 in size and with gradients; and what 1 is worth.

    The `job` is refused unless this many `copies` of the matrix fit.
    """
    ways_out: dict[str, float] = {}
    if data.coordinates is not None:  # A copy of the rows, and the solver's share.
        row_bytes = 3 * data.coordinates.rows.shape[1] * backend.itemsize(data.dtype) + 64
        ways_out["mds with metric='euclidean'"] = data.n_rows * row_bytes
    data.require_matrix(backend, job, ways_out, copies)
    matrix, unit = _near_one(backend, *data.prepared(backend), squared=squared)
    return backend.with_gradient(matrix, smooth_matrix, data, unit, squared=squared), unit


@staged
def _near_one(backend: Backend, data: Observations, unit: Array, *, squared: bool) -> tuple[Array, Array]:
    return data.working_matrix(backend, unit, near_one=True, squared=squared)


def kept_rows(fit: MDSResult) -> tuple[Array, Array]:
    """A Euclidean fit's own copy of its rows, centered, and what one unit of them is worth."""
    return fit._basis, fit._unit


def classical_axes(backend: Backend, squares: Array, count: int) -> tuple[Array, Array]:
    """The points and eigenvalues for squared distances that are near 1 in size."""
    n_rows, fixed = squares.shape[0], backend.constant(squares)
    if krylov_pays(n_rows, count) and not backend.is_traced(squares):
        pairs = krylov_eigenpairs(
            backend, partial(_apply_centered, backend, squares), n_rows, count, squares.dtype
        )
        if pairs is not None:
            return _coordinates(backend, pairs), pairs.values
    backend.require(6 * n_rows**2 * 8, f"A full decomposition for {n_rows:,} rows", "Lower n_components.")
    return backend.with_gradient(_dense_axes(backend, fixed, count=count), _dense_axes, squares, count=count)


def _dense_axes(backend: Backend, squares: Array, *, count: int) -> tuple[Array, Array]:
    pairs = dense_eigenpairs(backend, _inner_products(backend, squares), count=count)
    return _coordinates(backend, pairs), pairs.values


def landmark_points(backend: Backend, coordinates: Coordinates, landmarks: Array, count: int) -> Array:
    """Scale the rows `landmarks`, and place every row by its distances to them (Gower, 1968)."""
    xp, metric = backend.xp, coordinates.metric
    x, _, unit = prepare(backend, coordinates.rows, None, metric)
    chosen = take_rows(backend, x, landmarks)
    inner = 1 / working_magnitude(backend, x.dtype) if metric.degree else 1.0
    squares = backend.distance_block(chosen, None, metric.formula, inner) ** 2
    points, values = classical_axes(backend, squares, count)
    axes, means = points / xp.where(values > 0, values, 1.0), xp.mean(squares, axis=0)

    placed = _place(
        backend,
        x,
        chosen,
        means,
        metric.in_input_units(axes / 2, unit / inner),
        inner=inner,
        formula=metric.formula,
    )
    return deliver(placed, [((count,), x.dtype)])[0]


@per_row
def _place(
    backend: Backend,
    x: Array,
    landmarks: Array,
    means: Array,
    axes: Array,
    *,
    inner: float,
    formula: DistanceFormula,
) -> tuple[Array, ...]:
    def block(rows: Rows) -> tuple[Array]:
        return ((means - backend.distance_block(x[rows, ...], landmarks, formula, inner) ** 2) @ axes,)

    return backend.map_rows(block, x.shape[0], 3 * landmarks.shape[0])


def _as_eigenvalues(backend: Backend, sdev: Array, n_rows: int, count: int) -> Array:
    return backend.xp.concat([sdev * sdev * (n_rows - 1), backend.full(count - sdev.shape[0], 0, sdev.dtype)])


def _centered(backend: Backend, columns: Array) -> Array:
    xp = backend.xp
    return columns - xp.astype(xp.sum(columns, axis=0, dtype=backend.wide) / columns.shape[0], columns.dtype)


@staged
def _inner_products(backend: Backend, squares: Array) -> Array:
    return _centered(backend, _centered(backend, squares).mT) * -0.5


@staged
def _apply_centered(backend: Backend, squares: Array, block: Array) -> Array:
    return _centered(backend, backend.thin_product(squares, _centered(backend, block))) * -0.5


@staged
def _coordinates(backend: Backend, pairs: Eigenpairs) -> Array:
    xp, (values, vectors) = backend.xp, pairs
    real = values > 4 * float(xp.finfo(values.dtype).eps) * xp.max(xp.abs(values))
    lengths = xp.where(real, xp.sqrt(xp.where(real, values, 1.0)), 0.0)
    return vectors * (axis_signs(backend, vectors) * lengths) + 0.0
