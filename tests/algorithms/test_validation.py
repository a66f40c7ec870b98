"""Silhouettes and comparisons of groupings."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import metrics

import xpcluster as xc
from support.oracles import blobs


@pytest.mark.parametrize("form", ["euclidean", "canberra", "square", "condensed"])
def test_silhouettes_are_scikit_learns(target, rng, small_budget, form):
    x, labels = target.round(blobs(rng, 210, 5)), rng.integers(-3, 40, 210)
    given = form in ("square", "condensed")
    distances = target.round(cdist(x, x)) if given else cdist(x, x, form)
    data = {"square": distances, "condensed": squareform(distances)}.get(form, x)
    widths = xc.silhouette(
        target.asarray(data), target.asarray(labels), metric="precomputed" if given else form
    )
    target.assert_close(widths, metrics.silhouette_samples(distances, labels, metric="precomputed"))


def test_silhouettes_are_defined_for_singletons_repeats_and_odd_labels(target):
    x, labels = target.asarray([[0.0], [1], [4], [5], [20]]), [-1, -1, 7, 7, 10**9]
    for given in (labels, target.asarray(labels), list("bbaac"), pd.Series(list("bbaac"), dtype="category")):
        target.assert_close(xc.silhouette(x, given), [7 / 9, 5 / 7, 5 / 7, 7 / 9, 0])
    target.assert_close(xc.silhouette(target.asarray([[0.0], [0], [0], [0], [5]]), labels), np.zeros(5))
    for labels in ([3] * 5, range(5)):
        with pytest.raises(ValueError, match="from 2 to n - 1 = 4 distinct"):
            xc.silhouette(x, labels)


@pytest.mark.dtype("float64")
def test_silhouettes_keep_their_digits_far_from_the_origin(target, rng):
    x = rng.normal(size=(200, 2)) + np.repeat([[0], [6]], 100, 0) + 1.7e9
    assert target.host(xc.silhouette(target.asarray(x), np.arange(200) // 100)).mean() == pytest.approx(
        0.788507, abs=1e-6
    )


def test_the_matrix_is_never_held(rng):
    x, labels = rng.normal(size=(6000, 2)), np.arange(6000) % 5
    xc.silhouette(x[:999], labels[:999])
    tracemalloc.start()
    xc.silhouette(x, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2 * 8 / 2


def test_compare_is_scikit_learns(target, rng):
    labels = rng.integers(5, size=400) * 3
    truth = np.array(["Żeromski", "Austen", "$x"])[
        np.where(rng.random(400) < 0.6, labels // 6, rng.integers(3, size=400))
    ]
    comparison = xc.compare(target.asarray(labels), truth.tolist())
    target.assert_equal(comparison.table, metrics.cluster.contingency_matrix(labels, truth))
    assert float(comparison.adjusted_rand_index) == pytest.approx(
        metrics.adjusted_rand_score(labels, truth), rel=target.rtol
    )
    assert list(comparison.truth) == ["$x", "Austen", "Żeromski"]
    assert "Żeromski" in str(comparison)


@pytest.mark.parametrize(
    ("labels", "truth"), [([0], [1]), ([0, 0], [1, 1]), ([0, 1], [1, 0]), ([0, 0, 0], [0, 1, 2])]
)
def test_compare_at_the_extremes(labels, truth):
    assert xc.compare(labels, truth).adjusted_rand_index == metrics.adjusted_rand_score(labels, truth)


@pytest.mark.parametrize(
    "truth", [["a", None], [1.0, np.nan], pd.Series(["a", None]), pd.array([1, None]), ["a", np.nan], ["a"]]
)
def test_missing_labels_are_refused(truth):
    with pytest.raises((ValueError, TypeError), match="truth"):
        xc.compare([0, 1], truth)


def test_cophenetic_correlation_is_scipys(target, rng):
    x = target.round(blobs(rng, 60, 3))
    distances = pdist(x, "minkowski", p=3)
    expected = hierarchy.cophenet(hierarchy.linkage(distances, "average"), distances)[0]
    tree = xc.linkage(target.asarray(x), "average", metric="minkowski", p=3)
    target.assert_close(tree.cophenetic_correlation(target.asarray(x)), expected)
    target.assert_close(tree.cophenetic_correlation(target.asarray(distances)), expected)
    target.assert_close(
        tree.cophenetic_correlation(target.asarray(squareform(distances)), metric="precomputed"), expected
    )
