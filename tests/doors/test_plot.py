"""What all pictures share, their errors, and the worked examples' steps on R's data."""

import dataclasses
import io
import pickle
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import xpcluster as xc
from support.oracles import blobs
from support.pictures import assert_readable, collisions, drawn, shown_texts
from xpcluster import plot

X = blobs(np.random.default_rng(0), 12, 3)


def every_picture(x, move=lambda fit: fit, **options):
    result, pca = move(xc.cluster(X, 3, **options)), move(xc.pca(X, **options))
    gap = move(xc.gap_statistic(X, 2, method="ward", n_refs=2))
    return {
        "dendrogram": lambda ax: plot.dendrogram(result, ax=ax),
        "heatmap": lambda ax: plot.heatmap(x, result, ax=ax),
        "clusters": lambda ax: plot.clusters(result.labels, x, marker_by=result.labels, ax=ax, **options),
        "silhouette": lambda ax: plot.silhouette(result.silhouette, result.labels, ax=ax),
        "biplot": lambda ax: plot.biplot(pca, labels=result, ax=ax),
        "individuals": lambda ax: plot.individuals(pca, labels=result.labels, ax=ax),
        "loadings": lambda ax: plot.loadings(pca, ax=ax),
        "correlation_circle": lambda ax: plot.correlation_circle(pca, ax=ax),
        "scree": lambda ax: plot.scree(pca, ax=ax),
        "gap": lambda ax: plot.gap(gap, ax=ax),
        "elbow": lambda ax: plot.elbow(gap, ax=ax),
    }


@pytest.mark.dtype("float64")
def test_every_backend_gives_the_same_pictures(target):
    def move(fit):  # Fitting on the backend would only test its compiler again.
        if isinstance(fit, np.ndarray):
            return target.asarray(fit)
        if dataclasses.is_dataclass(fit):
            parts = {field.name: move(getattr(fit, field.name)) for field in dataclasses.fields(fit)}
            return dataclasses.replace(fit, **parts)
        return fit

    ours, reference = every_picture(target.asarray(X), move), every_picture(X)
    for name, draw in ours.items():
        limits = [ax.dataLim.extents for ax in (draw(Figure()), reference[name](Figure()))]
        np.testing.assert_allclose(*limits, atol=1e-6, err_msg=name)


def test_pictures_use_the_given_axes_and_touch_nothing_global():
    pictures, figures = every_picture(X, names=list("abcdefghijkl")), pyplot.get_fignums()
    assert {*pictures, "cluster_colors"} == set(plot.__all__)
    settings = matplotlib.rcParams.copy()
    for draw in pictures.values():
        ax = Figure(figsize=(12, 5)).subfigures(1, 2)[1].add_subplot()
        assert draw(ax) is ax
        pickle.loads(pickle.dumps(ax.figure.figure)).savefig(io.BytesIO(), format="svg")
    assert dict.items(matplotlib.rcParams) == dict.items(settings)
    assert pyplot.get_fignums() == figures


def test_a_cluster_keeps_its_colour_in_every_picture():
    pictures, colors = every_picture(X), plot.cluster_colors(3)
    assert plot.cluster_colors(30)[:3] == colors
    assert len(set(plot.cluster_colors(30))) == 30
    for name in ("clusters", "biplot", "individuals"):
        assert [key.get_color() for key in pictures[name](Figure()).get_legend().legend_handles[:3]] == colors
    assert [to_hex(step.get_facecolor()) for step in pictures["silhouette"](Figure()).patches] == colors
    numbers = {text.get_text(): text.get_color() for text in pictures["dendrogram"](Figure()).texts[12:]}
    assert numbers == dict(zip("012", colors, strict=True))
    ax = pictures["heatmap"](Figure())
    strips = {
        text.get_text(): to_hex(strip.get_facecolor()[0])
        for text, strip in zip(ax.texts, ax.collections[1:], strict=True)
    }
    assert strips == numbers


TREE, PCA, FIT, RESULT = xc.linkage(X), xc.pca(X), xc.kmeans(X, 2), xc.cluster(X, 2)
ERRORS = {
    "layout 'circle'.*fan": lambda: plot.dendrogram(TREE, layout="circle"),
    "n_clusters must be from 1 to 12": lambda: plot.dendrogram(TREE, 13),
    "either n_clusters or height": lambda: plot.dendrogram(TREE, 2, height=1),
    "height must be a number": lambda: plot.dendrogram(TREE, height=np.nan),
    "max_leaves must be at least 2": lambda: plot.dendrogram(TREE, max_leaves=1),
    "names must have one name for each of the 12": lambda: plot.dendrogram(TREE, names=["a"]),
    "tree must be a Tree.*linkage": lambda: plot.dendrogram(xc.cluster(X, 2, method="kmeans")),
    "ax must be": lambda: plot.dendrogram(TREE, ax=[]),
    "x is missing": lambda: plot.clusters(FIT),
    "x must hold the 12 rows": lambda: plot.clusters(FIT, X[:5]),
    "x.*NaN": lambda: plot.clusters(FIT, X * np.nan, columns=[0, 1]),
    r"tree\.cut": lambda: plot.clusters(TREE, X),
    "columns names 'z', but x has a, b, c": lambda: plot.clusters(
        FIT, pd.DataFrame(X, columns=list("abc")), columns=["a", "z"]
    ),
    "columns must name 2": lambda: plot.clusters(FIT, X, columns=[0]),
    "columns must be from 0 to 2": lambda: plot.heatmap(X, TREE, columns=[3]),
    "axis_scale='log' cannot show 0": lambda: plot.clusters(FIT, 0 * X, columns=[0, 1], axis_scale="log"),
    "not to a map": lambda: plot.clusters(RESULT, axis_scale="sqrt"),
    "labels is a PCAResult": lambda: plot.biplot(PCA, labels=PCA),
    "outline 'box'": lambda: plot.clusters(RESULT, outline="box"),
    "marker_by must have one label for each row": lambda: plot.clusters(RESULT, marker_by=[1]),
    "marker_by has 13 groups": lambda: plot.clusters([0] * 13, np.eye(13), marker_by=list(range(13))),
    "max_labels must be at least 0": lambda: plot.clusters(RESULT, max_labels=-1),
    "pca must be a PCAResult": lambda: plot.biplot(X),
    "n_components=2": lambda: plot.biplot(xc.pca(X, 1)),
    "components must be from 0 to 2": lambda: plot.individuals(PCA, components=(0, 3)),
    "no gap statistic": lambda: plot.gap(RESULT),
    "only k-means fits": lambda: plot.elbow([FIT, TREE]),
    "labels is missing": lambda: plot.silhouette(RESULT.silhouette),
    "no silhouette": lambda: plot.silhouette(xc.cluster(X, 1)),
    "widths from -1 to 1": lambda: plot.silhouette(X, FIT.labels),
}


@pytest.mark.parametrize("message", ERRORS)
def test_bad_arguments_are_named_and_open_no_figure(message):
    figures = pyplot.get_fignums()
    with pytest.raises((TypeError, ValueError), match=message):
        ERRORS[message]()
    assert pyplot.get_fignums() == figures


def test_a_missing_extra_says_how_to_install_it():
    code = "import sys; sys.modules['matplotlib'] = None; import xpcluster.plot"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in done.stderr.splitlines()[-1]


def test_names_take_an_installed_font_that_has_their_letters():
    # Matplotlib's default font lacks this letter, and STIX, which comes with it, has it.
    names = [f"\N{HIRAGANA LETTER NO} {i}" for i in range(len(X))]
    table = pd.DataFrame(X, index=names, columns=names[:3])
    pictures = every_picture(table, names=names) | {
        "columns": lambda ax: plot.clusters(FIT, table, columns=[0, 1], marker_by=names, ax=ax)
    }
    for draw in pictures.values():
        drawn(draw(Figure()))  # A missing glyph warns, which fails the test.
    assert plot.dendrogram(TREE, ax=Figure()).texts[0].get_fontfamily() == matplotlib.rcParams["font.family"]


def draw_the_examples_steps(x, names, tree, cut, known=None):
    """Also checks that the tree's colours are R's groups."""
    k, z = max(cut) + 1, xc.scale(x)
    for layout in ("rectangular", "fan", "radial", "unrooted", "cladogram"):
        ax = plot.dendrogram(tree, k, layout=layout, names=names, ax=Figure())
        assert_readable(ax)
        colors = {text.get_text(): text.get_color() for text in ax.texts}
        assert [colors[name] for name in names] == [plot.cluster_colors(k)[group] for group in cut]
    fit, pca = xc.kmeans(z, k, names=names), xc.pca(z, names=names)
    mds = xc.mds(z, metric=tree.metric, names=names)
    maps = [
        plot.clusters(fit, z, marker_by=known, ax=Figure()),
        plot.clusters(mds, labels=cut, ax=Figure()),
        plot.biplot(pca, labels=fit, ax=Figure()),
        plot.correlation_circle(pca, ax=Figure()),
    ]
    for ax in maps:
        assert_readable(ax)
    drawn(plot.gap(xc.gap_statistic(z, 6, n_refs=5), ax=Figure()))
    drawn(plot.silhouette(xc.silhouette(z, fit.labels), fit, names=names, ax=Figure()))
    ax = plot.heatmap(z, xc.linkage(z, metric="manhattan"), k, names=names, ax=Figure())
    assert_readable(ax, ax.get_xticklabels() + ax.get_yticklabels())
    return maps


def test_the_same_steps_on_the_novels(novels):
    tree = xc.linkage(xc.scale(novels["table"]), "complete", metric="cosine")
    cut = novels["cosine"]["hclust"]["complete"]["cut5"]
    maps = draw_the_examples_steps(novels["table"], novels["books"], tree, cut, novels["authors"])
    assert {text.get_text() for text in shown_texts(maps[1])} == set(novels["books"])


def test_the_same_steps_on_the_cars(cars):
    tree = xc.linkage(cars["X"], metric="manhattan")
    maps = draw_the_examples_steps(
        cars["X"], cars["models"], tree, cars["manhattan"]["agnes"]["ward"]["cut4"]
    )
    assert len(shown_texts(maps[0])) >= 30


def test_collisions_follow_the_slant_of_the_text():
    ax = Figure().add_subplot()
    texts = [ax.text(x, 0.2, "a long name", rotation=45, rotation_mode="anchor") for x in (0.2, 0.26, 0.27)]
    drawn(ax)
    assert collisions(texts[:2]) == []
    assert len(collisions(texts)) == 1
