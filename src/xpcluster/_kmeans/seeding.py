"""Starting centers for a batch of r runs, from a table of uniform draws."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xpcluster._primitives import Backend, staged
from xpcluster._progress import report
from xpcluster._typing import Array

_SAMPLING_BLOCK = 1024


class Seeding(NamedTuple):
    """``start(backend, x, weights, draws, n_clusters=k)``, and the shape of one run's draws for (n, k)."""

    start: Callable[..., Array]
    draws: Callable[[int, int], tuple[int, ...]]


def first_best(backend: Backend, costs: Array, like: Array) -> Array:
    """The first of the lowest costs along the last axis. Rounding, which varies by backend, has no say."""
    xp = backend.xp
    tied = costs <= xp.min(costs, axis=-1, keepdims=True) * (1 + 16 * float(xp.finfo(like.dtype).eps))
    return xp.argmax(xp.astype(tied, xp.int8), axis=-1)


def pick_rows(backend: Backend, x: Array, rows: Array) -> Array:
    """For each run its own `rows`: (1 or r, n, d) and (r, t) -> (r, t, d)."""
    xp = backend.xp
    flat = rows + backend.arange(x.shape[0])[:, None] * x.shape[1]
    picked = xp.take(xp.reshape(x, (-1, x.shape[2])), xp.reshape(flat, (-1,)), axis=0)
    return xp.reshape(picked, (*rows.shape, x.shape[2]))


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


@staged
def _random_rows(
    backend: Backend, x: Array, weights: Array | None, draws: Array, *, n_clusters: int
) -> Array:
    """Distinct rows, in proportion to their weights: the first to arrive in an exponential race."""
    xp = backend.xp
    arrivals = draws if weights is None else xp.where(weights > 0, -xp.log1p(-draws) / weights, xp.inf)
    return pick_rows(backend, x, backend.lowest(arrivals, n_clusters))


@staged
def _random_partition(
    backend: Backend, x: Array, weights: Array | None, draws: Array, *, n_clusters: int
) -> Array:
    """The means of random groups. A group left empty starts at the first row."""
    xp = backend.xp
    labels = xp.minimum(xp.astype(draws * n_clusters, backend.index), n_clusters - 1)
    origin = xp.broadcast_to(x[:, :1, :], (draws.shape[0], n_clusters, x.shape[2]))
    sums = backend.moments(x, weights, origin, labels)
    return xp.astype(origin + sums.offset / xp.where(sums.weight > 0, sums.weight, 1.0)[..., None], x.dtype)


SEEDINGS = {
    "k-means++": Seeding(_greedy_plus_plus, lambda n, k: (k, n_trials(k), 2)),
    "random": Seeding(_random_rows, lambda n, k: (n,)),
    "random-partition": Seeding(_random_partition, lambda n, k: (n,)),
}
