"""Every call from threads, forks and joblib workers; under random Ctrl-C; and a thousand times over.

python tests/stress/repeats.py [together] [storm] [numpy] [jax]
"""

import ctypes
import faulthandler
import gc
import itertools
import multiprocessing
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import threadpoolctl

import xpcluster as xc

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support.calls import CALLS, assert_same, run, table

X = table(600, 24)


def together():
    expected = [run(name, X) for name in CALLS]
    limits, jobs = threadpoolctl.threadpool_info(), [(name, X) for name in CALLS] * 2

    def check(way, found):
        for before, after in zip(expected * 2, found, strict=True):
            assert_same(before, after)
        print("same answers:", way, flush=True)

    with ThreadPoolExecutor(8) as threads:
        busy = threads.map(run, *zip(*jobs, strict=True))
        check("8 threads", busy)
    with multiprocessing.get_context("fork").Pool(2) as forks:
        check("forks", forks.starmap(run, jobs))
    for backend in ("threading", "multiprocessing", "loky"):
        check(f"joblib, {backend}", joblib.Parallel(2, backend)(joblib.delayed(run)(*job) for job in jobs))
    assert threadpoolctl.threadpool_info() == limits


def storm():
    expected = {name: run(name, X) for name in CALLS}
    limits, n_stopped = threadpoolctl.threadpool_info(), 0
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for name in list(CALLS) * 100:
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 0.02))
            CALLS[name](X)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            n_stopped += 1
    for name in CALLS:
        assert_same(expected[name], run(name, X))
    assert threadpoolctl.threadpool_info() == limits
    print(f"same answers and BLAS limits after {n_stopped} interrupts")


def holdings():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    objects = gc.get_objects()
    return {
        "MB": int(status["RssAnon"].split()[0]) // 1000,
        "threads": threading.active_count(),
        "system threads": int(status["Threads"]),
        "files": len(list(Path("/proc/self/fd").iterdir())),
        "mappings": Path("/proc/self/maps").read_text().count("\n"),
        "objects": len(objects),
        "kernels": sum(len(item.signatures) for item in objects if type(item).__name__ == "CPUDispatcher"),
    }


def thousand_fits(backend, n_rows, more=dict):
    """New values each time, as compiled programs must depend on shapes alone."""
    names = itertools.cycle(CALLS)
    for first, last in ((0, 6 * len(CALLS)), (200, 700), (700, 1200)):
        for seed, name in zip(range(first, last), names, strict=False):
            run(name, xc.asarray(table(n_rows, 24, seed), backend, dtype="float32"))
        print(f"{backend}, {max(last - 200, 0):4} fits:", holdings() | more(), flush=True)


def numpy():
    thousand_fits("numpy", 400)


def jax():
    import jax

    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if event.endswith("backend_compile_duration") else None
    )
    thousand_fits("jax", 64, lambda: {"programs": len(compiled), "arrays": len(jax.live_arrays())})
    x = xc.asarray(table(64, 24), "jax", dtype="float32")
    with ThreadPoolExecutor(4) as threads:
        for name, found in zip(CALLS, threads.map(run, CALLS, itertools.repeat(x)), strict=True):
            assert_same(run(name, x), found)
    print("same answers: JAX, 4 threads")


if __name__ == "__main__":
    faulthandler.dump_traceback_later(1200, exit=True)
    for part in (together, storm, numpy, jax):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
