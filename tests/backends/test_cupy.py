"""The CuPy backend's own code. With no GPU it runs on a strict stand-in, in a process of its own."""

import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import xpcluster as xc
from support.cupy_stand_in import COUNTS
from support.oracles import blobs
from support.paths import TESTS
from support.targets import Target

pytestmark = pytest.mark.slow

CHOSEN = {
    "backends/test_cupy.py": "streams or never_wait or host_cost",
    "algorithms/test_kmeans.py": "one_weighted_fit or spherical or empty_clusters_move",
    "algorithms/test_linkage.py": "trees_are_scipys",
    "algorithms/test_kmedoids.py": "alternating_stalls or gains_of_rounding_size",
    "algorithms/test_diana.py": "the_books",
    "algorithms/test_mds.py": "by_value_not_by_magnitude",
    "algorithms/test_smacof.py": "test_smacof.py",
    "algorithms/test_validation.py": "silhouettes",
    "algorithms/test_pca.py": "every_solver",
}


def test_the_backend_runs_on_the_stand_in(request):
    if "stand-in" in request.config.getoption("libraries"):
        pytest.skip("this process has the stand-in")
    names = " or ".join(f"({Path(file).name} and ({names}))" for file, names in CHOSEN.items())
    options = ["-q", "-p", "no:cacheprovider", "--libraries=stand-in", "-k"]
    options.append(f"({names}) and (stand-in-float32 or test_cupy.py)")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *(TESTS / file for file in CHOSEN)],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert "skipped" not in done.stdout or importlib.util.find_spec("triton") is None


@pytest.fixture
def device(request):
    """The stand-in if it is asked for, else a GPU."""
    library = "stand-in" if "stand-in" in request.config.getoption("libraries") else "cupy"
    with Target(library, np.dtype(np.float32)).active() as target:
        yield target


def test_a_subclass_of_cupys_array_launches_more_than_once(device, rng):
    if device.library != "cupy":
        pytest.skip("the stand-in has no views")
    x = device.round(rng.normal(size=(30, 4)))
    rows = device.asarray(x).view(type("Rows", (importlib.import_module("cupy").ndarray,), {}))
    for _ in range(2):
        np.testing.assert_allclose(xc.pairwise_distances(rows).get(), cdist(x, x), rtol=device.rtol)


def test_host_data_streams_through_cupy(device, rng):
    x = blobs(rng, 900, 5)
    with xc.memory_budget(50_000):
        fit, axes = xc.kmeans(x, 4, init=x[:4], tol=0, backend="cupy"), xc.pca(x, 2, backend="cupy")
        matrix, seeded = (
            xc.pairwise_distances(x[:200], backend="cupy"),
            xc.kmeans(x, 4, n_init=1, backend="cupy"),
        )
    assert np.array_equal(fit.labels, KMeans(4, init=x[:4], tol=0).fit(x).labels_)
    assert np.array_equal(seeded.labels, cdist(x, seeded.centers).argmin(axis=1))
    np.testing.assert_allclose(np.abs(axes.scores), np.abs(PCA(2).fit_transform(x)), atol=1e-9)
    np.testing.assert_allclose(matrix, cdist(x[:200], x[:200]))


@pytest.fixture
def costs_between(device, monkeypatch):
    """Gives the result of a call on the kernels, and the waits and launches between uses of a primitive."""
    if device.library != "stand-in":
        pytest.skip("only the stand-in counts waits")

    def measure(primitive, call):
        backend, counts = type(device.backend()), []
        original = getattr(backend, primitive)

        def counted(*arguments):
            counts.append([COUNTS["wait"], COUNTS["launch"]])
            return original(*arguments)

        monkeypatch.setattr(backend, primitive, counted)
        return call(), np.diff(counts, axis=0).tolist()

    with Target("stand-in-triton", device.dtype).active():
        yield measure


def test_seeding_and_queued_iterations_never_wait(device, costs_between):
    # The centers creep along this line for many iterations.
    x, start = device.round(np.linspace(0, 1, 120)[:, None] ** 2), np.array([[0.0], [0.07], [0.26]])
    kmeans = functools.partial(xc.kmeans, device.asarray(x), tol=0, n_init=1)
    with xc.memory_budget(2**8):
        fit, costs = costs_between("assign", lambda: kmeans(3, init=start, max_iter=8))
        assert costs[3:7] == [[1, 10], [0, 10], [0, 10], [0, 10]]
        device.assert_equal(fit.labels, KMeans(3, init=start, max_iter=8, tol=0).fit(x).labels_)
        assert costs_between("sample_rows", lambda: kmeans(4, max_iter=1))[1][1:] == [[0, 5], [0, 5]]


@pytest.mark.parametrize(
    ("method", "primitive", "most_launches"), [("ward", "means_round", 12), ("average", "matrix_round", 6)]
)
def test_host_cost_of_a_round(device, costs_between, rng, method, primitive, most_launches):
    x = device.asarray(rng.normal(size=(100, 20)))
    with xc.memory_budget(2**17):
        costs = costs_between(primitive, lambda: xc.linkage(x, method))[1]
    assert {waits for waits, _ in costs} == {1}
    # The first also clears the counters for many rounds.
    assert 0 < max(launches for _, launches in costs[1:]) <= most_launches


def test_host_cost_of_a_swap(device, costs_between, rng, monkeypatch):
    monkeypatch.setattr("xpcluster._kmedoids.fit._EAGER_WIDTH", 1)
    x = device.asarray(rng.normal(size=(70, 2)))
    costs = costs_between("best_swap", lambda: xc.kmedoids(x, 2, init="random", n_init=1))[1]
    assert costs[31:62] == [[0, 4]] * 31


def test_host_cost_of_a_silhouette_does_not_grow_with_its_blocks(device, costs_between, rng):
    x = device.asarray(rng.normal(size=(70, 2)))
    with xc.memory_budget(2**13):
        costs = costs_between("segment_sum", lambda: xc.silhouette(x, np.arange(70) % 3))[1]
    assert len(costs) > 3
    assert {waits for waits, _ in costs} == {0}
