"""A streamed file beside the same call in memory, and Dask arrays beside dask-ml on the same cluster."""

import numpy as np
import pytest

import xpcluster as xc
from inputs import mixture

N_CLUSTERS, N_COMPONENTS = 64, 10


@pytest.fixture
def race(make_race):
    return make_race("numpy")


@pytest.fixture(scope="module")
def x():
    return mixture(1_000_000, 64)


def kmeans(rows, start, n_iter):
    fit = xc.kmeans(rows, N_CLUSTERS, init=start, max_iter=n_iter, tol=0)
    assert fit.n_iter == n_iter
    return fit


@pytest.mark.parametrize("call", ["k-means, k=64", "PCA, 10 components"])
def test_streamed_1m_x_64(race, x, tmp_path, call):
    np.save(tmp_path / "x", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")

    def fit(rows):
        if call.startswith("PCA"):
            return xc.pca(rows, N_COMPONENTS).sdev
        return kmeans(rows, x[:N_CLUSTERS], 20).inertia

    def streamed():
        with xc.memory_budget(x.nbytes // 2):
            return fit(mapped)

    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)

    race.run(streamed, {"in memory": lambda: fit(x)}, agree=agree, target=1 / 1.3)
    (tmp_path / "x.npy").unlink()


@pytest.fixture(scope="module")
def chunked(x):
    pytest.importorskip("dask_ml")
    da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        blocks = np.split(x, 8)
        pieces = zip(client.scatter(blocks), blocks, strict=True)
        rows = da.concatenate([da.from_delayed(piece, block.shape, x.dtype) for piece, block in pieces])
        rows = rows.persist()
        distributed.wait(rows)
        yield rows


def test_dask_kmeans_1m_x_64(race, x, chunked):
    from dask_ml.cluster import KMeans

    start, n_iter = x[:N_CLUSTERS], 10

    def ours():
        fit = kmeans(chunked, start, n_iter)
        return fit.centers, fit.labels.compute()

    def peer():
        fit = KMeans(N_CLUSTERS, init=start.copy(), max_iter=n_iter, tol=0).fit(chunked)
        assert fit.n_iter_ == n_iter
        return fit.cluster_centers_, fit.labels_.compute()

    def agree(ours, theirs):
        np.testing.assert_allclose(ours[0], theirs[0], atol=0.01)
        assert np.mean(ours[1] == theirs[1]) > 0.98  # dask-ml's labels are from before its last step.

    race.run(ours, {"dask-ml": peer}, agree=agree, target=3)


def test_dask_pca_1m_x_64(race, chunked):
    from dask_ml.decomposition import PCA

    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3)

    # The default solver is randomized and less exact, so the exact one checks the answer.
    peers = {
        f"dask-ml ({solver})": lambda solver=solver: (
            PCA(N_COMPONENTS, svd_solver=solver, random_state=0).fit(chunked).explained_variance_
        )
        for solver in ("full", "auto")
    }
    race.run(lambda: xc.pca(chunked, N_COMPONENTS).explained_variance, peers, agree=agree, rounds=2)
