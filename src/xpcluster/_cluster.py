"""The whole analysis in one call, as R's ``eclust``."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpcluster._data.entry import fitting
from xpcluster._data.labels import count_codes
from xpcluster._data.metrics import EUCLIDEAN
from xpcluster._data.names import Names
from xpcluster._data.observations import Observations
from xpcluster._data.opening import observations_of
from xpcluster._data.parts import take_rows
from xpcluster._data.parts.opening import open_rows
from xpcluster._gap import GapResult, gap_statistic
from xpcluster._linkage.methods import DEFAULT_BETA
from xpcluster._mds import fit_mds, landmark_points
from xpcluster._methods import MEANS_METHODS, Fit, Recipe, labels_of
from xpcluster._pca.fit import fit_pca
from xpcluster._primitives import Backend
from xpcluster._primitives.records import static
from xpcluster._results.declaring import result
from xpcluster._results.frames import Named, Sheet, by_column
from xpcluster._results.printing import counted, listing, members, summary
from xpcluster._runtime.arguments import check_concrete, check_count, check_flag, check_seed
from xpcluster._runtime.dispatch import computed, running_on, to_host
from xpcluster._scale import check_centerable, z_scores
from xpcluster._silhouette import widths
from xpcluster._system.typing import Array, ArrayLike

_LIMITS = [10, 20, 40]
_ROWS_PER_CLUSTER = 5
_GAP_ROWS = 1000
_MAP_ROWS = 5000
_LANDMARKS = 2000
_SILHOUETTE_PAIRS = 10**8
_FEWEST_WIDTHS = 1000


@result
class ClusterResult(Named):
    """A whole analysis. Arrays are in the library and on the device of the input.

    Attributes
    ----------
    labels : integer array of shape (n,)
        From a fit on all rows.
    n_clusters : int
    sizes : integer array of shape (n_clusters,)
    fit : KMeansResult, KMedoidsResult or Tree
    silhouette : array or None
        The exact width of each row, or of each of `silhouette_rows`. None for 1 cluster, or for n.
    map : array of shape (n, 2)
        The rows on their first two principal axes, or by classical MDS for other metrics.
    map_variance : array of shape (2,), or None
        The share of the variance on each principal axis; None for MDS.
    gap : GapResult or None
        None if `n_clusters` was given.
    gap_rows, silhouette_rows, map_rows : integer arrays, or None
        The seeded sample that chose k, that has widths, or that the map was fitted on; None for all rows.
    """

    labels: Array
    sizes: Array
    fit: Fit
    silhouette: Array | None
    map: Array
    map_variance: Array | None
    gap: GapResult | None
    gap_rows: Array | None
    silhouette_rows: Array | None
    map_rows: Array | None
    n_clusters: int = static()
    method: str = static()
    metric: str = static()
    scaled: bool = static()

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        def rows() -> Sheet:
            by_row = np.full(self.labels.shape[0], np.nan)
            if self.silhouette is not None:
                by_row[slice(None) if self.silhouette_rows is None else to_host(self.silhouette_rows)] = (
                    to_host(self.silhouette)
                )
            return self._by_row(cluster=self.labels, silhouette=by_row, **by_column("xy", self.map))

        return {"rows": rows}

    def __repr__(self) -> str:
        def sampled(rows: Array | None, verb: str) -> str:
            return "" if rows is None else f", {verb} a sample of {counted(rows.shape[0], 'row')}"

        chosen = "given" if self.gap is None else "chosen by the gap statistic" + sampled(self.gap_rows, "on")
        if self.gap is not None and self.n_clusters == self.gap.gap.shape[0]:
            chosen += "; it is the most tried, so there may be more"
        lines = {"k": f"{self.n_clusters}, {chosen}", "sizes": listing(self.sizes, "d", 12)}
        if self.silhouette is not None:
            with running_on(self.silhouette) as backend:
                mean = float(backend.xp.mean(self.silhouette))
            lines["silhouette"] = f"mean {mean:.3f}" + sampled(self.silhouette_rows, "over")
        lines["map"] = "classical MDS" + sampled(self.map_rows, "fitted on")
        if self.map_variance is not None:
            lines["map"] = f"PCA, with {listing(self.map_variance, '.1%')} of the variance"
        settings = f"{self.method}, {self.metric}" + ", z-scores" * self.scaled
        return summary(
            f"Clustering ({settings}): {counted(self.labels.shape[0], 'row')}",
            lines | members(self.names, self.labels),
        )


@fitting
def cluster(
    x: ArrayLike,
    n_clusters: int | None = None,
    *,
    method: str = "ward",
    metric: str = "euclidean",
    scale: bool = False,
    max_clusters: int | None = None,
    p: float = 2,
    beta: float = DEFAULT_BETA,
    seed: Any = 0,
    names: Names = None,
    progress: bool = False,
) -> ClusterResult:
    """Scale if asked, choose k if none is given, fit, and measure and map the clusters.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row; or, if `n_clusters` is given, their distances with
        ``metric="precomputed"``. "kmeans" and "middle-out" also take a memory-mapped file or a Zarr array
        of any length, or a Dask array; the results are then on the host.
    n_clusters : int, optional
        By default `gap_statistic` chooses it, on a sample of 1,000 rows if there are more.
    method : str
        "kmeans", "kmedoids", "diana", "middle-out" or any linkage.
    metric, p, beta
        As for that method.
    scale : bool
        Turn the columns into z-scores first.
    max_clusters : int, optional
        The most clusters to consider. By default 10, and then 20 and 40 while the pick is the most tried
        and there are 5 rows for each.
    seed : int
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.
    progress : bool
        Show a progress bar on long work.

    Returns
    -------
    ClusterResult

    References
    ----------
    Tibshirani, R., Walther, G. and Hastie, T. (2001). Estimating the number of clusters in a data set via
    the gap statistic. *Journal of the Royal Statistical Society B*, 63(2), 411-423.

    Rousseeuw, P. J. (1987). Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis. *Journal of Computational and Applied Mathematics*, 20, 53-65.

    Examples
    --------
    >>> import numpy as np
    >>> import xpcluster as xc
    >>> noise = np.random.default_rng(0).normal(size=(60, 2))
    >>> x = np.repeat([[0, 0], [20, 0], [0, 20]], 20, axis=0) + noise
    >>> found = xc.cluster(x, max_clusters=5)
    >>> found.n_clusters
    3
    >>> print(found.sizes)
    [20 20 20]
    """
    x = open_rows("x", x) if method in MEANS_METHODS else x
    with running_on(x) as backend:
        recipe = Recipe(method, metric, p, beta, check_seed(backend, seed))
        recipe.check()
        data = observations_of(backend, x, metric, p)
        limits = [check_count("max_clusters", max_clusters, 1)] if max_clusters is not None else _LIMITS
        check_concrete(backend, "cluster", data.values)
        if check_flag("scale", scale):
            data = _scaled(backend, data)
        x, n_rows = data.values, data.n_rows
        gap = gap_rows = None
        if n_clusters is not None:
            n_clusters = check_count("n_clusters", n_clusters, 1, n_rows, "the number of rows")
        elif data.coordinates is None:
            raise ValueError("Choosing k needs rows. With metric='precomputed', pass n_clusters.")
        data.require_copies(backend, "An analysis", copies=2, row_size=16)  # For the silhouette and the map.
        # A tree comes first, so that one too large for memory is refused at once.
        tree = recipe.fit(x, 1) if recipe.one_tree else None
        if n_clusters is None:
            data.prepared(backend.for_work(math.prod(x.shape)))  # A sample could miss a bad value.
            gap_rows = _sample(backend, recipe.seed, n_rows, max(_GAP_ROWS, 20 * limits[-1]))
            rows = take_rows(backend, x, backend.arange(n_rows) if gap_rows is None else gap_rows)
            settings = {**recipe._asdict(), "method": "kmeans" if recipe.uses_means else method}
            gap = gap_statistic(rows, min(limits[0], rows.shape[0] - 1), **settings)
            for tried, wider in itertools.pairwise(limits):
                if gap.n_clusters == tried and _ROWS_PER_CLUSTER * wider <= rows.shape[0]:
                    gap = gap_statistic(rows, wider, **settings)
            n_clusters = gap.n_clusters
        fit = tree or recipe.fit(x, n_clusters)
        labels = computed(labels_of(fit, n_clusters))

        backend = backend.for_work(data.work)
        sizes = count_codes(backend, labels, n_clusters)
        silhouette, silhouette_rows = _silhouette(backend, data, labels, sizes, recipe)
        points, variance, map_rows = _map(backend, data, recipe.seed)
        arrays = (silhouette, points, variance, gap, gap_rows, silhouette_rows, map_rows)
        return ClusterResult(labels, sizes, fit, *arrays, n_clusters, method, metric, scale)


def _scaled(backend: Backend, data: Observations) -> Observations:
    if data.coordinates is None:
        raise ValueError(f"scale=True applies to rows, not to metric={data.metric_name!r}. Leave it out.")
    x = data.coordinates.rows
    backend = backend.for_work(4 * math.prod(x.shape))
    data.require_copies(backend, "A scaled copy", copies=1)
    check_centerable(backend, x)
    return dataclasses.replace(data, values=z_scores(backend, x))


def _sample(backend: Backend, seed: Any, n_rows: int, size: int) -> Array | None:
    if n_rows <= size:
        return None
    return backend.xp.sort(backend.lowest(backend.uniform(seed, range(1), (n_rows,))[0, :], size))


def _silhouette(
    backend: Backend, data: Observations, labels: Array, sizes: Array, recipe: Recipe
) -> tuple[Array | None, Array | None]:
    n_rows = data.n_rows
    if backend.read(backend.xp.count_nonzero(sizes)) in (1, n_rows):
        return None, None
    # The other methods have already paid for all the distances.
    size = max(_SILHOUETTE_PAIRS // n_rows, _FEWEST_WIDTHS) if recipe.uses_means else n_rows
    sample = _sample(backend, recipe.seed, n_rows, size)
    chosen = backend.arange(n_rows) if sample is None else sample
    return widths(backend, data.prepared(backend)[0], labels, sizes, chosen), sample


def _map(backend: Backend, data: Observations, seed: Any) -> tuple[Array, Array | None, Array | None]:
    xp, coordinates = backend.xp, data.coordinates
    if coordinates is not None and data.metric_name in (EUCLIDEAN.name, "sqeuclidean"):
        x = coordinates.rows
        fit = fit_pca(backend, x, min(2, x.shape[1]))
        scores = computed(fit.scores)
        if x.shape[1] > 1:
            return scores, fit.explained_variance_ratio, None
        points, ratios = (
            xp.concat([part, part * 0], axis=-1) for part in (scores, fit.explained_variance_ratio)
        )
        return points, ratios, None
    if coordinates is None or data.n_rows <= _MAP_ROWS:
        return fit_mds(backend, data.in_memory(backend), 2).points, None, None
    landmarks = _sample(backend, seed, data.n_rows, _LANDMARKS)
    return computed(landmark_points(backend, coordinates, landmarks, 2)), None, landmarks
