"""Public calls under jit, vmap and grad."""

import functools
import logging
import re

import numpy as np
import pytest

import xpcluster as xc
from support.oracles import blobs
from support.paths import ROOT
from support.processes import run_python

pytestmark = pytest.mark.slow

jax = pytest.importorskip("jax")
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads

MANUAL = ROOT / "docs" / "jax.md"
LABELS = np.arange(14, dtype=np.int32) % 3
METHODS = ["single", "complete", "average", "weighted", "ward", "ward.D", "centroid", "median", "flexible"]


def pca_parts(x, n_components=2, **options):
    fit = xc.pca(x, n_components, **options)
    return (
        fit.scores,
        fit.components,
        fit.explained_variance,
        fit.explained_variance_ratio,
        fit.transform(x[:3] + 1),
    )


def mds_parts(x, **options):
    fit = xc.mds(x, **options)
    return fit.points, fit.eigenvalues


CALLS = {
    "scale": xc.scale,
    "pairwise_distances": lambda x: xc.pairwise_distances(x, x[:5] ** 2),
    "pdist": lambda x: xc.pdist(x, metric="cosine"),
    "kmeans": lambda x: xc.kmeans(x, 3, n_init=2, tol=0),
    "kmedoids": lambda x: xc.kmedoids(x, 3, n_init=2),
    "linkage": xc.linkage,
    "diana": xc.diana,
    "Tree.cut": lambda x: xc.linkage(x).cut([2, 5]),
    "Tree.cophenetic": lambda x: xc.linkage(x).cophenetic(),
    "pca": pca_parts,
    "mds": lambda x: mds_parts(x, metric="manhattan"),
    "smacof": lambda x: xc.smacof(x, max_iter=8, tol=0),
    "silhouette": lambda x: xc.silhouette(x, jnp.asarray(LABELS) * 5),
}
EAGER_ONLY = {
    "middle_out": lambda x: xc.middle_out(x, 2),
    "gap_statistic": lambda x: xc.gap_statistic(x, 2),
    "cluster": lambda x: xc.cluster(x, 2),
}


@pytest.fixture
def x(rng):
    with jax.enable_x64(True):
        yield jnp.asarray(blobs(rng, 14, 3, n_groups=3))


def assert_same(actual, expected, rtol=1e-9):
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    assert len(actual) == len(expected) > 0
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=rtol, atol=rtol, equal_nan=False)


def floats_of(call):
    def flat(*arguments):
        leaves = map(jnp.asarray, jax.tree.leaves(call(*arguments)))
        return jnp.concat([leaf.ravel() for leaf in leaves if jnp.issubdtype(leaf.dtype, jnp.floating)])

    return flat


def assert_gradients(call, *arguments, order=1):
    check_grads(jax.jit(floats_of(call)), arguments, order, eps=1e-6, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", CALLS)
def test_jit_of_vmap_equals_plain_calls_and_spoils_only_bad_input(x, name):
    call, batch = CALLS[name], jnp.stack([x, x[::-1] ** 2, x.at[3, 1].set(jnp.nan), x.at[0, 0].set(jnp.inf)])
    traced = jax.jit(jax.vmap(call)).trace(batch)
    assert "callback" not in str(traced.jaxpr)
    results = traced.lower().compile()(batch)
    for i in (0, 1):
        assert_same(jax.tree.map(lambda leaf, i=i: leaf[i], results), call(batch[i]))
    for leaf in jax.tree.leaves(results):
        spoiled = np.asarray(leaf[2:])
        assert np.all(
            np.isnan(spoiled)
            if spoiled.dtype.kind == "f"
            else spoiled == (-1 if spoiled.dtype.kind == "i" else False)
        )


@pytest.mark.parametrize("name", ["kmeans", "kmedoids", "Tree.cophenetic", "pca", "smacof", "silhouette"])
def test_values_and_gradients_with_x64_off(x, name):
    objective = jax.jit(jax.value_and_grad(lambda x: jnp.sum(jnp.sin(floats_of(CALLS[name])(x) / 50))))
    expected, rounded = objective(x), np.asarray(x, np.float32)
    with jax.enable_x64(False):
        found = objective(jnp.asarray(rounded))
    assert found[1].dtype == np.float32
    assert_same(found, expected, rtol=2e-3)


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"Tree.cut"}))
def test_gradients_match_differences_and_stay_finite_at_repeated_rows(x, name):
    function = jax.jit(floats_of(CALLS[name]))
    check_grads(function, (x,), 1, eps=1e-6, atol=1e-4, rtol=1e-4)
    values, pull_back = jax.vjp(function, jnp.tile(x[:7], (2, 1)))
    assert np.isfinite(pull_back(jnp.ones_like(values))[0]).all()


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"ward"}))
def test_every_linkage_under_jit_and_grad(x, method):
    tree = functools.partial(xc.linkage, method=method)
    heights = jax.jit(lambda x: tree(x).heights)
    check_grads(heights, (x,), 1, eps=1e-6, atol=1e-4, rtol=1e-4)
    assert_same(heights(x), tree(np.asarray(x)).heights)


OPTIONS = {
    "minkowski and its zero diagonal": lambda x: xc.pairwise_distances(x, metric="minkowski", p=1.5),
    "canberra, chebyshev, correlation": lambda x: [
        xc.pdist(x, metric=m) for m in ("canberra", "chebyshev", "correlation")
    ],
    "weighted spherical k-means": lambda x: xc.kmeans(
        x, 3, metric="cosine", sample_weight=x[:, 0] ** 2, n_init=1, tol=0
    ),
    "cosine average": lambda x: xc.linkage(x, "average", metric="cosine"),
    "precomputed": lambda x: [call(xc.pdist(x), metric="precomputed") for call in (xc.linkage, xc.diana)],
    "wide whitened PCA": lambda x: pca_parts(x.T[:, :9], scale=True, whiten=True, n_components=1),
    "Euclidean MDS": mds_parts,
    "weighted stress": lambda x: xc.smacof(x, weights=jnp.exp(-xc.pdist(x) / 9), max_iter=3, tol=0),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_gradients_of_other_options(x, name):
    assert_gradients(OPTIONS[name], x)


def test_second_derivatives(x):
    assert_gradients(lambda x: (xc.pdist(x), xc.pca(x, 1).scores), x, order=2)


def test_gradients_where_discarded_eigenvalues_tie(x):
    cross = jnp.concat([jnp.diag(jnp.array([3.0, 1, 1, 1])), -jnp.diag(jnp.array([3.0, 1, 1, 1]))])
    assert_gradients(
        lambda x: (xc.pca(x, 1).scores, xc.mds(xc.pdist(x), 1, metric="precomputed").points ** 2), cross
    )


def test_seeds(x):
    def centers(x, seed):
        return xc.kmeans(x, 6, n_init=1, max_iter=1, seed=seed).centers

    assert_same(jax.jit(centers, static_argnums=1)(x, 3), centers(np.asarray(x), 3))
    keys = jax.random.split(jax.random.key(0), 4)
    by_key = jax.jit(jax.vmap(centers, (None, 0)))(x, keys)
    assert_same(by_key[2], centers(x, keys[2]))
    assert_same(by_key[2], centers(x, jax.random.key_data(keys[2])))
    assert not np.allclose(by_key[0], by_key[1])


def test_results_cross_the_boundary_of_jit(x):
    tree = xc.linkage(x, names=list("abcdefghijklmn"))
    assert_same(jax.jit(lambda height: tree.cut(height=height))(2.0), tree.cut(height=2.0))
    assert jax.jit(lambda tree: tree)(tree).names == tree.names
    assert np.all(jax.jit(lambda height: tree.cut(height=height))(jnp.nan) == -1)
    assert "heights: (2, 13)" in repr(jax.vmap(xc.linkage)(jnp.stack([x, x])))
    spoiled = jax.jit(xc.linkage)(x.at[0, 0].set(jnp.nan))
    assert np.all(jax.jit(lambda tree: tree.cut(2))(spoiled) == -1)
    with pytest.raises(ValueError, match="bad input"):
        spoiled.cut(2)


@pytest.mark.parametrize(
    "name", ["kmeans", "kmedoids", "Tree.cophenetic", "diana", "pca", "smacof", "silhouette"]
)
def test_programs_do_not_grow_with_the_rows(name, monkeypatch):
    monkeypatch.setattr("xpcluster_jax.backend.JaxBackend.free_memory", lambda self: None)  # Nothing is run.
    call = (lambda x: xc.silhouette(x, x[:, 0] > 0)) if name == "silhouette" else CALLS[name]
    with xc.memory_budget(2**18):
        small, large = (
            str(jax.make_jaxpr(call)(jax.ShapeDtypeStruct((n, 8), "float32"))).count("\n")
            for n in (20001, 40001)
        )
    assert large <= 1.1 * small


def test_a_second_call_of_one_shape_compiles_nothing(x, caplog):
    def run_all(x, seed):
        return [call(x) for call in CALLS.values()], xc.kmeans(x, 3, n_init=2, seed=seed, max_iter=9 + seed)

    other = x + 1
    run_all(x, 0)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        run_all(other, 1)
    assert not caplog.records


@pytest.mark.parametrize("name", EAGER_ONLY)
def test_calls_whose_shapes_depend_on_values_say_so(x, name):
    with pytest.raises(TypeError, match=f"{name} cannot run under jit"):
        jax.jit(EAGER_ONLY[name])(x)


def test_row_sharded_input_is_never_gathered():
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    assert "sharded checks passed" in run_python("import support.sharded_checks", **devices)


def test_the_manuals_table_lists_what_is_tested_here():
    rows = re.findall(
        r"^\| `([\w.]+)` \| (yes|no) \| (yes|no) \| (.+) \|$", MANUAL.read_text(encoding="utf-8"), re.M
    )
    table = {name: (jit == "yes", vmap == "yes", not grad.startswith("no")) for name, jit, vmap, grad in rows}
    assert table == {name: (True, True, name != "Tree.cut") for name in CALLS} | dict.fromkeys(
        EAGER_ONLY, (False,) * 3
    )
