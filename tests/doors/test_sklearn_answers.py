"""The estimators give the answers of the ones that they replace."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster, decomposition, manifold
from sklearn.exceptions import ConvergenceWarning

import xpcluster as xc
from support.oracles import blobs, first_appearance
from xpcluster.sklearn import MDS, PCA, AgglomerativeClustering, ClassicalMDS, KMeans, KMedoids


@pytest.fixture
def x(rng):
    return blobs(rng, 60, 5)


def assert_same_attributes(ours, theirs, but=()):
    for key, value in vars(theirs).items():
        if key.endswith("_") and not key.startswith("_") and key not in but:
            assert_allclose(getattr(ours, key), value, rtol=1e-7, atol=1e-7, err_msg=key)


@pytest.mark.parametrize("weights", [None, 2.5, np.arange(60) % 3 + 1])
@pytest.mark.parametrize("options", [{}, {"max_iter": 1}, {"tol": 0, "algorithm": "elkan"}, {"tol": 0.5}])
def test_kmeans_from_given_centers(x, options, weights):
    ours, theirs = (
        kind(4, init=x[:4], **options).fit(x, sample_weight=weights) for kind in (KMeans, cluster.KMeans)
    )
    assert_same_attributes(ours, theirs)
    for fit in ours, theirs:
        fit.cluster_centers_ = fit.cluster_centers_[::-1].copy()
    assert_array_equal(ours.predict(x + 1), theirs.predict(x + 1))
    assert_allclose(ours.transform(x + 1), theirs.transform(x + 1))
    assert_allclose(ours.score(x + 1, sample_weight=weights), theirs.score(x + 1, sample_weight=weights))


@pytest.mark.parametrize(("init", "n_starts"), [("k-means++", 1), ("random", 10)])
def test_kmeans_counts_starts_as_scikit_learn(x, init, n_starts):
    expected = xc.kmeans(x, 12, init=init, n_init=n_starts, seed=3)
    assert_array_equal(KMeans(12, init=init, random_state=3).fit_predict(x), expected.labels)


@pytest.mark.parametrize("category", [UserWarning, RuntimeWarning])
def test_kmeans_runs_given_centers_once(x, category):
    with pytest.warns(category, match="one start"):
        KMeans(2, init=x[:2], n_init=5).fit(x)


def test_only_the_estimator_gives_a_convergence_warning_for_too_few_points():
    x = np.repeat(np.eye(2), 3, axis=0)
    with pytest.warns(ConvergenceWarning, match="2 distinct points"):
        KMeans(3).fit(x)
    with pytest.warns(UserWarning, match="2 distinct points") as caught:
        xc.kmeans(x, 3)
    assert caught[0].category is UserWarning


def test_kmeans_draws_from_a_random_state(x):
    state = np.random.RandomState(0)
    first, second, again = (
        KMeans(12, random_state=source).fit(x).inertia_ for source in (state, state, np.random.RandomState(0))
    )
    assert first == again != second


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_clusters": 1},
        {"n_clusters": 60},
        {"n_clusters": 9, "compute_distances": True},
        {"n_clusters": None, "distance_threshold": 5},
        *(
            {"n_clusters": 7, "linkage": linkage, "metric": metric, "compute_distances": True}
            for linkage in ("average", "complete")
            for metric in ("l1", "l2", "cosine", "minkowski", "braycurtis", "mahalanobis", "precomputed")
        ),
    ],
    ids=str,
)
def test_agglomerative_clustering(x, options):
    x = cdist(x, x) if options.get("metric") == "precomputed" else x
    ours, theirs = (
        kind(**options).fit(x) for kind in (AgglomerativeClustering, cluster.AgglomerativeClustering)
    )
    assert_same_attributes(ours, theirs)
    assert hasattr(ours, "distances_") == hasattr(theirs, "distances_")


def test_a_boolean_metric_takes_boolean_rows(x):
    assert_allclose(MDS(metric="dice").fit(x > -2).dissimilarity_matrix_, cdist(x > -2, x > -2, "dice"))


def test_single_linkage_differs_only_in_numbering(x):
    ours, theirs = (
        kind(5, linkage="single", compute_distances=True).fit(x)
        for kind in (AgglomerativeClustering, cluster.AgglomerativeClustering)
    )
    assert_same_attributes(ours, theirs, but=("children_", "labels_"))
    assert_array_equal(ours.children_, np.sort(theirs.children_))
    assert_array_equal(first_appearance(ours.labels_), first_appearance(theirs.labels_))


@pytest.mark.parametrize(("threshold", "n_clusters"), [(0, 3), (1, 3), (1 + 1e-12, 2), (2, 2), (3, 1)])
def test_merges_are_strictly_below_the_threshold(threshold, n_clusters):
    estimator = AgglomerativeClustering(None, linkage="single", distance_threshold=threshold)
    assert len(set(estimator.fit_predict(np.float32([[0], [1], [3]])))) == estimator.n_clusters_ == n_clusters


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_components": 2},
        {"n_components": 0.9},
        {"svd_solver": "arpack"},
        *({"n_components": 3, "svd_solver": solver} for solver in ("full", "covariance_eigh", "randomized")),
    ],
    ids=str,
)
def test_pca(x, options, whiten):
    ours, theirs = (kind(whiten=whiten, **options) for kind in (PCA, decomposition.PCA))
    scores = theirs.fit_transform(x)
    assert_allclose(ours.fit_transform(x), scores, atol=1e-9)
    assert_same_attributes(ours, theirs)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)
    for method in ("transform", "score_samples", "score"):
        assert_allclose(getattr(ours, method)(x + 1), getattr(theirs, method)(x + 1), atol=1e-9)
    for method in ("get_covariance", "get_precision"):
        assert_allclose(getattr(ours, method)(), getattr(theirs, method)(), atol=1e-9)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("fitted", [False, True])
def test_pca_transforms_with_the_attributes_that_it_is_given(x, whiten, fitted):
    theirs, ours = decomposition.PCA(2, whiten=whiten).fit(x * 3 + 1), PCA(4).fit(x) if fitted else PCA()
    ours.set_params(whiten=whiten)
    for name in ("components_", "mean_", "explained_variance_"):
        setattr(ours, name, getattr(theirs, name))
    assert_allclose(ours.transform(x), theirs.transform(x))
    assert_allclose(ours.inverse_transform(x[:, :2]), theirs.inverse_transform(x[:, :2]))


def test_pca_transforms_far_rows_as_it_fitted_them(x):
    far, ours = (x + 1e5).astype(np.float32), PCA(2, whiten=True)
    expected = decomposition.PCA(2, whiten=True, svd_solver="full").fit_transform(far.astype(float))
    assert_allclose(ours.fit(far).transform(far), expected, atol=1e-5)


def test_pca_of_no_components_is_all_noise(x):
    ours, theirs = PCA(0).fit(x), decomposition.PCA(0).fit(x)
    assert_same_attributes(ours, theirs)
    assert ours.transform(x).shape == (60, 0)
    assert ours.score(x) == pytest.approx(theirs.score(x))


def test_pca_of_no_components_whitens_to_no_columns(x):
    assert PCA(0, whiten=True).fit(x).transform(x).shape == (60, 0)


def test_pca_of_wide_data(x):
    assert_same_attributes(PCA(2).fit(x.T), decomposition.PCA(2).fit(x.T))


def test_faint_noise_is_not_lost_to_cancellation(x):
    x = x * [1e4, 1e4, 1, 1, 1]
    expected = decomposition.PCA(2, svd_solver="full").fit(x).noise_variance_
    assert PCA(2).fit(x.astype(np.float32)).noise_variance_ == pytest.approx(expected, rel=1e-3)


def test_the_largest_entry_decides_a_sign_however_close():
    x = np.outer([-1, 1.0001, 0, -0.0001], [-1, 1.0001])
    for ours, theirs in (PCA(1), decomposition.PCA(1)), (ClassicalMDS(1), manifold.ClassicalMDS(1)):
        assert_allclose(ours.fit_transform(x), theirs.fit_transform(x), atol=1e-9)
        assert_same_attributes(ours, theirs)


def test_a_fitted_pca_keeps_nothing_for_each_row(rng):
    assert len(pickle.dumps(PCA(2).fit(rng.normal(size=(2000, 3))))) < 4000


METRICS = [
    {},
    {"metric": "l1"},
    {"metric": "precomputed"},
    {"metric": "seuclidean"},
    {"metric": "minkowski", "metric_params": {"p": 3}},
    {"metric": "minkowski", "metric_params": {"p": 3, "w": np.arange(5)}},
    {"metric": "euclidean", "metric_params": {"squared": True}},
]


@pytest.mark.parametrize("options", METRICS, ids=str)
def test_classical_mds(x, options):
    x = cdist(x, x) if options.get("metric") == "precomputed" else x
    assert_same_attributes(ClassicalMDS(3, **options).fit(x), manifold.ClassicalMDS(3, **options).fit(x))


@pytest.mark.parametrize(
    "options", [*METRICS, {"init": "classical_mds"}, {"n_init": 3}, {"normalized_stress": True}], ids=str
)
def test_mds(x, options):
    x = cdist(x, x) if options.get("metric") == "precomputed" else x
    options = {"init": "random", "max_iter": 15, "eps": 0, "random_state": 1} | options
    assert_same_attributes(MDS(**options).fit(x), manifold.MDS(**options).fit(x))


@pytest.mark.parametrize("eps", [1e-3, 1e-6])
def test_mds_from_given_points_stops_about_where_scikit_learn_does(x, eps):
    ours, theirs = (kind(init="random", eps=eps).fit(x, init=x[:, :3]) for kind in (MDS, manifold.MDS))
    assert ours.embedding_.shape == (60, 3)
    assert ours.n_iter_ == pytest.approx(theirs.n_iter_, abs=2)
    assert ours.stress_ == pytest.approx(theirs.stress_, rel=1e-2)


def test_mds_takes_the_older_parameter_names(x):
    older = MDS(metric=True, dissimilarity="precomputed", random_state=0)
    assert_allclose(older.fit_transform(cdist(x, x)), MDS(random_state=0).fit_transform(x), atol=1e-8)


@pytest.mark.parametrize("estimator", [ClassicalMDS(), ClassicalMDS(metric="cityblock"), MDS(max_iter=1)])
def test_dissimilarities_are_of_the_last_fit_as_it_was(x, estimator):
    assert not hasattr(estimator, "dissimilarity_matrix_")
    assert estimator.fit(x[:9]).dissimilarity_matrix_.shape == (9, 9)
    expected = cdist(x, x, estimator.metric)
    estimator.fit(x)
    x[:] = 0
    assert_allclose(estimator.dissimilarity_matrix_, expected)


def recentered(distances, medoids):
    labels = distances[medoids].argmin(axis=0)
    groups = [np.flatnonzero(labels == k) for k in range(len(medoids))]
    return [
        min([medoid, *rows], key=lambda row: distances[row, rows].sum())
        for medoid, rows in zip(medoids, groups, strict=True)
    ]


def swapped(distances, medoids):
    swaps = [[*medoids[:k], row, *medoids[k + 1 :]] for row in range(60) for k in range(len(medoids))]
    return min([medoids, *swaps], key=lambda rows: distances[rows].min(axis=0).sum())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("budget", [2**12, 2**26])
@pytest.mark.parametrize("max_iter", [0, 1, 8])
@pytest.mark.parametrize(("method", "step"), [("alternate", recentered), ("pam", swapped)])
def test_kmedoids_takes_the_steps_of_its_method(x, method, step, max_iter, budget):
    distances, medoids = cdist(x, x, "cityblock"), [7, 2, 30, 4]
    with xc.memory_budget(budget):
        fit = KMedoids(4, "l1", method, x[medoids], max_iter).fit(x)
    for _ in range(max_iter):
        medoids = step(distances, medoids)
    assert_array_equal(fit.medoid_indices_, medoids)
    assert_array_equal(fit.cluster_centers_, x[medoids])
    assert_array_equal(fit.labels_, distances[medoids].argmin(axis=0))
    assert_array_equal(fit.predict(x), fit.labels_)
    assert_allclose(fit.transform(x), distances[:, medoids])
    assert fit.inertia_ == pytest.approx(distances[medoids].min(axis=0).sum())


@pytest.mark.parametrize("n_clusters", [1, 5])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "precomputed"])
def test_pam_from_build_is_the_function(x, metric, n_clusters):
    x = cdist(x, x) if metric == "precomputed" else x
    fit = KMedoids(n_clusters, metric, "pam", "build").fit(x)
    expected = xc.kmedoids(x, n_clusters, metric=metric, init="build", n_init=1)
    assert_array_equal(np.sort(fit.medoid_indices_), expected.medoids)
    assert fit.inertia_ == pytest.approx(expected.cost)
    assert (fit.cluster_centers_ is None) == (metric == "precomputed")


def test_kmedoids_starts(x):
    def start(init, rows=x):
        return KMedoids(3, init=init, max_iter=0, random_state=0).fit(rows).medoid_indices_

    assert set(start("heuristic")) == set(cdist(x, x).sum(axis=1).argsort()[:3])
    assert_array_equal(start("random"), np.random.RandomState(0).choice(60, 3, replace=False))
    assert set(start("k-medoids++", x + 1e3 * (np.arange(60) // 20)[:, None]) // 20) == {0, 1, 2}


def test_kmedoids_measures_new_rows_as_it_did_the_fitted_ones(x):
    fit = KMedoids(3, "seuclidean").fit(x)
    assert_allclose(
        fit.transform(x[:2]), cdist(x[:2], fit.cluster_centers_, "seuclidean", V=x.var(0, ddof=1))
    )


def test_kmedoids_warns_when_max_iter_ends_the_fit(x):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        KMedoids(4, max_iter=1).fit(x)
