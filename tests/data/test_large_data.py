"""Memory-mapped files, Zarr arrays and Dask arrays give the answers of the same data in memory."""

import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_samples

import xpcluster as xc
from support.optional import LazyModule
from support.oracles import blobs, first_appearance
from xpcluster._data import passes
from xpcluster._data.parts import opening, streaming
from xpcluster._primitives import Backend

zarr = LazyModule("zarr")
da = LazyModule("dask.array")
distributed = LazyModule("distributed")

N_ROWS, CHUNKS = 900, ((350, 0, 1, 249, 300), (4, 2))
SOURCES = ["memmap", "zarr", "dask threads", "dask cluster"]


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def x(rng):
    return blobs(rng, N_ROWS, 6, spread=2) + 1e6


@pytest.fixture(params=SOURCES)
def store(request, tmp_path):
    """Turns an array into the source under test, and sets a budget that it does not fit."""
    kind, paths = request.param, (tmp_path / f"{number}" for number in range(99))

    def store(values):
        path = next(paths)
        if kind == "memmap":
            np.save(path, values)
            return np.load(f"{path}.npy", mmap_mode="r")
        if kind == "zarr":
            return zarr.create_array(path, data=values, chunks=(100, 4))
        return da.from_array(values, CHUNKS if values.shape == (N_ROWS, 6) else 70, name=False).persist()

    store.lazy = kind.startswith("dask")
    scheduler = request.getfixturevalue("client") if kind == "dask cluster" else "threads"
    with xc.memory_budget(100_000), pytest.importorskip("dask").config.set(scheduler=scheduler):
        yield store


def per_row(store, values):
    assert isinstance(values, da.Array if store.lazy else np.ndarray)
    return np.asarray(values)


def close(actual, expected, atol=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=atol)


def outputs(tmp_path, shape):
    yield np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float64, shape)
    yield zarr.create_array(tmp_path / "out.zarr", shape=shape, dtype=np.float64, chunks=(170, 500))


def test_scale(store, x, tmp_path):
    data, centered = store(x), (x - 1e6) - (x - 1e6).mean(axis=0)
    close(per_row(store, xc.scale(data)), centered / centered.std(axis=0, ddof=1))
    for out in outputs(tmp_path, x.shape):
        assert xc.scale(data, scale=False, out=out) is out
        close(out[:], centered)
    close(per_row(store, xc.scale(data, center=False, ddof=0)), xc.scale(x, center=False, ddof=0))


def test_kmeans_from_one_start(store, x, rng):
    data, weights = store(x), rng.integers(1, 4, size=N_ROWS)
    expected = KMeans(7, init=x[:7] - 1e6, n_init=1, tol=0).fit(x - 1e6, sample_weight=weights)
    fit = xc.kmeans(
        data, 7, init=x[:7], tol=0, sample_weight=da.from_array(weights, 128) if store.lazy else weights
    )
    assert np.array_equal(per_row(store, fit.labels), expected.labels_)
    assert np.array_equal(per_row(store, fit.predict(data)), expected.labels_)
    assert isinstance(fit.centers, np.ndarray)
    close(fit.centers - 1e6, expected.cluster_centers_)
    close(fit.inertia, expected.inertia_)
    assert (fit.n_iter, list(fit.sizes)) == (expected.n_iter_, list(np.bincount(expected.labels_)))


@pytest.mark.parametrize(
    "options",
    [
        {"init": "random", "n_init": 3, "metric": "cosine"},
        {"init": "random-partition", "n_init": 2, "sample_weight": np.arange(N_ROWS) % 3},
        {"init": np.arange(4.0)[:, None] * np.full(6, 1e3)},
    ],
    ids=["random", "random-partition", "empty clusters"],
)
def test_kmeans_options_give_the_fit_in_memory(store, x, options):
    fit, expected = (xc.kmeans(rows, 4, max_iter=6, **options) for rows in (store(x - 1e6), x - 1e6))
    assert np.array_equal(per_row(store, fit.labels), expected.labels)
    close(fit.centers, expected.centers)


def test_seeding_finds_every_group_and_five_far_rows(store, rng):
    groups = np.r_[np.arange(N_ROWS - 5) % 9, [9] * 5]
    x = rng.normal(size=(N_ROWS, 6)) + (rng.normal(size=(10, 6)) * np.r_[[30] * 9, 1e4][:, None])[groups]
    fit = xc.kmeans(store(x.astype(np.float32)), 10, n_init=1)
    assert fit.centers.dtype == np.float32
    assert np.array_equal(first_appearance(per_row(store, fit.labels)), groups)


@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True, "solver": "svd"}])
def test_pca(store, x, tmp_path, options):
    x[:, 5] = x[:, 0] + (x[:, 5] - 1e6) * 1e-4
    data, expected = store(x), xc.pca(x, **options)
    fit = xc.pca(data, **options)
    close(fit.components, expected.components)
    close(fit.sdev, expected.sdev, atol=0)
    close(per_row(store, fit.scores), expected.scores, atol=1e-7)
    close(per_row(store, fit.individuals.cos2), expected.individuals.cos2)
    close(per_row(store, fit.transform(data)), expected.scores, atol=1e-7)
    for out in outputs(tmp_path, x.shape):
        close(fit.transform(data, out=out)[:], expected.scores, atol=1e-7)


def test_pca_by_iteration_on_whole_numbers(store, rng):
    x = (rng.normal(size=(300, 4)) * [90, 60, 30, 9] @ rng.normal(size=(4, 90))).astype(np.int16)
    close(
        xc.pca(store(x), 2, solver="krylov").explained_variance,
        PCA(2, svd_solver="full").fit(x * 1.0).explained_variance_,
    )


def test_pairwise_distances(store, x, tmp_path):
    data, few = store(x), store(x[:130] - 1)
    matrix = per_row(store, xc.pairwise_distances(few, metric="manhattan"))
    assert np.array_equal(matrix, matrix.T)
    close(matrix, cdist(x[:130], x[:130], "cityblock"))
    for out in outputs(tmp_path, (N_ROWS, 130)):
        close(xc.pairwise_distances(data, few, out=out)[:], cdist(x, x[:130] - 1))


def test_silhouette(store, x, rng):
    labels = rng.integers(5, size=N_ROWS) * 7
    for given in (labels, da.from_array(labels, 200) if store.lazy else labels.astype(str)):
        close(
            per_row(store, xc.silhouette(store(x), given)),
            silhouette_samples(cdist(x, x), labels, metric="precomputed"),
        )


def test_middle_out(store, x):
    labels = np.r_[np.zeros(800, int), np.arange(100) % 2 + 1]
    tree, expected = (xc.middle_out(rows, 3, init=labels, leaf_size=100) for rows in (store(x), x))
    assert np.array_equal(tree.merges, expected.merges)
    close(tree.heights, expected.heights)


def test_middle_out_reads_a_chunked_store_a_few_times_only(x, tmp_path, monkeypatch):
    data, reads, read = zarr.create_array(tmp_path / "z", data=x, chunks=(100, 6)), [], streaming.read

    def counted(source, *span):
        reads.append(isinstance(source, streaming.Selection) and source.data is data)
        return read(source, *span)

    monkeypatch.setattr(streaming, "read", counted)
    with xc.memory_budget(50_000):
        xc.middle_out(data, 3, init=np.arange(N_ROWS) % 3, leaf_size=50)
    assert 0 < sum(reads) < len(reads) / 4


@pytest.mark.parametrize(("method", "metric"), [("kmeans", "euclidean"), ("middle-out", "cosine")])
@pytest.mark.slow
def test_the_whole_analysis(store, rng, monkeypatch, method, metric):
    monkeypatch.setattr("xpcluster._cluster._MAP_ROWS", 100)
    monkeypatch.setattr("xpcluster._cluster._LANDMARKS", 60)
    x = rng.normal(size=(N_ROWS, 6)) + np.tile(np.eye(3, 6) * 40, (300, 1))
    found, expected = (
        xc.cluster(rows, 3, method=method, metric=metric, scale=False) for rows in (store(x), x)
    )
    assert np.array_equal(first_appearance(found.labels), np.arange(N_ROWS) % 3)
    close(found.silhouette, expected.silhouette)
    close(found.map, expected.map)


def test_a_bad_value_in_a_late_block_is_located(store, x, tmp_path):
    x[871, 4], x[700] = np.nan, 0
    out = np.ones_like(x)
    data, clean = store(x), np.nan_to_num(x)
    for call in (
        xc.pca,
        lambda data: xc.kmeans(data, 2),
        lambda data: xc.scale(data, out=out),
        lambda data: xc.middle_out(data, 2),
        lambda data: xc.silhouette(data, np.arange(N_ROWS) % 2),
        lambda data: xc.pairwise_distances(data, out=np.empty((N_ROWS, N_ROWS))),
        xc.kmeans(clean, 2, n_init=1).predict,
        xc.pca(clean).transform,
    ):
        with pytest.raises(ValueError, match=r"NaN, first at [xy]\[871, 4\]"):
            call(data)
    assert np.all(out == 1)
    with pytest.raises(ValueError, match="Row 700 of x is all zeros"):
        xc.kmeans(store(clean), 2, metric="cosine")


def test_truncated_files_are_located(x, tmp_path):
    np.save(tmp_path / "x", x)
    mapped, chunked = (
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        zarr.create_array(tmp_path / "z", data=x, chunks=(100, 6)),
    )
    os.truncate(tmp_path / "x.npy", 128 + 48 * 600)
    os.truncate(tmp_path / "z" / "c" / "8" / "0", 50)
    with pytest.raises(ValueError, match=r"x\.npy is truncated: it ends in row 600 of 900"):
        xc.kmeans(mapped[10:], 2)
    with xc.memory_budget(50_000), pytest.raises(ValueError, match="Rows 800 to 899 could not be read"):
        xc.pca(chunked)


def test_a_bad_out_is_refused(x):
    for out, message in (
        (x, "shares its storage"),
        (x[:5].copy(), "shape"),
        (np.float32(x), "dtype float64"),
        ([], "NumPy"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            xc.scale(x, out=out)


def test_unknown_chunk_sizes(x):
    data = da.from_array(x, CHUNKS)
    kept = data[data[:, 0] > 1e6]
    close(xc.pca(kept).sdev, xc.pca(x[x[:, 0] > 1e6]).sdev)
    assert np.isnan(kept.shape[0])


@pytest.mark.parametrize(
    "call", [xc.linkage, xc.diana, xc.mds, xc.smacof, xc.pdist, lambda x: xc.kmedoids(x, 2)]
)
def test_calls_that_need_all_rows_name_one_that_does_not(x, call):
    with pytest.raises(TypeError, match=r"no Dask array.*middle_out.*kmeans.*pca"):
        call(da.from_array(x))


@pytest.mark.parametrize("device", ["strict", "cupy"])
def test_host_data_streams_through_a_device(x, monkeypatch, device):
    if device == "strict":  # It refuses to mix its arrays with the host's, as a GPU does.
        strict = pytest.importorskip("array_api_strict")
        monkeypatch.setattr(
            opening, "_worker", lambda name: name and Backend(strict, strict.Device("device1"), 2**20)
        )
    elif isinstance(xc.asarray([0.0], "auto"), np.ndarray):
        pytest.skip("CuPy or a GPU is missing")
    with xc.memory_budget(100_000):
        fit, axes = xc.kmeans(x, 4, init=x[:4], backend="cupy"), xc.pca(x, 2, backend="cupy")
        assert np.array_equal(fit.labels, xc.kmeans(x, 4, init=x[:4]).labels)
        assert np.array_equal(fit.predict(x, backend="cupy"), fit.labels)
        # As the command does.
        whole = xc.cluster(opening.open_rows("x", x, "cupy"), 4, method="kmeans", scale=True)
        close(whole.map, xc.pca(x, 2, scale=True).scores)
        close(axes.transform(x, backend="cupy"), xc.pca(x, 2).scores)
        close(xc.scale(x, backend="cupy"), xc.scale(x))
        close(xc.pairwise_distances(x[:300], backend="cupy"), cdist(x[:300], x[:300]))
        options = {"init": fit.labels, "leaf_size": 150}
        close(xc.middle_out(x, 4, backend="cupy", **options).heights, xc.middle_out(x, 4, **options).heights)


@pytest.mark.slow
def test_a_lost_worker_changes_nothing_and_graphs_do_not_grow(client, x, monkeypatch):
    data, held, assign = client.persist(da.from_array(x, 150).map_blocks(np.copy)), [], passes.assign
    expected = xc.kmeans(x, 12, init=x[:12], tol=0)

    def watched(*arguments):
        held.append(len(client.cluster.scheduler.tasks))
        if len(held) == 4:
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        return assign(*arguments)

    monkeypatch.setattr(passes, "assign", watched)
    # Not in Dask's config: the restarted worker inherits that by pickling, and would never start.
    with client.as_current():
        fit = xc.kmeans(data, 12, init=x[:12], tol=0)
        assert np.array_equal(fit.labels.compute(), expected.labels)
    close(fit.centers, expected.centers)
    assert len(held) > 10
    assert max(held) <= 5 * data.npartitions
    client.wait_for_workers(2, timeout=120)


CLIENT_CALLS = {
    "scale": lambda data, out: xc.scale(data, out=out),
    "kmeans": lambda data, out: np.asarray(xc.kmeans(data, 5, n_init=1, max_iter=5).labels),
    "pca": lambda data, out: np.asarray(xc.pca(data, 2).scores),
    "middle_out": lambda data, out: xc.middle_out(data, 4, init=np.arange(40_000) % 4),
}


@pytest.mark.parametrize("call", CLIENT_CALLS)
@pytest.mark.slow
def test_streaming_stays_within_the_budget(rng, tmp_path, call):
    np.save(tmp_path / "x", blobs(rng, 40_000, 200))
    data, budget = np.load(tmp_path / "x.npy", mmap_mode="r"), 2**24
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", data.dtype, data.shape)
    with xc.memory_budget(budget):
        CLIENT_CALLS[call](data, out)
        tracemalloc.start()
        CLIENT_CALLS[call](data, out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < budget + 40_000 * (200 if call == "middle_out" else 32) < data.nbytes / 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")
@pytest.mark.slow
def test_a_file_four_times_a_memory_cap(tmp_path):
    code = """
import resource, sys, numpy as np, xpcluster as xc
resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
x = np.load(sys.argv[1], mmap_mode="r")
print(sorted(xc.kmeans(x, 3).sizes / len(x)) == [0.25, 0.25, 0.5])
print(abs(xc.pca(x, 2).explained_variance.sum() - 28) < 1e-3)
"""
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (4 * 400 * 2**10, 256))
    x[::2, 0], x[::4, 1] = 10, 4
    del x
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "x.npy"], capture_output=True, text=True, env=environment
    )
    (tmp_path / "x.npy").unlink(missing_ok=True)
    assert done.stdout.split() == ["True", "True"], done.stderr
