"""The CuPy backend with Triton kernels, and how they are launched on CuPy's device and stream."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cupy
import triton
import triton.language as tl
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils
from triton.runtime import driver

from xpcluster._typing import Array
from xpcluster_cupy.kernels.launching import Grid
from xpcluster_cupy.overrides import KernelBackend
from xpcluster_cupy.plain import CupyBackend

_driver_lock = threading.Lock()

_compiled: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}
"""For each form of launch seen so far: the compiled kernel, and its constant arguments in order."""

_STRIDED = "strided"


@functools.cache
def _attribute(device_id: int, name: str) -> int:
    return int(cupy.cuda.Device(device_id).attributes.get(name, 0))


@functools.cache
def _capability(device_id: int) -> tuple[int, int]:
    return divmod(int(cupy.cuda.Device(device_id).compute_capability), 10)


class _CupyDriver(CudaDriver):
    """Triton's own driver asks PyTorch for the device and the stream, or takes the default stream."""

    def __init__(self) -> None:
        self.utils = CudaUtils()
        self.launcher_cls = CudaLauncher
        self.get_device_capability = _capability
        self.get_current_device = cupy.cuda.runtime.getDevice
        self.set_current_device = cupy.cuda.runtime.setDevice
        self.get_current_stream = lambda device_id: cupy.cuda.get_current_stream().ptr


_cupy_driver = functools.cache(_CupyDriver)


def _on_cupy_driver(launch: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    # The active driver is process-wide, so it is handed back: PyTorch's kernels need their own.
    with _driver_lock:
        previous = driver._active
        driver.set_active(_cupy_driver())
        try:
            return launch(*arguments, **options)
        finally:
            driver.set_active(previous)


def _raw(values: tuple[Any, ...], form: list[Any]) -> tuple[Any, ...]:
    """`values` with addresses for arrays. All that Triton may specialise a kernel on is added to `form`."""
    raw: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is cupy.ndarray:
            memory = value.data
            address = memory.ptr
            form += value.dtype, address % 16, memory.device_id, value.flags.c_contiguous or _STRIDED
            raw.append(address)
        elif kind is int:
            form.append((value == 1) + 2 * (value % 16 == 0) + 4 * (value >> 31))
            raw.append(value)
        else:
            form.append(kind)
            raw.append(_raw(value, form) if isinstance(value, tuple) else value)
    return tuple(raw)


@triton.jit
def _set_to_one(flag: tl.tensor) -> None:
    tl.store(flag, 1)


@dataclass(frozen=True)
class TritonBackend(KernelBackend, CupyBackend):
    """`KernelBackend` on a GPU."""

    def describe(self) -> str:
        return f"Triton {triton.__version__} kernels on {self.card}"

    @property
    def n_processors(self) -> int:
        return _attribute(self.device.id, "MultiProcessorCount")

    @property
    def n_cooperating(self) -> int:
        return self.n_processors if _attribute(self.device.id, "CooperativeLaunch") else 1

    @property
    def fast_float64(self) -> bool:
        return _capability(self.device.id) in ((8, 0), (9, 0))

    def address(self, array: Array) -> int:
        if array.device.id != self.device.id:
            raise ValueError(
                f"The arrays of one call must be on one GPU, but these are on {self.device.id} and "
                f"{array.device.id}. Move one of them with cupy.asarray."
            )
        return int(array.data.ptr)

    def run_kernel(self, kernel: Any, grid: Grid, arguments: list[Any], options: dict[str, Any]) -> Any:
        return _on_cupy_driver(kernel[grid], *arguments, **options)

    def launch(self, kernel: Any, grid: Grid, *arguments: Any, **options: Any) -> None:
        """Triton takes longer to look a kernel up than most take to run, so it does so once for each form."""
        form = [kernel.fn, self.device.id, *options, *options.values()]
        raw = _raw(arguments, form)
        known = _compiled.get(key := tuple(form))
        if known is None:
            compiled = super().launch(kernel, grid, *arguments, **options)
            # A strided array is copied for each launch, so its own address will not do.
            if compiled is not None and not any(part is _STRIDED for part in form):
                _compiled[key] = compiled, [options[name] for name in kernel.arg_names[len(arguments) :]]
        elif all(grid):
            compiled, constants = known
            stream = cupy.cuda.get_current_stream(self.device.id).ptr
            _on_cupy_driver(compiled[(*grid, 1, 1)], *raw, *constants, stream=stream)

    def check_launch(self) -> None:
        """Raise whatever keeps a kernel from being compiled and run on this device."""
        if (capability := _capability(self.device.id)) < (8, 0):
            raise RuntimeError("the GPU has compute capability {}.{}".format(*capability))
        if tuple(int(part) for part in triton.__version__.split(".")[:2]) < (3, 6):
            raise RuntimeError(f"Triton {triton.__version__} is too old")
        with self.scope():
            flag = self.full(1, 0, self.index)
            self.launch(_set_to_one, (1,), flag)
            if self.read(flag[0]) != 1:
                raise RuntimeError("a trial kernel had no effect")
