"""Compile kernels with numba, cached on disk, and lay out the memory they use."""

import functools
import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from xpcluster._primitives import formulas
from xpcluster._system.loading import fork_between_uses
from xpcluster._system.typing import DType

# An index of this type spares numba the test for a negative one, which blocks vectorising.
unsigned: Any = np.uintp

fork_between_uses(global_compiler_lock)
# numba would fill its tables in the first kernel call, where Ctrl-C leaves them broken for good.
with global_compiler_lock:
    cpu_target.target_context.refresh()


@functools.cache
def _source_digest() -> str:
    """numba's cache misses an edit to a callee in another file, so kernels are named after all of them."""
    sources = [Path(formulas.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def compiled(
    function: Any, variant: str = "", *, allocates: bool = False, reorder: bool = False, **names: Any
) -> Any:
    """Compile `function`, with some of its global `names` rebound for this `variant`.

    A closure would do the same, but numba cannot cache one that holds an intrinsic. Unless a kernel
    `allocates`, arrays are not reference-counted. `reorder` lets sums be regrouped into SIMD lanes.
    """
    copy = FunctionType(function.__code__, function.__globals__ | names, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{variant}_{_source_digest()}"
    fastmath = {"reassoc", "contract"} if reorder else False
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": fastmath,
        "_nrt": allocates,
        "no_cfunc_wrapper": True,
    }
    try:
        return numba.njit(cache=True, **options)(copy)
    except RuntimeError:  # Neither the install folder nor the user's cache folder can be written.
        return numba.njit(**options)(copy)


def kernel(**options: bool) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: compiled(function, "", **options)


def frozen(array: Any, dtype: DType = None) -> np.ndarray:
    """A C-ordered, read-only view. Each layout and each value of the flag would compile anew."""
    view = np.require(array, dtype, ["C", "A"]).view() if not array.flags.carray or dtype else array.view()
    view.flags.writeable = False
    return view


def aligned(shape: tuple[int, ...], dtype: DType) -> np.ndarray:
    """Uninitialised memory that starts on a cache line: a vector that straddles two loads twice."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % 64)
