"""Lists of rows whose length only the device knows.

Rows are cut into segments, one for each program, which packs the rows that it picks in their order. So
lists repeat exactly, with no atomics, and the host never waits to learn a length.
"""

import triton
import triton.language as tl

from xpcluster_cupy.kernels.launching import Launcher, count_tiles

CHUNK = 1024
"""Rows that a program looks at in one step. A segment is a whole number of these."""

SHARES = 4
"""Programs that work through the list of one segment."""

NOBODY = tl.constexpr(2**31 - 1)


def segments(backend: Launcher, n_rows: int, n_runs: int = 1) -> tuple[int, int]:
    """How many segments each run has, and their length."""
    length = count_tiles(n_rows, backend.shares_to_fill(SHARES * n_runs) * CHUNK) * CHUNK
    return count_tiles(n_rows, length), length


def fits_lists(n_rows: int) -> bool:
    """Lists hold 32-bit row numbers, and segments reach past the last row."""
    return n_rows < 2**30


@triton.jit
def append(picked: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The places of the `picked` entries in a list of length `count`, and its new length."""
    ones = picked.to(tl.int32)
    return count + tl.cumsum(ones, 0) - 1, count + tl.sum(ones, 0)


@triton.jit
def most_pending(pending: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """How many calls of `take_first` empty a tile."""
    return tl.max(tl.sum((pending != NOBODY).to(tl.int32), AXIS), 0)


@triton.jit
def take_first(pending: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    """The lowest entry of each line of a sparse tile, or `NOBODY`, and the tile without those."""
    first = tl.min(pending, AXIS)
    return first, tl.where(pending == tl.expand_dims(first, AXIS), NOBODY, pending)
