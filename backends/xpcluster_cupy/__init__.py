"""The CuPy backend. CuPy is imported on first use, so that the kernels can be checked without it."""

from xpcluster._primitives import Backend
from xpcluster._system.typing import Array, ArrayLike, DType


def is_usable() -> bool:
    import cupy

    try:
        return bool(cupy.is_available())
    except RuntimeError:
        return False


def asarray(values: ArrayLike, dtype: DType) -> Array:
    import cupy

    if not is_usable():
        raise RuntimeError("backend='cupy' needs an NVIDIA GPU and driver, and CuPy found none. Use 'numpy'.")
    return cupy.asarray(values, dtype=dtype)


def backend_for(array: Array, budget: int) -> Backend:
    from xpcluster_cupy.choice import backend_on

    return backend_on(array.device.id)(budget)
