"""The one table of metrics that serves every algorithm."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from xpcluster._data.arrays import check_finite
from xpcluster._data.parts import first_row, over_rows, per_row
from xpcluster._data.parts.opening import require_rows
from xpcluster._data.units import spanned, unit_for
from xpcluster._primitives import Backend, formulas, staged
from xpcluster._primitives.control import Rows
from xpcluster._primitives.formulas import SQUARES, DistanceFormula, Fold
from xpcluster._runtime.arguments import check_real, choose
from xpcluster._runtime.guards import refuse
from xpcluster._system.typing import Array


@dataclass(frozen=True)
class Metric:
    """A formula, applied to rows that `transform` has prepared.

    Multiplying the data by c multiplies distances by ``c ** degree``. `transform` returns the rows and
    a mask of those that have no distance, for the reason `undefined`.
    """

    name: str
    formula: DistanceFormula
    degree: int
    transform: Callable[[Backend, Array], tuple[Array, Array | None]] | None = None
    undefined: str = ""

    @property
    def from_squares(self) -> bool:
        """Whether it is a rising function of the squared Euclidean distance of the prepared rows."""
        return self.formula.fold == SQUARES.fold

    def transformed(self, backend: Backend, x: Array) -> Array:
        """Rows for the formula, with their gradients. Nothing is checked."""
        return x if self.transform is None else self.transform(backend, x)[0]

    def in_input_units(self, distances: Array, unit: Array) -> Array:
        """Distances of rows that were divided by `unit`, as those of the rows before."""
        for _ in range(self.degree):
            distances = distances * unit
        return distances


class Prepared(NamedTuple):
    """Rows ready for a metric's formula, and what one unit of them is worth."""

    x: Array
    y: Array | None
    unit: Array


def unit_length(backend: Backend, x: Array) -> tuple[Array, Array]:
    """Rows scaled to length 1 along the last axis, and which of them were all zeros."""
    xp = backend.xp
    largest = xp.max(xp.abs(x), axis=-1, keepdims=True)
    x = x / xp.where(largest > 0, largest, 1.0)  # Squares of tiny rows would vanish.
    return x / xp.sqrt(xp.where(largest > 0, xp.sum(x * x, axis=-1, keepdims=True), 1.0)), largest[
        ..., 0
    ] == 0


def _centered_unit_length(backend: Backend, x: Array) -> tuple[Array, Array]:
    x = x * 0.5 - x[:, :1] * 0.5  # Exact for a constant row, and keeps the digits of a shifted one.
    return unit_length(backend, x - backend.xp.sum(x / x.shape[1], axis=1, keepdims=True))


def _halved(backend: Backend, x: Array) -> tuple[Array, None]:
    return x * 0.5, None  # So that |a| + |b| cannot overflow.


def _present(backend: Backend, x: Array) -> tuple[Array, None]:
    return backend.xp.astype(x != 0, x.dtype), None


_SUM_OF_GAPS = Fold(formulas.absolute_gap)
_LARGEST_GAP = Fold(formulas.absolute_gap, largest=True)
_COSINE = DistanceFormula("cosine", SQUARES.fold, formulas.as_cosine)
_MANHATTAN = Metric("manhattan", DistanceFormula("manhattan", _SUM_OF_GAPS, formulas.as_length), 1)
_MINKOWSKI = DistanceFormula("minkowski", Fold(formulas.power_of_gap), formulas.as_pth_root, _LARGEST_GAP)
_JACCARD = DistanceFormula("jaccard", _SUM_OF_GAPS, formulas.as_share_of_guide, Fold(formulas.either))

METRICS = {
    "euclidean": Metric("euclidean", DistanceFormula("euclidean", SQUARES.fold, formulas.as_root), 1),
    "sqeuclidean": Metric("sqeuclidean", SQUARES, 2),
    "cosine": Metric("cosine", _COSINE, 0, unit_length, "is all zeros"),
    "correlation": Metric("correlation", _COSINE, 0, _centered_unit_length, "is constant"),
    "manhattan": _MANHATTAN,
    "cityblock": _MANHATTAN,
    "chebyshev": Metric("chebyshev", DistanceFormula("chebyshev", _LARGEST_GAP, formulas.as_length), 1),
    "minkowski": Metric("minkowski", _MINKOWSKI, 1),
    "canberra": Metric(
        "canberra", DistanceFormula("canberra", Fold(formulas.relative_gap), formulas.as_length), 0, _halved
    ),
    "hamming": Metric(
        "hamming", DistanceFormula("hamming", Fold(formulas.mismatch), formulas.as_share_of_p), 0
    ),
    "jaccard": Metric("jaccard", _JACCARD, 0, _present),
}
EUCLIDEAN = METRICS["euclidean"]
_MINKOWSKI_NAMES = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}


def is_precomputed(metric: object) -> bool:
    """Whether the input holds distances. Any other name must be in the table."""
    return choose("metric", metric, {**METRICS, "precomputed": None}) is None


def find_metric(name: str, p: float, n_columns: int) -> Metric:
    metric = choose("metric", name, METRICS)
    p = check_real("p", p, 0)
    if name == "minkowski":
        if p == 0:
            raise ValueError("p must be above 0. To count differing columns, use metric='hamming'.")
        if p in _MINKOWSKI_NAMES:
            return METRICS[_MINKOWSKI_NAMES[p]]
        return replace(metric, formula=replace(metric.formula, p=p))
    if p != 2:
        raise ValueError(f"p={p:g} has no effect on metric={name!r}. Use metric='minkowski', or leave p out.")
    return (
        replace(metric, formula=replace(metric.formula, p=float(n_columns))) if name == "hamming" else metric
    )


@per_row
@staged
def _transformed(backend: Backend, x: Array, *, metric: Metric) -> tuple[Array, Array]:
    xp = backend.xp

    def block(rows: Rows) -> tuple[Array, ...]:
        assert metric.transform is not None
        values, undefined = metric.transform(backend, x[rows, ...])
        return values, backend.full(values.shape[0], False, xp.bool) if undefined is None else undefined

    values, undefined = backend.map_rows(block, x.shape[0], 4 * x.shape[1])
    return values, undefined


@over_rows(lambda a, b: a if a[0] >= 0 else b)
@staged
def _first_undefined(backend: Backend, transformed: tuple[Array, Array], start: int) -> tuple[Array]:
    xp, undefined = backend.xp, transformed[1]
    return (xp.where(xp.any(undefined), xp.argmax(xp.astype(undefined, xp.int8)) + start, -1),)


@per_row
def _values(backend: Backend, transformed: tuple[Array, Array]) -> Array:
    return transformed[0]


def transform_rows(backend: Backend, name: str, x: Array, metric: Metric) -> Array:
    if metric.transform is None:
        return x
    transformed = _transformed(backend, x, metric=metric)
    values, (first_undefined,) = (
        _values(backend, transformed),
        _first_undefined(backend, transformed, first_row(x)),
    )
    refuse(
        backend,
        first_undefined >= 0,
        lambda: (
            f"Row {int(first_undefined)} of {name} {metric.undefined}, so its {metric.name} distance is "
            "undefined. Remove that row, or use another metric."
        ),
    )
    return values


def prepare(backend: Backend, x: Array, y: Array | None, metric: Metric) -> Prepared:
    """Check the values of `x` and `y`, and make them ready for the metric's formula."""
    for rows in (x,) if y is None else (x, y):
        require_rows(backend, "A working copy", rows, copies=1)
    xp, magnitude = backend.xp, check_finite(backend, "x", x).magnitude
    if y is not None:
        magnitude = xp.maximum(magnitude, check_finite(backend, "y", y).magnitude)
        y = backend.contiguous(transform_rows(backend, "y", backend.constant(y), metric))
    x = backend.contiguous(transform_rows(backend, "x", backend.constant(x), metric))
    if metric.degree == 0:
        return Prepared(x, y, backend.full((), 1, x.dtype))
    spanned(backend, "x", x, magnitude)
    if 0 < metric.formula.p < 1:  # Such a distance can be far above the sum of its gaps.
        growth, largest = (1 / metric.formula.p - 1) * math.log2(x.shape[1]), float(xp.finfo(x.dtype).max)
        if growth > math.log2(largest) / 2:
            raise ValueError(
                f"p={metric.formula.p:g} is too small for {x.shape[1]} columns of this float type. Raise p."
            )
        magnitude = xp.minimum(magnitude * 2.0**growth, largest)
    unit = unit_for(backend, magnitude)
    return Prepared(x / unit, None if y is None else y / unit, unit)
