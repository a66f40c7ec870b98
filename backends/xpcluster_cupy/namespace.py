"""The Array API on CuPy."""

import types

import array_api_compat.cupy as compatible

from xpcluster._system.typing import Array, Namespace


def _vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    # CuPy has none, and the substitute is a batch of 1 x 1 matrix products, which TF32 may round.
    return compatible.sum(x1 * x2, axis=axis)


xp: Namespace = types.ModuleType(compatible.__name__)
xp.__dict__.update(vars(compatible), vecdot=_vecdot)
