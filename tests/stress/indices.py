"""Answers past 2^31 pairs and 2^31 elements. Each part takes 9 GB, and needs 12 GB to be free.

python tests/stress/indices.py [pairs] [square] [trees] [rows]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import xpcluster as xc
from xpcluster._data.given_distances import CondensedDistances
from xpcluster._runtime.dispatch import backend_for

rng = np.random.default_rng(0)


def line(n_rows):
    """Points on a line. The last ten, whose entries lie past 2^31, are a group of their own."""
    x = rng.random((n_rows, 1), np.float32)
    x[-10:] += 1000
    return x, (np.arange(n_rows) >= n_rows - 10).astype(int)


def pairs():
    n_rows = 66_000
    x, groups = line(n_rows)
    vector, rows = xc.pdist(x), np.array([0, 60_000, n_rows - 1])
    assert len(vector) > 2**31
    assert_allclose(vector[-45:], xc.pdist(x[-10:]))
    assert_allclose(CondensedDistances(vector).to_rows(backend_for(x), rows), cdist(x, x[rows]), rtol=1e-6)
    yield "pdist, and look-ups in it"
    del vector
    tree = xc.linkage(x, "single")
    assert_array_equal(tree.cut(2), groups)
    assert_allclose(tree.cophenetic()[-45:], xc.linkage(x[-10:], "single").cophenetic())
    yield "cophenetic"
    assert_allclose(xc.silhouette(x, groups), 1, atol=1e-3)
    yield "silhouette"


def square():
    x, groups = line(46_500)
    matrix = xc.pairwise_distances(x)
    assert_allclose(matrix[-20:], cdist(x[-20:], x), rtol=1e-6)
    assert_array_equal(matrix[:, -20:], matrix[-20:].T)
    yield "pairwise_distances"
    assert_allclose(xc.silhouette(matrix, groups, metric="precomputed"), xc.silhouette(x, groups), rtol=1e-5)
    yield "silhouette, precomputed"
    assert_array_equal(xc.kmedoids(matrix, 2, metric="precomputed").labels, groups)
    yield "kmedoids, precomputed"
    backend = backend_for(x).for_work(np.inf)
    assert backend.stress_pulls(matrix, None, x)[1].max() < 1e-3
    totals, farthest = backend.group_extents(matrix, groups * (len(x) - 10))
    assert_allclose(totals[-10:], cdist(x[-10:], x[-10:]).sum(axis=1), rtol=1e-6)
    assert groups[farthest[-10:]].all()
    yield "the kernels of smacof and diana"
    del matrix
    points = xc.mds(x, 1, metric="manhattan").points
    assert_allclose(abs(points), abs(x - x.mean(dtype=float)), atol=1e-2)
    yield "mds"


def trees():
    x, groups = line(46_500)
    on_matrix, on_means = xc.linkage(x, metric="manhattan"), xc.linkage(x)
    assert_array_equal(on_matrix.cut([2, 5]), on_means.cut([2, 5]))
    assert_allclose(on_matrix.heights[-100:], on_means.heights[-100:], rtol=1e-2)
    yield "linkage, rounds"
    assert_array_equal(xc.linkage(x, "centroid").cut(2), groups)
    yield "linkage, steps"


def rows():
    shape, tail = (2**22 + 10, 512), 5 + rng.random((10, 512), np.float32)
    groups = np.arange(shape[0]) >= 2**22
    with tempfile.TemporaryDirectory() as folder:
        # Zeros that are never written take no memory, and no room on disk.
        on_disk = np.lib.format.open_memmap(Path(folder, "x.npy"), "w+", np.float32, shape)
        for name, x in (("in memory", np.zeros(shape, np.float32)), ("streamed", on_disk)):
            x[-10:] = tail
            fit = xc.kmeans(x, 2)
            assert_array_equal(fit.labels == fit.labels[-1], groups)
            assert_allclose(fit.centers[fit.labels[-1]], tail.mean(axis=0), rtol=1e-5)
            assert_array_equal(fit.predict(x), fit.labels)
            yield f"kmeans and predict, {name}"
            axis = xc.pca(x, 1, solver="krylov")
            assert_allclose(axis.scores[-10:], (tail - axis.center) @ axis.components.T, rtol=1e-4)
            assert_allclose(axis.center, tail.sum(axis=0) / shape[0], rtol=1e-3)
            yield f"pca, {name}"
            if x is not on_disk:
                assert_allclose(xc.scale(x, scale=False)[-10:], tail - axis.center, rtol=1e-5)
                assert_allclose(xc.pairwise_distances(x, tail)[-10:], cdist(tail, tail), rtol=1e-5)
                yield "scale and pairwise_distances"


if __name__ == "__main__":
    for part in (pairs, square, trees, rows):
        for checked in part() if part.__name__ in sys.argv or len(sys.argv) == 1 else ():
            print("right:", checked, flush=True)
