"""The rounds and steps drivers. They share one state, so either can take over from the other."""

from typing import NamedTuple

from xpcluster._linkage.methods import Method
from xpcluster._linkage.stores import Edges, Store
from xpcluster._primitives import Backend
from xpcluster._primitives.control import Count
from xpcluster._primitives.formulas import Rule
from xpcluster._primitives.merging import MatrixOrMeans
from xpcluster._primitives.records import Ledger, Neighbours, Pairs, Points
from xpcluster._runtime.progress import report
from xpcluster._system.typing import Array

# Rounds go on while they search at most this many rows for each merge. Steps then merge this share
# of the clusters before rounds are tried again, which keeps the total quadratic.
_SEARCHES_PER_MERGE = 24
_STEP_SHARE = 8
# A backend may run this many steps with no pause for progress or Ctrl-C.
_STEPS_AT_ONCE = 256


class Forest(NamedTuple):
    store: Store
    ledger: Ledger
    n_live: Count


def merge_closest(
    backend: Backend, clusters: MatrixOrMeans, ledger: Ledger, time: Count, rule: Rule
) -> tuple[MatrixOrMeans, Ledger]:
    """One `Step`. Backends compile this source."""
    merges, ledger = backend.closest(clusters, ledger)
    clusters = backend.merge_clusters(clusters, ledger.sizes, merges, rule)
    ledger = backend.record_merges(ledger, merges, time, rule)
    return clusters, backend.offer_neighbour(clusters, ledger, merges)


class _Driver(NamedTuple):
    backend: Backend
    method: Method
    n_rows: int

    def search_stale(self, forest: Forest) -> Forest:
        store, ledger, _ = forest
        near = store.recall(self.backend, ledger.groups, ledger.near)
        near = store.search(self.backend, ledger.groups, near)
        return forest._replace(ledger=ledger._replace(near=near))

    def round(self, credit: Count, forest: Forest) -> tuple[Count, Forest]:
        """Merge every pair of reciprocal nearest neighbours, and charge for the searches that follow."""
        backend, scalars = self.backend, self.backend.scalars
        store, ledger, n_live = self.search_stale(forest)
        store, (ledger, n_merged, n_stale) = store.merge_round(
            backend, ledger, self.n_rows - n_live, self.method.rule
        )
        n_live = n_live - n_merged
        credit = scalars.minimum(credit + _SEARCHES_PER_MERGE * n_merged - n_stale, 2 * n_live)
        # Scores that rounding made asymmetric can form a cycle with no reciprocal pair.
        return scalars.where(n_merged > 0, credit, -1), Forest(store, ledger, n_live)

    def going(self, n_live: Count, n_left: Count) -> Array:
        report(self.backend, "Merging", lambda: self.n_rows - n_live, self.n_rows - 1)
        return n_live > n_left

    def steps(self, forest: Forest, n_left: Count) -> Forest:
        """Merge one closest pair at a time."""
        backend, rule = self.backend, self.method.rule

        def some_steps(state: tuple[MatrixOrMeans, Ledger, Count]) -> tuple[MatrixOrMeans, Ledger, Count]:
            clusters, ledger, n_before = state
            n_after = backend.scalars.maximum(n_before - _STEPS_AT_ONCE, n_left)
            times = self.n_rows - n_before, self.n_rows - n_after
            return *backend.run_steps(merge_closest, clusters, ledger, *times, rule), n_after

        start = forest.store.clusters, forest.ledger, forest.n_live
        clusters, ledger, n_live = backend.loop(lambda state: self.going(state[2], n_left), some_steps, start)
        return Forest(forest.store.after_steps(backend, clusters), ledger, n_live)

    def merge_until(self, forest: Forest, n_left: int) -> Forest:
        backend = self.backend
        if not self.method.in_rounds:
            return self.steps(self.search_stale(forest), n_left)

        def rounds_pay(state: tuple[Count, Forest]) -> Array:
            return (state[0] >= 0) & self.going(state[1].n_live, n_left)

        def share_of_steps(forest: Forest) -> Forest:
            n_steps = forest.n_live // _STEP_SHARE + 1
            return self.steps(forest, backend.scalars.maximum(forest.n_live - n_steps, n_left))

        def rounds_then_steps(forest: Forest) -> Forest:
            forest = backend.loop(rounds_pay, lambda state: self.round(*state), (forest.n_live, forest))[1]
            return backend.when(forest.n_live > n_left, share_of_steps, forest)

        return backend.loop(lambda forest: forest.n_live > n_left, rounds_then_steps, forest)


def _shrink(backend: Backend, forest: Forest, kept: Array) -> Forest:
    """Drop the dead slots."""
    xp = backend.xp
    near, sizes, groups, height, time = forest.ledger
    renumbered = xp.cumulative_sum(xp.astype(groups >= 0, backend.index)) - 1
    near = Neighbours(renumbered[near.index[kept]], near.distance[kept], near.stale[kept])
    ledger = Ledger(near, sizes[kept], backend.arange(kept.shape[0]), height[kept], time[kept])
    return Forest(forest.store.shrink(backend, kept, renumbered), ledger, forest.n_live)


def merge_all(
    backend: Backend, store: Store, sizes: Array, method: Method, first_equal: Array | None = None
) -> Edges:
    """Merge clusters of these `sizes` into one. The store is used up.

    Slots of size 0 have already joined their `first_equal`, at height 0 and before all other merges. Without
    that they are padding, which comes after the others and whose edges mean nothing.
    """
    xp, n_slots, live = backend.xp, sizes.shape[0], sizes > 0
    stale = xp.astype(live, xp.bool, copy=True)  # Searches overwrite it.
    index = backend.arange(n_slots) if first_equal is None else first_equal
    ledger = Ledger(
        near=Neighbours(index, xp.where(live, xp.zeros_like(sizes), xp.inf), stale),
        sizes=sizes,
        groups=xp.where(live, backend.arange(n_slots), -1),
        height=xp.zeros_like(sizes),
        time=backend.full(n_slots, 0, backend.index),
    )
    forest = Forest(store, ledger, backend.count(live))
    driver, rows, records = _Driver(backend, method, n_slots), backend.arange(n_slots), []

    def record(dead: Array) -> None:
        near, _, _, height, time = forest.ledger
        records.append(Edges(rows[near.index[dead]], rows[dead], height[dead], time[dead]))

    # As with screening, a small budget sends small input down the route of large input.
    fewest_slots = min(backend.fewest_slots, max(backend.budget // 2**12, Backend.fewest_slots))
    while backend.dynamic_shapes and rows.shape[0] > fewest_slots:
        forest = driver.merge_until(forest, rows.shape[0] // 2)
        record(xp.nonzero(forest.ledger.groups < 0)[0])
        kept = xp.nonzero(forest.ledger.groups >= 0)[0]
        if kept.shape[0] > rows.shape[0] // 2:  # Clusters at distance inf merge with themselves.
            raise ValueError("The distances between clusters overflow. Rescale x, or use a wider float type.")
        forest, rows = _shrink(backend, forest, kept), rows[kept]
    forest = driver.merge_until(forest, 1)
    record(backend.arange(rows.shape[0])[1:])
    return Edges(*(xp.concat(parts) for parts in zip(*records, strict=True)))


def replay(
    backend: Backend, clusters: MatrixOrMeans, keep: Array, gone: Array, sizes: Array, method: Method
) -> Array:
    """The distance at which each of the given merges happens, in a loop that has a gradient."""

    def merge(time: Array, state: tuple[MatrixOrMeans, Array, Array]) -> tuple[MatrixOrMeans, Array, Array]:
        (clusters, sizes, heights), a, b = state, keep[time], gone[time]
        of_means = isinstance(clusters, Points)
        height = backend.paired_scores(clusters, a, clusters, b) if of_means else clusters[a, b]
        clusters = backend.merge_clusters(clusters, sizes, Pairs(a, b, height), method.rule)
        return clusters, backend.put(sizes, a, sizes[a] + sizes[b]), backend.put(heights, time, height)

    return backend.repeat(keep.shape[0], merge, (clusters, sizes, backend.xp.zeros_like(sizes[1:])))[2]
