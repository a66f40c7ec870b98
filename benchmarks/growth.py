"""Print how time and peak memory grow from one size to ten times that size, on NumPy."""

import sys
import time
import tracemalloc

import numpy as np

import xpcluster as xc
from inputs import mixture


def rows(n_columns):
    return lambda n: mixture(n, n_columns)


def tree(method, **options):
    return lambda x: xc.linkage(x, method, **options)


HARD = {
    "chain": (lambda n: 1.01 ** np.arange(float(n))[:, None], {}),
    "hub": (
        lambda n: xc.pdist(np.r_[np.zeros((1, n)), np.diag(1 + np.arange(n) / n)]),
        {"metric": "precomputed"},
    ),
    "simplex": (lambda n: np.full(n * (n - 1) // 2, 2**0.5), {"metric": "precomputed"}),
    "repeats": (lambda n: np.repeat(np.random.default_rng(0).normal(size=(3, 4)), n // 3, 0), {}),
    "grid": (lambda n: np.indices((round(n**0.5),) * 2).reshape(2, -1).T * 1.0, {}),
}
JOBS = {
    "scale, d = 128": (100_000, rows(128), xc.scale),
    "k-means, k = 256, 20 iterations, d = 128": (
        100_000,
        rows(128),
        lambda x: xc.kmeans(x, 256, max_iter=20, tol=0),
    ),
    "PCA, 10 components, d = 128": (100_000, rows(128), lambda x: xc.pca(x, 10)),
    "middle_out, d = 128": (100_000, rows(128), lambda x: xc.middle_out(x, 10)),
    "Ward, d = 128": (5000, rows(128), tree("ward")),
    "single, d = 128": (5000, rows(128), tree("single")),
    "average on cosine, d = 128": (5000, rows(128), tree("average", metric="cosine")),
    "silhouette, d = 128": (5000, rows(128), lambda x: xc.silhouette(x, np.arange(len(x)) % 20)),
    "complete, d = 128": (2000, rows(128), tree("complete")),
    "centroid, d = 128": (2000, rows(128), tree("centroid")),
    "k-medoids, k = 20, d = 128": (2000, rows(128), lambda x: xc.kmedoids(x, 20, init="random", n_init=1)),
    "DIANA, d = 16": (1000, rows(16), xc.diana),
    "MDS on Manhattan, d = 16": (1000, rows(16), lambda x: xc.mds(x, metric="manhattan")),
    "SMACOF, 20 iterations, d = 16": (1000, rows(16), lambda x: xc.smacof(x, max_iter=20, tol=0)),
} | {
    f"{name}, {method}": (300, make, tree(method, **options))
    for name, (make, options) in HARD.items()
    for method in ("single", "complete", "average", "ward", "centroid")
}


def measure(call, x):
    """Seconds, and the peak of memory allocated by the call in MB, each from a warm call of its own."""
    call(x[:20_000] if x.ndim == 2 else x)
    start = time.perf_counter()
    call(x)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    call(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


if __name__ == "__main__":
    print(
        "| Job | n | Time at n, 10 n | Growth | Peak MB at n, 10 n | Input MB at 10 n |\n"
        + "| --- " * 6
        + "|"
    )
    for name, (n, make, call) in JOBS.items():
        if all(word in name for word in sys.argv[1:]):
            (time_1, peak_1), (time_10, peak_10) = (
                measure(call, make(n)),
                measure(call, large := make(10 * n)),
            )
            times, peaks = f"{time_1:.3g} s, {time_10:.3g} s", f"{peak_1:,.1f}, {peak_10:,.1f}"
            print(
                f"| {name} | {n:,} | {times} | {time_10 / time_1:.0f}x | {peaks} |",
                f"{large.nbytes / 1e6:,.1f} |",
                flush=True,
            )
