import dataclasses

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform

import xpcluster as xc
from support.oracles import assert_replays, blobs
from xpcluster._linkage import METHODS

SCIPY_METHODS = ["single", "complete", "average", "weighted", "ward", "centroid", "median"]
ALL_METHODS = [*SCIPY_METHODS, "ward.D", "flexible"]


def replay(target, x, method, metric="euclidean", **options):
    x = target.round(x)
    tree = xc.linkage(target.asarray(x), method, metric=metric, **options)
    target.host(tree.heights), target.host(tree.merges, "i")
    distances = x if metric == "precomputed" else cdist(x, x, metric)
    assert_replays(tree.to_scipy(), distances, method, target.rtol, **options)
    return tree


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_trees_are_scipys(target, rng, small_budget, method):
    x = target.round(blobs(rng, 150, 20))
    tree, z = xc.linkage(target.asarray(x), method), hierarchy.linkage(x, method)
    target.assert_equal(tree.merges, z[:, :2])
    target.assert_close(tree.heights, z[:, 2])
    target.assert_equal(tree.sizes, z[:, 3])


@pytest.mark.parametrize(
    ("method", "metric"),
    [("average", "cosine"), ("average", "sqeuclidean"), ("ward.D", "correlation"), ("ward", "sqeuclidean"),
     ("ward", "cityblock"), ("single", "canberra"), ("single", "cosine"), ("complete", "jaccard")],
)  # fmt: skip
def test_other_metrics_replay(target, rng, small_budget, method, metric):
    x = blobs(rng, 150, 20)
    replay(target, x > 1 if metric == "jaccard" else x, method, metric)


@pytest.mark.parametrize("beta", [-1, 0.6])
def test_flexible_replays(rng, beta):
    x = blobs(rng, 80, 3)
    assert_replays(xc.linkage(x, "flexible", beta=beta).to_scipy(), cdist(x, x), "flexible", 1e-10, beta)


def test_precomputed_square_and_condensed(target, rng):
    distances = target.round(pdist(blobs(rng, 40, 3)))
    for given, method in ((distances, "single"), (squareform(distances), "ward")):
        data = target.asarray(given)
        target.assert_close(
            xc.linkage(data, method, metric="precomputed").heights, hierarchy.linkage(distances, method)[:, 2]
        )
        assert np.array_equal(target.host(data), given)


@pytest.mark.parametrize("kind", ["shifted", "far apart", "huge", "tiny"])
def test_means_lose_no_digits(target, rng, small_budget, kind):
    x, far = blobs(rng, 150, 20), 1e4 if target.single else 1.7e9
    size = {"huge": 1e25, "tiny": 1e-25}.get(kind, 1) ** (1 if target.single else 8)
    x = target.round(
        {"shifted": x + far, "far apart": x + far * (np.arange(150) % 2)[:, None]}.get(kind, x) * size
    )
    for method in ("ward", "single", "centroid"):
        expected = hierarchy.linkage(x / size, method)[:, 2] * size
        target.assert_close(xc.linkage(target.asarray(x), method).heights, expected, scale=0)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("method", ["complete", "average", "weighted", "ward", "ward.D"])
def test_rounds_and_steps_agree(monkeypatch, method, seed):
    rng = np.random.default_rng(seed)
    x = blobs(rng, rng.integers(2, 330), rng.integers(1, 9))
    in_rounds = xc.linkage(x, method)
    monkeypatch.setitem(METHODS, method, dataclasses.replace(METHODS[method], in_rounds=False))
    np.testing.assert_allclose(xc.linkage(x, method).to_scipy(), in_rounds.to_scipy(), rtol=1e-11)


def test_two_rows(target):
    tree = xc.linkage(target.asarray([[0.0, 0], [3, 4]]))
    assert tree.to_scipy().tolist() == [[0, 1, 5, 2]]


def hard_inputs(target):
    """The inputs on which rounds do not pay, each with its single-linkage heights."""
    chain, steps, hub = 1.01 ** np.arange(300.0), 3.0 ** np.arange(300), 1 + np.arange(300) / 300
    cases = {
        "chain": (chain[:, None], np.diff(target.round(chain))),
        "hub": (np.r_[np.zeros((1, 300)), np.diag(hub)], hub),
        "simplex": (np.eye(300), np.full(299, 2**0.5)),
        "repeats": (np.repeat(np.random.default_rng(0).normal(size=(3, 4)), 100, 0), None),
        "grid": (np.indices((17, 17)).reshape(2, -1).T * 1.0, np.ones(288)),
    }
    return cases if target.single else {**cases, "powers": (steps[:, None], np.diff(steps))}


@pytest.mark.parametrize("method", ALL_METHODS)
def test_chains_hubs_and_ties_replay(target, method):
    """As one shape of precomputed matrix, which spares JAX a compilation for each input."""
    for name, (x, _) in hard_inputs(target).items():
        x = target.round(x)
        x = np.r_[x[:300], np.full((300 - min(len(x), 300), x.shape[1]), 1e3)]
        heights = target.host(replay(target, cdist(x, x), method, "precomputed").heights)
        if name == "simplex" and method in ("single", "complete", "average", "ward"):
            np.testing.assert_allclose(heights, 2**0.5, rtol=target.rtol)
        if name == "repeats":
            assert np.count_nonzero(heights == 0) == 297


@pytest.mark.parametrize("method", ["single", "ward"])
def test_chains_hubs_and_ties_replay_from_rows(target, small_budget, method):
    for name, (x, single_heights) in hard_inputs(target).items():
        heights = replay(target, x, method).heights
        if name == "repeats":
            assert np.count_nonzero(target.host(heights) == 0) == 297
        elif method == "single":
            target.assert_close(heights, single_heights, scale=0)


@pytest.mark.dtype("float32")
@pytest.mark.parametrize("method", ["single", "complete", "average", "ward"])
def test_near_ties_always_end_with_children_first(target, method):
    for seed in range(300 if target.library != "strict" else 30):
        rng = np.random.default_rng(seed)
        x = np.linalg.qr(rng.normal(size=(3, 3)))[0] + rng.normal(size=3)
        z = xc.linkage(target.asarray(x), method).to_scipy()
        assert hierarchy.is_valid_linkage(z)
        assert z[0, 2] <= z[1, 2]
        np.testing.assert_allclose(z[:, 2], 2**0.5, rtol=1e-5)


@pytest.mark.parametrize("method", ["centroid", "median"])
def test_inversions_keep_their_order(target, method):
    tree = xc.linkage(target.asarray([[0, 0], [2, 0], [1, 1.8]]), method)
    target.assert_close(tree.heights, [2, 1.8])
    target.assert_equal(tree.cut(2), [0, 0, 1])
    target.assert_equal(tree.cut(height=1.9), [0, 1, 2])


def test_distances_passed_as_observations_warn(target):
    matrix = target.asarray([[0, 1, 5], [1, 0, 4], [5, 4, 0.0]])
    target.assert_close(xc.linkage(matrix, "single", metric="precomputed").heights, [1, 4])
    with pytest.warns(UserWarning, match="metric='precomputed'") as caught:
        xc.linkage(matrix, "single")
    assert caught[0].filename == __file__
