"""Primitives for arrays, loops and blocks. They let one algorithm run eagerly or under a compiler."""

import contextlib
import functools
import math
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, cast

import numpy as np

from xpcluster._system.limits import free_host_memory
from xpcluster._system.refusals import LESS_DATA, WaysOut, refusal
from xpcluster._system.typing import Array, ArrayLike, DType, Namespace

State = TypeVar("State")
Function = TypeVar("Function", bound=Callable[..., Any])
Rows: TypeAlias = Any  # A slice, or what a compiling backend uses for one.
Count: TypeAlias = Any  # A Python int, or a 0-d array inside a compiled step.
BlockFunction = Callable[[Rows], tuple[Array, ...]]

_PYTHON_SCALARS = types.SimpleNamespace(
    minimum=min, maximum=max, where=lambda condition, chosen, other: chosen if condition else other
)

# Reading the free memory costs more than a job this small takes to run.
_ALWAYS_FITS = 16 * 2**20


def blocks(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def add_parts(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(a + b for a, b in zip(first, second, strict=True))


def staged(function: Function) -> Function:
    """Let the backend compile ``function(backend, *arrays, **static)`` as one step.

    The function must keep shapes fixed and branch on values only through the backend.
    """

    @functools.wraps(function)
    def call(backend: "Control", *arrays: Any, **static: Any) -> Any:
        return backend.stage(function)(backend, *arrays, **static)

    return cast(Function, call)


@dataclass(frozen=True)
class Control:
    """An array library on one device, with a memory budget in bytes."""

    xp: Namespace
    device: Any
    budget: int

    dynamic_shapes: ClassVar[bool] = True
    """Whether a shape may depend on values at no great cost."""
    longest_sum: ClassVar[int] = 2**14
    """The most rows to add in one go: a running float32 sum drifts."""

    def describe(self) -> str:
        """Which kernels are active, in a few words."""
        return "portable primitives"

    def for_work(self, n_operations: float) -> Self:
        """The backend to run a job of about this many arithmetic operations."""
        return self

    def for_rows_of(self, x: Array) -> Self:
        """The backend for an algorithm that only reduces over the rows of `x`, wherever those lie."""
        return self

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Local library settings under which the algorithms run."""
        # Masked lanes may divide by zero or overflow; their values are never used.
        return np.errstate(all="ignore")

    def stage(self, function: Function) -> Function:
        """Compile a function marked with `staged`."""
        return function

    @functools.cached_property
    def default_float(self) -> DType:
        return self.xp.__array_namespace_info__().default_dtypes(device=self.device)["real floating"]

    @functools.cached_property
    def index(self) -> DType:
        return self.xp.__array_namespace_info__().default_dtypes(device=self.device)["indexing"]

    @functools.cached_property
    def wide(self) -> DType:
        """The float type of long sums: float64 wherever the device has it."""
        floats = self.xp.__array_namespace_info__().dtypes(device=self.device, kind="real floating")
        return floats.get("float64", self.xp.float32)

    @property
    def cache_bytes(self) -> int:
        """The size of block that is quickest to work on."""
        return self.budget

    def itemsize(self, dtype: DType) -> int:
        return int(self.xp.finfo(dtype).bits) // 8

    def asarray(self, values: ArrayLike, dtype: DType = None) -> Array:
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def full(self, shape: int | tuple[int, ...], value: float, dtype: DType) -> Array:
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def empty(self, shape: int | tuple[int, ...], dtype: DType) -> Array:
        return self.xp.empty(shape, dtype=dtype, device=self.device)

    def arange(self, n: int) -> Array:
        return self.xp.arange(n, dtype=self.index, device=self.device)

    def contiguous(self, x: Array) -> Array:
        """In C order, so that kernels called in a loop need not copy it each time."""
        return self.xp.reshape(self.xp.reshape(x, (-1,)), x.shape)

    def indices(self, rows: Rows) -> Array:
        """The row numbers of a block from `map_rows` or `sum_rows`."""
        return self.arange(rows.stop - rows.start) + rows.start

    def upload(self, values: np.ndarray) -> Array:
        """Copy from the host, on a thread of its own while this backend computes."""
        return self.asarray(values)

    def to_host(self, array: Array) -> np.ndarray:
        """Copy to NumPy. For printing, tree layout and explicit requests only."""
        return np.from_dlpack(array, device="cpu")

    def read(self, scalar: Array) -> Any:
        """A 0-d array as a Python bool, int or float; None while it is being traced."""
        if self.xp.isdtype(scalar.dtype, "real floating"):
            return float(scalar)
        return bool(scalar) if scalar.dtype == self.xp.bool else int(scalar)

    def count(self, mask: Array) -> Count:
        """How many entries are true. Counts steer loops, so they stay wherever `loop` runs."""
        return self.read(self.xp.count_nonzero(mask))

    @property
    def scalars(self) -> Namespace:
        """``minimum``, ``maximum`` and ``where`` for counts."""
        return _PYTHON_SCALARS

    def is_traced(self, array: Array) -> bool:
        """Whether a transform such as ``jax.jit`` is following this array, so its values are unknown."""
        return False

    def constant(self, array: Array) -> Array:
        """The same values, with no gradient."""
        return array

    def with_gradient(
        self, values: State, smooth: Callable[..., State], *arrays: Any, **static: Any
    ) -> State:
        """`values`, with the derivatives of ``smooth(backend, *arrays, **static)``, which equals them."""
        return values

    def invalidated(self, result: State, flag: Array) -> State:
        """Where the traced `flag` is true, `result` with NaN for each float and -1 for each integer."""
        return result

    def plain(self, scalar: Array) -> Any:
        """`read`, but a traced value is passed on."""
        value = self.read(scalar)
        return scalar if value is None else value

    def is_key(self, seed: Any) -> bool:
        """Whether `seed` is a random key of this library, which `uniform` then accepts."""
        return False

    def fork(self, seed: Any) -> Any:
        """A seed whose draws are independent of those of `seed`."""
        return (seed, 1)

    def uniform(self, seed: Any, rows: range, shape: tuple[int, ...]) -> Array:
        """Some `rows`, each of this `shape`, from the endless table of draws in [0, 1) that `seed` names.

        An integer seed draws on the host, so it gives the same table on every backend.
        """
        bits = np.random.PCG64(seed).advance(rows.start * math.prod(shape))
        return self.asarray(np.random.Generator(bits).random((len(rows), *shape)), self.wide)

    def free_memory(self) -> int | None:
        """Bytes that can still be allocated on the device; None if unknown."""
        return free_host_memory()

    def require(self, n_bytes: float, job: str, ways_out: WaysOut = LESS_DATA) -> None:
        """Raise MemoryError, before anything is allocated, if `n_bytes` cannot fit."""
        free = self.free_memory() if n_bytes > _ALWAYS_FITS else None
        if free is not None and n_bytes > free:
            raise refusal(job, n_bytes, free, ways_out)

    def put(self, array: Array, ids: Array, values: Array) -> Array:
        """Set ``array[ids] = values`` along the first axis, and return the result.

        `array` may be overwritten, so the caller must own it. Ids are distinct, apart from the
        repeats that `for_rows` pads with. `values` may be one number.
        """
        xp = self.xp
        values = xp.broadcast_to(self.asarray(values, array.dtype), (*ids.shape, *array.shape[1:]))
        order = xp.argsort(ids)
        ordered, everyone = ids[order], self.arange(array.shape[0])
        chosen = xp.searchsorted(ordered, everyone, side="right") > xp.searchsorted(ordered, everyone)
        array[chosen] = xp.take(values, order, axis=0)
        return array

    def put_columns(self, matrix: Array, ids: Array, values: Array) -> Array:
        """Set ``matrix[:, ids] = values.T``, under the rules of `put`."""
        return self.put(matrix.mT, ids, values).mT

    def loop(self, going: Callable[[State], Array], step: Callable[[State], State], state: State) -> State:
        """Apply `step` while ``going(state)``. The state keeps its shapes and types."""
        while going(state):
            state = step(state)
        return state

    def loop_ahead(
        self, going: Callable[[State], Array], step: Callable[[State], State], state: State
    ) -> State:
        """`loop`, for a `step` that does no harm past the end. So a backend may queue many between checks."""
        return self.loop(going, step, state)

    def repeat(
        self, count: int, step: Callable[[Array, State], State], state: State, recompute: bool = False
    ) -> State:
        """Apply ``step(number, state)`` for each (1,) number below `count`.

        Unlike `loop` it has a gradient. With `recompute`, that keeps only the states, not the steps' work.
        """
        numbers = self.arange(count)
        for number in range(count):
            state = step(numbers[number : number + 1], state)
        return state

    def when(self, flag: Array, step: Callable[[State], State], state: State) -> State:
        """Apply `step` once if `flag` is true. The state keeps its shapes and types."""
        return step(state) if flag else state

    def when_ahead(self, flag: Callable[[], Array], step: Callable[[State], State], state: State) -> State:
        """`when`, for a `step` that does nothing unless ``flag()``. So a backend may queue it unchecked."""
        return self.when(flag(), step, state)

    def block_rows(self, row_size: float, wanted: int = 1) -> int:
        """Rows in one block, when each needs `row_size` temporary numbers.

        Within the budget, it is as many as stay in cache, or `wanted` if that is more.
        """
        row_bytes = 8 * max(row_size, 1)
        return max(min(int(self.budget // row_bytes), max(int(self.cache_bytes // row_bytes), wanted)), 1)

    def for_rows(
        self,
        mask: Array,
        step: Callable[[Array, State], State],
        state: State,
        row_size: float,
        row_work: float = 1,
    ) -> State:
        """Apply ``step(rows, state)`` to blocks of the rising row numbers where `mask` is true.

        A backend with fixed shapes fills the last block by repeating its last row. It keeps blocks
        short if each row takes much `row_work`, in multiply-adds of a matrix product.
        """
        rows = self.xp.nonzero(mask)[0]
        for block in blocks(rows.shape[0], self.block_rows(row_size, rows.shape[0])):
            state = step(rows[block], state)
        return state

    def map_rows(
        self, function: BlockFunction, n_rows: int, row_size: float, wanted: int = 1
    ) -> tuple[Array, ...]:
        """Join the per-row results of ``function(rows)``, where ``x[rows, ...]`` is one block."""
        size = self.block_rows(row_size, wanted)
        if n_rows <= size:
            return function(slice(0, n_rows))
        joined = tuple(self.empty((n_rows, *part.shape[1:]), part.dtype) for part in function(slice(0, 1)))

        def fill(rows: slice) -> None:
            for whole, part in zip(joined, function(rows), strict=True):
                whole[rows, ...] = part

        self.run_all(fill, blocks(n_rows, size))
        return joined

    def sum_rows(
        self, function: BlockFunction, n_rows: int, row_size: float, wanted: int = 1
    ) -> tuple[Array, ...]:
        """Add up the results of ``function(rows)`` over short blocks, in a fixed order."""
        parts = blocks(n_rows, min(self.block_rows(row_size, wanted), self.longest_sum))
        first = function(parts.pop())
        n_shares = min(len(parts), 16, self.block_rows(4 * sum(math.prod(part.shape) for part in first), 16))
        shares = [parts[start::n_shares] for start in range(n_shares)]
        totals = self.run_all(lambda share: functools.reduce(add_parts, map(function, share)), shares)
        return functools.reduce(add_parts, totals, first)

    def run_all(self, function: Callable[[Any], State], items: Sequence[Any]) -> list[State]:
        """`function` of each item. The calls are independent, so they may run at once."""
        return [function(item) for item in items]
