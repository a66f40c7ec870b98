"""Choose between the Triton kernels and the portable primitives, once for each device."""

import functools
import warnings
from collections.abc import Callable

import cupy

from xpcluster._primitives import Backend
from xpcluster_cupy.namespace import xp
from xpcluster_cupy.plain import CupyBackend


@functools.cache
def backend_on(device_id: int) -> Callable[[int], Backend]:
    """What makes the backend of this device from a budget."""
    device = cupy.cuda.Device(device_id)
    try:
        from xpcluster_cupy.compiled import TritonBackend

        TritonBackend(xp, device, 1).check_launch()
    except MemoryError:  # A full card says nothing about Triton.
        raise
    except Exception as error:  # Triton reports a missing compiler, header or driver in many ways.
        obstacle = f"{type(error).__name__}: {error}"
        warnings.warn(
            f"The Triton kernels cannot run ({obstacle}), so CuPy arrays take the far slower portable "
            "primitives. The kernels need Linux, compute capability 8.0 or higher, a C compiler with "
            "Python's headers, and: pip install 'triton>=3.6'.",
            RuntimeWarning,
            stacklevel=2,
        )
        return functools.partial(CupyBackend, xp, device, obstacle=obstacle)
    return functools.partial(TritonBackend, xp, device)
