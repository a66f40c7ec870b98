"""Loops, blocks and scatters as XLA operations, so that the portable primitives compile as they are."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import BlockFunction, Count, Function, Rows, State, add_parts
from xpcluster._primitives.records import Nearest
from xpcluster._system.typing import Array, DType, Namespace
from xpcluster_jax.smooth import SMOOTH

# A block of this many multiply-adds keeps a GPU busy for far longer than one trip of a loop takes.
_BLOCK_WORK = 2**33


@functools.cache
def _jitted(function: Callable[..., Any]) -> Any:
    parameters = inspect.signature(function).parameters.values()
    static = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    return jax.jit(function, static_argnums=0, static_argnames=static)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _draw(key: Array, rows: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    return jax.vmap(lambda row: jax.random.uniform(jax.random.fold_in(key, row), shape, dtype))(rows)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_gradient(recipe: Any, values: Any, arrays: Any) -> Any:
    return values


@staged
def _smoothly(backend: Backend, arrays: Any, *, smooth: Callable[..., Any], static: Any) -> Any:
    return smooth(backend, *arrays, **dict(static))


@_with_gradient.defjvp
def _with_gradient_jvp(recipe: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (smooth, backend, static), values = recipe, _with_gradient(recipe, *primals)
    with backend.scope():
        found = jax.jvp(
            functools.partial(_smoothly, backend, smooth=smooth, static=static), primals[1:], tangents[1:]
        )[1]
    return values, jax.tree.unflatten(jax.tree.structure(values), jax.tree.leaves(found))


@dataclass(frozen=True)
class JaxBackend(Backend):
    """A backend is a static argument of each step, so all that shapes a program is among its fields."""

    home: Any
    x64: bool

    dynamic_shapes: ClassVar[bool] = False
    kernels_above: ClassVar[float] = 2e6
    """On the CPU, larger jobs take the NumPy backend's kernels, unless they are traced."""

    def describe(self) -> str:
        steps = f"jitted steps on {self.home.platform}, x64 {'on' if self.x64 else 'off'}"
        return steps + "; numba kernels for large jobs outside jit" * (self.home.platform == "cpu")

    def contiguous(self, x: Array) -> Array:
        return x

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        # A result made from host arrays alone would otherwise land on the first device.
        at_home = contextlib.nullcontext() if self.home == jax.devices()[0] else jax.default_device(self.home)
        with at_home, jax.default_matmul_precision("highest"):  # A GPU's TF32 would void the error bounds.
            yield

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

    @property
    def cache_bytes(self) -> int:
        return 2**23 if self.home.platform == "cpu" else self.budget

    def indices(self, rows: Any) -> Array:
        return super().indices(rows) if isinstance(rows, slice) else rows.start + self.arange(rows.size)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def read(self, scalar: Array) -> Any:
        return None if isinstance(scalar, jax.core.Tracer) else scalar.item()

    def count(self, mask: Array) -> Count:
        return jnp.sum(mask, dtype=self.index)

    @property
    def scalars(self) -> Namespace:
        return self.xp

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def constant(self, array: Array) -> Array:
        return lax.stop_gradient(array) if self.is_traced(array) else array

    def with_gradient(
        self, values: State, smooth: Callable[..., State], *arrays: Any, **static: Any
    ) -> State:
        if not any(map(self.is_traced, jax.tree.leaves(arrays))):
            return values
        result: State = _with_gradient(
            (smooth, replace(self, xp=SMOOTH), tuple(static.items())), values, arrays
        )
        return result

    def invalidated(self, result: State, flag: Array) -> State:
        def invalidate(leaf: Array) -> Array:
            if not isinstance(leaf, jax.Array):
                return leaf
            if jnp.issubdtype(leaf.dtype, jnp.floating):  # A product, so that gradients are NaN too.
                return leaf * jnp.where(flag, jnp.nan, 1).astype(leaf.dtype)
            return jnp.where(flag, False if leaf.dtype == bool else jnp.array(-1).astype(leaf.dtype), leaf)

        invalidated: State = jax.tree.map(invalidate, result)
        return invalidated

    def is_key(self, seed: Any) -> bool:
        if not isinstance(seed, jax.Array):
            return False
        return jnp.issubdtype(seed.dtype, jax.dtypes.prng_key) or (seed.dtype == np.uint32 and seed.ndim == 1)

    def fork(self, seed: Any) -> Any:
        return jax.random.split(seed)[1] if self.is_key(seed) else super().fork(seed)

    def uniform(self, seed: Any, rows: range, shape: tuple[int, ...]) -> Array:
        if not self.is_key(seed):
            return super().uniform(seed, rows, shape)
        return _draw(seed, jnp.arange(rows.start, rows.stop), shape, self.wide)

    def free_memory(self) -> int | None:
        statistics = self.home.memory_stats()
        if statistics and "bytes_limit" in statistics:
            return int(statistics["bytes_limit"] - statistics["bytes_in_use"])
        return super().free_memory() if self.home.platform == "cpu" else None

    def put(self, array: Array, ids: Array, values: Array) -> Array:
        values = jnp.broadcast_to(jnp.asarray(values, array.dtype), (*ids.shape, *array.shape[1:]))
        if ids.shape[0] == 1:
            return lax.dynamic_update_slice_in_dim(array, values, ids[0], 0)
        return array.at[ids].set(values)

    def put_columns(self, matrix: Array, ids: Array, values: Array) -> Array:
        if ids.shape[0] == 1:
            return lax.dynamic_update_slice_in_dim(matrix, values.T, ids[0], 1)
        return matrix.at[:, ids].set(values.T)

    def segment_sum(self, values: Array, ids: Array, n_segments: int, memory: Any = None) -> Array:
        # A scatter adds in any order on a GPU, so there the portable product runs, which is repeatable.
        if self.home.platform != "cpu":
            return super().segment_sum(values, ids, n_segments)

        def block(rows: Rows) -> tuple[Array]:
            return (jax.ops.segment_sum(values[rows, ...].astype(self.wide), ids[rows], n_segments),)

        return self.sum_rows(block, ids.shape[0], values.shape[1])[0]

    def put_both_ways(self, matrix: Array, ids: Array, rows: Array) -> Array:
        # Fused with the reads that gave `rows`, the update would copy the whole matrix. A loop is not fused.
        if self.xp is SMOOTH or ids.shape[0] > 1:
            return super().put_both_ways(matrix, ids, rows)
        return self.when(ids[0] >= 0, lambda matrix: Backend.put_both_ways(self, matrix, ids, rows), matrix)

    def two_smallest(self, scores: Array) -> Nearest:
        # XLA vectorises a plain minimum, but not an argmin.
        columns, best = self.arange(scores.shape[1]), jnp.min(scores, axis=1, keepdims=True)
        index = jnp.min(jnp.where(scores == best, columns, scores.shape[1] - 1), axis=1, keepdims=True)
        return Nearest(index[:, 0], best[:, 0], jnp.min(jnp.where(columns == index, jnp.inf, scores), axis=1))

    def difference_footprint(self, candidates: Array) -> int:
        # On a GPU, XLA adds the differences up as it takes them, and stores only the sums.
        if self.home.platform == "cpu":
            return super().difference_footprint(candidates)
        return 4 * sum(candidates.shape)

    def lowest_in_group(self, values: Array, groups: Array) -> Array:
        n_rows = groups.shape[0]
        lowest = values == jax.ops.segment_min(values, groups, n_rows)[groups]
        return jax.ops.segment_min(jnp.where(lowest, self.arange(n_rows), n_rows - 1), groups, n_rows)[groups]

    def loop(self, going: Callable[[State], Array], step: Callable[[State], State], state: State) -> State:
        return lax.while_loop(going, step, state)

    def repeat(
        self, count: int, step: Callable[[Array, State], State], state: State, recompute: bool = False
    ) -> State:
        step = jax.checkpoint(step) if recompute else step
        result: State = lax.scan(
            lambda state, number: (step(number, state), None), state, self.arange(count)[:, None]
        )[0]
        return result

    def when(self, flag: Array, step: Callable[[State], State], state: State) -> State:
        if self.xp is SMOOTH:
            result: State = lax.cond(flag, step, lambda state: state, state)
            return result
        # Under vmap a cond always runs both branches; a loop runs only if some batch entry needs it.
        return lax.while_loop(lambda pair: pair[0], lambda pair: (False, step(pair[1])), (flag, state))[1]

    def for_rows(
        self,
        mask: Array,
        step: Callable[[Array, State], State],
        state: State,
        row_size: float,
        row_work: float = 1,
    ) -> State:
        n_rows = mask.shape[0]
        # The last block is padded, so blocks are kept to a small share of the rows.
        share = n_rows // 32 if self.home.platform == "cpu" else min(n_rows // 8, int(_BLOCK_WORK / row_work))
        size = min(self.block_rows(row_size), max(share, 32), n_rows)
        running = jnp.cumsum(mask, dtype=self.index)
        count, last = running[-1], jnp.max(jnp.where(mask, self.arange(n_rows), 0))
        listed = (
            jnp.full(n_rows + size, last)
            .at[jnp.where(mask, running - 1, n_rows + size)]
            .set(self.arange(n_rows), mode="drop")
        )

        def block(number: Array, state: State) -> State:
            return step(lax.dynamic_slice_in_dim(listed, number * size, size), state)

        result: State = lax.fori_loop(0, (count + size - 1) // size, block, state)
        return result

    def _forgetful(self, function: BlockFunction) -> BlockFunction:
        """A gradient computes each block again: keeping their work would break the memory budget."""
        return jax.checkpoint(function) if self.xp is SMOOTH else function

    def map_rows(
        self, function: BlockFunction, n_rows: int, row_size: float, wanted: int = 1
    ) -> tuple[Array, ...]:
        n_blocks = -(-n_rows // self.block_rows(row_size, wanted))
        if n_blocks <= 1:
            return function(slice(0, n_rows))
        size = -(-n_rows // n_blocks)

        def fill(number: Array, joined: tuple[Array, ...]) -> tuple[Array, ...]:
            start = jnp.minimum(number * size, n_rows - size)  # The last block overlaps the one before.
            parts = self._forgetful(function)(jax.ds(start, size))
            return tuple(
                lax.dynamic_update_slice_in_dim(*pair, start, 0) for pair in zip(joined, parts, strict=True)
            )

        shapes = jax.eval_shape(lambda: function(slice(0, size)))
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
            return add_parts(totals, self._forgetful(function)(jax.ds(number * size, size)))

        return lax.fori_loop(0, n_whole, add, totals) if n_whole else totals
