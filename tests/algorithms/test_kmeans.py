import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import xpcluster as xc
from support.oracles import assert_nearest, blobs, first_appearance
from xpcluster._primitives import Backend

f4 = np.float32
INITS = ["k-means++", "random", "random-partition"]


def assert_consistent(target, fit, x, weights=None):
    """A converged fit is a fixed point of Lloyd's step, and its sums are those of its labels."""
    labels, centers = target.host(fit.labels, "i"), target.host(fit.centers).astype(float)
    weights, clusters = np.ones(len(x)) if weights is None else weights, range(len(centers))
    assert_nearest(x, centers, labels, target.rtol)
    means = [np.average(x[labels == k], axis=0, weights=weights[labels == k]) for k in clusters]
    np.testing.assert_allclose(centers, means, rtol=target.rtol, atol=target.rtol / 10)
    within = np.bincount(labels, weights * ((x - centers[labels]) ** 2).sum(axis=1))
    target.assert_equal(fit.sizes, np.bincount(labels))
    target.assert_close(fit.within_ss, within)
    target.assert_close(fit.inertia, within.sum())
    target.assert_close(
        fit.total_ss, weights @ ((x - np.average(x, axis=0, weights=weights)) ** 2).sum(axis=1)
    )


def test_iterations_are_scikit_learns(target, rng, small_budget):
    x = target.round(blobs(rng, 1500, 20, spread=1))
    for max_iter, tol in [(1, 0), (4, 0), (300, 1e-2), (300, 0)]:
        expected = KMeans(40, init=x[:40], n_init=1, max_iter=max_iter, tol=tol).fit(x)
        fit = xc.kmeans(target.asarray(x), 40, init=x[:40], max_iter=max_iter, tol=tol)
        target.assert_equal(fit.labels, expected.labels_)
        target.assert_close(fit.centers, expected.cluster_centers_)
        assert (fit.n_iter, fit.converged) == (expected.n_iter_, max_iter == 300)
    assert_consistent(target, fit, x)
    y = target.round(blobs(rng, 1500, 20))
    target.assert_equal(fit.predict(target.asarray(y)), expected.predict(y))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_queued_iterations_change_nothing(rng, monkeypatch, metric):
    # From this start clusters empty and wear out along the way, and each stops the queue.
    x = blobs(rng, 400, 3, spread=1) ** 3
    start = np.r_[x[:10] * 0.1, [[1e3, 0, 0]]]
    endings = [{"max_iter": count, "tol": 0} for count in (1, 2, 3, 9, 12, 300)] + [{"tol": 1e-2}]
    expected = [xc.kmeans(x, 11, init=start, metric=metric, **ending) for ending in endings]
    monkeypatch.setattr(Backend, "unread_steps", 4)
    for ending, plain in zip(endings, expected, strict=True):
        fit = xc.kmeans(x, 11, init=start, metric=metric, **ending)
        assert (fit.n_iter, fit.converged) == (plain.n_iter, plain.converged)
        assert np.array_equal(fit.labels, plain.labels)
        assert np.array_equal(fit.centers, plain.centers)


@pytest.mark.parametrize("init", INITS)
def test_a_seed_gives_one_weighted_fit_on_every_backend(target, rng, init):
    x, weights = f4(blobs(rng, 1100, 3)).astype(float), rng.integers(4, size=1100) * 1.0
    options = {"init": init, "n_init": 3, "seed": 5, "tol": 0, "sample_weight": weights}
    fit = xc.kmeans(target.asarray(x), 5, **options)
    assert_consistent(target, fit, x, weights)
    target.assert_equal(fit.labels, xc.kmeans(x, 5, **options).labels)
    target.assert_equal(xc.kmeans(target.asarray(x), 5, **options).labels, target.host(fit.labels, "i"))


@pytest.mark.parametrize("init", INITS)
def test_restarts_do_not_depend_on_batching_and_never_hurt(rng, init):
    x = rng.normal(size=(200, 4))
    inertias = [xc.kmeans(x, 9, init=init, n_init=n).inertia for n in (1, 2, 5, 20)]
    assert inertias == sorted(inertias, reverse=True)
    assert inertias[-1] < inertias[0]
    with xc.memory_budget(60_000):
        assert xc.kmeans(x, 9, init=init, n_init=20).inertia == pytest.approx(inertias[-1], rel=1e-12)


def test_seeding_is_as_good_as_scikit_learns(rng):
    x = blobs(rng, 3000, 8, n_groups=30, spread=6)
    ours = np.mean([xc.kmeans(x, 30, n_init=1, seed=seed).inertia for seed in range(20)])
    assert ours < 1.06 * np.mean([KMeans(30, random_state=seed).fit(x).inertia_ for seed in range(20)])


@pytest.mark.parametrize("init", INITS[:2])
def test_seeds_are_drawn_in_proportion_to_weight(init):
    x, weights = np.arange(3000.0)[:, None], np.zeros(3000)
    weights[[5, 1500, 2999]] = 1e-9, 1, 1e9
    assert sorted(xc.kmeans(x, 3, init=init, sample_weight=weights, n_init=1, max_iter=1).centers[:, 0]) == [
        5,
        1500,
        2999,
    ]


def test_whole_weights_act_as_repeated_rows(target, rng):
    x, counts = target.round(blobs(rng, 60, 2)), rng.integers(1, 5, 60)
    expected = KMeans(4, init=x[:4], n_init=1, tol=0).fit(np.repeat(x, counts, axis=0))
    fit = xc.kmeans(target.asarray(x), 4, init=x[:4].tolist(), sample_weight=counts.tolist(), tol=0)
    target.assert_close(fit.centers, expected.cluster_centers_)
    target.assert_close(fit.inertia, expected.inertia_)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_spherical_k_means(target, rng, metric):
    x = target.round(blobs(rng, 200, 6) * rng.lognormal(size=(200, 1)))
    fit = xc.kmeans(target.asarray(x), 4, init=x[:4], metric=metric, tol=0)
    unit = x - x.mean(axis=1, keepdims=True) * (metric == "correlation")
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    distances = cdist(x, target.host(fit.centers), metric)
    target.assert_equal(fit.labels, distances.argmin(axis=1))
    sums = np.array([unit[distances.argmin(axis=1) == k].sum(axis=0) for k in range(4)])
    target.assert_close(fit.centers, sums / np.linalg.norm(sums, axis=1, keepdims=True))
    target.assert_close(fit.inertia, distances.min(axis=1).sum())
    target.assert_close(fit.total_ss, cdist(x, unit.mean(axis=0)[None], metric).sum())


def test_one_cluster_and_one_for_each_row(target):
    x = target.asarray([[0.0], [2], [7]])
    target.assert_close(xc.kmeans(x, 1).centers, [[3]])
    assert sorted(target.host(xc.kmeans(x, 3).labels, "i")) == [0, 1, 2]


def test_far_rows_do_not_end_a_default_fit_early(rng):
    x = np.r_[rng.random((2000, 2)), [[1e6, 1e6]]]
    start = np.r_[x[:8] * 0.1, x[-1:]]
    assert xc.kmeans(x, 9, init=start).inertia < 1.02 * xc.kmeans(x, 9, init=start, tol=0).inertia


def test_sums_recover_when_huge_rows_leave_a_cluster(target, rng):
    x = target.round(np.r_[rng.random((50, 1)), [[1e15], [-1e15], [1.9e15], [-1.9e15]]])
    assert_consistent(target, xc.kmeans(target.asarray(x), 3, init=[[0], [2.1e15], [-2.1e15]], tol=0), x)


@pytest.mark.dtype("float32")
@pytest.mark.parametrize(
    ("shift", "factor", "inertia"), [(1e5, 1, 4742.06), (0, 1e-8, 4.74173e-13), (0, 1e16, 4.74173e35)]
)
def test_shifted_and_rescaled_data_gives_the_same_groups(target, rng, small_budget, shift, factor, inertia):
    x = f4((rng.normal(size=(600, 8)) + np.repeat([[0], [10], [20]], 200, 0)) * factor + shift)
    fit = xc.kmeans(target.asarray(x), 3, init=x[::200])
    target.assert_equal(fit.labels, np.arange(600) // 200)
    target.assert_close(fit.inertia, inertia)


@pytest.mark.dtype("float32")
@pytest.mark.parametrize("budget", [2**12, 2**27])
def test_close_groups_far_from_the_mean_are_told_apart(target, rng, budget):
    x = f4(rng.normal(size=(400, 8)) * 0.01 + np.repeat([[-1e4], [1 - 1e4], [1e4], [1e4 + 1]], 100, 0))
    with xc.memory_budget(budget):
        fit = xc.kmeans(target.asarray(x), 4, init=x[::100])
    target.assert_equal(fit.labels, np.arange(400) // 100)
    target.assert_close(fit.inertia, 0.3194, rtol=0.01)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_fewer_distinct_points_than_clusters_warn_and_converge(target, metric):
    with pytest.warns(UserWarning, match="3 distinct points"):
        fit = xc.kmeans(target.asarray(np.repeat(np.eye(3), 20, 0)), 5, metric=metric)
    assert np.isfinite(target.host(fit.centers)).all()
    assert (float(fit.inertia), fit.converged) == (0, True)


def test_empty_clusters_move_to_different_rows(target):
    x = np.array([[0.0], [1], [10], [11], [20], [21]])
    fit = xc.kmeans(target.asarray(x), 3, init=[[0], [1e3], [2e3]])
    assert_consistent(target, fit, x)
    target.assert_equal(fit.sizes, [2, 2, 2])


@pytest.mark.dtype("float32")
def test_long_sums_do_not_drift(target):
    fit = xc.kmeans(target.asarray(np.repeat([[100.1], [200.7]], 2_000_000, 0)), 2)
    np.testing.assert_allclose(np.sort(target.host(fit.centers)[:, 0]), [100.1, 200.7], rtol=1e-7)


@pytest.mark.dtype("float32")
def test_five_far_rows_are_found(target, rng):
    fit = xc.kmeans(target.asarray(np.r_[rng.normal(size=(100_000, 2)), rng.normal(size=(5, 2)) + 1e4]), 2)
    assert sorted(target.host(fit.sizes, "i")) == [5, 100_000]
    target.assert_close(fit.inertia, 200496)


@pytest.mark.dtype("float64")
@pytest.mark.parametrize("data", ["heavy tails", "grid"])
def test_bounds_change_nothing(target, rng, monkeypatch, small_budget, data):
    x, k = (
        (np.indices((30, 30)).reshape(2, -1).T * 1.0, 9)
        if data == "grid"
        else (rng.standard_cauchy((2000, 2)) ** 3, 60)
    )
    with xc.memory_budget(2**13 if data == "grid" else 2**17):
        fit = xc.kmeans(target.asarray(x), k, init=x[:k], tol=0)
    assert_consistent(target, fit, x)
    target.assert_equal(fit.labels, cdist(x, target.host(fit.centers), "sqeuclidean").argmin(axis=1))
    backend = type(target.backend())
    forgetful = backend.assign
    monkeypatch.setattr(
        backend, "assign", lambda self, x, centers, previous=None: forgetful(self, x, centers)
    )
    target.assert_equal(
        xc.kmeans(target.asarray(x), k, init=x[:k], tol=0).labels, target.host(fit.labels, "i")
    )


def test_prediction_finds_a_center_when_every_similarity_is_negative(target):
    fit = xc.kmeans(target.asarray([[1, 0], [1, 0.1], [0, 1], [0.1, 1]]), 2, metric="cosine")
    labels = target.host(fit.labels, "i")
    assert list(first_appearance(labels)) == [0, 0, 1, 1]
    target.assert_equal(fit.predict(target.asarray([[-1, -0.9]])), labels[2:3])
