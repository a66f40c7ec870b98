"""Dense rows, whose distances a metric computes: in memory, or a part at a time."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from xpcluster._data.metrics import EUCLIDEAN, Metric, prepare
from xpcluster._data.observations import Coordinates, FromGroupSums, Observations
from xpcluster._data.parts import aligned, over_rows, take_rows
from xpcluster._data.parts.opening import require_rows
from xpcluster._data.parts.plan import as_tuple
from xpcluster._data.units import spanned, working_magnitude
from xpcluster._primitives import Backend
from xpcluster._primitives.control import Rows
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.records import array_record, static
from xpcluster._system.typing import Array

_MOST_CHEAP_COLUMNS = 16


@array_record
class DenseRows(Observations):
    """Once prepared, rows and their distances are in working units."""

    metric: Metric = static()

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def metric_name(self) -> str:
        return self.metric.name

    @property
    def p(self) -> float:
        return self.metric.formula.p if self.metric.name == "minkowski" else 2.0

    @property
    def work(self) -> int:
        return self.n_rows**2 * (int(self.values.shape[1]) + 8)

    @property
    def is_cheap_to_compute(self) -> bool:
        return self.values.shape[1] <= _MOST_CHEAP_COLUMNS and self.metric.formula.guide is None

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.values, self.metric)

    def prepared(self, backend: Backend) -> tuple[Self, Array]:
        rows, _, unit = prepare(backend, self.values, None, self.metric)
        return replace(self, values=rows), unit

    def differentiable(self, backend: Backend) -> Self:
        return replace(self, values=self.metric.transformed(backend, self.values))

    def in_input_units(self, distances: Array, unit: Array) -> Array:
        return self.metric.in_input_units(distances, unit)

    def check_squarable(self, backend: Backend) -> None:
        if self.metric.degree == 2:  # Any other distance is safe to square in working units.
            spanned(backend, "x", self.values, backend.largest_magnitude(self.values), power=4)

    def require_copies(self, backend: Backend, job: str, copies: float, row_size: float = 0) -> None:
        require_rows(backend, job, self.values, copies, row_size)

    def between(self, backend: Backend, first: Array, second: Array) -> Array:
        xp = backend.xp
        shaped = xp.broadcast_arrays(first, second)
        ends = [xp.reshape(rows, (-1,)) for rows in shaped]

        def block(part: Rows) -> tuple[Array]:
            a, b = (xp.take(self.values, rows[part], axis=0) for rows in ends)
            return (backend.reduce_gaps(a, b, self.metric.formula),)

        (distances,) = backend.map_rows(block, math.prod(shaped[0].shape), 5 * self.values.shape[1])
        return xp.reshape(distances, shaped[0].shape)

    def among(self, backend: Backend, first: Array, second: Array) -> Array:
        a, b = (backend.xp.take(self.values, rows, axis=0) for rows in (first, second))
        return backend.distance_block(a, b, self.metric.formula)

    def to_rows(self, backend: Backend, chosen: Array) -> Array:
        return backend.distance_block(
            self.values, backend.xp.take(self.values, chosen, axis=0), self.metric.formula
        )

    def condensed(self, backend: Backend) -> Array:
        return backend.condensed_distances(self.values, self.metric.formula)

    def matrix(self, backend: Backend) -> Array:
        return backend.distance_block(self.values, None, self.metric.formula)

    def working_matrix(
        self, backend: Backend, unit: Array, *, near_one: bool = False, squared: bool = False
    ) -> tuple[Array, Array]:
        degree = self.metric.degree
        too_large = degree == 2 or (near_one and degree > 0)
        factor = 1 / working_magnitude(backend, self.dtype) if too_large else 1.0
        worth = self.in_input_units(backend.full((), 1, self.dtype), unit / factor)
        if squared and self.metric == EUCLIDEAN:
            return backend.distance_block(self.values, None, SQUARES, factor), worth
        distances = backend.distance_block(self.values, None, self.metric.formula, factor)
        if squared:
            distances *= distances
        return distances, worth


@array_record
class RowsInParts(DenseRows):
    """Rows on disk or in Dask. Only their group sums, and their `coordinates`, can be read in place."""

    def in_memory(self, backend: Backend) -> DenseRows:
        return DenseRows(take_rows(backend, self.values, backend.arange(self.n_rows)), self.metric)

    def from_group_sums(
        self,
        backend: Backend,
        finish: FromGroupSums,
        groups: Array,
        sizes: Array,
        chosen: Array | None = None,
    ) -> Array:
        """For all rows, `groups` and the result are in parts. For `chosen` ones they are on the host."""
        against = partial(_sums_against, n_groups=sizes.shape[0], metric=self.metric)
        finish_part = partial(_finish_part, finish=finish, sizes=sizes)
        if chosen is None:
            chunks: Any = self.values.source
            return chunks.pair_sums(against, finish_part, as_tuple(backend, self.values, groups))
        own = take_rows(backend, self.values, chosen), groups[chosen]
        return finish_part(
            backend, own, (against(backend, own, (self.values, aligned(self.values, groups))),)
        )


@over_rows(np.add)
def _sums_against(
    backend: Backend, own: tuple[Array, ...], others: tuple[Array, Array], *, n_groups: int, metric: Metric
) -> Array:
    """The (k, b) sums of the distances from some rows to each group among the `others` and their groups."""
    rows, groups = others
    memory = backend.segment_memory(groups, n_groups)

    def block(part: Rows) -> tuple[Array]:
        distances = backend.distance_block(rows, own[0][part, ...], metric.formula)
        return (backend.segment_sum(distances, groups, n_groups, memory).mT,)

    return backend.map_rows(block, own[0].shape[0], rows.shape[0] + n_groups, 64)[0].mT


def _finish_part(
    backend: Backend, own: tuple[Array, Array], sums: tuple[Array], *, finish: FromGroupSums, sizes: Array
) -> Array:
    rows, groups = own
    return backend.xp.astype(finish(backend, sums[0], groups, backend.asarray(sizes)), rows.dtype)
