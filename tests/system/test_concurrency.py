"""Threads, forks, Ctrl-C, repeated calls, long indices and pickles. The scripts in stress/ go further."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import xpcluster as xc
from support.calls import CALLS, assert_same, readings, run, table
from support.processes import run_python
from support.targets import Target
from xpcluster._data.metrics import find_metric
from xpcluster._primitives import pairs
from xpcluster._runtime.dispatch import backend_for
from xpcluster._system.loading import import_whole
from xpcluster_numpy import threads
from xpcluster_numpy.kernels import distances

pytestmark = pytest.mark.slow

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")


@pytest.fixture
def two_threads(monkeypatch):
    """Whatever the machine and the test runner allow."""
    monkeypatch.setattr(threads, "n_threads", lambda: 2)
    monkeypatch.setattr(threads, "most_helpers", lambda: 1)


@pytest.fixture
def ctrl_c():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture
def compiled(two_threads, small_budget):
    with Target("numba", np.dtype(float)).active():
        yield


def blas_limits():
    return {library["filepath"]: library["num_threads"] for library in threadpoolctl.threadpool_info()}


def test_every_call_gives_the_same_answers_from_several_threads(compiled):
    def budgeted(name):
        with xc.memory_budget(2**18):
            return run(name, table(150))

    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        limits = blas_limits()
        for name, found in zip(CALLS, list(pool.map(budgeted, CALLS)), strict=True):
            assert_same(budgeted(name), found)
        assert blas_limits() == limits


def test_repeated_calls_keep_no_memory_and_no_threads(compiled):
    def held(seed):
        for call in CALLS.values():
            call(table(40, seed=seed))
        gc.collect()
        return tracemalloc.get_traced_memory()[0], threading.active_count()

    held(0)
    tracemalloc.start()
    before, after = map(held, [1, 2])
    tracemalloc.stop()
    assert after[0] < before[0] + 100_000
    assert after[1] <= before[1]


@pytest.mark.parametrize("name", CALLS)
def test_a_call_works_after_ctrl_c(name, compiled, ctrl_c, monkeypatch):
    x, run_all = table(150), threads.run_all
    expected = run(name, x)
    with threadpoolctl.threadpool_limits(2), monkeypatch.context() as patch:
        limits = blas_limits()

        def interrupted(function, items):
            return run_all(lambda item: (function(item), ctrl_c())[0], items)

        patch.setattr(threads, "run_all", interrupted)
        patch.setattr(threads, "_LEAST_TASK", 1000)
        with pytest.raises(KeyboardInterrupt):
            CALLS[name](x)
        assert blas_limits() == limits
    assert_same(expected, run(name, x))


def test_ctrl_c_stops_the_nested_work_of_other_threads_and_frees_its_arrays(two_threads):
    both, arrays, ended = threading.Barrier(2, timeout=60), [], []

    def task(_):
        scratch = np.zeros(1)
        arrays.append(weakref.ref(scratch))
        both.wait()
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        for _ in range(10**7):
            threads.run_all(abs, [1])
        ended.append(True)

    gc.disable()
    try:
        with pytest.raises(KeyboardInterrupt):
            threads.run_all(task, range(2))
        assert not ended
        assert [array() for array in arrays] == [None, None]
    finally:
        gc.enable()


def test_an_error_on_another_thread_reaches_the_caller(two_threads):
    both = threading.Barrier(2, timeout=60)

    def task(_):
        both.wait()
        return threads.run_all(lambda _: 1 / (threading.current_thread() is threading.main_thread()), [0, 1])

    with pytest.raises(ZeroDivisionError):
        threads.run_all(task, range(2))


def test_work_goes_on_if_no_thread_can_start(two_threads, small_budget, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_shared", threads._Shared())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert threads.run_all(abs, [-1, -2]) == [1, 2]
    x = np.asfortranarray(table(2000))
    np.testing.assert_allclose(xc.scale(x, out=np.empty(x.shape)), xc.scale(x), atol=1e-12)


def test_slow_metrics_get_short_tasks(compiled, monkeypatch):
    counts = []
    monkeypatch.setattr(threads, "run_all", lambda _, items: counts.append(len(items)))
    for metric, p in (("manhattan", 2), ("minkowski", 3)):
        kernel = find_metric(metric, p, 256).formula
        distances.distances(np.zeros((3000, 256)), np.zeros((3000, 256)), kernel, 1.0, distances.FULL)
    assert counts[1] >= 4 * counts[0]


def test_ctrl_c_that_numba_wraps_is_still_a_keyboard_interrupt(monkeypatch):
    def join_edges(*_):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    monkeypatch.setattr("xpcluster_numpy.plain.join_edges", join_edges)
    with pytest.raises(KeyboardInterrupt):
        xc.linkage(table(10))


def test_ctrl_c_waits_for_an_import(ctrl_c, tmp_path, monkeypatch):
    (tmp_path / "cut_short.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\nwhole = True")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        import_whole("cut_short")
    assert sys.modules.pop("cut_short").whole
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@posix
def test_a_fork_during_compilation_and_a_thread_that_outlives_the_main_one():
    code = """
import os, signal, threading, time, numpy as np, xpcluster as xc
import xpcluster_numpy.compiled
from numba.core.compiler_lock import global_compiler_lock
x, compiling = np.ones((1500, 16)), threading.Event()
def compile_something():
    with global_compiler_lock:
        compiling.set()
        time.sleep(0.2)
threading.Thread(target=compile_something).start()
compiling.wait()
if os.fork() == 0:
    signal.alarm(200)
    os._exit(int(xc.pdist(x).sum()))
print(os.wait()[1])
threading.Thread(target=lambda: (threading.main_thread().join(), print(xc.pdist(x).sum()))).start()
"""
    assert run_python(code).split() == ["0", "0.0"]


@posix
def test_the_command_leaves_work_that_ignores_ctrl_c():
    code = """
import os, signal, time
from xpcluster._cli import interrupts
interrupts._PATIENCE_SECONDS = 0
signal.signal(signal.SIGINT, lambda *_: None)
with interrupts.abandonable():
    signal.raise_signal(signal.SIGINT)
    time.sleep(200)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Error: Interrupted.\n")


@pytest.mark.parametrize("command", ["distances", "pca", "mds"])
def test_the_command_shows_a_clock_while_it_computes(command, tmp_path, monkeypatch, capsys):
    tqdm = pytest.importorskip("tqdm").tqdm
    from xpcluster._cli import main, progress

    name, shown, show = command.replace("distances", "pairwise_distances"), threading.Event(), tqdm.display
    compute = getattr(xc, name)
    monkeypatch.setattr(progress, "wanted", lambda: True)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.01)
    monkeypatch.setattr(tqdm, "display", lambda *bar, **more: (show(*bar, **more), shown.set())[0])
    monkeypatch.setattr(xc, name, lambda *data, **more: shown.wait(60) and compute(*data, **more))
    np.save(tmp_path / "x.npy", table(10))
    assert main([command, str(tmp_path / "x.npy"), "--out", str(tmp_path), "--backend", "numpy"]) == 0
    assert f"{command} [00:0" in capsys.readouterr().err.lower()


def test_pairs_past_2_to_the_31_have_their_places():
    n_rows = 100_000
    first, second = np.array([0, 99_999, 60_000]), np.array([1, 99_998, 70_000])
    found = pairs.positions(backend_for([]), first, second, n_rows)
    assert found.tolist() == [0, 4_999_949_999, sum(range(n_rows - 60_000, n_rows)) + 9_999]


def test_32_bit_indices_refuse_more_pairs_than_they_can_number():
    with Target("jax", np.dtype(np.float32)).active() as jax32:
        assert int(pairs.row_starts(jax32.backend(), 65_536)[-1]) == pairs.count_pairs(65_536)
        with pytest.raises(ValueError, match="jax_enable_x64"):
            pairs.row_starts(jax32.backend(), 65_537)


def test_results_survive_pickling_into_a_new_process(tmp_path):
    jax = pytest.importorskip("jax")
    frame = pd.DataFrame(table(20), [f"row {i}" for i in range(20)], list("abcdefgh"))
    fits = [fit for call in CALLS.values() if not hasattr(fit := call(frame), "shape")]
    unread = pickle.dumps(fits)
    expected = [readings(fit, frame.iloc[:, ::-1]) for fit in fits]
    xc.asarray(np.zeros(1, np.float32), "jax")  # Results are pytrees once the backend is loaded.
    on_jax = jax.tree.map(jax.numpy.asarray, xc.kmeans(frame.astype("float32"), 3))
    saved = (pickle.loads(unread), fits, expected, frame, on_jax)
    (tmp_path / "fits").write_bytes(pickle.dumps(saved))
    code = """
import pickle, sys, jax
from support.calls import assert_same, readings
unread, read, expected, frame, on_jax = pickle.load(open(sys.argv[1], "rb"))
print(jax.jit(lambda fit: fit.sizes.sum())(on_jax), on_jax.names[0])
for fit, before in zip(unread + read, expected * 2):
    assert_same(before, readings(fit, frame))
"""
    assert run_python(code, str(tmp_path / "fits")) == "20 row 0"
