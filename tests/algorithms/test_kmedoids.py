import shutil
import subprocess

import numpy as np
import pytest
from scipy.spatial.distance import cdist, squareform

import xpcluster as xc
from support.oracles import blobs
from xpcluster._primitives import Backend


def assert_swap_optimal(target, fit, distances):
    medoids, labels = target.host(fit.medoids, "i"), target.host(fit.labels, "i")
    table, cost = distances[medoids], distances[medoids].min(axis=0).sum()
    target.assert_close(fit.cost, cost)
    target.assert_equal(fit.sizes, np.bincount(labels))
    np.testing.assert_allclose(table[labels, np.arange(len(labels))], table.min(axis=0), rtol=target.rtol)
    assert list(labels[medoids]) == list(range(len(medoids)))
    for place in range(len(medoids)):
        rest = np.delete(table, place, axis=0).min(axis=0, initial=np.inf)
        assert np.minimum(distances, rest).sum(axis=1).min() >= cost * (1 - target.rtol)


@pytest.mark.parametrize(
    ("form", "init"),
    [("square", "auto"), ("condensed", "random"), ("cityblock", "build"), ("cosine", "random")],
)
def test_no_swap_improves_the_result(target, rng, small_budget, form, init):
    x = target.round(blobs(rng, 300, 4))
    given = form in ("square", "condensed")
    distances = target.round(cdist(x, x)) if given else cdist(x, x, form)
    data = {"square": distances, "condensed": squareform(distances, checks=False)}.get(form, x)
    fit = xc.kmedoids(target.asarray(data), 7, metric="precomputed" if given else form, init=init, n_init=2)
    assert_swap_optimal(target, fit, distances)
    target.assert_equal(
        fit.predict(target.asarray(distances[:50] if given else x[:50])), target.host(fit.labels, "i")[:50]
    )


def test_distances_are_streamed_when_the_matrix_would_not_fit(rng, monkeypatch):
    x = blobs(rng, 900, 20)
    held = xc.kmedoids(x, 5, init="random", n_init=1)
    monkeypatch.setattr(Backend, "free_memory", lambda self: 2**22)
    monkeypatch.setattr("xpcluster._data.given_distances._matrix", None)
    with xc.memory_budget(2**21):
        assert np.array_equal(xc.kmedoids(x, 5, init="random", n_init=1).medoids, held.medoids)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_the_default_is_never_above_rs_pam(tmp_path):
    cases = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        cases.append(
            (blobs(rng, rng.integers(12, 260), rng.integers(1, 6), spread=seed % 3), rng.integers(1, 11))
        )
        np.savetxt(tmp_path / f"{seed}", cases[-1][0])
    calls = (
        f"x <- read.table('{seed}'); cat(format(cluster::pam(x, {k})$objective[2] * nrow(x), digits=17), '')"
        for seed, (_, k) in enumerate(cases)
    )
    (tmp_path / "pam.R").write_text("\n".join(calls))
    done = subprocess.run(["Rscript", "pam.R"], cwd=tmp_path, capture_output=True, text=True, check=True)
    for (x, k), cost in zip(cases, map(float, done.stdout.split()), strict=True):
        assert xc.kmedoids(x, k).cost <= cost * (1 + 1e-12)


def test_one_medoid_and_one_for_each_row(target):
    x = target.asarray([[0.0], [1], [7]])
    target.assert_equal(xc.kmedoids(x, 1).medoids, [1])
    target.assert_equal(xc.kmedoids(x, 3).labels, [0, 1, 2])


def test_twin_medoids_keep_their_own_clusters(target):
    x = np.repeat(np.eye(3), 20, 0)
    fit = xc.kmedoids(target.asarray(x), 5)
    assert len(set(target.host(fit.medoids, "i"))) == 5
    assert float(fit.cost) == 0
    assert_swap_optimal(target, fit, cdist(x, x))


def test_swaps_pass_where_alternating_stalls(target):
    fit = xc.kmedoids(
        target.asarray(np.array([0, 1, 2, 10, 11, 12, 20, 21, 22.0])[:, None]), 3, init=[0, 1, 2]
    )
    target.assert_equal(fit.medoids, [1, 4, 7])
    target.assert_close(fit.cost, 6)


@pytest.mark.dtype("float32")
def test_gains_of_rounding_size_make_no_swap(target):
    distances = np.float32(1 - np.eye(500)) * np.float32(0.1)
    fit = xc.kmedoids(target.asarray(distances), 5, metric="precomputed", init=[3, 50, 200, 333, 499])
    target.assert_equal(fit.medoids, [3, 50, 200, 333, 499])
    target.assert_close(fit.cost, 49.5)
