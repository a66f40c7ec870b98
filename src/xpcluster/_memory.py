"""The one memory budget that all blocking follows, and the check that a job can fit."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, TypeAlias

if sys.platform != "win32":
    import resource

# Advice in words, or other jobs and the bytes that each needs, of which only those that fit are offered.
WaysOut: TypeAlias = str | Mapping[str, float]
LESS_DATA = "Use less data, or more memory."

# By default no temporary block is larger than this: more would gain no speed.
_LARGEST_DEFAULT_BLOCK = 2**27

_budget: ContextVar[int | None] = ContextVar("memory_budget", default=None)

_PROC = Path("/proc")
_CGROUP = Path("/sys/fs/cgroup")
# For cgroups v2 and v1, by controller: the files of the limit and usage, and the prefix of the statistics.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class _Overhead(NamedTuple):
    """Measured bytes that a job takes beside its arrays. LLVM and BLAS abort if they find no room."""

    compiler: int
    """To load numba."""
    caller: int
    """To compile kernels, and for the blocks of the calling thread."""
    helper: int
    """For each other thread: a stack, a heap and a BLAS buffer."""


_MIB = 2**20
_RESIDENT = _Overhead(80 * _MIB, 64 * _MIB, 0)
_PROCESS_LIMITS = {
    "RLIMIT_AS": ("VmSize", _Overhead(320 * _MIB, 96 * _MIB, 112 * _MIB)),
    "RLIMIT_DATA": ("VmData", _Overhead(128 * _MIB, 96 * _MIB, 56 * _MIB)),
}


@functools.lru_cache(maxsize=1)
def _default_budgets(second: int) -> tuple[int, int]:
    """A quarter of the free memory; and a block, of which each thread holds one, within half of it."""
    free = 2**32 if (known := free_host_memory()) is None else known
    block = min(free // max(4, 2 * n_cores()), _LARGEST_DEFAULT_BLOCK)
    # Down to a power of two, so that they seldom change.
    return 1 << max(free // 4, _MIB).bit_length() - 1, 1 << max(block, _MIB).bit_length() - 1


def streaming_budget() -> int:
    return _budget.get() or _default_budgets(int(time.monotonic()))[0]


def has_chosen_budget() -> bool:
    """Whether a `memory_budget` is in force, which no backend may raise."""
    return _budget.get() is not None


def block_budget() -> int:
    return _budget.get() or _default_budgets(int(time.monotonic()))[1]


@contextlib.contextmanager
def memory_budget(n_bytes: int) -> Iterator[None]:
    """Set the memory that temporary blocks and streamed rows may take, inside the ``with`` block.

    Parameters
    ----------
    n_bytes : int
        By default up to a quarter of the free memory. A block is never smaller than one row.

    Examples
    --------
    >>> import numpy as np
    >>> import xpcluster as xc
    >>> x = np.random.default_rng(0).normal(size=(200, 4))
    >>> with xc.memory_budget(2**20):
    ...     distances = xc.pdist(x)
    >>> distances.shape
    (19900,)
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


def refusal(job: str, n_bytes: float, free: int, ways_out: WaysOut) -> MemoryError:
    if not isinstance(ways_out, str):
        fitting = [f"{way} ({format_bytes(size)})" for way, size in ways_out.items() if size <= free]
        ways_out = f"This would fit: {'; or '.join(fitting)}." if fitting else LESS_DATA
    return MemoryError(f"{job} needs {format_bytes(n_bytes)}, but {format_bytes(free)} is free. {ways_out}")


def in_float32(n_bytes: float, input_bytes: float, itemsize: int) -> dict[str, float]:
    """The way out of a float64 job: half the size, and a converted copy of the input."""
    return {"float32": (n_bytes + input_bytes) / 2} if itemsize == 8 else {}


def exact_tree_bytes(n_rows: int, n_columns: int, itemsize: int, means: bool) -> float:
    """The measured peak of a tree that needs no matrix: from `means`, or else by single linkage."""
    # A value is held as a copy, a float32 sketch and an offset from its mean, then half as much again.
    values = 1.5 * n_rows * n_columns * (itemsize * (1 + means) + 4)
    return 400 * n_rows + values + min(values, block_budget())


def middle_out_bytes(
    n_rows: int, n_columns: int, itemsize: int, leaf_size: int = 2048, streamed: bool = False
) -> float:
    """The tree, and the larger of a split's copies and a leaf's exact tree."""
    leaf = exact_tree_bytes(min(leaf_size, n_rows), n_columns, itemsize, means=True)
    return 200 * n_rows + max(0 if streamed else 2 * n_rows * n_columns * itemsize, leaf)


def n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def most_helpers() -> int:
    """Threads beside the caller: one for each other core, within a quarter of any limit on the process."""
    return min([n_cores() - 1, *(limit // (4 * cost.helper) for limit, _, cost in _process_limits())])


def free_host_memory() -> int | None:
    """Bytes that a job's arrays can still take, within container and process limits; None if unknown."""
    room = _room()
    return None if room is None else max(room, 0)


def require_room_to_compile() -> None:
    """Short of memory, the compiler would abort the process, or be left half loaded."""
    if (room := _room()) is not None and room < 0:
        raise MemoryError(
            f"The compiled kernels need {format_bytes(-room)} more than is free. Raise the memory limit."
        )


def _room() -> int | None:
    rooms: list[int] = []
    loading, n_helpers = "numba" not in sys.modules, most_helpers()
    for read in (_free_on_machine, _free_in_groups, _free_in_process):
        with contextlib.suppress(OSError, ValueError, KeyError, AttributeError):
            for free, overhead in read():
                rooms.append(
                    free - loading * overhead.compiler - overhead.caller - n_helpers * overhead.helper
                )
    return min(rooms, default=None)


def _fields(path: Path) -> dict[str, str]:
    lines = (line.replace(":", " ").split() for line in path.read_text().splitlines())
    return {words[0]: words[1] for words in lines if len(words) > 1}


def _free_on_machine() -> Iterator[tuple[int, _Overhead]]:
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), _RESIDENT
    yield int(_fields(_PROC / "meminfo")["MemAvailable"]) * 1024, _RESIDENT


def _free_in_groups() -> Iterator[tuple[int, _Overhead]]:
    """A container's limit is at the root. Slurm and systemd set theirs further down, above our group."""
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controller, own = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, prefix = _CGROUP_FILES[controller]
        for group in (Path(own), *Path(own).parents):
            folder = _CGROUP / controller / group.relative_to("/")
            with contextlib.suppress(OSError, ValueError):  # The group is hidden, or its limit is "max".
                if (limit := int((folder / limit_file).read_text())) < 2**62:
                    stats = _fields(folder / "memory.stat")
                    cache = sum(int(stats.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
                    yield limit - int((folder / usage_file).read_text()) + cache, _RESIDENT


def _process_limits() -> Iterator[tuple[int, str, _Overhead]]:
    if sys.platform != "win32":
        for name, (usage, overhead) in _PROCESS_LIMITS.items():
            if (limit := resource.getrlimit(getattr(resource, name))[0]) != resource.RLIM_INFINITY:
                yield limit, usage, overhead


def _free_in_process() -> Iterator[tuple[int, _Overhead]]:
    for limit, usage, overhead in _process_limits():
        yield limit - int(_fields(_PROC / "self/status")[usage]) * 1024, overhead
