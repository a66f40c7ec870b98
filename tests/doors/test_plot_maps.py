"""Cluster maps, PCA pictures, and pictures for choosing k."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from scipy.spatial import ConvexHull
from scipy.stats import chi2

import xpcluster as xc
from support.oracles import blobs
from support.pictures import AWKWARD, assert_readable, collisions, drawn, labelled, shown_texts
from xpcluster import plot


def point_sets(ax):
    return [dots for dots in ax.collections if hasattr(dots, "get_sizes") and dots.get_label() != "_centers"]


def assert_points(ax, expected, labels=None):
    points = np.vstack([dots.get_offsets() for dots in point_sets(ax)])
    ours, theirs = np.argsort(points[:, 0]), np.argsort(expected[:, 0])
    np.testing.assert_allclose(points[ours], expected[theirs], atol=1e-9)
    if labels is not None:
        colors = np.array([to_hex(color) for dots in point_sets(ax) for color in dots.get_facecolor()])
        assert np.array_equal(colors[ours], np.array(plot.cluster_colors(20))[labels][theirs])


def arrow_tips(ax):
    tips = [patch._posA_posB[1] for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    return np.array(sorted(tips))


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_fit_is_shown_on_its_principal_axes_with_centers_and_hulls(rng):
    x = blobs(rng, 80, 5)
    fit, pca = xc.kmeans(x, 3), xc.pca(x, 2)
    ax = plot.clusters(fit, x, ax=Figure())
    assert_points(ax, pca.scores, fit.labels)
    assert ax.get_xlabel() == f"PC1 ({pca.explained_variance_ratio[0]:.1%})"
    np.testing.assert_allclose(labelled(ax.collections, "_centers").get_offsets(), pca.transform(fit.centers))
    for k, hull in enumerate(ax.patches):
        assert ConvexHull(hull.get_xy()).volume == pytest.approx(
            ConvexHull(pca.scores[fit.labels == k]).volume
        )


def test_maps_come_from_every_kind_of_result(rng):
    x = blobs(rng, 30, 4)
    result, labels = xc.cluster(x, 3, metric="cosine"), np.arange(30) % 2 * 5
    assert_points(plot.clusters(result, ax=Figure()), result.map, result.labels)
    for fit in (xc.mds(x), xc.smacof(x)):
        assert_points(plot.clusters(fit, labels=labels, ax=Figure()), fit.points, labels)
    assert_points(plot.clusters(labels, x[:, :2], ax=Figure()), x[:, :2], labels)
    medoids = xc.kmedoids(xc.pdist(x), 3, metric="precomputed")
    ax, points = (
        plot.clusters(medoids, xc.pdist(x), ax=Figure()),
        xc.mds(xc.pdist(x), metric="precomputed").points,
    )
    np.testing.assert_allclose(labelled(ax.collections, "_centers").get_offsets(), points[medoids.medoids])


@pytest.mark.parametrize(
    ("axis_scale", "forward"), [("linear", np.asarray), ("sqrt", np.sqrt), ("log", np.log)]
)
def test_ellipses_hold_95_percent_on_the_scale_of_the_axes(rng, axis_scale, forward):
    frame = pd.DataFrame(np.exp(rng.normal(5, 0.4, size=(50, 3))), columns=["$a$", "b", "c"])
    options = {"columns": ["c", "$a$"], "axis_scale": axis_scale, "outline": "ellipse"}
    ax = drawn(plot.clusters(np.zeros(50, int), frame, ax=Figure(), **options))
    points = frame[["c", "$a$"]].to_numpy()
    assert_points(ax, points)
    assert np.corrcoef(ax.transData.transform(points)[:, 0], forward(points[:, 0]))[0, 1] == pytest.approx(1)
    rim = forward(ax.patches[0].get_xy()) - forward(points).mean(axis=0)
    np.testing.assert_allclose(
        np.sum(rim @ np.linalg.inv(np.cov(forward(points).T)) * rim, axis=1), chi2.ppf(0.95, 2)
    )
    assert len(ax.get_xticks()) >= 4
    assert collisions(ax.get_xticklabels()) == []


@pytest.mark.parametrize("outline", ["hull", "ellipse"])
@pytest.mark.parametrize("x", [np.ones((6, 3)), np.arange(6.0)[:, None], np.arange(12.0).reshape(6, 2)])
def test_lone_repeated_and_collinear_points_draw(x, outline):
    assert_readable(plot.clusters([0, 1, 1, 2, 2, 2], x, outline=outline, names=list("abcdef"), ax=Figure()))


@pytest.mark.parametrize("canvas", [Figure, lambda: Figure().add_subplot()])
def test_markers_show_a_second_grouping_and_names_stay_text(rng, canvas):
    x = rng.normal(size=(10, 2))
    ax = plot.clusters(np.arange(10) % 2, x, marker_by=AWKWARD, names=AWKWARD, ax=canvas())
    assert_readable(ax)
    assert sorted(text.get_text() for text in shown_texts(ax)) == sorted(AWKWARD)
    assert legend_of(ax) == ["0 (n = 5)", "1 (n = 5)", "", *sorted(set(AWKWARD))]
    assert [len(dots.get_offsets()) for dots in point_sets(ax)] == np.unique_counts(AWKWARD).counts.tolist()


def test_labels_are_repeatable_silent_and_follow_a_resize(rng, capsys):
    result = xc.cluster(blobs(rng, 50, 4), 3, names=[f"a long name, number {i}" for i in range(50)])
    first, second = (drawn(plot.clusters(result, ax=Figure())) for _ in range(2))
    assert [text.get_position() for text in first.texts] == [text.get_position() for text in second.texts]
    first.figure.set_size_inches(5, 3.5)
    assert_readable(first)
    assert 0 < len(shown_texts(first)) < len(shown_texts(second))
    drawn(plot.clusters(result, ax=Figure(figsize=(1.5, 1)).add_subplot()))
    assert capsys.readouterr() == ("", "")


def test_of_many_rows_a_sample_is_drawn_and_the_outlier_is_named(rng):
    x, labels = rng.normal(size=(100_000, 2)), np.arange(100_000) // 99_990
    x[77] = 9
    ax = plot.clusters(labels, x, names=range(100_000), ax=Figure())
    assert_readable(ax)
    assert [len(dots.get_offsets()) for dots in point_sets(ax)] == [19_998, 10]
    assert "77" in [text.get_text() for text in shown_texts(ax)]
    assert ax.viewLim.contains(9, 9)


def test_pca_pictures_show_the_pca(rng):
    x = blobs(rng, 40, 6)
    pca, labels = xc.pca(x), np.arange(40) % 3
    correlations = np.corrcoef(x.T, pca.scores.T)[:6, [6, 8]]
    ax = plot.correlation_circle(pca, components=(0, 2), ax=Figure())
    np.testing.assert_allclose(arrow_tips(ax), sorted(correlations.tolist()))
    assert_readable(ax)

    ax = plot.biplot(pca, labels=labels, ax=Figure())
    assert_points(ax, pca.scores[:, :2], labels)
    stretch = arrow_tips(ax) / sorted(pca.variables.coord[:, :2].tolist())
    np.testing.assert_allclose(stretch, stretch[0, 0])
    assert_points(plot.individuals(pca, labels=labels, ax=Figure()), pca.individuals.coord[:, :2], labels)

    ax = plot.loadings(pca, component=1, ax=Figure())
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], np.sort(pca.components[1]))
    assert [text.get_text() for text in ax.get_yticklabels()] == [
        f"column {j}" for j in np.argsort(pca.components[1])
    ]
    variances = np.linalg.eigvalsh(np.cov(x.T))[::-1]
    heights = [bar.get_height() for bar in plot.scree(pca, ax=Figure()).patches]
    np.testing.assert_allclose(heights, 100 * variances / variances.sum())


def test_of_many_variables_the_longest_are_shown(rng):
    pca = xc.pca(rng.normal(size=(30, 200)), scale=True)
    ax = drawn(plot.correlation_circle(pca, max_variables=8, ax=Figure()))
    best = np.argsort(-pca.variables.cos2[:, :2].sum(axis=1))[:8]
    assert [text.get_text() for text in shown_texts(ax)] == [f"column {j}" for j in best]


def test_gap_and_elbow_show_their_curves(rng):
    x = blobs(rng, 40, 2)
    gap = xc.gap_statistic(x, 5, n_refs=5)
    ax = plot.gap(gap, ax=Figure())
    bars = np.array(ax.collections[0].get_segments())
    np.testing.assert_allclose(bars[:, :, 1], np.column_stack([gap.gap - gap.se, gap.gap + gap.se]))
    assert bars[:, 0, 0].tolist() == [1, 2, 3, 4, 5]
    assert ax.lines[1].get_xdata()[0] == gap.n_clusters
    np.testing.assert_allclose(np.log(plot.elbow(gap, ax=Figure()).lines[0].get_ydata()), gap.log_w)
    fits = [xc.kmeans(x, k) for k in (4, 1)]
    curve = plot.elbow(fits, ax=Figure()).lines[0].get_xydata()
    np.testing.assert_allclose(curve, [[1, 40 * x.var(axis=0).sum()], [4, fits[0].inertia]])


def test_silhouettes_are_sorted_within_clusters(rng):
    result = xc.cluster(rng.normal(size=(10, 2)), 3, names=AWKWARD)
    ax = plot.silhouette(result, ax=Figure())
    order = np.lexsort([-result.silhouette, result.labels])
    np.testing.assert_allclose(
        np.concatenate([step.get_data().values for step in ax.patches]), result.silhouette[order]
    )
    assert [to_hex(step.get_facecolor()) for step in ax.patches] == plot.cluster_colors(3)
    assert [text.get_text() for text in ax.get_yticklabels()] == [AWKWARD[i] for i in order]
    assert ax.lines[0].get_xdata()[0] == pytest.approx(result.silhouette.mean())
    assert_readable(ax, ax.get_yticklabels())
