"""The NumPy backend for small jobs. It never imports numba, so they never wait for a compiler."""

import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xpcluster._primitives import Backend
from xpcluster._primitives.formulas import SQUARES, DistanceFormula
from xpcluster._primitives.records import Moments
from xpcluster._system.limits import require_room_to_compile
from xpcluster._system.loading import import_whole
from xpcluster._system.typing import Array, DType
from xpcluster_numpy.union_find import join_edges

# einsum is several times faster than sum on short rows, but it does not add pairwise.
_LONGEST_EINSUM = 512


@functools.cache
def _compiled_backend() -> Any:
    require_room_to_compile()
    return import_whole("xpcluster_numpy.compiled").NumbaBackend


@dataclass(frozen=True)
class NumpyBackend(Backend):
    """The portable primitives, with NumPy's own indexing where the Array API has none."""

    compile_above: ClassVar[float] = 2e6
    """Jobs of more operations than this use the compiled kernels."""

    default_float: ClassVar[DType] = np.dtype(np.float64)
    wide: ClassVar[DType] = np.dtype(np.float64)
    cache_bytes: ClassVar[int] = 4 * 2**20
    index: ClassVar[DType] = np.dtype(np.intp)

    def describe(self) -> str:
        return self.for_work(np.inf).describe() + "; plain NumPy for small jobs"

    def for_work(self, n_operations: float) -> Any:
        if n_operations <= self.compile_above:
            return self
        return _compiled_backend()(self.xp, self.device, self.budget)

    def itemsize(self, dtype: DType) -> int:
        return np.dtype(dtype).itemsize

    def contiguous(self, x: Array) -> Array:
        return np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def read(self, scalar: Array) -> Any:
        return np.asarray(scalar).item()

    def put(self, array: Array, ids: Array, values: Array) -> Array:
        array[ids] = values
        return array

    def largest_magnitude(self, x: Array) -> Array:
        return np.maximum(x.max(), -x.min())

    def reduce_gaps(self, a: Array, b: Array, formula: DistanceFormula, unit: Array | float = 1.0) -> Array:
        if formula.fold != SQUARES.fold or a.shape[-1] > _LONGEST_EINSUM:
            return super().reduce_gaps(a, b, formula, unit)
        gaps = a - b
        return formula.finish(np, np.einsum("...i,...i->...", gaps, gaps), None, formula.p, unit)

    def moments(
        self, x: Array, weights: Array | None, centers: Array, labels: Array, previous: Array | None = None
    ) -> Moments:
        n_runs, n_clusters, n_columns = centers.shape
        runs, rows = np.nonzero(labels >= 0 if previous is None else labels != previous)
        moved, members = np.bincount(runs, minlength=n_runs), labels[runs, rows]
        if previous is not None:
            members = np.concatenate([members, previous[runs, rows]])
            runs, rows = np.concatenate([runs, runs]), np.concatenate([rows, rows])
        signs = (members >= 0) * np.where(np.arange(rows.shape[0]) < moved.sum(), 1.0, -1.0)
        shares, ids = (
            signs if weights is None else signs * weights[rows],
            runs * n_clusters + np.maximum(members, 0),
        )
        gaps = (
            x.reshape(-1, n_columns)
            .take(runs % x.shape[0] * x.shape[1] + rows, axis=0)
            .astype(np.float64, copy=False)
        )
        gaps -= centers.reshape(-1, n_columns).take(ids, axis=0)

        def total(
            values: np.ndarray, ids: np.ndarray = ids, shape: tuple[int, ...] = centers.shape[:2]
        ) -> np.ndarray:
            return (
                np.bincount(ids.ravel(), values.ravel(), math.prod(shape))
                .astype(np.float64, copy=False)
                .reshape(shape)
            )

        offset = total(gaps * shares[:, None], ids[:, None] * n_columns + np.arange(n_columns), centers.shape)
        return Moments(
            moved,
            total(signs).astype(np.intp),
            total(shares),
            offset,
            total(shares * np.einsum("ij,ij->i", gaps, gaps)),
        )

    def lowest(self, values: Array, count: int) -> Array:
        if values.shape[-1] < 16 * count:
            return super().lowest(values, count)
        limits = np.partition(values, count - 1, axis=-1)[..., count - 1 : count]
        # With all but a few values made equal, the stable sort has next to nothing to do.
        return super().lowest(np.where(values <= limits, values, np.inf), count)

    def join_edges(self, first: Array, second: Array) -> tuple[Array, Array]:
        return join_edges(first, second)
