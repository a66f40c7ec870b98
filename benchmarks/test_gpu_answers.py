"""Answers at benchmark size, checked in float64; and the checks themselves, on answers made wrong."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

import answers
import xpcluster as xc
from answers import host
from gpu_timing import data, needs_device, release_memory, scaled, xp

METHODS = ["ward", "single", "average", "complete", "weighted", "centroid", "median"]
each_kind = pytest.mark.parametrize("kind", ["mixture", "shifted by 10", "shifted by 10000", "repeated"])


@pytest.fixture(autouse=True)
def _share_the_card():
    """Several processes run these at once, and each would keep its largest blocks."""
    yield
    release_memory()


@needs_device
@each_kind
@pytest.mark.parametrize(
    ("n", "d", "k"), [(1_000_000, 128, 1024), (10_000_000, 16, 64), (1_000_000, 768, 256)]
)
def test_every_label_is_a_nearest_center(kind, n, d, k):
    x = data(kind, n, d)
    fit, again = (xc.kmeans(x, scaled(k, 20), n_init=1, max_iter=20, tol=0) for _ in range(2))
    answers.assert_nearest_centers(xp, x, fit.centers, fit.labels)
    assert bool((fit.labels == again.labels).all() & (fit.centers == again.centers).all())


@needs_device
@each_kind
def test_jax_labels_are_nearest_centers(kind):
    pytest.importorskip("jax")
    x = data(kind, 1_000_000, 128)
    fit = xc.kmeans(xc.asarray(x, "jax"), scaled(1024, 20), init="random", n_init=1, max_iter=3)
    answers.assert_nearest_centers(
        xp, x, *(xp.asarray(np.asarray(part)) for part in (fit.centers, fit.labels))
    )


@needs_device
@each_kind
@pytest.mark.parametrize("method", METHODS)
def test_whole_trees_replay(kind, method):
    x = data(kind, 20_000, 128)
    answers.assert_replays(host(xc.linkage(x, method).to_scipy()), answers.squared_distances(xp, x), method)


@needs_device
@each_kind
@pytest.mark.parametrize("n", [200_000, 1_000_000])
def test_ward_follows_from_the_members(kind, n):
    x = data(kind, n, 128)
    answers.assert_ward(xp, x, host(xc.linkage(x, "ward").to_scipy()))


@pytest.fixture
def rows():
    return np.random.default_rng(0).normal(size=(80, 4)) + 1e4


def test_a_label_of_the_second_nearest_center_is_rejected():
    x, centers = np.array([[0.50001], [0.9]]) + 1e4, np.array([[0.0], [1]]) + 1e4
    answers.assert_nearest_centers(np, x, centers, np.array([1, 1]))
    with pytest.raises(AssertionError, match="1 labels"):
        answers.assert_nearest_centers(np, x, centers, np.array([0, 1]))


@pytest.mark.parametrize("method", METHODS)
def test_a_wrong_height_is_rejected(rows, method):
    z = hierarchy.linkage(rows, method)
    answers.assert_replays(z, answers.squared_distances(np, rows), method)
    z[40, 2] *= 1 - 3e-5
    with pytest.raises(AssertionError, match="wrong height"):
        answers.assert_replays(z, answers.squared_distances(np, rows), method)


def test_wrong_heights_from_means_are_rejected(rows):
    for check, z in (
        (answers.assert_ward, hierarchy.linkage(rows, "ward")),
        (answers.assert_cosine_average_heights, hierarchy.linkage(rows - 1e4, "average", "cosine")),
    ):
        check(np, rows - 1e4, z)
        z[40, 2] *= 1 + 3e-5
        with pytest.raises(AssertionError):
            check(np, rows - 1e4, z)


@pytest.mark.parametrize(
    ("points", "z"),
    [
        ([0, 1, 1.9999], [[0, 1, 1, 2], [2, 3, 1.4999 * (4 / 3) ** 0.5, 3]]),
        # Here the closer pair holds a cluster, not two rows.
        (
            [0, 0, 3, 6.4642],
            [[0, 1, 0, 2], [2, 3, 3.4642, 2], [4, 5, 4.7321 * 2**0.5, 4]],
        ),
    ],
)
def test_true_heights_of_pairs_that_were_not_closest_are_rejected(points, z):
    x, z = np.array(points, float)[:, None], np.array(z, float)
    with pytest.raises(AssertionError, match="closer"):
        answers.assert_replays(z, answers.squared_distances(np, x), "ward")
    with pytest.raises(AssertionError, match="closer"):
        answers.assert_ward(np, x, z)
