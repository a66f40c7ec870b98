"""Column statistics and z-scores."""

from typing import Any

from xpcluster._checks import check_count, check_finite, check_flag, check_rows, guarded, refuse
from xpcluster._dispatch import running_on
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Rows
from xpcluster._primitives.records import Standardizer
from xpcluster._typing import Array, ArrayLike


@staged
def fit_standardizer(backend: Backend, x: Array, *, center: bool, scale: bool, ddof: int) -> Standardizer:
    xp, n_rows = backend.xp, x.shape[0]
    fitted = Standardizer(None, None, None)
    if center:
        # About a first estimate, so that a constant column has exactly its value as mean.
        sample = x[:: max(n_rows // 31, 1), :]
        guess = xp.sort(sample, axis=0)[sample.shape[0] // 2, :]
        shift = backend.column_sums(x, guess) / n_rows
        mean = xp.astype(xp.astype(guess, backend.wide) + shift, x.dtype)
        fitted = Standardizer(mean, xp.astype(xp.astype(guess, backend.wide) - mean + shift, x.dtype), None)
    if not scale:
        return fitted
    # Each column is measured by its own reach, so that its squares neither overflow nor vanish.
    reach = xp.max(
        xp.abs(backend.standardize(xp.stack([xp.min(x, axis=0), xp.max(x, axis=0)]), fitted)), axis=0
    )
    fitted = fitted._replace(scale=xp.where(reach > 0, reach, 1.0))

    def squares(rows: Rows) -> tuple[Array]:
        values = backend.standardize(x[rows, ...], fitted)
        return (xp.sum(values * values, axis=0, dtype=backend.wide),)

    spread = xp.sqrt(backend.sum_rows(squares, n_rows, 3 * x.shape[1])[0] / (n_rows - ddof))
    return fitted._replace(scale=xp.where(reach > 0, xp.astype(spread, x.dtype) * reach, 1.0))


@staged
def _z_scores(backend: Backend, x: Array, *, center: bool, scale: bool, ddof: int) -> Array:
    fitted = fit_standardizer(backend, x, center=center, scale=scale, ddof=ddof)
    return backend.map_rows(
        lambda rows: (backend.standardize(x[rows, ...], fitted),), x.shape[0], 3 * x.shape[1]
    )[0]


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
def scale(x: ArrayLike, *, center: bool = True, scale: bool = True, ddof: int = 1) -> Array:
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

    Returns
    -------
    array of shape (n, d)
        A new array. A constant column becomes 0 when centered.
    """
    with running_on(x) as backend:
        center, scale, ddof = (
            check_flag("center", center),
            check_flag("scale", scale),
            check_count("ddof", ddof, 0),
        )
        x = check_rows(backend, "x", x, min_rows=ddof + 1 if scale else 1)
        backend = backend.for_work(4 * x.shape[0] * x.shape[1]).for_rows_of(x)
        check_centerable(backend, x)
        if not center and not scale:
            return backend.xp.astype(x, x.dtype, copy=True)
        options: dict[str, Any] = {"center": center, "scale": scale, "ddof": ddof}
        return backend.with_gradient(
            _z_scores(backend, backend.constant(x), **options), _z_scores, x, **options
        )
