import contextlib
import gc
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import xpcluster as xc
from support.optional import skipping_if_missing
from support.paths import REFERENCE
from support.targets import LIBRARIES, QUICK_LIBRARIES, Target

# JAX would otherwise take most of a GPU's memory from CuPy and from the other test processes.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_addoption(parser):
    parser.addoption(
        "--libraries",
        default=",".join(LIBRARIES),
        help="comma-separated; also torch, triton (interpreted), or stand-in and stand-in-triton (for CuPy)",
    )


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # Parallel test processes already fill the cores.
        threadpoolctl.threadpool_limits(1)
    config.addinivalue_line("markers", "dtype(name): run the target fixture in this float type only")
    config.addinivalue_line("markers", "slow: left out of the quick run, -m 'not slow'")


class Module(pytest.Module):
    def collect(self):
        with skipping_if_missing():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with skipping_if_missing():
        return (yield)


pytest_runtest_call = pytest_runtest_setup


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("dtype")
        dtypes = only.args if only else ("float32", "float64")
        libraries = metafunc.config.getoption("libraries").split(",")
        targets = [Target(library, np.dtype(dtype)) for library in libraries for dtype in dtypes]
        marks = {library: [] if library in QUICK_LIBRARIES else [pytest.mark.slow] for library in libraries}
        cases = [pytest.param(target, marks=marks[target.library]) for target in targets]
        metafunc.parametrize("target", cases, ids=str, indirect=True)


@pytest.fixture(autouse=True, scope="session")
def _stand_in_for_cupy(request):
    """Tests that name CuPy themselves, as with ``backend="cupy"``, get the stand-in too."""
    library = request.config.getoption("libraries")
    with Target(library, np.dtype(float)).active() if library == "stand-in" else contextlib.nullcontext():
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each JAX program holds memory mappings, and the whole suite's would pass Linux's limit of 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if "jax" in sys.modules and maps.exists() and maps.read_bytes().count(b"\n") > 15_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def target(request):
    with request.param.active():
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_budget():
    """So small that small inputs take the routes of large ones: blocks, screening, no matrix."""
    with xc.memory_budget(2**18):
        yield


def load_reference(name):
    if not (REFERENCE / f"{name}.json").exists():
        pytest.skip("R's answers are GPL data, read from ../shared/reference, which is absent")
    answers = json.loads((REFERENCE / f"{name}.json").read_text(encoding="utf-8"))
    lines = (REFERENCE / f"{name}.csv").read_text(encoding="utf-8").splitlines()[1:]
    answers["table"] = np.array([line.split(",")[1:] for line in lines], float)
    return answers


@pytest.fixture(scope="session")
def novels():
    return load_reference("galbraith")


@pytest.fixture(scope="session")
def cars():
    return load_reference("auta")
