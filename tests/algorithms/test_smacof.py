import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.manifold import smacof

import xpcluster as xc
from support.oracles import blobs


def test_iterations_are_scikit_learns(target, rng, small_budget):
    x, start = target.round(blobs(rng, 530, 5)), target.round(rng.normal(size=(530, 2)))
    distances = pdist(x, "cityblock")
    points, stress = smacof(squareform(distances), init=start, max_iter=6, eps=0, normalized_stress=False)
    fit = xc.smacof(target.asarray(x), metric="manhattan", init=start, max_iter=6, tol=0)
    target.assert_close(fit.points, points, rtol=100 * target.rtol)
    target.assert_close(fit.stress, stress)
    target.assert_close(fit.relative_stress, np.sqrt(stress / (distances**2).sum()))
    assert (fit.n_iter, fit.converged) == (6, False)


@pytest.mark.parametrize("init", ["classical", "random"])
def test_a_weighted_fit_is_stationary_and_ignores_pairs_of_weight_zero(target, rng, init):
    distances = target.round(pdist(blobs(rng, 25, 4)))
    weights = target.round(rng.random(300) * (rng.random(300) < 0.8) * 5)
    options = {"metric": "precomputed", "init": init, "tol": 0, "max_iter": 1500}
    fit = xc.smacof(target.asarray(distances), weights=weights, **options)
    points = target.host(fit.points).astype(float)
    target.assert_close(fit.stress, weights @ (distances - pdist(points)) ** 2)
    gradient = (
        squareform(weights * (1 - distances / pdist(points)))[..., None] * (points[:, None] - points)
    ).sum(axis=1)
    assert np.abs(gradient).max() < 1e-2
    if init == "classical":
        other = xc.smacof(
            target.asarray(np.where(weights > 0, distances, 3.0)), weights=squareform(weights), **options
        )
        target.assert_close(other.points, points, rtol=1e-3)


def test_the_default_fit_improves_on_its_classical_start(rng):
    x = blobs(rng, 80, 6)
    fit = xc.smacof(x)
    assert fit.converged
    assert fit.stress < 0.8 * ((pdist(x) - pdist(xc.mds(x).points)) ** 2).sum()
    assert fit.stress < 1.01 * xc.smacof(x, tol=0).stress


@pytest.mark.parametrize("size", [1, 1e-8])
def test_coincident_points_are_fitted_at_any_scale(target, rng, size):
    distances = target.round(pdist(np.repeat(rng.normal(size=(20, 2)), 2, 0)) * size)
    fit = xc.smacof(target.asarray(distances), metric="precomputed")
    actual = ((distances - pdist(target.host(fit.points).astype(float))) ** 2).sum()
    assert np.sqrt(actual / (distances**2).sum()) < 1e-6
    assert float(fit.relative_stress) < 1e-6
    assert float(fit.stress) == pytest.approx(actual, abs=1e-12 * (distances**2).sum())
