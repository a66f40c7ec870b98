"""The headline jobs, each with the ratio to its fastest peer that we aim for on a CPU."""

import subprocess
import sys

import fastcluster
import kmedoids
import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn import cluster, decomposition, manifold, metrics

import xpcluster as xc
from inputs import mixture
from peers import close, host, in_r, linkage_peers, lloyd_peers, same_heights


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


def test_silhouette_10k(race):
    x = mixture(10_000, 128)
    data, labels = race.put(x), xc.kmeans(x, 20).labels
    peers = {"scikit-learn": lambda: metrics.silhouette_samples(x, labels)}
    race.run(lambda: xc.silhouette(data, labels), peers, agree=close(0, 1e-4), target=3)


def test_kmedoids_10k_three_fits(race):
    matrix = xc.pairwise_distances(mixture(10_000, 128))
    data = race.put(matrix)

    def agree(ours, theirs):
        assert ours <= theirs * 1.001

    race.run(
        lambda: np.mean(
            [float(xc.kmedoids(data, 20, metric="precomputed", seed=seed).cost) for seed in range(3)]
        ),
        {
            "fasterpam": lambda: np.mean(
                [kmedoids.fasterpam(matrix, 20, random_state=seed).loss for seed in range(3)]
            )
        },
        agree=agree,
        target=2,
    )


def test_smacof_2k_100_iterations(race):
    x = mixture(2000, 128, "float64")
    matrix, start = xc.pairwise_distances(x), x[:, :2].copy()
    data = race.put(matrix)
    race.run(
        lambda: xc.smacof(data, metric="precomputed", init=start, max_iter=100, tol=0),
        {
            "scikit-learn": lambda: manifold.smacof(
                matrix, init=start, max_iter=100, eps=0, normalized_stress=False
            )
        },
        agree=lambda ours, theirs: np.testing.assert_allclose(float(ours.stress), theirs[1], rtol=1e-6),
        target=10,
    )


def test_diana_3k(race):
    x = mixture(3000, 16, "float64")
    data, peers = race.put(x), {"R": in_r(x, "diana(x, keep.diss = FALSE)", "fit$height")}
    race.run(lambda: xc.diana(data), peers, agree=lambda tree, r: same_heights(tree, r.values), target=50)


def test_gap_statistic_1000(race):
    x = mixture(1000, 16, "float64")
    data = race.put(x)
    call = "clusGap(x, kmeans, K.max = 10, B = 100, d.power = 2, verbose = FALSE, nstart = 5)"

    def agree(ours, r):
        np.testing.assert_allclose(host(ours.gap), r.values, atol=0.02)

    race.run(lambda: xc.gap_statistic(data), {"R": in_r(x, call, 'fit$Tab[, "gap"]')}, agree=agree, target=5)


def test_middle_out_10k(race):
    x = mixture(10_000, 128, "float64")
    data = race.put(x)

    def within(labels):
        sums = np.zeros((labels.max() + 1, x.shape[1]))
        np.add.at(sums, labels, x)
        return ((x - (sums / np.bincount(labels)[:, None])[labels]) ** 2).sum()

    def agree(tree, z):
        for k, allowed in ((100, 1.15), (1000, 1.25)):
            ratio = within(host(tree.cut(k))) / within(hierarchy.fcluster(z, k, "maxclust") - 1)
            race.note(f"sum of squares in {k} groups: {ratio:.3f} of exact Ward's")
            assert ratio <= allowed

    race.run(
        lambda: xc.middle_out(data, 10), {"fastcluster": lambda: fastcluster.linkage(x, "ward")}, agree=agree
    )


def test_cluster_1000(race):
    x = mixture(1000, 16, "float64")
    data = race.put(x)
    call = """{
        tree <- function(x) hclust(dist(x), "ward.D2")
        gap <- clusGap(x, function(x, k) list(cluster = cutree(tree(x), k)), 10, 100, 2, verbose = FALSE)$Tab
        labels <- cutree(tree(x), max(2, maxSE(gap[, "gap"], gap[, "SE.sim"])))
        list(gap, silhouette(labels, dist(x)), prcomp(x))}"""
    peers = {"R": in_r(x, call, 'fit[[1]][, "logW"]')}
    race.run(
        lambda: xc.cluster(data, max_clusters=10),
        peers,
        agree=lambda ours, r: close(1e-9)(ours.gap.log_w, r.values),
    )


def test_fresh_process_on_50_rows(race):
    start = "import numpy as np; x = np.random.default_rng(0).normal(size=(50, 8)); "
    ours = "import xpcluster as xc; xc.kmeans(x, 3), xc.linkage(x); print(xc.pca(x).sdev[0] ** 2)"
    theirs = (
        "from sklearn import cluster, decomposition; cluster.KMeans(3).fit(x); cluster.ward_tree(x); "
        "print(decomposition.PCA().fit(x).explained_variance_[0])"
    )

    def run(code):
        return float(
            subprocess.run([sys.executable, "-c", start + code], capture_output=True, check=True).stdout
        )

    race.run(lambda: run(ours), {"scikit-learn": lambda: run(theirs)}, agree=np.testing.assert_allclose)
