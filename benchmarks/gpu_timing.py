"""Data, timing and records for the GPU benchmarks. Each row is written at once, so a cut run keeps it."""

import contextlib
import functools
import importlib
import importlib.util
import json
import os
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import xpcluster as xc

RESULTS, REHEARSAL = "XPCLUSTER_GPU_RESULTS", "XPCLUSTER_GPU_REHEARSAL"
rehearsing = os.environ.get(REHEARSAL) == "1"
"""Run every job on NumPy, scaled down. This tests the benchmarks; the times mean nothing."""

on_gpu = not rehearsing and not isinstance(xc.asarray([0.0], "auto"), np.ndarray)
xp = importlib.import_module("cupy") if on_gpu else np
needs_device = pytest.mark.skipif(not (on_gpu or rehearsing), reason="no GPU; see benchmarks/gpu.py")

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def scaled(count, small):
    return min(count, small) if rehearsing else count


@functools.lru_cache(maxsize=1)
def data(kind, n_rows, n_columns):
    """Float32 rows as in `inputs.make`, drawn on the device; or "repeated", or "shifted by" a number."""
    n_rows, small, large = scaled(n_rows, 600), np.random.default_rng(0), xp.random.default_rng(0)
    if kind in ("digits", "pixels"):
        return xp.asarray(importlib.import_module("inputs").real(kind)[:n_rows], np.float32)
    if kind == "uniform":
        return large.random((n_rows, n_columns), dtype=np.float32)
    centers = small.standard_normal((100, n_columns)) * (10 if kind == "separated" else 1)
    groups = small.choice(100, n_rows, p=small.dirichlet(np.full(100, 2.0)))
    x = large.standard_normal((n_rows, n_columns), dtype=np.float32)
    x += xp.asarray(centers, np.float32)[xp.asarray(groups)]
    if kind == "separated":
        return x
    rotation = np.linalg.qr(small.standard_normal((n_columns, n_columns)))[0]
    x = x @ xp.asarray(np.arange(1, n_columns + 1)[:, None] ** -0.5 * rotation, np.float32)
    if kind == "repeated":  # Some rows come once, and some hundreds of times.
        return x[xp.asarray((small.random(n_rows) ** 2 * n_rows / 4).astype(int))]
    return x if kind == "mixture" else x + float(kind.removeprefix("shifted by "))


def installed(name):
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def finished(result):
    if on_gpu:
        xp.cuda.Device().synchronize()  # Every stream, so PyTorch's and cuhc's too.
    return result


def release_memory():
    if on_gpu:
        xp.get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()


@contextlib.contextmanager
def _watching_memory(row):
    """Record the most bytes in use beyond those at the start, the result included."""
    if not on_gpu:
        tracemalloc.start()
        try:
            yield
            row["peak"] = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return
    pool = xp.get_default_memory_pool()
    before, row["peak"] = pool.used_bytes(), 0

    class Watch(xp.cuda.MemoryHook):
        name = "peak"

        def malloc_postprocess(self, **details):
            row["peak"] = max(row["peak"], pool.used_bytes() - before)

    with Watch():
        yield


def _once(call):
    finished(None)
    start = time.perf_counter()
    result = finished(call())
    return result, time.perf_counter() - start


def _best(call):
    """The best of up to five calls, within about a second."""
    times = []
    while len(times) < (1 if rehearsing else 5) and sum(times) < 1:
        times.append(_once(call)[1])
    return min(times)


class Job:
    """One row of the table."""

    def __init__(self, name):
        self.row = {"job": name}

    def record(self, **fields):
        self.row |= fields
        if RESULTS in os.environ:
            with Path(os.environ[RESULTS], "rows.jsonl").open("a") as rows:
                print(json.dumps(self.row), file=rows)

    def ours(self, call, *, watch=True, **target):
        """`target` has the `ratio` to the peer or the `most_seconds`, and perhaps the `most_bytes`."""
        self.record(**target)
        with _watching_memory(self.row) if watch else contextlib.nullcontext():
            result, first = _once(call)
        self.record(first=first)
        self.record(seconds=_best(call))
        return result

    def checked(self):
        self.record(checked=True)

    def peer(self, name, call, *, compiles=True):
        """Its result, or None if it is missing or fails. One that never `compiles` is slow enough once."""
        release_memory()
        if call is None:
            return self.record(peer=f"{name} is not installed")
        try:
            result, seconds = _once(call)
            seconds = _best(call) if compiles or seconds < 1 else seconds
        except Exception as error:  # A peer may refuse a shape, which must not cost our figure.
            return self.record(peer=f"{name} failed: {type(error).__name__}")
        self.record(peer=name, peer_seconds=seconds)
        return result


@pytest.fixture
def job(request):
    yield Job(request.node.name.removeprefix("test_"))
    release_memory()
