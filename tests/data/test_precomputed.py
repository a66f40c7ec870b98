import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import silhouette_samples

import xpcluster as xc


@pytest.fixture
def similar_rows(rng):
    """Rows that are all alike, some of them equal, and 1 - their cosines from a float32 product."""
    x = np.tile(rng.normal(size=(12, 4)) + 60, (2, 1))
    unit = (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32)
    distances = 1 - unit @ unit.T
    distances[0, 12] = distances[3, 3] = -np.finfo(np.float32).eps  # Whatever this machine's product left.
    return x, distances


def test_one_minus_similarity_is_accepted_however_small_the_distances(target, similar_rows):
    x, distances = similar_rows
    heights = target.host(xc.linkage(target.asarray(distances), "single", metric="precomputed").heights)
    assert heights.min() == 0
    np.testing.assert_allclose(heights, hierarchy.linkage(x, "single", "cosine")[:, 2], atol=5e-7)


def test_rounding_below_zero_counts_as_zero_in_either_form(similar_rows):
    (x, distances), labels = similar_rows, np.arange(24) % 12
    expected = silhouette_samples(squareform(pdist(x, "cosine")), labels, metric="precomputed")
    for given in distances, squareform(distances, checks=False):
        widths = xc.silhouette(given, labels, metric="precomputed")
        assert widths.max() <= 1
        np.testing.assert_allclose(widths, expected, atol=0.05)
        assert xc.kmedoids(given, 12, metric="precomputed").cost >= 0
        assert xc.diana(given, metric="precomputed").heights.min() >= 0


@pytest.mark.parametrize("size", [1e-9, 1e-4, 1])
@pytest.mark.parametrize(
    ("distances", "rule"),
    [([1, -0.1, 3], "negative"), ([[0, 1], [1.1, 0]], "symmetric"), ([[0.1, 1], [1, 0]], "diagonal")],
)
def test_broken_distances_are_refused_at_any_size(distances, rule, size):
    with pytest.raises(ValueError, match=rule):
        xc.linkage(np.array(distances) * size, metric="precomputed")
