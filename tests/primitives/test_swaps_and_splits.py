"""The contracts of the primitives that make a swap in k-medoids, and a split in divisive analysis."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from xpcluster._primitives import staged
from xpcluster._primitives.medoids import Medoids, Swap, nearest_medoids


def city_blocks(rng, n_rows):
    """Whole numbers, so that sums are exact and many tie."""
    return squareform(pdist(rng.integers(5, size=(n_rows, 3)), "cityblock"))


def costs_of(matrix, medoids):
    return matrix[medoids].min(axis=-2).sum(axis=-1)


def start_from(backend, matrix, rows):
    table = backend.xp.take(matrix, backend.xp.reshape(rows, (-1,)), axis=0)
    assigned = nearest_medoids(backend, table, rows.shape[0])
    cost = backend.xp.sum(assigned.first, axis=1, dtype=backend.wide)
    return Medoids(rows + 0, table, assigned, cost, backend.full((), 0, backend.index))


@staged
def _best_swap(backend, matrix, rows, *, start, width):
    best = backend.best_swap(matrix, start, width, start_from(backend, matrix, rows).assigned, rows.shape[1])
    return best._replace(change=backend.xp.astype(best.change, matrix.dtype))


@pytest.mark.parametrize(("start", "width"), [(0, 300), (50, 33)])
def test_best_swap_is_the_first_lowest_change(target, rng, start, width):
    matrix, medoids = city_blocks(rng, 300), rng.permutation(300)[:36].reshape(2, 18)
    changes, rows, places = [], [], []
    for chosen in medoids:
        change, row, place = min(
            (
                costs_of(matrix, np.append(np.delete(chosen, place), row)) - costs_of(matrix, chosen),
                row,
                place,
            )
            for row in range(start, start + width)
            for place in range(18)
        )
        changes, rows, places = [*changes, change], [*rows, row], [*places, place]
    best = _best_swap(
        target.backend(), target.asarray(matrix), target.asarray(medoids), start=start, width=width
    )
    target.assert_close(best.change, changes)
    target.assert_equal(best.row, rows)
    target.assert_equal(best.place, places)


@staged
def _make_swap(backend, matrix, rows, swap):
    swap = swap._replace(change=backend.xp.astype(swap.change, backend.wide))
    after = backend.make_swap(
        start_from(backend, matrix, rows), swap, backend.matrix_rows(matrix, swap.row), 9
    )
    return after._replace(cost=backend.xp.astype(after.cost, matrix.dtype))


def test_make_swap_reassigns_rows_only_where_the_cost_falls(target, rng):
    matrix, medoids = city_blocks(rng, 300), np.tile(np.arange(18), (3, 1))
    costs = costs_of(matrix, np.where(np.arange(18) == 17, np.arange(300)[:, None], medoids[0]))
    assert costs.min() < costs[17] < costs.max()
    # A gain; a loss that was promised as a gain; and a gain that was not promised.
    swap = Swap([-1.0, -1.0, 0.0], [costs.argmin(), costs.argmax(), costs.argmin()], [17, 17, 17])
    arrays = target.asarray(matrix), target.asarray(medoids), Swap(*map(target.asarray, swap))
    after = _make_swap(target.backend(), *arrays)
    medoids = medoids.copy()
    medoids[0, 17] = costs.argmin()
    target.assert_equal(after.rows, medoids)
    target.assert_close(after.table, matrix[medoids.ravel()])
    target.assert_equal(after.assigned.nearest, matrix[medoids].argmin(axis=1))
    target.assert_close(after.assigned.first, np.sort(matrix[medoids], axis=1)[:, 0])
    target.assert_close(after.assigned.second, np.sort(matrix[medoids], axis=1)[:, 1])
    target.assert_close(after.cost, costs_of(matrix, medoids))
    assert int(after.last_swap) == 9


def splinter_group(matrix):
    """Kaufman and Rousseeuw's rule, with every mean taken afresh."""
    left = [matrix.sum(axis=1).argmax()]
    while len(left) < len(matrix) - 1:
        rest = np.setdiff1d(np.arange(len(matrix)), left)
        to_left = matrix[np.ix_(rest, left)].mean(axis=1)
        to_rest = matrix[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1)
        if np.all(to_left >= to_rest):
            break
        left.append(rest[np.argmin(to_left - to_rest)])
    return left


@staged
def _splinters(backend, matrix, groups, sizes, splitting):
    totals, sizes = backend.group_extents(matrix, groups)[0], backend.xp.astype(sizes, backend.wide)
    with backend.scope():
        left, n_left = backend.splinters(matrix, groups, sizes, totals, splitting)
    return left, backend.xp.astype(n_left, backend.index)


def test_splinters_follow_the_book(target, rng):
    matrix = target.round(squareform(pdist(rng.normal(size=(70, 3)))))
    labels = rng.permutation(np.repeat(np.arange(5), [1, 2, 7, 20, 40]))
    splitting = ~np.isin(labels, [0, 2])
    left, n_left = np.zeros(70, bool), np.zeros(70, int)
    for label in np.unique(labels[splitting]):
        members = np.flatnonzero(labels == label)
        chosen = members[splinter_group(matrix[np.ix_(members, members)])]
        left[chosen], n_left[members] = True, len(chosen)
    groups, sizes = np.unique(labels, return_index=True)[1][labels], np.bincount(labels)[labels]
    found = _splinters(target.backend(), *map(target.asarray, (matrix, groups, sizes, splitting)))
    assert np.array_equal(target.host(found[0], "b"), left)
    target.assert_equal(found[1], n_left)
