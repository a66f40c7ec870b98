"""Declare kernels, and hand arrays to them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton
import triton.language as tl

from xpcluster._primitives import Backend
from xpcluster._primitives.control import State
from xpcluster._system.typing import Array, DType

Grid = tuple[int, ...]

# Several programs on each processor hide one another's waits for memory.
_PROGRAMS_PER_PROCESSOR = 8

_MOST_STEPS_AHEAD = 32

# Fuse multiplies with adds in every version of Triton, and keep subnormal numbers in roots and powers.
_OPTIONS = {"enable_fp_fusion": True, "enable_reflect_ftz": False}


def kernel(*specialized: str) -> Callable[[Callable[..., None]], Any]:
    """A kernel that is compiled for the alignment of these arguments only, so never for a new n."""

    def declare(function: Callable[..., None]) -> Any:
        variables = [name for name, kind in function.__annotations__.items() if kind is not tl.constexpr]
        return triton.jit(function, do_not_specialize=set(variables) - {"return", *specialized})

    return declare


def count_tiles(length: int, tile: int) -> int:
    return -(-length // tile)


def tile_depth(n_columns: int, most: int) -> int:
    """How many columns to take at a time: a power of two that does not waste most lanes on few columns."""
    return min(max(1 << (n_columns - 1).bit_length(), 16), most)


@dataclass(frozen=True)
class Pointer:
    """What Triton needs to know of an array. It keeps the array alive until the launch is queued."""

    array: Array
    address: int
    dtype: DType

    def data_ptr(self) -> int:
        return self.address


@dataclass(frozen=True)
class Launcher(Backend):
    """A backend that can run kernels. A subclass says where."""

    @property
    def n_processors(self) -> int:
        raise NotImplementedError

    @property
    def fast_float64(self) -> bool:
        """Whether tensor cores multiply float64 at least as fast as the other cores do float32."""
        return False

    @property
    def n_cooperating(self) -> int:
        """The most programs of one launch that may wait for each other."""
        return 1

    def address(self, array: Array) -> int:
        raise NotImplementedError

    def run_kernel(self, kernel: Any, grid: Grid, arguments: list[Any], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def shares_to_fill(self, n_programs: int) -> int:
        """Into how many shares to split the work of each of `n_programs`, so that no processor idles."""
        return count_tiles(_PROGRAMS_PER_PROCESSOR * self.n_processors, max(n_programs, 1))

    def loop_ahead(
        self, going: Callable[[State], Array], step: Callable[[State], State], state: State
    ) -> State:
        n_steps = 1
        while going(state):
            for _ in range(n_steps):
                state = step(state)
            n_steps = min(2 * n_steps, _MOST_STEPS_AHEAD)  # Doubling, so that little is queued in vain.
        return state

    def when_ahead(self, flag: Callable[[], Array], step: Callable[[State], State], state: State) -> State:
        return step(state)

    def counters(self) -> Array:
        """Two 32-bit zeros. They are cleared many at a time, as that costs a launch."""
        if not self._spare_counters:
            self._spare_counters.extend(self.full((128, 4), 0, np.int32)[:, :2])  # Each is aligned.
        return self._spare_counters.pop()

    @functools.cached_property
    def _spare_counters(self) -> list[Array]:
        return []

    def launch(self, kernel: Any, grid: Grid, *arguments: Any, **options: Any) -> Any:
        """Run a kernel. It sees arrays in C order, so those that it writes must be in C order already."""
        if not all(grid):
            return None
        return self.run_kernel(kernel, grid, list(map(self._argument, arguments)), _OPTIONS | options)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return type(value)(*map(self._argument, value))
        if not hasattr(value, "flags"):
            return value
        array = value if value.flags.c_contiguous else self.xp.ascontiguousarray(value)
        return Pointer(array, self.address(array), array.dtype)
