"""What primitives take and give. Arrays only, so JAX treats each record as a pytree."""

import dataclasses
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from xpcluster._system.typing import Array

Record = TypeVar("Record")

ARRAY_RECORDS: list[type] = []
"""The dataclasses that hold arrays, for a backend that must be told of them."""


def static(**options: Any) -> Any:
    """A field that is a setting, not an array."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def array_record(cls: type[Record]) -> type[Record]:
    """Declare a frozen dataclass of arrays and `static` settings, which compiled steps can take and give."""
    cls = dataclasses.dataclass(frozen=True, repr=False, eq=False)(cls)
    ARRAY_RECORDS.append(cls)
    return cls


class Points(NamedTuple):
    """Rows or clusters to search among. Two of them score ``formulas.cluster_score``."""

    anchors: Array
    """(m, d) rows of the input."""
    spread: Array
    """(m,) the term added to a distance."""
    damping: Array
    """(m,) the term that a distance is divided by."""
    groups: Array
    """(m,) points of one group are never neighbours, and a negative group is nobody's."""
    offsets: Array | None = None
    """(m, d) from the anchor to the point. Kept apart, so a mean far from 0 loses no digits."""
    sketch: Array | None = None
    """Rows from `Backend.sketch`: centered, rescaled and in low precision, for screening only."""
    norms: Array | None = None
    """(m,) squared lengths of the sketch."""
    ranks: Array | None = None
    """(m,) places in a spatial index, for a backend that keeps one."""


class Frame(NamedTuple):
    """A sketch is ``(point - origin) * factor``."""

    origin: Array
    factor: Array


class Nearest(NamedTuple):
    """For each query: its nearest candidate, their score, and a lower bound on all other scores."""

    index: Array  # type: ignore[assignment]
    score: Array
    runner_up: Array


class Shortlist(NamedTuple):
    """For each query: a few candidates, and a lower bound on the score of every other one."""

    index: Array  # type: ignore[assignment]
    """(q, count). A candidate may be barred, or listed twice."""
    beyond: Array


class Neighbours(NamedTuple):
    """The nearest cluster of each cluster. A dead one is at distance inf."""

    index: Array  # type: ignore[assignment]
    distance: Array
    stale: Array
    """Whether the neighbour is lost, and the distance only a lower bound."""


class Ledger(NamedTuple):
    """Clusters in slots. A merge keeps the lower slot; the other then holds the record of that merge."""

    near: Neighbours
    """For a dead slot, the slot it joined."""
    sizes: Array
    groups: Array
    """The slot's own number while it lives, then -1."""
    height: Array
    """Of the slot's last merge."""
    time: Array
    """When the slot died."""


class Pairs(NamedTuple):
    """Clusters to merge: each of `gone` joins its `keep`, at the distance `heights`."""

    keep: Array
    gone: Array
    heights: Array


class Standardizer(NamedTuple):
    """``(x - center - remainder) / scale``, by column. A part that is None is left out."""

    center: Array | None
    remainder: Array | None
    """What rounding took from the center. It matters for data far from 0."""
    scale: Array | None


class NearestMedoids(NamedTuple):
    """For each row, in each of r runs: its nearest medoid, and its distances to the nearest two."""

    nearest: Array
    first: Array
    second: Array


class Assignment(NamedTuple):
    """The nearest center of each row, in each of r runs."""

    labels: Array
    """(r, n) integers."""
    memory: Any
    """Whatever lets the backend skip work on the next call."""


class Moments(NamedTuple):
    """Weighted sums over the members of each cluster, taken about its center, in each of r runs."""

    moved: Array
    """(r,) how many rows took part."""
    sizes: Array
    """(r, k) rows."""
    weight: Array
    """(r, k) sum of w."""
    offset: Array
    """(r, k, d) sum of w (x - center)."""
    square: Array
    """(r, k) sum of w |x - center|^2."""
