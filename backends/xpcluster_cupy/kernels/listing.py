"""Lists of rows whose length only the device knows, so that the host never waits to learn it.

Where the order matters, as in a sum, rows are cut into segments, one for each program, which packs the rows
that it picks in their order. Elsewhere all programs add to one `RowList`, in any order.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel

CHUNK = 1024
"""Rows that a program looks at in one step. A segment is a whole number of these."""

SHARES = 4
"""Programs that work through the list of one segment."""

NOBODY = tl.constexpr(2**31 - 1)


class RowList(NamedTuple):
    rows: Array
    """Room for the longest list that there could be."""
    length: Array
    """Its first entry is the length."""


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
def reserve(length: tl.tensor, picked: tl.tensor) -> tl.tensor:
    """The places of the `picked` entries in a list that other programs add to as well."""
    places, count = append(picked, 0)
    return places + tl.atomic_add(length, count, count > 0, sem="relaxed")


@triton.jit
def append_anywhere(listed: tl.tuple, rows: tl.tensor, picked: tl.tensor) -> None:
    tl.store(listed.rows + reserve(listed.length, picked), rows, picked)


@kernel()
def _list_rows(listed: tl.tuple, mask: tl.tensor, n_rows: tl.tensor, CHUNK: tl.constexpr) -> None:
    rows = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    append_anywhere(listed, rows, tl.load(mask + rows, rows < n_rows, 0) != 0)


def with_room(backend: Launcher, n_rows: int) -> RowList:
    return RowList(backend.empty(n_rows, backend.index), backend.counters())


def of_rows(backend: Launcher, rows: Array) -> RowList:
    return RowList(rows, backend.full(1, rows.shape[0], np.int32))


def of_mask(backend: Launcher, mask: Array) -> RowList:
    listed, n_rows = with_room(backend, mask.shape[0]), mask.shape[0]
    backend.launch(_list_rows, (count_tiles(n_rows, CHUNK),), listed, mask, n_rows, CHUNK=CHUNK)
    return listed


@triton.jit
def most_pending(pending: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """How many calls of `take_first` empty a tile."""
    return tl.max(tl.sum((pending != NOBODY).to(tl.int32), AXIS), 0)


@triton.jit
def take_first(pending: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    """The lowest entry of each line of a sparse tile, or `NOBODY`, and the tile without those."""
    first = tl.min(pending, AXIS)
    return first, tl.where(pending == tl.expand_dims(first, AXIS), NOBODY, pending)
