"""Other starts, and searches of one step at a time, as the estimator's parameters can name them.

Distances stay on their device. Medoids are row numbers on the host, and each keeps its place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpcluster._kmeans.seeding import n_trials
from xpcluster._kmedoids.fit import held_if_faster, swap_width
from xpcluster._kmedoids.swaps import best_swap, build
from xpcluster._metrics import Metric
from xpcluster._precomputed import Source, distances_to, in_input_units, working_input
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Rows
from xpcluster._primitives.records import Served
from xpcluster._typing import Array


class Search:
    """The distances between some rows, held or computed in blocks as `kmedoids` would."""

    def __init__(self, backend: Backend, source: Source) -> None:
        self.backend, self.source, self.n_rows = backend, source, source.n_rows
        x, self.unit = working_input(backend, source)
        self.x, self.metric = held_if_faster(backend, x, source)

    def assign(self, medoids: np.ndarray) -> tuple[Array, float]:
        """The nearest medoid of each row, and the total distance in the units of the input."""
        served = self._serve(medoids)
        cost = in_input_units(self._cost(served), self.unit, self.source.metric)
        return served.nearest[0, :], float(cost)

    def random_start(self, count: int, state: np.random.RandomState) -> np.ndarray:
        return state.choice(self.n_rows, count, replace=False)

    def central_start(self, count: int, state: np.random.RandomState) -> np.ndarray:
        """The rows with the lowest total distance to all others (Park and Jun, 2009)."""
        everyone = self.backend.arange(self.n_rows)
        totals = _totals(self.backend, self.x, everyone, None, metric=self.metric)
        return np.argpartition(self.backend.to_host(totals), count - 1)[:count]

    def spread_start(self, count: int, state: np.random.RandomState) -> np.ndarray:
        """Greedy k-means++ on these distances."""
        medoids, nearest = np.empty(count, int), np.full((self.n_rows, 1), np.inf)
        trials = np.array([state.randint(self.n_rows)])
        for place in range(count):
            if place:
                running = np.cumsum(nearest)
                trials = np.searchsorted(running, state.random_sample(n_trials(count)) * running[-1])
            squares = self.backend.to_host(self._table(trials)).astype(float) ** 2
            squares = np.minimum(squares, nearest)
            best = np.argmin(squares.sum(axis=0))
            medoids[place], nearest = trials[best], squares[:, best, None]
        return medoids

    def greedy_start(self, count: int, state: np.random.RandomState) -> np.ndarray:
        medoids = build(self.backend, self.x, n_rows=self.n_rows, n_clusters=count, metric=self.metric)
        return self.backend.to_host(medoids)[0]

    def recenter(self, medoids: np.ndarray) -> np.ndarray:
        """Move each medoid to the most central row of its cluster. On a tie it stays."""
        backend, moved = self.backend, medoids.copy()
        labels = backend.to_host(self._serve(medoids).nearest)[0]
        for place in np.flatnonzero(labels[medoids] == np.arange(len(medoids))):
            members = np.flatnonzero(labels == place)
            size = len(members)
            # A compiler gets few shapes, as each one costs it dearly.
            padded = size if backend.dynamic_shapes else max(1 << (size - 1).bit_length(), 64)
            rows = backend.asarray(np.resize(members, padded), backend.index)
            counted = backend.asarray(np.arange(padded) < size, self.x.dtype)
            totals = backend.to_host(_totals(backend, self.x, rows, counted, metric=self.metric))[:size]
            if totals.min() < totals[np.searchsorted(members, medoids[place])]:
                moved[place] = members[totals.argmin()]
        return moved

    def swap_once(self, medoids: np.ndarray) -> np.ndarray:
        """Make the swap of a medoid with another row that lowers the cost most, if any does."""
        served, moved = self._serve(medoids), medoids.copy()
        backend, count = self.backend, len(medoids)
        width = swap_width(backend, self.n_rows, self.metric, steepest=True, n_clusters=count)
        options: dict[str, Any] = {"width": width, "n_clusters": count, "metric": self.metric}
        starts = (min(start, self.n_rows - width) for start in range(0, self.n_rows, width))
        found = (_best_swap(backend, self.x, start, served, **options) for start in starts)
        _, row, place = min(found, key=lambda swap: float(swap[0][0]))
        moved[int(place[0])] = int(row[0])
        return moved if self._cost(self._serve(moved)) < self._cost(served) else medoids

    def _table(self, medoids: np.ndarray) -> Array:
        columns = self.backend.asarray(medoids, self.backend.index)
        return distances_to(self.backend, self.x, columns, self.n_rows, self.metric)

    def _serve(self, medoids: np.ndarray) -> Served:
        columns = self.backend.asarray(medoids, self.backend.index)
        return _served_by(self.backend, self.x, columns, metric=self.metric)

    def _cost(self, served: Served) -> Array:
        return self.backend.xp.sum(served.first, dtype=self.backend.wide)


STARTS: dict[str, Callable[[Search, int, np.random.RandomState], np.ndarray]] = {
    "random": Search.random_start,
    "heuristic": Search.central_start,
    "k-medoids++": Search.spread_start,
    "build": Search.greedy_start,
}
STEPS: dict[str, Callable[[Search, np.ndarray], np.ndarray]] = {
    "alternate": Search.recenter,
    "pam": Search.swap_once,
}


@staged
def _served_by(backend: Backend, x: Array, medoids: Array, *, metric: Metric | None) -> Served:
    table = distances_to(backend, x, medoids, x.shape[0], metric)
    return Served(*(part[None, :] for part in backend.two_smallest(table)))


@staged
def _totals(
    backend: Backend, x: Array, rows: Array, counted: Array | None, *, metric: Metric | None
) -> Array:
    """The total distance from each of `rows` to the `counted` ones. None stands for all the rows of `x`."""
    xp = backend.xp
    points = x if metric is None or counted is None else xp.take(x, rows, axis=0)

    def block(part: Rows) -> tuple[Array]:
        if metric is not None:
            distances = backend.distance_block(points[part, ...], points, metric.kernel)
        else:
            distances = x[part, ...] if counted is None else x[rows[part][:, None], rows[None, :]]
        return (xp.sum(distances if counted is None else distances * counted, axis=1, dtype=backend.wide),)

    return backend.map_rows(block, rows.shape[0], 2 * rows.shape[0], 64)[0]


_best_swap = staged(best_swap)
