"""The sweep's data through each estimator, beside the scikit-learn class that it replaces."""

import kmedoids
import numpy as np
import pytest
from sklearn import cluster, decomposition, manifold, metrics

import xpcluster.sklearn as ours
from inputs import load
from peers import close, host
from test_sweep import KMEANS, LAYOUTS, PAIRWISE, SMALL, TABLES, at_most


@pytest.fixture
def both(race):
    """Race ``use(estimator, x)`` on our class and on that of the same name in `module`."""

    def run(module, name, data, use, agree, **options):
        x = load(data)
        given = race.put(x)
        race.run(
            lambda: use(getattr(ours, name)(**options), given),
            {"scikit-learn": lambda: use(getattr(module, name)(**options), x)},
            agree=agree,
            rounds=2,
        )

    return run


@pytest.mark.parametrize(("data", "k"), [case for case in KMEANS if case[0] not in LAYOUTS[1:]])
def test_kmeans(both, data, k):
    options = {"n_clusters": k, "random_state": 0, "max_iter": 20}
    both(cluster, "KMeans", data, lambda model, x: float(model.fit(x).inertia_), at_most(1.25), **options)


@pytest.mark.parametrize("n_components", [2, None])
@pytest.mark.parametrize("data", [data for data in TABLES if data not in LAYOUTS[1:]])
def test_pca(both, data, n_components):
    def agree(scores, expected):  # scikit-learn's randomized solver can fall short of the top variance.
        assert -1e-3 < host(scores[:, 0]).std(dtype=float) / expected[:, 0].std(dtype=float) - 1 < 0.05

    options = {"n_components": n_components, "random_state": 0}
    both(decomposition, "PCA", data, lambda model, x: model.fit_transform(x), agree, **options)


@pytest.mark.parametrize(
    "data", [SMALL, "mixture 5000 x 1536", "mixture 500000 x 2 float64", "mixture 500000 x 100"]
)
@pytest.mark.parametrize("call", ["predict", "transform", "score"])
def test_kmeans_on_new_rows(race, data, call):
    x = load(data)
    given = race.put(x)
    model, peer = (
        kind(40, init=x[:40], max_iter=1).fit(rows)
        for kind, rows in ((ours.KMeans, given), (cluster.KMeans, x))
    )
    race.run(
        lambda: getattr(model, call)(given),
        {"scikit-learn": lambda: getattr(peer, call)(x)},
        agree=lambda found, expected: np.testing.assert_allclose(
            np.mean(host(found), dtype=float), np.mean(expected, dtype=float), rtol=1e-2
        ),
    )


@pytest.mark.parametrize("linkage", ["ward", "single", "average"])
@pytest.mark.parametrize("data", [data for data in PAIRWISE if "1536" not in data])
def test_agglomerative(both, data, linkage):
    def mean_height(model, x):
        return np.mean(host(model.fit(x).distances_), keepdims=True)

    options = {"n_clusters": 8, "linkage": linkage, "compute_distances": True}
    both(cluster, "AgglomerativeClustering", data, mean_height, close(0.02), **options)


@pytest.mark.parametrize("data", PAIRWISE)
def test_kmedoids(race, data):
    """Beside FasterPAM, as scikit-learn has no k-medoids."""
    x = load(data)
    given = race.put(x)
    peers = {"fasterpam": lambda: kmedoids.fasterpam(metrics.pairwise_distances(x), 8, random_state=0).loss}
    race.run(
        lambda: ours.KMedoids(8, random_state=0).fit(given).inertia_, peers, agree=at_most(1.03), rounds=2
    )


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("data", [SMALL, "uniform 2000 x 100", "digits"])
def test_classical_mds(both, data, metric):
    both(
        manifold, "ClassicalMDS", data, lambda model, x: model.fit(x).eigenvalues_, close(1e-4), metric=metric
    )


@pytest.mark.parametrize("data", [SMALL, "mixture 500 x 16", "digits"])
def test_mds(both, data):
    options = {"n_init": 1, "init": "classical_mds"}
    both(manifold, "MDS", data, lambda model, x: float(model.fit(x).stress_), at_most(1.01), **options)
