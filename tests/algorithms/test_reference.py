"""R's answers on 26 novels and 53 cars, to 1e-8."""

import numpy as np
import pytest

import xpcluster as xc
from support.oracles import aligned, first_appearance
from xpcluster._gap import RULES
from xpcluster._runtime.dispatch import backend_for

pytestmark = pytest.mark.dtype("float64")


def matches(target, actual, expected):
    np.testing.assert_allclose(target.host(actual), expected, rtol=1e-8, atol=1e-8)


def z_scores(target, novels):
    return xc.scale(target.asarray(novels["table"]))


def assert_tree(target, x, tree, expected, k, from_hclust):
    np.testing.assert_allclose(np.sort(target.host(tree.heights)), expected["heights"], rtol=1e-8)
    target.assert_equal(tree.cut(k), expected[f"cut{k}"])
    if "coefficient" in expected:
        matches(target, tree.coefficient, expected["coefficient"])
    if "silhouette" in expected:
        matches(target, xc.silhouette(x, tree.cut(k), metric=tree.metric), expected["silhouette"])
        matches(target, tree.cophenetic_correlation(x), expected["cophenetic_correlation"])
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
    matches(target, xc.silhouette(x, fit.labels), expected["silhouette"])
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
    assert_tree(target, z_scores(target, novels), tree, novels["cosine"]["hclust"][method], 5, True)
    toy = xc.linkage(target.asarray(novels["toy"]["X"]), method)
    assert_tree(target, None, toy, novels["toy"]["hclust"][method], 2, False)
    if method == "complete":
        target.assert_equal(tree.cut(height=0.8), novels["cosine"]["cut_height_0_8"])
        groups = dict(zip(novels["books"], target.host(tree.cut(5), "i"), strict=True))
        assert len({group for book, group in groups.items() if "galbraith" in book or "casual" in book}) == 1


def test_novel_centroid_tree_with_inversions(target, novels):
    tree = xc.linkage(z_scores(target, novels), "centroid")
    assert_tree(target, z_scores(target, novels), tree, novels["centroid_z"], 5, True)
    target.assert_equal(tree.cut(3), novels["centroid_z"]["cut3"])


def test_novel_cosine_distances_and_map(target, novels):
    z = z_scores(target, novels)
    matches(target, xc.pdist(z, metric="cosine"), novels["cosine"]["distances"])
    assert_mds(target, xc.mds(z, 2, metric="cosine"), novels["cosine"]["mds"])


@pytest.mark.parametrize("scale", [True, False])
def test_novel_pca(target, novels, scale):
    fit, expected = (
        xc.pca(target.asarray(novels["table"]), scale=scale),
        novels["pca_z" if scale else "pca_raw"],
    )
    matches(target, fit.sdev, expected["sdev"])
    matches(target, fit.explained_variance_ratio, expected["proportion"])
    matches(target, fit.center, expected["center"])
    matches(target, fit.scale, np.sqrt(novels["variance"]) if scale else 1)
    matches(
        target, fit.components[:5, :].mT, aligned(target.host(fit.components)[:5].T, expected["rotation"])
    )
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
    assert_tree(target, target.asarray(cars["X"]), tree, cars[metric][source][method], 4, source != "agnes")


def test_novel_pca_diagnostics_are_factominers(target, novels):
    fit, expected = xc.pca(target.asarray(novels["table"][:, :10]), scale=True), novels["factominer"]
    eig = np.array(expected["eig"])
    matches(target, fit.explained_variance, eig[:, 0])
    matches(target, fit.summary().proportion, eig[:, 1] / 100)
    matches(target, fit.summary().cumulative, eig[:, 2] / 100)
    for tables, wanted in ((fit.variables, expected["var"]), (fit.individuals, expected["ind"])):
        for name, values in wanted.items():
            matches(target, getattr(tables, name), aligned(target.host(getattr(tables, name)), values))


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
def test_car_medoids_and_divisive_tree(target, cars, metric):
    x, expected = target.asarray(cars["X"]), cars[metric]["pam4"]
    fit = xc.kmedoids(x, 4, metric=metric)
    target.assert_equal(fit.medoids, sorted(expected["medoids"]))
    assert list(first_appearance(target.host(fit.labels, "i"))) == expected["labels"]
    matches(target, fit.cost, expected["cost"])
    matches(target, xc.silhouette(x, fit.labels, metric=metric), expected["silhouette"])
    assert_tree(target, x, xc.diana(x, metric=metric), cars[metric]["diana"], 4, False)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(("reference", "space"), [("pca", "scaledPCA"), ("box", "original")])
def test_car_gap_statistic(target, cars, power, reference, space):
    expected, n_refs = cars["gap"][f"power{power}_{space}"], 20 if target.library == "strict" else 100
    found = xc.gap_statistic(
        target.asarray(cars["X"]), method="ward", power=power, reference=reference, n_refs=n_refs
    )
    matches(target, found.log_w, expected["logW"])
    for ours, theirs in ((found.expected_log_w, "E_logW"), (found.gap, "gap")):
        assert np.all(np.abs(target.host(ours) - expected[theirs]) < expected["SE_sim"])
    np.testing.assert_allclose(target.host(found.se), expected["SE_sim"], rtol=4 / np.sqrt(2 * n_refs))


def test_the_rules_pick_what_r_picks_from_its_own_table(cars):
    for table in cars["gap"].values():
        gap, se = np.array(table["gap"]), np.array(table["SE_sim"])
        assert {name: rule(backend_for(gap), gap, se) + 1 for name, rule in RULES.items()} == table["k"]
