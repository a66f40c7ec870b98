"""A hierarchical clustering, and what can be read from it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from xpcluster._checks import as_floats, check_count, check_finite, check_real
from xpcluster._dispatch import running_on, to_host
from xpcluster._newick import write_newick
from xpcluster._primitives import Backend, pairs, staged
from xpcluster._results import counted, listing, result, static, summary
from xpcluster._typing import Array, ArrayLike


@result
class Tree:
    """The n - 1 merges that join n rows, listed as SciPy lists them.

    Attributes
    ----------
    merges : integer array of shape (n - 1, 2)
        The nodes joined. Nodes below n are rows; merge i makes node n + i.
    heights : array of shape (n - 1,)
        Rising, except for methods with inversions, whose merges are in the order made.
    sizes : integer array of shape (n - 1,)
        The rows under each merge.
    """

    merges: Array
    heights: Array
    sizes: Array
    method: str = static(default="")
    metric: str = static(default="")

    @property
    def n_leaves(self) -> int:
        return int(self.heights.shape[0]) + 1

    @cached_property
    def _layout(self) -> tuple[Array, Array]:
        with running_on(self.merges) as backend:
            return _lay_out(backend, self.merges, self.sizes)

    @property
    def order(self) -> Array:
        """The rows from left to right in a dendrogram, as in R's ``hclust`` and SciPy."""
        with running_on(self.merges) as backend:
            return _inverse(backend, self._layout[0])

    @property
    def coefficient(self) -> Array:
        """R's agglomerative or divisive coefficient: 1 - mean height of a row's first merge / top height."""
        with running_on(self.merges) as backend:
            xp = backend.xp
            n_rows_joined = xp.sum(xp.astype(self.merges < self.n_leaves, self.heights.dtype), axis=1)
            top = xp.max(self.heights)
            shares = 1 - self.heights / xp.where(top > 0, top, 1.0)
            return xp.where(top > 0, xp.sum(n_rows_joined * shares) / self.n_leaves, 0.0)[()]

    def cut(self, n_clusters: int | Sequence[int] | None = None, *, height: float | None = None) -> Array:
        """Cut the tree into groups, numbered from 0 by first appearance, as R's ``cutree``.

        Parameters
        ----------
        n_clusters : int or list of m ints
            Make the first ``n - n_clusters`` merges, which always gives exactly that many groups.
        height : float
            Or make the merges that come before the first one above this height. A merge at exactly
            this height is made.

        Returns
        -------
        integer array of shape (n,) or (n, m)
        """
        if (n_clusters is None) == (height is None):
            raise ValueError("Pass either n_clusters or height to cut, but not both.")
        with running_on(self.merges) as backend:
            xp, n_rows = backend.xp, self.n_leaves
            if height is not None:
                above = xp.astype(self.heights > check_real("height", height), backend.index)
                return _cut(backend, *self._layout, xp.count_nonzero(xp.cumulative_sum(above) == 0))
            counts = to_host(n_clusters)
            if counts.ndim > 1 or counts.size == 0:
                raise ValueError(f"n_clusters must be a count or a flat list of counts; got {n_clusters!r}.")
            checked = [
                check_count("n_clusters", k, 1, n_rows, "the number of rows") for k in counts.ravel().tolist()
            ]
            cuts = [_cut(backend, *self._layout, n_rows - k) for k in checked]
            return xp.stack(cuts, axis=1) if counts.ndim else cuts[0]

    def cophenetic(self) -> Array:
        """Return the height at which each pair of rows first shares a group, in `pdist` order."""
        with running_on(self.merges) as backend:
            n_pairs = pairs.count_pairs(self.n_leaves)
            n_bytes = n_pairs * backend.itemsize(self.heights.dtype)
            backend.require(
                n_bytes, f"A vector of {n_pairs:,} cophenetic distances", "Use cut() to compare rows."
            )
            return _cophenetic(backend.for_work(n_pairs), *self._layout, self.heights)

    def to_scipy(self) -> np.ndarray:
        """Return SciPy's (n - 1, 4) linkage matrix, as float64 on the host."""
        return np.column_stack([to_host(part) for part in (self.merges, self.heights, self.sizes)]).astype(
            np.float64
        )

    @classmethod
    def from_scipy(cls, z: ArrayLike) -> Self:
        """Make a tree from SciPy's (n - 1, 4) linkage matrix, in the library of `z`."""
        with running_on(z) as backend:
            xp, z = backend.xp, as_floats(backend, "z", z)
            if z.ndim != 2 or z.shape[0] < 1 or z.shape[1] != 4:
                raise ValueError(f"z must be a linkage matrix of shape (n - 1, 4); got shape {z.shape}.")
            check_finite(backend, "z", z)
            merges, sizes = xp.astype(z[:, :2], backend.index), xp.astype(z[:, 3], backend.index)
            for rule, flaws in _flaws(backend, z, merges, sizes).items():
                if backend.read(xp.any(flaws)):
                    raise ValueError(f"z is not a valid linkage matrix: {rule}.")
            return cls(merges, xp.astype(z[:, 2], z.dtype, copy=True), sizes)

    def to_newick(self, names: Sequence[object] | None = None) -> str:
        """Return the tree as Newick text. A branch is as long as the gap between the heights of its ends.

        Leaves are called by `names`, quoted where needed; by default by their row numbers.
        """
        labels = range(self.n_leaves) if names is None else list(names)
        if len(labels) != self.n_leaves:
            raise ValueError(
                f"names must have one name for each of the {self.n_leaves} rows; got {len(labels)}."
            )
        return write_newick(to_host(self.merges), to_host(self.heights), labels)

    def __repr__(self) -> str:
        made_by = f" ({self.method} on {self.metric} distances)" if self.method else ""
        return summary(
            f"Tree{made_by}: {counted(self.n_leaves, 'row')}",
            {
                "top heights": listing(self.heights[::-1], most=6),
                "coefficient": f"{float(self.coefficient):.4f}",
            },
        )


def _flaws(backend: Backend, z: Array, merges: Array, sizes: Array) -> dict[str, Array]:
    xp, n_merges = backend.xp, z.shape[0]
    node_sizes = xp.concat([backend.full(n_merges + 1, 1, sizes.dtype), sizes])
    return {
        "nodes and sizes must be whole numbers": (z[:, :2] != xp.round(z[:, :2]))
        | (z[:, 3:] != xp.round(z[:, 3:])),
        "each node must be merged exactly once": xp.sort(xp.reshape(merges, (-1,)))
        != backend.arange(2 * n_merges),
        "a node must be made before it is merged": merges > backend.arange(n_merges)[:, None] + n_merges,
        "heights must be 0 or more": z[:, 2] < 0,
        "each size must be the sum of its two parts": xp.sum(
            node_sizes[xp.clip(merges, 0, 2 * n_merges)], axis=1
        )
        != sizes,
    }


@staged
def _inverse(backend: Backend, permutation: Array) -> Array:
    return backend.put(backend.xp.zeros_like(permutation), permutation, backend.arange(permutation.shape[0]))


@staged
def _lay_out(backend: Backend, merges: Array, sizes: Array) -> tuple[Array, Array]:
    """The place of each leaf from the left, and the merge that spans each gap between two places."""
    xp, n_rows = backend.xp, merges.shape[0] + 1
    root = backend.arange(1) + (2 * n_rows - 2)
    left_sizes = xp.concat([backend.full(n_rows, 1, sizes.dtype), sizes])[merges[:, 0]]
    slots = _inverse(backend, xp.reshape(merges, (-1,)))
    parents = xp.concat([slots // 2 + n_rows, root])
    starts = xp.concat([left_sizes[slots // 2] * (slots % 2), root * 0])

    def climb(state: tuple[Array, ...]) -> tuple[Array, ...]:
        reach, ancestors, starts = state  # Doubling the reach needs no recursion, however deep the tree.
        return 2 * reach, ancestors[ancestors], starts + starts[ancestors]

    def climbing(state: tuple[Array, ...]) -> Array:
        return (state[0] < n_rows) & xp.any(state[1] != root)

    starts = backend.loop(climbing, climb, (backend.full((), 1, backend.index), parents, starts))[2]
    return starts[:n_rows], _inverse(backend, starts[n_rows:] + left_sizes - 1)


def number_by_first_appearance(backend: Backend, labels: Array) -> Array:
    xp = backend.xp
    order = xp.argsort(labels, stable=True)
    first_member = order[xp.searchsorted(labels[order], labels)]
    opens_group = xp.astype(first_member == backend.arange(labels.shape[0]), backend.index)
    return xp.cumulative_sum(opens_group)[first_member] - 1


@staged
def _cut(backend: Backend, places: Array, spanning: Array, n_merges: Array | int) -> Array:
    xp = backend.xp
    groups = xp.cumulative_sum(xp.astype(spanning >= n_merges, backend.index), include_initial=True)
    return number_by_first_appearance(backend, groups[places])


@staged
def _cophenetic(backend: Backend, places: Array, spanning: Array, heights: Array) -> Array:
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
