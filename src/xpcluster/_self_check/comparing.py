"""Run one job on a backend, and repeat each call of an override in its portable version on the host."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from xpcluster._primitives import Backend
from xpcluster._runtime.dispatch import forcing
from xpcluster._self_check.jobs import Job
from xpcluster._self_check.nested import difference, map_arrays, numbers_in
from xpcluster._self_check.reference import reference_for
from xpcluster._self_check.report import Fault
from xpcluster._self_check.rules import RULES
from xpcluster._self_check.watching import overrides, watched
from xpcluster._system.typing import Array

# Shares of an array's largest value. The first is far above float32's rounding, and below TF32's.
_CALL_TOLERANCE = 2e-5
_JOB_TOLERANCE = 2e-4

# A compiling backend compiles anew for each replay.
_REPLAYS = 2


class _Disagreement(Exception):
    """Ends a job at its first fault: later kernels could hang or crash on wrong input, and take the blame."""

    def __init__(self, primitive: str | None, problem: str) -> None:
        self.primitive, self.problem = primitive, problem


@contextlib.contextmanager
def _blaming(primitive: str | None) -> Iterator[None]:
    try:
        yield
    except _Disagreement:  # An inner call has the blame already.
        raise
    except Exception as error:
        # A compiler's message quotes the source first, and ends with the cause.
        last_line = str(error).strip().rpartition("\n")[2]
        raise _Disagreement(primitive, f"raises {type(error).__name__}: {last_line}") from error


class JobCheck:
    """One job on one backend."""

    def __init__(self, backend: Backend, job: Job) -> None:
        self.job = job
        self.backend = dataclasses.replace(backend, budget=job.budget)
        self.portable = reference_for(self.backend)
        self.reached: set[str] = set()
        self._replays_due: Counter[str] = Counter()

    def first_fault(self) -> Fault | None:
        try:
            self._compare_job()
        except _Disagreement as found:
            return Fault(found.primitive, self.job.name, found.problem)
        return None

    def _compare_job(self) -> None:
        with _blaming(None), forcing(watched(self.backend, overrides(self.backend), self._compare_call)):
            found = self._to_host(self.job.run(self._to_device(self.job.rows())))
        with forcing(watched(self.portable, list(self._replays_due), self._replay)):
            expected = self.job.run(self.job.rows())
        if problem := difference(found, expected, _JOB_TOLERANCE):
            raise _Disagreement(None, problem)

    def _compare_call(self, name: str, primitive: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        arrays = [value for _, value in numbers_in(arguments) if is_array_api_obj(value)]
        if not arrays:  # A setting, such as an error bound, which is the backend's to choose.
            self.reached.add(name)
            return primitive(*arguments.values())
        if self._is_compiling(arrays):
            self._replays_due[name] = _REPLAYS
            with _blaming(name):
                return primitive(*arguments.values())

        given = self._to_host(arguments)  # Before the call, which may overwrite them.
        with _blaming(name):
            result = primitive(*arguments.values())
            found = self._defined_part(name, self._to_host(result), given)
        with self.portable.scope():
            expected = getattr(self.portable, name)(**map_arrays(np.array, given))
        if problem := difference(found, self._defined_part(name, expected, given), _CALL_TOLERANCE):
            raise _Disagreement(name, problem)
        self.reached.add(name)
        return result

    def _is_compiling(self, arrays: list[Array]) -> bool:
        # Under a trace even known arguments give a traced result, as does a new array.
        return any(map(self.backend.is_traced, [*arrays, self.backend.arange(1) + 1]))

    def _replay(self, name: str, portable: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """A call inside a compiled program shows no values, so it gets those of the portable job."""
        if self._replays_due[name] > 0:
            self._replays_due[name] -= 1
            with self.backend.scope():
                self._compare_call(name, getattr(self.backend, name), self._to_device(arguments))
        return portable(*arguments.values())

    def _defined_part(self, name: str, result: Any, arguments: dict[str, Any]) -> Any:
        with self.portable.scope():
            return RULES[name](result, SimpleNamespace(**arguments)) if name in RULES else result

    def _to_device(self, value: Any) -> Any:
        with self.backend.scope():
            return map_arrays(lambda array: self.backend.asarray(np.array(array)), value)

    def _to_host(self, value: Any) -> Any:
        def copy(array: Array) -> np.ndarray:
            on_host = isinstance(array, np.ndarray | np.generic)
            return np.array(array if on_host else self.backend.to_host(array))

        return map_arrays(copy, value)
