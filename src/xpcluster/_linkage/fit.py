"""The public linkage call: choose a store and a driver, and turn their merges into a tree."""

from xpcluster._data.entry import fitting
from xpcluster._data.metrics import Metric, prepare
from xpcluster._data.names import Names
from xpcluster._data.observations import Coordinates, Observations, edge_lengths, smooth_matrix
from xpcluster._data.opening import observations_of
from xpcluster._data.units import check_fits
from xpcluster._linkage.duplicates import equal_rows
from xpcluster._linkage.footprints import exact_tree_bytes, other_trees
from xpcluster._linkage.merging import merge_all, replay
from xpcluster._linkage.methods import DEFAULT_BETA, Method, find_method
from xpcluster._linkage.spanning import spanning_tree
from xpcluster._linkage.stores import Edges, MatrixStore, MeansStore
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.points import plain_points
from xpcluster._runtime.dispatch import running_on
from xpcluster._system.typing import Array, ArrayLike
from xpcluster._tree import Tree

_SMALL_MATRIX = 2**16


@fitting
def linkage(
    x: ArrayLike,
    method: str = "ward",
    *,
    metric: str = "euclidean",
    p: float = 2,
    beta: float = DEFAULT_BETA,
    names: Names = None,
    progress: bool = False,
) -> Tree:
    """Build the exact agglomerative tree.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row; or their distances, square or condensed, with ``metric="precomputed"``.
    method : str
        "single", "complete", "average", "weighted" ("mcquitty"), "ward" ("ward.D2"), "centroid" and
        "median" as in SciPy; "ward.D" as in R's ``hclust``; "flexible" as in R's ``agnes``.
    metric : str
        Any of `pairwise_distances`, or "precomputed". Every method accepts every metric.
    p : float
        The power of the Minkowski distance.
    beta : float
        For "flexible", from -1 to 1. R's ``par.method`` is ``(1 - beta) / 2``.
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.
    progress : bool
        Show a progress bar on long work.

    Returns
    -------
    Tree

    Raises
    ------
    MemoryError
        If the method needs an n x n matrix that cannot fit. Single linkage, Ward on Euclidean distance,
        and average linkage on cosine, correlation or squared Euclidean distance need none. On the CPU,
        nor do centroid and median linkage of up to 8 columns.

    References
    ----------
    Ward, J. H. (1963). Hierarchical grouping to optimize an objective function. *Journal of the American
    Statistical Association*, 58(301), 236-244.

    Lance, G. N. and Williams, W. T. (1967). A general theory of classificatory sorting strategies: 1.
    Hierarchical systems. *The Computer Journal*, 9(4), 373-380.

    Müllner, D. (2011). Modern hierarchical, agglomerative clustering algorithms. arXiv:1109.2378.

    Examples
    --------
    >>> import xpcluster as xc
    >>> tree = xc.linkage([[0], [1], [5], [7]], "average")
    >>> print(tree.heights.round(3))
    [1.  2.  5.5]
    >>> print(tree.cut(2))
    [0 0 1 1]
    """
    with running_on(x) as backend:
        rule = find_method(method, beta)
        data = observations_of(backend, x, metric, p)
        return build_tree(backend.for_work(data.work), data, rule)


def build_tree(backend: Backend, data: Observations, method: Method) -> Tree:
    ways_out = other_trees(backend, data)
    if data.coordinates is not None and _rows_suffice(backend, data.coordinates, method):
        x, metric = data.coordinates
        n_bytes = exact_tree_bytes(
            data.n_rows, x.shape[1], backend.itemsize(x.dtype), means=method.formula is not None
        )
        backend.require(n_bytes, f"A tree of {data.n_rows:,} rows", ways_out)
        rows, _, unit = prepare(backend, x, None, metric)
        parts = _tree_from_rows(backend, rows, unit, method=method, metric=metric)
    else:
        data.require_matrix(backend, f"{method.name.capitalize()} linkage", ways_out, copies=1.25)
        prepared, unit = data.prepared(backend)
        if method.squared:
            prepared.check_squarable(backend)
        parts = _tree_from_matrix(backend, prepared, unit, method=method)
    merges, heights, sizes, *ends = parts
    check_fits(backend, "The heights", heights)
    if method.formula is None:
        heights = backend.with_gradient(heights, edge_lengths, data, *ends)
    else:
        heights = backend.with_gradient(heights, _replayed, data, *ends, method=method)
    return Tree(merges, heights, sizes, method.name, data.metric_name, data.p)


def _rows_suffice(backend: Backend, coordinates: Coordinates, method: Method) -> bool:
    """Whether the method can do without a matrix, and is faster so."""
    x, metric = coordinates
    n_rows, n_columns = x.shape
    if n_rows**2 <= max(min(_SMALL_MATRIX, backend.budget // 64), 2 * n_rows * n_columns):
        return False
    if method.formula is None:
        return True
    quick_steps = n_columns <= backend.columns_for_means and not backend.is_traced(x)
    return metric.name in method.from_means and (method.in_rounds or quick_steps)


@staged
def _tree_from_rows(
    backend: Backend, x: Array, unit: Array, *, method: Method, metric: Metric
) -> tuple[Array, ...]:
    formula = SQUARES if metric.from_squares else metric.formula
    store = MeansStore.of_rows(backend, x, formula, mergeable=method.formula is not None)
    if not method.in_rounds:  # Its merges can bring clusters nearer, so no list would stay true.
        store = store._replace(lists=None)
    if method.formula is None:
        edges = spanning_tree(backend, store, backend.full(x.shape[0], 0, x.dtype), formula)
    else:
        first_equal, counts = equal_rows(backend, x)
        edges = merge_all(backend, store.weighted(backend, counts, method.means), counts, method, first_equal)
    merges, heights, sizes, order = order_merges(backend, edges, method.rising)
    heights = _from_squares(backend, heights, metric) if metric.from_squares else heights
    return merges, metric.in_input_units(heights, unit), sizes, edges.first[order], edges.second[order]


@staged
def _tree_from_matrix(
    backend: Backend, data: Observations, unit: Array, *, method: Method
) -> tuple[Array, ...]:
    matrix, unit = data.working_matrix(backend, unit, squared=method.squared)
    store = MatrixStore(matrix)
    if method.formula is None:
        edges = spanning_tree(backend, store, backend.full(data.n_rows, 0, data.dtype), SQUARES)
    elif data.coordinates is not None and method.same_for_copies:
        first_equal, counts = equal_rows(backend, data.coordinates.rows)
        edges = merge_all(backend, store, counts, method, first_equal)
    else:
        edges = merge_all(backend, store, backend.full(data.n_rows, 1, data.dtype), method)
    merges, heights, sizes, order = order_merges(backend, edges, method.rising)
    return (
        merges,
        (backend.xp.sqrt(heights) if method.squared else heights) * unit,
        sizes,
        edges.first[order],
        edges.second[order],
    )


def _from_squares(backend: Backend, squares: Array, metric: Metric) -> Array:
    """The formula's own finish will not do: it caps cosine distances at 2, which Ward's heights pass."""
    return squares if metric.degree == 2 else backend.xp.sqrt(squares) if metric.degree else squares / 2


def _replayed(backend: Backend, data: Observations, keep: Array, gone: Array, *, method: Method) -> Array:
    """The heights of the given merges, with their gradients."""
    sizes = backend.full(data.n_rows, 1, data.dtype)
    if data.coordinates is not None and data.metric_name in method.from_means:
        x, metric = data.coordinates
        rows = metric.transformed(backend, x)
        points = plain_points(backend, rows, backend.arange(data.n_rows))
        points = points._replace(offsets=backend.xp.zeros_like(rows))
        return _from_squares(backend, replay(backend, points, keep, gone, sizes, method), metric)
    matrix = smooth_matrix(backend, data, sizes[0], squared=method.squared)
    heights = replay(backend, matrix, keep, gone, sizes, method)
    return backend.xp.sqrt(heights) if method.squared else heights


def order_merges(backend: Backend, edges: Edges, rising: bool) -> tuple[Array, ...]:
    """SciPy's merges, heights and sizes, and the order of the edges: by height if `rising`, else as made."""
    xp = backend.xp
    keys = (edges.first, edges.times, edges.heights) if rising else (edges.first, edges.times)

    def by_all_keys(_: Array) -> Array:
        order = xp.argsort(keys[0], stable=True)
        for key in keys[1:]:
            order = order[xp.argsort(key[order], stable=True)]
        return order

    order = xp.argsort(keys[-1], stable=False)  # Enough, and far quicker, unless some tie.
    order = backend.when(xp.any(keys[-1][order[1:]] == keys[-1][order[:-1]]), by_all_keys, order)
    merges, sizes = backend.join_edges(edges.first[order], edges.second[order])
    return merges, edges.heights[order], sizes, order
