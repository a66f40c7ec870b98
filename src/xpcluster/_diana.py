"""Divisive analysis (Kaufman and Rousseeuw, 1990). All the groups of one level split together."""

from typing import NamedTuple

from xpcluster._data.entry import fitting
from xpcluster._data.names import Names
from xpcluster._data.observations import Observations, edge_lengths
from xpcluster._data.opening import observations_of
from xpcluster._data.units import check_fits
from xpcluster._linkage.fit import order_merges
from xpcluster._linkage.footprints import other_trees
from xpcluster._linkage.stores import Edges
from xpcluster._primitives import Backend, staged
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.progress import report
from xpcluster._system.typing import Array, ArrayLike
from xpcluster._tree import Tree


class _Level(NamedTuple):
    groups: Array
    """Of each row, named by its first row."""
    sizes: Array
    """Of each row's group."""
    edges: Edges
    """A row records a split in its own place when it becomes the first of a group."""
    widest: Array
    """(n, 2) for each recorded split, the two rows that gave its diameter."""
    depth: Array


@fitting
def diana(
    x: ArrayLike, *, metric: str = "euclidean", p: float = 2, names: Names = None, progress: bool = False
) -> Tree:
    """Build R's divisive tree, which splits each group around its most outlying row.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row; or their distances, square or condensed, with ``metric="precomputed"``.
    metric : str
        Any of `pairwise_distances`, or "precomputed".
    p : float
        The power of the Minkowski distance.
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.
    progress : bool
        Show a progress bar on long work.

    Returns
    -------
    Tree
        Each height is the diameter of the group that was split.

    References
    ----------
    Macnaughton-Smith, P., Williams, W. T., Dale, M. B. and Mockett, L. G. (1964). Dissimilarity analysis: a
    new technique of hierarchical sub-division. *Nature*, 202, 1034-1035.

    Kaufman, L. and Rousseeuw, P. J. (1990). *Finding Groups in Data: An Introduction to Cluster Analysis*.
    Wiley.

    Examples
    --------
    >>> import xpcluster as xc
    >>> tree = xc.diana([[0], [1], [5], [7]])
    >>> print(tree.heights.round(3))
    [1. 2. 7.]
    >>> print(tree.cut(2))
    [0 0 1 1]
    """
    with running_on(x) as backend:
        data = observations_of(backend, x, metric, p)
        return build_divisive_tree(backend.for_work(data.work), data)


def build_divisive_tree(backend: Backend, data: Observations) -> Tree:
    data.require_matrix(backend, "DIANA", other_trees(backend, data))
    merges, heights, sizes, ends = _divide(backend, *data.prepared(backend))
    check_fits(backend, "The heights", heights)
    heights = backend.with_gradient(heights, edge_lengths, data, ends[:, 0], ends[:, 1])
    return Tree(merges, heights, sizes, "diana", data.metric_name, data.p)


@staged
def _divide(backend: Backend, data: Observations, unit: Array) -> tuple[Array, ...]:
    xp, n_rows = backend.xp, data.n_rows
    rows = backend.arange(n_rows)
    matrix, unit = data.working_matrix(backend, unit)

    def split_all(level: _Level) -> _Level:
        report(backend, "Splitting", lambda: xp.count_nonzero(level.groups == rows), n_rows)
        totals, farthest = backend.group_extents(matrix, level.groups)
        widest = backend.lowest_in_group(-matrix[rows, farthest], level.groups)
        diameter = matrix[widest, farthest[widest]]
        # Equal rows would leave one at a time; they part all at once instead.
        splitting = (diameter > 0) & (level.sizes > 1)
        in_splinter, n_splinter = backend.splinters(matrix, level.groups, level.sizes, totals, splitting)
        apart = in_splinter != in_splinter[level.groups]
        first_apart = backend.lowest_in_group(xp.astype(~apart, backend.index), level.groups)
        groups = xp.where(splitting, xp.where(apart, first_apart, level.groups), rows)
        sizes = xp.where(splitting, xp.where(in_splinter, n_splinter, level.sizes - n_splinter), 1.0)
        new = (groups == rows) & (level.groups != rows)
        split = Edges(level.groups, rows, diameter, -level.depth)
        edges = Edges(*(xp.where(new, a, b) for a, b in zip(split, level.edges, strict=True)))
        ends = xp.where(new[:, None], xp.stack([widest, farthest[widest]], axis=1), level.widest)
        return _Level(groups, sizes, edges, ends, level.depth + 1)

    zeros = rows * 0
    edges = Edges(zeros, zeros, backend.full(n_rows, 0, data.dtype), zeros)
    level = _Level(
        zeros, backend.full(n_rows, n_rows, backend.wide), edges, xp.stack([zeros, zeros], axis=1), zeros[0]
    )
    level = backend.loop(
        lambda level: xp.any(level.groups != rows) & (level.depth < n_rows), split_all, level
    )
    merges, heights, sizes, order = order_merges(
        backend, Edges(*(part[1:] for part in level.edges)), rising=True
    )
    return merges, heights * unit, sizes, xp.take(level.widest, order + 1, axis=0)
