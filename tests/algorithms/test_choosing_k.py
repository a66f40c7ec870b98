"""The gap statistic, and the whole analysis."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist
from sklearn import metrics
from sklearn.decomposition import PCA

import xpcluster as xc
from support.oracles import aligned, blobs, first_appearance
from xpcluster import _cluster
from xpcluster._gap import RULES
from xpcluster._runtime.dispatch import backend_for


def three_groups(rng, n_rows):
    return rng.normal(size=(n_rows, 2)) * 0.5 + np.array([[0, 0], [9, 0], [4, 8]])[np.arange(n_rows) % 3]


@pytest.mark.parametrize(("method", "power"), [("kmeans", 2), ("kmedoids", 1), ("diana", 2), ("average", 1)])
def test_each_method_finds_three_groups(target, rng, method, power):
    x = target.round(three_groups(rng, 45))
    found = xc.gap_statistic(target.asarray(x), 4, method=method, power=power, n_refs=12)
    assert found.n_clusters == 3
    expected = [sum((pdist(x[i::k]) ** power).sum() / (45 / k) for i in range(k)) / 2 for k in (1, 3)]
    np.testing.assert_allclose(target.host(found.log_w)[[0, 2]], np.log(expected), rtol=target.rtol)
    target.assert_close(
        found.gap, target.host(found.expected_log_w) - target.host(found.log_w), scale=target.rtol
    )
    assert "picks k = 3" in str(found)


@pytest.mark.parametrize(
    ("gap", "picks"),
    [  # As R's maxSE gives them, for standard errors of 0.15.
        ([0.1, 0.5, 0.6, 0.55, 0.95, 1.0], [2, 2, 5, 3, 6]),
        ([0.0, 1, 2, 3, 4, 5], [6, 6, 6, 6, 6]),
        ([0.5, 0.5, 0.4, 0.3, 0.2, 0.6], [1, 1, 1, 1, 6]),
        ([0.0, 0.1, 0.2, 0.3, 0.4, 0.1], [4, 1, 4, 5, 5]),
    ],
)
def test_the_five_rules(gap, picks):
    assert [rule(backend_for(gap), np.array(gap), np.full(6, 0.15)) + 1 for rule in RULES.values()] == picks


def test_results_do_not_depend_on_batching_or_units(rng):
    x = three_groups(rng, 60)
    whole = xc.gap_statistic(x, 4, n_refs=9)
    with xc.memory_budget(50_000):
        np.testing.assert_allclose(xc.gap_statistic(x, 4, n_refs=9).gap, whole.gap, atol=1e-9)
    tiny = xc.gap_statistic(x * 1e-200, 4, n_refs=9)
    np.testing.assert_allclose(tiny.log_w, whole.log_w + 2 * np.log(1e-200))
    np.testing.assert_allclose(tiny.gap, whole.gap, atol=1e-9)


@pytest.mark.dtype("float32")
def test_a_line_is_one_cluster(target, rng):
    x = target.asarray(np.linspace(0, 1, 200)[:, None] + rng.normal(size=(200, 3)) * 0.01)
    assert xc.gap_statistic(x, 6, n_refs=20).n_clusters == 1
    assert xc.gap_statistic(x, 6, n_refs=20, reference="box").n_clusters > 1


@pytest.mark.parametrize("method", ["kmeans", "ward"])
@pytest.mark.dtype("float64")
def test_the_gap_finds_k_when_no_dispersion_is_left(target, method):
    options = {"method": method, "n_refs": 10 if target.library == "strict" else 100}
    found = xc.gap_statistic(target.asarray(np.repeat([[0.0], [1], [10]], 20, 0)), 6, **options)
    assert found.n_clusters == 3
    assert np.isfinite([target.host(part) for part in (found.gap, found.se, found.log_w)]).all()
    assert xc.gap_statistic(target.asarray(np.ones((60, 1))), 6, **options).n_clusters == 1


def test_the_whole_analysis(target, rng):
    x = target.round(three_groups(rng, 45) * [1, 1000])
    z = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    found = xc.cluster(target.asarray(x), scale=True, max_clusters=5)
    assert (found.n_clusters, found.gap_rows, found.silhouette_rows) == (3, None, None)
    target.assert_equal(found.labels, np.arange(45) % 3)
    target.assert_close(found.fit.heights, hierarchy.linkage(z, "ward")[:, 2])
    target.assert_close(found.silhouette, metrics.silhouette_samples(z, np.arange(45) % 3))
    target.assert_close(
        found.map, aligned(target.host(found.map), PCA().fit_transform(z)), rtol=10 * target.rtol
    )
    assert "3, chosen by the gap statistic" in str(found)


@pytest.mark.parametrize("method", ["kmeans", "kmedoids", "diana", "middle-out", "flexible"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_method_can_choose_k(rng, method, metric):
    x = three_groups(rng, 30) - [4, 3]
    found = xc.cluster(x, method=method, metric=metric, max_clusters=4)
    assert list(first_appearance(found.labels)) == [0, 1, 2] * 10
    assert (found.map_variance is None) == (metric == "cosine")


def test_given_distances_one_cluster_and_one_column(rng):
    x = blobs(rng, 30, 3)
    found = xc.cluster(pdist(x), 2, method="kmedoids", metric="precomputed")
    np.testing.assert_allclose(found.map, aligned(found.map, PCA(2).fit_transform(x)), atol=1e-9)
    alone = xc.cluster(x[:, :1], 1)
    assert (alone.silhouette, alone.map.shape, list(alone.sizes)) == (None, (30, 2), [30])


def test_samples_are_declared_and_labels_come_from_all_rows(rng, monkeypatch):
    for name, value in {
        "_GAP_ROWS": 200,
        "_SILHOUETTE_PAIRS": 1,
        "_FEWEST_WIDTHS": 70,
        "_MAP_ROWS": 100,
        "_LANDMARKS": 50,
    }.items():
        monkeypatch.setattr(_cluster, name, value)
    x = three_groups(rng, 600) - [4, 3]
    found = xc.cluster(x, method="kmeans", metric="cosine", max_clusters=5)
    assert list(first_appearance(found.labels)) == [0, 1, 2] * 200
    widths = metrics.silhouette_samples(cdist(x, x, "cosine"), found.labels, metric="precomputed")
    np.testing.assert_allclose(found.silhouette, widths[found.silhouette_rows], rtol=1e-9)
    np.testing.assert_allclose(
        found.map[found.map_rows], xc.mds(x[found.map_rows], metric="cosine").points, atol=1e-9
    )
    assert all(f"a sample of {size} rows" in str(found) for size in (200, 70, 50))


def test_the_summary_says_when_k_is_the_most_tried(rng):
    x = np.repeat(np.eye(3) * 50, 10, axis=0) + rng.normal(size=(30, 3))
    assert "most tried" in str(xc.cluster(x, max_clusters=3))
    assert "most tried" not in str(xc.cluster(x, max_clusters=5))


def test_cluster_looks_past_ten_groups_unless_told_not_to(rng):
    groups = np.arange(105) // 7
    x = np.eye(15)[groups] * 50 + rng.normal(size=(105, 15))
    assert np.array_equal(xc.cluster(x).labels, groups)
    assert xc.cluster(x, max_clusters=10).n_clusters == 10
