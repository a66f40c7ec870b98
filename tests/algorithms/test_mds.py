import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xpcluster as xc
from support.oracles import aligned, blobs


def classical(distances):
    centering = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-0.5 * centering @ distances**2 @ centering)
    return values[::-1], vectors[:, ::-1] * np.sqrt(np.abs(values[::-1]))


@pytest.mark.parametrize(
    ("metric", "n_rows"), [("euclidean", 40), ("sqeuclidean", 40), ("cityblock", 300), ("precomputed", 300)]
)
def test_points_and_spectrum(target, rng, metric, n_rows):
    x = target.round(blobs(rng, n_rows, 5))
    distances = target.round(cdist(x, x, metric.replace("precomputed", "euclidean")))
    fit = xc.mds(target.asarray(distances if metric == "precomputed" else x), 2, metric=metric)
    values, points = classical(distances)
    target.assert_close(fit.points, aligned(target.host(fit.points), points[:, :2]), scale=target.rtol)
    target.assert_close(fit.eigenvalues, values[:2])
    target.assert_close(fit.spectrum, values)
    target.assert_close(
        fit.gof, values[:2].sum() / np.array([np.abs(values).sum(), values[values > 0].sum()])
    )


def test_rows_and_their_distances_give_the_same_signs(rng):
    x = blobs(rng, 40, 5)
    np.testing.assert_allclose(
        xc.mds(x, 3).points, xc.mds(cdist(x, x), 3, metric="precomputed").points, atol=1e-9
    )


@pytest.mark.parametrize("half", [10, 150])
def test_eigenvalues_rank_by_value_not_by_magnitude(target, half):
    distances = np.where(np.kron(np.eye(2), np.ones((half, half))), 3.0, 1) * (1 - np.eye(2 * half))
    fit = xc.mds(target.asarray(distances), 2, metric="precomputed")
    target.assert_close(fit.eigenvalues, [4.5, 4.5], rtol=10 * target.rtol)
    target.assert_close(fit.spectrum[-1], 4.5 - 4 * half)


def test_a_negative_eigenvalue_gives_a_column_of_zeros(target):
    with pytest.warns(UserWarning, match="Only 1 of the n_components=3"):
        fit = xc.mds(target.asarray([[0, 1, 5], [1, 0, 1], [5, 1, 0.0]]), 3, metric="precomputed")
    target.assert_close(fit.eigenvalues, [12.5, 0, -3.5])
    target.assert_close(fit.points, [[2.5, 0, 0], [0, 0, 0], [-2.5, 0, 0]])


def test_more_dimensions_than_columns(target):
    with pytest.warns(UserWarning, match="Only 1"):
        fit = xc.mds(target.asarray([[0.0], [1], [5]]), 2)
    target.assert_close(fit.points, [[-2, 0], [-1, 0], [3, 0]])
    target.assert_close(fit.eigenvalues, [14, 0])
