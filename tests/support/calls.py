"""Every public call on one table, and all that can be read from a result, for comparing runs."""

import numpy as np

import xpcluster as xc


def _groups(x):
    return np.arange(x.shape[0]) % 3


CALLS = {
    "scale": xc.scale,
    "pairwise_distances": xc.pairwise_distances,
    "pdist": xc.pdist,
    "kmeans": lambda x: xc.kmeans(x, 4, n_init=2),
    "kmedoids": lambda x: xc.kmedoids(x, 3, n_init=1),
    "ward": xc.linkage,
    "single": lambda x: xc.linkage(x, "single"),
    "centroid": lambda x: xc.linkage(x, "centroid"),
    "diana": xc.diana,
    "middle_out": lambda x: xc.middle_out(x, 3, leaf_size=x.shape[0] // 4),
    "pca": lambda x: xc.pca(x, 2, scale=True, whiten=True),
    "mds": lambda x: xc.mds(x, metric="manhattan"),
    "smacof": lambda x: xc.smacof(x, max_iter=3),
    "silhouette": lambda x: xc.silhouette(x, _groups(x)),
    "gap_statistic": lambda x: xc.gap_statistic(x, 3, n_refs=2),
    "cluster": lambda x: xc.cluster(x, 3),
    "compare": lambda x: xc.compare(xc.kmeans(x, 4, n_init=2).labels, _groups(x)),
}


def table(n_rows, n_columns=8, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_columns)) + 4 * rng.normal(size=(5, n_columns))[np.arange(n_rows) % 5]


def arrays(fit):
    """The arrays that a result holds, on the host."""
    if hasattr(fit, "shape"):
        return [np.asarray(fit)]
    parts = fit if isinstance(fit, tuple) else getattr(fit, "__dict__", {}).values()
    return [array for part in parts for array in arrays(part)]


def run(name, x):
    return arrays(CALLS[name](x))


def readings(fit, x):
    """Every public attribute of a result, lazy ones too, and what its methods give."""
    found = [getattr(fit, name) for name in dir(fit) if not name.startswith("_")]
    found = [value for value in found if not callable(value)]
    found += [getattr(fit, method)(x) for method in ("predict", "transform") if hasattr(fit, method)]
    if isinstance(fit, xc.PCAResult):
        found += [fit.inverse_transform(fit.scores), fit.summary()]
    if isinstance(fit, xc.Tree):
        found += [fit.cut(3), fit.cophenetic(), fit.to_scipy(), fit.to_newick()]
    words = [value for value in found if not arrays(value)]
    return [*arrays(tuple(found)), repr([fit, words, type(found[0]), fit.to_frame().to_csv()])]


def assert_same(first, second):
    """Bit for bit, apart from floats: BLAS rounds differently as its number of threads changes."""
    for a, b in zip(first, second, strict=True):
        if getattr(a, "dtype", None) in (np.float32, np.float64):
            tolerance = 1e4 * np.finfo(a.dtype).eps * np.abs(a).max(initial=0)
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)
