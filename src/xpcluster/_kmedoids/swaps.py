"""PAM's greedy start and its swaps, for a batch of r runs, over a matrix or over streamed distances."""

from typing import NamedTuple

from xpcluster._data.observations import Observations
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.centers import first_best
from xpcluster._primitives.control import Count, Rows
from xpcluster._primitives.medoids import Medoids, Swap, nearest_medoids
from xpcluster._primitives.records import NearestMedoids
from xpcluster._runtime.progress import report
from xpcluster._system.typing import Array


class _State(NamedTuple):
    medoids: Medoids
    next_row: Count
    """The first of the next candidates."""
    n_tried: Count
    """Candidates so far. This is the clock of `Medoids.last_swap`."""


@staged
def build(backend: Backend, data: Observations, *, n_clusters: int) -> Array:
    """PAM's start: add the row that lowers the cost most, `n_clusters` times. Returns (1, k) rows."""
    xp, n_rows = backend.xp, data.n_rows
    rows = backend.arange(n_rows)

    def add_medoid(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, medoids, taken, nearest = state

        def costs(part: Rows) -> tuple[Array]:
            block = data.to_block(backend, part)
            return (xp.sum(xp.minimum(block, nearest), axis=0, dtype=backend.wide),)

        totals = xp.where(taken, xp.inf, xp.maximum(backend.map_rows(costs, n_rows, 3 * n_rows, 64)[0], 0.0))
        best = n_rows - 1 - first_best(backend, xp.flip(totals), totals)[None]  # The last of a tie, as in R.
        nearest = xp.minimum(nearest, data.to_rows(backend, best))
        return count + 1, backend.put(medoids, count, best), taken | (rows == best), nearest

    start = (
        backend.arange(1),
        backend.arange(n_clusters),
        rows < 0,
        backend.full((n_rows, 1), xp.inf, data.dtype),
    )
    return backend.loop(lambda state: state[0][0] < n_clusters, add_medoid, start)[1][None, :]


def best_swap(
    backend: Backend,
    data: Observations,
    start: Count,
    assigned: NearestMedoids,
    *,
    width: int,
    n_clusters: int,
) -> Swap:
    """For each run, the best swap with one of `width` rows from `start` on."""
    matrix, first_row = data.window(backend, start, width)
    return backend.best_swap(matrix, start, width, assigned, n_clusters, first_row)


@staged
def swap(backend: Backend, data: Observations, medoids: Array, *, width: int) -> tuple[Array, Array]:
    """Swap until no single swap helps. Returns the (r, k) medoids and the wide (r,) costs.

    Each step makes the best swap among the next `width` candidates. With all rows as candidates that
    is PAM's steepest descent; with a few it is FasterPAM's eager one.
    """
    xp, n_rows = backend.xp, data.n_rows
    n_runs, n_clusters = medoids.shape

    def distances_from(rows: Array) -> Array:
        return data.to_rows(backend, rows).mT

    def try_candidates(state: _State) -> _State:
        start = backend.scalars.minimum(state.next_row, n_rows - width)
        stop = start + width
        n_tried = state.n_tried + (stop - state.next_row)
        best = best_swap(backend, data, start, state.medoids.assigned, width=width, n_clusters=n_clusters)
        swapped = backend.when_ahead(
            lambda: xp.min(best.change) < 0,
            lambda medoids: backend.make_swap(medoids, best, distances_from(best.row), n_tried),
            state.medoids,
        )
        return _State(swapped, stop % n_rows, n_tried)

    def some_untried(state: _State) -> Array:
        n_idle = state.n_tried - state.medoids.last_swap
        report(backend, "Rows tried since the last swap", lambda: xp.minimum(n_idle, n_rows), n_rows)
        return n_idle < n_rows

    table = backend.contiguous(distances_from(xp.reshape(medoids, (-1,))))
    assigned = nearest_medoids(backend, table, n_runs)
    cost = xp.sum(assigned.first, axis=1, dtype=backend.wide)
    rows = backend.contiguous(xp.astype(medoids, backend.index, copy=True))  # Swaps may overwrite them.
    first = Medoids(rows, table, assigned, cost, last_swap=backend.full((), 0, backend.index))
    # Past the end, steps only try the same candidates again.
    last = backend.loop_ahead(some_untried, try_candidates, _State(first, 0, 0)).medoids
    return last.rows, last.cost
