import tracemalloc

import numpy as np
import pytest
from scipy.spatial import distance

import xpcluster as xc
from xpcluster._data.metrics import METRICS
from xpcluster._primitives import pairs

f4 = np.float32


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_is_scipys(target, rng, metric):
    x, y = (
        target.round(np.round(rng.normal(size=(n, 7)), 0 if metric in ("hamming", "jaccard") else 9))
        for n in (30, 9)
    )
    name, options = metric.replace("manhattan", "cityblock"), {"p": 1.5} if metric == "minkowski" else {}
    between = xc.pairwise_distances(target.asarray(x), target.asarray(y), metric=metric, **options)
    target.assert_close(between, distance.cdist(x, y, name, **options))
    target.assert_close(
        xc.pdist(target.asarray(x), metric=metric, **options), distance.pdist(x, name, **options)
    )


@pytest.mark.parametrize(
    ("p", "expected"), [(1, 700), (2, 500), (np.inf, 400), (200, 400), (0.5, 700 + 2 * 120000**0.5)]
)
def test_minkowski_powers_do_not_overflow(target, p, expected):
    target.assert_close(xc.pdist(target.asarray([[300.0, 0], [0, 400]]), metric="minkowski", p=p), [expected])


def test_one_row_has_no_pairs(target):
    target.assert_close(xc.pdist(target.asarray([[1.0, 2]])), np.zeros(0))
    target.assert_close(xc.pairwise_distances(target.asarray([[1.0, 2]])), [[0]])


def test_data_far_from_the_origin_keeps_its_digits(target, rng):
    x = target.round(rng.normal(size=(200, 8)) + 1e4 if target.single else rng.normal(size=(200, 3)) + 1.7e9)
    target.assert_close(xc.pairwise_distances(target.asarray(x)), distance.cdist(x, x), scale=0)


def test_tight_groups_far_apart_keep_their_digits(target, rng):
    x = target.round(f4(rng.normal(size=(200, 16)) * 1e-3 + np.repeat([[-100], [100]], 100, 0)))
    matrix = xc.pairwise_distances(target.asarray(x))
    target.assert_close(matrix, distance.cdist(x, x), scale=0)
    assert float(matrix[0, 1]) == pytest.approx(0.00402302, rel=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_equal_rows_are_at_exactly_zero(target, rng, metric):
    x = np.tile(f4(rng.normal(size=(100, 64)) * 10), (2, 1))
    alone = target.host(xc.pairwise_distances(target.asarray(x), metric=metric))
    against_copy = target.host(xc.pairwise_distances(target.asarray(x), target.asarray(x), metric=metric))
    assert np.array_equal(alone, alone.T)
    for matrix in (alone, against_copy):
        assert np.array_equal(matrix == 0, np.tile(np.eye(100, dtype=bool), (2, 2)))


@pytest.mark.parametrize("size", [1e20, 1e-25, 1e-37, 5e37])
def test_distances_are_right_when_squares_are_out_of_range(target, size):
    size = size if target.single else size**8
    target.assert_close(xc.pdist(target.asarray([[3 * size, 0], [0, 4 * size]])), [5 * size])


def test_a_tiny_gap_beside_an_ordinary_one(target):
    target.assert_close(xc.pdist(target.asarray([[0.0], [1e-25], [1]])), [1e-25, 1, 1], scale=0)


def test_a_result_out_of_range_is_refused(target):
    x = target.asarray([[0.0], [np.finfo(target.dtype).max / 4]])
    with pytest.raises(ValueError, match=r"overflow.*Rescale"):
        xc.pairwise_distances(x, metric="sqeuclidean")


def test_narrow_types_are_widened(target):
    x = target.asarray([[10, 200], [250, 3]], np.uint8)
    for metric, expected in {"euclidean": 310.497987, "manhattan": 437, "cosine": 0.938082}.items():
        assert float(xc.pdist(x, metric=metric)[0]) == pytest.approx(expected, rel=1e-6)
    if target.library != "strict":  # The standard has no float16.
        halves = xc.asarray(xc.pdist(target.asarray([[300, 0], [0, 400]], np.float16)), "numpy")
        assert (halves.dtype, halves[0]) == (np.float32, 500)


def test_rows_without_a_direction_are_refused_and_tiny_ones_are_not(target):
    with pytest.raises(ValueError, match="Row 0 of x is all zeros"):
        xc.pdist(target.asarray([[0, 0], [1, 2.0]]), metric="cosine")
    with pytest.raises(ValueError, match="Row 1 of y is constant"):
        xc.pairwise_distances(
            target.asarray([[1, 2, 4.0]]), target.asarray([[1, 2, 4], [0.1, 0.1, 0.1]]), metric="correlation"
        )
    for size in (1e-7, 1e-25, 1e30):
        target.assert_close(
            xc.pdist(target.asarray(np.array([[1, 0], [1, 1]]) * size), metric="cosine"), [1 - 0.5**0.5]
        )


def test_cosine_stays_within_its_range(target, rng):
    x = rng.normal(size=(1, 64)) * rng.normal(size=(200, 1))
    matrix = target.host(xc.pairwise_distances(target.asarray(x), metric="cosine"))
    assert 0 <= matrix.min() <= matrix.max() <= 2
    np.testing.assert_allclose(matrix, distance.cdist(x, x, "cosine"), atol=1e-6)


@pytest.mark.dtype("float32")
def test_default_device_settings_are_accurate_and_kept(target, rng):
    x = target.round(rng.normal(size=(512, 4)))
    target.assert_close(xc.pairwise_distances(target.asarray(x)), distance.cdist(x, x), rtol=1e-6, scale=0)
    if target.library == "jax":
        config = pytest.importorskip("jax").config
        assert (config.jax_default_matmul_precision, config.jax_enable_x64) == (None, False)


def test_positions_past_two_to_the_31_do_not_wrap(target):
    backend, first, second = target.backend(), target.asarray([69998]), target.asarray([69999])
    if target.library.startswith("jax") and target.single:
        with pytest.raises(ValueError, match="jax_enable_x64"):
            pairs.positions(backend, first, second, 70000)
    else:
        target.assert_equal(pairs.positions(backend, first, second, 70000), [2449964999])
    first, second = target.asarray([59998]), target.asarray([59999])
    target.assert_equal(pairs.positions(backend, first, second, 60000), [1799969999])


@pytest.mark.dtype("float32")
def test_manhattan_never_holds_all_differences(target, rng):
    n_rows = 1000 if target.library in ("numpy", "strict") else 4000  # The portable route is slow.
    x = target.round(rng.normal(size=(n_rows, 512)))
    data = target.asarray(x)
    xc.pairwise_distances(data[:99, :], metric="manhattan")
    with xc.memory_budget(2**23):
        tracemalloc.start()
        matrix = xc.pairwise_distances(data, metric="manhattan")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4 * (n_rows**2 + x.size) + 2**24
    target.assert_close(matrix[-3:, :], distance.cdist(x[-3:], x, "cityblock"))
