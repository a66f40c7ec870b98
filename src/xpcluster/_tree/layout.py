"""Leaf order, cuts and cophenetic distances, as array operations with no recursion."""

from xpcluster._data.labels import number_by_first_appearance
from xpcluster._data.observations import Observations
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Rows
from xpcluster._system.typing import Array


@staged
def inverse(backend: Backend, permutation: Array) -> Array:
    return backend.put(backend.xp.zeros_like(permutation), permutation, backend.arange(permutation.shape[0]))


@staged
def lay_out(backend: Backend, merges: Array, sizes: Array) -> tuple[Array, Array]:
    """The place of each leaf from the left, and the merge that spans each gap between two places."""
    xp, n_rows = backend.xp, merges.shape[0] + 1
    root = backend.arange(1) + (2 * n_rows - 2)
    left_sizes = xp.concat([backend.full(n_rows, 1, sizes.dtype), sizes])[merges[:, 0]]
    slots = inverse(backend, xp.reshape(merges, (-1,)))
    parents = xp.concat([slots // 2 + n_rows, root])
    starts = xp.concat([left_sizes[slots // 2] * (slots % 2), root * 0])

    def climb(state: tuple[Array, ...]) -> tuple[Array, ...]:
        reach, ancestors, starts = state  # Doubling the reach needs no recursion, however deep the tree.
        return 2 * reach, ancestors[ancestors], starts + starts[ancestors]

    def climbing(state: tuple[Array, ...]) -> Array:
        return (state[0] < n_rows) & xp.any(state[1] != root)

    starts = backend.loop(climbing, climb, (backend.full((), 1, backend.index), parents, starts))[2]
    return starts[:n_rows], inverse(backend, starts[n_rows:] + left_sizes - 1)


@staged
def cut(backend: Backend, places: Array, spanning: Array, n_merges: Array | int) -> Array:
    xp = backend.xp
    groups = xp.cumulative_sum(xp.astype(spanning >= n_merges, backend.index), include_initial=True)
    return number_by_first_appearance(backend, groups[places])


@staged
def cophenetic(backend: Backend, places: Array, spanning: Array, heights: Array) -> Array:
    return backend.meeting_heights(places, spanning, heights)


@staged
def correlation(backend: Backend, data: Observations, heights: Array) -> Array:
    """Between the condensed `heights` and the distances of `data`; NaN if either is constant."""
    xp, n_pairs = backend.xp, heights.shape[0]
    both = (data.condensed(backend), heights)
    sizes = [
        xp.maximum(backend.largest_magnitude(part), xp.finfo(part.dtype).smallest_normal) for part in both
    ]

    def centered(rows: Rows, means: Array | float) -> Array:
        parts = [xp.astype(part[rows], backend.wide) / size for part, size in zip(both, sizes, strict=True)]
        return xp.stack(parts) - means

    means = (
        backend.sum_rows(lambda rows: (xp.sum(centered(rows, 0.0), axis=1, keepdims=True),), n_pairs, 6)[0]
        / n_pairs
    )

    def products(rows: Rows) -> tuple[Array]:
        values = centered(rows, means)
        return (xp.vecdot(values[:, None, :], values[None, :, :]),)

    sums = backend.sum_rows(products, n_pairs, 6)[0]
    return xp.astype(sums[0, 1] / xp.sqrt(sums[0, 0] * sums[1, 1]), heights.dtype)
