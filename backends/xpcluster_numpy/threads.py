"""One thread pool for kernels that release the GIL.

numba's own ``parallel=True`` is avoided: it fights threaded BLAS and does not survive a fork.
"""

import contextlib
import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from xpcluster._primitives.control import blocks

Result = TypeVar("Result")

# Below this many operations, waking a thread costs more than it saves; above the second, a task
# would hold up Ctrl-C.
_LEAST_TASK = 2e6
_LARGEST_TASK = 2e9


class _Shared:
    """What the callers in one process share. A forked child starts afresh."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="xpcluster")
        self.lock = threading.Lock()
        self.n_limiting = 0
        self.blas_threads = 0
        self.limiter: Any = None


def _restart() -> None:
    global _shared
    if _shared.n_limiting:
        _shared.limiter.restore_original_limits()
    _shared = _Shared()


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart)


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def n_threads() -> int:
    """The cores this process may use, within the limits of ``OMP_NUM_THREADS`` and threadpoolctl."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits += [int(setting)] if setting.isdigit() else []
    with _shared.lock:
        limits += [_shared.blas_threads] if _shared.n_limiting else _blas_threads()
    return max(min(limits), 1)


def _blas_threads() -> list[int]:
    return [library.num_threads for library in _blas().lib_controllers if library.num_threads]


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """One BLAS thread for each of ours. The limit is process-wide, so the last caller out lifts it."""
    shared = _shared
    with shared.lock:
        if not shared.n_limiting:
            shared.blas_threads = min(_blas_threads(), default=os.cpu_count() or 1)
            shared.limiter = _blas().limit(limits=1)
        shared.n_limiting += 1
    try:
        yield
    finally:
        with shared.lock:
            shared.n_limiting -= 1
            if not shared.n_limiting:
                shared.limiter.restore_original_limits()


def run_all(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """`function` of each item, on the calling thread and on as many others as are allowed."""
    n_helpers = min(n_threads(), len(items)) - 1 if len(items) > 1 else 0
    if not n_helpers:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    numbers, failed = itertools.count(), threading.Event()

    def work() -> None:
        try:
            while not failed.is_set() and (number := next(numbers)) < len(items):
                results[number] = function(items[number])
        except BaseException:
            failed.set()
            raise

    helpers = [_shared.pool.submit(contextvars.copy_context().run, work) for _ in range(n_helpers)]
    try:
        work()
    finally:
        # A helper that has not started has nothing left to do. Waiting for it could deadlock a nested call.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


def split(n_items: int, item_work: float, multiple: int = 1) -> list[tuple[int, int]]:
    """Ranges to run as tasks, for results that do not depend on the split."""
    work = n_items * item_work
    if work < 2 * _LEAST_TASK:
        return [(0, n_items)]
    n_tasks = int(max(min(work / _LEAST_TASK, 4 * n_threads()), work / _LARGEST_TASK))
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
