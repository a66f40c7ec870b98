"""Distances that the user gives, as a square matrix or a condensed vector."""

import math
from dataclasses import replace
from typing import ClassVar, Self

from xpcluster._data.arrays import check_finite
from xpcluster._data.observations import Observations
from xpcluster._data.units import spanned, unit_for
from xpcluster._primitives import Backend, pairs, staged
from xpcluster._primitives.control import Count, Rows
from xpcluster._primitives.records import array_record
from xpcluster._runtime.guards import refuse
from xpcluster._system.typing import Array

_ROUNDING_NEAR_ONE = 2e-6  # Of a long product in float32, which may have been widened since.


class GivenDistances(Observations):
    """They keep their own units, and are never copied to be prepared."""

    is_stored: ClassVar[bool] = True

    @property
    def metric_name(self) -> str:
        return "precomputed"

    def prepared(self, backend: Backend) -> tuple[Self, Array]:
        x = backend.constant(self.values)
        magnitude = check_finite(backend, "x", x).magnitude
        flaws = _flaws(backend, x, magnitude)
        refuse(
            backend, backend.xp.any(flaws), lambda: next(rule for i, rule in enumerate(_RULES) if flaws[i])
        )
        return replace(self, values=x), unit_for(backend, magnitude)

    def check_squarable(self, backend: Backend) -> None:
        spanned(backend, "x", self.values, backend.largest_magnitude(self.values))

    def between(self, backend: Backend, first: Array, second: Array) -> Array:
        return pairs.entries(backend, self.values, first, second, self.n_rows)


@array_record
class CondensedDistances(GivenDistances):
    @property
    def n_rows(self) -> int:
        return (1 + math.isqrt(1 + 8 * self.values.shape[0])) // 2

    def condensed(self, backend: Backend) -> Array:
        return self.values


@array_record
class SquareDistances(GivenDistances):
    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    def among(self, backend: Backend, first: Array, second: Array) -> Array:
        return self.values[first[:, None], second[None, :]]

    def to_rows(self, backend: Backend, chosen: Array) -> Array:
        return backend.matrix_rows(self.values, chosen).mT

    def to_block(self, backend: Backend, block: Rows) -> Array:
        return self.values[block, ...].mT

    def window(self, backend: Backend, start: Count, width: int) -> tuple[Array, Count]:
        return self.values, 0

    def condensed(self, backend: Backend) -> Array:
        return pairs.map_pairs(backend, lambda first, second: self.values[first, second], self.n_rows, 2)

    def _divided(self, backend: Backend, unit: Array, squared: bool) -> Array:
        return backend.square_form(self.values, self.n_rows, unit, squared)


def stored_if_faster(backend: Backend, data: Observations) -> Observations:
    """For many passes over prepared `data`: its matrix, if that fits and is quicker to read. Units stay."""
    n_bytes = data.n_rows**2 * backend.itemsize(data.dtype)
    if isinstance(data, SquareDistances):
        return data
    if n_bytes > backend.budget and (data.is_cheap_to_compute or 2 * n_bytes > (backend.free_memory() or 0)):
        return data
    return SquareDistances(_matrix(backend, data))


@staged
def _matrix(backend: Backend, data: Observations) -> Array:
    return data.matrix(backend)


def looks_like_distances(backend: Backend, x: Array) -> bool:
    """Whether the (n, d) array `x` could pass for a square matrix of them."""
    xp = backend.xp
    if not (x.shape[0] == x.shape[1] > 1 and backend.read(xp.abs(x[0, 0]) <= 1e-3 * xp.max(x[0, :]))):
        return False
    magnitude = backend.largest_magnitude(x)
    return bool(backend.read(~xp.any(_flaws(backend, x, magnitude)) & (magnitude > 0)))


@staged
def _flaws(backend: Backend, x: Array, magnitude: Array) -> Array:
    """Whether entries are negative, asymmetric or on the diagonal, beyond rounding."""
    xp, eps = backend.xp, float(backend.xp.finfo(x.dtype).eps)
    # What a matrix product leaves, also one in float32. A square root turns eps on the diagonal to its root.
    noise, ratio = 64 * eps * magnitude, max(4 * math.sqrt(eps), 1e-6)
    # 1 - similarity has the rounding of a number near 1, however small the distances are.
    noise = xp.maximum(noise, xp.minimum(magnitude / 100, _ROUNDING_NEAR_ONE))
    if x.ndim == 1:
        return xp.stack([xp.min(x) < -noise])
    excess, lowest = backend.asymmetry(x, ratio)
    diagonal = xp.max(xp.abs(xp.linalg.diagonal(x)))
    return xp.stack([lowest < -noise, excess > noise, diagonal > xp.maximum(noise, ratio * magnitude)])


_RULES = (
    "x has a negative entry, but distances must be 0 or more. For similarities s, pass 1 - s.",
    "x is not symmetric, but distances must be. To average its two triangles, pass (x + x.T) / 2.",
    "x has a non-zero diagonal, but a row is at distance 0 from itself. For similarities s, pass 1 - s.",
)
