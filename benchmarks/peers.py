"""The specialists to beat, and what it means to agree with them."""

import importlib.util
import shutil
import subprocess
from typing import NamedTuple

import fastcluster
import numpy as np
import pytest
import quitefastmst
from sklearn.cluster import KMeans

import xpcluster as xc


def host(values):
    return xc.asarray(values, "numpy")


def close(rtol, scale=0.0):
    """Agreement of two arrays to `rtol`, plus `scale` times the largest expected value."""

    def agree(ours, theirs):
        ours, theirs = host(ours), np.asarray(theirs)
        step = max(len(theirs) // 2000, 1)
        np.testing.assert_allclose(ours[::step], theirs[::step], rtol=rtol, atol=scale * np.abs(theirs).max())

    return agree


def lloyd_peers(x, start, n_iter):
    options = {"n_clusters": len(start), "init": start, "n_init": 1, "max_iter": n_iter, "tol": 0}
    peers = {"scikit-learn": lambda: KMeans(**options).fit(x)}
    if importlib.util.find_spec("sklearnex"):
        intelex = importlib.import_module("sklearnex.cluster")
        peers["intelex"] = lambda: intelex.KMeans(**options).fit(x)
    if importlib.util.find_spec("faiss") and x.dtype == np.float32:
        faiss = importlib.import_module("faiss")
        model = faiss.Kmeans(
            x.shape[1], len(start), niter=n_iter, max_points_per_centroid=len(x), min_points_per_centroid=1
        )
        peers["faiss"] = lambda: model.train(x, init_centroids=start)
    return peers


def linkage_peers(x, method, metric="euclidean"):
    """Each gives the merge heights. The O(n d) routes run only where they can win, at low d."""
    peers = {}
    if method == "single" and metric == "euclidean":
        peers["quitefastmst"] = lambda: quitefastmst.mst_euclid(x)[0]
    if method in ("single", "ward", "centroid", "median") and metric == "euclidean" and x.shape[1] <= 32:
        peers["fastcluster vector"] = lambda: fastcluster.linkage_vector(x, method)[:, 2]
    if len(x) <= 25_000:
        peers["fastcluster"] = lambda: fastcluster.linkage(x, method, metric)[:, 2]
    return peers


def same_heights(tree, heights):
    single = host(tree.heights).dtype == np.float32
    ours, theirs = np.sort(host(tree.heights)), np.sort(heights)
    # In float32 a close call may fall the other way, and so change the merges above it.
    off = np.abs(ours - theirs) > (1e-2 if single else 1e-9) * theirs + 1e-7 * theirs[-1] * single + 1e-14
    assert off.mean() <= (0.02 if single else 0)


class FromR(NamedTuple):
    values: np.ndarray
    own_seconds: float


def in_r(x, call, values):
    """A peer that times `call` inside R, on the matrix x, and gives back `values` of its result `fit`."""
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed; Debian has r-base-core and r-cran-cluster")
    script = f"""library(cluster); x <- as.matrix(read.table("stdin")); set.seed(1)
        seconds <- system.time(fit <- suppressWarnings({call}))[["elapsed"]]
        cat(format(c(seconds, {values}), digits = 17))"""
    table = "\n".join(" ".join(map(repr, row)) for row in x.tolist())

    def run():
        done = subprocess.run(
            ["Rscript", "-e", script], input=table, capture_output=True, text=True, check=True
        )
        numbers = np.array(done.stdout.split(), float)
        return FromR(numbers[1:], numbers[0])

    return run
