"""Rows spread over a mesh of devices. Each device works on its own; only small sums travel."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from xpcluster._primitives.control import BlockFunction, Function
from xpcluster._primitives.records import Assignment, Moments
from xpcluster._system.typing import Array
from xpcluster_jax.backend import JaxBackend


def _for_mesh(backend: JaxBackend, x: Array) -> JaxBackend:
    """The backend for the rows of `x`, which may be spread over several devices."""
    sharding = jax.typeof(x).sharding
    mesh, spec = sharding.mesh, sharding.spec if backend.is_traced(x) else getattr(x.sharding, "spec", ())
    if mesh.size <= 1 or AxisType.Manual in mesh.axis_types:
        return backend
    first = next(iter(spec), None)
    axes = () if first is None else first if isinstance(first, tuple) else (first,)
    # Under a trace an automatic mesh does not say how the rows lie. Spread wider, they need not move.
    if backend.is_traced(x) and not mesh.explicit_axes and x.shape[0] % mesh.size == 0:
        axes = mesh.axis_names
    if not axes:
        return backend
    return ShardedBackend(backend.xp, None, backend.budget, backend.home, backend.x64, mesh, axes, x.shape[0])


@functools.cache
def _automatic(function: Callable[..., Any]) -> Any:
    """Explicit sharding wants each gather annotated, so the compiler is left to place a step's work."""

    @functools.wraps(function)
    def call(backend: "ShardedBackend", *arrays: Any, **static: Any) -> Any:
        def step(*arrays: Any) -> Any:
            return function(backend, *arrays, **static)

        def placed(results: Any) -> P:
            axis = results.shape.index(backend.n_rows) if backend.n_rows in results.shape else None
            return P() if axis is None else P(*[None] * axis, backend.axes)

        current = jax.sharding.get_abstract_mesh()
        if not backend.mesh.explicit_axes or (current.size > 1 and not current.explicit_axes):
            return step(*arrays)
        with jax.sharding.use_abstract_mesh(backend.mesh):
            shapes = jax.eval_shape(jax.sharding.auto_axes(step, out_sharding=P()), *arrays)
            places = jax.tree.map(lambda leaf: NamedSharding(backend.mesh, placed(leaf)), shapes)
            return jax.sharding.auto_axes(step, out_sharding=places)(*arrays)

    return call


@dataclass(frozen=True)
class MeshAwareBackend(JaxBackend):
    """It hands rows that lie on several devices to a `ShardedBackend`."""

    def for_rows_of(self, x: Array) -> Any:
        return _for_mesh(self, x)


@dataclass(frozen=True)
class ShardedBackend(MeshAwareBackend):
    """The `n_rows` rows are split along the mesh's `axes`."""

    mesh: Any
    axes: tuple[str, ...]
    n_rows: int

    def stage(self, function: Function) -> Function:
        return super().stage(_automatic(function))

    def map_rows(
        self, function: BlockFunction, n_rows: int, row_size: float, wanted: int = 1
    ) -> tuple[Array, ...]:
        # A block would lie on one device; the compiler splits one whole-array step among all.
        return function(slice(0, n_rows))

    sum_rows = map_rows

    def _on_shards(
        self, work: Callable[..., Any], arrays: list[tuple[Array, int | None]], results: Any
    ) -> Any:
        """``work(local_backend, *local_arrays)``. Each array comes with the axis of its rows, if any."""
        local, current = (
            JaxBackend(self.xp, None, self.budget, self.home, self.x64),
            jax.sharding.get_abstract_mesh(),
        )
        specs = tuple(P() if axis is None else P(*[None] * axis, self.axes) for _, axis in arrays)
        mesh = current if current.size > 1 else self.mesh
        on_shards = jax.shard_map(
            functools.partial(work, local), mesh=mesh, in_specs=specs, out_specs=results, check_vma=False
        )
        return on_shards(*(array for array, _ in arrays))

    def assign(self, x: Array, centers: Array, previous: Assignment | None = None) -> Assignment:
        arrays: list[tuple[Array, int | None]] = [(x, 1), (centers, None)]
        return Assignment(
            self._on_shards(lambda local, *own: local.assign(*own).labels, arrays, P(None, self.axes)), None
        )

    def moments(
        self, x: Array, weights: Array | None, centers: Array, labels: Array, previous: Array | None = None
    ) -> Moments:
        arrays = [(x, 1), (weights, 0), (centers, None), (labels, 1), (previous, 1)]
        return Moments(
            *self._on_shards(lambda local, *own: lax.psum(tuple(local.moments(*own)), self.axes), arrays, P())
        )

    def capped_squares(self, x: Array, weights: Array | None, trials: Array, caps: Array) -> Array:
        arrays = [(x, 1), (weights, 0), (trials, None), (caps, 1)]
        return self._on_shards(JaxBackend.capped_squares, arrays, P(None, None, self.axes))
