"""Kept neighbour lists, and steps that a backend runs as one."""

import collections
import dataclasses

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform

import xpcluster as xc
from support.ledgers import ledger_of
from support.oracles import assert_replays, blobs
from support.targets import Target
from xpcluster._linkage import METHODS
from xpcluster._linkage.merging import _Driver, merge_all, merge_closest
from xpcluster._linkage.stores import MeansStore
from xpcluster._primitives import Backend, search, staged
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.points import plain_points
from xpcluster._primitives.records import Pairs


@staged
def _two_steps(backend, distances, ledger, *, rule):
    matrix = backend.square_form(distances, 5, backend.full((), 1, distances.dtype))
    start = backend.full((), 7, backend.index)
    return backend.run_steps(merge_closest, matrix, ledger, start, start + 2, rule)[1]


def test_steps_search_lazily_and_keep_neighbours(target):
    points = np.array([[0.0], [10], [12], [30], [15]])
    # Slots 0 and 3 are stale, and only 0 has a bound low enough to be searched.
    stale = [True, False, False, True, False]
    ledger = ledger_of(target, [3, 2, 1, 0, 2], [1.0, 2, 2, 14, 3], stale, np.ones(5), np.zeros(5))
    near, sizes, groups, height, time = _two_steps(
        target.backend(), target.asarray(pdist(points)), ledger, rule=METHODS["complete"].rule
    )
    target.assert_equal(groups, [0, 1, -1, 3, -1])
    target.assert_close(sizes, [1, 3, 0, 1, 0])
    target.assert_close(height, [0, 5, 2, 0, 5])
    target.assert_equal(time, [0, 0, 7, 0, 8])
    target.assert_equal(near.index, [1, 0, 1, 0, 1])
    assert list(target.host(near.distance)) == [10, 15, np.inf, 14, np.inf]
    assert list(np.flatnonzero(target.host(near.stale, "b"))) == [0, 3]


@staged
def _by_steps_on_means(backend, x):
    store = MeansStore.of_rows(backend, x, SQUARES, mergeable=True)._replace(lists=None)
    return merge_all(backend, store, backend.full(x.shape[0], 1, x.dtype), METHODS["centroid"])


# On a GPU, the larger input is shared among three programs that wait for each other.
@pytest.mark.parametrize(("n_rows", "n_columns"), [(40, 3), (600, 128)])
def test_steps_on_means_give_scipys_tree(target, rng, n_rows, n_columns):
    x = target.round(rng.normal(size=(n_rows, n_columns)) / np.arange(1, n_columns + 1) + 100)
    edges = _by_steps_on_means(target.backend(), target.asarray(x))
    in_order = target.host(edges.heights)[np.argsort(target.host(edges.times, "i"))]
    np.testing.assert_allclose(np.sqrt(in_order), hierarchy.linkage(x, "centroid")[:, 2], rtol=target.rtol)


@pytest.mark.parametrize(("method", "heights"), [("ward", [3, 2, 3, 0, 2]), ("centroid", [0, 0, 1, 0, 2])])
def test_record_merges_lifts_a_parent_only_where_heights_rise(target, method, heights):
    ledger = ledger_of(target, [2, 4, 0, 0, 1], np.ones(5), [True] * 5, [1.0, 2, 4, 8, 16], [0, 0, 3.0, 0, 0])
    backend, merges = target.backend(), Pairs(*map(target.asarray, ([0, 1], [2, 4], [1.0, 2])))
    after = backend.record_merges(ledger, merges, backend.full((), 9, backend.index), METHODS[method].rule)
    target.assert_close(after.height, heights)
    target.assert_close(after.sizes, [5, 18, 0, 8, 0])
    target.assert_equal(after.groups, [0, 1, -1, 3, -1])
    target.assert_equal(after.time, [0, 0, 9, 0, 9])
    assert list(target.host(after.near.distance)) == [1, 1, np.inf, 1, np.inf]
    assert list(target.host(after.near.stale, "b")) == [True, True, False, True, False]


@staged
def _offer(backend, matrix, ledger, merges):
    return backend.offer_neighbour(matrix, ledger, merges).near


@staged
def _shortlist(backend, x, groups, rows):
    points, frame = search.sketched(backend, plain_points(backend, x, groups), 10**9)
    return search.shortlist(backend, points, rows, points, frame, 4)


def test_offer_neighbour(target):
    # Slot 2 has joined slot 1. The others: closer, lost, tied but lower, tied and higher, unaffected.
    distances, ones = [9, 1, np.inf, 5, 3, 4, 6, 2], np.ones(8)
    ledger = ledger_of(target, [7, 2, 1, 7, 2, 7, 0, 0], distances, [False] * 8, ones, ones)
    ledger = ledger._replace(groups=target.asarray([0, 1, -1, 3, 4, 5, 6, 7]))
    matrix, merges = (
        np.tile([8, 0, 0, 4, 7, 4, 6, 9.0], (8, 1)),
        Pairs(*map(target.asarray, ([1], [2], [1.0]))),
    )
    near = _offer(target.backend(), target.asarray(matrix), ledger, merges)
    target.assert_equal(near.index, [1, 3, 1, 1, 2, 1, 0, 0])
    assert list(target.host(near.distance)) == [8, 4, np.inf, 4, 3, 4, 6, 2]
    assert list(np.flatnonzero(target.host(near.stale, "b"))) == [4]


@pytest.mark.parametrize("n_live", [3, 300])
def test_a_shortlist_holds_the_nearest_and_bounds_the_rest(target, rng, n_live):
    x, groups = (
        target.round(rng.normal(size=(300, 9)) + 50),
        np.where(np.arange(300) < n_live, np.arange(300), -1),
    )
    rows = np.arange(min(n_live, 40))
    listed = _shortlist(target.backend(), *map(target.asarray, (x, groups, rows)))
    index, beyond = target.host(listed.index, "i"), target.host(listed.beyond)
    scores = np.where((groups < 0) | (groups == rows[:, None]), np.inf, cdist(x[rows], x, "sqeuclidean"))
    ranked = np.sort(scores)
    assert np.array_equal(np.take_along_axis(scores, index, 1).min(axis=1), ranked[:, 0])
    np.put_along_axis(scores, index, np.inf, 1)
    assert np.all(beyond <= scores.min(axis=1))
    assert np.mean(beyond >= 0.98 * ranked[:, 4]) > 0.8


@pytest.mark.parametrize("library", ["numpy", "numba"])
@pytest.mark.parametrize(
    ("method", "metric"), [("ward", "euclidean"), ("single", "euclidean"), ("average", "cosine")]
)
def test_lists_spare_searches_and_change_no_tree(rng, monkeypatch, library, method, metric):
    x, searched, shortlist = blobs(rng, 700, 24, spread=1), collections.Counter(), search.shortlist

    def counted(backend, queries, rows, *others):
        searched[Backend.lists_above] += len(rows)
        return shortlist(backend, queries, rows, *others)

    monkeypatch.setattr(search, "shortlist", counted)
    for limit in (0, np.inf):
        monkeypatch.setattr(Backend, "lists_above", limit)
        with Target(library, x.dtype).active():
            tree = xc.linkage(x, method, metric=metric)
        np.testing.assert_allclose(tree.to_scipy(), hierarchy.linkage(x, method, metric), rtol=1e-9)
    assert searched[0] < 0.9 * searched[np.inf]


@pytest.mark.parametrize("method", ["ward", "average", "complete", "median"])
def test_equal_rows_join_their_first_in_order(target, rng, method):
    distinct = target.round(rng.normal(size=(12, 3)))
    chosen = rng.integers(12, size=300)
    z = xc.linkage(target.asarray(distinct[chosen]), method).to_scipy()
    assert_replays(z, squareform(pdist(distinct[chosen])), method, target.rtol)
    expected, first_rows = [], np.sort(np.unique(chosen, return_index=True)[1])
    for node in first_rows:
        for row in np.flatnonzero(chosen == chosen[node])[1:]:
            expected.append(sorted([node, row]))
            node = 299 + len(expected)
    assert z[: len(expected), :2].tolist() == expected


@pytest.mark.parametrize("method", ["ward", "average"])
def test_pixels_take_no_single_steps(rng, monkeypatch, method):
    monkeypatch.setattr(_Driver, "steps", None)
    sky = np.round(rng.normal(size=(1500, 1)) * 4 + rng.normal(size=(1500, 3)) / 2 + [180, 200, 230])
    sky[0] = 1e9  # An outlier must not hide the differences of the others.
    z = xc.linkage(sky.astype(np.float32), method).to_scipy()
    assert np.count_nonzero(z[:, 2]) == len(np.unique(sky, axis=0)) - 1


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("library", ["numpy", "numba"])
def test_lists_and_means_replay_among_ties(small_budget, monkeypatch, library, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(3, size=(200, 6 if seed % 2 else 20))[rng.integers(200, size=260)] + 1000.0
    monkeypatch.setattr(Backend, "columns_for_means", 8)
    monkeypatch.setitem(METHODS, "ward.D2", dataclasses.replace(METHODS["ward"], in_rounds=False))
    with Target(library, x.dtype).active():
        for name in ("ward", "ward.D2", "single", "centroid", "median"):
            distances = squareform(pdist(x))
            assert_replays(xc.linkage(x, name).to_scipy(), distances, name.removesuffix(".D2"), 1e-9)
