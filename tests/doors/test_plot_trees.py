"""Dendrograms and heatmaps."""

import time

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

import xpcluster as xc
from support.oracles import blobs
from support.pictures import AWKWARD, assert_readable, corners, drawn, labelled, shown_texts
from xpcluster import plot

LAYOUTS = ["rectangular", "fan", "radial", "unrooted", "cladogram"]
SHAPES = [{"layout": layout} for layout in LAYOUTS] + [{"horizontal": False}]


def branches(ax):
    return labelled(ax.collections, "_branches").get_segments()


def leaf_names(ax):
    return [text.get_text() for text in ax.texts if text.get_weight() != "bold"]


def count_crossings(lines):
    starts, stops = np.vstack([line[:-1] for line in lines]), np.vstack([line[1:] for line in lines])
    starts, stops = starts @ [1, 1j], stops @ [1, 1j]
    sides = [((stops - starts).conj()[:, None] * (ends - starts[:, None])).imag for ends in (starts, stops)]
    straddles = sides[0] * sides[1] < -1e-15  # Branches that share an end miss 0 by rounding.
    return np.count_nonzero(straddles & straddles.T)


def test_rectangular_branches_are_scipys(rng):
    tree = xc.linkage(blobs(rng, 30, 3), "average")
    theirs = hierarchy.dendrogram(tree.to_scipy(), no_plot=True)
    links = np.stack([(np.array(theirs["icoord"]) - 5) / 10, theirs["dcoord"]], axis=-1)
    expected = np.concatenate([links[:, [0, 1]], links[:, [3, 2]]]).reshape(-1, 4)
    ax = plot.dendrogram(tree, ax=Figure())
    ours = np.array(branches(ax))[:, :2].reshape(-1, 4)
    np.testing.assert_allclose(sorted(ours.tolist()), sorted(expected.tolist()))
    assert leaf_names(ax) == theirs["ivl"]


def test_fan_radii_and_unrooted_lengths_follow_the_heights(rng):
    tree = xc.linkage(blobs(rng, 20, 3))
    fan = branches(plot.dendrogram(tree, layout="fan", ax=Figure()))
    radii = np.linalg.norm([branch[0] for branch in fan], axis=1)
    np.testing.assert_allclose(radii[:20], 1)
    ratios = (1 - radii[20:]) / tree.heights[:-1]
    np.testing.assert_allclose(ratios, ratios[0])

    unrooted = np.array(branches(plot.dendrogram(tree, layout="unrooted", ax=Figure())))
    lengths = np.sort(np.linalg.norm(unrooted[:, 0] - unrooted[:, 1], axis=1))
    drops = np.sort(tree.heights[:, None] - np.append(np.zeros(20), tree.heights)[tree.merges], axis=None)
    np.testing.assert_allclose(lengths / lengths[-1], drops / drops[-1])


@pytest.mark.parametrize("method", ["ward", "single", "average"])
@pytest.mark.parametrize("layout", ["radial", "unrooted", "cladogram"])
def test_slanted_branches_do_not_cross(rng, layout, method):
    for n_rows in (3, 7, 25):
        lines = branches(
            plot.dendrogram(xc.linkage(rng.normal(size=(n_rows, 15)), method), layout=layout, ax=Figure())
        )
        assert count_crossings(lines) == 0


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_hundred_names_show_in_full(rng, shape):
    names = [*AWKWARD, "a very long name " * 8, *(f"row {i}" for i in range(89))]
    tree = xc.linkage(blobs(rng, 100, 4), names=names)
    ax = plot.dendrogram(tree, 12, ax=Figure(), **shape)
    assert_readable(ax)
    assert leaf_names(ax) == [names[i] for i in tree.order]
    assert min(text.get_fontsize() for text in ax.texts) > 8


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_names_shrink_to_stay_in_given_axes_even_after_a_resize(rng, shape):
    tree = xc.linkage(blobs(rng, 40, 4), names=[f"Volkswagen {i}" for i in range(40)])
    ax = Figure(figsize=(14, 8), dpi=150).subplots(1, 2)[1]
    assert plot.dendrogram(tree, 3, ax=ax, **shape) is ax
    ax.figure.set_size_inches(8, 4)
    assert_readable(ax)
    assert all(ax.bbox.contains(*corner) for text in ax.texts for corner in corners(text))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_name_has_the_colour_of_its_group_and_lies_in_its_box(rng, shape):
    tree = xc.linkage(blobs(rng, 24, 3), names=range(24))
    ax = drawn(plot.dendrogram(tree, 4, ax=Figure(), **shape))
    colors, boxes = np.array(plot.cluster_colors(4))[tree.cut(4)], labelled(ax.collections, "_boxes")
    by_color = dict(zip(map(to_hex, boxes.get_edgecolor()), boxes.get_paths(), strict=True))
    assert len(by_color) == 4
    for text, color in zip(ax.texts, labelled(ax.collections, "_branches").get_color()[:24], strict=False):
        assert text.get_color() == to_hex(color) == colors[int(text.get_text())]
        middle = ax.transData.inverted().transform(corners(text).mean(axis=0))
        assert by_color[text.get_color()].contains_point(middle)


def test_the_cut_line_makes_the_groups_shown(rng):
    tree = xc.linkage(blobs(rng, 30, 3))
    level = labelled(plot.dendrogram(tree, 5, ax=Figure()).lines, "_cut").get_ydata()[0]
    assert np.array_equal(tree.cut(height=level), tree.cut(5))
    ax = plot.dendrogram(tree, height=tree.heights[-3], ax=Figure())
    assert labelled(ax.lines, "_cut").get_ydata()[0] == tree.heights[-3]
    assert len(labelled(ax.collections, "_boxes").get_paths()) == 3


def test_a_cut_through_tied_heights_marks_branches_instead():
    ax = plot.dendrogram(xc.linkage(np.arange(6.0)[:, None], "single"), 3, ax=Figure())
    cut = labelled(ax.lines, "_cut")
    assert (cut.get_linestyle(), len(cut.get_xdata())) == ("None", 3)


ODD_TREES = {
    "two leaves": lambda rng: xc.linkage([[0.0], [1]]),
    "zero heights": lambda rng: xc.linkage(np.zeros((9, 2))),
    "inversions": lambda rng: xc.linkage(rng.normal(size=(20, 30)), "centroid"),
    "tiny heights": lambda rng: xc.linkage(rng.normal(size=(9, 2)) * 1e-100),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ODD_TREES)
def test_odd_trees_draw(rng, kind, layout):
    tree = ODD_TREES[kind](rng)
    for n_clusters in (1, tree.n_leaves):
        ax = plot.dendrogram(tree, n_clusters, layout=layout, ax=Figure())
        assert_readable(ax)
        assert ax.viewLim.padded(1e-12).count_contains(np.vstack(branches(ax))) == len(
            np.vstack(branches(ax))
        )


def test_a_tree_2999_levels_deep_draws_whole():
    tree = xc.linkage(np.arange(3000.0)[:, None] ** 2, "single")
    for layout in LAYOUTS:
        assert (
            len(branches(drawn(plot.dendrogram(tree, 3, layout=layout, max_leaves=3000, ax=Figure()))))
            == 5998
        )
    assert leaf_names(plot.dendrogram(tree, ax=Figure()))[-1] == "(2,961 rows)"


def test_folded_counts_are_scipys(rng):
    tree = xc.linkage(blobs(rng, 400, 3))
    theirs = hierarchy.dendrogram(tree.to_scipy(), 15, "lastp", no_plot=True)["ivl"]
    ours = leaf_names(plot.dendrogram(tree, 30, max_leaves=15, ax=Figure()))
    assert ours == [name.replace(")", " rows)") for name in theirs]


def test_a_million_leaves_fold_in_seconds():
    n_rows = 2**20
    sizes = np.repeat(2 ** np.arange(1, 21), n_rows >> np.arange(1, 21))
    tree = xc.Tree(np.arange(2 * n_rows - 2).reshape(-1, 2), np.sqrt(sizes), sizes)
    start = time.process_time()
    ax = drawn(plot.dendrogram(tree, 4, ax=Figure()))
    assert time.process_time() - start < 20
    assert sum(int(name[1:-6].replace(",", "")) for name in leaf_names(ax)) == n_rows


@pytest.mark.parametrize("canvas", [Figure, lambda: Figure(figsize=(8, 6)).add_subplot()])
def test_heatmap_rows_follow_the_tree(rng, canvas):
    frame = pd.DataFrame(blobs(rng, 10, 10), index=AWKWARD, columns=[*AWKWARD[:-1], "other"])
    result = xc.cluster(frame, 3, scale=True)
    ax = plot.heatmap(frame, result, ax=canvas())
    np.testing.assert_allclose(ax.images[0].get_array(), xc.scale(frame)[result.fit.order])
    assert [text.get_text() for text in ax.get_yticklabels()] == list(frame.index[result.fit.order])
    assert [text.get_text() for text in ax.get_xticklabels()] == list(frame.columns)
    assert_readable(ax, ax.get_xticklabels() + ax.get_yticklabels() + shown_texts(ax))
    assert max(corners(text)[:, 0].max() for text in ax.get_yticklabels()) > 0.9 * ax.figure.bbox.width


def test_heatmap_columns_pick_or_name(rng):
    x = blobs(rng, 8, 3)
    tree = xc.linkage(x)
    ax = plot.heatmap(pd.DataFrame(x, columns=list("abc")), tree, columns=["c", 0], ax=Figure())
    np.testing.assert_allclose(ax.images[0].get_array(), x[tree.order][:, [2, 0]])
    ax = plot.heatmap(x, tree, columns=list("pqr"), ax=Figure())
    assert [text.get_text() for text in ax.get_xticklabels()] == list("pqr")


def test_a_large_heatmap_averages_rows_and_thins_column_names(rng):
    x = blobs(rng, 1000, 300)
    tree = xc.linkage(x[:, :3])
    ax = plot.heatmap(x, tree, 4, ax=Figure())
    np.testing.assert_allclose(ax.images[0].get_array(), x[tree.order].reshape(500, 2, 300).mean(axis=1))
    assert_readable(ax, ax.get_xticklabels())
