"""A hierarchical clustering, and what can be read from it."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from xpcluster._data.arrays import as_floats, check_finite
from xpcluster._data.observations import Observations
from xpcluster._data.opening import observations_of
from xpcluster._primitives import Backend, pairs
from xpcluster._primitives.records import static
from xpcluster._results.declaring import lazy, result
from xpcluster._results.frames import Named, Sheet, by_column
from xpcluster._results.printing import counted, listing, name_list, summary
from xpcluster._runtime.arguments import check_count, check_real
from xpcluster._runtime.dispatch import running_on, to_host
from xpcluster._runtime.guards import guarded, refuse
from xpcluster._system.typing import Array, ArrayLike
from xpcluster._tree import layout
from xpcluster._tree.newick import write_newick


@result
class Tree(Named):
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
    p: float = static(default=2.0)

    @property
    def n_leaves(self) -> int:
        return int(self.heights.shape[-1]) + 1

    @lazy
    def _layout(self) -> tuple[Array, Array]:
        with running_on(self.merges) as backend:
            return layout.lay_out(backend, self.merges, self.sizes)

    def _checked_layout(self, backend: Backend) -> tuple[Array, Array]:
        refuse(
            backend,
            self.sizes[-1] < 0,
            "This tree was built under a JAX transform from bad input, such as NaN.",
        )
        return self._layout

    @property
    @guarded
    def order(self) -> Array:
        """The rows from left to right in a dendrogram, as in R's ``hclust`` and SciPy."""
        with running_on(self.merges) as backend:
            return layout.inverse(backend, self._checked_layout(backend)[0])

    @property
    def coefficient(self) -> Array:
        """R's agglomerative or divisive coefficient: 1 - mean height of a row's first merge / top height."""
        with running_on(self.merges) as backend:
            xp = backend.xp
            n_rows_joined = xp.sum(xp.astype(self.merges < self.n_leaves, self.heights.dtype), axis=1)
            top = xp.max(self.heights)
            shares = 1 - self.heights / xp.where(top > 0, top, 1.0)
            return xp.where(top == 0, 0.0, xp.sum(n_rows_joined * shares) / self.n_leaves)[()]

    @guarded
    def cut(
        self, n_clusters: int | Sequence[int] | None = None, *, height: float | Sequence[float] | None = None
    ) -> Array:
        """Cut the tree into groups, numbered from 0 by first appearance, as R's ``cutree``.

        Parameters
        ----------
        n_clusters : int or list of m ints
            Make the first ``n - n_clusters`` merges, which always gives exactly that many groups.
        height : float or list of m floats
            Or make the merges that come before the first one above this height. A merge at exactly
            this height is made.

        Returns
        -------
        integer array of shape (n,) or (n, m)

        Examples
        --------
        >>> import xpcluster as xc
        >>> tree = xc.linkage([[0], [1], [5], [7]], "single")
        >>> print(tree.cut(2))
        [0 0 1 1]
        >>> print(tree.cut(height=1.5))
        [0 0 1 2]
        """
        if (n_clusters is None) == (height is None):
            raise ValueError("Pass either n_clusters or height to cut, but not both.")
        with running_on(self.merges) as backend:
            if height is None:
                counts, listed = _one_or_many(backend, "n_clusters", n_clusters)
                n_merges = [self._merges_for_count(count) for count in counts]
            else:
                heights, listed = _one_or_many(backend, "height", height)
                n_merges = [self._merges_up_to(backend, level) for level in heights]
            cuts = [layout.cut(backend, *self._checked_layout(backend), made) for made in n_merges]
            return backend.xp.stack(cuts, axis=1) if listed else cuts[0]

    def _merges_for_count(self, n_clusters: int) -> int:
        return self.n_leaves - check_count("n_clusters", n_clusters, 1, self.n_leaves, "the number of rows")

    def _merges_up_to(self, backend: Backend, height: Any) -> Array:
        xp, height = backend.xp, height if backend.is_traced(height) else check_real("height", height)
        refuse(backend, xp.isnan(backend.asarray(height)), "height must be a number, not NaN.")
        return xp.count_nonzero(xp.cumulative_sum(xp.astype(self.heights > height, backend.index)) == 0)

    @guarded
    def cophenetic(self) -> Array:
        """Return the height at which each pair of rows first shares a group, in `pdist` order.

        Examples
        --------
        >>> import xpcluster as xc
        >>> tree = xc.linkage([[0], [1], [5], [7]], "single")
        >>> print(tree.cophenetic().round(3))
        [1. 4. 4. 4. 4. 2.]
        """
        with running_on(self.merges) as backend:
            n_pairs = pairs.count_pairs(self.n_leaves)
            n_bytes = n_pairs * backend.itemsize(self.heights.dtype)
            backend.require(
                n_bytes, f"A vector of {n_pairs:,} cophenetic distances", "Use cut() to compare rows."
            )
            return layout.cophenetic(
                backend.for_work(8 * n_pairs), *self._checked_layout(backend), self.heights
            )

    @guarded
    def cophenetic_correlation(self, x: ArrayLike, *, metric: str | None = None, p: float = 2) -> Array:
        """Return how well the heights keep the distances: their Pearson correlation over all pairs.

        `x` holds the rows of the tree, or their distances. By default a vector counts as distances,
        and anything else is measured with the tree's own metric.

        References
        ----------
        Sokal, R. R. and Rohlf, F. J. (1962). The comparison of dendrograms by objective methods. *Taxon*,
        11(2), 33-40.

        Examples
        --------
        >>> import xpcluster as xc
        >>> x = [[0], [1], [5], [7]]
        >>> print(xc.linkage(x, "average").cophenetic_correlation(x).round(2))
        0.9
        """
        with running_on(self.merges, x=x) as backend:
            x = as_floats(backend, "x", x)
            if metric is None:
                metric, p = ("precomputed", p) if x.ndim == 1 else (self.metric or "euclidean", self.p)
            data = observations_of(backend, x, metric, p)
            if data.n_rows != self.n_leaves:
                raise ValueError(f"x must describe the tree's {self.n_leaves} rows; it has {data.n_rows}.")
            backend, heights = backend.for_work(data.work), self.cophenetic()
            backend.require(
                heights.shape[0] * backend.itemsize(data.dtype), "The vector of distances", "Use fewer rows."
            )
            prepared, _ = data.prepared(backend)
            found = layout.correlation(backend, prepared, backend.constant(heights))
            return backend.with_gradient(found, _smooth_correlation, data, heights)

    def to_scipy(self) -> np.ndarray:
        """Return SciPy's (n - 1, 4) linkage matrix, as float64 on the host.

        Examples
        --------
        >>> import xpcluster as xc
        >>> tree = xc.linkage([[0], [1], [5], [7]], "single")
        >>> print(tree.to_scipy().round(3))
        [[0. 1. 1. 2.]
         [2. 3. 2. 2.]
         [4. 5. 4. 4.]]
        """
        return np.column_stack([to_host(part) for part in (self.merges, self.heights, self.sizes)]).astype(
            np.float64
        )

    @classmethod
    @guarded
    def from_scipy(cls, z: ArrayLike) -> Self:
        """Make a tree from SciPy's (n - 1, 4) linkage matrix, in the library of `z`.

        Examples
        --------
        >>> import xpcluster as xc
        >>> tree = xc.Tree.from_scipy([[0, 1, 1.0, 2], [2, 3, 4.0, 3]])
        >>> print(tree.cut(2))
        [0 0 1]
        """
        with running_on(z) as backend:
            xp, z = backend.xp, as_floats(backend, "z", z)
            if z.ndim != 2 or z.shape[0] < 1 or z.shape[1] != 4:
                raise ValueError(f"z must be a linkage matrix of shape (n - 1, 4); got shape {z.shape}.")
            check_finite(backend, "z", z)
            merges, sizes = xp.astype(z[:, :2], backend.index), xp.astype(z[:, 3], backend.index)
            for rule, flaws in _flaws(backend, z, merges, sizes).items():
                refuse(backend, xp.any(flaws), f"z is not a valid linkage matrix: {rule}.")
            return cls(merges, xp.astype(z[:, 2], z.dtype, copy=True), sizes)

    def to_newick(self, names: Sequence[object] | None = None) -> str:
        """Return the tree as Newick text. A branch is as long as the gap between the heights of its ends.

        Leaves are called by `names`, quoted where needed; by default by the tree's own, else by row number.

        Examples
        --------
        >>> import xpcluster as xc
        >>> tree = xc.Tree.from_scipy([[0, 1, 1.0, 2], [2, 3, 4.0, 3]])
        >>> tree.to_newick(["a", "b", "c"])
        '(c:4.0,(a:1.0,b:1.0):3.0);'
        """
        labels = self.names or range(self.n_leaves) if names is None else list(names)
        if len(labels) != self.n_leaves:
            raise ValueError(
                f"names must have one name for each of the {self.n_leaves} rows; got {len(labels)}."
            )
        return write_newick(to_host(self.merges), to_host(self.heights), labels)

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        def merges() -> Sheet:
            columns = by_column(("left", "right"), self.merges) | {"height": self.heights, "size": self.sizes}
            return Sheet("node", range(self.n_leaves, 2 * self.n_leaves - 1), columns)

        return {"merges": merges}

    def __repr__(self) -> str:
        made_by = f" ({self.method} on {self.metric} distances)" if self.method else ""
        return summary(
            f"Tree{made_by}: {counted(self.n_leaves, 'row')}",
            {
                "top heights": listing(to_host(self.heights)[::-1], most=6),
                "coefficient": f"{float(self.coefficient):.4f}",
                **({"leaves": name_list(self.names, to_host(self.order), 6)} if self.names else {}),
            },
        )


def _one_or_many(backend: Backend, name: str, values: Any) -> tuple[list[Any], bool]:
    """The values as a list, and whether they came as one."""
    array = values if backend.is_traced(values) else to_host(values)
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"{name} must be one number or a flat list of them; got {values!r}.")
    return list(array.ravel()) if backend.is_traced(values) else array.ravel().tolist(), array.ndim == 1


def _smooth_correlation(backend: Backend, data: Observations, heights: Array) -> Array:
    return layout.correlation(backend, data.differentiable(backend), heights)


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
