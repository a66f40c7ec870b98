"""Principal component analysis."""

import math
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from xpcluster._data.arrays import check_finite, check_rows, same_type
from xpcluster._data.entry import fitting
from xpcluster._data.names import Names, same_columns
from xpcluster._data.parts import deliver, per_row, storage_of
from xpcluster._data.parts.opening import check_out, open_rows, require_rows
from xpcluster._data.units import check_fits, unit_for
from xpcluster._eigen import axis_signs
from xpcluster._pca.diagnostics import Importance, Individuals, Variables
from xpcluster._pca.solvers import SOLVERS, Axes, StandardizedRows
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.records import Standardizer
from xpcluster._results.declaring import lazy, result
from xpcluster._results.frames import Named, Sheet, by_column, numbered
from xpcluster._results.printing import counted, listing, summary
from xpcluster._runtime.arguments import check_count, check_flag, choose
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.guards import guarded
from xpcluster._scale import check_centerable, fit_standardizer
from xpcluster._system.typing import Array, ArrayLike


@result
class PCAResult(Named):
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
    _column_sdev: Array
    _row_lengths: Array

    @property
    def explained_variance(self) -> Array:
        """The square of `sdev`."""
        with running_on(self.sdev) as backend:
            if not backend.is_traced(self.sdev) and not backend.xp.any(backend.xp.isnan(self.sdev)):
                check_fits(backend, "The variances", self.sdev * self.sdev)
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

    @guarded
    def transform(self, y: ArrayLike, *, backend: str | None = None, out: Any = None) -> Array:
        """Return the scores of the rows `y`. `backend` and `out` are as for `xpcluster.scale`.

        Examples
        --------
        >>> import xpcluster as xc
        >>> fit = xc.pca([[0, 0], [3, 4], [6, 8]], 1)
        >>> print(fit.transform([[9, 12]]).round(3))
        [[10.]]
        """
        return self._transform(
            open_rows("y", same_columns("y", y, self.columns), backend, in_parts=out is not None), out
        )

    def _transform(self, y: ArrayLike, out: Any) -> Array:
        with running_on(self.components, y=y) as backend:
            y = check_rows(backend, "y", y, n_columns=self.components.shape[1])
            backend = backend.for_work(4 * math.prod(y.shape)).for_rows_of(y)
            y = same_type(backend, y, self.components)[0]
            check_out(out, (y.shape[0], *self.sdev.shape), y.dtype, y)
            require_rows(backend, "A projection", y, copies=0, row_size=self.sdev.shape[0] + 1)
            check_finite(backend, "y", y)
            projected = _project(
                backend, StandardizedRows(y, self._standardizer), self.components, self._gains, None
            )
            return deliver(_scores(backend, projected), [(self.sdev.shape, y.dtype)], out)[0]

    @guarded
    def inverse_transform(self, s: ArrayLike) -> Array:
        """Return the rows, in the units of the input, that have the scores `s`.

        Examples
        --------
        >>> import xpcluster as xc
        >>> fit = xc.pca([[0, 0], [3, 4], [6, 8]], 1)
        >>> print(fit.inverse_transform([[10]]).round(3))
        [[ 9. 12.]]
        """
        with running_on(self.components, s=s) as backend:
            s = check_finite(backend, "s", check_rows(backend, "s", s, n_columns=self.sdev.shape[0])).values
            require_rows(backend, "The inverse transform", s, copies=1, row_size=2 * self.components.shape[1])
            center, remainder, scale = self._standardizer
            x = (s if self._gains is None else s * self.sdev) @ self.components
            x = x if scale is None else x * scale
            return x if center is None else (x + remainder) + center

    def summary(self) -> Importance:
        """Return R's table of the importance of the components.

        Examples
        --------
        >>> import xpcluster as xc
        >>> xc.pca([[0, 0], [0, 2], [8, 0], [8, 2]]).summary()
        Importance of components
                                     PC1     PC2
          Standard deviation      4.6188  1.1547
          Proportion of Variance  0.9412  0.0588
          Cumulative Proportion   0.9412  1.0000
        """
        with running_on(self.sdev) as backend:
            ratios = self.explained_variance_ratio
            return Importance(self.sdev, ratios, backend.xp.cumulative_sum(ratios))

    @property
    def _divisor_ratio(self) -> float:
        """FactoMineR divides by n where R divides by n - 1, both in scaling and in variances."""
        return math.sqrt(1 - 1 / self.scores.shape[0])

    @lazy
    def variables(self) -> Variables:
        """How the columns relate to the components, as FactoMineR's ``var``. Tables are (d, k)."""
        with running_on(self.sdev) as backend:
            xp, axes = backend.xp, self.components.mT
            coord = axes * self.sdev
            cor = xp.where(
                self._column_sdev[:, None] > 0, coord / _nonzero(backend, self._column_sdev)[:, None], 0.0
            )
            shrink = self._divisor_ratio if self._standardizer.scale is None else 1
            return Variables(coord * shrink, cor * cor, 100 * axes * axes, cor)

    @lazy
    def individuals(self) -> Individuals:
        """How the rows relate to the components, as FactoMineR's ``ind``. Tables are (n, k)."""
        with running_on(self.sdev) as backend:
            require_rows(backend, "The individuals table", self.scores, copies=4)
            coord = self.scores if self._gains is None else self.scores * self.sdev
            cos2 = (coord / _nonzero(backend, self._row_lengths)[:, None]) ** 2
            real = above_rounding(backend, self.sdev, self.components.shape[1])
            contrib = (
                100
                / (coord.shape[0] - 1)
                * (backend.xp.where(real, coord, 0.0) / _nonzero(backend, self.sdev)) ** 2
            )
            grow = 1 if self._standardizer.scale is None else 1 / self._divisor_ratio
            return Individuals(coord * grow, cos2, contrib)

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        axes = numbered("PC", self.sdev.shape[0])

        def by_row(table: Callable[[], Array]) -> Callable[[], Sheet]:
            return lambda: self._by_row(**by_column(axes, table()))

        def by_variable(table: Callable[[], Array]) -> Callable[[], Sheet]:
            return lambda: Sheet(
                "variable", self.columns or range(self.components.shape[1]), by_column(axes, table())
            )

        sheets = {
            "scores": by_row(lambda: self.scores),
            "components": by_variable(lambda: self.components.mT),
        }
        sheets["summary"] = lambda: Sheet("component", axes, self.summary()._asdict())
        for part, tables, layout in (
            ("variables", Variables, by_variable),
            ("individuals", Individuals, by_row),
        ):
            sheets |= {
                f"{part}.{name}": layout(partial(attrgetter(f"{part}.{name}"), self))
                for name in tables._fields
            }
        return sheets

    def __repr__(self) -> str:
        (n_rows, count), (sdev, ratios, running) = self.scores.shape, self.summary()
        size = f"{counted(n_rows, 'row')} and {counted(self.components.shape[1], 'column')}"
        return summary(
            f"PCA: {counted(count, 'component')} of {size}",
            {
                "standard deviation": listing(sdev, most=6),
                "share of variance": listing(ratios, ".1%", 6),
                "cumulative": listing(running, ".1%", 6),
            },
        )


def _nonzero(backend: Backend, divisors: Array) -> Array:
    return backend.xp.where(divisors > 0, divisors, 1.0)


@fitting
def pca(
    x: ArrayLike,
    n_components: int | None = None,
    *,
    center: bool = True,
    scale: bool = False,
    whiten: bool = False,
    solver: str = "auto",
    backend: str | None = None,
    names: Names = None,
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
    backend : {"cupy", "auto", "numpy"}, optional
        Stream host data through this backend; results are then on the host. `x` may also be a memory-mapped
        file or a Zarr array of any length, or a Dask array.
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.

    Returns
    -------
    PCAResult

    References
    ----------
    Pearson, K. (1901). On lines and planes of closest fit to systems of points in space. *Philosophical
    Magazine*, 2(11), 559-572.

    Examples
    --------
    >>> import xpcluster as xc
    >>> fit = xc.pca([[0, 0], [0, 2], [8, 0], [8, 2]])
    >>> print(fit.explained_variance_ratio.round(3))
    [0.941 0.059]
    >>> print(fit.scores[:, 0].round(3))
    [-4. -4.  4.  4.]
    """
    with running_on(x) as engine:
        x = check_rows(engine, "x", x, min_rows=2)
        count = min(x.shape) if n_components is None else n_components
        count = check_count("n_components", count, 1, min(x.shape), "the smaller side of x")
        center, scale, whiten = (
            check_flag("center", center),
            check_flag("scale", scale),
            check_flag("whiten", whiten),
        )
        choose("solver", solver, SOLVERS)
        return fit_pca(
            engine.for_work(4 * math.prod(x.shape)).for_rows_of(x), x, count, center, scale, whiten, solver
        )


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
        (0 if storage_of(x).lazy_results else x.shape[0]) * count * backend.itemsize(x.dtype),
        f"Keeping {count:,} components",
        "Lower n_components.",
    )
    magnitude = check_centerable(backend, x)
    options: dict[str, Any] = {"count": count, "center": center, "scale": scale, "whiten": whiten}
    fit = _solve(backend, backend.constant(x), magnitude, solver=solver, **options)
    return backend.with_gradient(fit, _solve, x, magnitude, solver="svd", **options)


def _solve(
    backend: Backend,
    x: Array,
    magnitude: Array,
    *,
    count: int,
    center: bool,
    scale: bool,
    whiten: bool,
    solver: str,
) -> PCAResult:
    working = standardizer = fit_standardizer(backend, x, center=center, scale=scale, ddof=1)
    unit = (
        backend.full((), 1, x.dtype) if scale else unit_for(backend, magnitude, only_if_needed=True, power=4)
    )
    if not scale and backend.read(unit) != 1:
        working = standardizer._replace(scale=unit)
    axes = SOLVERS[solver](backend, StandardizedRows(x, working), count)
    components, sdev, ratios, gains, column_sdev = _finish(backend, axes, unit, n_rows=x.shape[0])
    gains, length_unit = gains if whiten else None, None if working is standardizer else unit
    projected = _project(backend, StandardizedRows(x, standardizer), components, gains, length_unit)
    scores, lengths = deliver(projected, [((count,), x.dtype), ((), x.dtype)])
    return PCAResult(scores, components, sdev, ratios, standardizer, gains, column_sdev, lengths)


def above_rounding(backend: Backend, sdev: Array, n_columns: int) -> Array:
    """Which components have a variance that rounding alone cannot explain."""
    return sdev > sdev[:1] * 4 * math.sqrt(n_columns) * float(backend.xp.finfo(sdev.dtype).eps)


def whitening_gains(backend: Backend, sdev: Array, n_columns: int) -> Array:
    return backend.xp.where(above_rounding(backend, sdev, n_columns), 1 / _nonzero(backend, sdev), 0.0)


@staged
def _finish(backend: Backend, axes: Axes, unit: Array, *, n_rows: int) -> tuple[Array, ...]:
    xp, (singular, vectors, column_squares), dtype = backend.xp, axes, axes.singular.dtype
    sdev = singular / math.sqrt(n_rows - 1) * unit
    ratios = xp.astype(singular * singular / _nonzero(backend, xp.sum(column_squares)), dtype)
    gains = whitening_gains(backend, sdev, vectors.shape[0])
    column_sdev = xp.astype(xp.sqrt(column_squares / (n_rows - 1)), dtype) * unit
    return (vectors * axis_signs(backend, vectors)).mT, sdev, ratios, gains, column_sdev


@per_row
def _scores(backend: Backend, projected: tuple[Array, Array]) -> tuple[Array]:
    return projected[:1]


@per_row
@staged
def _project(
    backend: Backend, data: StandardizedRows, components: Array, gains: Array | None, unit: Array | None
) -> tuple[Array, ...]:
    """The scores, and each row's length: by the time that is needed, the input may have changed."""
    return backend.project(*data, components, gains, unit)
