"""`check_backends` passes healthy kernels, reaches all of them, and names a faulty one."""

from importlib.util import find_spec

import numpy as np
import pytest

import xpcluster as xc
from support.kernel_names import declared_kernels
from support.processes import run_python
from support.triton_interpreter import LAUNCH_LOG
from xpcluster._cli import main
from xpcluster._runtime import dispatch
from xpcluster._self_check import running
from xpcluster._self_check.comparing import JobCheck
from xpcluster._self_check.jobs import JOBS
from xpcluster._self_check.nested import map_arrays
from xpcluster._self_check.watching import watched
from xpcluster_numpy.compiled import NumbaBackend
from xpcluster_numpy.plain import NumpyBackend

pytestmark = pytest.mark.slow


@pytest.fixture
def only_jobs(monkeypatch):
    def keep(*names):
        monkeypatch.setattr(running, "JOBS", [job for job in JOBS if job.name in names])

    return keep


@pytest.fixture
def plant(monkeypatch):
    """Pass each result of an override through `spoil`."""

    def plant(cls, name, spoil):
        healthy = getattr(cls, name)
        monkeypatch.setattr(cls, name, lambda *arguments: spoil(healthy(*arguments)))

    return plant


def blamed(library):
    check = xc.check_backends(library)
    assert not check.passed
    return [fault.primitive for fault in check.backends[library].faults]


@pytest.mark.parametrize("library", dispatch.PLUGINS)
def test_a_healthy_backend_passes_and_every_override_is_reached(library):
    backend, status = dispatch.probe(library)
    if backend is None:
        pytest.skip(status)
    check = xc.check_backends(library)
    assert check.passed, check
    assert check.backends[library].unreached == ()
    assert "put" in check.backends[library].agreed


@pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")
def test_the_triton_kernels_pass_and_are_all_reached_in_the_interpreter(tmp_path):
    code = """
import xpcluster as xc
from support import cupy_stand_in
with cupy_stand_in.active(kernels=True):
    check = xc.check_backends("cupy")
outcome = check.backends["cupy"]
assert check.passed and "screen" in outcome.agreed and not outcome.unreached, check
"""
    launches = tmp_path / "launches"
    run_python(code, **{LAUNCH_LOG: str(launches)})
    assert declared_kernels() - set(launches.read_text().split()) == set()


def fail(_):
    raise OSError("the source\nno such instruction")


FAULTS = {
    "a little off": ("column_products", "PCA", lambda products: products * (1 + 1e-4)),
    "not a number": ("stress_pulls", "stress MDS", lambda found: (found[0] * np.nan, found[1])),
    "wrong shape": ("condensed_distances", "condensed distances", lambda distances: distances[1:]),
    "wrong index": ("row_minima", "average linkage", lambda found: (found[0] // 2, found[1])),
    "wrong living rows": ("merge_rows", "average linkage", lambda matrix: matrix * 1.01),
    "wrong labels": ("assign", "k-means", lambda found: found._replace(labels=found.labels // 2)),
    "high bound": ("screen", "Ward linkage", lambda listed: listed._replace(beyond=listed.beyond * 1.01)),
    "lost nearest": ("screen", "Ward linkage", lambda listed: listed._replace(index=listed.index // 2)),
    "inside another override": ("standardize", "PCA", lambda values: values * 1.01),
    "raises": ("swap_costs", "k-medoids", fail),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named(fault, plant, only_jobs):
    name, job, spoil = FAULTS[fault]
    only_jobs(job)
    plant(NumbaBackend, name, spoil)
    assert blamed("numpy") == [name]


def test_a_fault_inside_a_compiled_program_is_named(plant, only_jobs):
    pytest.importorskip("jax")
    only_jobs("silhouettes")
    plant(pytest.importorskip("xpcluster_jax.backend").JaxBackend, "segment_sum", lambda sums: sums * 1.01)
    assert blamed("jax") == ["segment_sum"]


def test_a_fault_in_control_flow_is_reported_by_its_job(monkeypatch, only_jobs):
    only_jobs("stress MDS")
    monkeypatch.setattr(NumbaBackend, "loop", lambda self, going, step, state: state)
    assert blamed("numpy") == [None]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_no_job_meets_a_near_tie(job):
    """Several ulps of noise, more than a device's rounding, change no choice."""

    def jitter(array):
        if array.dtype != np.float32:
            return array
        # A function of the value alone, so that exact ties and symmetry survive.
        noise = (array.view(np.uint32) * np.uint32(2654435761)) / 2**31 - 1
        return (array * (1 + 5e-7 * noise)).astype(np.float32)

    def noisy(name, primitive, arguments):
        return primitive(*map_arrays(jitter, arguments).values())

    choosing = ["distance_block", "two_nearest", "paired_scores", "run_steps", "assign", "best_trial"]
    backend = watched(NumpyBackend(np, "cpu", job.budget), choosing, noisy)
    assert JobCheck(backend, job).first_fault() is None


def test_an_unusable_backend_fails_only_if_it_was_asked_for(monkeypatch):
    def missing(library):
        raise ImportError("it is not installed")

    monkeypatch.setattr(dispatch, "_load", missing)
    check = xc.check_backends()
    assert check.passed
    assert str(check).count("not usable: it is not installed") == len(dispatch.PLUGINS)
    with pytest.raises(ValueError, match="Cannot check cupy, as it is not usable: it is not installed"):
        xc.check_backends("cupy")


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="numpy, cupy, jax"):
        xc.check_backends("gpu")


def test_the_command_fails_on_a_fault_and_gives_a_way_out(plant, only_jobs, capsys):
    command = ["backends", "--check", "--backend", "numpy"]
    only_jobs("k-medoids")
    assert main(command) == 0
    assert "FAILED" not in capsys.readouterr().out
    plant(NumbaBackend, "swap_costs", fail)
    assert main(command) == 1
    printed = capsys.readouterr().out
    assert "FAILED: swap_costs, in k-medoids, raises OSError: no such instruction" in printed
    assert "NUMBA_CPU_NAME=generic" in printed
    assert main(["backends", "--backend", "numpy"]) == 1
    assert "Add --check" in capsys.readouterr().err
