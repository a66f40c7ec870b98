"""Exact nearest neighbours: screen in low precision, bound the error, recheck close calls."""

import math
from typing import NamedTuple

from xpcluster._primitives.distances import Distances
from xpcluster._primitives.formulas import SQUARES, DistanceFormula, bound_in_row_units, lowered_spread
from xpcluster._primitives.points import SKETCH_REACH
from xpcluster._primitives.records import Frame, Nearest, Points, Shortlist
from xpcluster._system.typing import Array, DType

# A term of a distance from differences takes about as long as this many in a matrix product.
_DIFFERENCE_WORK = 8


class Slack(NamedTuple):
    """What a screen may have lost, as the arguments of `lowered_spread` and `bound_in_row_units`."""

    absolute: float
    lost: float
    margin: float


def rounding(backend: Distances, dtype: DType, n_columns: int) -> float:
    """A bound on the relative error of a squared distance computed from differences."""
    return min((n_columns + 8) * float(backend.xp.finfo(dtype).eps), 0.5)


def underflow(backend: Distances, dtype: DType, n_columns: int) -> float:
    """What a screened distance may lose to coordinates and squares too small for sketches of this type."""
    limits = backend.xp.finfo(dtype)
    return 8 * n_columns * max(float(limits.smallest_normal) ** 2 / float(limits.eps), 2.0**-120)


def sketched(backend: Distances, points: Points, n_candidates: int) -> tuple[Points, Frame | None]:
    """Prepare rows for screening, if it pays."""
    xp, x = backend.xp, points.anchors
    dtype = backend.sketch_dtype(x.dtype, math.prod(x.shape) * n_candidates)
    if dtype is None:
        return points, None
    # A median: one outlier would drag a mean away from the data, and widen every error bound.
    sample = xp.sort(x[:: max(x.shape[0] // 127, 1), :], axis=0)
    origin = sample[sample.shape[0] // 2, :]
    reach = xp.max(xp.abs(backend.column_range(x) - origin))
    frame = Frame(origin, SKETCH_REACH / xp.maximum(reach, math.sqrt(xp.finfo(x.dtype).smallest_normal)))
    sketch, norms = backend.sketch(x, None, frame, dtype)
    return points._replace(sketch=sketch, norms=norms), frame


def nearest(
    backend: Distances,
    queries: Points,
    rows: Array,
    candidates: Points,
    frame: Frame | None,
    formula: DistanceFormula = SQUARES,
) -> Nearest:
    """The index and score of `Backend.two_nearest`, with a lower bound for its runner-up."""
    if frame is None:
        return backend.two_nearest(queries, rows, candidates, formula)
    listed = shortlist(backend, queries, rows, candidates, frame, backend.close_calls)
    return settle(backend, queries, rows, candidates, listed)


def screen_slack(backend: Distances, points: Points) -> Slack:
    assert points.sketch is not None
    n_columns = points.anchors.shape[1]
    absolute, relative = backend.screen_error(points.sketch.dtype, n_columns)
    margin = max(1 - relative - rounding(backend, points.anchors.dtype, n_columns), 0.0)
    return Slack(absolute, underflow(backend, points.sketch.dtype, n_columns), margin)


def shortlist(
    backend: Distances, queries: Points, rows: Array, candidates: Points, frame: Frame, count: int
) -> Shortlist:
    """`Backend.screen`, with its bound lowered by all that it may have lost, and in the units of the rows."""
    xp, slack = backend.xp, screen_slack(backend, queries)

    def lowered(points: Points) -> Points:
        assert points.norms is not None
        spread = xp.astype(points.spread * frame.factor * frame.factor, points.norms.dtype)
        spread = lowered_spread(xp, spread, points.norms, slack.absolute, slack.lost)
        return points._replace(spread=spread, damping=xp.astype(points.damping, spread.dtype))

    lowered_queries = lowered(queries)
    index, beyond = backend.screen(
        lowered_queries, rows, lowered_queries if candidates is queries else lowered(candidates), count
    )
    beyond = xp.astype(beyond, queries.anchors.dtype)
    return Shortlist(index, bound_in_row_units(xp, beyond, frame.factor, slack.margin))


def listed_scores(
    backend: Distances, queries: Points, rows: Array, candidates: Points, index: Array
) -> Array:
    """The scores, from differences, of the queries `rows` with their (q, count) candidates."""
    xp = backend.xp
    own = xp.reshape(xp.broadcast_to(rows[:, None], index.shape), (-1,))
    return xp.reshape(backend.paired_scores(queries, own, candidates, xp.reshape(index, (-1,))), index.shape)


def best_listed(
    backend: Distances, queries: Points, rows: Array, candidates: Points, listed: Shortlist
) -> Nearest:
    """The best of each list. It is the nearest of all if its score is below the list's bound."""
    xp, scores = backend.xp, listed_scores(backend, queries, rows, candidates, listed.index)
    if scores.shape[1] == 1:
        return Nearest(listed.index[:, 0], scores[:, 0], listed.beyond)
    best = xp.min(scores, axis=1)
    index = xp.min(xp.where(scores == best[:, None], listed.index, candidates.groups.shape[0] - 1), axis=1)
    second = xp.min(xp.where(listed.index == index[:, None], xp.inf, scores), axis=1)
    return Nearest(index, best, xp.minimum(second, listed.beyond))


def settle(
    backend: Distances, queries: Points, rows: Array, candidates: Points, listed: Shortlist
) -> Nearest:
    """`best_listed`, but a query that its list leaves in doubt is searched from differences."""

    def recheck(unsure: Array, found: Nearest) -> Nearest:
        exact = backend.two_nearest(queries, rows[unsure], candidates, SQUARES)
        return Nearest(*(backend.put(old, unsure, new) for old, new in zip(found, exact, strict=True)))

    found = best_listed(backend, queries, rows, candidates, listed)
    row_work = _DIFFERENCE_WORK * math.prod(candidates.anchors.shape)
    return backend.for_rows(~(found.score < listed.beyond), recheck, found, 8, row_work)
