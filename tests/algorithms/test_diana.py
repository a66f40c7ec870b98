import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, squareform

import xpcluster as xc
from support.oracles import blobs


def cophenetic_by_the_book(distances):
    """Kaufman and Rousseeuw's splits, with every mean taken afresh."""
    heights, pending = np.zeros_like(distances), [list(range(len(distances)))]
    while pending:
        rest = pending.pop()
        if len(rest) == 1:
            continue
        diameter = distances[np.ix_(rest, rest)].max()
        left = [rest.pop(distances[np.ix_(rest, rest)].sum(axis=1).argmax())]
        while len(rest) > 1:
            lean = distances[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1) - distances[
                np.ix_(rest, left)
            ].mean(axis=1)
            if lean.max() <= 0:
                break
            left.append(rest.pop(lean.argmax()))
        heights[np.ix_(rest, left)] = heights[np.ix_(left, rest)] = diameter
        pending += [rest, sorted(left)]
    return squareform(heights)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_splits_are_the_books(target, rng, small_budget, metric):
    x = target.round(blobs(rng, 130, 4))
    # Whole-number distances: many tie, and the ties are exact.
    distances = cdist(x, x) if metric == "euclidean" else np.round(cdist(x, x) * 3)
    tree = xc.diana(target.asarray(x if metric == "euclidean" else distances), metric=metric)
    assert hierarchy.is_valid_linkage(tree.to_scipy())
    assert hierarchy.is_monotonic(tree.to_scipy())
    target.assert_close(tree.cophenetic(), cophenetic_by_the_book(distances))


def test_repeated_rows_part_at_zero(target):
    tree = xc.diana(target.asarray(np.repeat([[0.0], [1], [10]], 20, 0)))
    target.assert_close(tree.heights, [0] * 57 + [1, 10])
    target.assert_equal(tree.cut(3), np.arange(60) // 20)


def test_a_tree_deeper_than_the_recursion_limit():
    hub = np.arange(1.0, 1201)
    distances = (hub + hub[:, None]) * (1 - np.eye(1200))
    tree = xc.diana(distances, metric="precomputed")
    assert np.array_equal(tree.heights, hub[:-1] + hub[1:])
    assert np.array_equal(tree.sizes, np.arange(2, 1201))
