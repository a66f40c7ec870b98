"""Jitted calls beside the JAX specialist, and beside SciPy."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

import xpcluster as xc
from inputs import mixture
from peers import same_heights

jax = pytest.importorskip("jax")


@pytest.fixture
def race(make_race):
    return make_race("jax")


@pytest.mark.parametrize(
    ("shape", "k"),
    [((1, 50_000, 64), 64), ((256, 500, 16), 8)],
    ids=["50k x 64, k=64", "vmap 256 of 500 x 16, k=8"],
)
def test_jitted_kmeans(race, shape, k):
    k_means = pytest.importorskip("ott.tools.k_means").k_means
    x = race.put(mixture(shape[0] * shape[1], shape[2]).reshape(shape))
    keys = jax.random.split(jax.random.key(0), shape[0])

    def batched(inertia):
        call = jax.jit(jax.vmap(inertia) if shape[0] > 1 else lambda x, keys: inertia(x[0], keys[0]))
        call(x, keys).block_until_ready()  # A peer's slow first call would otherwise be its only one.
        return lambda: float(call(x, keys).mean())

    def agree(ours, theirs):
        assert ours <= theirs * 1.005

    ours = batched(lambda x, key: xc.kmeans(x, k, n_init=1, max_iter=50, tol=0, seed=key).inertia)
    ott = batched(lambda x, key: k_means(x, k, n_init=1, max_iterations=50, tol=0, rng=key).error)
    race.run(ours, {"ott-jax": ott}, agree=agree, target=2, has_target=("jax",))


@pytest.mark.parametrize("method", ["ward", "average", "single", "centroid"])
@pytest.mark.parametrize("n_rows", [200, 2000])
def test_jitted_linkage(race, method, n_rows):
    x = mixture(n_rows, 32, "float64")
    data, call = race.put(x), jax.jit(xc.linkage, static_argnums=1)
    race.run(
        lambda: call(data, method),
        {"SciPy": lambda: np.array(hierarchy.linkage(x, method)[:, 2])},
        agree=same_heights,
    )
