"""Large jobs on known values on the CPU: the NumPy backend's kernels read JAX's buffers where they lie.

XLA's CPU code takes 5 to 50 times as long on these steps, and compiles anew for each shape.
"""

from dataclasses import dataclass
from typing import Any, cast

import jax
import numpy as np

import xpcluster_numpy
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Function
from xpcluster._system.typing import Array
from xpcluster_jax.backend import JaxBackend
from xpcluster_jax.sharded import MeshAwareBackend


def _is_known(leaf: Any) -> bool:
    if isinstance(leaf, jax.core.Tracer):
        return False
    return not isinstance(leaf, jax.Array) or [device.platform for device in leaf.devices()] == ["cpu"]


def _as_numpy(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return leaf
    return np.asarray(leaf, np.intp if leaf.dtype.kind == "i" else None)


@staged
def _largest_magnitude(backend: Backend, x: Array) -> Array:
    return backend.largest_magnitude(x)


@dataclass(frozen=True)
class EntryBackend(MeshAwareBackend):
    """What each call starts on. It hands large jobs on the CPU to a `HostedBackend`."""

    def for_work(self, n_operations: float) -> Any:
        if self.home.platform != "cpu" or n_operations <= self.kernels_above:
            return self
        return HostedBackend(self.xp, self.device, self.budget, self.home, self.x64)


@dataclass(frozen=True)
class HostedBackend(MeshAwareBackend):
    """A step that is traced, or whose arrays are spread over devices, is still compiled by JAX."""

    @property
    def columns_for_means(self) -> int:  # type: ignore[override]
        return self._kernels.columns_for_means

    @property
    def _kernels(self) -> Backend:
        kernels: Backend = xpcluster_numpy.backend_for(None, self.budget).for_work(np.inf)
        return kernels

    def largest_magnitude(self, x: Array) -> Array:
        return _largest_magnitude(self, x)

    def stage(self, function: Function) -> Function:
        def call(_: JaxBackend, *arrays: Any, **static: Any) -> Any:
            leaves = jax.tree.leaves(arrays)
            if not all(map(_is_known, leaves)):
                compiling = EntryBackend(self.xp, self.device, self.budget, self.home, self.x64)
                return compiling.stage(function)(compiling, *arrays, **static)
            kernels = self._kernels
            with kernels.scope():
                found = function(kernels, *jax.tree.map(_as_numpy, arrays), **static)
                found = jax.tree.map(lambda leaf: np.asarray(leaf, jax.dtypes.result_type(leaf)), found)
            committed = any(isinstance(leaf, jax.Array) and leaf.committed for leaf in leaves)
            return jax.device_put(found, self.home if committed else None)

        return cast(Function, call)
