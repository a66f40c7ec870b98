"""Large JAX jobs on the CPU take the numba kernels. ``--libraries=jax-numba`` sends every test there."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import xpcluster as xc
from support.calls import CALLS, arrays, assert_same, table
from support.oracles import blobs
from support.targets import Target

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX runs on an accelerator here")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_are_jax_arrays_of_the_usual_types(rng, dtype):
    with Target("jax-numba", np.dtype(dtype)).active() as target:
        x = target.round(blobs(rng, 300, 20))
        given = target.asarray(x)
        tree, fit = xc.linkage(given, "average"), xc.kmeans(given, 4, init=x[:4], tol=0)
        target.assert_close(tree.heights, hierarchy.linkage(x, "average")[:, 2])
        target.assert_equal(fit.labels, KMeans(4, init=x[:4], tol=0).fit(x).labels_)
        assert tree.merges.dtype == fit.labels.dtype == jax.numpy.arange(1).dtype
        assert np.array_equal(given, x)


def in_jax_types(parts):
    """Without x64, JAX has no 64-bit types."""
    return [part.astype(jax.dtypes.canonicalize_dtype(part.dtype)) for part in parts]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CALLS)
def test_every_call_reaches_the_kernels_and_gives_numpys_answers(monkeypatch, name, dtype):
    from xpcluster_numpy.compiled import NumbaBackend

    x, entered, scope = table(120).astype(dtype), [], NumbaBackend.scope
    with Target("numpy", x.dtype).active():
        expected = arrays(CALLS[name](x))
    monkeypatch.setattr(NumbaBackend, "scope", lambda self: (entered.append(1), scope(self))[1])
    with Target("jax-numba", x.dtype).active() as target:
        found = arrays(CALLS[name](target.asarray(x)))
        assert_same(in_jax_types(found), in_jax_types(expected))
    assert entered


def test_only_known_values_take_the_kernels(rng, monkeypatch):
    from xpcluster_numpy.compiled import NumbaBackend

    x, calls, kernel = np.float32(rng.normal(size=(400, 20))), [], NumbaBackend.distance_block
    monkeypatch.setattr(NumbaBackend, "distance_block", lambda *given: (calls.append(1), kernel(*given))[1])
    loose, placed = jax.numpy.asarray(x), jax.device_put(x, jax.devices()[0])
    np.testing.assert_allclose(jax.jit(xc.pairwise_distances)(loose), cdist(x, x), rtol=1e-5)
    assert not calls
    for given in (loose, placed):
        matrix = xc.pairwise_distances(given)
        np.testing.assert_allclose(matrix, cdist(x, x), rtol=1e-5)
        assert matrix.committed == given.committed
    assert len(calls) == 2
    slope = jax.grad(lambda rows: xc.pairwise_distances(rows)[0, 1])(loose)
    np.testing.assert_allclose(slope[0], (x[0] - x[1]) / np.linalg.norm(x[0] - x[1]), rtol=1e-4)
