"""The Triton kernels without a GPU: they pass the suite in the interpreter, and compile for real cards."""

import importlib.util
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest

from support.kernel_names import declared_kernels
from support.paths import TESTS
from support.targets import Target
from support.triton_interpreter import LAUNCH_LOG
from xpcluster._data.metrics import METRICS
from xpcluster._linkage.merging import merge_closest
from xpcluster._linkage.methods import METHODS
from xpcluster._primitives import search
from xpcluster._primitives.centers import Clusters
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.medoids import Medoids
from xpcluster._primitives.points import plain_points
from xpcluster._primitives.records import Frame, Ledger, NearestMedoids, Neighbours, Standardizer
from xpcluster._primitives.shortlists import Shortlists

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed"),
]

INTERPRETED = {
    "primitives/test_primitives.py": [
        "test_distance_block_and_condensed_distances",
        "test_distance_block_at_the_edges_of_tiles",
        "test_two_nearest_and_paired_scores",
        "test_two_nearest_gives_ties_to_the_lowest_index",
        "test_screened_search_is_exact_and_bounds_the_rest",
        "test_merge_rows_applies_lance_williams",
        "test_assign_finds_the_lowest_nearest_center_whatever_it_remembers[triton-float32-1-1-70-67]",
        "test_moments_sum_the_moved_rows",
        "test_capped_squares",
        "test_assign_settles_close_calls_from_differences[triton-float32]",
        "test_advance_means_moves_only_runs_that_need_no_checks",
        "test_best_trial_lowers_the_total_most[triton-float32-True]",
        "test_sample_rows_inverts_the_running_sums[triton-float32]",
        "test_large_distance_blocks_keep_the_digits_of_close_pairs",
        "test_largest_magnitude[triton-float32-nan]",
        "test_column_sums_and_lowest",
        "test_column_range_and_squares[triton-float32]",
        "test_column_products_and_thin_product[triton-float32-70]",
        "test_project_gives_scores_and_lengths[triton-float32]",
        "test_standardize_and_segment_sum[triton-float32]",
        "test_lowest_in_group_and_group_extents[triton-float32]",
        "test_stress_pulls[triton-float32-True]",
    ],
    "primitives/test_merging.py": [
        "test_steps_search_lazily_and_keep_neighbours",
        "test_steps_on_means_give_scipys_tree[triton-float32-40-3]",
        "test_a_shortlist_holds_the_nearest_and_bounds_the_rest[triton-float32-300]",
    ],
    "primitives/test_rounds.py": [
        "test_search_matrix_renews_only_stale_rows",
        "test_search_points_is_exact_and_its_lists_answer_again[triton-float32-True]",
        "test_a_round_merges_exactly_the_reciprocal_pairs",
        "test_shrink_matrix_and_matrix_rows[triton-float32]",
    ],
    "primitives/test_swaps_and_splits.py": [
        "test_best_swap_is_the_first_lowest_change[triton-float32-50-33]",
        "test_make_swap_reassigns_rows_only_where_the_cost_falls[triton-float32]",
        "test_splinters_follow_the_book[triton-float32]",
    ],
    "algorithms/test_distances.py": [
        "test_data_far_from_the_origin_keeps_its_digits",
        "test_tight_groups_far_apart_keep_their_digits",
        "test_equal_rows_are_at_exactly_zero[triton-float32-euclidean]",
        "test_distances_are_right_when_squares_are_out_of_range",
    ],
    "algorithms/test_kmeans.py": [
        "test_shifted_and_rescaled_data_gives_the_same_groups",
        "test_close_groups_far_from_the_mean_are_told_apart",
    ],
    "algorithms/test_linkage.py": [
        "test_trees_are_scipys[triton-float32-ward]",
        "test_trees_are_scipys[triton-float64-single]",
        "test_trees_are_scipys[triton-float32-centroid]",
        "test_trees_are_scipys[triton-float64-average]",
    ],
    "backends/test_triton.py": [
        "test_screen_bound_holds_when_every_rounding_widens_the_gap",
        "test_search_joins_many_shares_and_long_rows",
    ],
}

KERNELS = {metric.formula.name: metric.formula for metric in METRICS.values()}
FORMULAS = {method.formula.__name__: method for method in METHODS.values() if method.formula}
# These count, or wait for other programs, with integer atomics. No kernel may add floats in any order.
COUNTING = {"_list_rows", "_search_lists", "_pair_up", "_steps_on_means"}
SHARED_MEMORY = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}
each_float = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture
def not_interpreting(request):
    if "triton" in request.config.getoption("libraries") or os.environ.get("TRITON_INTERPRET") == "1":
        pytest.skip("this process runs Triton's interpreter")


@pytest.mark.usefixtures("not_interpreting")
def test_kernels_pass_the_suite_in_the_interpreter(tmp_path):
    chosen = [f"{TESTS / file}::{name}" for file, names in INTERPRETED.items() for name in names]
    report, launches = tmp_path / "report.xml", tmp_path / "launches"
    options = ["-q", "-p", "no:cacheprovider", "--libraries=triton", f"--junitxml={report}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *chosen],
        env={**os.environ, LAUNCH_LOG: str(launches), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    counts = ElementTree.parse(report).find("testsuite").attrib
    assert int(counts["tests"]) >= len(chosen)
    assert counts["skipped"] == "0"
    assert set(launches.read_text().split()) == declared_kernels()


@pytest.fixture
def kernels(request):
    """The float32 target that runs the kernels: the interpreter if it is asked for, else a GPU."""
    library = "triton" if "triton" in request.config.getoption("libraries") else "cupy"
    with Target(library, np.dtype(np.float32)).active() as target:
        yield target


@pytest.mark.parametrize("steps", [1, 4, 100, 360, 1000])
def test_screen_bound_holds_when_every_rounding_widens_the_gap(kernels, steps):
    backend, n_columns = kernels.backend(), 48
    # Float16 numbers from 1024 to 2048 are 1 apart.
    x = kernels.asarray(np.repeat([[1024.499], [1024.501 + steps]], n_columns, axis=1))
    frame = Frame(kernels.asarray(np.zeros(n_columns)), kernels.asarray(1.0))
    sketch, norms = backend.sketch(x, None, frame, backend.sketch_dtype(x.dtype, 1e9))
    points = plain_points(backend, x, backend.arange(2))._replace(sketch=sketch, norms=norms)
    screened = float(backend.screen(points, backend.arange(1), points, 0).beyond[0])
    absolute, relative = backend.screen_error(sketch.dtype, n_columns)
    true = n_columns * float(x[1, 0] - x[0, 0]) ** 2
    assert (screened - absolute * float(norms.sum())) * (1 - relative) <= true < screened


def test_search_joins_many_shares_and_long_rows(kernels, rng, monkeypatch):
    backend = kernels.backend()
    monkeypatch.setattr(type(backend), "n_processors", 132, raising=False)
    for n_rows, n_columns in [(2200, 3), (150, 130)]:
        x, rows = rng.integers(3, size=(n_rows, n_columns)).astype(float), np.array([0, 7, n_rows - 1])
        squares = ((x[rows, None] - x) ** 2).sum(axis=2)
        squares[np.arange(3), rows] = np.inf
        points = plain_points(backend, kernels.asarray(x), backend.arange(n_rows))
        sketch = backend.xp.astype(points.anchors, np.float16)
        points = points._replace(sketch=sketch, norms=kernels.asarray((x * x).sum(axis=1)))
        arguments = (points, kernels.asarray(rows), points)
        found, listed = backend.two_nearest(*arguments, SQUARES), backend.screen(*arguments, 1)
        kernels.assert_equal(found.index, squares.argmin(axis=1))
        kernels.assert_close(found.runner_up, np.sort(squares)[:, 1])
        # Small whole numbers: even the screen is exact.
        assert np.array_equal(squares[range(3), kernels.host(listed.index, "i")[:, 0]], squares.min(axis=1))
        kernels.assert_close(listed.beyond, np.sort(squares)[:, 1])


@pytest.fixture
def compiler(not_interpreting, monkeypatch):
    """Make a backend whose launchers compile their kernels for a card, and run nothing."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    from xpcluster_cupy.overrides import KernelBackend

    @dataclass(frozen=True)
    class CompilingBackend(KernelBackend):
        capability: int
        built: list = field(default_factory=list)
        n_processors = 132

        @property
        def fast_float64(self):
            return self.capability != 89

        def to_host(self, array):
            return np.full(array.shape, 2)  # The counts of a round.

        def address(self, array):
            return 512  # CuPy's allocations are aligned.

        def run_kernel(self, kernel, grid, arguments, options):
            compiled = kernel.run(*arguments, grid=grid, warmup=True, **options)
            assert compiled.asm["cubin"]
            assert compiled.metadata.shared <= SHARED_MEMORY[self.capability]
            for atomic in re.findall(r"\b(?:atom|red)\.\S+", compiled.asm["ptx"]):
                assert compiled.name in COUNTING
                assert re.search(r"\.add\.[su](32|64)$", atomic)
            if compiled.name != "_screen":
                assert not re.search(r"\b(div\.full|sqrt\.approx|(div|sqrt)\.rn\.ftz)", compiled.asm["ptx"])
            self.built.append(compiled)

    def for_card(capability):
        card = SimpleNamespace(
            get_current_device=lambda: f"sm_{capability}",
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
        monkeypatch.setattr(driver, "_active", card)
        return CompilingBackend(np, "cpu", 2**27, capability)

    with np.errstate(all="ignore"):  # Launchers add up results that were never written.
        yield for_card


def some_points(backend, dtype, n_rows=300, n_columns=128):
    return plain_points(backend, np.ones((n_rows, n_columns), dtype), np.arange(n_rows))


def screen(backend, dtype, n_rows=300, n_columns=128):
    points, _ = search.sketched(backend, some_points(backend, dtype, n_rows, n_columns), 10**9)
    points = points._replace(spread=points.norms, damping=points.norms)  # float32, as in search.shortlist.
    backend.screen(points, np.arange(n_rows), points, 8)


def some_ledger(dtype, n_rows):
    slots, ones = np.arange(n_rows), np.ones(n_rows, dtype)
    return Ledger(Neighbours(slots, ones, slots > 0), ones, slots, ones, slots)


def merge(backend, dtype, method, n_rows=300, by_steps=True):
    matrix, ledger = np.ones((n_rows, n_rows), dtype), some_ledger(dtype, n_rows)
    backend.matrix_round(matrix, ledger, n_rows, method.rule)
    if by_steps:
        backend.run_steps(merge_closest, matrix, ledger, 0, n_rows, method.rule)


def merge_means(backend, dtype, method, n_rows=300, by_steps=True):
    points, frame = search.sketched(backend, some_points(backend, dtype, n_rows), 10**9)
    points, ledger = points._replace(offsets=points.anchors), some_ledger(dtype, n_rows)
    lists = Shortlists.empty(backend, points)
    backend.search_points(points, frame, lists, ledger.near, SQUARES)
    backend.means_round(points, frame, lists, ledger, n_rows, method.rule)
    if by_steps:
        backend.run_steps(merge_closest, points, ledger, 0, n_rows, method.rule)


def run_every_kernel(backend, dtype, n_rows=300):
    points, rows = some_points(backend, dtype, n_rows), np.arange(n_rows)
    x, labels, clusters = points.anchors, rows[None] % 3, points._replace(offsets=points.anchors)
    backend.distance_block(x[:500], None, SQUARES)  # More rows would take the product.
    backend.paired_scores(clusters, rows, clusters, rows)
    backend.search_matrix(np.ones((n_rows, n_rows), dtype), rows, some_ledger(dtype, n_rows).near)
    merge(backend, dtype, FORMULAS["ward"], n_rows)
    merge_means(backend, dtype, FORMULAS["ward"], n_rows)
    backend.moments(x[None], None, x[None, :3], labels)
    backend.capped_squares(x[None], None, x[None, :3], points.spread[None])


def run_center_kernels(backend, dtype, n_rows=300, n_columns=128, weights=None):
    x, centers = np.ones((1, n_rows, n_columns), dtype), np.ones((1, 200, n_columns), dtype)
    labels, caps = np.zeros((1, n_rows), np.int32), np.ones((1, n_rows), dtype)
    with mock.patch.object(type(backend), "sketch_dtype", return_value=np.float16):
        backend.assign(x, centers)
        trial = backend.best_trial(x, weights, np.arange(8)[None], caps)
    backend.sample_rows(trial.mass, trial.block_sums, np.ones((1, 8, 2)))
    sums = backend.moments(x, weights, centers, labels, labels)
    backend.advance_means(Clusters(centers, sums, sums.square, sums.weight), sums, np.ones(1))


def run_passes(backend, dtype, n_rows=300, n_columns=128):
    x, matrix, rows = np.ones((n_rows, n_columns), dtype), np.ones((n_rows, n_rows), dtype), np.arange(n_rows)
    backend.largest_magnitude(x)
    assigned, wide = NearestMedoids(rows[None], matrix[:1], matrix[:1]), np.ones(n_rows)
    swap = backend.best_swap(matrix, 0, 16, assigned, 3)
    medoids = Medoids(rows[None, :3], matrix[:3], assigned, wide[:1], np.array(0))
    backend.make_swap(medoids, swap, backend.matrix_rows(matrix, swap.row), n_rows)
    backend.group_extents(matrix, rows)
    backend.splinters(matrix, rows, wide, wide, rows > 0)
    backend.stress_pulls(matrix, None, x[:, :2])
    backend.column_products(x, Standardizer(x[0], x[0], None))
    backend.project(x, Standardizer(x[0], x[0], None), np.ones((50, n_columns), dtype), None, None)
    backend.distance_block(np.ones((n_rows + 512, n_columns), dtype), None, SQUARES)


@pytest.mark.parametrize(
    ("capability", "dtype"), [(90, "float32"), (90, "float64"), (80, "float64"), (89, "float32")]
)
def test_every_kernel_compiles_once_for_all_n(compiler, capability, dtype):
    backend, hashes = compiler(capability), []
    # Compiling is slow, so most of the kernels get one card by default. The next test has the others.
    complete = (capability, dtype) == (90, "float32")
    for n_rows in (300, 17, 1024):
        for run in (run_every_kernel, run_center_kernels, run_passes)[: 3 if complete else 1]:
            run(backend, dtype, n_rows)
        hashes.append({compiled.hash for compiled in backend.built})
    assert hashes[0] == hashes[-1]
    assert not complete or {compiled.name for compiled in backend.built} == declared_kernels()


@pytest.mark.skipif("XPCLUSTER_COMPILE_ALL" not in os.environ, reason="slow; set XPCLUSTER_COMPILE_ALL=1")
@each_float
@pytest.mark.parametrize("n_columns", [1, 128, 768])
@pytest.mark.parametrize("capability", SHARED_MEMORY)
def test_centers_and_passes_compile_for_every_card(compiler, capability, n_columns, dtype):
    backend, x = compiler(capability), np.ones((300, n_columns), dtype)
    run_center_kernels(backend, dtype, 300, n_columns, np.ones(300) if n_columns == 1 else None)
    run_passes(backend, dtype, 300, n_columns)
    if n_columns == 1:
        by, matrix = Standardizer(x[0], x[0], x[0]), np.ones((300, 300), dtype)
        backend.column_sums(x, x[0])
        backend.column_squares(x, by)
        backend.column_products(x, by)
        backend.stress_pulls(matrix, matrix, matrix[:, :3])


@each_float
def test_the_other_forms_of_kernels_compile(compiler, dtype):
    backend = compiler(90)
    points, rows, weights = some_points(backend, dtype, n_columns=3), np.arange(300), np.ones(300)
    x = points.anchors
    backend.paired_scores(points, rows, points, rows)
    merge_means(backend, dtype, FORMULAS["average"], by_steps=False)
    backend.moments(x[None], weights, x[None, :3], rows[None] % 3, rows[None] % 2)
    backend.capped_squares(x[None], weights, x[None, :3], points.spread[None])


@each_float
@pytest.mark.parametrize("metric", KERNELS)
def test_every_metric_compiles(compiler, metric, dtype):
    backend = compiler(90)
    points = some_points(backend, dtype)
    backend.distance_block(points.anchors, points.anchors, KERNELS[metric])
    backend.distance_block(points.anchors, None, KERNELS[metric])
    backend.condensed_distances(points.anchors, KERNELS[metric])
    # Searches for the rising functions of squared distance all run on squares.
    if KERNELS[metric].fold != SQUARES.fold or KERNELS[metric] == SQUARES:
        backend.two_nearest(points, np.arange(300), points, KERNELS[metric])
    assert backend.built[0].src.signature["p"] == "fp64"


@each_float
@pytest.mark.parametrize("formula", FORMULAS)
def test_every_linkage_formula_compiles(compiler, formula, dtype):
    backend = compiler(90)
    merge(backend, dtype, FORMULAS[formula], by_steps="XPCLUSTER_COMPILE_ALL" in os.environ)
    assert backend.built[1].src.signature["beta"] == "fp64"


@pytest.mark.parametrize(
    ("capability", "n_columns"), [(90, 3), (90, 128), (90, 768), (80, 128), (89, 128), (89, 768)]
)
def test_the_screen_uses_tensor_cores(compiler, capability, n_columns):
    backend = compiler(capability)
    screen(backend, "float32", n_columns=n_columns)
    instruction = (
        r"wgmma\.mma_async\S*\.f32\.f16\.f16" if capability == 90 else r"mma\.sync\S*\.f32\.f16\.f16"
    )
    (built,) = (compiled for compiled in backend.built if compiled.name == "_screen")
    assert re.search(instruction, built.asm["ptx"])
