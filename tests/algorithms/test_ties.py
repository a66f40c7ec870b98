"""Ties go to the lowest index. Inputs are small whole numbers, so that ties are exact in every kernel."""

import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xpcluster as xc
from support.oracles import SQUARED, merged_row
from xpcluster._linkage import METHODS

# Each merge halves or quarters distances, and float32 would soon round them.
pytestmark = pytest.mark.dtype("float64")


def lowest_closest_pairs(scores, method):
    """SciPy's merges, where a cluster stands at its lowest row and the first closest pair merges."""
    n = len(scores)
    d, sizes, nodes, merges = scores + np.diag(np.full(n, np.inf)), np.ones(n), np.arange(n), []
    for step in range(n - 1):
        a, b = np.unravel_index(d.argmin(), d.shape)
        merges.append(sorted(nodes[[a, b]]))
        others = np.isfinite(d[a]) & np.isfinite(d[b])
        row = merged_row(method, d[a, others], d[b, others], d[a, b], sizes[a], sizes[b], sizes[others])
        d[[a, b], :] = d[:, [a, b]] = np.inf
        d[a, others] = d[others, a] = row
        sizes[a], nodes[a] = sizes[a] + sizes[b], n + step
    return merges


def shuffled_grid(rng, side):
    return rng.permutation(np.indices((side, side)).reshape(2, -1).T * 1.0)


@pytest.mark.parametrize("method", ["median", "flexible", "complete"])
def test_steps_on_a_matrix_merge_the_lowest_closest_pair(target, rng, monkeypatch, method):
    monkeypatch.setitem(METHODS, method, dataclasses.replace(METHODS[method], in_rounds=False))
    for _ in range(10):
        upper = np.triu(rng.integers(1, 6, size=(40, 40)), 1) * 1.0
        distances = upper + upper.T
        tree = xc.linkage(target.asarray(distances), method, metric="precomputed")
        scores = distances**2 if method in SQUARED else distances
        target.assert_equal(tree.merges, lowest_closest_pairs(scores, method))


def test_steps_on_means_merge_the_lowest_closest_pair(target, rng, monkeypatch):
    monkeypatch.setattr(type(target.backend()), "columns_for_means", 8)
    for _ in range(10):
        x = shuffled_grid(rng, 8)[:45]
        tree = xc.linkage(target.asarray(x), "median")
        target.assert_equal(tree.merges, lowest_closest_pairs(cdist(x, x, "sqeuclidean"), "median"))


@pytest.mark.parametrize("algorithm", ["kmeans", "kmedoids"])
def test_a_new_row_between_centers_takes_the_lowest(target, rng, algorithm):
    centers, y = shuffled_grid(rng, 5) * 2, shuffled_grid(rng, 9)
    start = centers if algorithm == "kmeans" else list(range(25))
    fit = getattr(xc, algorithm)(target.asarray(centers), 25, init=start)
    target.assert_equal(fit.predict(target.asarray(y)), cdist(y, centers).argmin(axis=1))
