"""R's answers on 26 novels and 53 cars, to 1e-8."""

import numpy as np
import pytest
from oracles import aligned, first_appearance

import xpcluster as xc

pytestmark = pytest.mark.dtype("float64")


def matches(target, actual, expected):
    np.testing.assert_allclose(target.host(actual), expected, rtol=1e-8, atol=1e-8)


def z_scores(target, novels):
    return xc.scale(target.asarray(novels["table"]))


def assert_tree(target, tree, expected, k, from_hclust):
    np.testing.assert_allclose(np.sort(target.host(tree.heights)), expected["heights"], rtol=1e-8)
    target.assert_equal(tree.cut(k), expected[f"cut{k}"])
    if "coefficient" in expected:
        matches(target, tree.coefficient, expected["coefficient"])
    if from_hclust:
        target.assert_equal(tree.merges, expected["merge"])
        target.assert_equal(tree.order, expected["order"])
        matches(target, tree.heights, expected["merge_heights"])


def assert_kmeans(target, x, k, expected):
    fit = xc.kmeans(x, k)
    labels = target.host(fit.labels, "i")
    assert list(first_appearance(labels)) == expected["labels"]
    order = list(dict.fromkeys(labels))
    matches(target, fit.inertia, expected["inertia"])
    matches(target, fit.total_ss, expected["totss"])
    np.testing.assert_allclose(target.host(fit.within_ss)[order], expected["withinss"], rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(target.host(fit.centers)[order], expected["centers"], rtol=1e-8, atol=1e-8)


def assert_mds(target, fit, expected):
    matches(target, fit.points, aligned(target.host(fit.points), expected["points"]))
    matches(target, fit.eigenvalues, expected["eigenvalues"][:2])
    matches(target, fit.spectrum, expected["eigenvalues"])
    matches(target, fit.gof, expected["gof"])


def test_default_kmeans_finds_rs_best_of_2000(target, novels, cars):
    assert_kmeans(target, z_scores(target, novels), 5, novels["kmeans5_z"])
    assert_kmeans(target, target.asarray(novels["table"]), 5, novels["kmeans5_raw"])
    assert_kmeans(target, target.asarray(novels["toy"]["X"]), 2, novels["toy"]["kmeans2"])
    assert_kmeans(target, target.asarray(cars["X"]), 4, cars["kmeans4"])


@pytest.mark.parametrize("method", ["complete", "average", "single"])
def test_novel_trees(target, novels, method):
    tree = xc.linkage(z_scores(target, novels), method, metric="cosine")
    assert_tree(target, tree, novels["cosine"]["hclust"][method], 5, True)
    toy = xc.linkage(target.asarray(novels["toy"]["X"]), method)
    assert_tree(target, toy, novels["toy"]["hclust"][method], 2, False)
    if method == "complete":
        target.assert_equal(tree.cut(height=0.8), novels["cosine"]["cut_height_0_8"])
        groups = dict(zip(novels["books"], target.host(tree.cut(5), "i"), strict=True))
        assert len({group for book, group in groups.items() if "galbraith" in book or "casual" in book}) == 1


def test_novel_centroid_tree_with_inversions(target, novels):
    tree = xc.linkage(z_scores(target, novels), "centroid")
    assert_tree(target, tree, novels["centroid_z"], 5, True)
    target.assert_equal(tree.cut(3), novels["centroid_z"]["cut3"])


def test_novel_cosine_distances_and_map(target, novels):
    z = z_scores(target, novels)
    matches(target, xc.pdist(z, metric="cosine"), novels["cosine"]["distances"])
    assert_mds(target, xc.mds(z, 2, metric="cosine"), novels["cosine"]["mds"])


@pytest.mark.parametrize("scale", [True, False])
def test_novel_pca(target, novels, scale):
    fit, expected = xc.pca(target.asarray(novels["table"]), scale=scale), novels["pca_z" if scale else "pca_raw"]
    matches(target, fit.sdev, expected["sdev"])
    matches(target, fit.explained_variance_ratio, expected["proportion"])
    matches(target, fit.center, expected["center"])
    matches(target, fit.scale, np.sqrt(novels["variance"]) if scale else 1)
    matches(target, fit.components[:5, :].mT, aligned(target.host(fit.components)[:5].T, expected["rotation"]))
    matches(target, fit.scores[:, :25], aligned(target.host(fit.scores)[:, :25], expected["scores"]))


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
def test_car_distances_and_map(target, cars, metric):
    x = xc.scale(target.asarray(np.sqrt(cars["table"][:, [0, 3]])))
    matches(target, x, cars["X"])
    matches(target, xc.pdist(x, metric=metric), cars[metric]["distances"])
    assert_mds(target, xc.mds(x, metric=metric), cars[metric]["mds"])


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
@pytest.mark.parametrize(
    ("source", "method"),
    [("agnes", name) for name in ("ward", "complete", "single", "average", "weighted", "flexible")]
    + [("hclust", name) for name in ("ward.D", "ward.D2", "mcquitty")]
    + [("hclust_squared", name) for name in ("centroid", "median")],
)
def test_car_trees(target, cars, metric, source, method):
    tree = xc.linkage(target.asarray(cars["X"]), method, metric=metric)
    assert_tree(target, tree, cars[metric][source][method], 4, source != "agnes")
