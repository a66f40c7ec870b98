"""The headline jobs, each with the ratio to its fastest peer that we aim for on a CPU."""

import numpy as np
import pytest
from sklearn import cluster, decomposition, manifold, metrics

import xpcluster as xc
from datasets import mixture
from peers import close, host, linkage_peers, lloyd_peers, same_heights


@pytest.mark.parametrize(
    ("shape", "k", "target"),
    [((200_000, 128), 256, 3), ((50_000, 768), 100, 4), ((1_000_000, 16), 64, 2)],
    ids=["200k x 128, k=256", "50k x 768, k=100", "1M x 16, k=64"],
)
def test_kmeans_50_iterations(race, shape, k, target):
    x = mixture(*shape)
    data, start = race.put(x), x[:k].copy()

    def agree(ours, theirs):
        assert float(ours.inertia) == pytest.approx(theirs.inertia_, rel=1e-3)
        assert ours.n_iter == theirs.n_iter_ or ours.converged

    race.run(
        lambda: xc.kmeans(data, k, init=start, max_iter=50, tol=0),
        lloyd_peers(x, start, 50),
        agree=agree,
        target=target,
    )


def test_kmeans_three_default_fits(race):
    x = mixture(200_000, 128)
    data = race.put(x)
    race.run(
        lambda: np.mean([float(xc.kmeans(data, 256, seed=seed).inertia) for seed in range(3)]),
        {
            "scikit-learn": lambda: np.mean(
                [cluster.KMeans(256, random_state=seed).fit(x).inertia_ for seed in range(3)]
            )
        },
        agree=lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=0.005),
        target=4,
        rounds=1,
    )


LINKAGES = [
    ("ward", (10_000, 128), 5),
    ("average", (10_000, 128), 5),
    ("complete", (10_000, 128), 5),
    ("weighted", (10_000, 128), 5),
    ("centroid", (10_000, 128), 3),
    ("median", (10_000, 128), 3),
    ("single", (10_000, 128), 3),
    ("ward", (20_000, 8), 3),
    ("average", (20_000, 8), 3),
    ("single", (20_000, 8), 1),
]


@pytest.mark.parametrize(
    ("method", "shape", "target"), LINKAGES, ids=[f"{m}, {s[0]} x {s[1]}" for m, s, _ in LINKAGES]
)
def test_linkage(race, method, shape, target):
    x = mixture(*shape, "float64")
    data = race.put(x)
    race.run(
        lambda: xc.linkage(data, method),
        linkage_peers(x, method),
        agree=same_heights,
        target=target,
        rounds=2,
    )


@pytest.mark.parametrize(("metric", "target"), [("euclidean", 2.5), ("cosine", 2), ("manhattan", 10)])
def test_distance_matrix(race, metric, target):
    x = mixture(10_000, 128)
    data = race.put(x)
    peers = {"scikit-learn": lambda: metrics.pairwise_distances(x, metric=metric)}
    race.run(
        lambda: xc.pairwise_distances(data, metric=metric), peers, agree=close(1e-4, 1e-5), target=target
    )


@pytest.mark.parametrize("shape", [(200_000, 256), (10_000, 3000)], ids=["200k x 256", "10k x 3000"])
def test_pca_10_components(race, shape):
    x = mixture(*shape)
    data = race.put(x)

    def agree(ours, scores):
        np.testing.assert_allclose(host(ours.sdev), scores.std(axis=0, ddof=1, dtype=float), rtol=1e-3)

    peers = {"scikit-learn": lambda: decomposition.PCA(10, random_state=0).fit_transform(x)}
    race.run(lambda: xc.pca(data, 10), peers, agree=agree, rounds=5)


def test_classical_mds_4k(race):
    matrix = xc.pairwise_distances(mixture(4000, 128, "float64"))
    data = race.put(matrix)
    race.run(
        lambda: xc.mds(data, 2, metric="precomputed"),
        {"scikit-learn": lambda: manifold.ClassicalMDS(2, metric="precomputed").fit_transform(matrix)},
        agree=lambda ours, points: close(0, 1e-8)(np.abs(host(ours.points)), np.abs(points)),
        target=30,
    )
