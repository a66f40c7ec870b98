"""The NumPy backend: plain NumPy for small jobs, numba kernels on all cores for the rest."""

import numpy as np

from xpcluster._system.typing import ArrayLike, DType
from xpcluster_numpy.plain import NumpyBackend


def backend_for(array: ArrayLike, budget: int) -> NumpyBackend:
    return NumpyBackend(np, "cpu", budget)


def asarray(values: ArrayLike, dtype: DType) -> np.ndarray:
    return np.asarray(values, dtype=dtype)
