"""Distance and Lance-Williams formulas, as plain arithmetic that every backend compiles.

A formula is one ``return`` of operators and of ``xp.abs``, ``sqrt``, ``pow``, ``minimum``, ``maximum``
and ``where``. It runs unchanged on arrays, on SIMD registers under numba, and on Triton tiles.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xpcluster._system.typing import Array, Namespace

Formula = Callable[..., Array]


@dataclass(frozen=True)
class Fold:
    """The sum, or the largest, of ``term(xp, a, b, guide, p)`` over the columns of two rows."""

    term: Formula
    largest: bool = False


@dataclass(frozen=True)
class DistanceFormula:
    """A distance: ``finish(xp, total, guide, p, unit)``, with `total` and `guide` from two folds.

    The `guide` fold, if any, runs first. `unit` is what one unit of the rows is worth in the result.
    """

    name: str
    fold: Fold
    finish: Formula
    guide: Fold | None = None
    p: float = 0.0


class Means(NamedTuple):
    """How clusters of sizes na and nb merge when they are held as `Points`."""

    share: Formula
    """``(xp, na, nb)``: how far the new point lies from a toward b."""
    spread: Formula
    """``(xp, sa, sb, square, na, nb)``, from their spreads and their squared distance."""
    damping: Formula
    """``(xp, na, nb)``."""


class Rule(NamedTuple):
    """How a linkage merges: by a Lance-Williams `formula` with its `beta`, or by `means`."""

    formula: Formula
    means: Means | None
    beta: float
    rising: bool


def squared_gap(xp: Namespace, a: Array, b: Array, guide: Array, p: Array) -> Array:
    return (a - b) * (a - b)


def absolute_gap(xp: Namespace, a: Array, b: Array, guide: Array, p: Array) -> Array:
    return xp.abs(a - b)


def power_of_gap(xp: Namespace, a: Array, b: Array, guide: Array, p: Array) -> Array:
    # Relative to the pair's largest gap, so that no p overflows.
    return xp.pow(xp.abs(a - b) / xp.where(guide > 0.0, guide, 1.0), p)


def relative_gap(xp: Namespace, a: Array, b: Array, guide: Array, p: Array) -> Array:
    return xp.abs(a - b) / xp.where(a != b, xp.abs(a) + xp.abs(b), 1.0)


def mismatch(xp: Namespace, a: Array, b: Array, guide: Array, p: Array) -> Array:
    return xp.where(a != b, 1.0, xp.abs(a) * 0.0)


def either(xp: Namespace, a: Array, b: Array, guide: Array, p: Array) -> Array:
    return xp.maximum(a, b)


def as_length(xp: Namespace, total: Array, guide: Array, p: Array, unit: Array) -> Array:
    return total * unit


def as_square(xp: Namespace, total: Array, guide: Array, p: Array, unit: Array) -> Array:
    return total * unit * unit


def as_root(xp: Namespace, total: Array, guide: Array, p: Array, unit: Array) -> Array:
    return xp.sqrt(total) * unit


def as_cosine(xp: Namespace, total: Array, guide: Array, p: Array, unit: Array) -> Array:
    # For unit vectors, 1 - cos = |a - b|^2 / 2, which stays accurate for small angles.
    return xp.where(total < 4.0, total * 0.5, 2.0)


def as_pth_root(xp: Namespace, total: Array, guide: Array, p: Array, unit: Array) -> Array:
    return xp.pow(total, 1.0 / p) * guide * unit


def as_share_of_p(xp: Namespace, total: Array, guide: Array, p: Array, unit: Array) -> Array:
    return total / p


def as_share_of_guide(xp: Namespace, total: Array, guide: Array, p: Array, unit: Array) -> Array:
    return total / xp.where(guide > 0.0, guide, 1.0)


SQUARES = DistanceFormula("squares", Fold(squared_gap), as_square)


def cluster_score(xp: Namespace, distance: Array, spreads: Array, dampings: Array) -> Array:
    """The linkage of two clusters, from the distance of their means and the sums of their terms."""
    return (distance + spreads) / dampings


def splinter_lean(
    xp: Namespace, to_splinter: Array, n_splinter: Array, total: Array, n_others: Array
) -> Array:
    """How much farther a row is, on average, from the rows that left its group than from the others."""
    return to_splinter / n_splinter - (total - to_splinter) / n_others


# The steps that make a screen's scores safe; see `search.shortlist`.


def lowered_spread(xp: Namespace, spread: Array, norm: Array, absolute: Array, lost: Array) -> Array:
    return spread - (absolute * (norm + spread) + lost)


def bound_in_row_units(xp: Namespace, bound: Array, factor: Array, margin: Array) -> Array:
    return xp.maximum(bound, 0.0) / factor / factor * margin


# Lance-Williams: the distance from a cluster of size n to the union of clusters a and b, given its
# distances to each (da, db), theirs to each other (dab) and their sizes (na, nb).


def complete(
    xp: Namespace, da: Array, db: Array, dab: Array, na: Array, nb: Array, n: Array, beta: Array
) -> Array:
    return xp.maximum(da, db)


def average(
    xp: Namespace, da: Array, db: Array, dab: Array, na: Array, nb: Array, n: Array, beta: Array
) -> Array:
    return (na * da + nb * db) / (na + nb)


def weighted(
    xp: Namespace, da: Array, db: Array, dab: Array, na: Array, nb: Array, n: Array, beta: Array
) -> Array:
    return (da + db) * 0.5


def ward(
    xp: Namespace, da: Array, db: Array, dab: Array, na: Array, nb: Array, n: Array, beta: Array
) -> Array:
    return ((na + n) * da + (nb + n) * db - n * dab) / (na + nb + n)


def centroid(
    xp: Namespace, da: Array, db: Array, dab: Array, na: Array, nb: Array, n: Array, beta: Array
) -> Array:
    return (na * da + nb * db - na * nb / (na + nb) * dab) / (na + nb)


def median(
    xp: Namespace, da: Array, db: Array, dab: Array, na: Array, nb: Array, n: Array, beta: Array
) -> Array:
    return (da + db) * 0.5 - dab * 0.25


def flexible(
    xp: Namespace, da: Array, db: Array, dab: Array, na: Array, nb: Array, n: Array, beta: Array
) -> Array:
    return (da + db) * ((1.0 - beta) * 0.5) + dab * beta


# The parts of `Means`.


def share_by_size(xp: Namespace, na: Array, nb: Array) -> Array:
    return nb / (na + nb)


def one_half(xp: Namespace, na: Array, nb: Array) -> Array:
    return na * 0.0 + 0.5


def half_over_size(xp: Namespace, na: Array, nb: Array) -> Array:
    return 0.5 / (na + nb)


def no_spread(xp: Namespace, sa: Array, sb: Array, square: Array, na: Array, nb: Array) -> Array:
    return sa


def pooled_variance(xp: Namespace, sa: Array, sb: Array, square: Array, na: Array, nb: Array) -> Array:
    return na / (na + nb) * (sa + nb / (na + nb) * square) + nb / (na + nb) * sb
