"""One thread pool for kernels that release the GIL.

numba's own ``parallel=True`` is avoided: it fights threaded BLAS and does not survive a fork. So is
`ThreadPoolExecutor`: it takes no work once the main thread has ended, or if it cannot start a thread.
"""

import contextlib
import contextvars
import functools
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from xpcluster._primitives.control import blocks
from xpcluster._system.limits import most_helpers, n_cores

Result = TypeVar("Result")

# Below this many operations, waking a thread costs more than it saves; above the second, a task
# would hold up Ctrl-C.
_LEAST_TASK = 2e6
LARGEST_TASK = 2e9

# Shared by all the tasks of one call, nested ones too: after an error or Ctrl-C, each stops at its next step.
_failures: contextvars.ContextVar[list[BaseException] | None] = contextvars.ContextVar("failed", default=None)


class _Shared:
    """What the callers in one process share. A forked child starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.jobs = queue.SimpleQueue[Callable[[], None]]()
        self.n_helpers = 0
        self.limiting: set[object] = set()
        self.blas_threads: list[int] | None = None
        """Of each BLAS library, as they were before the limit; None while there is no limit."""

    def hire(self, wanted: int) -> int:
        """How many of the `wanted` helper threads there are. A limit on memory or threads may allow fewer."""
        if self.n_helpers < wanted:
            with self.lock, contextlib.suppress(RuntimeError):
                while self.n_helpers < min(wanted, most_helpers()):
                    threading.Thread(target=self._serve, name="xpcluster", daemon=True).start()
                    self.n_helpers += 1
        return min(wanted, self.n_helpers)

    def _serve(self) -> None:
        while True:
            self.jobs.get()()

    def restore_blas(self) -> None:
        for library, count in zip(_blas(), self.blas_threads or (), strict=False):
            library.set_num_threads(count)
        self.blas_threads = None

    def stop_limiting(self, caller: object) -> None:
        with self.lock:
            self.limiting.discard(caller)
            if not self.limiting:
                self.restore_blas()


def _restart() -> None:
    global _shared
    if _shared.blas_threads:
        _shared.restore_blas()
    _shared = _Shared()


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart)


@functools.cache
def _blas() -> list[Any]:
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if library.num_threads]


def n_threads() -> int:
    """The cores this process may use, within the limits of ``OMP_NUM_THREADS`` and threadpoolctl."""
    limits = [n_cores()]
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits += [int(setting)] if setting.isdigit() else []
    with _shared.lock:
        limits += _shared.blas_threads or [library.num_threads for library in _blas()]
    return max(min(limits), 1)


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """One BLAS thread for each of ours. The limit is process-wide, so the last caller out lifts it."""
    shared, caller = _shared, object()
    try:
        with shared.lock:
            shared.limiting.add(caller)
            if shared.blas_threads is None:
                shared.blas_threads = [library.num_threads for library in _blas()]
                for library in _blas():
                    library.set_num_threads(1)
        yield
        shared.stop_limiting(caller)
    except BaseException:  # Not `finally`: Ctrl-C can also land in the line above.
        shared.stop_limiting(caller)
        raise


def _help(shift: Any, context: contextvars.Context, work: Callable[[], Any]) -> None:
    """`work` is a weak reference: an offer that waits in the queue must not keep a finished call's arrays."""
    if shift.acquire(blocking=False):
        context.run(work() or (lambda: None))
        shift.release()


def run_all(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """`function` of each item, on the calling thread and on as many others as are allowed."""
    if outer := _failures.get():
        raise CancelledError
    n_helpers = _shared.hire(min(n_threads(), len(items)) - 1) if len(items) > 1 else 0
    if not n_helpers or (outer is not None and not _shared.jobs.empty()):  # Then no helper is idle.
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    numbers, failures = itertools.count(), [] if outer is None else outer
    shifts = [threading.RLock() for _ in range(n_helpers)]

    def work() -> None:
        _failures.set(failures)
        try:
            while not failures and (number := next(numbers)) < len(items):
                results[number] = function(items[number])
        except BaseException as error:
            failures.append(error)

    def end_shifts() -> None:
        """Wait for the helpers at work, and shut out the others: waiting could deadlock a nested call."""
        for shift in shifts:
            shift.acquire()

    try:
        for shift in shifts:
            _shared.jobs.put(functools.partial(_help, shift, contextvars.copy_context(), weakref.ref(work)))
        contextvars.copy_context().run(work)
        end_shifts()
    except BaseException as error:
        failures.append(error)
        end_shifts()
    if failures and outer is not None:
        raise CancelledError
    if failures:
        del failures[1:]
        raise failures.pop()  # Left in the list, it would keep the arrays of its traceback in a cycle.
    return results


def split(n_items: int, item_work: float, multiple: int = 1) -> list[tuple[int, int]]:
    """Ranges to run as tasks, for results that do not depend on the split."""
    work = n_items * item_work
    if work < 2 * _LEAST_TASK:
        return [(0, n_items)]
    n_tasks = int(max(min(work / _LEAST_TASK, 4 * n_threads()), work / LARGEST_TASK))
    size = -(-n_items // (n_tasks * multiple)) * multiple
    return [(start, min(start + size, n_items)) for start in range(0, n_items, size)]


def fixed_shares(n_rows: int, n_columns: int, result_size: int) -> list[slice]:
    """Rows to sum apart. They depend on shapes alone, so no result depends on the number of threads."""
    n_shares = min(max(n_rows * (n_columns + 8) // max(32 * result_size, 2**18), 1), 16)
    return blocks(n_rows, -(-n_rows // n_shares))


def run_split(
    task: Callable[[int, int], Result], n_items: int, item_work: float, multiple: int = 1
) -> list[Result]:
    """``task(start, stop)`` over all items, each of about `item_work` operations."""
    if n_items * item_work < 2 * _LEAST_TASK:
        return [task(0, n_items)]
    return run_all(lambda bounds: task(*bounds), split(n_items, item_work, multiple))
