"""The public check: every job on every usable backend."""

import math
from collections.abc import Sequence

from xpcluster._primitives import Backend
from xpcluster._runtime.dispatch import PLUGINS, probe
from xpcluster._self_check.comparing import JobCheck
from xpcluster._self_check.jobs import JOBS, Job
from xpcluster._self_check.report import BackendCheck, Fault, Outcome
from xpcluster._self_check.watching import overrides


def check_backends(backend: str | None = None) -> BackendCheck:
    """Check on this machine that each backend's kernels agree with their portable versions.

    It runs small float32 jobs, and repeats each call of a kernel in plain NumPy. Most of its time goes
    to compiling. Run it after installing, and after a change of GPU, driver, numba, Triton or JAX.

    Parameters
    ----------
    backend : {"numpy", "cupy", "jax"}, optional
        The one to check. By default all. One that is not usable is reported, and does not fail.

    Returns
    -------
    BackendCheck
        Printed, it names each primitive that disagreed or raised, and a way out.

    Examples
    --------
    >>> import xpcluster as xc
    >>> check = xc.check_backends("numpy")
    >>> check.passed
    True
    >>> "distance_block" in check.backends["numpy"].agreed
    True
    """
    if backend not in (None, *PLUGINS):
        raise ValueError(f"Unknown backend {backend!r}. Choose from: {', '.join(PLUGINS)}.")
    outcomes = {}
    for library in PLUGINS if backend is None else [backend]:
        usable, status = probe(library)
        if usable is None and backend is not None:
            raise ValueError(f"Cannot check {backend}, as it is {status}")
        outcomes[library] = Outcome(status) if usable is None else check_backend(usable, status, JOBS)
    return BackendCheck(outcomes)


def check_backend(backend: Backend, status: str, jobs: Sequence[Job]) -> Outcome:
    overridden: set[str] = set()
    reached: set[str] = set()
    faults: dict[str, Fault] = {}
    small, large = backend.for_work(0), backend.for_work(math.inf)
    for variant in [small] if type(small) is type(large) else [small, large]:
        overridden |= overrides(variant)
        for job in jobs:
            check = JobCheck(variant, job)
            if fault := check.first_fault():
                faults.setdefault(fault.primitive or fault.job, fault)
            reached |= check.reached
    agreed = sorted(reached - faults.keys())
    unreached = sorted(overridden - reached - faults.keys())
    return Outcome(status, tuple(agreed), tuple(faults.values()), tuple(unreached))
