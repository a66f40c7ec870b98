"""Run by test_jax_transforms.py in a process that has four CPU devices."""

import re

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import xpcluster as xc
from support.oracles import blobs

jax.config.update("jax_enable_x64", True)
N_ROWS, N_COLUMNS = 12000, 23
x = blobs(np.random.default_rng(0), N_ROWS, N_COLUMNS) + 1e6


def fit(x):
    means, axes = xc.kmeans(x, 6, n_init=1), xc.pca(x, 2, scale=True)
    return means.labels, axes.scores, means.predict(x), means.centers, axes.sdev


expected = fit(x)
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(kind,))
    sharded = jax.device_put(x, NamedSharding(mesh, PartitionSpec("rows")))
    program = jax.jit(fit).lower(sharded).compile()
    for found in (fit(sharded), program(sharded)):
        for actual, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-9)
        assert all(part.addressable_shards[0].data.shape[0] == N_ROWS // 4 for part in found[:3])
    # No array on any one device has as many numbers as the data.
    shapes = {
        tuple(map(int, shape.split(","))) for shape in re.findall(r"f64\[([\d,]+)\]", program.as_text())
    }
    assert not [shape for shape in shapes if N_ROWS in shape and N_COLUMNS in shape]
    with jax.set_mesh(mesh):
        gradient = jax.grad(lambda x: xc.kmeans(x, 6, n_init=1).inertia)(sharded)
    np.testing.assert_allclose(gradient, 2 * (x - expected[3][expected[0]]), atol=1e-7)
elsewhere = jax.device_put(x[:300], jax.devices()[1])
for metric in ("euclidean", "cosine"):
    tree = xc.middle_out(elsewhere, 1, metric=metric)
    assert all(part.devices() == elsewhere.devices() for part in jax.tree.leaves(tree))
print("sharded checks passed")
