"""The contracts of the primitives that make up a round of linkage."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist, squareform

from support.ledgers import ledger_of
from support.oracles import merged_row
from xpcluster._linkage import METHODS
from xpcluster._linkage.stores import MatrixStore, MeansStore
from xpcluster._primitives import staged
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.shortlists import Shortlists

pytestmark = pytest.mark.usefixtures("small_budget")


def nearest_outside(distances, groups):
    allowed = np.where((groups == groups[:, None]) | (groups < 0), np.inf, distances)
    return allowed.argmin(axis=1), allowed.min(axis=1)


def unsearched(target, stale):
    zeros = np.zeros(len(stale))
    return ledger_of(target, zeros.astype(int), zeros, stale, zeros + 1, zeros)


@staged
def _search_matrix(backend, matrix, groups, near):
    return backend.search_matrix(matrix, groups, near)


def test_search_matrix_renews_only_stale_rows(target, rng):
    matrix, groups = rng.integers(1, 9, size=(77, 77)).astype(float), rng.integers(-1, 6, 77)
    index, distance = nearest_outside(matrix, groups)
    matrix[:, groups < 0], stale = np.nan, (groups >= 0) & (rng.random(77) < 0.5)
    near = _search_matrix(
        target.backend(), target.asarray(matrix), target.asarray(groups), unsearched(target, stale).near
    )
    target.assert_equal(near.index, index * stale)
    target.assert_close(near.distance, distance * stale)
    assert not target.host(near.stale, "b").any()


@staged
def _search_twice(backend, x, groups, near, again, *, listing):
    store = MeansStore.of_rows(backend, x, SQUARES, mergeable=True)
    lists = Shortlists.empty(backend, store.clusters) if listing and backend.dynamic_shapes else None
    store = store._replace(lists=lists)
    return store.search(backend, groups, near), store.recall(backend, groups, again)


@pytest.mark.parametrize("listing", [False, True])
def test_search_points_is_exact_and_its_lists_answer_again(target, rng, listing):
    x = target.round(rng.normal(size=(270, 20)) + 50)
    x[10:22] = x[10]  # More ties than a list holds.
    groups = np.where(rng.random(270) < 0.1, -1, np.arange(270))
    live = groups >= 0
    stale = live & (np.arange(270) < 200)
    index, distance = nearest_outside(cdist(x, x, "sqeuclidean"), groups)
    arrays = *map(target.asarray, (x, groups)), *(unsearched(target, mask).near for mask in (stale, live))
    near, recalled = _search_twice(target.backend(), *arrays, listing=listing)
    target.assert_equal(near.index, index * stale)
    target.assert_close(near.distance, distance * stale)
    assert not target.host(near.stale, "b").any()

    answered = live & ~target.host(recalled.stale, "b")
    assert np.array_equal(target.host(recalled.index, "i")[answered], index[answered])
    assert np.all(target.host(recalled.distance)[live] <= distance[live] * (1 + target.rtol))
    assert not answered[200:].any()
    assert (answered.sum() > 0.8 * stale.sum()) == (listing and target.backend().dynamic_shapes)


@staged
def _round_and_search(backend, x, ledger, *, on_means):
    if on_means:
        store = MeansStore.of_rows(backend, x, SQUARES, mergeable=True)
    else:
        store = MatrixStore(backend.distance_block(x, None, SQUARES))
    ledger = ledger._replace(near=store.search(backend, ledger.groups, ledger.near))
    store, (ledger, n_merged, n_stale) = store.merge_round(backend, ledger, 7, METHODS["ward"].rule)
    near = store.search(backend, ledger.groups, store.recall(backend, ledger.groups, ledger.near))
    return ledger._replace(near=near), n_merged, n_stale


@pytest.mark.parametrize("on_means", [False, True])
def test_a_round_merges_exactly_the_reciprocal_pairs(target, rng, on_means):
    x, slots = target.round(rng.normal(size=(130, 20))), np.arange(130)
    squares, sizes = squareform(pdist(x, "sqeuclidean")), np.ones(130)
    index, distance = nearest_outside(squares, slots)
    paired = index[index] == slots
    gone = paired & (index < slots)
    for b in slots[gone]:
        a = index[b]
        row = merged_row("ward", squares[a], squares[b], squares[a, b], 1, 1, sizes)
        squares[a], squares[:, a], sizes[a], sizes[b] = row, row, 2, 0
    groups = np.where(gone, -1, slots)
    next_index, next_distance = nearest_outside(squares, groups)

    start = unsearched(target, slots >= 0)
    ledger, n_merged, n_stale = _round_and_search(
        target.backend(), target.asarray(x), start, on_means=on_means
    )
    assert (int(n_merged), int(n_stale)) == (gone.sum(), (paired[index] & ~gone).sum())
    target.assert_equal(ledger.groups, groups)
    target.assert_equal(ledger.time, 7 * gone)
    target.assert_close(ledger.sizes, sizes)
    target.assert_close(ledger.height, distance * paired)
    target.assert_equal(ledger.near.index, np.where(gone, index, next_index))
    np.testing.assert_allclose(
        target.host(ledger.near.distance), np.where(gone, np.inf, next_distance), rtol=target.rtol
    )


@staged
def _rows_and_shrunk(backend, matrix, kept):
    return backend.matrix_rows(matrix, kept), backend.shrink_matrix(matrix + 0, kept)


def test_shrink_matrix_and_matrix_rows(target, rng):
    matrix, kept = target.round(rng.normal(size=(1030, 1030))), np.array([0, 3, 500, 1024, 1029])
    rows, shrunk = _rows_and_shrunk(target.backend(), target.asarray(matrix), target.asarray(kept))
    target.assert_close(shrunk, matrix[np.ix_(kept, kept)])
    np.fill_diagonal(matrix, 0)
    target.assert_close(rows, np.maximum(matrix[kept], 0))
