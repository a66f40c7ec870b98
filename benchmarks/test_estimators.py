"""Each estimator beside its function on large input: it may take at most 5% more time."""

import numpy as np
import pytest

import xpcluster as xc
from inputs import mixture
from xpcluster.sklearn import MDS, PCA, AgglomerativeClustering, ClassicalMDS, KMeans, KMedoids


@pytest.fixture
def beside(race):
    """Time ``estimator.fit(x)`` and ``function(x)``, which gives the value of one fitted attribute."""

    def run(shape, estimator, attribute, function):
        x = race.put(mixture(*shape))

        def on_host(values):
            return xc.asarray(values, "numpy")  # Both sides wait for the device alike.

        race.run(
            lambda: on_host(getattr(estimator.fit(x), attribute)),
            {"function": lambda: on_host(function(x))},
            agree=lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-3),
            target=0.95,
        )

    return run


def test_kmeans_estimator(beside):
    beside(
        (200_000, 64),
        KMeans(64, random_state=0),
        "inertia_",
        lambda x: xc.kmeans(x, 64, n_init=1, seed=0).inertia,
    )


def test_kmedoids_estimator(beside):
    beside(
        (5_000, 64),
        KMedoids(10, random_state=0),
        "inertia_",
        lambda x: xc.kmedoids(x, 10).cost,
    )


def test_agglomerative_estimator(beside):
    beside(
        (10_000, 128), AgglomerativeClustering(20), "n_clusters_", lambda x: xc.linkage(x).cut(20).max() + 1
    )


def test_pca_estimator(beside):
    beside((200_000, 256), PCA(20), "explained_variance_", lambda x: xc.pca(x, 20).explained_variance)


@pytest.mark.parametrize(("metric", "shape"), [("euclidean", (200_000, 128)), ("cosine", (5_000, 64))])
def test_classical_mds_estimator(beside, metric, shape):
    beside(shape, ClassicalMDS(metric=metric), "eigenvalues_", lambda x: xc.mds(x, metric=metric).eigenvalues)


def test_mds_estimator(beside):
    beside(
        (3_000, 64),
        MDS(init="classical_mds", max_iter=50, eps=0),
        "stress_",
        lambda x: xc.smacof(x, max_iter=50, tol=0).stress,
    )
