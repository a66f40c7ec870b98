"""The CuPy backend."""

import cupy

from xpcluster._typing import Array, ArrayLike, DType


def is_usable() -> bool:
    try:
        return bool(cupy.is_available())
    except RuntimeError:
        return False


def asarray(values: ArrayLike, dtype: DType) -> Array:
    if not is_usable():
        raise RuntimeError("backend='cupy' needs an NVIDIA GPU and driver, and CuPy found none. Use 'numpy'.")
    return cupy.asarray(values, dtype=dtype)
