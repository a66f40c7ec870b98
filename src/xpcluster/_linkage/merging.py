"""The rounds and steps drivers. They share one state, so either can take over from the other."""

from typing import NamedTuple

from xpcluster._linkage.methods import Method
from xpcluster._linkage.stores import Edges, Store
from xpcluster._primitives import Backend
from xpcluster._primitives.records import Pairs
from xpcluster._typing import Array

# Rounds go on while they search at most this many rows for each merge. Steps then merge this share
# of the clusters before rounds are tried again, which keeps the total quadratic.
_SEARCHES_PER_MERGE = 24
_STEP_SHARE = 8
_FEWEST_SLOTS = 128


class Forest(NamedTuple):
    """Clusters in slots. A merge keeps the lower slot; the other then holds the record of that merge."""

    store: Store
    sizes: Array
    groups: Array
    """The slot's own number while it lives, then -1."""
    neighbour: Array
    """The nearest cluster; for a dead slot, the one it joined."""
    distance: Array
    """To the neighbour; only a lower bound if stale; inf for a dead slot."""
    stale: Array
    height: Array
    """Of the slot's last merge."""
    time: Array
    """When the slot died."""
    clock: Array
    n_live: Array


def _search(backend: Backend, rows: Array, forest: Forest) -> Forest:
    neighbour, distance = forest.store.nearest(backend, rows, forest.groups)
    return forest._replace(
        neighbour=backend.put(forest.neighbour, rows, neighbour),
        distance=backend.put(forest.distance, rows, distance),
        stale=backend.put(forest.stale, rows, backend.full(rows.shape, False, backend.xp.bool)),
    )


def _search_stale(backend: Backend, forest: Forest) -> Forest:
    # Only the distances are written, so a compiler can see that the store is not copied.
    def search(rows: Array, light: Forest) -> Forest:
        return _search(backend, rows, light._replace(store=forest.store))._replace(store=None)

    return backend.for_rows(forest.stale, search, forest._replace(store=None), 8)._replace(store=forest.store)


def _merge(backend: Backend, forest: Forest, merges: Pairs, method: Method) -> Forest:
    """Merge the pairs and record it. The neighbours of the other clusters are left to the caller."""
    xp, put, (keep, gone, heights) = backend.xp, backend.put, merges
    if method.rising:  # Rounding must not put a parent below its child.
        heights = xp.maximum(heights, xp.maximum(forest.height[keep], forest.height[gone]))
    both, nothing = xp.concat([keep, gone]), xp.zeros_like(heights)
    return forest._replace(
        store=forest.store.merge(backend, merges, forest.sizes, method),
        sizes=put(forest.sizes, both, xp.concat([forest.sizes[keep] + forest.sizes[gone], nothing])),
        groups=put(forest.groups, gone, xp.full_like(gone, -1)),
        neighbour=put(forest.neighbour, gone, keep),
        distance=put(forest.distance, gone, nothing + xp.inf),
        height=put(forest.height, both, xp.concat([heights, heights])),
        time=put(forest.time, gone, xp.broadcast_to(forest.clock, gone.shape)),
        clock=forest.clock + 1,
    )


def _round(backend: Backend, forest: Forest, method: Method) -> Forest:
    """Merge every pair of reciprocal nearest neighbours."""
    xp, forest = backend.xp, _search_stale(backend, forest)
    paired = (forest.neighbour[forest.neighbour] == forest.groups) & (forest.neighbour != forest.groups)
    leading = paired & (forest.groups < forest.neighbour)
    lost_neighbour = paired[forest.neighbour]

    def merge(keep: Array, forest: Forest) -> Forest:
        return _merge(backend, forest, Pairs(keep, forest.neighbour[keep], forest.distance[keep]), method)

    forest = backend.for_rows(leading, merge, forest, forest.store.merge_footprint(backend))
    n_live = forest.n_live - xp.sum(xp.astype(leading, backend.index))
    return forest._replace(stale=lost_neighbour & (forest.groups >= 0), n_live=n_live)


def _step(backend: Backend, forest: Forest, method: Method) -> Forest:
    """Merge the closest pair. A stale cluster is searched only once its bound is the lowest (Müllner, 2011)."""
    xp, store = backend.xp, forest.store

    def search_lowest(state: tuple[Array, Forest]) -> tuple[Array, Forest]:
        light = _search(backend, state[0], state[1]._replace(store=store))._replace(store=None)
        return xp.argmin(light.distance, keepdims=True), light

    start = (xp.argmin(forest.distance, keepdims=True), forest._replace(store=None))
    first, light = backend.loop(lambda state: state[1].stale[state[0]][0], search_lowest, start)
    second = light.neighbour[first]
    keep, gone = xp.minimum(first, second), xp.maximum(first, second)
    forest = _merge(backend, light._replace(store=store), Pairs(keep, gone, light.distance[first]), method)

    live, neighbour, distance = forest.groups >= 0, forest.neighbour, forest.distance
    to_new = forest.store.distances_from(backend, keep, forest.groups)
    stale = forest.stale | (neighbour == keep) | (neighbour == gone)
    closer = (to_new < distance) | ((to_new == distance) & (stale | (keep < neighbour)) & live)
    nearest = xp.argmin(to_new, keepdims=True)
    return forest._replace(
        neighbour=backend.put(xp.where(closer, keep, neighbour), keep, nearest),
        distance=backend.put(xp.minimum(to_new, distance), keep, to_new[nearest]),
        stale=backend.put(stale & live & ~closer, keep, keep < 0),
        n_live=forest.n_live - 1,
    )


def _steps(backend: Backend, forest: Forest, n_left: Array | int, method: Method) -> Forest:
    return backend.loop(
        lambda forest: forest.n_live > n_left, lambda forest: _step(backend, forest, method), forest
    )


def _merge_until(backend: Backend, forest: Forest, n_left: int, method: Method) -> Forest:
    xp = backend.xp
    if not method.in_rounds:
        return _steps(backend, _search_stale(backend, forest), n_left, method)

    def round_on_credit(state: tuple[Array, Forest]) -> tuple[Array, Forest]:
        credit, before = state
        after = _round(backend, before, method)
        n_merged = before.n_live - after.n_live
        credit = credit + _SEARCHES_PER_MERGE * n_merged - xp.sum(xp.astype(after.stale, backend.index))
        # Scores that rounding made asymmetric can form a cycle with no reciprocal pair.
        return xp.where(n_merged > 0, xp.minimum(credit, 2 * after.n_live), -1), after

    def rounds_then_steps(forest: Forest) -> Forest:
        start = (forest.n_live, forest)
        forest = backend.loop(
            lambda state: (state[0] >= 0) & (state[1].n_live > n_left), round_on_credit, start
        )[1]
        return _steps(
            backend, forest, xp.maximum(forest.n_live - forest.n_live // _STEP_SHARE - 1, n_left), method
        )

    return backend.loop(lambda forest: forest.n_live > n_left, rounds_then_steps, forest)


def _shrink(backend: Backend, forest: Forest, kept: Array) -> Forest:
    """Drop the dead slots."""
    xp = backend.xp
    renumbered = xp.cumulative_sum(xp.astype(forest.groups >= 0, backend.index)) - 1
    per_slot = {
        name: getattr(forest, name)[kept] for name in ("sizes", "distance", "stale", "height", "time")
    }
    return forest._replace(
        store=forest.store.shrink(backend, kept),
        groups=backend.arange(kept.shape[0]),
        neighbour=renumbered[forest.neighbour[kept]],
        **per_slot,
    )


def merge_all(backend: Backend, store: Store, sizes: Array, method: Method) -> Edges:
    """Merge clusters of these `sizes` into one. The store is used up."""
    xp, n_slots, dtype = backend.xp, sizes.shape[0], sizes.dtype
    forest = Forest(
        store=store,
        sizes=sizes,
        groups=backend.arange(n_slots),
        neighbour=backend.arange(n_slots),
        distance=backend.full(n_slots, 0, dtype),
        stale=backend.full(n_slots, True, xp.bool),
        height=backend.full(n_slots, 0, dtype),
        time=backend.full(n_slots, 0, backend.index),
        clock=backend.full((), 0, backend.index),
        n_live=backend.full((), n_slots, backend.index),
    )
    rows, records = backend.arange(n_slots), []

    def record(dead: Array) -> None:
        records.append(
            Edges(rows[forest.neighbour[dead]], rows[dead], forest.height[dead], forest.time[dead])
        )

    while backend.dynamic_shapes and rows.shape[0] > _FEWEST_SLOTS:
        forest = _merge_until(backend, forest, rows.shape[0] // 2, method)
        record(xp.nonzero(forest.groups < 0)[0])
        kept = xp.nonzero(forest.groups >= 0)[0]
        forest, rows = _shrink(backend, forest, kept), rows[kept]
    forest = _merge_until(backend, forest, 1, method)
    record(backend.arange(rows.shape[0])[1:])
    return Edges(*(xp.concat(parts) for parts in zip(*records, strict=True)))
