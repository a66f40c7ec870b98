"""Leaf order, cuts and cophenetic distances, as array operations with no recursion."""

from xpcluster._labels import number_by_first_appearance
from xpcluster._metrics import Metric
from xpcluster._precomputed import condensed
from xpcluster._primitives import Backend, pairs, staged
from xpcluster._primitives.control import Rows
from xpcluster._typing import Array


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
    """Two leaves meet at the latest merge among the gaps between them: a range maximum."""
    xp, n_gaps = backend.xp, spanning.shape[0]
    gaps = backend.arange(n_gaps)

    def widen(state: tuple[Array, ...]) -> tuple[Array, ...]:
        level, width, latest, table = state
        latest = xp.maximum(latest, latest[xp.minimum(gaps + width, n_gaps - 1)])
        return level + 1, 2 * width, latest, backend.put(table, level, latest[None, :])

    n_levels, one = n_gaps.bit_length(), backend.arange(1) + 1
    start = (one, one, spanning, xp.tile(spanning, (n_levels, 1)))
    table = xp.reshape(backend.loop(lambda state: state[0][0] < n_levels, widen, start)[3], (-1,))
    levels = xp.searchsorted(2 ** backend.arange(n_levels), backend.arange(n_gaps + 1), side="right") - 1
    from_left, from_right = levels * n_gaps, levels * n_gaps - 2 ** xp.maximum(levels, 0)

    def between(first: Array, second: Array) -> Array:
        a, b = places[first], places[second]
        left, right = xp.minimum(a, b), xp.maximum(a, b)
        span = right - left
        return heights[xp.maximum(table[from_left[span] + left], table[from_right[span] + right])]

    return pairs.map_pairs(backend, between, n_gaps + 1, 10)


@staged
def correlation(backend: Backend, x: Array, heights: Array, *, metric: Metric | None) -> Array:
    """Between the condensed `heights` and the distances that `x` gives; NaN if either is constant."""
    xp, n_pairs = backend.xp, heights.shape[0]
    both = (condensed(backend, x, metric), heights)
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
