"""A tree for data too large for any exact linkage: merge some groups upward, and split each downward.

Lists of row numbers and merges are kept on the host; the data stays on its device.
"""

import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from xpcluster._data import passes
from xpcluster._data.arrays import check_rows
from xpcluster._data.entry import fitting
from xpcluster._data.labels import encode
from xpcluster._data.metrics import EUCLIDEAN
from xpcluster._data.names import Names
from xpcluster._data.parts import aligned, deliver, over_rows, storage_of, take_rows
from xpcluster._data.rows import DenseRows
from xpcluster._data.units import check_fits
from xpcluster._kmeans.fit import RunSettings, best_of_starts, count_starts, in_working_units, mean_metric
from xpcluster._kmeans.lloyd import lloyd
from xpcluster._kmeans.seeding import SEEDINGS, plus_plus
from xpcluster._kmedoids.fit import fit_kmedoids
from xpcluster._linkage.fit import build_tree
from xpcluster._linkage.footprints import middle_out_bytes
from xpcluster._linkage.merging import merge_all
from xpcluster._linkage.methods import DEFAULT_BETA, METHODS, Method, find_method
from xpcluster._linkage.stores import Edges, MeansStore
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.formulas import SQUARES
from xpcluster._runtime.arguments import check_concrete, check_count, check_seed, choose
from xpcluster._runtime.dispatch import computed, running_on, to_host
from xpcluster._runtime.progress import quiet, report
from xpcluster._system.budget import streaming_budget
from xpcluster._system.typing import Array, ArrayLike
from xpcluster._tree import Tree

_SPLIT_ITERATIONS = 20
_SEED_ROWS = 512


class _Merges(NamedTuple):
    """On the host, children before parents. Each joins two groups, named by their first rows."""

    first: np.ndarray
    second: np.ndarray
    costs: np.ndarray
    """Twice the rise in the sum of squares, or the highest such rise below if that is more."""


@fitting
def middle_out(
    x: ArrayLike,
    n_clusters: int,
    *,
    method: str = "ward",
    metric: str = "euclidean",
    init: str | ArrayLike = "kmeans",
    leaf_size: int = 2048,
    seed: Any = 0,
    backend: str | None = None,
    names: Names = None,
    progress: bool = False,
) -> Tree:
    """Build a whole tree in O(n d) memory and about n log n time, from `n_clusters` starting groups.

    Above the groups it is a linkage of their means. Below, each is split by 2-means until at most
    `leaf_size` rows remain, which get their exact Ward tree.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row.
    n_clusters : int
        The number of starting groups. Cutting the tree into this many gives exactly those groups.
    method : str
        The linkage that merges the groups. Ward's weighs them by size; the others see only their means.
    metric : {"euclidean", "sqeuclidean", "cosine", "correlation"}
        The last two scale the rows to length 1 first.
    init : {"kmeans", "kmedoids"} or labels of shape (n,)
        Where the starting groups come from.
    leaf_size : int
        Larger is closer to Ward's tree, and slower.
    seed : int
    backend : {"cupy", "auto", "numpy"}, optional
        Stream host data through this backend; results are then on the host. `x` may also be a memory-mapped
        file or a Zarr array of any length, or a Dask array.
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.
    progress : bool
        Show a progress bar on long work.

    Returns
    -------
    Tree
        A height is Ward's: the root of twice the rise in the within-group sum of squares. Where needed
        it is raised, to that of the highest merge below, and above the groups to the highest within any.

    References
    ----------
    Ward, J. H. (1963). Hierarchical grouping to optimize an objective function. *Journal of the American
    Statistical Association*, 58(301), 236-244.

    Steinbach, M., Karypis, G. and Kumar, V. (2000). A comparison of document clustering techniques. *KDD
    Workshop on Text Mining*. The splits are its bisecting k-means.

    Examples
    --------
    >>> import numpy as np
    >>> import xpcluster as xc
    >>> noise = np.random.default_rng(0).normal(size=(60, 2))
    >>> x = np.repeat([[0, 0], [20, 0], [0, 20]], 20, axis=0) + noise
    >>> tree = xc.middle_out(x, 3, leaf_size=8)
    >>> tree.n_leaves
    60
    >>> print(np.bincount(tree.cut(3)))
    [20 20 20]
    """
    with running_on(x) as engine:
        x, measure = check_rows(engine, "x", x, min_rows=2), mean_metric(metric)
        check_concrete(engine, "middle_out", x)
        n_rows, rule = x.shape[0], find_method(method, DEFAULT_BETA)
        n_clusters = check_count("n_clusters", n_clusters, 1, n_rows, "the number of rows")
        leaf_size, seed = check_count("leaf_size", leaf_size, 2), check_seed(engine, seed)
        size = (n_rows, x.shape[1], engine.itemsize(x.dtype), leaf_size)
        engine.require(
            middle_out_bytes(*size, streamed=not storage_of(x).at_hand),
            f"A tree of {n_rows:,} rows",
            {"x as a memory-mapped file": middle_out_bytes(*size, streamed=True) + streaming_budget()},
        )
        engine = engine.for_work(n_rows * min(n_rows, leaf_size) * (x.shape[1] + 8))
        x, _, unit = in_working_units(engine, "x", x, None, measure)
        labels = _starting_groups(engine, x, n_clusters, init, seed, spherical=measure.degree == 0)
        order = np.argsort(labels, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)

        below = _divide(engine, x, groups, leaf_size, seed)
        below = _Merges(*(part[np.argsort(below.costs, kind="stable")] for part in below))
        first, second, costs = _joined([below, _merge_groups(engine, x, groups, labels, rule)])
        merges, sizes = _join(
            engine, engine.asarray(first, engine.index), engine.asarray(second, engine.index)
        )
        heights = engine.asarray(np.sqrt(np.maximum.accumulate(costs)), x.dtype) * unit
        check_fits(engine, "The heights", heights)
        return Tree(merges, heights, sizes, "middle-out", metric)


def _starting_groups(
    backend: Backend, x: Array, n_clusters: int, init: str | ArrayLike, seed: Any, spherical: bool
) -> np.ndarray:
    if not isinstance(init, str):
        labels, names = encode(backend, "init", computed(init), x.shape[0])
        if names.shape[0] != n_clusters:
            raise ValueError(
                f"init has {names.shape[0]} distinct labels, but n_clusters is {n_clusters}. They must agree."
            )
    elif choose("init", init, {"kmeans": True, "kmedoids": False}):
        settings = RunSettings(n_clusters, SEEDINGS["k-means++"], seed, spherical=spherical)
        run = best_of_starts(backend, x, None, settings, count_starts(x.shape[0], x.shape[1], n_clusters))
        (labels,) = deliver(passes.final_labels(backend, run.labels), [((), backend.index)])
    elif not storage_of(x).at_hand:
        raise ValueError("init='kmedoids' needs all rows in memory. Use init='kmeans', or pass labels.")
    else:
        metric = mean_metric("sqeuclidean") if spherical else EUCLIDEAN
        labels = fit_kmedoids(backend, DenseRows(x, metric), n_clusters, seed).labels
    return np.unique(to_host(labels), return_inverse=True)[1]


def _joined(parts: list[_Merges]) -> _Merges:
    empty = _Merges(np.empty(0, int), np.empty(0, int), np.empty(0))
    return _Merges(*(np.concatenate(arrays) for arrays in zip(empty, *parts, strict=True)))


def _gathered(backend: Backend, x: Array, rows: np.ndarray, least: int) -> tuple[Array, Array]:
    """The `rows` of `x` and their weights. Where each shape compiles, rows of weight 0 fill a bucket."""
    n_slots = len(rows) if backend.dynamic_shapes else max(least, 1 << (len(rows) - 1).bit_length())
    padded = backend.asarray(np.resize(rows, n_slots), backend.index)
    return backend.xp.take(x, padded, axis=0), backend.asarray(np.arange(n_slots) < len(rows), backend.wide)


def _bisect(backend: Backend, x: Array, rows: np.ndarray, seed: Any) -> tuple[np.ndarray, float]:
    """Which of the `rows` 2-means parts from the first, and at what cost."""
    sample = backend.asarray(rows[np.linspace(0, len(rows) - 1, _SEED_ROWS).astype(int)], backend.index)
    start = plus_plus(backend, take_rows(backend, x, sample)[None, ...], None, seed, range(1), 2)
    points, weights = _gathered(backend, x, rows, 1) if storage_of(x).at_hand else (x.subset(rows), None)
    run = lloyd(backend, points[None, ...], weights, start, _SPLIT_ITERATIONS, 1e-4, spherical=False)
    sides = to_host(deliver(passes.final_labels(backend, run.labels), [((), backend.index)])[0])[: len(rows)]
    apart = sides != sides[0]
    if not apart.any():  # Equal rows: any split will do.
        apart[len(rows) // 2 :] = True
    return apart, 2 * float(run.between[0])


def _divide(backend: Backend, x: Array, groups: list[np.ndarray], leaf_size: int, seed: Any) -> _Merges:
    """The merges within the groups. Rows in parts are split only until a group can be held whole."""
    storage = storage_of(x)
    held = 0 if storage.at_hand else storage.comfortable_bytes // (8 * x.shape[1])
    pending, leaves, splits, found = list(groups), [], [], list[_Merges]()
    while pending:
        rows = pending.pop()
        if len(rows) <= max(leaf_size, held):
            leaves.append(rows)
            continue
        report(backend, "Splitting", lambda: sum(map(len, leaves)), x.shape[0])
        with quiet():
            apart, cost = _bisect(backend, x, rows, seed)
        pending += [rows[~apart], rows[apart]]
        splits.append((rows[0], rows[apart][0], cost))

    if not storage.at_hand:
        rows, bounds = np.concatenate(leaves), [0, *itertools.accumulate(map(len, leaves))]
        chosen = x.subset(rows, bounds)
        found = _divide_each(backend, chosen, aligned(chosen, rows), leaf_size=leaf_size, seed=seed)
    for rows in leaves[len(found) :]:
        report(backend, "Merging", lambda: len(found), len(leaves))
        with quiet():
            found.append(_ward_merges(backend, x, rows, min(leaf_size, x.shape[0])))
    highest = {rows[0]: merges.costs.max(initial=0) for rows, merges in zip(leaves, found, strict=True)}
    for first, second, cost in reversed(splits):
        highest[first] = max(cost, highest[first], highest.pop(second))
        found.append(_Merges(np.array([first]), np.array([second]), np.array([highest[first]])))
    return _joined(found)


@over_rows(operator.add)
def _divide_each(backend: Backend, x: Array, rows: Array, *, leaf_size: int, seed: int) -> list[_Merges]:
    with quiet():
        first, second, costs = _divide(backend, x, [np.arange(x.shape[0])], leaf_size, seed)
    names = backend.to_host(rows)
    return [_Merges(names[first], names[second], costs)]


def _ward_merges(backend: Backend, x: Array, rows: np.ndarray, bucket: int) -> _Merges:
    if len(rows) == 1:
        return _joined([])
    return _on_host(backend, _ward(backend, *_gathered(backend, x, rows, bucket)), rows)


def _on_host(backend: Backend, edges: Edges, rows: np.ndarray) -> _Merges:
    first, second, costs, times = map(backend.to_host, edges)
    real = np.flatnonzero(second < len(rows))
    order = real[np.lexsort((times[real], costs[real]))]
    return _Merges(rows[first[order]], rows[second[order]], costs[order].astype(float))


@staged
def _ward(backend: Backend, points: Array, sizes: Array) -> Edges:
    ward, sizes = METHODS["ward"], backend.xp.astype(sizes, points.dtype)
    store = MeansStore.of_rows(backend, points, SQUARES, mergeable=True)
    return merge_all(backend, store.weighted(backend, sizes, ward.means), sizes, ward)


@staged
def _group_means(backend: Backend, x: Array, members: Array, labels: Array) -> tuple[Array, Array]:
    """About one member, so that the means of data far from 0 keep their digits."""
    anchors = take_rows(backend, x, members)
    sums = passes.moments(backend, x[None, ...], None, anchors[None, ...], aligned(x, labels)[None, :])
    shifts = sums.offset[0, ...] / sums.weight[0, :, None]
    return backend.xp.astype(anchors, backend.wide) - anchors[:1, :] + shifts, sums.weight[0, :]


def _merge_groups(
    backend: Backend, x: Array, groups: list[np.ndarray], labels: np.ndarray, method: Method
) -> _Merges:
    if len(groups) == 1:
        return _joined([])
    firsts = np.array([rows[0] for rows in groups])
    means, sizes = _group_means(
        backend, x, backend.asarray(firsts, backend.index), backend.asarray(labels, backend.index)
    )
    if method.name == "ward":
        return _on_host(backend, _ward(backend, means, sizes), firsts)
    # Another linkage gives the shape; the heights stay Ward's, to match those below.
    merges = backend.to_host(build_tree(backend, DenseRows(means, EUCLIDEAN), method).merges)
    nodes, found = list(zip(firsts, backend.to_host(means), backend.to_host(sizes), strict=True)), []
    for (first, a, size_a), (second, b, size_b) in ((nodes[i], nodes[j]) for i, j in merges):
        share = size_b / (size_a + size_b)
        nodes.append((first, a + share * (b - a), size_a + size_b))
        found.append((first, second, 2 * size_a * share * np.dot(b - a, b - a)))
    return _Merges(*map(np.array, zip(*found, strict=True)))


@staged
def _join(backend: Backend, first: Array, second: Array) -> tuple[Array, Array]:
    return backend.join_edges(first, second)
