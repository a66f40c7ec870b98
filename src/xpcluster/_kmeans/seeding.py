"""Starting centers for a batch of r runs, from a table of uniform draws."""

import math
from collections.abc import Callable
from typing import Any

from xpcluster._data import passes
from xpcluster._data.parts import first_row, per_row, storage_of
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.centers import Trial, pick_rows, sum_blocks
from xpcluster._runtime.progress import report
from xpcluster._system.typing import Array

_ROUNDS = 4


# Called as (backend, x, weights, seed, numbers of the runs, k), for (r, k, d) centers.
Seeding = Callable[[Backend, Array, Array | None, Any, range, int], Array]


def n_trials(n_clusters: int) -> int:
    return 2 + int(math.log(n_clusters))


@staged
def _greedy_plus_plus(
    backend: Backend, x: Array, weights: Array | None, draws: Array, *, n_clusters: int
) -> Array:
    """Each center is the best of a few rows drawn by squared distance (Arthur and Vassilvitskii, 2007)."""
    xp, n_runs, n_rows = backend.xp, draws.shape[0], x.shape[1]
    even = xp.broadcast_to(backend.full(n_rows, 1, x.dtype) if weights is None else weights, (n_runs, n_rows))
    rows = backend.sample_rows(even, sum_blocks(backend, even), draws[:, 0, :1, :])
    first = backend.best_trial(x, weights, rows, backend.full((n_runs, n_rows), xp.inf, x.dtype))
    if n_clusters == 1:
        return pick_rows(backend, x, rows)
    later_draws = backend.contiguous(draws[:, 1:, ...])

    def add_center(number: Array, state: tuple[Array, Trial]) -> tuple[Array, Trial]:
        chosen, (_, mass, block_sums, memory) = state
        report(backend, "Seeding", lambda: number[0] + 1, n_clusters)
        trials = backend.sample_rows(mass, block_sums, xp.take(later_draws, number, axis=1)[:, 0, ...])
        best = backend.best_trial(x, weights, trials, mass, memory)
        return backend.put(chosen, number, best.rows[None, :]), best

    start = (backend.full((n_clusters - 1, n_runs), 0, backend.index), first)
    later = backend.repeat(n_clusters - 1, add_center, start)[0]
    return pick_rows(backend, x, xp.concat([rows, later.mT], axis=1))


@per_row
def _row_draws(backend: Backend, x: Array, start: int, *, seed: Any, numbers: range, n_rows: int) -> Array:
    """An (r, n) table of draws, of which a part takes its own columns."""
    if x.shape[1] == n_rows:
        return backend.uniform(seed, numbers, (n_rows,))
    firsts = (number * n_rows + start for number in numbers)
    return backend.xp.stack([backend.uniform(seed, range(first, first + x.shape[1]), ()) for first in firsts])


@per_row
def _arrivals(backend: Backend, draws: Array, mass: Array | None) -> Array:
    """Times in an exponential race, whose first rows are a sample in proportion to their `mass`."""
    xp = backend.xp
    return draws if mass is None else xp.where(mass > 0, -xp.log1p(-draws) / mass, xp.inf)


@staged
def _race(backend: Backend, x: Array, draws: Array, mass: Array | None, *, count: int) -> tuple[Array, Array]:
    return passes.lowest_rows(backend, x, _arrivals(backend, draws, mass), count=count)


def _draws(backend: Backend, x: Array, seed: Any, numbers: range) -> Array:
    return _row_draws(backend, x, first_row(x), seed=seed, numbers=numbers, n_rows=x.shape[1])


@per_row
def _mass(backend: Backend, squares: Array, weights: Array | None) -> Array:
    return squares if weights is None else squares * weights


def _candidates(
    backend: Backend, x: Array, weights: Array | None, seed: int, n_clusters: int
) -> tuple[Array, Array]:
    """A few weighted rows that stand for all, from a few passes: k-means|| (Bahmani et al., 2012)."""
    xp, seed = backend.xp, backend.fork(seed)
    rows = _race(backend, x, _draws(backend, x, seed, range(1)), weights, count=1)[1]
    for number in range(1, _ROUNDS + 1):
        report(backend, "Seeding", number.__int__, _ROUNDS + 1)
        squares = passes.own_squares(backend, x, None, rows, passes.assign(backend, x, rows).labels)
        draws = _draws(backend, x, seed, range(number, number + 1))
        times, drawn = _race(backend, x, draws, _mass(backend, squares, weights), count=2 * n_clusters + 8)
        rows = xp.concat([rows, drawn[xp.isfinite(times)][None, ...]], axis=1)
    return rows, passes.moments(backend, x, weights, rows, passes.assign(backend, x, rows).labels).weight[
        0, :
    ]


def plus_plus(
    backend: Backend, x: Array, weights: Array | None, seed: Any, numbers: range, n_clusters: int
) -> Array:
    if not storage_of(x).at_hand:  # One pass for each center would be too many.
        x, weights = _candidates(backend, x, weights, seed, n_clusters)
        weights = weights / backend.xp.max(weights)
    draws = backend.uniform(seed, numbers, (n_clusters, n_trials(n_clusters), 2))
    return _greedy_plus_plus(backend, x, weights, draws, n_clusters=n_clusters)


def _random_rows(
    backend: Backend, x: Array, weights: Array | None, seed: Any, numbers: range, n_clusters: int
) -> Array:
    return _race(backend, x, _draws(backend, x, seed, numbers), weights, count=n_clusters)[1]


@per_row
def _random_labels(backend: Backend, draws: Array, n_clusters: int) -> Array:
    return backend.xp.minimum(backend.xp.astype(draws * n_clusters, backend.index), n_clusters - 1)


@staged
def _random_means(
    backend: Backend, x: Array, weights: Array | None, draws: Array, *, n_clusters: int
) -> Array:
    """The means of random groups. A group left empty starts at a random row."""
    xp, row = backend.xp, _race(backend, x, draws, weights, count=1)[1]
    origin = xp.broadcast_to(row, (row.shape[0], n_clusters, x.shape[2]))
    sums = passes.moments(backend, x, weights, origin, _random_labels(backend, draws, n_clusters))
    return xp.astype(origin + sums.offset / xp.where(sums.weight > 0, sums.weight, 1.0)[..., None], x.dtype)


def _random_partition(
    backend: Backend, x: Array, weights: Array | None, seed: Any, numbers: range, n_clusters: int
) -> Array:
    return _random_means(backend, x, weights, _draws(backend, x, seed, numbers), n_clusters=n_clusters)


SEEDINGS: dict[str, Seeding] = {
    "k-means++": plus_plus,
    "random": _random_rows,
    "random-partition": _random_partition,
}
