"""The CuPy backend without kernels of its own."""

import contextlib
import functools
import os
from dataclasses import dataclass
from typing import Any, ClassVar

import cupy
import numpy as np

import xpcluster_numpy
from xpcluster._primitives import Backend
from xpcluster._system.typing import Array, DType

# About how many array operations one edge is worth in uncompiled union-find.
_WORK_PER_EDGE = 64


@functools.cache
def _copy_stream(device_id: int) -> cupy.cuda.Stream:
    """One for each device: CuPy's memory pool keeps freed blocks apart for each stream."""
    return cupy.cuda.Stream(non_blocking=True)


@dataclass(frozen=True)
class CupyBackend(Backend):
    """The portable primitives, with CuPy's own indexing, memory pool and devices."""

    obstacle: str = ""
    """Why the Triton kernels are not in use."""

    # No longer than on a CPU: cuBLAS may add all the rows of a product in one running sum.
    longest_sum: ClassVar[int] = 2**14

    default_float: ClassVar[DType] = np.dtype(np.float64)
    wide: ClassVar[DType] = np.dtype(np.float64)
    index: ClassVar[DType] = np.dtype(np.int64)

    @property
    def card(self) -> str:
        return str(cupy.cuda.runtime.getDeviceProperties(self.device.id)["name"].decode())

    def describe(self) -> str:
        return f"slow portable primitives on {self.card}, as Triton cannot run ({self.obstacle})"

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.device

    def itemsize(self, dtype: DType) -> int:
        return np.dtype(dtype).itemsize

    def empty(self, shape: int | tuple[int, ...], dtype: DType) -> Array:
        return cupy.empty(shape, dtype)  # On this device, inside `scope`. The wrappers would double its cost.

    def upload(self, values: np.ndarray) -> Array:
        # Each part's results are read back before its memory is freed, so the two streams never share it.
        with self.device, _copy_stream(self.device.id) as stream:
            array = cupy.asarray(values)
            stream.synchronize()
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array.get())

    def read(self, scalar: Array) -> Any:
        return scalar.item()

    def free_memory(self) -> int:
        with self.scope():
            pool = cupy.get_default_memory_pool()
            free = int(self.device.mem_info[0] + pool.free_bytes())
            return min(free, max(pool.get_limit() - pool.used_bytes(), 0)) if pool.get_limit() else free

    def put(self, array: Array, ids: Array, values: Array) -> Array:
        array[ids] = values
        return array

    def product_error(self, dtype: DType, n_columns: int) -> tuple[float, float]:
        absolute, relative = super().product_error(dtype, n_columns)
        if dtype == np.float32 and _products_may_use_tf32():
            # Each factor of the product and of the norms loses up to 2^-10, and sums are truncated.
            absolute = 4 * absolute + 5 * 2.0**-10
        return absolute, relative

    def join_edges(self, first: Array, second: Array) -> tuple[Array, Array]:
        # Union-find is serial, and its input is only two integers for each row.
        ends = self.to_host(self.xp.stack([first, second]))
        host = xpcluster_numpy.backend_for(ends, self.budget).for_work(_WORK_PER_EDGE * first.shape[0])
        merges, sizes = host.join_edges(*ends)
        return self.asarray(merges, self.index), self.asarray(sizes, self.index)


def _products_may_use_tf32() -> bool:
    return any(os.environ.get(name, "0") != "0" for name in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE"))
