"""The error for a job that cannot fit, with the ways out that would."""

from collections.abc import Mapping
from typing import TypeAlias

# Advice in words, or other jobs and the bytes that each needs, of which only those that fit are offered.
WaysOut: TypeAlias = str | Mapping[str, float]
LESS_DATA = "Use less data, or more memory."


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
