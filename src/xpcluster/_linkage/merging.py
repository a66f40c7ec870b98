"""The rounds and steps drivers. They share one state, so either can take over from the other."""

from typing import NamedTuple

from xpcluster._linkage.methods import Method
from xpcluster._linkage.stores import Edges, Store
from xpcluster._primitives import Backend
from xpcluster._primitives.records import Neighbours, Pairs
from xpcluster._progress import report
from xpcluster._typing import Array

# Rounds go on while they search at most this many rows for each merge. Steps then merge this share
# of the clusters before rounds are tried again, which keeps the total quadratic.
_SEARCHES_PER_MERGE = 24
_STEP_SHARE = 8
_FEWEST_SLOTS = 128


class Forest(NamedTuple):
    """Clusters in slots. A merge keeps the lower slot; the other then holds the record of that merge."""

    store: Store
    near: Neighbours
    """For a dead slot, the slot it joined."""
    sizes: Array
    groups: Array
    """The slot's own number while it lives, then -1."""
    height: Array
    """Of the slot's last merge."""
    time: Array
    """When the slot died."""
    clock: Array
    n_live: Array


class _Driver(NamedTuple):
    backend: Backend
    method: Method
    n_rows: int

    def search_stale(self, forest: Forest) -> Neighbours:
        backend = self.backend

        def search(rows: Array, near: Neighbours) -> Neighbours:
            return backend.set_neighbours(near, rows, *forest.store.nearest(backend, rows, forest.groups))

        return backend.for_rows(forest.near.stale, search, forest.near, 8)

    def merge(self, forest: Forest, merges: Pairs) -> Forest:
        """Merge the pairs and record it. The neighbours of the other clusters are left to the caller."""
        backend, (store, near, sizes, groups, height, time, clock, n_live) = self.backend, forest
        xp, put, (keep, gone, heights) = backend.xp, backend.put, merges
        store = store.merge(backend, merges, sizes, self.method)
        if self.method.rising:  # Rounding must not put a parent below its child.
            heights = xp.maximum(heights, xp.maximum(height[keep], height[gone]))
            height = put(height, keep, heights)
        sizes = put(put(sizes, keep, sizes[keep] + sizes[gone]), gone, 0)
        near = Neighbours(
            put(near.index, gone, keep), put(near.distance, gone, xp.inf), put(near.stale, gone, False)
        )
        return Forest(
            store,
            near,
            sizes,
            put(groups, gone, -1),
            put(height, gone, heights),
            put(time, gone, clock),
            clock + 1,
            n_live,
        )

    def round(self, forest: Forest) -> Forest:
        """Merge every pair of reciprocal nearest neighbours."""
        backend, xp, near = self.backend, self.backend.xp, self.search_stale(forest)
        paired = (near.index[near.index] == forest.groups) & (near.index != forest.groups)
        leading, lost_neighbour = paired & (forest.groups < near.index), paired[near.index]

        def merge(keep: Array, forest: Forest) -> Forest:
            return self.merge(forest, Pairs(keep, forest.near.index[keep], forest.near.distance[keep]))

        forest = backend.for_rows(
            leading, merge, forest._replace(near=near), forest.store.merge_footprint(backend)
        )
        near = forest.near._replace(stale=lost_neighbour & (forest.groups >= 0))
        return forest._replace(near=near, n_live=forest.n_live - xp.count_nonzero(leading))

    def step(self, forest: Forest) -> Forest:
        """Merge the closest pair."""
        backend, xp = self.backend, self.backend.xp
        first, near = forest.store.closest(backend, forest.near, forest.groups)
        second = near.index[first]
        keep, gone = xp.minimum(first, second), xp.maximum(first, second)
        merges = Pairs(keep, gone, near.distance[first])
        store, near, sizes, groups, height, time, clock, n_live = self.merge(
            forest._replace(near=near), merges
        )
        near = backend.offer_neighbour(near, store.distances_from(backend, keep, groups), keep, gone, groups)
        return Forest(store, near, sizes, groups, height, time, clock, n_live - 1)

    def going(self, forest: Forest, n_left: Array | int) -> Array:
        report(self.backend, "Merging", lambda: self.n_rows - forest.n_live, self.n_rows - 1)
        return forest.n_live > n_left

    def steps(self, forest: Forest, n_left: Array | int) -> Forest:
        return self.backend.loop(lambda forest: self.going(forest, n_left), self.step, forest)

    def merge_until(self, forest: Forest, n_left: int) -> Forest:
        backend, xp = self.backend, self.backend.xp
        if not self.method.in_rounds:
            return self.steps(forest._replace(near=self.search_stale(forest)), n_left)

        def round_on_credit(state: tuple[Array, Forest]) -> tuple[Array, Forest]:
            credit, before = state
            after = self.round(before)
            n_merged = before.n_live - after.n_live
            credit = credit + _SEARCHES_PER_MERGE * n_merged - xp.count_nonzero(after.near.stale)
            # Scores that rounding made asymmetric can form a cycle with no reciprocal pair.
            return xp.where(n_merged > 0, xp.minimum(credit, 2 * after.n_live), -1), after

        def rounds_pay(state: tuple[Array, Forest]) -> Array:
            return (state[0] >= 0) & self.going(state[1], n_left)

        def rounds_then_steps(forest: Forest) -> Forest:
            forest = backend.loop(rounds_pay, round_on_credit, (forest.n_live, forest))[1]
            return self.steps(forest, xp.maximum(forest.n_live - forest.n_live // _STEP_SHARE - 1, n_left))

        return backend.loop(lambda forest: forest.n_live > n_left, rounds_then_steps, forest)


def _shrink(backend: Backend, forest: Forest, kept: Array) -> Forest:
    """Drop the dead slots."""
    xp, (store, near, sizes, groups, height, time, *counts) = backend.xp, forest
    renumbered = xp.cumulative_sum(xp.astype(groups >= 0, backend.index)) - 1
    near = Neighbours(renumbered[near.index[kept]], near.distance[kept], near.stale[kept])
    slots = backend.arange(kept.shape[0])
    return Forest(store.shrink(backend, kept), near, sizes[kept], slots, height[kept], time[kept], *counts)


def merge_all(backend: Backend, store: Store, sizes: Array, method: Method) -> Edges:
    """Merge clusters of these `sizes` into one. The store is used up.

    Slots of size 0, after the others, are padding. Their edges mean nothing.
    """
    xp, n_slots, live = backend.xp, sizes.shape[0], sizes > 0
    forest = Forest(
        store=store,
        near=Neighbours(backend.arange(n_slots), xp.where(live, xp.zeros_like(sizes), xp.inf), sizes > 0),
        sizes=sizes,
        groups=xp.where(live, backend.arange(n_slots), -1),
        height=xp.zeros_like(sizes),
        time=backend.full(n_slots, 0, backend.index),
        clock=backend.full((), 0, backend.index),
        n_live=xp.sum(xp.astype(live, backend.index)),
    )
    driver, rows, records = _Driver(backend, method, n_slots), backend.arange(n_slots), []

    def record(dead: Array) -> None:
        records.append(
            Edges(rows[forest.near.index[dead]], rows[dead], forest.height[dead], forest.time[dead])
        )

    while backend.dynamic_shapes and rows.shape[0] > _FEWEST_SLOTS:
        forest = driver.merge_until(forest, rows.shape[0] // 2)
        record(xp.nonzero(forest.groups < 0)[0])
        kept = xp.nonzero(forest.groups >= 0)[0]
        if kept.shape[0] > rows.shape[0] // 2:  # Clusters at distance inf merge with themselves.
            raise ValueError("The distances between clusters overflow. Rescale x, or use a wider float type.")
        forest, rows = _shrink(backend, forest, kept), rows[kept]
    forest = driver.merge_until(forest, 1)
    record(backend.arange(rows.shape[0])[1:])
    return Edges(*(xp.concat(parts) for parts in zip(*records, strict=True)))


def replay(backend: Backend, store: Store, keep: Array, gone: Array, sizes: Array, method: Method) -> Array:
    """The distance at which each of the given merges happens, in a loop that has a gradient."""

    def merge(time: Array, state: tuple[Store, Array, Array]) -> tuple[Store, Array, Array]:
        (store, sizes, heights), a, b = state, keep[time], gone[time]
        height = store.between(backend, a, b)
        store = store.merge(backend, Pairs(a, b, height), sizes, method)
        return store, backend.put(sizes, a, sizes[a] + sizes[b]), backend.put(heights, time, height)

    return backend.repeat(keep.shape[0], merge, (store, sizes, backend.xp.zeros_like(sizes[1:])))[2]
