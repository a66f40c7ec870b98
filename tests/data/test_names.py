"""Row and column names, data frames, and progress bars."""

import io
import re
import sys

import numpy as np
import pandas as pd
import pytest

import xpcluster as xc
from support.optional import LazyModule
from support.oracles import blobs
from xpcluster._runtime import progress

pl = LazyModule("polars")

NAMES = ["Żółć", "Война и мир", "$x_1$", "it's, <b>", "twin", "twin"]
VALUES = np.array([[0.0, 1], [1, 1], [0, 3], [9, 9], [8, 9], [9, 7.5]])
COLUMNS = {"długość": VALUES[:, 0], "mass": VALUES[:, 1]}
FITS = {
    "kmeans": lambda x, **options: xc.kmeans(x, 2, **options),
    "kmedoids": lambda x, **options: xc.kmedoids(x, 2, **options),
    "linkage": xc.linkage,
    "diana": xc.diana,
    "middle_out": lambda x, **options: xc.middle_out(x, 2, **options),
    "smacof": xc.smacof,
    "gap_statistic": lambda x, **options: xc.gap_statistic(x, 2, n_refs=3, **options),
    "cluster": lambda x, **options: xc.cluster(x, 2, **options),
    "pca": xc.pca,
    "mds": xc.mds,
}


@pytest.mark.parametrize("call", FITS)
def test_names_come_from_an_index_a_column_or_a_list(call):
    by_index = FITS[call](pd.DataFrame(COLUMNS, index=NAMES))
    by_column = [
        FITS[call](library.DataFrame({**COLUMNS, "title": NAMES}), names="title") for library in (pd, pl)
    ]
    for fit in (by_index, *by_column):
        assert (fit.names, fit.columns) == (tuple(NAMES), ("długość", "mass"))
    by_list = FITS[call](VALUES, names=NAMES)
    assert (by_list.names, by_list.columns) == (tuple(NAMES), None)
    assert FITS[call](pd.DataFrame(COLUMNS)).names is None
    assert "names : list or str" in getattr(xc, call).__doc__


@pytest.mark.parametrize("call", FITS)
def test_every_table_is_a_frame_of_either_library(call):
    fit = FITS[call](pd.DataFrame(COLUMNS, index=NAMES))
    with pytest.raises(ValueError, match="Unknown table") as caught:
        fit.to_frame("?")
    for table in re.search(r"Choose from: (.*)\.$", str(caught.value))[1].split(", "):
        in_pandas, in_polars = fit.to_frame(table), fit.to_frame(table, library="polars")
        assert in_pandas.index.tolist() == in_polars[:, 0].to_list()
        np.testing.assert_array_equal(in_pandas.to_numpy(float), in_polars[:, 1:].to_numpy())


def test_tables_hold_the_results_under_their_names(target):
    fit = xc.kmeans(target.asarray(VALUES), 2, init=VALUES[[0, 3]], names=NAMES)
    assert fit.to_frame().reset_index().to_dict("list") == {"name": NAMES, "cluster": [0, 0, 0, 1, 1, 1]}
    frame = pd.DataFrame(COLUMNS, index=NAMES)
    assert xc.kmeans(frame, 1).to_frame("centers").loc[0].to_dict() == pytest.approx(frame.mean().to_dict())
    assert xc.pca(frame).to_frame("variables.contrib").sum().to_dict() == pytest.approx(
        {"PC1": 100, "PC2": 100}
    )


def test_a_column_may_share_its_name_with_one_of_ours():
    table = xc.kmedoids(pd.DataFrame(VALUES, columns=["size", "name"]), 1).to_frame("medoids")
    assert (table.index.name, list(table.columns), table["size_"].item()) == (
        "name_",
        ["row", "size_", "size", "name"],
        6,
    )


def test_names_appear_in_summaries_and_newick():
    frame = pd.DataFrame(COLUMNS, index=NAMES)
    assert "Żółć, Война и мир, $x_1$" in str(xc.kmeans(frame, 2))
    assert "Żółć" in str(xc.kmedoids(frame, 2))
    assert "'it''s, <b>':" in xc.cluster(frame, 2).fit.to_newick()
    assert xc.linkage(xc.pdist(VALUES), metric="precomputed", names=NAMES).to_newick().count("twin") == 2


@pytest.mark.parametrize("library", [pd, pl])
def test_new_rows_are_matched_by_column_name(library):
    frame, swapped = (
        library.DataFrame(COLUMNS),
        library.DataFrame({"note": NAMES, **dict(reversed(COLUMNS.items()))}),
    )
    fit = xc.pca(frame)
    np.testing.assert_allclose(fit.transform(swapped), fit.scores)
    assert not xc.pairwise_distances(frame, swapped).diagonal().any()
    assert xc.kmeans(frame, 6, init=swapped).labels.tolist() == list(range(6))
    with pytest.raises(ValueError, match="y lacks the column 'mass'"):
        xc.kmeans(frame, 2).predict(library.DataFrame({"długość": [1.0], "weight": [2.0]}))


@pytest.mark.parametrize(
    ("x", "names", "message"),
    [
        (pd.DataFrame({**COLUMNS, "title": NAMES, "author": NAMES}), "title", "not numeric: 'author'"),
        (pd.DataFrame(COLUMNS), "title", "x has only długość, mass"),
        (VALUES, "title", "not a data frame"),
        (VALUES, NAMES[:2], "one name for each row"),
        (np.ones(6), NAMES, "one name for each row"),
        (VALUES, 3, "names must be a list"),
    ],
)
def test_bad_names_and_stray_text_columns(x, names, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xc.linkage(x, names=names)


def test_a_stray_text_column_in_polars():
    with pytest.raises((TypeError, ValueError), match="not numeric: 'title'"):
        xc.linkage(pl.DataFrame({**COLUMNS, "title": NAMES}))


@pytest.mark.parametrize("call", sorted(set(FITS) - {"pca", "mds"}))
def test_progress_is_shown_only_on_request(rng, monkeypatch, call):
    x, shown = blobs(rng, 40, 3), io.StringIO()
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", shown)
    quiet = FITS[call](x)
    assert not shown.getvalue()
    assert str(FITS[call](x, progress=True)) == str(quiet)
    assert re.search(r"[A-Za-z]+: +\d", shown.getvalue())
