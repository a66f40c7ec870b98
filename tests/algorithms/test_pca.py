import numpy as np
import pytest
from sklearn.decomposition import PCA

import xpcluster as xc
from support.oracles import aligned

SOLVERS = ["auto", "svd", "covariance", "gram", "krylov"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_gives_scikit_learns_answer(target, rng, small_budget, solver):
    x = target.round(
        rng.normal(size=(260, 120)) * 0.85 ** np.arange(120) @ np.linalg.qr(rng.normal(size=(120, 120)))[0]
        + 7
    )
    fit, expected = xc.pca(target.asarray(x), 3, solver=solver), PCA(3, svd_solver="full").fit(x)
    axes = aligned(target.host(fit.components).T, expected.components_.T)
    target.assert_close(fit.components, axes.T, scale=target.rtol)
    target.assert_close(fit.scores, (x - x.mean(axis=0)) @ axes, scale=target.rtol)
    target.assert_close(fit.explained_variance, expected.explained_variance_)
    target.assert_close(fit.explained_variance_ratio, expected.explained_variance_ratio_)
    target.assert_close(fit.center, expected.mean_)
    target.assert_close(fit.scale, np.ones(120))


@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
@pytest.mark.parametrize("options", [{"scale": True, "whiten": True}, {"center": False}])
def test_all_components_give_the_rows_back(target, rng, shape, options):
    x = target.round(rng.normal(size=shape) * rng.lognormal(size=shape[1]) + 3)
    fit = xc.pca(target.asarray(x), **options)
    standard = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1) if "scale" in options else x
    target.assert_close(fit.sdev, np.linalg.svd(standard)[1] / np.sqrt(len(x) - 1))
    target.assert_close(fit.inverse_transform(fit.scores), x)


def test_shifted_data_keeps_its_variances(target, rng):
    x = rng.normal(size=(5000, 3)) * [3, 2, 1] + (1e4 if target.single else 1.7e9)
    target.assert_close(xc.pca(target.asarray(x)).explained_variance, [9.1997, 3.8648, 1.0065], rtol=1e-4)


@pytest.mark.dtype("float32")
def test_long_sums_do_not_drift(target, rng):
    x = target.round(rng.normal(size=(4_000_000, 2)) + 100)
    fit = xc.pca(target.asarray(x))
    target.assert_close(fit.center, x.mean(axis=0), rtol=1e-7)
    target.assert_close(fit.explained_variance, np.linalg.eigvalsh(np.cov(x.T))[::-1])


@pytest.mark.dtype("float64")
@pytest.mark.parametrize("solver", ["auto", "covariance", "krylov"])
def test_ill_conditioned_data_keeps_its_smallest_variances(target, rng, solver):
    x = rng.normal(size=(2000, 4)) * [1, 1e-3, 1e-6, 1e-9] @ np.linalg.qr(rng.normal(size=(4, 4)))[0]
    fit = xc.pca(target.asarray(x), whiten=True, solver=solver)
    target.assert_close(fit.explained_variance, [1.009, 9.534e-7, 1.028e-12, 1.027e-18], rtol=1e-3, scale=0)
    np.testing.assert_allclose(np.cov(target.host(fit.scores).T), np.eye(4), atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_a_flat_spectrum_is_resolved(target, rng, solver):
    x = target.asarray(rng.normal(size=(1000, 600)))
    fit = xc.pca(x, 5, solver=solver)
    target.assert_close(fit.explained_variance, [3.1681, 3.0641, 3.0437, 3.0218, 3.0003], rtol=1e-4)
    target.assert_close(fit.transform(x), target.host(fit.scores))


@pytest.mark.parametrize("value", [1, 0.1])
@pytest.mark.parametrize("solver", ["svd", "covariance", "gram"])
def test_constant_data_has_no_variance(target, value, solver):
    fit = xc.pca(target.asarray(np.full((50, 3), float(value))), whiten=True, solver=solver)
    for part in (fit.explained_variance, fit.explained_variance_ratio, fit.scores):
        assert not target.host(part).any()


@pytest.mark.parametrize("solver", SOLVERS)
def test_signs_do_not_depend_on_rounding(target, rng, solver):
    x = rng.normal(size=(400, 1)) * [1, -1]
    for _ in range(5):
        fit = xc.pca(target.asarray(rng.permutation(x)), 1, solver=solver)
        target.assert_close(fit.components, [[0.5**0.5, -(0.5**0.5)]])


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_units_do_not_matter(target, rng, size):
    x, size = rng.normal(size=(50, 3)), size if target.single else size**8
    fit = xc.pca(target.asarray(x * size), solver="covariance")
    target.assert_close(fit.sdev, np.sqrt(PCA().fit(x).explained_variance_) * size)
    target.assert_close(fit.explained_variance_ratio, PCA().fit(x).explained_variance_ratio_)


@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}])
def test_diagnostics_follow_their_definitions(target, rng, options):
    x = target.round(np.c_[rng.normal(size=(40, 5)) * [5, 4, 3, 2, 1] + 9, np.ones(40)])
    fit = xc.pca(target.asarray(x), 2, **options)
    z = (x - x.mean(axis=0)) / (np.r_[x.std(axis=0)[:5], 1] if options else 1)
    axes = aligned(target.host(fit.components).T, np.linalg.svd(z)[2][:2].T)
    coord = z @ axes
    target.assert_close(fit.individuals.coord, coord, scale=target.rtol)
    target.assert_close(fit.individuals.cos2, coord**2 / (z**2).sum(axis=1, keepdims=True), scale=target.rtol)
    target.assert_close(fit.individuals.contrib, 100 * coord**2 / (coord**2).sum(axis=0), scale=target.rtol)
    target.assert_close(fit.variables.coord, axes * coord.std(axis=0), scale=target.rtol)
    target.assert_close(
        fit.variables.cor, np.r_[np.corrcoef(z[:, :5].T, coord.T)[:5, 5:], [[0, 0]]], scale=target.rtol
    )
    target.assert_close(fit.summary().cumulative, np.cumsum(coord.var(axis=0)) / z.var(axis=0).sum())
    assert "Cumulative Proportion" in str(fit.summary())
    assert "PC2" in str(fit.variables)
