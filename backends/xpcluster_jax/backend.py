"""Loops, blocks and scatters as XLA operations, so that the portable primitives compile as they are."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xpcluster._primitives import Backend
from xpcluster._primitives.control import BlockFunction, Function, State, add_parts
from xpcluster._typing import Array, DType


@functools.cache
def _jitted(function: Callable[..., Any]) -> Any:
    parameters = inspect.signature(function).parameters.values()
    static = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    return jax.jit(function, static_argnums=0, static_argnames=static)


@dataclass(frozen=True)
class JaxBackend(Backend):
    """A backend is a static argument of each step, so all that shapes a program is among its fields."""

    home: Any
    x64: bool

    dynamic_shapes: ClassVar[bool] = False

    def describe(self) -> str:
        return f"jitted steps on {self.home.platform}, x64 {'on' if self.x64 else 'off'}"

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")  # A GPU's default, TF32, would void the error bounds.

    def stage(self, function: Function) -> Function:
        jitted: Function = _jitted(function)
        return jitted

    @property
    def wide(self) -> DType:
        return np.dtype(np.float64 if self.x64 else np.float32)

    default_float = wide

    @property
    def index(self) -> DType:
        return np.dtype(np.int64 if self.x64 else np.int32)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def read(self, scalar: Array) -> Any:
        return None if isinstance(scalar, jax.core.Tracer) else scalar.item()

    def free_memory(self) -> int | None:
        statistics = self.home.memory_stats()
        if statistics and "bytes_limit" in statistics:
            return int(statistics["bytes_limit"] - statistics["bytes_in_use"])
        return super().free_memory() if self.home.platform == "cpu" else None

    def put(self, array: Array, ids: Array, values: Array) -> Array:
        if ids.shape[0] == 1:
            return lax.dynamic_update_slice_in_dim(array, values, ids[0], 0)
        return array.at[ids].set(values)

    def put_columns(self, matrix: Array, ids: Array, values: Array) -> Array:
        if ids.shape[0] == 1:
            return lax.dynamic_update_slice_in_dim(matrix, values.T, ids[0], 1)
        return matrix.at[:, ids].set(values.T)

    def loop(self, going: Callable[[State], Array], step: Callable[[State], State], state: State) -> State:
        return lax.while_loop(going, step, state)

    def when(self, flag: Array, step: Callable[[State], State], state: State) -> State:
        result: State = lax.cond(flag, step, lambda state: state, state)
        return result

    def for_rows(
        self, mask: Array, step: Callable[[Array, State], State], state: State, row_size: float
    ) -> State:
        n_rows = mask.shape[0]
        # The last block is padded, so blocks are kept to a small share of the rows.
        size = min(
            self.block_rows(row_size), max(n_rows // (64 if self.home.platform == "cpu" else 8), 32), n_rows
        )
        running = jnp.cumsum(mask, dtype=self.index)
        count, wanted = running[-1], self.arange(size) + 1

        def block(number: Array, state: State) -> State:
            rows = jnp.searchsorted(running, jnp.minimum(number * size + wanted, count))
            return step(rows.astype(self.index), state)

        result: State = lax.fori_loop(0, (count + size - 1) // size, block, state)
        return result

    def map_rows(
        self, function: BlockFunction, n_rows: int, row_size: float, wanted: int = 1
    ) -> tuple[Array, ...]:
        n_blocks = -(-n_rows // self.block_rows(row_size, wanted))
        if n_blocks <= 1:
            return function(slice(0, n_rows))
        size = -(-n_rows // n_blocks)

        def fill(number: Array, joined: tuple[Array, ...]) -> tuple[Array, ...]:
            start = jnp.minimum(number * size, n_rows - size)  # The last block overlaps the one before.
            parts = function(start + self.arange(size))
            return tuple(
                lax.dynamic_update_slice_in_dim(*pair, start, 0) for pair in zip(joined, parts, strict=True)
            )

        shapes = jax.eval_shape(function, self.arange(size))
        empty = tuple(jnp.zeros((n_rows, *part.shape[1:]), part.dtype) for part in shapes)
        joined: tuple[Array, ...] = lax.fori_loop(0, n_blocks, fill, empty)
        return joined

    def sum_rows(
        self, function: BlockFunction, n_rows: int, row_size: float, wanted: int = 1
    ) -> tuple[Array, ...]:
        size = min(self.block_rows(row_size, wanted), self.longest_sum)
        n_whole = (n_rows - 1) // size
        totals = function(slice(n_whole * size, n_rows))

        def add(number: Array, totals: tuple[Array, ...]) -> tuple[Array, ...]:
            return add_parts(totals, function(number * size + self.arange(size)))

        return lax.fori_loop(0, n_whole, add, totals) if n_whole else totals
