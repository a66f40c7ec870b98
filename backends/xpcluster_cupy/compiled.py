"""The CuPy backend with Triton kernels."""

import functools
from dataclasses import dataclass
from typing import Any

import cupy
import triton
import triton.language as tl

from xpcluster._system.typing import Array
from xpcluster_cupy import driver
from xpcluster_cupy.kernels.launching import Grid
from xpcluster_cupy.overrides import KernelBackend
from xpcluster_cupy.plain import CupyBackend

_loaded: dict[tuple[Any, ...], driver.LoadedKernel] = {}
"""By the form of a launch: the kernel, the device, the options, and the kinds of the arguments."""


@functools.cache
def _attribute(device_id: int, name: str) -> int:
    return int(cupy.cuda.Device(device_id).attributes.get(name, 0))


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
        return driver.capability(self.device.id) in ((8, 0), (9, 0))

    def address(self, array: Array) -> int:
        if array.device.id != self.device.id:
            raise ValueError(
                f"The arrays of one call must be on one GPU, but these are on {self.device.id} and "
                f"{array.device.id}. Move one of them with cupy.asarray."
            )
        return int(array.data.ptr)

    def run_kernel(self, kernel: Any, grid: Grid, arguments: list[Any], options: dict[str, Any]) -> Any:
        return driver.on_cupy_driver(functools.partial(kernel[grid], **options), tuple(arguments))

    def launch(self, kernel: Any, grid: Grid, *arguments: Any, **options: Any) -> None:
        form = [kernel.fn, self.device.id, *options, *options.values()]
        raw = driver.raw_arguments(arguments, form)
        loaded = _loaded.get(key := tuple(form))
        if loaded is None:
            compiled = super().launch(kernel, grid, *arguments, **options)
            # A strided array is copied for each launch, so its own address will not do.
            if compiled is not None and not any(part is driver.STRIDED for part in form):
                constants = tuple(options[name] for name in kernel.arg_names[len(arguments) :])
                _loaded[key] = driver.LoadedKernel.of(compiled, constants)
        elif all(grid):
            loaded.launch(grid, raw)

    def check_launch(self) -> None:
        """Raise whatever keeps a kernel from being compiled and run on this device."""
        if (capability := driver.capability(self.device.id)) < (8, 0):
            raise RuntimeError("the GPU has compute capability {}.{}".format(*capability))
        if tuple(int(part) for part in triton.__version__.split(".")[:2]) < (3, 6):
            raise RuntimeError(f"Triton {triton.__version__} is too old")
        with self.scope():
            flag = self.full(1, 0, self.index)
            self.launch(_set_to_one, (1,), flag)
            if self.read(flag[0]) != 1:
                raise RuntimeError("a trial kernel had no effect")
