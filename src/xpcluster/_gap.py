"""The gap statistic (Tibshirani, Walther and Hastie, 2001), as R's ``clusGap``."""

import math
from collections.abc import Callable
from typing import Any

from xpcluster._data.arrays import check_finite, check_rows
from xpcluster._data.entry import fitting
from xpcluster._data.metrics import EUCLIDEAN, find_metric, transform_rows
from xpcluster._data.names import Names
from xpcluster._data.parts.opening import require_rows
from xpcluster._data.rows import DenseRows
from xpcluster._data.units import in_units, unit_for
from xpcluster._kmeans.fit import RunSettings, mean_metric, run_batch, runs_per_batch
from xpcluster._kmeans.lloyd import split_squares
from xpcluster._kmeans.seeding import plus_plus
from xpcluster._kmedoids.fit import labels_by_count
from xpcluster._linkage.methods import DEFAULT_BETA
from xpcluster._methods import METHODS, Recipe
from xpcluster._pca.fit import fit_pca
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.centers import first_best, pick_rows
from xpcluster._primitives.control import Rows
from xpcluster._primitives.records import static
from xpcluster._results.declaring import result
from xpcluster._results.frames import Named, Sheet
from xpcluster._results.printing import grid
from xpcluster._runtime.arguments import check_concrete, check_count, check_seed, choose
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.progress import quiet, report
from xpcluster._system.typing import Array, ArrayLike
from xpcluster._tree import Tree


@result
class GapResult(Named):
    """The gap statistic for 1 to `max_clusters` clusters; entry i is for i + 1 clusters.

    Attributes
    ----------
    n_clusters : int
        The number that the rule picks.
    gap : array
        `expected_log_w` - `log_w`.
    se : array
        The standard error of the simulation.
    log_w, expected_log_w : arrays
        The log of the dispersion within clusters, and its mean over the references. A dispersion of 0
        counts as one of rounding size, so all are finite.
    """

    n_clusters: int
    gap: Array
    se: Array
    log_w: Array
    expected_log_w: Array
    method: str = static()
    rule: str = static()

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        columns = {name: getattr(self, name) for name in ("log_w", "expected_log_w", "gap", "se")}
        return {"gap": lambda: Sheet("k", range(1, self.gap.shape[0] + 1), columns)}

    def __repr__(self) -> str:
        with running_on(self.gap) as backend:
            table = backend.xp.stack([self.log_w, self.expected_log_w, self.gap, self.se], axis=1)
        title = f"Gap statistic ({self.method}): {self.rule} picks k = {self.n_clusters}"
        return grid(
            title,
            [f"k = {i + 1}" for i in range(table.shape[0])],
            ["log W", "expected", "gap", "se"],
            table,
            most=20,
        )


def _first(backend: Backend, flags: Array) -> Array:
    """The first true place, or the one after the last."""
    return backend.xp.count_nonzero(backend.xp.cumulative_sum(backend.xp.astype(flags, backend.index)) == 0)


def _first_peak(backend: Backend, gap: Array, se: Array) -> Array:
    return _first(backend, gap[1:] <= gap[:-1])


def _highest(backend: Backend, gap: Array, se: Array) -> Array:
    return backend.xp.argmax(gap)


def _within_se_of(peak: Callable[..., Array]) -> Callable[..., Array]:
    return lambda backend, gap, se: _first(backend, gap >= (gap - se)[peak(backend, gap, se)[None]])


RULES: dict[str, Callable[..., Array]] = {
    "firstSEmax": _within_se_of(_first_peak),
    "Tibs2001SEmax": lambda backend, gap, se: _first(backend, gap[:-1] >= (gap - se)[1:]),
    "globalSEmax": _within_se_of(_highest),
    "firstmax": _first_peak,
    "globalmax": _highest,
}


@fitting
def gap_statistic(
    x: ArrayLike,
    max_clusters: int = 10,
    *,
    method: str = "kmeans",
    n_refs: int = 100,
    reference: str = "pca",
    power: int = 2,
    rule: str = "firstSEmax",
    seed: Any = 0,
    metric: str = "euclidean",
    p: float = 2,
    beta: float = DEFAULT_BETA,
    n_init: int = 5,
    names: Names = None,
    progress: bool = False,
) -> GapResult:
    """Choose a number of clusters by comparing their tightness with that in uniform data.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row.
    max_clusters : int
        Try from 1 to this many, at most n - 1.
    method : str
        "kmeans", "kmedoids", "diana" or any linkage.
    n_refs : int
        How many uniform references to cluster.
    reference : {"pca", "box"}
        Draw them in the box of the data along its principal axes, or along its columns.
    power : {1, 2}
        Of the distances in the dispersion. With 2 it is half the inertia. R's default is 1.
    rule : {"firstSEmax", "Tibs2001SEmax", "globalSEmax", "firstmax", "globalmax"}
        As in R's ``maxSE``.
    seed : int
    metric, p, beta
        For the clustering. As in R, the dispersion is always Euclidean.
    n_init : int
        Starts for each k-means fit. k-medoids has one, PAM's.
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.
    progress : bool
        Show a progress bar on long work.

    Returns
    -------
    GapResult

    References
    ----------
    Tibshirani, R., Walther, G. and Hastie, T. (2001). Estimating the number of clusters in a data set via
    the gap statistic. *Journal of the Royal Statistical Society B*, 63(2), 411-423.

    Examples
    --------
    >>> import numpy as np
    >>> import xpcluster as xc
    >>> noise = np.random.default_rng(0).normal(size=(60, 2))
    >>> x = np.repeat([[0, 0], [20, 0], [0, 20]], 20, axis=0) + noise
    >>> xc.gap_statistic(x, 5, n_refs=20).n_clusters
    3
    """
    with running_on(x) as backend:
        xp, recipe = backend.xp, Recipe(method, metric, p, beta, check_seed(backend, seed))
        if metric == "precomputed":
            raise ValueError(
                "The gap statistic draws references like the rows of x, so metric='precomputed' cannot work. "
                "Pass rows, such as mds(...).points."
            )
        choose("method", method, {name: None for name in METHODS if name != "middle-out"})
        recipe.check()
        x = check_rows(backend, "x", x, min_rows=2)
        check_concrete(backend, "gap_statistic", x)
        max_clusters = check_count(
            "max_clusters", max_clusters, 1, x.shape[0] - 1, "one less than the number of rows"
        )
        n_refs, n_init = check_count("n_refs", n_refs, 2), check_count("n_init", n_init, 1)
        power, pick = check_count("power", power, 1, 2, "R's d.power"), choose("rule", rule, RULES)
        along_axes = choose("reference", reference, {"pca": True, "box": False})
        require_rows(backend, "The gap statistic", x, copies=8, row_size=16 * max_clusters)
        backend = backend.for_work(
            math.prod(x.shape) * (n_refs * max_clusters if method == "kmeans" else 2 * x.shape[0])
        )
        unit = unit_for(backend, check_finite(backend, "x", x).magnitude, only_if_needed=True)
        x = in_units(backend, x, unit)
        box = _box(backend, x, along_axes)

        size = max(runs_per_batch(backend, x.shape[0], x.shape[1], max_clusters, own_data=True) // n_init, 1)
        size = math.ceil((n_refs + 1) / math.ceil((n_refs + 1) / size))
        dispersions: list[Array] = []
        for first in range(0, n_refs + 1, size):
            numbers = range(first, min(first + size, n_refs + 1))
            sets = _data_sets(
                backend,
                x,
                box,
                backend.uniform(backend.fork(recipe.seed), numbers, (x.shape[0], box[0].shape[0])),
                first,
            )
            with quiet():
                labels = _cluster_sets(backend, sets, recipe, max_clusters, numbers, n_init)
            report(backend, "Gap references", dispersions.__len__, n_refs + 1)
            dispersions += [
                _dispersions(backend, sets[i, ...], labels[i, ...], power=power) for i in range(len(numbers))
            ]
        gap, se, log_w, expected = _statistics(backend, xp.stack(dispersions), unit, power=power)
        return GapResult(backend.plain(pick(backend, gap, se) + 1), gap, se, log_w, expected, method, rule)


def _box(backend: Backend, x: Array, along_axes: bool) -> tuple[Array, Array, Array | None, Array | None]:
    """The low and high corners, and the axes and center that they are measured by."""
    fit = fit_pca(backend, x, min(x.shape)) if along_axes else None
    spanned = x if fit is None else fit.scores
    corners = backend.xp.min(spanned, axis=0), backend.xp.max(spanned, axis=0)
    return (*corners, None, None) if fit is None else (*corners, fit.components, fit.center)


@staged
def _data_sets(backend: Backend, x: Array, box: tuple[Array, ...], draws: Array, first: int) -> Array:
    """(s, n, d) references, from the one numbered `first`. Number 0 is the data itself."""
    xp, (low, high, axes, center) = backend.xp, box
    sets = low + xp.astype(draws, x.dtype) * (high - low)
    sets = sets if axes is None else sets @ axes + center
    return xp.where((backend.arange(draws.shape[0]) + first == 0)[:, None, None], x, sets)


def _cluster_sets(
    backend: Backend, sets: Array, recipe: Recipe, max_clusters: int, numbers: range, n_init: int
) -> Array:
    """The (s, max_clusters, n) labels of each data set, for each number of clusters."""
    xp, (n_sets, n_rows, n_columns), counts = backend.xp, sets.shape, range(2, max_clusters + 1)
    together = backend.full((n_sets, n_rows), 0, backend.index)
    if recipe.one_tree:
        trees = (recipe.fit(sets[i, ...], 1) for i in range(n_sets))
        return xp.stack([tree.cut([1, *counts]).mT for tree in trees if isinstance(tree, Tree)])
    if recipe.method == "kmedoids":
        metric = find_metric(recipe.metric, recipe.p, n_columns)
        by_set = (labels_by_count(backend, DenseRows(sets[i, ...], metric), counts) for i in range(n_sets))
        return xp.stack([xp.stack([together[0, :], *labels]) for labels in by_set])

    metric = mean_metric(recipe.metric)
    rows = xp.reshape(transform_rows(backend, "x", xp.reshape(sets, (-1, n_columns)), metric), sets.shape)
    rows = rows if n_sets == 1 else xp.repeat(rows, n_init, axis=0)
    starts = range(numbers.start * n_init, numbers.stop * n_init)

    def best_labels(n_clusters: int) -> Array:
        settings = RunSettings(n_clusters, plus_plus, recipe.seed, tol=0, spherical=metric.degree == 0)
        runs = run_batch(backend, rows, None, settings, starts)
        return _best_labels(backend, runs.labels, runs.within, n_init=n_init)

    return xp.stack([together, *reversed(backend.run_all(best_labels, counts[::-1]))], axis=1)


@staged
def _best_labels(backend: Backend, labels: Array, costs: Array, *, n_init: int) -> Array:
    xp = backend.xp
    best = first_best(backend, xp.reshape(costs, (-1, n_init)), costs)[:, None]
    return xp.astype(
        pick_rows(backend, xp.reshape(labels, (-1, n_init, labels.shape[1])), best)[:, 0, :], backend.index
    )


@staged
def _dispersions(backend: Backend, x: Array, labels: Array, *, power: int) -> Array:
    """R's W for each of the (k, n) `labels`: half the sum over clusters of their pairs' distances / size."""
    xp, (n_counts, n_rows) = backend.xp, labels.shape
    centers = xp.broadcast_to(x[None, :1, :], (n_counts, n_counts, x.shape[1]))
    sums = backend.moments(x[None, ...], None, centers, labels)
    sizes = xp.maximum(sums.weight, 1.0)
    if power == 2:
        centers = xp.astype(centers + sums.offset / sizes[..., None], x.dtype)
        return (
            xp.maximum(
                split_squares(backend, centers, backend.moments(x[None, ...], None, centers, labels))[0], 0.0
            )
            / 2
        )

    shares = 0.25 / sizes[backend.arange(n_counts)[:, None], labels]

    def block(rows: Rows) -> tuple[Array]:
        distances, columns = (
            backend.distance_block(x, x[rows, ...], EUCLIDEAN.formula),
            backend.arange(labels[:, rows].shape[1]),
        )
        within = [
            backend.segment_sum(distances, labels[i, :], i + 1)[labels[i, rows], columns]
            for i in range(n_counts)
        ]
        return (xp.vecdot(xp.stack(within), shares[:, rows]),)

    return backend.sum_rows(block, n_rows, 2 * n_rows, 64)[0]


@staged
def _statistics(backend: Backend, dispersions: Array, unit: Array, *, power: int) -> tuple[Array, ...]:
    xp, n_refs, limits = backend.xp, dispersions.shape[0] - 1, backend.xp.finfo(unit.dtype)
    floor = xp.maximum(dispersions[:, :1] * float(limits.eps) ** power, float(limits.smallest_normal))
    logs = xp.log(xp.maximum(dispersions, floor))
    expected, shift = xp.mean(logs[1:, :], axis=0), power * xp.log(xp.astype(unit, logs.dtype))
    se = xp.std(logs[1:, :], axis=0, correction=1) * math.sqrt(1 + 1 / n_refs)
    return tuple(
        xp.astype(part, unit.dtype)
        for part in (expected - logs[0, :], se, logs[0, :] + shift, expected + shift)
    )
