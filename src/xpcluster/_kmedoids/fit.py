"""The public k-medoids call and its result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpcluster._data.arrays import check_finite, check_library, check_rows
from xpcluster._data.entry import fitting
from xpcluster._data.given_distances import stored_if_faster
from xpcluster._data.labels import count_codes
from xpcluster._data.metrics import Metric, find_metric, prepare
from xpcluster._data.names import Names, same_columns
from xpcluster._data.observations import Observations, edge_lengths
from xpcluster._data.opening import observations_of
from xpcluster._data.units import check_fits
from xpcluster._kmedoids.swaps import build, swap
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.centers import first_best
from xpcluster._primitives.control import Rows
from xpcluster._primitives.records import static
from xpcluster._results.declaring import result
from xpcluster._results.frames import Named, Sheet, by_column, unused
from xpcluster._results.printing import counted, listing, name_list, summary
from xpcluster._runtime.arguments import check_count, check_seed, check_starts, choose
from xpcluster._runtime.dispatch import library_of, running_on, to_host
from xpcluster._runtime.guards import guarded, refuse
from xpcluster._system.typing import Array, ArrayLike

# Up to this n^2 k, the first start is R's PAM. Restarts fill the second amount, up to their limit.
_PAM_WORK = 1e8
_RESTART_WORK = 2e7
_MOST_RESTARTS = 12
_EAGER_WIDTH = 128
# Many medoids mean many swaps, and each ends its block of candidates.
_EAGER_SCORES = 2**15


@result
class KMedoidsResult(Named):
    """A k-medoids fit. Arrays are in the library and on the device of the input.

    Attributes
    ----------
    medoids : integer array of shape (k,)
        Row numbers, rising.
    labels : integer array of shape (n,)
        The nearest medoid of each row, the lowest on a tie. A medoid is always in its own cluster.
    cost : 0-d array
        The total distance from the rows to their medoids.
    sizes : integer array of shape (k,)
    centers : array of shape (k, d), or None
        The medoids' rows; None for precomputed distances.
    """

    medoids: Array
    labels: Array
    cost: Array
    sizes: Array
    centers: Array | None
    metric: str = static()
    p: float = static()

    @guarded
    def predict(self, y: ArrayLike) -> Array:
        """Return the nearest medoid of each row of `y`, the lowest on a tie.

        After a fit on precomputed distances, `y` holds the (m, n) distances to the fitted rows.

        Examples
        --------
        >>> import xpcluster as xc
        >>> fit = xc.kmedoids([[0], [1], [2], [7], [8], [9]], 2)
        >>> print(fit.predict([[3], [6]]))
        [0 1]
        """
        y = same_columns("y", y, self.columns)
        with running_on(self.labels, y=y) as backend:
            check_finite(backend, "cost", self.cost[None])
            xp = backend.xp
            if self.centers is None:
                y = check_rows(backend, "y", y, n_columns=self.labels.shape[0])
                return xp.argmin(xp.take(check_finite(backend, "y", y).values, self.medoids, axis=1), axis=1)
            y = check_rows(backend, "y", y, n_columns=self.centers.shape[1])
            y, centers = (
                xp.astype(part, xp.result_type(y, self.centers), copy=False) for part in (y, self.centers)
            )
            backend, metric = (
                backend.for_work(y.shape[0] * y.shape[1] * centers.shape[0]),
                find_metric(self.metric, self.p, y.shape[1]),
            )
            return _nearest(backend, *prepare(backend, centers, y, metric)[:2], metric=metric)

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        def medoids() -> Sheet:
            rows, values = to_host(self.medoids), {}
            if self.centers is not None:
                values = by_column(self.columns or range(self.centers.shape[1]), self.centers)
            return Sheet(
                "name",
                [self.names[row] if self.names else row for row in rows],
                {unused("row", values): rows, unused("size", values): self.sizes} | values,
            )

        return {"labels": lambda: self._by_row(cluster=self.labels), "medoids": medoids}

    def __repr__(self) -> str:
        size = f"{counted(self.labels.shape[0], 'row')} in {counted(self.medoids.shape[0], 'cluster')}"
        lines = {"medoid rows": listing(self.medoids, "d", 12), "sizes": listing(self.sizes, "d", 12)}
        if self.names:
            lines["medoids"] = name_list(self.names, to_host(self.medoids), 8)
        return summary(
            f"k-medoids ({self.metric}): {size}", lines | {"total distance": f"{float(self.cost):.7g}"}
        )


@fitting
def kmedoids(
    x: ArrayLike,
    n_clusters: int,
    *,
    metric: str = "euclidean",
    p: float = 2,
    init: str | ArrayLike = "auto",
    n_init: int | str = "auto",
    seed: Any = 0,
    names: Names = None,
    progress: bool = False,
) -> KMedoidsResult:
    """Choose `n_clusters` rows so that the total distance to the nearest is low, as R's ``pam``.

    No single swap of a medoid with another row improves the result. If the matrix of distances would
    not fit in memory, they are computed again in blocks.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row; or their distances, square or condensed, with ``metric="precomputed"``.
    n_clusters : int
        From 1 to n.
    metric : str
        Any of `pairwise_distances`, or "precomputed".
    p : float
        The power of the Minkowski distance.
    init : {"auto", "build", "random"} or array of n_clusters row numbers
        The first start; the others are random. "build" runs R's ``pam``. "auto" is "build" while
        ``n * n * n_clusters`` is at most 1e8, else "random".
    n_init : int or "auto"
        Starts to try; the lowest cost wins. "auto" goes by shape, from 12 on small data to 1 on large.
    seed : int or JAX key
        The same integer gives the same starts on every backend.
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.
    progress : bool
        Show a progress bar on long work.

    Returns
    -------
    KMedoidsResult

    References
    ----------
    Kaufman, L. and Rousseeuw, P. J. (1990). *Finding Groups in Data: An Introduction to Cluster Analysis*.
    Wiley.

    Schubert, E. and Rousseeuw, P. J. (2021). Fast and eager k-medoids clustering: O(k) runtime improvement
    of the PAM, CLARA, and CLARANS algorithms. *Information Systems*, 101, 101804.

    Examples
    --------
    >>> import xpcluster as xc
    >>> x = [[0, 0], [0, 1], [0, 2], [8, 0], [8, 1], [8, 2]]
    >>> fit = xc.kmedoids(x, 2, metric="manhattan")
    >>> print(fit.medoids)
    [1 4]
    >>> print(fit.labels)
    [0 0 0 1 1 1]
    """
    with running_on(x) as backend:
        data = observations_of(backend, x, metric, p, min_rows=1)
        n_clusters = check_count("n_clusters", n_clusters, 1, data.n_rows, "the number of rows")
        if isinstance(init, str):
            choose("init", init, dict.fromkeys(["auto", "build", "random"]))
        else:
            init = _check_medoids(backend, init, n_clusters, data.n_rows)
        n_starts = check_starts(n_init, not isinstance(init, str))
        return fit_kmedoids(
            backend.for_work(3 * data.work), data, n_clusters, check_seed(backend, seed), init, n_starts
        )


def _check_medoids(backend: Backend, init: ArrayLike, n_clusters: int, n_rows: int) -> Array:
    xp = backend.xp
    rows = np.asarray(init) if library_of(init) == "numpy" else check_library(backend, "init", init)
    wanted = (
        f"init must be 'auto', 'build', 'random' or {n_clusters} different row numbers from 0 to {n_rows - 1}"
    )
    if rows.shape != (n_clusters,) or "int" not in str(rows.dtype):
        raise ValueError(f"{wanted}; got shape {rows.shape} and dtype {rows.dtype}.")
    rows = xp.sort(backend.asarray(rows, backend.index))
    refuse(
        backend,
        xp.any(rows[1:] == rows[:-1]) | (rows[0] < 0) | (rows[-1] >= n_rows),
        lambda: f"{wanted}; got {listing(rows, 'd')}.",
    )
    return rows


def fit_kmedoids(
    backend: Backend,
    data: Observations,
    n_clusters: int,
    seed: Any,
    init: str | Array = "auto",
    n_starts: int | None = None,
) -> KMedoidsResult:
    xp, n_rows, work = backend.xp, data.n_rows, data.n_rows**2 * n_clusters
    backend.require(
        5 * n_rows * n_clusters * backend.itemsize(data.dtype),
        f"A table of distances to {n_clusters:,} medoids",
        "Lower n_clusters.",
    )
    prepared, unit = data.prepared(backend)
    n_starts = n_starts or min(max(int(_RESTART_WORK / work), 1), _MOST_RESTARTS)
    stored = stored_if_faster(backend, prepared)
    eager = swap_width(backend, stored, steepest=False, n_clusters=n_clusters)
    if not isinstance(init, str):
        starts = [(init[None, :], eager)]
    elif init == "build" or (init == "auto" and work <= _PAM_WORK):
        steepest = swap_width(backend, stored, steepest=True, n_clusters=n_clusters)
        starts = [(build(backend, stored, n_clusters=n_clusters), steepest)]
    else:
        starts = []
    batch = backend.block_rows(4 * n_rows * (n_clusters + 4), _MOST_RESTARTS)
    for first in range(len(starts), n_starts, batch):
        draws = backend.uniform(seed, range(first, min(first + batch, n_starts)), (n_rows,))
        starts.append((backend.lowest(draws, n_clusters), eager))
    if len(starts) == 2 and starts[0][1] == eager:
        starts = [(xp.concat([starts[0][0], starts[1][0]], axis=0), eager)]
    found = [swap(backend, stored, medoids, width=width) for medoids, width in starts]
    medoids, labels, cost, sizes = _report(backend, prepared, unit, found)
    check_fits(backend, "The distances", cost[None])
    cost = backend.with_gradient(cost, _smooth_cost, data, medoids[labels])
    centers = None if data.coordinates is None else xp.take(data.coordinates.rows, medoids, axis=0)
    return KMedoidsResult(medoids, labels, cost, sizes, centers, data.metric_name, data.p)


def _smooth_cost(backend: Backend, data: Observations, own_medoids: Array) -> Array:
    return backend.xp.sum(edge_lengths(backend, data, backend.arange(data.n_rows), own_medoids))


def labels_by_count(backend: Backend, data: Observations, counts: range) -> list[Array]:
    """The labels from PAM's start, for each number of clusters. One start holds all the shorter ones."""
    stored = stored_if_faster(backend, data.prepared(backend)[0])
    start = build(backend, stored, n_clusters=counts.stop - 1)
    steepest = data.n_rows**2 * counts.stop <= _PAM_WORK
    width = swap_width(backend, stored, steepest, n_clusters=counts.stop)
    medoids = (swap(backend, stored, start[:, :k], width=width)[0][0, :] for k in counts)
    return [_label_rows(backend, stored, rows)[0] for rows in medoids]


def swap_width(backend: Backend, data: Observations, steepest: bool, n_clusters: int) -> int:
    """How many candidates to score at once. Their distances must be in memory."""
    n_rows = data.n_rows
    wanted = n_rows if steepest else min(n_rows, _EAGER_WIDTH, max(_EAGER_SCORES // n_clusters, 16))
    return wanted if data.is_stored and steepest else min(wanted, backend.block_rows(n_rows, wanted))


@staged
def _label_rows(backend: Backend, data: Observations, medoids: Array) -> tuple[Array, Array]:
    table = data.to_rows(backend, medoids)
    return backend.put(backend.xp.argmin(table, axis=1), medoids, backend.arange(medoids.shape[0])), table


@staged
def _report(
    backend: Backend, data: Observations, unit: Array, found: list[tuple[Array, Array]]
) -> tuple[Array, ...]:
    xp = backend.xp
    medoids, costs = (xp.concat(parts, axis=0) for parts in zip(*found, strict=True))
    medoids = xp.sort(xp.take(medoids, first_best(backend, costs, data.values)[None], axis=0)[0, :])
    labels, table = _label_rows(backend, data, medoids)
    cost = data.in_input_units(xp.sum(table[backend.arange(data.n_rows), labels], dtype=backend.wide), unit)
    return medoids, labels, xp.astype(cost, data.dtype), count_codes(backend, labels, medoids.shape[0])


@staged
def _nearest(backend: Backend, centers: Array, y: Array, *, metric: Metric) -> Array:
    def block(rows: Rows) -> tuple[Array]:
        return (backend.xp.argmin(backend.distance_block(y[rows, ...], centers, metric.formula), axis=1),)

    return backend.map_rows(block, y.shape[0], centers.shape[0] + y.shape[1])[0]
