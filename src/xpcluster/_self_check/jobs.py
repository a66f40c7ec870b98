"""Small calls that between them reach every kernel, and compile few variants of each."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpcluster._diana import diana
from xpcluster._distances import pairwise_distances, pdist
from xpcluster._kmeans import kmeans
from xpcluster._kmedoids import kmedoids
from xpcluster._linkage import METHODS, linkage
from xpcluster._linkage.merging import merge_all
from xpcluster._linkage.stores import MeansStore
from xpcluster._pca import pca
from xpcluster._primitives import Backend, search, staged
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.points import plain_points
from xpcluster._runtime.dispatch import running_on
from xpcluster._silhouette import silhouette
from xpcluster._smacof import smacof
from xpcluster._system.typing import Array

# Under this budget small input takes the routes of large input: blocks, screens, kept lists, k-d trees.
_SMALL_BUDGET = 2**15
_SEED = 0


class Job(NamedTuple):
    """`run` takes rows of this `shape`, and returns arrays that rounding barely moves."""

    name: str
    run: Callable[[Array], Any]
    shape: tuple[int, int] = (150, 32)
    budget: int = 2**27
    n_equal: int = 0
    """How many rows are the same. Their exact ties make kernels recheck from differences."""

    def rows(self) -> np.ndarray:
        """Fixed float32 rows of order 1, off center, in which no job meets a near tie."""
        draws = np.random.Generator(np.random.PCG64(_SEED)).random(self.shape)
        draws[: self.n_equal] = draws[0]
        # Falling spreads set the principal axes apart, and make distances vary as they do in few columns.
        spreads = 4 / np.arange(1, self.shape[1] + 1)
        return ((draws - 0.25) * spreads).astype(np.float32)


def _linkage(method: str, x: Array) -> Array:
    # Unlike the merges, this does not change if two unrelated merges of similar height trade places.
    return linkage(x, method).cophenetic()


def _given_distances(x: Array) -> Array:
    return linkage(pairwise_distances(x), "average", metric="precomputed").cophenetic()


def _on_own_backend(step: Callable[[Backend, Array], Array], x: Array) -> Array:
    """For the routes that public calls take only on huge or contrived input."""
    with running_on(x) as backend:
        return step(backend, x)


@staged
def _nearest_rows(backend: Backend, x: Array) -> Array:
    rows = backend.arange(x.shape[0])
    points, frame = search.sketched(backend, plain_points(backend, x, rows), x.shape[0])
    return search.nearest(backend, points, rows, points, frame).index


@staged
def _steps_on_means(backend: Backend, x: Array) -> Array:
    store = MeansStore.of_rows(backend, x, SQUARES, mergeable=True)._replace(lists=None)
    edges = merge_all(backend, store, backend.full(x.shape[0], 1, x.dtype), METHODS["centroid"])
    return backend.xp.sort(edges.heights)  # Backends list the edges in different orders.


def _kmeans(n_clusters: int, n_init: int, x: Array) -> dict[str, Array]:
    fit = kmeans(x, n_clusters, n_init=n_init, tol=0.01)
    return {"labels": fit.labels, "centers": fit.centers}


def _pca(x: Array) -> dict[str, Array]:
    fit, scaled = pca(x, 3), pca(x, 3, scale=True)
    return {"scores": fit.scores, "sdev": fit.sdev, "scaled_sdev": scaled.sdev}


def _silhouette(x: Array) -> Array:
    return silhouette(x, np.arange(x.shape[0]) % 3)


def _smacof(x: Array) -> Array:
    return smacof(x, init="random", tol=0.1).points


_FEW_ROWS = (40, 32)

JOBS = (
    # From 512 rows of 32 columns, some GPUs take distances from a float64 product.
    Job("large distance matrices", pairwise_distances, (520, 32), n_equal=2),
    Job("condensed distances", pdist),
    Job("average linkage", _given_distances, budget=_SMALL_BUDGET),
    Job("centroid linkage", lambda x: linkage(x, "centroid").to_scipy()),
    Job("Ward linkage", functools.partial(_linkage, "ward"), budget=_SMALL_BUDGET, n_equal=10),
    Job("nearest rows", functools.partial(_on_own_backend, _nearest_rows), n_equal=10),
    # With this many rows and values, a GPU shares each step among programs.
    Job("steps on means", functools.partial(_on_own_backend, _steps_on_means), (270, 256)),
    Job("single linkage", functools.partial(_linkage, "single"), budget=_SMALL_BUDGET),
    Job("single linkage of few columns", functools.partial(_linkage, "single"), (150, 2), _SMALL_BUDGET),
    # Past 1,024 rows, k-means++ draws in two stages. Many centers of many columns have their own CPU kernel.
    Job("k-means", functools.partial(_kmeans, 17, 1), (1100, 64), 2**18),
    Job("k-means with restarts", functools.partial(_kmeans, 3, 2)),
    Job("PCA", _pca, (520, 32)),
    Job("k-medoids", lambda x: kmedoids(x, 3, init="random", n_init=2).labels, _FEW_ROWS),
    Job("DIANA", lambda x: diana(x).cophenetic(), _FEW_ROWS),
    Job("stress MDS", _smacof),
    Job("silhouettes", _silhouette),
)
