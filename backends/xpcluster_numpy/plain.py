"""The NumPy backend for small jobs. It never imports numba, so they never wait for a compiler."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xpcluster._primitives import Backend
from xpcluster._typing import Array, DType
from xpcluster_numpy.union_find import join_edges

_CACHE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class NumpyBackend(Backend):
    """The portable primitives, with NumPy's own indexing where the Array API has none."""

    compile_above: ClassVar[float] = 2.5e5
    """Jobs of more operations than this use the compiled kernels."""

    default_float: ClassVar[DType] = np.dtype(np.float64)
    wide: ClassVar[DType] = np.dtype(np.float64)
    index: ClassVar[DType] = np.dtype(np.intp)

    def describe(self) -> str:
        return self.for_work(np.inf).describe() + "; plain NumPy for small jobs"

    def for_work(self, n_operations: float) -> Any:
        if n_operations <= self.compile_above:
            return self
        from xpcluster_numpy.compiled import NumbaBackend

        return NumbaBackend(self.xp, self.device, self.budget)

    def itemsize(self, dtype: DType) -> int:
        return np.dtype(dtype).itemsize

    def contiguous(self, x: Array) -> Array:
        return np.ascontiguousarray(x)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def read(self, scalar: Array) -> Any:
        return np.asarray(scalar).item()

    def block_rows(self, row_size: float, wanted: int = 1) -> int:
        in_cache = int(_CACHE_BYTES // (8 * max(row_size, 1)))
        return min(super().block_rows(row_size), max(in_cache, wanted, 1))

    def put(self, array: Array, ids: Array, values: Array) -> Array:
        array[ids] = values
        return array

    def largest_magnitude(self, x: Array) -> Array:
        return np.maximum(x.max(), -x.min())

    def lowest(self, values: Array, count: int) -> Array:
        if values.shape[-1] < 16 * count:
            return super().lowest(values, count)
        limits = np.partition(values, count - 1, axis=-1)[..., count - 1 : count]
        # With all but a few values made equal, the stable sort has next to nothing to do.
        return super().lowest(np.where(values <= limits, values, np.inf), count)

    def join_edges(self, first: Array, second: Array) -> tuple[Array, Array]:
        return join_edges(first, second)
