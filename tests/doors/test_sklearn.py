"""The estimators as parts of scikit-learn: its checks, its tools, and data on a device."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster, decomposition, manifold
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from support.oracles import blobs
from xpcluster.sklearn import MDS, PCA, AgglomerativeClustering, ClassicalMDS, KMeans, KMedoids

ESTIMATORS = [KMeans, KMedoids, AgglomerativeClustering, PCA, ClassicalMDS, MDS]


def name(estimator):
    return " ".join(repr(estimator).split())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_scikit_learns_checks_pass(kind):
    allowed = "check_sample_weight_equivalence" if kind is KMeans else ()
    failed = {
        outcome["check_name"]: outcome["exception"]
        for outcome in check_estimator(kind(), on_fail=None)
        if outcome["status"] == "failed" and not outcome["check_name"].startswith(allowed)
    }
    assert not failed


@pytest.mark.parametrize(
    ("ours", "module"),
    [
        (KMeans, cluster),
        (AgglomerativeClustering, cluster),
        (PCA, decomposition),
        (ClassicalMDS, manifold),
        (MDS, manifold),
    ],
)
def test_parameters_and_defaults_are_scikit_learns(ours, module):
    theirs = getattr(module, ours.__name__)
    for key, value in theirs().get_params().items():
        if (ours, key) != (MDS, "init"):  # scikit-learn is changing this default.
            assert ours().get_params()[key] == value
    assert next(iter(inspect.signature(ours).parameters)) == next(iter(inspect.signature(theirs).parameters))


@pytest.mark.parametrize(
    ("estimator", "named"),
    [
        (AgglomerativeClustering(connectivity=np.eye(9)), "connectivity"),
        (AgglomerativeClustering(metric=cdist, linkage="single"), "callable metric"),
        (KMedoids(metric=cdist), "callable metric"),
        (ClassicalMDS(metric=cdist), "callable metric"),
        (KMeans(init=print), "callable init"),
        (PCA("mle"), "mle"),
        (MDS(metric_mds=False), "Non-metric"),
        (MDS(metric=False), "Non-metric"),
        (KMeans(algorithm="fast"), "algorithm"),
        (KMeans(init="far", n_init=2), "init"),
        (KMedoids(method="fast"), "method"),
        (KMedoids(1, init=[[9.0, 9.0]]), r"init\[0\]"),
        (PCA(1.0), "n_components"),
        (PCA(svd_solver="fast"), "svd_solver"),
        (AgglomerativeClustering(metric="l1"), "ward"),
        (AgglomerativeClustering(distance_threshold=1), "exactly one"),
        (ClassicalMDS(metric="far"), "metric"),
        (MDS(metric="l1", dissimilarity="euclidean"), "only metric"),
    ],
)
def test_refusals_name_their_cause(rng, estimator, named):
    with pytest.raises(ValueError, match=named):
        estimator.fit(rng.normal(size=(9, 2)))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_sparse_input_is_refused(kind):
    with pytest.raises(TypeError, match="Sparse"):
        kind().fit(sparse.eye_array(9, format="csr"))


def test_a_missing_extra_says_how_to_install_it():
    code = "import sys; sys.modules['sklearn'] = None; import xpcluster.sklearn"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[sklearn]"' in done.stderr.splitlines()[-1]


def test_grid_search_over_a_pipeline(rng):
    pipeline = make_pipeline(PCA(2), KMeans(n_init=4, random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3]}, cv=2).fit(blobs(rng, 60, 4, 3))
    assert search.best_params_ == {"kmeans__n_clusters": 3}


def test_grid_search_splits_precomputed_distances_both_ways(rng):
    x = blobs(rng, 60, 4, 3)
    search = GridSearchCV(
        KMedoids(metric="precomputed", method="pam"),
        {"n_clusters": [1, 3]},
        scoring=lambda fit, distances, y=None: -fit.transform(distances).min(axis=1).sum(),
    )
    assert search.fit(cdist(x, x)).best_params_ == {"n_clusters": 3}


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("kind", [KMeans, KMedoids, PCA, ClassicalMDS, MDS])
def test_frames_in_and_out(rng, kind, library):
    frame = pd.DataFrame(blobs(rng, 20, 3), columns=["a", "b", "c"], index=range(5, 25))
    estimator = clone(kind(2).set_output(transform=library))
    output = estimator.fit_transform(frame)
    assert list(estimator.feature_names_in_) == ["a", "b", "c"]
    assert list(output.columns) == [f"{kind.__name__.lower()}{i}" for i in range(2)]
    assert type(output).__module__.startswith(library)
    if library == "pandas":
        assert output.index.equals(frame.index)
    if hasattr(estimator, "predict"):
        assert isinstance(estimator.predict(frame), np.ndarray)
    if hasattr(estimator, "transform"):
        with pytest.raises(ValueError, match="feature names"):
            estimator.transform(frame[["c", "b", "a"]])


@pytest.mark.dtype("float32")
@pytest.mark.parametrize(
    "estimator",
    [
        KMeans(3, random_state=0),
        KMedoids(3),
        KMedoids(3, method="pam", init="k-medoids++", random_state=0),
        AgglomerativeClustering(None, distance_threshold=10),
        PCA(0.8, whiten=True),
        ClassicalMDS(),
        MDS(metric="seuclidean", max_iter=5, random_state=0, normalized_stress=True),
    ],
    ids=name,
)
def test_results_stay_on_the_device_of_the_input(target, rng, estimator):
    x = target.round(blobs(rng, 24, 4, 3))
    data, expected = target.asarray(x), clone(estimator).fit(x)
    fit = pickle.loads(pickle.dumps(clone(estimator).fit(data)))

    def compare(actual, wanted):
        if not isinstance(wanted, np.ndarray):
            assert actual == pytest.approx(wanted, rel=1e-3)
        elif wanted.dtype.kind == "i":
            target.assert_equal(actual, wanted)
        else:
            target.assert_close(actual, wanted, rtol=1e-3)

    for key in dir(expected):
        if key.endswith("_") and not key.startswith("_"):
            compare(getattr(fit, key), getattr(expected, key))
    for method in ("predict", "transform", "score", "score_samples"):
        if hasattr(fit, method):
            compare(getattr(fit, method)(data), getattr(expected, method)(x))
