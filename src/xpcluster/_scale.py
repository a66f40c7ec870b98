"""Column statistics and z-scores."""

from typing import Any

import numpy as np

from xpcluster._data.arrays import check_finite, check_rows
from xpcluster._data.parts import deliver, over_rows, per_row
from xpcluster._data.parts.opening import check_out, open_rows, require_rows
from xpcluster._data.parts.plan import as_tuple
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.records import Standardizer
from xpcluster._runtime.arguments import check_count, check_flag
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.guards import guarded, refuse
from xpcluster._system.typing import Array, ArrayLike


@over_rows(lambda first, second: first)
def _typical_row(backend: Backend, x: Array) -> Array:
    sample = x[:: max(x.shape[0] // 31, 1), :]
    return backend.xp.sort(sample, axis=0)[sample.shape[0] // 2, :]


@over_rows(np.add)
def _column_sums(backend: Backend, x: Array, origin: Array) -> Array:
    return backend.column_sums(x, origin)


@over_rows(np.maximum)
def _reach(backend: Backend, x: Array, by: Standardizer) -> Array:
    return backend.xp.max(backend.xp.abs(backend.standardize(backend.column_range(x), by)), axis=0)


@over_rows(np.add)
@staged
def column_squares(backend: Backend, x: Array, by: Standardizer) -> Array:
    return backend.column_squares(x, by)


@staged
def fit_standardizer(backend: Backend, x: Array, *, center: bool, scale: bool, ddof: int) -> Standardizer:
    xp, n_rows = backend.xp, x.shape[0]
    fitted = Standardizer(None, None, None)
    if center:
        # About a first estimate, so that a constant column has exactly its value as mean.
        guess = _typical_row(backend, x)
        shift = _column_sums(backend, x, guess) / n_rows
        mean = xp.astype(xp.astype(guess, backend.wide) + shift, x.dtype)
        fitted = Standardizer(mean, xp.astype(xp.astype(guess, backend.wide) - mean + shift, x.dtype), None)
    if not scale:
        return fitted
    # Each column is measured by its own reach, so that its squares neither overflow nor vanish.
    reach = _reach(backend, x, fitted)
    spread = xp.sqrt(
        column_squares(backend, x, fitted._replace(scale=xp.where(reach > 0, reach, 1.0))) / (n_rows - ddof)
    )
    return fitted._replace(scale=xp.where(reach > 0, xp.astype(spread, x.dtype) * reach, 1.0))


@per_row
@staged
def standardized(backend: Backend, x: Array, by: Standardizer) -> Array:
    if all(part is None for part in by):
        return backend.xp.astype(x, x.dtype, copy=True)
    return backend.map_rows(
        lambda rows: (backend.standardize(x[rows, ...], by),), x.shape[0], 3 * x.shape[1]
    )[0]


@staged
def z_scores(backend: Backend, x: Array, *, center: bool = True, scale: bool = True, ddof: int = 1) -> Array:
    return standardized(backend, x, fit_standardizer(backend, x, center=center, scale=scale, ddof=ddof))


def check_centerable(backend: Backend, x: Array) -> Array:
    """Refuse values that are not finite, or whose sums would not be. Returns their magnitude."""
    magnitude = check_finite(backend, "x", x).magnitude
    limit = min(
        float(backend.xp.finfo(x.dtype).max) / 4, float(backend.xp.finfo(backend.wide).max) / 4 / x.shape[0]
    )
    refuse(
        backend, magnitude > limit, f"x has values above {limit:.1e}, too large to add up. Rescale x first."
    )
    return magnitude


@guarded
def scale(
    x: ArrayLike,
    *,
    center: bool = True,
    scale: bool = True,
    ddof: int = 1,
    backend: str | None = None,
    out: Any = None,
) -> Array:
    """Turn each column into z-scores, as R's ``scale``.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row.
    center : bool
        Subtract each column's mean.
    scale : bool
        Divide each column by its standard deviation, or without `center` by its root mean square.
    ddof : int
        Squares are averaged over ``n - ddof``.
    backend : {"cupy", "auto", "numpy"}, optional
        As for `kmeans`.
    out : NumPy, memory-mapped or Zarr array of shape (n, d), optional
        Write the result here, block by block.

    Returns
    -------
    array of shape (n, d)
        A new array. A constant column becomes 0 when centered.

    Examples
    --------
    >>> import xpcluster as xc
    >>> print(xc.scale([[1, 10], [2, 40], [6, 100]]).round(2))
    [[-0.76 -0.87]
     [-0.38 -0.22]
     [ 1.13  1.09]]
    """
    return _scale(open_rows("x", x, backend, in_parts=out is not None), center, scale, ddof, out)


def _scale(x: ArrayLike, center: bool, scale: bool, ddof: int, out: Any) -> Array:
    with running_on(x) as backend:
        center, scale, ddof = (
            check_flag("center", center),
            check_flag("scale", scale),
            check_count("ddof", ddof, 0),
        )
        x = check_rows(backend, "x", x, min_rows=ddof + 1 if scale else 1)
        backend = backend.for_work(4 * x.shape[0] * x.shape[1]).for_rows_of(x)
        check_out(out, x.shape, x.dtype, x)
        require_rows(backend, "A scaled copy", x, copies=1)
        check_centerable(backend, x)
        options: dict[str, Any] = {"center": center, "scale": scale, "ddof": ddof}
        z = backend.with_gradient(z_scores(backend, backend.constant(x), **options), z_scores, x, **options)
        return deliver(as_tuple(backend, z), [(x.shape[1:], x.dtype)], out)[0]
