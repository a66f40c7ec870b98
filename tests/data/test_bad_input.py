import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import pairwise_distances

import xpcluster as xc
from xpcluster._runtime import dispatch

GOOD = np.array([[0.0, 1], [1, 2], [5, 5], [6, 5]])
ON_ROWS = {
    "scale": xc.scale,
    "pairwise_distances": xc.pairwise_distances,
    "pdist": xc.pdist,
    "kmeans": lambda x: xc.kmeans(x, 2),
    "linkage": xc.linkage,
    "pca": xc.pca,
    "mds": xc.mds,
    "kmedoids": lambda x: xc.kmedoids(x, 2),
    "diana": xc.diana,
    "middle_out": lambda x: xc.middle_out(x, 2),
    "smacof": xc.smacof,
    "silhouette": lambda x: xc.silhouette(x, [0, 0, 1, 1]),
    "gap_statistic": lambda x: xc.gap_statistic(x, 2),
    "cluster": lambda x: xc.cluster(x, method="kmeans"),
}
ON_DISTANCES = {
    "linkage": lambda d: xc.linkage(d, "single", metric="precomputed"),
    "mds": lambda d: xc.mds(d, 1, metric="precomputed"),
    "kmedoids": lambda d: xc.kmedoids(d, 2, metric="precomputed"),
    "diana": lambda d: xc.diana(d, metric="precomputed"),
    "smacof": lambda d: xc.smacof(d, metric="precomputed"),
    "silhouette": lambda d: xc.silhouette(d, [0, 0, 1], metric="precomputed"),
    "cluster": lambda d: xc.cluster(d, 2, metric="precomputed"),
}


@pytest.mark.parametrize("call", ON_ROWS)
def test_bad_rows_are_refused(target, call):
    for value, word in ((np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")):
        with pytest.raises(ValueError, match=rf"x contains {word}, first at x\[1, 0\]"):
            ON_ROWS[call](target.asarray([[0, 1], [value, 2], [5, 5], [6, 5]]))
    for shape, cause in {
        (0, 2): "at least",
        (4, 0): "at least",
        (4,): r"x\[:, None\]",
        (4, 2, 2): "2-d",
    }.items():
        with pytest.raises(ValueError, match=f"^x .*{cause}"):
            ON_ROWS[call](target.asarray(np.ones(shape)))
    with pytest.raises(TypeError, match="real numbers"):
        ON_ROWS[call](target.asarray(GOOD, np.complex64))


@pytest.mark.parametrize("call", ON_DISTANCES)
@pytest.mark.parametrize(
    ("distances", "cause"),
    [
        ([[0, 1, 5], [9, 0, 4], [2, 4, 0.0]], "not symmetric"),
        ([[0, 1, 1e4], [9, 0, 4], [1e4, 4, 0.0]], "not symmetric"),
        ([1.0, -2, 3], "negative"),
        ([[0, -1, 5], [-1, 0, 4], [5, 4, 0.0]], "negative"),
        (np.ones((3, 3)), "diagonal"),
        ([1.0, 2, 3, 4], "length 4.*3 or 6"),
        ([1.0, np.nan, 3], "NaN"),
        (np.ones((3, 2)), "square"),
        ([[0.0]], "at least 2|from 1 to 1"),
    ],
)
def test_broken_distances_are_refused_with_the_cause(target, call, distances, cause):
    with pytest.raises(ValueError, match=cause):
        ON_DISTANCES[call](target.asarray(distances))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rounding_from_a_matrix_product_is_accepted(target, rng, metric):
    x = (rng.normal(size=(30, 9)) + 2).astype(target.dtype)
    noisy = pairwise_distances(x, x.copy(), metric=metric) * (
        1 + rng.normal(size=(30, 30)) * np.finfo(x.dtype).eps
    )
    tree = xc.linkage(target.asarray(noisy), "single", metric="precomputed")
    target.assert_close(tree.heights, xc.linkage(x, "single", metric=metric).heights, rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: xc.kmeans(x, 0), ValueError, "n_clusters must be from 1 to 4"),
        (lambda x: xc.kmeans(x, 5), ValueError, "n_clusters must be from 1 to 4"),
        (lambda x: xc.kmeans(x, 2.5), TypeError, "n_clusters must be a whole number"),
        (lambda x: xc.kmeans(x, 2, init="kmeans"), ValueError, r"Unknown init.*k-means\+\+, random"),
        (lambda x: xc.kmeans(x, 2, init=[[0, 0]]), ValueError, r"init.*\(2, 2\)"),
        (lambda x: xc.kmeans(x, 1, init=[[0, np.nan]]), ValueError, "init contains NaN"),
        (lambda x: xc.kmeans(x, 1, init=[[0, 0]], n_init=3), ValueError, "n_init=3"),
        (lambda x: xc.kmeans(x, 2, n_init=0), ValueError, "n_init must be at least 1"),
        (lambda x: xc.kmeans(x, 2, max_iter=0), ValueError, "max_iter"),
        (lambda x: xc.kmeans(x, 2, tol=np.nan), ValueError, "tol"),
        (lambda x: xc.kmeans(x, 2, seed=None), TypeError, "seed"),
        (lambda x: xc.kmeans(x, 2, metric="manhattan"), ValueError, "euclidean, sqeuclidean, cosine"),
        (lambda x: xc.kmeans(x, 2, sample_weight=[1, 1]), ValueError, "sample_weight.*each row"),
        (lambda x: xc.kmeans(x, 2, sample_weight=[1, 1, -1, 1]), ValueError, "sample_weight has a negative"),
        (lambda x: xc.kmeans(x, 2, sample_weight=[0, 0, 0, 0]), ValueError, "sample_weight is zero"),
        (
            lambda x: xc.pdist(x, metric="euclid"),
            ValueError,
            "Unknown metric 'euclid'.*euclidean, sqeuclidean",
        ),
        (lambda x: xc.pdist(x, p=3), ValueError, "p=3 has no effect"),
        (lambda x: xc.pdist(x, metric="minkowski", p=0), ValueError, "p must be above 0"),
        (lambda x: xc.pairwise_distances(x, x[:, :1]), ValueError, "y must have 2 columns"),
        (lambda x: xc.linkage(x, "wards"), ValueError, "Unknown method 'wards'.*single, complete"),
        (lambda x: xc.linkage(x, metric="l3"), ValueError, "Unknown metric.*precomputed"),
        (lambda x: xc.linkage(x, beta=0), ValueError, "beta=0 has no effect"),
        (lambda x: xc.linkage(x, "flexible", beta=2), ValueError, "beta must be"),
        (lambda x: xc.linkage(x).cut(5), ValueError, "n_clusters must be from 1 to 4"),
        (lambda x: xc.linkage(x).cut(), ValueError, "either n_clusters or height"),
        (lambda x: xc.pca(x, 3), ValueError, "n_components must be from 1 to 2"),
        (lambda x: xc.pca(x, solver="fast"), ValueError, "Unknown solver.*svd"),
        (lambda x: xc.kmedoids(x, 0), ValueError, "n_clusters must be from 1 to 4"),
        (lambda x: xc.kmedoids(x, 5), ValueError, "n_clusters must be from 1 to 4"),
        (lambda x: xc.kmedoids(x, 2, init=[1, 1]), ValueError, "2 different row numbers from 0 to 3"),
        (lambda x: xc.kmedoids(x, 2, init=[1, 4]), ValueError, "2 different row numbers from 0 to 3"),
        (lambda x: xc.kmedoids(x, 2, init=[0.5, 1]), ValueError, "row numbers.*float"),
        (lambda x: xc.middle_out(x, 5), ValueError, "n_clusters must be from 1 to 4"),
        (lambda x: xc.middle_out(x, 3, init=[0, 0, 1, 1]), ValueError, "init has 2 distinct labels"),
        (lambda x: xc.silhouette(x, [0, 1]), ValueError, "labels must have one label for each row"),
        (lambda x: xc.gap_statistic(x, 4), ValueError, "max_clusters must be from 1 to 3"),
        (lambda x: xc.gap_statistic(x, 2, rule="best"), ValueError, "Unknown rule.*firstSEmax"),
        (lambda x: xc.gap_statistic(x, 2, metric="precomputed"), ValueError, "Pass rows"),
        (lambda x: xc.cluster(x, 0), ValueError, "n_clusters must be from 1 to 4"),
        (lambda x: xc.cluster(x, method="pam"), ValueError, "Unknown method.*kmedoids"),
        (lambda x: xc.cluster(xc.pdist(x), metric="precomputed"), ValueError, "pass n_clusters"),
        (lambda x: xc.smacof(x, weights=[1, 0, 0, 0, 0, 1]), ValueError, "unrelated sets"),
        (lambda x: xc.smacof(x, weights=[1, 1, 1, 1, 1, -1]), ValueError, "weights has a negative"),
        (lambda x: xc.smacof(x, weights=np.tri(4)), ValueError, "weights is not symmetric"),
        (lambda x: xc.smacof(x, init=np.ones((4, 3))), ValueError, r"init.*\(4, 2\)"),
        (lambda x: xc.smacof(x, init=np.zeros((4, 2))), ValueError, "one point"),
        (lambda x: xc.diana(xc.pdist(x), metric="precomputed", p=3), ValueError, "p=3 has no effect"),
        (lambda x: xc.kmedoids(xc.pdist(x[:1, :]), 1, metric="precomputed"), ValueError, "at least 2 rows"),
        (lambda x: xc.mds(x, 0), ValueError, "n_components"),
        (lambda x: xc.scale(x, center=x), TypeError, "center must be True or False"),
        (lambda x: xc.scale(x, ddof=4), ValueError, "at least 5 rows"),
    ],
)
@pytest.mark.dtype("float32")
def test_bad_arguments_are_refused_by_name(target, call, error, message):
    with pytest.raises(error, match=message):
        call(target.asarray(GOOD))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1, 2], [3]], "rows of equal length"),
        ([["a", "b"]], "real numbers"),
        (None, "2-d"),
        (pd.DataFrame({"size": [1, 2], "colour": ["red", "blue"]}), "not numeric: 'colour'"),
        (pd.DataFrame({"size": pd.array([1, None], "Int64")}), "NaN"),
        (sparse.eye(3), "toarray"),
        (np.ma.masked_equal(GOOD, 5), "masked"),
    ],
)
def test_things_that_are_not_a_table_of_numbers(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xc.pdist(x)


def test_data_of_two_libraries():
    other = pytest.importorskip("array_api_strict").asarray(GOOD)
    for call in (
        xc.kmeans(GOOD, 2).predict,
        xc.pca(GOOD).transform,
        lambda y: xc.pairwise_distances(GOOD, y),
    ):
        with pytest.raises(TypeError, match=r"y is a array_api_strict array.*xpcluster\.asarray"):
            call(other)
    with pytest.raises(TypeError, match="init is a array_api_strict array"):
        xc.kmeans(GOOD, 4, init=other)


@pytest.mark.parametrize(("backend", "extra"), [("cupy", "cuda13"), ("jax", "jax")])
def test_a_missing_extra_names_its_install_command(monkeypatch, backend, extra):
    monkeypatch.setitem(sys.modules, backend, None)
    monkeypatch.setattr(dispatch, "_load", dispatch._load.__wrapped__)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        xc.asarray(GOOD, backend)


@pytest.mark.dtype("float32")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (xc.pairwise_distances, "needs 16 TB.*part of the rows"),
        (xc.pdist, "needs 8 TB"),
        (xc.diana, "needs 16 TB.*middle_out"),
        (xc.smacof, "TB"),
        (lambda x: xc.cluster(x, method="average"), "needs 20 TB"),
        (lambda x: xc.linkage(x, "complete"), "needs 20 TB.*'single'.*'ward' with metric='euclidean'"),
        (lambda x: xc.mds(x, metric="manhattan"), "TB.*mds with metric='euclidean'"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_it_allocates(target, call, message):
    with pytest.raises(MemoryError, match=message):
        call(target.asarray(np.ones((2_000_000, 1))))
