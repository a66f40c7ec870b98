"""The GPU jobs, each beside its fastest peer. `gpu.py` runs them, the headline ones first."""

from importlib import import_module

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import answers
import xpcluster as xc
from answers import host
from gpu_timing import data, needs_device, rehearsing, scaled, shortened, warming, xp
from gpu_timing import job as job

pytestmark = needs_device


def cases(names, *rows):
    """Each row ends with its target, which is no part of its name."""
    return pytest.mark.parametrize(names, rows, ids=["-".join(map(str, row[:-1])) for row in rows])


def tensor(x):
    return import_module("torch").from_dlpack(x)


def start_for(x, k):
    return x[xp.asarray(np.random.default_rng(0).permutation(len(x))[: scaled(k, 20)])]


def race_kmeans(job, x, k, n_iter, ratio):
    start = start_for(x, k)
    fit = job.ours(lambda: xc.kmeans(x, len(start), init=start, max_iter=n_iter, tol=0), ratio=ratio)
    answers.assert_nearest_centers(xp, x, fit.centers, fit.labels)
    job.checked()

    def flash():  # It overwrites its start. It gets no more iterations than ours took to converge.
        options = {"max_iters": int(fit.n_iter), "init_centroids": tensor(start).clone()[None]}
        return import_module("flashlib").flash_kmeans(tensor(x), len(start), **options)

    job.peer("flashlib", flash)


def same_heights(z, expected):
    """In float32 a close call may fall the other way, and so change the merges above it."""
    assert np.mean(~np.isclose(np.sort(z[:, 2]), np.sort(expected[:, 2]), 1e-2, 1e-5 * z[-1, 2])) <= 0.02


def time_linkage(job, kind, n, d, method, metric="euclidean", **target):
    """The rows and our linkage matrix, which is checked here if the members' means give its heights."""
    needs_matrix = method not in ("ward", "single") and metric != "cosine"
    x = data(kind, shortened(n, 20_000 if needs_matrix else 200_000), d)
    most_bytes = 1.3 * x.itemsize * len(x) ** 2 if needs_matrix else None
    tree = job.ours(lambda: xc.linkage(x, method, metric=metric), most_bytes=most_bytes, **target)
    z = host(tree.to_scipy())
    if method == "ward":
        answers.assert_ward(xp, x, z)
        job.checked()
    elif metric == "cosine":
        answers.assert_cosine_average_heights(xp, x, z)
        job.checked()
    return x, z


def race_linkage(job, kind, n, d, method, ratio, metric="euclidean", peer_seconds=0):
    x, z = time_linkage(job, kind, n, d, method, metric, ratio=ratio)
    rows = host(x)
    library = "scipy.cluster.hierarchy" if rehearsing else "cuhc"
    nearest = "average" if method == "weighted" else method  # cuhc has no weighted linkage.

    def peer(rows):
        return import_module(library).linkage(rows, nearest, metric)

    expected = job.peer(
        f"{library} {nearest}",
        lambda: peer(rows),
        prepare=lambda: peer(rows[:500]),
        about_seconds=peer_seconds,
        shared_as=(kind, n, d, nearest, metric),
    )
    # Whole numbers tie, and then several trees are right. Single linkage gives them all the same heights.
    unique = method == "single" or not np.array_equal(rows, np.round(rows))
    if expected is not None and method == nearest != "ward" and unique:
        job.record(checked=False)
        same_heights(z, expected)
        job.checked()


def race_matrix(job, kind, n, d, metric, ratio):
    x = data(kind, shortened(n, 20_000), d)
    matrix = job.ours(lambda: xc.pairwise_distances(x, metric=metric), ratio=ratio)
    rows, step = host(x).astype(float), len(x) // 20
    expected = cdist(rows[::step], rows, metric.replace("manhattan", "cityblock"))
    np.testing.assert_allclose(host(matrix[::step]), expected, rtol=answers.RTOL, atol=1e-12)
    job.checked()
    del matrix
    if warming:  # PyTorch compiles nothing here.
        return
    p = 1 if metric == "manhattan" else 2
    job.peer("torch.cdist", lambda: import_module("torch").cdist(tensor(x), tensor(x), p=p).shape)


def race_pca(job, x, count, ratio):
    fit = job.ours(lambda: xc.pca(x, count), ratio=ratio)
    wide = x.astype(np.float64)
    wide -= wide.mean(axis=0)
    variances = np.linalg.eigvalsh(host(wide.T @ wide))[::-1][:count] / (len(x) - 1)
    for sdev in (fit.sdev, fit.scores.astype(np.float64).std(axis=0, ddof=1)):
        np.testing.assert_allclose(host(sdev), np.sqrt(variances), rtol=1e-4)
    job.checked()
    del wide
    # Its fit gives no scores; ours does.
    job.peer("flashlib", lambda: import_module("flashlib").PCA(count).fit(tensor(x)))


class TestTargets:
    @cases(
        ("n", "d", "k", "n_iter", "ratio"),
        (1_000_000, 128, 1024, 100, 2),
        (1_000_000, 128, 1024, 20, 1),
        (10_000_000, 16, 64, 100, 2),
        (1_000_000, 768, 256, 100, 4),
    )
    def test_kmeans(self, job, n, d, k, n_iter, ratio):
        race_kmeans(job, data("mixture", n, d), k, n_iter, ratio)

    def test_pca_1000000_768_50(self, job):
        race_pca(job, data("mixture", 1_000_000, 768), 50, 1.5)

    def test_seeding_and_one_iteration_1000000_128_1024(self, job):
        x, k = data("mixture", 1_000_000, 128), scaled(1024, 100)
        fit = job.ours(lambda: xc.kmeans(x, k, n_init=1, max_iter=1), most_seconds=0.1)
        answers.assert_nearest_centers(xp, x, fit.centers, fit.labels)
        assert float(fit.inertia) < float(xc.kmeans(x, k, init="random", n_init=1, max_iter=1).inertia) * 1.01
        job.checked()

    @cases(
        ("method", "n", "d", "ratio"),
        ("ward", 200_000, 128, 5),
        ("single", 200_000, 128, 10),
        ("ward", 100_000, 32, 2),
        ("ward", 20_000, 128, 1),
        *((method, n, 128, 10) for n in (20_000, 50_000) for method in ("average", "complete", "weighted")),
    )
    def test_linkage(self, job, method, n, d, ratio):
        race_linkage(job, "mixture", n, d, method, ratio)

    @cases(
        ("metric", "n", "ratio"), ("euclidean", 50_000, 2), ("cosine", 50_000, 2), ("manhattan", 20_000, 50)
    )
    def test_matrix(self, job, metric, n, ratio):
        race_matrix(job, "mixture", n, 128, metric, ratio)

    def test_cosine_average_1000000_128(self, job):
        time_linkage(job, "mixture", 1_000_000, 128, "average", "cosine", most_seconds=5)

    def test_embeddings_kmeans_20000_384_1000(self, job):
        race_kmeans(job, data("embeddings", 20_000, 384), 1000, 100, 1)

    def test_embeddings_pca_20000_384_50(self, job):
        race_pca(job, data("embeddings", 20_000, 384), 50, 1)

    @cases(
        ("method", "metric", "ratio"),
        ("ward", "euclidean", 1),
        ("single", "euclidean", 1),
        ("average", "cosine", 1),
    )
    def test_embeddings_linkage_20000_384(self, job, method, metric, ratio):
        race_linkage(job, "embeddings", 20_000, 384, method, ratio, metric)

    def test_ward_pixels_20000_3(self, job):
        time_linkage(job, "pixels", shortened(20_000, 4000), 3, "ward", most_seconds=0.2)

    def test_ward_1000000_128(self, job):
        """Last, as its peer is slow."""
        race_linkage(job, "mixture", 1_000_000, 128, "ward", 15, peer_seconds=50)


class TestAgainstTheHost:
    @pytest.mark.parametrize(
        ("call", "rtol"),
        [
            pytest.param(lambda x: xc.silhouette(x, np.arange(len(x)) % 20), 1e-3, id="silhouette"),
            pytest.param(lambda x: xc.kmedoids(x, 20).cost, 1e-3, id="kmedoids"),
            pytest.param(lambda x: xc.mds(x, metric="manhattan").eigenvalues, 1e-4, id="mds"),
            pytest.param(lambda x: xc.smacof(x, max_iter=100, tol=0).stress, 1e-3, id="smacof"),
            pytest.param(lambda x: xc.diana(x).heights[-10:], 1e-2, id="diana"),
        ],
    )
    def test_20000_128(self, job, call, rtol):
        x = data("mixture", shortened(20_000, 2000), 128)
        found = job.ours(lambda: call(x), ratio=10)
        rows = host(x)
        expected = job.peer("our NumPy backend", lambda: call(rows), prepare=lambda: call(rows[:1000]))
        if not warming:
            np.testing.assert_allclose(host(found), expected, rtol=rtol, atol=1e-6)
            job.checked()

    @pytest.mark.parametrize("method", ["centroid", "median"])
    def test_linkage_20000_128(self, job, method):
        """Last, as their peer is slow."""
        x, z = time_linkage(job, "mixture", 20_000, 128, method, ratio=20)
        rows = host(x)

        def peer(rows):
            return import_module("fastcluster").linkage(rows, method)

        expected = job.peer(
            "fastcluster", lambda: peer(rows), prepare=lambda: peer(rows[:100]), about_seconds=35
        )
        if expected is not None:
            same_heights(z, expected)
            job.checked()


OTHER_DATA = [
    *(("mixture", d) for d in (2, 50, 100, 384)),
    ("uniform", 128),
    ("separated", 128),
    ("digits", 64),
    ("pixels", 3),
]


@pytest.mark.parametrize(("kind", "d"), OTHER_DATA)
class TestOtherData:
    """Here the aim is not to lose. The real data has fewer rows than the names say: 1,797 and 273,280."""

    @pytest.mark.filterwarnings("ignore:Only .* clusters have rows")
    @pytest.mark.parametrize("k", [8, 1000])
    def test_kmeans_500000(self, job, kind, d, k):
        race_kmeans(job, data(kind, 500_000, d), k, 50, 1)

    def test_pca_500000(self, job, kind, d):
        race_pca(job, data(kind, 500_000, d), min(d, 10), 1)

    def test_euclidean_matrix_20000(self, job, kind, d):
        race_matrix(job, kind, 20_000, d, "euclidean", 1)

    @pytest.mark.parametrize("method", ["single", "average", "ward"])
    def test_linkage_20000(self, job, kind, d, method):
        n = shortened(20_000, 4000) if kind == "pixels" else 20_000  # Their ties take many steps.
        race_linkage(job, kind, n, d, method, 1)


def hundred_iterations(x):
    return xc.kmeans(x, scaled(1024, 20), init=x[: scaled(1024, 20)], max_iter=100, tol=0).inertia


def top_heights(method, metric="euclidean"):
    return lambda x: xc.linkage(x, method, metric=metric).heights[-10:]


class TestJax:
    """At JAX's default settings. Warm k-means and Ward should be within 3x of the CuPy backend."""

    @pytest.mark.parametrize(
        ("n", "d", "call", "ratio"),
        [
            pytest.param(1_000_000, 128, hundred_iterations, 1 / 3, id="kmeans-1000000-128-1024"),
            pytest.param(20_000, 128, top_heights("ward"), 1 / 3, id="ward-20000-128"),
            pytest.param(1_000_000, 768, lambda x: xc.pca(x, 50).sdev, None, id="pca-1000000-768"),
            pytest.param(20_000, 128, lambda x: xc.pairwise_distances(x)[-1], None, id="matrix-20000-128"),
            pytest.param(20_000, 128, top_heights("average"), None, id="average-20000-128"),
            pytest.param(20_000, 128, top_heights("single"), None, id="single-20000-128"),
            pytest.param(200_000, 128, top_heights("ward"), 1 / 3, id="ward-200000-128"),
            pytest.param(20_000, 128, top_heights("average", "cosine"), None, id="cosine-average-20000-128"),
            pytest.param(20_000, 128, top_heights("centroid"), None, id="centroid-20000-128"),
            pytest.param(
                20_000, 128, lambda x: xc.silhouette(x, np.arange(len(x)) % 20), None, id="silhouette"
            ),
            pytest.param(20_000, 128, lambda x: xc.kmedoids(x, 20).cost, None, id="kmedoids"),
            pytest.param(20_000, 128, lambda x: xc.mds(x, metric="manhattan").eigenvalues, None, id="mds"),
            pytest.param(20_000, 128, lambda x: xc.smacof(x, max_iter=100, tol=0).stress, None, id="smacof"),
            pytest.param(20_000, 128, lambda x: xc.diana(x).heights[-10:], None, id="diana"),
        ],
    )
    def test_jax(self, job, n, d, call, ratio):
        jax, x = pytest.importorskip("jax"), data("mixture", n, d)
        assert rehearsing or jax.default_backend() == "gpu"
        rows = jax.block_until_ready(xc.asarray(x, "jax"))
        found = job.ours(lambda: jax.block_until_ready(call(rows)), on_cupy=False, ratio=ratio)
        expected = job.peer("our CuPy backend", lambda: call(x))
        if not warming:
            np.testing.assert_allclose(np.asarray(found), host(expected), rtol=1e-2, atol=1e-6)
            job.checked()
