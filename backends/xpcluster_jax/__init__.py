"""The JAX backend: each staged step of an algorithm is one jitted program of fixed shapes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from xpcluster._primitives.records import ARRAY_RECORDS
from xpcluster._system.budget import has_chosen_budget
from xpcluster._system.typing import Array, ArrayLike, DType
from xpcluster_jax.hosted import EntryBackend
from xpcluster_jax.smooth import PLAIN

for _record in ARRAY_RECORDS:
    jax.tree_util.register_dataclass(_record)


@functools.cache
def _device_budget(device: jax.Device) -> int:
    """A block of scores must hold hundreds of long rows for a GPU to be busy. The host's holds a few."""
    return min((device.memory_stats() or {}).get("bytes_limit", 0) // 32, 2**31)


def backend_for(array: Array, budget: int) -> EntryBackend:
    traced = isinstance(array, jax.core.Tracer)
    home = jax.devices()[0] if traced else min(array.devices(), key=lambda device: device.id)
    if home.platform != "cpu" and not has_chosen_budget():
        budget = max(budget, _device_budget(home))
    # New arrays name no device, so they follow the data, also when it is traced or sharded.
    return EntryBackend(PLAIN, None, budget, home, jax.dtypes.canonicalize_dtype(np.float64) == np.float64)


def asarray(values: ArrayLike, dtype: DType) -> Array:
    wanted = np.dtype(values.dtype if dtype is None else dtype)
    allowed = jax.dtypes.canonicalize_dtype(wanted)
    if wanted == np.float64 != allowed:
        raise ValueError(
            "JAX would round this float64 data to float32. Turn on jax_enable_x64, or pass dtype='float32'."
        )
    if (
        isinstance(values, np.ndarray)
        and allowed != wanted
        and not np.array_equal(values.astype(allowed), values)
    ):
        raise ValueError(f"JAX would change these {wanted} values. Turn on jax_enable_x64, or pass a dtype=.")
    return jnp.asarray(values, dtype=allowed)
