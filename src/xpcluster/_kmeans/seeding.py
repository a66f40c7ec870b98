"""Starting centers for a batch of r runs, from a table of uniform draws."""

import math
from collections.abc import Callable
from typing import Any

from xpcluster._kmeans import passes
from xpcluster._kmeans.passes import pick_rows
from xpcluster._parts import Parts, first_row, per_row
from xpcluster._primitives import Backend, staged
from xpcluster._progress import report
from xpcluster._typing import Array

_SAMPLING_BLOCK = 1024
_ROUNDS = 4


# Called as (backend, x, weights, seed, numbers of the runs, k), for (r, k, d) centers.
Seeding = Callable[[Backend, Array, Array | None, Any, range, int], Array]


def first_best(backend: Backend, costs: Array, like: Array) -> Array:
    """The first of the lowest costs along the last axis. Rounding, which varies by backend, has no say."""
    xp = backend.xp
    tied = costs <= xp.min(costs, axis=-1, keepdims=True) * (1 + 16 * float(xp.finfo(like.dtype).eps))
    return xp.argmax(xp.astype(tied, xp.int8), axis=-1)


def _block_sums(backend: Backend, mass: Array) -> Array:
    xp, n_rows = backend.xp, mass.shape[-1]
    whole = n_rows - n_rows % _SAMPLING_BLOCK
    parts = [xp.reshape(mass[..., :whole], (*mass.shape[:-1], -1, _SAMPLING_BLOCK))] if whole else []
    parts += [mass[..., None, whole:]] if whole < n_rows else []
    return xp.astype(xp.concat([xp.sum(part, axis=-1) for part in parts], axis=-1), backend.wide)


def _invert(backend: Backend, mass: Array, draws: Array) -> Array:
    """Where the running sum along the last axis passes a share `draws` of its total."""
    xp = backend.xp
    running = xp.cumulative_sum(xp.astype(mass, backend.wide, copy=False), axis=-1)
    total = running[..., -1:]
    return xp.sum(
        xp.astype((running <= draws[..., None] * total) & (running < total), backend.index), axis=-1
    )


def _sample(backend: Backend, mass: Array, block_sums: Array, draws: Array) -> Array:
    """Rows in proportion to the (r, n) `mass`: a block, then a row of it, so no running sum is long."""
    xp, n_rows = backend.xp, mass.shape[1]
    if n_rows <= _SAMPLING_BLOCK:
        return _invert(backend, mass[:, None, :], draws[..., 1])
    starts = _invert(backend, block_sums[:, None, :], draws[..., 0]) * _SAMPLING_BLOCK
    rows = starts[..., None] + backend.arange(_SAMPLING_BLOCK)
    inside = mass[backend.arange(mass.shape[0])[:, None, None], xp.minimum(rows, n_rows - 1)]
    return starts + _invert(backend, xp.where(rows < n_rows, inside, 0.0), draws[..., 1])


def n_trials(n_clusters: int) -> int:
    return 2 + int(math.log(n_clusters))


@staged
def _greedy_plus_plus(
    backend: Backend, x: Array, weights: Array | None, draws: Array, *, n_clusters: int
) -> Array:
    """Each center is the best of a few rows drawn by squared distance (Arthur and Vassilvitskii, 2007)."""
    xp, n_runs, n_rows = backend.xp, draws.shape[0], x.shape[1]
    runs = backend.arange(n_runs)

    def best_of(trials: Array, caps: Array) -> tuple[Array, Array, Array]:
        masses = backend.capped_squares(x, weights, pick_rows(backend, x, trials), caps)
        block_sums = _block_sums(backend, masses)
        best = first_best(backend, xp.sum(block_sums, axis=-1), x)
        mass, block_sums = (pick_rows(backend, part, best[:, None])[:, 0, :] for part in (masses, block_sums))
        return trials[runs, best], mass, block_sums

    def add_center(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, chosen, mass, block_sums = state
        report(backend, "Seeding", lambda: count[0], n_clusters)
        rows, mass, block_sums = best_of(
            _sample(backend, mass, block_sums, xp.take(draws, count, axis=1)[:, 0, ...]), mass
        )
        return count + 1, backend.put(chosen, count, rows[None, :]), mass, block_sums

    even = xp.broadcast_to(backend.full(n_rows, 1, x.dtype) if weights is None else weights, (n_runs, n_rows))
    first = _sample(backend, even, _block_sums(backend, even), draws[:, 0, :1, :])
    rows, mass, block_sums = best_of(first, backend.full((n_runs, n_rows), xp.inf, x.dtype))
    start = (backend.arange(1) + 1, xp.tile(rows, (n_clusters, 1)), mass, block_sums)
    chosen = backend.loop(lambda state: state[0][0] < n_clusters, add_center, start)[1]
    return pick_rows(backend, x, chosen.mT)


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
    backend: Backend, x: Parts, weights: Array | None, seed: int, n_clusters: int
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
    if isinstance(x, Parts):  # One pass for each center would be too many.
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
