"""One contract for each primitive. Every backend's version passes the same test."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist, pdist, squareform

from support.oracles import blobs, merged_row
from xpcluster._data.metrics import METRICS, find_metric
from xpcluster._linkage.methods import find_method
from xpcluster._primitives import pairs, search, staged
from xpcluster._primitives.centers import Clusters
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.points import plain_points
from xpcluster._primitives.records import Moments, NearestMedoids, Pairs, Points, Standardizer

FORMULA_METRICS = sorted(set(METRICS) - {"cityblock", "correlation"})
pytestmark = pytest.mark.usefixtures("small_budget")


@staged
def _staged(backend, *arrays, function):
    return function(backend, *arrays)


@pytest.fixture
def run(target):
    """Run ``function(backend, *arrays)`` as an algorithm would: staged, on arrays that it owns."""

    def put(value):
        if isinstance(value, Points | Pairs):
            return type(value)(*map(put, value))
        if not isinstance(value, np.ndarray):
            return value
        array = target.asarray(value)
        return array.copy() if isinstance(array, np.ndarray) else array

    def run(function, *arrays):
        backend = target.backend()
        with backend.scope():
            return _staged(backend, *map(put, arrays), function=function)

    return run


def rows_for(metric, rng, target, shape):
    x = rng.normal(size=shape)
    if metric == "cosine":
        x /= np.linalg.norm(x, axis=1, keepdims=True)
    return target.round(
        x > 0.5 if metric == "jaccard" else np.round(x) if metric in ("hamming", "canberra") else x
    )


def formula_and_oracle(metric, n_columns):
    options = {"p": 3} if metric == "minkowski" else {}
    formula = find_metric(metric, options.get("p", 2), n_columns).formula
    return formula, lambda x, y: cdist(x, y, metric.replace("manhattan", "cityblock"), **options)


def test_put_sets_rows_and_columns(target, run, rng):
    matrix, values, ids = (
        target.round(rng.normal(size=(6, 6))),
        target.round(rng.normal(size=(3, 6))),
        np.array([4, 0, 3]),
    )
    by_rows, by_columns = matrix.copy(), matrix.copy()
    by_rows[ids], by_columns[:, ids] = values, values.T
    target.assert_close(run(lambda b, *arrays: b.put(*arrays), matrix, ids, values), by_rows)
    target.assert_close(run(lambda b, *arrays: b.put_columns(*arrays), matrix, ids, values), by_columns)


def test_loop_and_when_follow_their_conditions(target, run):
    def doubled_past_100(backend, start):
        value = backend.loop(lambda value: value[0] < 100, lambda value: 2 * value, start)
        return backend.when(value[0] > 150, lambda value: -value, value)

    target.assert_close(run(doubled_past_100, np.array([3.0])), [-192])
    target.assert_close(run(doubled_past_100, np.array([1.0])), [128])
    target.assert_equal(
        run(lambda b, start: b.repeat(4, lambda i, value: 10 * value + i, start), np.array([9])), [90123]
    )


@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_for_rows_visits_the_masked_rows(target, run, rng, share):
    def mark(backend, mask, out):
        return backend.for_rows(mask, lambda rows, out: backend.put(out, rows, rows), out, 5000)

    mask = rng.random(101) < share
    target.assert_equal(run(mark, mask, np.full(101, -1)), np.where(mask, np.arange(101), -1))


def test_map_rows_and_sum_rows_cover_each_row_once(target, run, rng):
    def both(backend, x):
        mapped = backend.map_rows(lambda rows: (2 * x[rows, ...], backend.indices(rows)), 101, 5000)
        return *mapped, *backend.sum_rows(lambda rows: (backend.xp.sum(x[rows, ...], axis=0),), 101, 5000)

    x = target.round(rng.random((101, 3)))
    doubled, numbers, total = run(both, x)
    target.assert_close(doubled, 2 * x)
    target.assert_equal(numbers, np.arange(101))
    target.assert_close(total, x.sum(axis=0))


def test_uniform_reads_one_table_on_every_backend(target):
    drawn = target.backend().to_host(target.backend().uniform(7, range(2, 5), (4,)))
    np.testing.assert_allclose(drawn, np.random.default_rng(7).random((5, 4))[2:], rtol=1e-7)


@pytest.mark.parametrize("extreme", [-9.0, np.inf, -np.inf, np.nan])
def test_largest_magnitude(target, run, rng, extreme):
    x = rng.random((300, 70))
    x[211, 5] = extreme
    found = target.host(run(lambda b, x: b.largest_magnitude(x), x))
    assert found == 9 if np.isfinite(extreme) else not np.isfinite(found)


def test_column_sums_and_lowest(target, run, rng):
    x = target.round(rng.random((3000, 5)) + 1e4)
    sums, lowest = run(lambda b, x: (b.column_sums(x, x[0, :]), b.lowest(x.mT, 7)), x)
    np.testing.assert_allclose(target.backend().to_host(sums), (x - x[0]).sum(axis=0), rtol=target.rtol)
    target.assert_equal(lowest, np.argsort(x.T, axis=1, kind="stable")[:, :7])


@pytest.mark.parametrize("metric", FORMULA_METRICS)
def test_distance_block_and_condensed_distances(target, run, rng, metric):
    x, y = rows_for(metric, rng, target, (70, 19)), rows_for(metric, rng, target, (133, 19))
    x[41] = x[3]
    (formula, oracle), factor = formula_and_oracle(metric, 19), 0.5 ** METRICS[metric].degree
    unit = 0.5 if METRICS[metric].degree else 1.0

    def forms(backend, x, y):
        blocks = (backend.distance_block(x, other, formula, unit) for other in (y, None))
        return *blocks, backend.condensed_distances(x, formula, unit)

    between, within, condensed = run(forms, x, y)
    target.assert_close(between, oracle(x, y) * factor)
    target.assert_close(within, oracle(x, x) * factor)
    target.assert_close(condensed, squareform(oracle(x, x), checks=False) * factor)
    within = target.host(within)
    assert np.array_equal(within, within.T)
    assert within[3, 41] == 0 == within.diagonal().max()


@pytest.mark.parametrize("shape", [(1, 1), (2, 1100), (601, 3)])
def test_distance_block_at_the_edges_of_tiles(target, run, rng, shape):
    x = target.round(rng.normal(size=shape))
    target.assert_close(run(lambda b, x: b.distance_block(x, None, SQUARES), x), cdist(x, x, "sqeuclidean"))
    if len(x) > 1:
        target.assert_close(run(lambda b, x: b.condensed_distances(x, SQUARES), x), pdist(x, "sqeuclidean"))


@pytest.mark.dtype("float32")
def test_large_distance_blocks_keep_the_digits_of_close_pairs(target, run, rng):
    x = rng.normal(size=(520, 33)) + 1e4 * (np.arange(520) > 400)[:, None]
    x[300], x[7] = x[2], x[9] + 1e-5
    x, formula = target.round(x), METRICS["euclidean"].formula
    matrix = run(lambda b, x: b.distance_block(x, None, formula), x)
    target.assert_close(matrix, cdist(x, x), rtol=1e-6, scale=0)
    assert np.array_equal(target.host(matrix), target.host(matrix).T)


def test_pair_positions_are_scipys(target, run):
    first, second = np.triu_indices(9, 1)
    target.assert_equal(run(lambda b, i, j: pairs.positions(b, j, i, 9), first, second), np.arange(36))


def clusters(rng, target, n_points, n_columns, offsets, shift=0.0):
    """Points with every term in use, and their scores."""
    anchors = target.round(blobs(rng, n_points, n_columns) + shift)
    offsets = target.round(rng.normal(size=anchors.shape) * 0.1) if offsets else None
    spread, damping = (
        target.round(rng.random(n_points) * 0.1),
        target.round(0.5 / rng.integers(1, 5, n_points)),
    )
    groups = rng.integers(-3, 30, n_points)
    means = anchors - shift + (0 if offsets is None else offsets)
    scores = (cdist(means, means, "sqeuclidean") + spread + spread[:, None]) / (damping + damping[:, None])
    scores[(groups == groups[:, None]) | (groups < 0)] = np.inf
    return Points(anchors, spread, damping, groups, offsets), scores


@pytest.mark.parametrize(("n_columns", "offsets"), [(2, True), (37, True), (37, False)])
def test_two_nearest_and_paired_scores(target, run, rng, n_columns, offsets):
    points, scores = clusters(rng, target, 203, n_columns, offsets, shift=1e4)
    rows, columns = np.flatnonzero(points.groups >= 0)[3:], rng.integers(203, size=203)

    def both(backend, points, rows, columns):
        paired = backend.paired_scores(points, rows, points, columns[: rows.shape[0]])
        return backend.two_nearest(points, rows, points, SQUARES), paired

    found, paired = run(both, points, rows, columns)
    target.assert_equal(found.index, scores[rows].argmin(axis=1))
    target.assert_close(found.score, np.sort(scores[rows])[:, 0])
    target.assert_close(found.runner_up, np.sort(scores[rows])[:, 1])
    np.testing.assert_allclose(target.host(paired), scores[rows, columns[: len(rows)]], rtol=target.rtol)


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "jaccard"])
def test_two_nearest_gives_ties_to_the_lowest_index(target, run, rng, metric):
    x, (formula, oracle) = rng.integers(2, size=(150, 5)).astype(float), formula_and_oracle(metric, 5)

    def nearest(backend, x):
        points = plain_points(backend, x, backend.arange(150))
        return backend.two_nearest(points, backend.arange(150), points, formula)

    target.assert_equal(run(nearest, x).index, (oracle(x, x) + np.diag(np.full(150, np.inf))).argmin(axis=1))


def test_a_search_in_spatial_order_gives_ties_to_the_lowest_index(target, run, rng):
    x = rng.permutation(np.indices((24, 24)).reshape(2, -1).T * 1.0)  # Enough rows for numba's k-d tree.

    def nearest(backend, x):
        rows = backend.arange(576)
        points = plain_points(backend, x, rows)._replace(ranks=backend.spatial_ranks(x))
        assert points.ranks is not None or target.library != "numba"
        return backend.two_nearest(points, rows, points, SQUARES)

    target.assert_equal(run(nearest, x).index, (cdist(x, x) + np.diag(np.full(576, np.inf))).argmin(axis=1))


@pytest.mark.parametrize("far", [0, 1e4], ids=["one cloud", "two far clouds"])
def test_screened_search_is_exact_and_bounds_the_rest(target, run, rng, far):
    points, _ = clusters(rng, target, 203, 37, False)
    points = points._replace(anchors=target.round(points.anchors + far * (np.arange(203) % 2)[:, None]))
    scores = cdist(points.anchors, points.anchors, "sqeuclidean") + points.spread + points.spread[:, None]
    scores /= points.damping + points.damping[:, None]
    scores[(points.groups == points.groups[:, None]) | (points.groups < 0)] = np.inf
    rows = np.flatnonzero(points.groups >= 0)

    def screened(backend, points, rows):
        points, frame = search.sketched(backend, points, 10**9)
        assert frame is not None
        xp, (absolute, relative) = backend.xp, backend.screen_error(points.sketch.dtype, 37)
        bare = points._replace(spread=-absolute * points.norms, damping=xp.full_like(points.norms, 0.5))
        guess = backend.screen(bare, rows, bare, 1)
        floor = xp.astype(guess.beyond * (1 - relative), points.anchors.dtype) / frame.factor**2
        return search.nearest(backend, points, rows, points, frame), guess.index, floor

    found, guessed, floor = run(screened, points, rows)
    squares = np.where(np.isinf(scores), np.inf, cdist(points.anchors, points.anchors, "sqeuclidean"))[rows]
    np.put_along_axis(squares, target.host(guessed, "i"), np.inf, axis=1)
    assert np.all(target.host(floor) <= squares.min(axis=1))
    target.assert_equal(found.index, scores[rows].argmin(axis=1))
    target.assert_close(found.score, scores[rows].min(axis=1))
    assert np.all(target.host(found.runner_up) <= np.sort(scores[rows])[:, 1] * (1 + target.rtol))


@pytest.mark.parametrize("n_columns", [1, 3])
def test_a_spatial_index_changes_no_answer(target, run, rng, n_columns):
    # Whole numbers and halves: scores are exact, and many tie.
    anchors, offsets = (
        rng.integers(12, size=(1100, n_columns)) + 4096.0,
        rng.integers(-1, 2, size=(1100, n_columns)) / 2,
    )
    spread, damping = rng.integers(2, size=1100) / 4, np.full(1100, 0.5)
    groups = np.where(
        rng.random(1100) < 0.4, -1, anchors[:, 0].astype(int) // 3 % 3 * 2 + rng.integers(2, size=1100)
    )
    scores = cdist(anchors + offsets, anchors + offsets, "sqeuclidean") + spread + spread[:, None]
    scores[(groups == groups[:, None]) | (groups < 0)] = np.inf
    rows = np.flatnonzero(groups >= 0)[::2]

    def indexed(backend, points, rows):
        points = points._replace(ranks=backend.spatial_ranks(points.anchors))
        assert (points.ranks is not None) == (target.library == "numba")
        return backend.two_nearest(points, rows, points, SQUARES)

    found = run(indexed, Points(anchors, spread, damping, groups, offsets), rows)
    target.assert_equal(found.index, scores[rows].argmin(axis=1))
    target.assert_close(found.runner_up, np.sort(scores[rows])[:, 1])


def test_meeting_heights(target, run):
    places, spanning, heights = np.array([2, 0, 3, 1]), np.array([0, 2, 1]), np.array([5.0, 7, 6])
    target.assert_close(
        run(lambda b, *arrays: b.meeting_heights(*arrays), places, spanning, heights), [6, 7, 6, 6, 5, 6]
    )


def test_column_range_and_squares(target, run, rng):
    x, scale = target.round(rng.normal(size=(5000, 7))), target.round(rng.random(7) + 1)

    def both(backend, x, scale):
        squares = backend.column_squares(x, Standardizer(None, None, scale))
        return backend.column_range(x), backend.xp.astype(squares, x.dtype)

    extremes, squares = run(both, x, scale)
    target.assert_close(extremes, [x.min(axis=0), x.max(axis=0)])
    target.assert_close(squares, ((x / scale) ** 2).sum(axis=0))


def test_cycle_roots(target, run):
    follows = np.array([1, 2, 3, 1, 5, 4, 6, 0, 7, 10, 11, 12, 9, 12])
    target.assert_equal(
        run(lambda b, follows: b.cycle_roots(follows), follows), [1, 1, 1, 1, 4, 4, 6, 1, 1, 9, 9, 9, 9, 9]
    )


def test_row_minima_skip_barred_columns(target, run, rng):
    matrix, groups = rng.integers(9, size=(77, 77)).astype(float), rng.integers(-1, 6, 77)
    matrix[:, groups < 0] = np.nan
    rows = np.flatnonzero(groups >= 0)
    masked = np.where((groups == groups[:, None]) | (groups < 0), np.inf, matrix)[rows]
    columns, values = run(lambda b, *arrays: b.row_minima(*arrays), matrix, rows, groups)
    target.assert_equal(columns, masked.argmin(axis=1))
    target.assert_close(values, masked.min(axis=1))


@pytest.mark.parametrize(
    ("method", "n_pairs"),
    [(name, 5) for name in ("complete", "average", "weighted", "ward")]
    + [(name, 1) for name in ("ward", "centroid", "median", "flexible")],
)
def test_merge_rows_applies_lance_williams(target, run, rng, method, n_pairs):
    matrix, sizes = (
        target.round(squareform(pdist(rng.normal(size=(45, 30))))),
        rng.integers(1, 9, 45).astype(float),
    )
    slots, rule = rng.permutation(45), find_method(method, -0.25)
    keep, gone, dead = np.sort(slots[:n_pairs]), slots[10 : 10 + n_pairs], slots[20:25]
    sizes[dead] = 0
    merged = run(
        lambda b, *arrays: b.merge_rows(*arrays, rule.formula, rule.beta),
        matrix,
        sizes,
        Pairs(keep, gone, matrix[keep, gone]),
    )
    for a, b in zip(keep, gone, strict=True):
        matrix[a] = matrix[:, a] = merged_row(
            method, matrix[a], matrix[b], matrix[a, b], sizes[a], sizes[b], sizes
        )
        sizes[a], sizes[b] = sizes[a] + sizes[b], 0
    defined = np.outer(sizes, sizes) * (1 - np.eye(45)) > 0
    np.testing.assert_allclose(target.host(merged)[defined], matrix[defined], rtol=target.rtol)


def test_shrink_matrix_keeps_rows_and_columns(target, run, rng):
    matrix, kept = target.round(rng.random((301, 301))), np.flatnonzero(rng.random(301) < 0.5)
    target.assert_close(
        run(lambda b, *arrays: b.shrink_matrix(*arrays), matrix, kept), matrix[np.ix_(kept, kept)]
    )


def test_join_edges_numbers_nodes_as_scipy(target, run, rng):
    x = rng.normal(size=(40, 2))
    edges, z = minimum_spanning_tree(cdist(x, x)).tocoo(), hierarchy.linkage(x, "single")
    order = np.argsort(edges.data)
    merges, sizes = run(
        lambda b, *ends: b.join_edges(*ends), edges.row[order].astype(int), edges.col[order].astype(int)
    )
    target.assert_equal(merges, z[:, :2])
    target.assert_equal(sizes, z[:, 3])


@pytest.mark.parametrize(
    ("n_sets", "n_runs", "n_centers", "n_columns"),
    [(1, 1, 70, 67), (2, 2, 21, 130), (1, 1, 150, 3), (1, 3, 5, 4), (3, 3, 19, 4)],
)
def test_assign_finds_the_lowest_nearest_center_whatever_it_remembers(
    target, run, rng, n_sets, n_runs, n_centers, n_columns
):
    # Small whole numbers: distances are exact, and many tie.
    x = rng.integers(6, size=(n_sets, 700, n_columns)).astype(float)
    centers = rng.integers(6, size=(n_runs, n_centers, n_columns)).astype(float)
    steps = rng.integers(-1, 2, size=(4, *centers.shape)) * (rng.random((4, *centers.shape)) < 0.03) / 4
    path = centers + np.cumsum(steps, axis=0)
    path[2:, :, 1] = x[0, 5]

    def follow(backend, x, path):
        found = [backend.assign(x, path[0, ...])]
        for step in range(1, 4):
            found.append(backend.assign(x, path[step, ...], found[-1]))
        return [assignment.labels for assignment in found]

    for labels, centers in zip(run(follow, x, path), path, strict=True):
        target.assert_equal(
            labels, [cdist(x[r % n_sets], centers[r], "sqeuclidean").argmin(axis=1) for r in range(n_runs)]
        )


@pytest.mark.parametrize(("n_sets", "weighted"), [(1, False), (3, True)])
def test_moments_sum_the_moved_rows(target, run, rng, n_sets, weighted):
    x, centers = (
        target.round(rng.normal(size=(n_sets, 900, 11)) + 50),
        target.round(rng.normal(size=(3, 6, 11)) + 50),
    )
    weights = target.round(rng.random(900)) if weighted else np.ones(900)
    before = rng.integers(-1, 5, size=(3, 900))
    after = np.where(rng.random((3, 900)) < 0.3, rng.integers(-1, 5, size=(3, 900)), before)

    def sums(backend, x, weights, centers, after, before):
        weights = backend.xp.astype(weights, backend.wide) if weighted else None
        return backend.moments(x, weights, centers, after), backend.moments(
            x, weights, centers, after, before
        )

    for found, old in zip(
        run(sums, x, weights, centers, after, before), (np.full_like(before, -1), before), strict=True
    ):
        signs = (after[:, None] == np.arange(6)[:, None]) * 1 - (old[:, None] == np.arange(6)[:, None])
        gaps, shares = x[:, None] - centers[:, :, None], signs * weights
        target.assert_equal(found.moved, (after != old).sum(axis=1))
        target.assert_equal(found.sizes, signs.sum(axis=2))
        expected = (
            shares.sum(axis=2),
            np.einsum("rkn,rknd->rkd", shares, gaps),
            (shares * (gaps**2).sum(axis=3)).sum(axis=2),
        )
        for actual, wanted in zip(found[2:], expected, strict=True):
            np.testing.assert_allclose(
                target.backend().to_host(actual), wanted, atol=target.rtol * np.abs(wanted).max()
            )


@pytest.mark.parametrize(("n_sets", "n_trials"), [(1, 3), (2, 18)])
def test_capped_squares(target, run, rng, n_sets, n_trials):
    x, trials = (
        target.round(rng.normal(size=(n_sets, 530, 5))),
        target.round(rng.normal(size=(2, n_trials, 5))),
    )
    weights, caps = target.round(rng.random(530)), target.round(rng.random((2, 530)) * 8)
    expected = np.minimum(((x[:, None] - trials[:, :, None]) ** 2).sum(axis=3) * weights, caps[:, None])
    target.assert_close(run(lambda b, *arrays: b.capped_squares(*arrays), x, weights, trials, caps), expected)


def test_assign_settles_close_calls_from_differences(target, run, rng):
    # Far apart, so that within a cloud no product tells the centers apart.
    x = target.round(rng.normal(size=(1100, 20)) + 1e4 * (np.arange(1100) % 11 == 0)[:, None])
    path = np.stack([x[:70], target.round(x[:70] + rng.normal(size=(70, 20)) * 0.02)])[:, None]

    def follow(backend, x, path):
        first = backend.assign(x, path[0, ...])
        return first.labels, backend.assign(x, path[1, ...], first).labels

    for labels, centers in zip(run(follow, x[None], path), path, strict=True):
        target.assert_equal(labels, [cdist(x, centers[0]).argmin(axis=1)])


def test_advance_means_moves_only_runs_that_need_no_checks(target, run, rng):
    # The runs: one that advances, no row moved, an empty cluster, lost weight, lost squares, a small shift.
    centers, offset = (target.round(rng.normal(size=(6, 5, 70))) for _ in range(2))
    weight, square, moved, least = np.full((6, 5), 3.0), np.full((6, 5), 900.0), np.ones(6, int), np.zeros(6)
    peak_weight, peak_square = weight.copy(), square.copy()
    moved[1], weight[2, 4], peak_weight[2, 4], peak_weight[3, 1], peak_square[4, 0] = 0, 0, 0, 24, 1e6
    least[[0, 5]] = ((offset / 3) ** 2).sum(axis=(1, 2))[[0, 5]] * [0.99, 1.01]

    def advance(backend, centers, moved, *floats):
        least, peak_square, peak_weight, *sums = (backend.xp.astype(a, backend.wide) for a in floats)
        sums = Moments(moved, backend.full((6, 5), 2, backend.index), *sums)
        return backend.advance_means(Clusters(centers, sums, peak_square, peak_weight), sums, least)

    found, advanced = run(advance, centers, moved, least, peak_square, peak_weight, weight, offset, square)
    assert list(target.host(advanced, "b")) == [True] + [False] * 5
    step = np.zeros_like(offset)
    step[0] = offset[0] / 3
    target.assert_close(found.centers, centers + step)
    target.assert_equal(found.sums.sizes, np.full((6, 5), 4))
    expected = (
        2 * weight,
        2 * offset - 6 * step,
        2 * square - 6 * (step**2).sum(axis=2),
        np.maximum(peak_square, 2 * square),
        np.maximum(peak_weight, 2 * weight),
    )
    for actual, wanted in zip((*found.sums[2:], *found[2:]), expected, strict=True):
        np.testing.assert_allclose(target.backend().to_host(actual), wanted, target.rtol, target.rtol)


@pytest.mark.parametrize("weighted", [False, True])
def test_best_trial_lowers_the_total_most(target, run, rng, weighted):
    x, trials = target.round(blobs(rng, 1100, 19) + 1e3), np.array([[5, 900, 31], [1099, 1099, 7]])
    weights = target.round(rng.random(1100) * (rng.random(1100) < 0.9)) if weighted else np.ones(1100)
    caps = target.round(cdist(x[:9], x, "sqeuclidean").min(axis=0) * weights * [[1], [0.9]])
    masses = np.minimum(((x - x[trials][:, :, None]) ** 2).sum(axis=3) * weights, caps[:, None])
    best = masses.sum(axis=2).argmin(axis=1)

    def choose(backend, x, weights, trials, caps):
        return backend.best_trial(x, weights if weighted else None, trials, caps)[:3]

    rows, mass, block_sums = run(choose, x[None], weights, trials, caps)
    target.assert_equal(rows, trials[[0, 1], best])
    target.assert_close(mass, masses[[0, 1], best])
    expected = np.add.reduceat(masses[[0, 1], best], [0, 1024], axis=1)
    np.testing.assert_allclose(target.backend().to_host(block_sums), expected, rtol=target.rtol)


def test_sample_rows_inverts_the_running_sums(target, run, rng):
    mass, draws = rng.integers(3, size=(2, 2500)) * 1.0, rng.integers(64, size=(2, 5, 2)) / 64
    mass[1, :1030], draws[:, 0] = 0, 0

    def invert(values, draw):
        return np.searchsorted(np.cumsum(values), draw * values.sum(), side="right")

    def row(mass, sums, first, second):
        top = 1024 * invert(sums, first)
        return top + invert(mass[top : top + 1024], second)

    sums = np.add.reduceat(mass, [0, 1024, 2048], axis=1)
    expected = [[row(mass[r], sums[r], *pair) for pair in draws[r]] for r in range(2)]
    target.assert_equal(run(lambda b, *arrays: b.sample_rows(*arrays), mass, sums, draws), expected)


def test_standardize_and_segment_sum(target, run, rng):
    x, ids = target.round(rng.normal(size=(500, 21))), rng.integers(5, size=500) * 2
    parts = target.round(rng.random((3, 21)) + 1)

    def both(backend, x, ids, parts):
        by = Standardizer(parts[0, :], parts[1, :], parts[2, :])
        return backend.standardize(x, by), backend.xp.astype(backend.segment_sum(x, ids, 10), x.dtype)

    standard, sums = run(both, x, ids, parts)
    target.assert_close(standard, (x - parts[0] - parts[1]) / parts[2])
    target.assert_close(sums, [x[ids == k].sum(axis=0) for k in range(10)])


@pytest.mark.parametrize("n_columns", [3, 70])
def test_column_products_and_thin_product(target, run, rng, n_columns):
    x, block = (
        target.round(rng.normal(size=(301, n_columns)) + 5),
        target.round(rng.normal(size=(n_columns, 11))),
    )
    parts = target.round(rng.random((3, n_columns)) + 1)

    def both(backend, x, parts, block):
        products = backend.column_products(x, Standardizer(parts[0, :], parts[1, :], parts[2, :]))
        return backend.xp.astype(products, x.dtype), backend.thin_product(x, block)

    products, product = run(both, x, parts, block)
    standard = (x - parts[0] - parts[1]) / parts[2]
    target.assert_close(products, standard.T @ standard)
    target.assert_close(product, x @ block)


def test_project_gives_scores_and_lengths(target, run, rng):
    x, axes = target.round(rng.normal(size=(70, 37)) + 5), target.round(rng.normal(size=(67, 37)))
    parts, gains = target.round(rng.random((3, 37)) + 1), target.round(rng.random(67))

    def project(backend, x, parts, axes, gains):
        return backend.project(x, Standardizer(parts[0, :], parts[1, :], parts[2, :]), axes, gains, None)

    scores, lengths = run(project, x, parts, axes, gains)
    standard = (x - parts[0] - parts[1]) / parts[2]
    target.assert_close(scores, standard @ axes.T * gains)
    target.assert_close(lengths, np.linalg.norm(standard, axis=1))


def test_lowest_in_group_and_group_extents(target, run, rng):
    matrix, groups = rng.integers(20, size=(150, 150)).astype(float), rng.integers(40, size=150) * 3
    inside = groups == groups[:, None]

    def both(backend, matrix, groups):
        totals, farthest = backend.group_extents(matrix, groups)
        return (
            backend.lowest_in_group(matrix[0, :], groups),
            backend.xp.astype(totals, matrix.dtype),
            farthest,
        )

    lowest, totals, farthest = run(both, matrix, groups)
    target.assert_equal(lowest, np.where(inside, matrix[0], np.inf).argmin(axis=1))
    target.assert_close(totals, (matrix * inside).sum(axis=1))
    target.assert_equal(farthest, np.where(inside, matrix, -1).argmax(axis=1))


def test_asymmetry_and_square_form(target, run, rng):
    matrix = target.round(rng.normal(size=(301, 301)))
    upper = matrix[np.triu_indices(301, 1)]

    def all_three(backend, matrix, upper):
        unit = backend.full((), 4, matrix.dtype)
        return backend.asymmetry(matrix, 0.25), [
            backend.square_form(form, 301, unit) for form in (matrix, upper)
        ]

    (excess, lowest), squares = run(all_three, matrix, upper)
    target.assert_close(excess, (np.abs(matrix - matrix.T) - 0.25 * np.maximum(matrix, matrix.T)).max())
    target.assert_close(lowest, matrix.min())
    for square in squares:
        target.assert_close(square, squareform(np.maximum(upper, 0)) / 4)


@pytest.mark.parametrize(("start", "width"), [(0, 90), (50, 33)])
def test_swap_costs_are_the_changes_in_total_distance(target, run, rng, start, width):
    matrix, medoids = (
        target.round(squareform(pdist(rng.normal(size=(90, 3))))),
        rng.permutation(90)[:8].reshape(2, 4),
    )
    ordered = np.sort(matrix[medoids], axis=1)

    def costs(backend, matrix, *assigned):
        changes = backend.swap_costs(
            matrix, backend.full((), start, backend.index), width, NearestMedoids(*assigned), 4
        )
        return backend.xp.astype(changes, matrix.dtype)

    expected = [
        [
            np.minimum(matrix[np.delete(chosen, m)].min(axis=0), matrix[start : start + width]).sum(axis=1)
            - cost
            for m in range(4)
        ]
        for chosen, cost in zip(medoids, ordered[:, 0].sum(axis=1), strict=True)
    ]
    target.assert_close(
        run(costs, matrix, matrix[medoids].argmin(axis=1), ordered[:, 0], ordered[:, 1]), expected
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_stress_pulls(target, run, rng, weighted):
    points = target.round(rng.normal(size=(530, 3)))
    points[7] = points[520]
    targets, weights = (target.round(squareform(rng.random(530 * 529 // 2))) for _ in range(2))
    pulls, errors = run(
        lambda b, *arrays: b.stress_pulls(*arrays), targets, weights if weighted else None, points
    )
    actual, weights = cdist(points, points), weights if weighted else 1
    ratios = weights * targets / np.where(actual > 0, actual, np.inf)
    target.assert_close(pulls, (ratios[..., None] * (points[:, None] - points)).sum(axis=1))
    np.testing.assert_allclose(
        target.backend().to_host(errors), (weights * (targets - actual) ** 2).sum(axis=1), rtol=target.rtol
    )
