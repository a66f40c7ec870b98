"""The spanning-tree driver for single linkage: Borůvka's algorithm, in O(n) memory beyond the store."""

from typing import NamedTuple

from xpcluster._linkage.stores import Edges, Store
from xpcluster._primitives import Backend
from xpcluster._primitives.formulas import DistanceFormula
from xpcluster._primitives.records import Neighbours
from xpcluster._runtime.progress import report
from xpcluster._system.typing import Array


class _State(NamedTuple):
    component: Array
    """Of each row, named by its root row."""
    neighbour: Array
    distance: Array
    """To the nearest row outside the component; a lower bound once the neighbour is inside."""
    edges: Edges
    """A root records its edge in its own place when it joins another component."""
    n_rounds: Array


def spanning_tree(backend: Backend, store: Store, lower_bounds: Array, formula: DistanceFormula) -> Edges:
    """The edges of a minimum spanning tree. `lower_bounds` holds a zero for each row."""
    xp, n_rows = backend.xp, lower_bounds.shape[0]
    rows = backend.arange(n_rows)

    def join_components(state: _State) -> _State:
        component = state.component
        report(backend, "Merging", lambda: xp.count_nonzero(component != rows), n_rows - 1)

        def outgoing(neighbour: Array, distance: Array) -> Array:
            return xp.where(component[neighbour] == component, xp.inf, distance)

        def worth_a_search(neighbour: Array, distance: Array) -> Neighbours:
            # A stale row cannot matter while its component knows an edge no longer than the row's bound.
            known = outgoing(neighbour, distance)
            shortest = known[backend.lowest_in_group(known, component)]
            return Neighbours(neighbour, distance, stale=distance < shortest)

        near = worth_a_search(state.neighbour, state.distance)
        if store.keeps_lists:
            near = store.recall(backend, component, near)
            near = worth_a_search(near.index, near.distance)
        neighbour, distance, _ = store.search(backend, component, near, formula)
        best = backend.lowest_in_group(outgoing(neighbour, distance), component)
        # Tied edges can close a cycle of any length. Its lowest member is the one that drops its edge.
        joined = backend.cycle_roots(xp.where(component == rows, component[neighbour[best]], component))
        new = Edges(best, neighbour[best], distance[best], xp.minimum(best, neighbour[best]))
        joining = (component == rows) & (joined != rows)
        edges = Edges(*(xp.where(joining, a, b) for a, b in zip(new, state.edges, strict=True)))
        return _State(joined, neighbour, distance, edges, state.n_rounds + 1)

    def unfinished(state: _State) -> Array:
        return xp.any(state.component != state.component[0]) & (state.n_rounds < n_rows.bit_length())

    edges = Edges(rows, rows, xp.zeros_like(lower_bounds), rows)
    start = _State(rows, backend.arange(n_rows), lower_bounds, edges, backend.full((), 0, backend.index))
    state = backend.loop(unfinished, join_components, start)
    others = rows[:-1] + xp.astype(rows[:-1] >= state.component[0], backend.index)
    return Edges(*(part[others] for part in state.edges))
