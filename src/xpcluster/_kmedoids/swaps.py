"""PAM's greedy start and its swaps, for a batch of r runs, over a matrix or over streamed distances."""

from typing import NamedTuple

from xpcluster._metrics import Metric
from xpcluster._precomputed import distances_to
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.centers import first_best
from xpcluster._primitives.control import Rows
from xpcluster._primitives.records import Served
from xpcluster._progress import report
from xpcluster._typing import Array


class _State(NamedTuple):
    medoids: Array
    """(r, k) rows."""
    table: Array
    """(r * k, n) the distances from each medoid."""
    served: Served
    cost: Array
    start: Array
    """The first of the next candidates."""
    n_idle: Array
    """Candidates tried since the last swap."""


@staged
def build(backend: Backend, x: Array, *, n_rows: int, n_clusters: int, metric: Metric | None) -> Array:
    """PAM's start: add the row that lowers the cost most, `n_clusters` times. Returns (1, k) rows."""
    xp, rows = backend.xp, backend.arange(n_rows)

    def add_medoid(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, medoids, taken, nearest = state

        def costs(part: Rows) -> tuple[Array]:
            block = (
                x[part, ...].mT
                if metric is None and x.ndim == 2
                else distances_to(backend, x, rows[part], n_rows, metric)
            )
            return (xp.sum(xp.minimum(block, nearest), axis=0, dtype=backend.wide),)

        totals = xp.where(taken, xp.inf, xp.maximum(backend.map_rows(costs, n_rows, 3 * n_rows, 64)[0], 0.0))
        best = n_rows - 1 - first_best(backend, xp.flip(totals), totals)[None]  # The last of a tie, as in R.
        nearest = xp.minimum(nearest, distances_to(backend, x, best, n_rows, metric))
        return count + 1, backend.put(medoids, count, best), taken | (rows == best), nearest

    start = (
        backend.arange(1),
        backend.arange(n_clusters),
        rows < 0,
        backend.full((n_rows, 1), xp.inf, x.dtype),
    )
    return backend.loop(lambda state: state[0][0] < n_clusters, add_medoid, start)[1][None, :]


def _serve(backend: Backend, table: Array, n_runs: int) -> Served:
    """From the (r * k, n) distances of the medoids."""
    xp = backend.xp
    table = xp.reshape(table, (n_runs, -1, table.shape[1]))
    nearest = xp.argmin(table, axis=1)
    others = xp.where(backend.arange(table.shape[1])[:, None] == nearest[:, None, :], xp.inf, table)
    return Served(nearest, xp.min(table, axis=1), xp.min(others, axis=1))


def best_swap(
    backend: Backend,
    x: Array,
    start: Array,
    served: Served,
    *,
    width: int,
    n_clusters: int,
    metric: Metric | None,
) -> tuple[Array, Array, Array]:
    """For each run, the best swap with one of `width` rows from `start` on: its change, row and place."""
    xp, (n_runs, n_rows) = backend.xp, served.first.shape
    if metric is None and x.ndim == 2:
        changes = backend.swap_costs(x, start, width, served, n_clusters)
    else:
        block = distances_to(backend, x, start + backend.arange(width), n_rows, metric)
        changes = backend.swap_costs(block, start * 0, width, served, n_clusters)
    changes = xp.reshape(changes.mT, (n_runs, -1))
    best = xp.argmin(changes, axis=1)
    return changes[backend.arange(n_runs), best], start + best // n_clusters, best % n_clusters


@staged
def swap(
    backend: Backend, x: Array, medoids: Array, *, n_rows: int, width: int, metric: Metric | None
) -> tuple[Array, Array]:
    """Swap until no single swap helps. Returns the (r, k) medoids and the wide (r,) costs.

    Each step makes the best swap among the next `width` candidates. With all rows as candidates that
    is PAM's steepest descent; with a few it is FasterPAM's eager one.
    """
    xp, (n_runs, n_clusters) = backend.xp, medoids.shape
    runs = backend.arange(n_runs)
    # The cost is a function of the medoids and must fall by more than its rounding, so swaps end.
    worthwhile = 1 - 4 * float(xp.finfo(x.dtype).eps)

    def from_rows(rows: Array) -> Array:
        return distances_to(backend, x, xp.reshape(rows, (-1,)), n_rows, metric).mT

    def try_candidates(state: _State) -> _State:
        report(backend, "Rows tried since the last swap", lambda: state.n_idle, n_rows)
        start, served = xp.minimum(state.start, n_rows - width), state.served
        change, row, place = best_swap(
            backend, x, start, served, width=width, n_clusters=n_clusters, metric=metric
        )
        after = xp.where(start + width < n_rows, start + width, 0)
        state = state._replace(start=after, n_idle=state.n_idle + (start + width - state.start))

        def check_and_swap(state: _State) -> _State:
            to_new = from_rows(row)
            without = xp.where(served.nearest == place[:, None], served.second, served.first)
            cost = xp.sum(xp.minimum(to_new, without), axis=1, dtype=backend.wide)
            better = cost < state.cost * worthwhile
            slots = runs * n_clusters + place
            to_old = xp.take(state.table, slots, axis=0)
            table = backend.put(state.table, slots, xp.where(better[:, None], to_new, to_old))

            def serve_again(rows: Array, by_row: Served) -> Served:
                fresh = _serve(backend, xp.take(table, rows, axis=1), n_runs)
                return Served(
                    *(backend.put_columns(old, rows, new.mT) for old, new in zip(by_row, fresh, strict=True))
                )

            affected = xp.any(better[:, None] & (xp.minimum(to_new, to_old) <= served.second), axis=0)
            chosen = better[:, None] & (backend.arange(n_clusters) == place[:, None])
            return state._replace(
                medoids=xp.where(chosen, row[:, None], state.medoids),
                table=table,
                served=backend.for_rows(affected, serve_again, served, 3 * n_runs * n_clusters),
                cost=xp.where(better, cost, state.cost),
                n_idle=xp.where(xp.any(better), 0, state.n_idle),
            )

        return backend.when(xp.min(change) < 0, check_and_swap, state)

    table = xp.reshape(xp.reshape(from_rows(medoids), (-1,)), (-1, n_rows))
    served, zero = _serve(backend, table, n_runs), backend.full((), 0, backend.index)
    state = _State(medoids, table, served, xp.sum(served.first, axis=1, dtype=backend.wide), zero, zero)
    state = backend.loop(lambda state: state.n_idle < n_rows, try_candidates, state)
    return state.medoids, state.cost
