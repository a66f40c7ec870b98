"""Rescale by a power of two, which is exact, so that squares neither overflow nor vanish."""

import numpy as np

from xpcluster._data.parts import over_rows
from xpcluster._primitives import Backend, staged
from xpcluster._runtime.guards import refuse
from xpcluster._system.typing import Array, DType

# Looked up, not computed: a library's exp2 and pow need not be exact. Keyed by the size of the type.
_POWERS = {4: np.ldexp(np.float32(1), np.arange(-124, 128, 2)), 8: np.ldexp(1.0, np.arange(-1016, 1024, 8))}


def working_magnitude(backend: Backend, dtype: DType) -> float:
    """The magnitude to work at: high, to keep small gaps, with room left for sums of squares."""
    return 2.0**36 if backend.itemsize(dtype) == 4 else 2.0**460


@staged
def unit_for(backend: Backend, magnitude: Array, *, only_if_needed: bool = False, power: int = 2) -> Array:
    """The power of two to divide data of this `magnitude` by, before raising it to `power`.

    With `only_if_needed` it is 1 for data of an ordinary size, which then needs no copy.
    """
    xp, target = backend.xp, working_magnitude(backend, magnitude.dtype) ** (2 / power)
    powers = backend.asarray(_POWERS[backend.itemsize(magnitude.dtype)])
    unit = xp.min(xp.where(powers >= magnitude / target, powers, xp.inf))
    ordinary = (magnitude <= target) & (magnitude >= target**-0.5)
    return xp.where((magnitude == 0) | (ordinary & only_if_needed), 1.0, unit)


@over_rows(np.maximum)
@staged
def _typical_magnitude(backend: Backend, x: Array) -> Array:
    """The median, over a sample of the rows that are not all 0, of a row's largest magnitude."""
    xp, sample = backend.xp, x[:: max(x.shape[0] // 63, 1), ...]
    sizes = xp.sort(xp.max(xp.abs(sample), axis=1) if x.ndim == 2 else xp.abs(sample))
    return sizes[
        (sizes.shape[0] + xp.count_nonzero(sizes == 0) * xp.astype(sizes[-1] > 0, backend.index))[None] // 2
    ][0]


def spanned(backend: Backend, name: str, x: Array, magnitude: Array, power: int = 2) -> Array:
    """Refuse rows so far below the `magnitude` that no one unit can hold this `power` of both.

    Returns whether typical rows are so small that they need rescaling.
    """
    typical, bits = _typical_magnitude(backend, x), 160 if backend.itemsize(x.dtype) == 4 else 1800
    exponent = bits // 2 if power == 2 else bits // 6
    refuse(
        backend,
        (typical > 0) & (typical < magnitude * 2.0**-exponent),
        lambda: (
            f"{name} has rows of about {float(typical):.1e} beside values of {float(magnitude):.1e}: "
            "too wide a range for its float type. Remove such values, which often stand for missing ones, "
            "or use float64."
        ),
    )
    return (typical > 0) & (typical < working_magnitude(backend, x.dtype) ** -0.5)


def in_units(backend: Backend, values: Array, unit: Array) -> Array:
    return values if backend.read(unit) == 1 else values / unit


def check_fits(backend: Backend, what: str, values: Array) -> None:
    """Refuse a result that overflowed its float type."""
    if 0 in values.shape:
        return
    overflowed = ~backend.xp.isfinite(backend.largest_magnitude(backend.constant(values)))
    name = f"float{8 * backend.itemsize(values.dtype)}"
    refuse(backend, overflowed, f"{what} overflow {name}. Rescale x, or use a wider float type.")
