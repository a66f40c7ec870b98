"""The two halves of a swap in k-medoids, for a batch of r runs: find the best, and make it."""

from typing import NamedTuple

from xpcluster._primitives.control import Control, Count
from xpcluster._primitives.matrices import Matrices
from xpcluster._primitives.records import NearestMedoids
from xpcluster._system.typing import Array


class Medoids(NamedTuple):
    """The k medoids of each run, and the nearest of them to each of the n rows."""

    rows: Array
    """(r, k) row numbers."""
    table: Array
    """(r * k, n) the distances from each medoid."""
    assigned: NearestMedoids
    cost: Array
    """(r,) the wide sum of `assigned.first`."""
    last_swap: Array
    """0-d: the time of the latest swap in any run."""


class Swap(NamedTuple):
    """For each run: the wide change in cost if `row` took the `place` of a medoid."""

    change: Array
    row: Array
    place: Array


def nearest_medoids(backend: Control, table: Array, n_runs: int) -> NearestMedoids:
    """From the (r * k, n) distances of the medoids."""
    xp = backend.xp
    table = xp.reshape(table, (n_runs, -1, table.shape[1]))
    nearest = xp.argmin(table, axis=1)
    others = xp.where(backend.arange(table.shape[1])[:, None] == nearest[:, None, :], xp.inf, table)
    return NearestMedoids(nearest, xp.min(table, axis=1), xp.min(others, axis=1))


def required_cost_ratio(backend: Control, like: Array) -> float:
    """The share of its cost that a swap must get below. A fall within rounding could go on for ever."""
    return 1 - 4 * float(backend.xp.finfo(like.dtype).eps)


class Swaps(Matrices):
    """Each portable version is the specification of its overrides."""

    def best_swap(
        self,
        matrix: Array,
        start: Count,
        width: int,
        assigned: NearestMedoids,
        n_medoids: int,
        first_row: Count = 0,
    ) -> Swap:
        """The lowest of the `swap_costs` of `width` rows from `start` on. The first column is `first_row`'s.

        A tie goes to the lowest row, and then to the lowest place.
        """
        xp, n_runs = self.xp, assigned.first.shape[0]
        changes = self.swap_costs(matrix, start - first_row, width, assigned, n_medoids)
        changes = xp.reshape(changes.mT, (n_runs, -1))
        best = xp.argmin(changes, axis=1)
        return Swap(changes[self.arange(n_runs), best], start + best // n_medoids, best % n_medoids)

    def make_swap(self, medoids: Medoids, swap: Swap, to_new: Array, time: Count) -> Medoids:
        """Make the `swap` in each run where it promises a gain and gives one. `medoids` is used up.

        `to_new` has the (r, n) distances from the rows of the swap.
        """
        xp, assigned, (n_runs, n_medoids) = self.xp, medoids.assigned, medoids.rows.shape
        without = xp.where(assigned.nearest == swap.place[:, None], assigned.second, assigned.first)
        cost = xp.sum(xp.minimum(to_new, without), axis=1, dtype=self.wide)
        better = (swap.change < 0) & (cost < medoids.cost * required_cost_ratio(self, to_new))
        slots = self.arange(n_runs) * n_medoids + swap.place
        to_old = xp.take(medoids.table, slots, axis=0)
        table = self.put(medoids.table, slots, xp.where(better[:, None], to_new, to_old))

        def reassign(rows: Array, by_row: NearestMedoids) -> NearestMedoids:
            fresh = nearest_medoids(self, xp.take(table, rows, axis=1), n_runs)
            return NearestMedoids(
                *(self.put_columns(old, rows, new.mT) for old, new in zip(by_row, fresh, strict=True))
            )

        affected = xp.any(better[:, None] & (xp.minimum(to_new, to_old) <= assigned.second), axis=0)
        chosen = better[:, None] & (self.arange(n_medoids) == swap.place[:, None])
        return Medoids(
            rows=xp.where(chosen, swap.row[:, None], medoids.rows),
            table=table,
            assigned=self.for_rows(affected, reassign, assigned, 3 * n_runs * n_medoids),
            cost=xp.where(better, cost, medoids.cost),
            last_swap=xp.where(xp.any(better), time, medoids.last_swap),
        )
