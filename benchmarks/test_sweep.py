"""Every call on shapes, types, layouts and data that nothing was tuned for. The aim is not to lose."""

import dataclasses
import subprocess
import sys

import fastcluster
import kmedoids
import numpy as np
import pytest
from scipy import stats
from scipy.cluster import hierarchy
from scipy.spatial import distance
from sklearn import cluster, decomposition, manifold, metrics, preprocessing

import xpcluster as xc
from inputs import load
from peers import close, host, in_r, linkage_peers, lloyd_peers, same_heights
from xpcluster._data.metrics import METRICS

SMALL = "mixture 50 x 8 float64"
LAYOUTS = [f"mixture 500000 x 50 {layout}" for layout in ("fortran", "strided", "read-only")]
TABLES = [
    SMALL,
    "mixture 5000 x 2",
    "mixture 5000 x 100 float64",
    "uniform 5000 x 1536",
    "mixture 500000 x 2 float64",
]
TABLES += ["mixture 500000 x 100", *LAYOUTS, "digits", "pixels", "sentences"]
PAIRWISE = [SMALL, "mixture 5000 x 2 float64", "separated 5000 x 50 fortran", "uniform 5000 x 384 float64"]
PAIRWISE += ["mixture 5000 x 1536", "digits", "pixels 5000", "sentences"]


def at_most(factor):
    def agree(ours, theirs):
        assert ours <= theirs * factor + 1e-9

    return agree


@pytest.mark.parametrize("data", TABLES)
def test_scale(race, data):
    x = load(data)
    given, peers = race.put(x), {"scikit-learn": lambda: preprocessing.StandardScaler().fit_transform(x)}
    peers["SciPy"] = lambda: stats.zscore(x) if data != "digits" else preprocessing.scale(x)
    race.run(lambda: xc.scale(given, ddof=0), peers, agree=close(0, 1e-4))


@pytest.mark.parametrize("n_components", [2, None])
@pytest.mark.parametrize("data", TABLES)
def test_pca(race, data, n_components):
    x = load(data)
    given = race.put(x)

    def agree(ours, scores):  # scikit-learn's randomized solver can fall short of the top variance.
        assert -1e-3 < float(ours.sdev[0]) / scores[:, 0].std(ddof=1, dtype=float) - 1 < 0.05

    peers = {"scikit-learn": lambda: decomposition.PCA(n_components, random_state=0).fit_transform(x)}
    race.run(lambda: xc.pca(given, n_components), peers, agree=agree)


KMEANS = [(data, 8) for data in TABLES] + [
    ("mixture 5000 x 50", 2),
    ("mixture 500000 x 16", 2),
    ("pixels", 64),
]
KMEANS += [("mixture 5000 x 384", 1000), ("uniform 500000 x 2", 1000), ("uniform 50000 x 100", 1000)]
KMEANS += [("separated 50000 x 384 float64", 100), ("uniform 50000 x 384", 100)]


@pytest.mark.parametrize(("data", "k"), KMEANS)
def test_kmeans_20_iterations(race, data, k):
    x = load(data)
    given, start = race.put(x), x[np.random.default_rng(0).choice(len(x), k, replace=False)]
    race.run(
        lambda: xc.kmeans(given, k, init=start, max_iter=20, tol=0),
        lloyd_peers(x, start, 20),
        agree=lambda ours, theirs: at_most(1.01)(float(ours.inertia), theirs.inertia_),
        rounds=2,
    )


@pytest.mark.parametrize(
    ("data", "k"), [case for case in KMEANS if case[0] not in LAYOUTS and case[1] < 1000]
)
def test_kmeans_default_fit(race, data, k):
    """Restarts are part of our default on small data, so there the peer is given as many."""
    x = load(data)
    given, n_init = race.put(x), xc._kmeans.fit.count_starts(*x.shape, k)
    peers = {"scikit-learn": lambda: cluster.KMeans(k, n_init=n_init, random_state=0).fit(x).inertia_}
    race.run(lambda: float(xc.kmeans(given, k).inertia), peers, agree=at_most(1.15), rounds=2)


@pytest.mark.parametrize(
    "data", [SMALL, "mixture 5000 x 1536", "mixture 500000 x 2 float64", "mixture 500000 x 100"]
)
@pytest.mark.parametrize("call", ["predict", "transform"])
def test_new_rows(race, data, call):
    x = load(data)
    given = race.put(x)
    if call == "predict":
        ours, theirs = (
            xc.kmeans(given, 40, init=x[:40], max_iter=1),
            cluster.KMeans(40, init=x[:40], max_iter=1).fit(x),
        )
        agree = lambda labels, expected: at_most(1)(np.mean(host(labels) != expected), 1e-3)  # noqa: E731
    else:
        ours, theirs = xc.pca(given, 2), decomposition.PCA(2).fit(x)
        agree = lambda scores, expected: close(0, 1e-2)(abs(scores), abs(expected))  # noqa: E731
    race.run(
        lambda: getattr(ours, call)(given), {"scikit-learn": lambda: getattr(theirs, call)(x)}, agree=agree
    )


DISTANCES = [(data, "euclidean") for data in PAIRWISE] + [
    ("mixture 5000 x 1536", "cosine"),
    ("sentences", "cosine"),
]
DISTANCES += [
    (data, metric)
    for data in ("mixture 5000 x 2 float64", "digits")
    for metric in METRICS
    if metric not in ("euclidean", "cityblock")
]


@pytest.mark.parametrize("form", ["square", "condensed"])
@pytest.mark.parametrize(("data", "metric"), DISTANCES)
def test_distances(race, data, metric, form):
    x = load(data)
    given, name, options = (
        race.put(x),
        metric.replace("manhattan", "cityblock"),
        {"p": 3} if metric == "minkowski" else {},
    )
    peers = {}
    if metric in ("euclidean", "cosine"):
        square = lambda: metrics.pairwise_distances(x, metric=name)  # noqa: E731
        peers["scikit-learn"] = (
            square if form == "square" else lambda: distance.squareform(square(), checks=False)
        )
    if x.shape[1] < 100 or not peers:
        peers["SciPy"] = lambda: (
            distance.cdist(x, x, name, **options) if form == "square" else distance.pdist(x, name, **options)
        )
    call = xc.pairwise_distances if form == "square" else xc.pdist
    race.run(lambda: call(given, metric=metric, **options), peers, agree=close(1e-4, 1e-3), rounds=2)


TREES = [
    (data, method, "euclidean")
    for data in PAIRWISE
    if "1536" not in data
    for method in ("ward", "single", "average", "centroid")
]
TREES += [
    (data, method, "euclidean")
    for data in (SMALL, "mixture 5000 x 2 float64")
    for method in ("complete", "weighted", "median")
]
TREES += [
    ("sentences", "average", "cosine"),
    ("digits", "single", "cityblock"),
    ("mixture 2000 x 1536", "ward", "euclidean"),
]
TREES += [("mixture 500000 x 2 float64", "single", "euclidean"), ("pixels", "single", "euclidean")]
TREES += [("uniform 50000 x 2 float64", "ward", "euclidean"), ("pixels 30000", "ward", "euclidean")]


@pytest.mark.parametrize(("data", "method", "metric"), TREES)
def test_linkage(race, data, method, metric):
    x = load(data)
    given = race.put(x)

    def agree(tree, heights):  # Whole numbers tie, and ties allow other trees.
        tied = data.split()[0] in ("digits", "pixels") and method != "single"
        return (
            close(0.1)(tree.heights.mean()[None], [heights.mean()]) if tied else same_heights(tree, heights)
        )

    race.run(
        lambda: xc.linkage(given, method, metric=metric),
        linkage_peers(x, method, metric),
        agree=agree,
        rounds=2,
    )


@pytest.mark.parametrize("method", ["single", "average", "ward", "centroid"])
def test_linkage_of_given_distances(race, method):
    distances = xc.pdist(load("mixture 5000 x 50 float64"))
    given, peers = race.put(distances), {"fastcluster": lambda: fastcluster.linkage(distances, method)[:, 2]}
    race.run(lambda: xc.linkage(given, method, metric="precomputed"), peers, agree=same_heights)


@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("ward.D", 'hclust(dist(x), "ward.D")'),
        ("flexible", 'agnes(x, method = "flexible", par.method = 0.625)'),
    ],
    ids=["ward.D", "flexible"],
)
def test_linkage_beside_r(race, method, call):
    x = load("mixture 1500 x 16 float64")
    given = race.put(x)
    race.run(
        lambda: xc.linkage(given, method),
        {"R": in_r(x, call, "fit$height")},
        agree=lambda tree, r: same_heights(tree, r.values),
        rounds=1,
    )


def newick_by_scipy(z):
    def text(node, above):
        inside = (
            node.id if node.is_leaf() else f"({text(node.left, node.dist)},{text(node.right, node.dist)})"
        )
        return f"{inside}:{above - node.dist}"

    return text(root := hierarchy.to_tree(z), root.dist)


READINGS = {
    "cut": (
        lambda tree: tree.cut(8),
        lambda z: hierarchy.fcluster(z, 8, "maxclust"),
        lambda a, b: close(0)(np.sort(np.bincount(host(a))), np.sort(np.bincount(b)[1:])),
    ),
    "order": (lambda tree: tree.order, hierarchy.leaves_list, close(0)),
    "cophenetic": (lambda tree: tree.cophenetic(), hierarchy.cophenet, close(1e-12)),
    "to_newick": (
        lambda tree: tree.to_newick(),
        newick_by_scipy,
        lambda a, b: close(0)([a.count(",")], [b.count(",")]),
    ),
}


@pytest.mark.parametrize(
    ("n_rows", "reading"),
    [(n, r) for n in (50, 5000, 500_000) for r in READINGS if (n, r) != (500_000, "cophenetic")],
)
def test_tree(race, n_rows, reading):
    z = xc.middle_out(load(f"uniform {n_rows} x 2 float64"), 1).to_scipy()
    tree, (ours, theirs, agree) = xc.Tree.from_scipy(race.put(z)), READINGS[reading]
    race.run(lambda: ours(dataclasses.replace(tree)), {"SciPy": lambda: theirs(z)}, agree=agree)


@pytest.mark.parametrize("k", [2, 1000])
@pytest.mark.parametrize("data", PAIRWISE)
def test_silhouette(race, data, k):
    x = load(data)
    given, labels = race.put(x), np.arange(len(x)) % min(k, len(x) // 2)
    peers = {"scikit-learn": lambda: metrics.silhouette_samples(x, labels)}
    race.run(lambda: xc.silhouette(given, labels), peers, agree=close(0, 1e-3), rounds=2)


@pytest.mark.parametrize(
    ("data", "k"), [(data, 8) for data in PAIRWISE] + [("mixture 5000 x 50", k) for k in (2, 100, 1000)]
)
def test_kmedoids(race, data, k):
    x = load(data)
    given = race.put(x)
    peers = {"fasterpam": lambda: kmedoids.fasterpam(metrics.pairwise_distances(x), k, random_state=0).loss}
    race.run(lambda: float(xc.kmedoids(given, k).cost), peers, agree=at_most(1.03), rounds=2)


@pytest.mark.parametrize("data", [SMALL, "uniform 2000 x 100", "digits"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_mds(race, data, metric):
    x = load(data)
    given, peers = (
        race.put(x),
        {"scikit-learn": lambda: manifold.ClassicalMDS(metric=metric).fit(x).eigenvalues_},
    )
    race.run(lambda: xc.mds(given, metric=metric).eigenvalues, peers, agree=close(1e-4), rounds=2)


@pytest.mark.parametrize("data", [SMALL, "mixture 500 x 16", "digits"])
def test_smacof(race, data):
    x = load(data)
    given, peers = (
        race.put(x),
        {"scikit-learn": lambda: manifold.MDS(n_init=1, init="classical_mds").fit(x).stress_},
    )
    race.run(lambda: float(xc.smacof(given).stress), peers, agree=at_most(1.01), rounds=1)


@pytest.mark.parametrize("data", [SMALL, "uniform 1000 x 2 float64", "uniform 1000 x 384 float64"])
def test_diana(race, data):
    x = load(data)
    given, peers = race.put(x), {"R": in_r(x, "diana(x)", "fit$height")}
    race.run(lambda: xc.diana(given), peers, agree=lambda tree, r: same_heights(tree, r.values), rounds=1)


@pytest.mark.parametrize("method", ["kmeans", "kmedoids", "ward"])
def test_gap_statistic_on_50_rows(race, method):
    x = load(SMALL)
    fit = {
        "kmeans": "kmeans(x, k, nstart = 5)",
        "kmedoids": "list(cluster = pam(x, k, cluster.only = TRUE))",
    }.get(method, 'list(cluster = cutree(hclust(dist(x), "ward.D2"), k))')
    call = f"clusGap(x, function(x, k) {fit}, 10, d.power = 2, verbose = FALSE)"
    given, peers = race.put(x), {"R": in_r(x, call, 'fit$Tab[, "gap"]')}
    race.run(
        lambda: xc.gap_statistic(given, method=method).gap,
        peers,
        agree=lambda gap, r: np.testing.assert_allclose(host(gap), r.values, atol=0.15),
        rounds=1,
    )


@pytest.mark.parametrize(
    ("data", "method"),
    [(SMALL, "ward"), ("mixture 5000 x 50 float64", "ward"), ("mixture 500000 x 16", "kmeans")],
)
def test_command(race, data, method, tmp_path):
    """Beside a script that reads, clusters and writes labels. Ours also makes a silhouette and a map."""
    np.savetxt(tmp_path / "x.csv", load(data), "%.7g", ",")
    model = "KMeans(8, random_state=0)" if method == "kmeans" else "AgglomerativeClustering(8)"
    script = f"""import pandas as pd; from sklearn import cluster
pd.Series(cluster.{model}.fit_predict(pd.read_csv('x.csv', header=None))).to_csv('labels.csv')"""
    command = [
        "-m",
        "xpcluster",
        "analyze",
        "x.csv",
        "-k",
        "8",
        "--method",
        method,
        "--backend",
        race.backend,
        "--no-report",
        "--out",
        ".",
    ]

    def labels_by(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True, capture_output=True)
        return (tmp_path / "labels.csv").read_text().count("\n")

    race.run(
        lambda: labels_by(*command),
        {"pandas and scikit-learn": lambda: labels_by("-c", script)},
        agree=np.testing.assert_equal,
        rounds=1,
    )
