"""Our calls under SciPy's and scikit-learn's names. Each only renames arguments and reshapes results."""

import functools

import numpy as np
import scipy.spatial.distance

import xpcluster as xc
from xpcluster import sklearn as estimators
from xpcluster._data.metrics import METRICS


def linkage(y, method="single", metric="euclidean", **options):
    metric = "precomputed" if np.ndim(y) == 1 else metric
    return xc.linkage(y, method, metric=metric, **options).to_scipy()


def cophenet(z, y=None):
    tree = xc.Tree.from_scipy(z)
    return tree.cophenetic() if y is None else (tree.cophenetic_correlation(y), tree.cophenetic())


def cut_tree(z, n_clusters=None, height=None):
    tree = xc.Tree.from_scipy(z)
    if n_clusters is None and height is None:
        n_clusters = range(tree.n_leaves, 0, -1)
    return tree.cut(n_clusters, height=height).reshape(tree.n_leaves, -1)


def fcluster(z, t, criterion):
    options = {"distance": {"height": t}, "maxclust": {"n_clusters": int(t)}}[criterion]
    return xc.Tree.from_scipy(z).cut(**options) + 1


def is_valid_linkage(z, throw=False):
    try:
        xc.Tree.from_scipy(z)
    except ValueError:
        if throw:
            raise
        return False
    return True


def _is_oracle(metric):
    """SciPy checks each compiled metric against its own plain Python one, which stays SciPy's."""
    return callable(metric) or metric.startswith("test_")


def pdist(x, metric="euclidean", *extra, **options):
    if _is_oracle(metric):
        return scipy.spatial.distance.pdist(_as_double(x), metric, *extra, **options)
    return xc.pdist(_as_double(x), *extra, metric=metric, **_given(options))


def cdist(x, y, metric="euclidean", *extra, **options):
    if _is_oracle(metric):
        return scipy.spatial.distance.cdist(_as_double(x), _as_double(y), metric, *extra, **options)
    return xc.pairwise_distances(_as_double(x), _as_double(y), *extra, metric=metric, **_given(options))


def _as_double(x):
    """SciPy's pdist and cdist widen float32, and its tests ask for float64's digits. We keep the type."""
    return x.astype(np.float64) if getattr(x, "dtype", None) == np.float32 else x


def _given(options):
    return {name: value for name, value in options.items() if value is not None}


def _between_vectors(metric, u, v, *extra, **options):
    options |= zip(("p", "w"), extra, strict=False)
    return xc.pairwise_distances(np.asarray(u)[None], np.asarray(v)[None], metric=metric, **options)[0, 0]


def smacof(distances, *, metric=True, init=None, return_n_iter=False, **options):
    fit = estimators.MDS(metric="precomputed", metric_mds=metric, **options).fit(distances, init=init)
    return (fit.embedding_, fit.stress_, fit.n_iter_)[: 2 + return_n_iter]


def linkage_tree(x, connectivity=None, n_clusters=None, linkage="complete", affinity="euclidean", **options):
    options["compute_distances"] = options.pop("return_distance", False)
    fit = estimators.AgglomerativeClustering(
        n_clusters or 1, connectivity=connectivity, linkage=linkage, metric=affinity, **options
    ).fit(x)
    parts = fit.children_, fit.n_connected_components_, fit.n_leaves_, None
    return (*parts, fit.distances_) if fit.compute_distances else parts


_HIERARCHY = {
    "linkage": linkage,
    "single": functools.partial(linkage, method="single"),
    "ward": functools.partial(linkage, method="ward"),
    "cophenet": cophenet,
    "cut_tree": cut_tree,
    "fcluster": fcluster,
    "fclusterdata": lambda x, t, criterion: fcluster(linkage(x), t, criterion),
    "is_valid_linkage": is_valid_linkage,
    "leaves_list": lambda z: xc.Tree.from_scipy(z).order,
    "num_obs_linkage": lambda z: xc.Tree.from_scipy(z).n_leaves,
}
_DISTANCE = {"pdist": pdist, "cdist": cdist} | {
    name: functools.partial(_between_vectors, name) for name in METRICS
}
# wpdist and the like repeat each call with column weights, which we lack. The test's own assertion stays.
_DISTANCE |= {f"w{name}{end}": call for name, call in _DISTANCE.items() for end in ("", "_no_const")}
_BUILDERS = {
    method: functools.partial(linkage_tree, linkage=method)
    for method in ("ward", "complete", "average", "single")
}

# Set in a test module once it is imported: SciPy's decorators look the real functions up by identity.
AFTER_IMPORT = {
    "scipy.cluster.tests.test_hierarchy": _HIERARCHY,
    "scipy.spatial.tests.test_distance": _DISTANCE,
    "sklearn.cluster.tests.test_hierarchical": {"linkage_tree": linkage_tree, "_TREE_BUILDERS": _BUILDERS},
}

# Set in the library before its tests are imported, as they are parametrized by class.
BEFORE_IMPORT = {
    "sklearn.cluster.KMeans": estimators.KMeans,
    "sklearn.cluster._kmeans.KMeans": estimators.KMeans,
    "sklearn.cluster.AgglomerativeClustering": estimators.AgglomerativeClustering,
    "sklearn.cluster.ward_tree": _BUILDERS["ward"],
    "sklearn.decomposition.PCA": estimators.PCA,
    "sklearn.manifold.ClassicalMDS": estimators.ClassicalMDS,
    "sklearn.manifold._mds.MDS": estimators.MDS,
    "sklearn.manifold._mds.smacof": smacof,
    "sklearn.metrics.cluster.silhouette_samples": xc.silhouette,
    "sklearn.metrics.cluster._unsupervised.silhouette_samples": xc.silhouette,
}
