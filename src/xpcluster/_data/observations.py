"""What an algorithm that needs only distances may ask of its input, whatever kind that is."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

from xpcluster._data.arrays import require_values
from xpcluster._data.metrics import Metric
from xpcluster._data.units import working_magnitude
from xpcluster._primitives import Backend, pairs, staged
from xpcluster._primitives.control import Count, Rows
from xpcluster._system.refusals import in_float32
from xpcluster._system.typing import Array, DType

FromGroupSums = Callable[[Backend, Array, Array, Array], Array]
"""``finish(backend, sums, own_groups, sizes)``: a number for each of b rows, from their (k, b) sums."""


class Coordinates(NamedTuple):
    """Dense (n, d) rows and their metric, which some algorithms can use in place of distances."""

    rows: Array
    metric: Metric


@dataclasses.dataclass(frozen=True, eq=False)
class Observations(ABC):
    """n things, and the distance between any two. A subclass is one kind of input.

    It needs the abstract members, and `n_values` if it is sparse; it overrides the others to go faster.
    Declare it with `array_record`, so that staged functions can take it. `values` needs a `shape` and a
    float `dtype`. Distances are read from a `prepared` or `differentiable` copy.
    """

    values: Array

    is_stored: ClassVar[bool] = False
    """Whether distances are looked up, and not computed."""

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @property
    @abstractmethod
    def metric_name(self) -> str:
        """As a result reports it."""

    @abstractmethod
    def prepared(self, backend: Backend) -> tuple[Self, Array]:
        """Refuse bad values. Returns a copy with no gradient, and the `unit_for` its largest distances.

        Its distances stay in the input's units. A kind that rescales its values, as `DenseRows` does, must
        override `in_input_units` and `working_matrix` as well.
        """

    @abstractmethod
    def between(self, backend: Backend, first: Array, second: Array) -> Array:
        """The distances of the rows `first` to the rows `second`. The two broadcast."""

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def n_values(self) -> int:
        """How many numbers the input holds."""
        return math.prod(self.values.shape)

    @property
    def p(self) -> float:
        """The Minkowski power, as a result reports it."""
        return 2.0

    @property
    def work(self) -> int:
        """About how many operations all the distances take."""
        return 8 * self.n_rows**2

    @property
    def is_cheap_to_compute(self) -> bool:
        """Whether computing a distance again is as quick as reading it from a large matrix."""
        return False

    @property
    def coordinates(self) -> Coordinates | None:
        """None if there are no dense rows behind the distances."""
        return None

    def in_memory(self, backend: Backend) -> Observations:
        """The same observations, all at hand."""
        return self

    def differentiable(self, backend: Backend) -> Self:
        """A copy whose distances are in the input's units and have gradients. Nothing is checked."""
        return self

    def in_input_units(self, distances: Array, unit: Array) -> Array:
        """Undo what `prepared` did to the distances."""
        return distances

    def check_squarable(self, backend: Backend) -> None:  # noqa: B027  Most kinds need no check.
        """Refuse prepared distances whose squares span more than the float type can."""

    def require_copies(self, backend: Backend, job: str, copies: float, row_size: float = 0) -> None:
        """Raise MemoryError unless these `copies` of the input fit, and `row_size` more numbers a row."""
        require_values(backend, job, self.n_rows, self.n_values, self.dtype, copies, row_size)

    def require_matrix(
        self, backend: Backend, job: str, ways_out: dict[str, float], copies: float = 1
    ) -> None:
        """Raise MemoryError unless this many `copies` of the square matrix fit."""
        itemsize = backend.itemsize(self.dtype)
        own_bytes = self.n_values * itemsize
        n_bytes = copies * self.n_rows**2 * itemsize + (0 if self.is_stored else own_bytes)
        job = f"{job} of {self.n_rows:,} rows, with its distance matrix,"
        backend.require(n_bytes, job, ways_out | in_float32(n_bytes, own_bytes, itemsize))

    def among(self, backend: Backend, first: Array, second: Array) -> Array:
        """The (a, b) distances from each of the rows `first` to each of `second`."""
        return self.between(backend, first[:, None], second[None, :])

    def to_rows(self, backend: Backend, chosen: Array) -> Array:
        """The (n, b) distances from every row to the `chosen` ones."""
        return self.among(backend, backend.arange(self.n_rows), chosen)

    def to_block(self, backend: Backend, block: Rows) -> Array:
        """`to_rows`, for a block from `map_rows`. It may be a view of the input."""
        return self.to_rows(backend, backend.indices(block))

    def window(self, backend: Backend, start: Count, width: int) -> tuple[Array, Count]:
        """A matrix with columns for `width` rows from `start` on, and the row of its first column."""
        return self.to_rows(backend, start + backend.arange(width)), start

    def condensed(self, backend: Backend) -> Array:
        """All distances, in `pdist` order. It may be the input itself."""

        def between(first: Array, second: Array) -> Array:
            return self.between(backend, first, second)

        return pairs.map_pairs(backend, between, self.n_rows, 8)

    def matrix(self, backend: Backend) -> Array:
        """All distances, as a new and exactly symmetric matrix."""
        return self._divided(backend, backend.full((), 1, self.dtype), squared=False)

    def working_matrix(
        self, backend: Backend, unit: Array, *, near_one: bool = False, squared: bool = False
    ) -> tuple[Array, Array]:
        """`matrix`, and what 1 in it is worth in the input's units. `unit` is that from `prepared`.

        Its entries are of the working magnitude, which is safe to square, or else `near_one`; then `squared`.
        """
        unit = unit * working_magnitude(backend, self.dtype) if near_one else unit
        return self._divided(backend, unit, squared), unit

    def _divided(self, backend: Backend, unit: Array, squared: bool) -> Array:
        return backend.square_form(self.condensed(backend), self.n_rows, unit, squared)

    def from_group_sums(
        self,
        backend: Backend,
        finish: FromGroupSums,
        groups: Array,
        sizes: Array,
        chosen: Array | None = None,
    ) -> Array:
        """`finish` the sums of the distances to each group, for the `chosen` rows or for all.

        `groups` numbers each row's group, and `sizes` counts their rows. No matrix is held.
        """
        chosen = backend.arange(self.n_rows) if chosen is None else chosen
        return _from_group_sums(backend, self, groups, sizes, chosen, finish=finish)


@staged
def _from_group_sums(
    backend: Backend, data: Observations, groups: Array, sizes: Array, chosen: Array, *, finish: FromGroupSums
) -> Array:
    n_groups = sizes.shape[0]
    memory = backend.segment_memory(groups, n_groups)

    def finished(part: Rows) -> tuple[Array]:
        rows = chosen[part]

        def summed(few: Rows) -> tuple[Array]:
            return (backend.segment_sum(data.to_rows(backend, rows[few]), groups, n_groups, memory).mT,)

        sums = backend.map_rows(summed, rows.shape[0], data.n_rows + n_groups, 64)[0].mT
        return (backend.xp.astype(finish(backend, sums, groups[rows], sizes), data.dtype),)

    # Sums take far less room than distances. With no cache to stay in, many blocks are finished at once.
    row_size = 4 * n_groups + (data.n_rows if backend.cache_bytes < backend.budget else 0)
    return backend.map_rows(finished, chosen.shape[0], row_size, 64)[0]


def edge_lengths(backend: Backend, data: Observations, first: Array, second: Array) -> Array:
    """The distances of some pairs of rows, with their gradients; see `Backend.with_gradient`."""
    return data.differentiable(backend).between(backend, first, second)


def smooth_matrix(backend: Backend, data: Observations, unit: Array, *, squared: bool = False) -> Array:
    """The matrix of distances in this `unit`, with its gradients."""
    matrix = data.differentiable(backend).matrix(backend) / unit
    return matrix * matrix if squared else matrix
