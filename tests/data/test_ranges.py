"""Values at the ends of a float type's range give the right answer or an error."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import xpcluster as xc

pytestmark = pytest.mark.dtype("float32")


def test_minkowski_below_one_has_room_to_grow(target, rng):
    x = target.round(rng.normal(size=(140, 300)))
    expected = hierarchy.linkage(pdist(x, "minkowski", p=0.25), "ward")[:, 2]
    target.assert_close(
        xc.linkage(target.asarray(x), metric="minkowski", p=0.25).heights, expected, rtol=1e-3
    )
    with pytest.raises(ValueError, match=r"p=0\.05 is too small"):
        xc.linkage(target.asarray(x), metric="minkowski", p=0.05)


def test_a_fill_value_does_not_erase_the_other_rows(target, rng):
    rows = target.round(rng.normal(size=(30, 2)))
    calls = (xc.pdist, xc.linkage, lambda x: xc.kmeans(x, 3), xc.kmeans(target.asarray(rows), 3).predict)
    for call in calls:
        with pytest.raises(ValueError, match="too wide a range"):
            call(target.asarray(np.r_[rows, [[9.97e36, 0]]]))
    with pytest.raises(ValueError, match="too wide a range"):
        xc.linkage(target.asarray(np.r_[rows, [[1e13, 0]]]), metric="sqeuclidean")
    tiny = target.round(np.r_[rows * 1e-23, [[0.01, 0]]])
    expected = xc.kmeans(tiny, 4, init=tiny[-4:], tol=0).labels
    target.assert_equal(xc.kmeans(target.asarray(tiny), 4, init=tiny[-4:], tol=0).labels, expected)


@pytest.mark.parametrize("call", [xc.mds, xc.smacof, lambda x: xc.pca(x).explained_variance])
def test_squares_that_overflow_are_an_error(target, rng, call):
    with pytest.raises(ValueError, match="overflow"):
        call(target.asarray(rng.normal(size=(30, 3)) * 1e25))


def test_stress_mds_finds_an_axis_a_thousandth_of_the_first(target, rng):
    x = rng.normal(size=(300, 2)) * [1e3, 1]
    np.testing.assert_allclose(
        target.host(xc.smacof(target.asarray(x)).points).std(axis=0), x.std(axis=0), rtol=0.1
    )


def test_an_axis_without_variance_has_no_contributors(target, rng):
    target.assert_close(
        target.backend().xp.sum(xc.pca(target.asarray(rng.normal(size=(3, 3)))).individuals.contrib, axis=0),
        [100, 100, 0],
    )
