"""The public k-means call and its result."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from xpcluster._data import passes
from xpcluster._data.arrays import check_finite, check_rows, check_weights, on_backend, same_type
from xpcluster._data.entry import fitting, with_columns_of_x
from xpcluster._data.metrics import METRICS, Metric, transform_rows
from xpcluster._data.names import Names, same_columns
from xpcluster._data.parts import deliver
from xpcluster._data.parts.opening import open_rows, require_rows
from xpcluster._data.units import in_units, spanned, unit_for
from xpcluster._kmeans import gradients
from xpcluster._kmeans.lloyd import Runs, lloyd
from xpcluster._kmeans.seeding import SEEDINGS, Seeding, n_trials
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.centers import first_best
from xpcluster._primitives.records import static
from xpcluster._results.declaring import result
from xpcluster._results.frames import Named, Sheet, by_column
from xpcluster._results.printing import counted, listing, members, summary
from xpcluster._runtime.arguments import check_count, check_real, check_seed, check_starts, choose
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.guards import guarded, refuse, warn
from xpcluster._system.typing import Array, ArrayLike

MEAN_METRICS = {name: metric for name, metric in METRICS.items() if metric.from_squares}

_RESTART_WORK = 4.2e7
_MOST_RESTARTS = 32
_BATCH_WORK = 2**25
# What iterating costs for each number of the data, whatever the number of centers.
_ROW_WORK = 160


@result
class KMeansResult(Named):
    """A k-means fit. Arrays are in the library and on the device of the input.

    Attributes
    ----------
    labels : integer array of shape (n,)
        The nearest center of each row, the lowest on a tie.
    centers : array of shape (k, d)
        Of length 1 for spherical k-means.
    inertia : 0-d array
        The weighted sum of squared distances to the centers; of cosine distances if spherical.
    sizes, within_ss : arrays of shape (k,)
        The number of rows in each cluster, and its part of the inertia.
    total_ss : 0-d array
        The inertia of a single cluster.
    n_iter : int
    converged : bool
        False if `max_iter` ended the fit.
    """

    labels: Array
    centers: Array
    inertia: Array
    sizes: Array
    within_ss: Array
    total_ss: Array
    n_iter: int
    converged: bool
    metric: str = static()

    @guarded
    def predict(self, y: ArrayLike, *, backend: str | None = None) -> Array:
        """Return the nearest center of each row of `y`, the lowest on a tie. `backend` is as for `kmeans`.

        Examples
        --------
        >>> import xpcluster as xc
        >>> fit = xc.kmeans([[0], [1], [8], [9]], 2, init=[[0], [9]])
        >>> print(fit.predict([[2], [7]]))
        [0 1]
        """
        return self._predict(open_rows("y", same_columns("y", y, self.columns), backend))

    def _predict(self, y: ArrayLike) -> Array:
        with running_on(self.centers, y=y) as backend:
            check_finite(backend, "centers", self.centers)
            y = check_rows(backend, "y", y, n_columns=self.centers.shape[1])
            require_rows(backend, "A prediction", y, MEAN_METRICS[self.metric].degree == 0, row_size=8)
            backend = backend.for_work(y.shape[0] * math.prod(self.centers.shape)).for_rows_of(y)
            y, centers = same_type(backend, y, self.centers)
            y, centers, _ = in_working_units(backend, "y", y, centers, MEAN_METRICS[self.metric])
            return deliver(_nearest_centers(backend, y, centers), [((), backend.index)])[0]

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        clusters, columns = range(self.sizes.shape[0]), self.columns or range(self.centers.shape[1])
        return {
            "labels": lambda: self._by_row(cluster=self.labels),
            "centers": lambda: Sheet("cluster", clusters, by_column(columns, self.centers)),
            "clusters": lambda: Sheet("cluster", clusters, {"size": self.sizes, "within_ss": self.within_ss}),
        }

    def __repr__(self) -> str:
        share = 1 - float(self.inertia) / float(self.total_ss) if float(self.total_ss) > 0 else 0
        ending = "converged after" if self.converged else "stopped by max_iter after"
        size = f"{counted(self.labels.shape[0], 'row')} in {counted(self.sizes.shape[0], 'cluster')}"
        return summary(
            f"k-means ({self.metric}): {size}",
            {
                "sizes": listing(self.sizes, "d", 12),
                "inertia": f"{float(self.inertia):.7g} (the clusters explain {share:.1%} of the total)",
                "fit": f"{ending} {counted(self.n_iter, 'iteration')}",
                **members(self.names, self.labels),
            },
        )


class RunSettings(NamedTuple):
    """How to run k-means from random starts."""

    n_clusters: int
    seeding: Seeding
    seed: Any
    max_iter: int = 300
    tol: float = 1e-4
    spherical: bool = False


@with_columns_of_x("init")
@fitting
def kmeans(
    x: ArrayLike,
    n_clusters: int,
    *,
    init: str | ArrayLike = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    metric: str = "euclidean",
    sample_weight: ArrayLike = None,
    seed: Any = 0,
    backend: str | None = None,
    names: Names = None,
    progress: bool = False,
) -> KMeansResult:
    """Cluster rows around `n_clusters` means with Lloyd's algorithm.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row.
    n_clusters : int
        From 1 to n.
    init : {"k-means++", "random", "random-partition"} or array of shape (n_clusters, d)
        Greedy k-means++, distinct random rows, the means of random groups, or the centers of one start.
    n_init : int or "auto"
        Starts to try; the lowest inertia wins. "auto" goes by shape, from 32 on small data to 1 on large.
    max_iter : int
        The most iterations of one start.
    tol : float
        Stop once the squared moves of the centers add up to at most `tol` times the mean column
        variance (or 100 times the variance within clusters, if less). 0 runs until no label changes.
    metric : {"euclidean", "sqeuclidean", "cosine", "correlation"}
        The last two give spherical k-means.
    sample_weight : array of shape (n,), optional
        Non-negative weights of the rows.
    seed : int or JAX key
        The same integer gives the same starts on every backend.
    backend : {"cupy", "auto", "numpy"}, optional
        Stream host data through this backend; results are then on the host. `x` may also be a memory-mapped
        file or a Zarr array of any length, or a Dask array.
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.
    progress : bool
        Show a progress bar on long work.

    Returns
    -------
    KMeansResult

    References
    ----------
    Lloyd, S. P. (1982). Least squares quantization in PCM. *IEEE Transactions on Information Theory*,
    28(2), 129-137.

    Arthur, D. and Vassilvitskii, S. (2007). k-means++: the advantages of careful seeding. *Proceedings of
    the 18th ACM-SIAM Symposium on Discrete Algorithms*, 1027-1035.

    Examples
    --------
    >>> import xpcluster as xc
    >>> x = [[1, 0], [1, 2], [8, 0], [8, 2], [8, 4]]
    >>> fit = xc.kmeans(x, 2)
    >>> print(fit.centers[fit.labels].round(3))  # The center of each row.
    [[1. 1.]
     [1. 1.]
     [8. 2.]
     [8. 2.]
     [8. 2.]]
    >>> print(fit.inertia.round(3))
    10.0
    """
    with running_on(x) as engine:
        xp, x = engine.xp, check_rows(engine, "x", x)
        n_rows, n_columns = x.shape
        n_clusters = check_count("n_clusters", n_clusters, 1, n_rows, "the number of rows")
        max_iter, tol = check_count("max_iter", max_iter, 1), check_real("tol", tol, 0)
        measure, seed = mean_metric(metric), check_seed(engine, seed)
        centers = None if isinstance(init, str) else _check_centers(engine, init, n_clusters, x, measure)
        n_init = check_starts(n_init, centers is not None) or count_starts(n_rows, n_columns, n_clusters)
        # For each row: labels, the seeding's trials, and bounds to each center or to each group of centers.
        n_bounds = n_clusters if 3 * n_clusters <= n_columns else min(n_clusters / 8, 32)
        require_rows(engine, "k-means", x, measure.degree == 0, 8 + 2 * n_trials(n_clusters) + n_bounds)
        engine = engine.for_work((n_init * n_clusters + _ROW_WORK) * n_rows * n_columns).for_rows_of(x)
        rows, centers, unit = in_working_units(engine, "x", x, centers, measure)
        weights, weight_unit = None, engine.full((), 1, engine.wide)
        if sample_weight is not None:
            sample_weight, weight_unit = check_weights(engine, "sample_weight", sample_weight, x)
            weights = engine.constant(sample_weight) / weight_unit

        spherical = measure.degree == 0
        if centers is None:
            settings = RunSettings(n_clusters, choose("init", init, SEEDINGS), seed, max_iter, tol, spherical)
            run = best_of_starts(engine, rows, weights, settings, n_init)
        else:
            run = lloyd(
                engine, rows[None, ...], weights, centers[None, ...], max_iter, tol, spherical=spherical
            )
        floats, labels, sizes, n_iter, converged, n_filled = _report(
            engine, run, unit, weight_unit, spherical=spherical
        )
        (labels,) = deliver(labels, [((), engine.index)])
        if (filled := engine.read(n_filled)) not in (None, n_clusters):
            cause = (
                f"x has only {counted(filled, 'distinct point')}" if converged else "max_iter ended the fit"
            )
            warn(f"Only {filled} of n_clusters={n_clusters} clusters have rows: {cause}.")
        refuse(
            engine,
            ~xp.isfinite(floats[3]),
            "The sums of squares overflow. Rescale x, or use a wider float type.",
        )
        centers, inertia, within, total = engine.with_gradient(
            floats, gradients.cluster_means, x, sample_weight, labels, floats[0], metric=measure
        )
        ending = engine.plain(n_iter), engine.plain(converged)
        return KMeansResult(labels, centers, inertia, sizes, within, total, *ending, metric)


def mean_metric(name: str) -> Metric:
    if name in (*METRICS, "precomputed") and name not in MEAN_METRICS:
        raise ValueError(
            f"k-means needs a metric that means minimise, and metric={name!r} is not one. "
            f"Choose from: {', '.join(MEAN_METRICS)}; or use linkage."
        )
    return choose("metric", name, MEAN_METRICS)


def _check_centers(backend: Backend, init: ArrayLike, n_clusters: int, x: Array, metric: Metric) -> Array:
    centers = on_backend(backend, "init", init, x.dtype)
    if centers.shape != (n_clusters, x.shape[1]):
        raise ValueError(
            f"init must be one of {', '.join(SEEDINGS)}, or centers of shape (n_clusters, d) = "
            f"{(n_clusters, x.shape[1])}; got shape {centers.shape}."
        )
    return transform_rows(backend, "init", check_finite(backend, "init", centers).values, metric)


def count_starts(n_rows: int, n_columns: int, n_clusters: int) -> int:
    work = n_rows * (n_columns + 8) * max(n_clusters, 16)
    return 1 if n_clusters == 1 else min(max(int(_RESTART_WORK / work), 1), _MOST_RESTARTS)


def in_working_units(
    backend: Backend, name: str, x: Array, centers: Array | None, metric: Metric
) -> tuple[Array, Array | None, Array]:
    x, centers = (
        backend.contiguous(backend.constant(x)),
        None if centers is None else backend.constant(centers),
    )
    magnitude = check_finite(backend, name, x).magnitude
    if metric.degree == 0:
        return transform_rows(backend, name, x, metric), centers, backend.full((), 1, x.dtype)
    if centers is not None:
        magnitude = backend.xp.maximum(magnitude, backend.largest_magnitude(centers))
    unit = unit_for(backend, magnitude, only_if_needed=True)
    tiny = spanned(backend, name, x, magnitude)
    if backend.read(tiny) is not False:
        unit = backend.xp.where(tiny, unit_for(backend, magnitude), unit)
    return in_units(backend, x, unit), None if centers is None else in_units(backend, centers, unit), unit


def runs_per_batch(
    backend: Backend, n_rows: int, n_columns: int, n_clusters: int, own_data: bool = False
) -> int:
    """How many runs to do at once: small ones share each call, large ones gain nothing by it."""
    run_size = n_rows * (n_trials(n_clusters) + 8 + 2 * n_columns * own_data) + 8 * n_clusters * n_columns
    return (
        backend.block_rows(run_size, max(_BATCH_WORK // (n_rows * n_columns * n_clusters), 1))
        if n_rows * n_columns * n_clusters < _BATCH_WORK / 2
        else 1
    )


def run_batch(
    backend: Backend, x: Array, weights: Array | None, settings: RunSettings, numbers: range
) -> Runs:
    """Run the starts with these `numbers` on the (1 or r, n, d) rows `x`."""
    centers = settings.seeding(backend, x, weights, settings.seed, numbers, settings.n_clusters)
    return lloyd(backend, x, weights, centers, settings.max_iter, settings.tol, spherical=settings.spherical)


def best_of_starts(
    backend: Backend, x: Array, weights: Array | None, settings: RunSettings, n_starts: int
) -> Runs:
    n_batches = math.ceil(n_starts / runs_per_batch(backend, x.shape[0], x.shape[1], settings.n_clusters))
    size, best = math.ceil(n_starts / n_batches), None
    for first in range(0, n_starts, size):
        runs = run_batch(backend, x[None, ...], weights, settings, range(first, min(first + size, n_starts)))
        best = _keep_best(backend, best, runs)
    assert best is not None
    return best


@staged
def _keep_best(backend: Backend, earlier: Runs | None, runs: Runs) -> Runs:
    xp, labels = backend.xp, (None if earlier is None else earlier.labels, runs.labels)
    # Labels may be in parts, so they are chosen apart.
    batches = [batch._replace(labels=batch.n_iter) for batch in (earlier, runs) if batch is not None]
    runs = Runs(*(xp.concat(parts, axis=0) for parts in zip(*batches, strict=True)))
    best = first_best(backend, xp.sum(runs.square, axis=1), runs.centers)[None]
    return Runs(*(xp.take(part, best, axis=0) for part in runs))._replace(
        labels=passes.one_run(backend, *labels, best)
    )


@staged
def _report(
    backend: Backend, run: Runs, unit: Array, weight_unit: Array, *, spherical: bool
) -> tuple[Array, ...]:
    xp, dtype = backend.xp, run.centers.dtype
    within, total = run.square[0, :], run.within[0] + run.between[0]
    if spherical:
        # On unit vectors 1 - cos is half the squared distance; the mean's length gives the total's.
        within, total = within / 2, total / (1 + xp.sqrt(xp.maximum(1 - total / xp.sum(run.weight), 0.0)))
    inertia, within, total = (
        xp.astype(v * unit * weight_unit * unit, dtype) for v in (xp.sum(within), within, total)
    )
    floats, labels = (
        (run.centers[0, ...] * unit, inertia, within, total),
        passes.final_labels(backend, run.labels),
    )
    return floats, labels, run.sizes[0, :], run.n_iter[0], run.converged[0], xp.count_nonzero(run.weight)


@staged
def _nearest_centers(backend: Backend, y: Array, centers: Array) -> tuple[Array]:
    return passes.final_labels(backend, passes.assign(backend, y[None, ...], centers[None, ...]).labels)
