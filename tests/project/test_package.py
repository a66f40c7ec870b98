"""Imports, input forms, summaries, threads and memory."""

import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from scipy.spatial.distance import pdist

import xpcluster as xc
from support.oracles import blobs
from support.processes import run_python


def test_import_and_small_jobs_load_nothing_heavy():
    code = """
import sys, numpy as np, xpcluster as xc
x = np.random.default_rng(0).normal(size=(50, 8))
xc.kmeans(x, 10).predict(x), xc.linkage(x).cut(3), xc.pca(x)
xc.mds(x, metric="cosine"), xc.pdist(xc.scale(x)), xc.kmedoids(x, 4), xc.diana(x), xc.smacof(x)
xc.middle_out(x, 3), xc.cluster(x), xc.gap_statistic(x)
print(sorted({"numba", "cupy", "jax", "pandas", "matplotlib", "triton", "torch"} & set(sys.modules)))
"""
    assert run_python(code) == "[]"


FORMS = {
    "list": lambda x: x.tolist(),
    "frame": pd.DataFrame,
    "integers": lambda x: x.astype(np.int16),
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "big-endian": lambda x: x.astype(">f8"),
    "matrix": lambda x: x.view(np.matrix),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_rows", [20, 700])
def test_any_form_of_host_data_gives_the_same_answers(rng, form, n_rows):
    x = np.round(blobs(rng, n_rows, 5) * 1000)
    given = FORMS[form](x)
    np.testing.assert_allclose(xc.pdist(given), pdist(x), rtol=1e-12)
    assert np.array_equal(xc.kmeans(given, 4).labels, xc.kmeans(x, 4).labels)
    assert np.array_equal(xc.linkage(given).merges, xc.linkage(x).merges)
    np.testing.assert_allclose(xc.pca(given).scores, xc.pca(x).scores, atol=1e-8)
    assert np.array_equal(given, x)


@pytest.mark.dtype("float64")
def test_results_print_a_summary_and_survive_pickling(target):
    x = target.asarray([[0.0, 0], [0, 2], [8, 0], [8, 2]])
    expected = {
        "inertia  4 (the clusters explain 94.1%": xc.kmeans(x, 2),
        "top heights  8, 2, 2": xc.linkage(x, "single"),
        "share of variance   94.1%, 5.9%": xc.pca(x),
        "eigenvalues  64, 4": xc.mds(x),
    }
    for line, fit in expected.items():
        assert line in str(fit)
        assert len(str(fit).splitlines()) <= 5
        assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


def test_asarray_keeps_float64_or_says_why_not(rng):
    jax, x = pytest.importorskip("jax"), rng.normal(size=(3, 2))
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match=r"jax_enable_x64.*dtype="):
            xc.asarray(x, "jax")
        with pytest.raises(ValueError, match="jax_enable_x64"):
            xc.asarray([2**40], "jax")
        assert xc.asarray(x, "jax", dtype="float32").dtype == np.float32
    with jax.enable_x64(True):
        assert np.array_equal(xc.asarray(xc.asarray(x, "jax"), "numpy"), x)
    assert np.array_equal(xc.asarray(xc.asarray(x, "auto"), "numpy"), x)
    with pytest.raises(ValueError, match="numpy, cupy, jax, auto"):
        xc.asarray(x, "gpu")


def test_show_backends_names_the_active_kernels(capsys):
    xc.show_backends()
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["numpy", "cupy", "jax"]
    assert "numba" in lines[0]


def fit_everything(x):
    fit = xc.kmeans(x, 40, n_init=1)
    return (
        fit.labels,
        fit.centers,
        xc.linkage(x[:3000]).to_scipy(),
        xc.linkage(x[:1500], "average").to_scipy(),
    )


def test_threads_change_no_bit(rng):
    x = blobs(rng, 30_000, 24).astype(np.float32)
    with threadpoolctl.threadpool_limits(1):
        alone = fit_everything(x)
    with threadpoolctl.threadpool_limits(4), ThreadPoolExecutor(3) as pool:
        for together in pool.map(fit_everything, [x] * 3):
            assert all(map(np.array_equal, alone, together))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_the_thread_pool():
    code = """
import os, numpy as np, xpcluster as xc
x = np.random.default_rng(0).normal(size=(2000, 16))
before = xc.pairwise_distances(x)
if os.fork() == 0:
    os._exit(int(not np.array_equal(xc.pairwise_distances(x), before)))
print(os.wait()[1])
"""
    assert run_python(code) == "0"


@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", "+sse2"])
@pytest.mark.slow
def test_kernels_are_right_with_narrower_registers(features, tmp_path):
    if "+avx2" not in pytest.importorskip("llvmlite.binding").get_host_cpu_features().flatten():
        pytest.skip("needs an x86 processor with AVX2")
    code = """
import numpy as np, xpcluster as xc
from scipy.cluster.hierarchy import linkage
x = np.random.default_rng(0).normal(size=(700, 70))
for method in ("ward", "average"):
    np.testing.assert_allclose(xc.linkage(x, method).to_scipy(), linkage(x, method))
fit = xc.kmeans(x, 20, n_init=2)
assert np.array_equal(fit.labels, ((x[:, None] - fit.centers) ** 2).sum(axis=2).argmin(axis=1))
xc.show_backends()
"""
    shown = run_python(
        code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path)
    )
    assert ("256-bit" if "avx" in features else "128-bit") in shown


@pytest.mark.parametrize(
    ("call", "matrices"),
    [
        (lambda x: xc.kmeans(x, 500, max_iter=5), 0),
        (lambda x: xc.linkage(x, "single"), 0),
        (lambda x: xc.linkage(x, "ward"), 0),
        (lambda x: xc.linkage(x, "average", metric="cosine"), 0),
        (lambda x: xc.linkage(x, "complete"), 1.3),
        (lambda x: xc.linkage(x, "centroid"), 1.3),
    ],
)
def test_memory_limits(rng, call, matrices):
    x = blobs(rng, 4000, 32).astype(np.float32)
    with xc.memory_budget(2**20):
        call(x)
        tracemalloc.start()
        call(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak <= (matrices * 4 * len(x) ** 2 or 10 * x.nbytes + 2**20)
