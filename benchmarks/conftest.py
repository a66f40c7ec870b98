"""Time a call beside its peers in one run, and print the table of ratios."""

import dataclasses
import importlib.metadata
import platform
import time

import pytest
import threadpoolctl

import xpcluster as xc

ROWS, NOTES = [], []
# Idle BLAS and OpenMP threads spin for a moment, which would slow whoever runs next.
SETTLE_SECONDS = 0.15


def pytest_addoption(parser):
    parser.addoption("--backends", default="numpy", help="comma-separated: numpy, jax, cupy")
    parser.addoption("--worst-first", action="store_true", help="sort the table by ratio")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", metafunc.config.getoption("backends").split(","))


def synchronize(backend, result):
    if backend == "cupy":
        importlib.import_module("cupy").cuda.Device().synchronize()
    elif backend == "jax":
        importlib.import_module("jax").block_until_ready(result)
    return result


def best_time(call, rounds):
    """The result and the best of `rounds` warm calls. One that takes over 1 s needs no warming."""
    times = []
    while len(times) <= rounds and sum(times[:1]) < 1:
        result = None
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return result, min(times)


@dataclasses.dataclass
class Race:
    backend: str
    benchmark: object
    name: str

    def put(self, values):
        if self.backend == "jax":
            pytest.importorskip("jax").config.update("jax_enable_x64", values.dtype == "float64")
        try:
            return xc.asarray(values, self.backend)
        except (ImportError, RuntimeError) as error:
            pytest.skip(str(error))

    def note(self, text):
        NOTES.append(f"{self.name}: {text}")

    def run(self, ours, peers, *, agree, target=1.0, rounds=3, has_target=("numpy",)):
        """Time `ours` and each of `peers`; ``agree(our_result, peer_result)`` asserts on the first peer."""
        time.sleep(SETTLE_SECONDS)
        result = self.benchmark.pedantic(
            lambda: synchronize(self.backend, ours()), rounds=rounds, warmup_rounds=1
        )
        times = {}
        for name, peer in peers.items():
            time.sleep(SETTLE_SECONDS)
            expected, times[name] = best_time(peer, rounds)
            times[name] = getattr(expected, "own_seconds", times[name])
            if len(times) == 1:
                agree(result, expected)
            del expected
        peer, seconds = min(times, key=times.get), self.benchmark.stats.stats.min
        self.benchmark.extra_info.update(peers=times, target=target)
        ROWS.append((self.name, seconds, peer, times[peer], target if self.backend in has_target else None))


@pytest.fixture
def make_race(benchmark, request):
    return lambda backend: Race(backend, benchmark, request.node.name.removeprefix("test_"))


@pytest.fixture
def race(make_race, backend):
    return make_race(backend)


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    for note in NOTES:
        write(note)
    if not ROWS:
        return
    versions = ", ".join(
        f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "numba", "scikit-learn")
    )
    blas = {library.get("architecture") for library in threadpoolctl.threadpool_info()} - {None}
    write(f"\nPython {platform.python_version()}, {versions}; BLAS kernels: {', '.join(sorted(blas))}")
    xc.show_backends()
    write("\n| Job | xpcluster | Fastest peer | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    ranked = terminalreporter.config.getoption("worst_first")
    for name, seconds, peer, peer_seconds, target in sorted(ROWS, key=lambda row: ranked and row[3] / row[1]):
        ratio = peer_seconds / seconds
        missed = target is not None and ratio < target and (seconds >= 0.005 or target > 1)
        verdict = "" if target is None else f"{target:g}x" + (" MISSED" if missed else "")
        write(f"| {name} | {seconds:.3g} s | {peer} {peer_seconds:.3g} s | {ratio:.1f}x | {verdict} |")
