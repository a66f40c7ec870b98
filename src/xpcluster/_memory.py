"""The one memory budget that all blocking follows, and the check that a job can fit."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

# By default no temporary block is larger than this: more would gain no speed.
_LARGEST_DEFAULT_BLOCK = 2**27

_budget: ContextVar[int | None] = ContextVar("memory_budget", default=None)

# Limit, usage, statistics and the key of the reclaimable file cache, for cgroups v2 and v1.
_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


@functools.lru_cache(maxsize=1)
def _default_budget(second: int) -> int:
    """A quarter of the free memory, down to a power of two so that it seldom changes."""
    return 1 << max((free_host_memory() or 2**32) // 4, 2**20).bit_length() - 1


def streaming_budget() -> int:
    return _budget.get() or _default_budget(int(time.monotonic()))


def block_budget() -> int:
    return _budget.get() or min(streaming_budget(), _LARGEST_DEFAULT_BLOCK)


@contextlib.contextmanager
def memory_budget(n_bytes: int) -> Iterator[None]:
    """Set the memory that temporary blocks and streamed rows may take, inside the ``with`` block.

    Parameters
    ----------
    n_bytes : int
        By default up to a quarter of the free memory. A block is never smaller than one row.
    """
    if not hasattr(n_bytes, "__index__") or n_bytes < 1:
        raise ValueError(f"n_bytes must be a positive whole number of bytes, such as 2**30; got {n_bytes!r}.")
    token = _budget.set(int(n_bytes))
    try:
        yield
    finally:
        _budget.reset(token)


def format_bytes(n_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.1f} PB"


def free_host_memory() -> int | None:
    """Bytes this process can still take, within container and process limits; None if unknown."""
    limits: list[int] = []
    for read in (_free_on_machine, _free_in_container, _free_in_process):
        with contextlib.suppress(OSError, ValueError, KeyError, AttributeError, ImportError):
            limits.extend(read())
    return max(min(limits), 0) if limits else None


def _fields(path: Path) -> dict[str, str]:
    lines = (line.replace(":", " ").split() for line in path.read_text().splitlines())
    return {words[0]: words[1] for words in lines if len(words) > 1}


def _free_on_machine() -> Iterator[int]:
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    yield int(_fields(Path("/proc/meminfo"))["MemAvailable"]) * 1024


def _free_in_container() -> Iterator[int]:
    for folder, limit, usage, cache in _CGROUPS:
        if Path(folder, limit).exists():
            used = int(Path(folder, usage).read_text()) - int(_fields(Path(folder, "memory.stat"))[cache])
            yield int(Path(folder, limit).read_text()) - used


def _free_in_process() -> Iterator[int]:
    import resource

    for kind, usage in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        limit = resource.getrlimit(kind)[0]
        if limit != resource.RLIM_INFINITY:
            yield limit - int(_fields(Path("/proc/self/status"))[usage]) * 1024
