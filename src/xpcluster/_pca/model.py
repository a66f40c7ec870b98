"""A fitted PCA as a model: cut to its first components, with the variance left out, or made from parts."""

import dataclasses
import math

from xpcluster._data.arrays import on_backend
from xpcluster._pca.fit import PCAResult, whitening_gains
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Rows
from xpcluster._primitives.records import Standardizer
from xpcluster._runtime.dispatch import running_on, to_host
from xpcluster._system.typing import Array, ArrayLike


def first_components(backend: Backend, fit: PCAResult, count: int) -> PCAResult:
    if count == fit.sdev.shape[0]:
        return fit
    return dataclasses.replace(
        fit,
        scores=fit.scores[:, :count],
        components=backend.xp.asarray(fit.components[:count, :], copy=True),
        sdev=fit.sdev[:count],
        explained_variance_ratio=fit.explained_variance_ratio[:count],
        _gains=None if fit._gains is None else fit._gains[:count],
    )


def without_rows(fit: PCAResult) -> PCAResult:
    return dataclasses.replace(fit, scores=None, _row_lengths=None)


def projection(
    components: Array, mean: ArrayLike, variances: ArrayLike, origin: PCAResult | None
) -> PCAResult:
    """A result that can only transform, both ways. It whitens if `variances` are given.

    Values that are still those of the fit `origin` get back the digits that rounding took from them.
    """
    with running_on(components) as backend:
        xp, dtype = backend.xp, components.dtype
        mean = on_backend(backend, "mean_", mean, dtype)
        remainder, sdev, gains = xp.zeros_like(mean), backend.full(components.shape[0], 1, dtype), None
        if origin is not None and origin.center.shape == mean.shape:
            remainder = xp.where(mean == origin.center, origin._standardizer.remainder, remainder)
        if variances is not None:
            variances = on_backend(backend, "explained_variance_", variances, dtype)
            sdev = xp.sqrt(variances)
            if origin is not None and origin.sdev.shape == sdev.shape:
                sdev = xp.where(variances == origin.sdev * origin.sdev, origin.sdev, sdev)
            gains = whitening_gains(backend, sdev, components.shape[1])
        return PCAResult(None, components, sdev, None, Standardizer(mean, remainder, None), gains, None, None)


def noise_variance(backend: Backend, x: Array, fit: PCAResult, count: int) -> float:
    """The mean variance of the components of `x` after the first `count`."""
    variances, n_left_out = to_host(fit.sdev).astype(float) ** 2, min(x.shape) - count
    if n_left_out == 0:
        return 0.0
    if len(variances) == min(x.shape):
        return float(variances[count:].mean())
    total = (to_host(fit._column_sdev).astype(float) ** 2).sum()
    rest = total - variances[:count].sum()
    # Only where that difference has lost half its digits is it worth another pass over the rows.
    if rest < total * math.sqrt(backend.xp.finfo(x.dtype).eps):
        rest = float(_residual_squares(backend, x, fit._standardizer, fit.components)) / (x.shape[0] - 1)
    return float(rest / n_left_out)


@staged
def _residual_squares(backend: Backend, x: Array, standardizer: Standardizer, components: Array) -> Array:
    xp = backend.xp

    def block(rows: Rows) -> tuple[Array]:
        centered = backend.standardize(x[rows, ...], standardizer)
        residuals = xp.astype(centered - (centered @ components.mT) @ components, backend.wide)
        return (xp.sum(xp.vecdot(residuals, residuals), keepdims=True),)

    return backend.sum_rows(block, x.shape[0], 4 * x.shape[1])[0][0]
