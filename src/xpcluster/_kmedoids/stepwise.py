"""Other starts, and searches of one step at a time, as the estimator's parameters can name them.

Distances stay on their device. Medoids are row numbers on the host, and each keeps its place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpcluster._data.given_distances import stored_if_faster
from xpcluster._data.observations import Observations
from xpcluster._kmeans.seeding import n_trials
from xpcluster._kmedoids.fit import swap_width
from xpcluster._kmedoids.swaps import best_swap, build
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Rows
from xpcluster._primitives.records import NearestMedoids
from xpcluster._system.typing import Array


class Search:
    """The distances between some rows, held or computed in blocks as `kmedoids` would."""

    def __init__(self, backend: Backend, data: Observations) -> None:
        self.backend, self.n_rows = backend, data.n_rows
        self.prepared, self.unit = data.prepared(backend)
        self.stored = stored_if_faster(backend, self.prepared)

    def assign(self, medoids: np.ndarray) -> tuple[Array, float]:
        """The nearest medoid of each row, and the total distance in the units of the input."""
        assigned = self._nearest_medoids(medoids)
        cost = self.prepared.in_input_units(self._cost(assigned), self.unit)
        return assigned.nearest[0, :], float(cost)

    def random_start(self, count: int, state: np.random.RandomState) -> np.ndarray:
        return state.choice(self.n_rows, count, replace=False)

    def central_start(self, count: int, state: np.random.RandomState) -> np.ndarray:
        """The rows with the lowest total distance to all others (Park and Jun, 2009)."""
        totals = _totals(self.backend, self.stored)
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
        medoids = build(self.backend, self.stored, n_clusters=count)
        return self.backend.to_host(medoids)[0]

    def recenter(self, medoids: np.ndarray) -> np.ndarray:
        """Move each medoid to the most central row of its cluster. On a tie it stays."""
        backend, moved = self.backend, medoids.copy()
        labels = backend.to_host(self._nearest_medoids(medoids).nearest)[0]
        for place in np.flatnonzero(labels[medoids] == np.arange(len(medoids))):
            members = np.flatnonzero(labels == place)
            size = len(members)
            # A compiler gets few shapes, as each one costs it dearly.
            padded = size if backend.dynamic_shapes else max(1 << (size - 1).bit_length(), 64)
            rows = backend.asarray(np.resize(members, padded), backend.index)
            counted = backend.asarray(np.arange(padded) < size, self.stored.dtype)
            totals = backend.to_host(_totals_among(backend, self.stored, rows, counted))[:size]
            if totals.min() < totals[np.searchsorted(members, medoids[place])]:
                moved[place] = members[totals.argmin()]
        return moved

    def swap_once(self, medoids: np.ndarray) -> np.ndarray:
        """Make the swap of a medoid with another row that lowers the cost most, if any does."""
        assigned, moved = self._nearest_medoids(medoids), medoids.copy()
        backend, count = self.backend, len(medoids)
        width = swap_width(backend, self.stored, steepest=True, n_clusters=count)
        options: dict[str, Any] = {"width": width, "n_clusters": count}
        starts = (min(start, self.n_rows - width) for start in range(0, self.n_rows, width))
        found = (_best_swap(backend, self.stored, start, assigned, **options) for start in starts)
        _, row, place = min(found, key=lambda swap: float(swap[0][0]))
        moved[int(place[0])] = int(row[0])
        return moved if self._cost(self._nearest_medoids(moved)) < self._cost(assigned) else medoids

    def _table(self, medoids: np.ndarray) -> Array:
        columns = self.backend.asarray(medoids, self.backend.index)
        return self.stored.to_rows(self.backend, columns)

    def _nearest_medoids(self, medoids: np.ndarray) -> NearestMedoids:
        columns = self.backend.asarray(medoids, self.backend.index)
        return _nearest_among(self.backend, self.stored, columns)

    def _cost(self, assigned: NearestMedoids) -> Array:
        return self.backend.xp.sum(assigned.first, dtype=self.backend.wide)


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
def _nearest_among(backend: Backend, data: Observations, medoids: Array) -> NearestMedoids:
    table = data.to_rows(backend, medoids)
    return NearestMedoids(*(part[None, :] for part in backend.two_smallest(table)))


@staged
def _totals(backend: Backend, data: Observations) -> Array:
    """The total distance from each row to all others."""

    def block(part: Rows) -> tuple[Array]:
        return (backend.xp.sum(data.to_block(backend, part), axis=0, dtype=backend.wide),)

    return backend.map_rows(block, data.n_rows, 2 * data.n_rows, 64)[0]


@staged
def _totals_among(backend: Backend, data: Observations, rows: Array, counted: Array) -> Array:
    """The total distance from each of `rows` to the `counted` ones."""

    def block(part: Rows) -> tuple[Array]:
        return (backend.xp.sum(data.among(backend, rows[part], rows) * counted, axis=1, dtype=backend.wide),)

    return backend.map_rows(block, rows.shape[0], 2 * rows.shape[0], 64)[0]


_best_swap = staged(best_swap)
