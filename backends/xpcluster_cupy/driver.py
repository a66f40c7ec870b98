"""Run Triton kernels on CuPy's device and stream, at little cost to the host.

Triton takes longer to check the arguments of a launch than most of our kernels take to run. So it sees each
form of launch once. After that the compiled kernel is called directly, with raw addresses.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils
from triton.runtime import driver

from xpcluster_cupy.kernels.launching import Grid

STRIDED = "strided"

_lock = threading.Lock()


@functools.cache
def capability(device_id: int) -> tuple[int, int]:
    return divmod(int(cupy.cuda.Device(device_id).compute_capability), 10)


class _CupyDriver(CudaDriver):
    """Triton's own driver asks PyTorch for the device and the stream, or takes the default stream."""

    def __init__(self) -> None:
        self.utils = CudaUtils()
        self.launcher_cls = CudaLauncher
        self.get_device_capability = capability
        self.get_current_device = cupy.cuda.runtime.getDevice
        self.set_current_device = cupy.cuda.runtime.setDevice
        self.get_current_stream = lambda device_id: cupy.cuda.get_current_stream().ptr


_cupy_driver = functools.cache(_CupyDriver)


def on_cupy_driver(launch: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    # The active driver is process-wide, so it is handed back: PyTorch's kernels need their own.
    with _lock:
        previous, driver._active = driver._active, _cupy_driver()
        try:
            return launch(*arguments)
        finally:
            driver._active = previous


def raw_arguments(values: tuple[Any, ...], form: list[Any]) -> tuple[Any, ...]:
    """`values` with addresses for arrays. All that Triton may specialise a kernel on is added to `form`."""
    raw = []
    for value in values:
        kind = type(value)
        if isinstance(value, cupy.ndarray):
            memory = value.data
            form += value.dtype, memory.ptr % 16, memory.device_id, value.flags.c_contiguous or STRIDED
            raw.append(memory.ptr)
        elif kind is int:
            # Triton specialises on 1, on multiples of 16, and on whether a number fits 32 bits.
            form += value == 1, value % 16 == 0, value >> 31
            raw.append(value)
        else:
            form.append(kind)
            raw.append(raw_arguments(value, form) if isinstance(value, tuple) else value)
    return tuple(raw)


class LoadedKernel(NamedTuple):
    """A kernel that is compiled for one form of launch, and loaded on one device."""

    run: Callable[..., None]
    settings: tuple[Any, ...]
    constants: tuple[Any, ...]

    @classmethod
    def of(cls, compiled: Any, constants: tuple[Any, ...]) -> "LoadedKernel":
        no_hooks = (None, None, None)
        return cls(compiled.run, (compiled.function, compiled.packed_metadata, *no_hooks), constants)

    def launch(self, grid: Grid, raw: tuple[Any, ...]) -> None:
        stream = cupy.cuda.get_current_stream().ptr
        on_cupy_driver(self.run, (*(*grid, 1, 1)[:3], stream, *self.settings, *raw, *self.constants))
