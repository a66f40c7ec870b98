"""Data, timing and records for the GPU benchmarks. Each row is written at once, so a cut run keeps it."""

import collections
import contextlib
import functools
import importlib
import importlib.metadata
import json
import math
import os
import signal
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import xpcluster as xc
from xpcluster._runtime.dispatch import backend_for

SETTINGS = json.loads(os.environ.get("XPCLUSTER_GPU_SETTINGS", "{}"))
"""From `gpu.py`: results, rehearsal_rows, embeddings, profile, warming and deadline."""

rehearsing = bool(SETTINGS.get("rehearsal_rows"))
"""Run every job scaled down, on NumPy if there is no card. The times mean nothing."""

warming = SETTINGS.get("warming", False)
"""Make each call once and record nothing, to fill the compilers' caches."""

on_gpu = not isinstance(xc.asarray([0.0], "auto"), np.ndarray)
xp = importlib.import_module("cupy") if on_gpu else np
needs_device = pytest.mark.skipif(not (on_gpu or rehearsing), reason="no GPU; see benchmarks/gpu.py")

PACKAGES = "cupy-cuda12x cupy-cuda13x triton jax torch flashlib cuhc fastcluster numpy numba"
LONGEST_CALL_SECONDS = 40
LONGEST_PROFILE_SECONDS = 3
_SHARED_PEERS = {}

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def describe():
    """The card, its kernels and the versions. Outside a rehearsal, it raises if CuPy is not usable."""
    backend = backend_for(xc.asarray(np.zeros(1, np.float32), "auto" if rehearsing else "cupy"))
    versions = []
    for name in PACKAGES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    warning = "A rehearsal, scaled down: these times mean nothing. " if rehearsing else ""
    return f"{warning}{xp.__name__}: {backend.describe()}. {', '.join(versions)}"


def scaled(count, small):
    return min(count, small) if rehearsing else count


def shortened(n_rows, enough):
    """A warm-up shares the card among many processes, so it takes only rows enough to reach the kernels."""
    return min(n_rows, enough) if warming else n_rows


def _embeddings(n_rows):
    path = SETTINGS.get("embeddings")
    if not path or not Path(path).exists():
        pytest.skip(f"there is no {path}" if path else "no --embeddings; benchmarks/embeddings.py makes them")
    rows = np.load(path)[:n_rows].astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _noise(distribution, shape):
    # A rehearsal draws on the host, so that it needs no cuRAND.
    generator = (np if rehearsing else xp).random.default_rng(0)
    return xp.asarray(getattr(generator, distribution)(shape, dtype=np.float32))


@functools.lru_cache(maxsize=1)
def data(kind, n_rows, n_columns):
    """Float32 rows on the device: as in `inputs`, "embeddings", "repeated", or "shifted by" a number."""
    n_rows = scaled(n_rows, SETTINGS.get("rehearsal_rows"))
    if kind == "embeddings":
        return xp.asarray(_embeddings(n_rows))
    if kind in ("digits", "pixels"):
        return xp.asarray(importlib.import_module("inputs").real(kind)[:n_rows], np.float32)
    if kind == "uniform":
        return _noise("random", (n_rows, n_columns))
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((100, n_columns)) * (10 if kind == "separated" else 1)
    groups = rng.choice(100, n_rows, p=rng.dirichlet(np.full(100, 2.0)))
    x = _noise("standard_normal", (n_rows, n_columns))
    x += xp.asarray(centers, np.float32)[xp.asarray(groups)]
    if kind == "separated":
        return x
    rotation = np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
    x = x @ xp.asarray(np.arange(1, n_columns + 1)[:, None] ** -0.5 * rotation, np.float32)
    if kind == "repeated":  # Some rows come once, and some hundreds of times.
        return x[xp.asarray((rng.random(n_rows) ** 2 * n_rows / 4).astype(int))]
    return x if kind == "mixture" else x + float(kind.removeprefix("shifted by "))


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


@contextlib.contextmanager
def _time_limit(seconds):
    """One job that runs away must not take the time of all those behind it."""
    if rehearsing or threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_):
        raise TimeoutError(f"stopped after {seconds} s")

    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _device_events(call):
    """The name and seconds of all that the device does in a call. PyTorch sees other libraries' too."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        finished(call())
    # These raw events cost far less to read than the profile's own tables.
    events = profile.profiler.kineto_results.events()
    on_device = [event for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
    return [(event.name(), event.duration_ns() / 1e9) for event in on_device]


def summarize_events(events):
    seconds = collections.Counter()
    for name, duration in events:
        seconds[name] += duration
    if not (busy := seconds.total()):
        raise RuntimeError("it saw no kernel")
    return {
        "busy": busy,
        "launches": sum(not name.startswith(("Memcpy", "Memset")) for name, _ in events),
        "kernels": [(name, total / busy) for name, total in seconds.most_common(3)],
    }


def _failure(name, error):
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is not installed"
    return f"{name} failed: {type(error).__name__}: {str(error)[:100]}"


class Job:
    """One row of the table."""

    def __init__(self, name):
        self.row = {"job": name}

    def record(self, **fields):
        self.row |= fields
        if "results" in SETTINGS and not warming:
            with Path(SETTINGS["results"]).open("a") as rows:
                print(json.dumps(self.row), file=rows)

    def ours(self, call, *, on_cupy=True, **target):
        """`target` has the `ratio` to the peer or the `most_seconds`, and perhaps the `most_bytes`."""
        if warming:
            return finished(call())
        self.record(**target)
        watching = _watching_memory(self.row) if on_cupy else contextlib.nullcontext()
        with _time_limit(LONGEST_CALL_SECONDS), watching:
            result, first = _once(call)
        self.record(first=first)
        self.record(seconds=_best(call))
        if on_cupy and on_gpu and SETTINGS.get("profile"):
            self.profile(call)
        return result

    def profile(self, call):
        if self.row["seconds"] > LONGEST_PROFILE_SECONDS:
            return
        try:
            self.record(**summarize_events(_device_events(call)))
        except Exception as error:
            self.record(no_profile=_failure("the profiler", error))

    def checked(self):
        self.record(checked=True)

    def peer(self, name, call, *, prepare=None, about_seconds=0, shared_as=None):
        """Its result, or None if it is missing, fails or would overrun. None of these costs our figure.

        `prepare` is a small call that loads the peer, after which one that takes a second is timed once.
        Rows that give the same `shared_as` share one timing.
        """
        if shared_as in _SHARED_PEERS:
            result, seconds = _SHARED_PEERS[shared_as]
        elif time.time() + scaled(about_seconds, 0) > SETTINGS.get("deadline", math.inf):
            return self.record(peer=f"no time for {name}, which takes about {about_seconds} s")
        else:
            try:
                result, seconds = _time_peer(call, prepare)
            except Exception as error:  # A peer may refuse a shape.
                return self.record(peer=_failure(name, error))
        if shared_as:
            _SHARED_PEERS[shared_as] = result, seconds
        self.record(peer=name, peer_seconds=seconds)
        return result


def _time_peer(call, prepare):
    release_memory()
    if warming:
        finished((prepare or call)())
        return None, None
    if prepare:
        prepare()
    result, seconds = _once(call)
    return result, seconds if prepare and seconds >= 1 else _best(call)


@pytest.fixture
def job(request):
    yield Job(request.node.name.removeprefix("test_"))
    release_memory()
