"""What must hold for any input, on seeded random ones. `PROPERTY_SEEDS=500` hunts further."""

import dataclasses
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import silhouette_samples

import xpcluster as xc
from support.oracles import assert_nearest, assert_replays, blobs, first_appearance
from support.targets import Target
from xpcluster._linkage import METHODS

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", 10)))
LINKAGES = sorted({method.name for method in METHODS.values()})
# The power of c by which each metric grows when the data is multiplied by c.
DEGREES = {"euclidean": 1, "sqeuclidean": 2, "cityblock": 1, "chebyshev": 1, "cosine": 0, "correlation": 0}
DEGREES |= {"canberra": 0, "hamming": 0, "jaccard": 0}
SHIFT_FREE = ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "hamming")
SMALL_BUDGET = 2**14
PLAIN = Target("numpy", np.dtype("float64"))

# Odd inputs rightly draw warnings, such as for fewer distinct rows than clusters.
pytestmark = pytest.mark.filterwarnings("ignore:Only .* of", "ignore:x looks like a distance matrix")


@pytest.fixture(params=SEEDS)
def draw(request):
    """A generator for each seed. The seeds take turns on plain NumPy and the compiled kernels."""
    with Target(("numpy", "numba")[request.param % 2], np.dtype("float64")).active():
        yield np.random.default_rng(request.param)


def smooth_rows(draw, fewest=2):
    """Rows with no ties, whose values are multiples of 2^-20, so that a shift is exact."""
    n_rows = max(draw.choice([1, 2, 3, 5, 17, 40, 140]), fewest)
    return np.round(blobs(draw, n_rows, draw.choice([1, 2, 3, 9, 33])) * 2**20) / 2**20


def odd_rows(draw, fewest=2):
    """Rows that may have ties, repeats, constant columns, or values of very different sizes."""
    x = smooth_rows(draw, fewest)
    return [
        x,
        np.round(x / 3),
        1.0 * (x > 0),
        x[draw.integers(min(len(x), 3), size=len(x))],
        np.ones_like(x) / 10,
        np.c_[x, np.full(len(x), 7.0)],
        x**9,
    ][draw.integers(7)]


def metric_for(draw, x, choices=tuple(DEGREES), untied=False):
    """A metric that is defined for these rows; with `untied`, one that gives no equal distances."""

    def suits(metric):
        if (metric == "cosine" and not x.any(axis=1).all()) or (
            metric == "correlation" and not np.ptp(x, axis=1).all()
        ):
            return False
        gaps = np.diff(np.sort(np.r_[0, pdist(x, metric)]))
        return not untied or gaps.min(initial=1) > 1e-12

    return next((str(metric) for metric in draw.permutation(choices) if suits(metric)), "euclidean")


def assert_near(actual, expected, tolerance=1e-9):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0) + 1e-14)


def test_distances_are_scipys_in_either_form_and_any_blocks(draw):
    x = odd_rows(draw, 1)
    metric = metric_for(draw, x)
    matrix = xc.pairwise_distances(x, metric=metric)
    assert_allclose(matrix, cdist(x, x, metric), rtol=1e-12, atol=1e-14)
    assert_array_equal(matrix, matrix.T)
    with xc.memory_budget(SMALL_BUDGET):
        assert_allclose(squareform(xc.pdist(x, metric=metric)), matrix, rtol=1e-12, atol=1e-15)
        assert_allclose(xc.pairwise_distances(x[::-1], x, metric=metric), matrix[::-1], 1e-12, 1e-15)


@pytest.mark.parametrize("method", LINKAGES)
def test_every_tree_replays(draw, method):
    x = odd_rows(draw)
    metric = metric_for(draw, x)
    # SciPy's cosines lose their digits near 0, where ours keep them. The test above checks ours.
    distances = xc.pairwise_distances(x, metric=metric) if metric.startswith("co") else cdist(x, x, metric)
    given = [(x, metric), (x, metric), (distances, "precomputed"), (squareform(distances), "precomputed")]
    data, metric = given[draw.integers(4)]
    with xc.memory_budget(int(draw.choice([SMALL_BUDGET, 2**30]))):
        tree = xc.linkage(data, method, metric=metric)
    assert_replays(tree.to_scipy(), distances, method, 1e-9)


@pytest.mark.parametrize("kind", ["linkage", "diana", "middle_out"])
def test_every_tree_is_valid_and_its_cuts_are_nested(draw, kind):
    x = odd_rows(draw)
    n_rows, metric = len(x), metric_for(draw, x, ("euclidean", "cosine"))
    argument = {"linkage": [str(draw.choice(LINKAGES))], "middle_out": [draw.integers(n_rows) + 1]}
    tree = getattr(xc, kind)(x, *argument.get(kind, []), metric=metric)
    tree = xc.Tree.from_scipy(tree.to_scipy())
    counts = np.unique(draw.integers(n_rows, size=5)) + 1
    cuts = tree.cut(counts)
    assert sorted(tree.order) == list(range(n_rows))
    for place, count in enumerate(counts):
        assert len(np.unique(cuts[:, : place + 1], axis=0)) == count
        assert np.count_nonzero(np.diff(cuts[tree.order, place])) == count - 1
        assert_array_equal(cuts[:, place], first_appearance(cuts[:, place]))


@pytest.mark.parametrize("method", [*LINKAGES, "diana"])
def test_trees_ignore_shifts_units_and_row_order(draw, method):
    def heights(x):
        tree = xc.diana(x, metric=metric) if method == "diana" else xc.linkage(x, method, metric=metric)
        return squareform(tree.cophenetic())

    x = smooth_rows(draw)
    metric = metric_for(draw, x, ("euclidean", "sqeuclidean", "cosine", "correlation"), untied=True)
    order, unit = draw.permutation(len(x)), 10.0 ** draw.integers(-60, 60)
    expected = heights(x)
    assert_near(heights(x[order] * unit) / unit ** DEGREES[metric], expected[order][:, order])
    if metric in SHIFT_FREE:
        assert_near(heights(x + 2.0**30), expected)


@pytest.mark.parametrize("method", ["single", "complete", "average", "weighted", "ward", "ward.D"])
def test_drivers_and_stores_agree(draw, monkeypatch, method):
    x = smooth_rows(draw)
    metric = metric_for(draw, x, METHODS[method].from_means or ("euclidean",), untied=True)
    expected = xc.linkage(pdist(x, metric), method, metric="precomputed")
    for in_rounds in (True, False):
        monkeypatch.setitem(METHODS, method, dataclasses.replace(METHODS[method], in_rounds=in_rounds))
        for budget in (SMALL_BUDGET, 2**30):  # The small one leaves no room for a matrix.
            with xc.memory_budget(budget):
                tree = xc.linkage(x, method, metric=metric)
            assert_array_equal(tree.merges, expected.merges)
            assert_near(tree.heights, expected.heights)


def test_kmeans_ends_at_a_fixed_point(draw):
    x = odd_rows(draw, 1)
    count, weights = draw.integers(min(len(x), 12)) + 1, draw.integers(4, size=len(x)) + np.eye(len(x))[0]
    init = str(draw.choice(["k-means++", "random", "random-partition"]))
    fit = xc.kmeans(x, count, init=init, n_init=2, tol=0, sample_weight=weights)
    assert fit.converged
    assert_nearest(x, fit.centers, fit.labels, 1e-12)
    assert_array_equal(fit.predict(x), fit.labels)
    assert_near(fit.inertia, weights @ ((x - fit.centers[fit.labels]) ** 2).sum(axis=1))
    in_use = np.unique(fit.labels[weights > 0])
    assert len(in_use) == min(count, len(np.unique(x[weights > 0], axis=0)))
    for label in in_use:
        assert_near(fit.centers[label], np.average(x, axis=0, weights=weights * (fit.labels == label)))


def test_kmeans_ignores_shifts_units_row_order_and_blocks(draw):
    x = smooth_rows(draw, 1)
    count, order = draw.integers(min(len(x), 12)) + 1, draw.permutation(len(x))
    unit, expected = 10.0 ** draw.integers(-60, 60), xc.kmeans(x, count, init=x[:count])
    with xc.memory_budget(SMALL_BUDGET):
        fit = xc.kmeans((x[order] + 2.0**10) * unit, count, init=(x[:count] + 2.0**10) * unit)
        seeded = xc.kmeans(x, count, n_init=3)
    assert_array_equal(fit.labels, expected.labels[order])
    assert_near(fit.inertia / unit**2, expected.inertia)
    assert_array_equal(seeded.labels, xc.kmeans(x, count, n_init=3).labels)


def test_no_swap_improves_kmedoids(draw):
    x = odd_rows(draw, 1)
    count, metric = draw.integers(min(len(x), 6)) + 1, metric_for(draw, x)
    with xc.memory_budget(int(draw.choice([SMALL_BUDGET, 2**30]))):
        fit, distances = xc.kmedoids(x, count, metric=metric), cdist(x, x, metric)
    slack = 1e-9 * distances[fit.medoids].min(axis=0).sum() + 1e-12
    assert_array_equal(fit.labels[fit.medoids], range(count))
    assert abs(distances[fit.medoids[fit.labels], range(len(x))].sum() - fit.cost) <= slack
    for place in range(count):
        others = distances[np.delete(fit.medoids, place)].min(axis=0, initial=np.inf)
        assert np.minimum(distances, others).sum(axis=1).min() >= fit.cost - slack


@pytest.mark.parametrize("solver", ["auto", "svd", "covariance", "gram", "krylov"])
def test_pca_is_the_svd_whatever_the_solver_shift_unit_and_row_order(draw, solver):
    x = odd_rows(draw)
    count, unit = draw.integers(min(x.shape)) + 1, 2.0 ** draw.integers(-400, 400)
    centered = (x - x[0]) - (x - x[0]).mean(axis=0)
    singular = np.linalg.svd(centered, compute_uv=False)
    with xc.memory_budget(int(draw.choice([SMALL_BUDGET, 2**30]))):
        fit = xc.pca(x[::-1] * unit, count, solver=solver)
    assert_near(fit.sdev / unit, singular[:count] / np.sqrt(len(x) - 1))
    assert_near(fit.components @ fit.components.T, np.eye(count))
    assert_near(fit.scores[::-1] / unit, centered @ fit.components.T)
    assert_near(np.linalg.norm(fit.scores / unit, axis=0), singular[:count])


def test_scale_ignores_shifts_and_the_unit_of_each_column(draw):
    x = smooth_rows(draw)
    units = 2.0 ** draw.integers(-500, 500, size=x.shape[1])
    assert_near(xc.scale((x + 2.0**30) * units), (x - x.mean(axis=0)) / x.std(axis=0, ddof=1))


def test_scalings_in_full_dimension_give_back_the_distances(draw):
    x = odd_rows(draw)
    distances, count, unit = pdist(x), min(x.shape), 2.0 ** draw.integers(-200, 200)
    for scaling in (xc.mds, xc.smacof):
        assert_near(pdist(scaling(x * unit, count).points / unit), distances, 1e-6)
        assert_near(
            pdist(scaling(distances * unit, count, metric="precomputed").points / unit), distances, 1e-6
        )


def test_stress_is_that_of_the_points_and_never_rises(draw):
    x = odd_rows(draw)
    metric, init = metric_for(draw, x), str(draw.choice(["classical", "random"]))
    distances = pdist(x, metric)
    fits = [xc.smacof(x, metric=metric, init=init, max_iter=n_iter, tol=0) for n_iter in (1, 2, 9)]
    stresses, slack = [((pdist(fit.points) - distances) ** 2).sum() for fit in fits], 1e-12
    slack *= (distances**2).sum() + 1
    assert_allclose([fit.stress for fit in fits], stresses, rtol=0, atol=slack)
    assert np.all(np.diff(stresses) <= slack)


def test_silhouettes_ignore_units_row_order_label_names_and_blocks(draw):
    x = odd_rows(draw, 3)
    metric, order = metric_for(draw, x, SHIFT_FREE), draw.permutation(len(x))
    labels = np.r_[0, 0, 1, draw.integers(6, size=len(x) - 3)]
    expected = silhouette_samples(cdist(x, x, metric), labels, metric="precomputed")
    with xc.memory_budget(SMALL_BUDGET):
        widths = xc.silhouette(x[order] * 2.0**-200, np.array(list("fedcba"))[labels[order]], metric=metric)
    assert_allclose(widths, expected[order], atol=1e-10)


def test_cluster_takes_any_rows(draw):
    x = odd_rows(draw)
    method = str(draw.choice(["ward", "single", "kmeans", "kmedoids", "diana"]))
    count = draw.integers(min(len(x), 5)) + 1 if len(x) > 5 or draw.integers(2) else None
    fit = xc.cluster(x, count, method=method, scale=bool(draw.integers(2)))
    assert fit.labels.shape == (len(x),)
    assert 1 <= len(set(fit.labels)) <= (count or len(x))


ANALYSES = {
    "linkage": lambda x: xc.linkage(x, "average").heights,
    "kmeans": lambda x: xc.kmeans(x, 4, n_init=2).centers,
    "pca": lambda x: xc.pca(x, 2).scores,
}


@pytest.mark.dtype("float32")
@pytest.mark.parametrize("analysis", ANALYSES)
def test_backends_agree(target, analysis):
    for seed in SEEDS[:3]:  # One shape, as JAX compiles for each.
        x = target.round(blobs(np.random.default_rng(seed), 24, 4))
        with PLAIN.active():
            expected = ANALYSES[analysis](x)
        target.assert_close(ANALYSES[analysis](target.asarray(x)), expected, scale=1e-5)
