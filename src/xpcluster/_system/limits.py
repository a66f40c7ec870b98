"""How much memory and how many cores this process may use, within container and process limits."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from xpcluster._system.refusals import format_bytes

if sys.platform != "win32":
    import resource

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
