"""The change in the clusters' sums from the rows that moved, with no sort and no wait for the host."""

import numpy as np
import triton.language as tl

from xpcluster._primitives.records import Moments
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.listing import CHUNK, NOBODY, append, most_pending, segments, take_first

# A program looks through this many entries of the list in one step, and reads one row for each lane.
_TILE_LANES, _TILE_ENTRIES = 32, 64


@kernel()
def _count_moves(
    counts: tl.tensor, labels: tl.tensor, previous: tl.tensor, n_rows: tl.tensor, length: tl.tensor,
    CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    run, top = tl.program_id(0).to(tl.int64), tl.program_id(1) * length
    moves = tl.full((CHUNK,), 0, tl.int32)
    for start in range(top, tl.minimum(top + length, n_rows), CHUNK):
        rows = start + tl.arange(0, CHUNK)
        places, present = run * n_rows + rows, rows < n_rows
        moves += (tl.load(labels + places, present, 0) != tl.load(previous + places, present, 0)).to(tl.int32)
    tl.store(counts + run * tl.num_programs(1) + tl.program_id(1), tl.sum(moves, 0))


@kernel()
def _list_moves(
    listed: tl.tensor, n_moved: tl.tensor, counts: tl.tensor, labels: tl.tensor, previous: tl.tensor,
    n_rows: tl.tensor, length: tl.tensor, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """For each run, three lists of length `n_rows`: the rows, their labels, and their previous ones."""
    run, segment = tl.program_id(0).to(tl.int64), tl.program_id(1)
    top, count = segment * length, tl.full((), 0, tl.int32)
    for start in range(0, segment, CHUNK):
        earlier = start + tl.arange(0, CHUNK)
        count += tl.sum(tl.load(counts + run * tl.num_programs(1) + earlier, earlier < segment, 0), 0)
    for start in range(top, tl.minimum(top + length, n_rows), CHUNK):
        rows = start + tl.arange(0, CHUNK)
        new = tl.load(labels + run * n_rows + rows, rows < n_rows, 0).to(tl.int32)
        old = tl.load(previous + run * n_rows + rows, rows < n_rows, 0).to(tl.int32)
        places, count = append(new != old, count)
        tl.store(listed + 3 * run * n_rows + places, rows, new != old)
        tl.store(listed + (3 * run + 1) * n_rows + places, new, new != old)
        tl.store(listed + (3 * run + 2) * n_rows + places, old, new != old)
    tl.store(n_moved + run, count, segment == tl.num_programs(1) - 1)


@kernel("x", "centers", "n_columns")
def _sum_moves(
    sums: tl.tuple, listed: tl.tensor, x: tl.tensor, weights: tl.tensor, centers: tl.tensor,
    n_sets: tl.tensor, n_rows: tl.tensor, n_clusters: tl.tensor, n_columns: tl.tensor, n_shares: tl.tensor,
    LANES: tl.constexpr, ENTRIES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """One cluster picks its own moves out of one share of the list, and adds one strip of their columns."""
    slot, strip = tl.program_id(0).to(tl.int64), tl.program_id(1)
    group, share = slot // n_shares, tl.program_id(0) % n_shares
    run, cluster = group // n_clusters, (group % n_clusters).to(tl.int32)
    moved, joined, left = (
        listed + 3 * run * n_rows, listed + (3 * run + 1) * n_rows, listed + (3 * run + 2) * n_rows
    )  # fmt: skip
    count, columns = tl.load(sums.moved + run).to(tl.int32), strip * DEPTH + tl.arange(0, DEPTH)
    inside = columns < n_columns
    center = tl.load(centers + group * n_columns + columns, inside, 0.0).to(tl.float64)
    size, weight = tl.full((LANES,), 0, tl.int32), tl.full((LANES,), 0.0, tl.float64)
    offset, square = tl.full((LANES, DEPTH), 0.0, tl.float64), tl.full((LANES, DEPTH), 0.0, tl.float64)
    for start in range(share * (LANES * ENTRIES), count, n_shares * (LANES * ENTRIES)):
        entries = start + tl.arange(0, ENTRIES)[:, None] * LANES + tl.arange(0, LANES)[None, :]
        new, old = (
            tl.load(joined + entries, entries < count, -1),
            tl.load(left + entries, entries < count, -1),
        )
        pending = tl.where((new == cluster) | (old == cluster), entries, NOBODY)
        for _ in range(most_pending(pending, 0)):
            entry, pending = take_first(pending, 0)
            present = entry != NOBODY
            row = tl.load(moved + entry, present, 0)
            sign = tl.where(present, tl.where(tl.load(joined + entry, present, 0) == cluster, 1, -1), 0)
            mass = sign.to(tl.float64)
            if weights is not None:
                mass *= tl.load(weights + row).to(tl.float64)
            wanted = present[:, None] & inside[None, :]
            values = tl.load(
                x + (run % n_sets * n_rows + row)[:, None] * n_columns + columns[None, :], wanted, 0.0
            )
            gaps = tl.where(wanted, values.to(tl.float64) - center[None, :], 0.0)
            size += sign
            weight += mass
            offset += mass[:, None] * gaps
            square += mass[:, None] * gaps * gaps
    tl.store(sums.sizes + slot, tl.sum(size, 0), strip == 0)
    tl.store(sums.weight + slot, tl.sum(weight, 0), strip == 0)
    tl.store(sums.offset + slot * n_columns + columns, tl.sum(offset, 0), inside)
    tl.store(sums.square + slot * tl.num_programs(1) + strip, tl.sum(tl.sum(square, 1), 0))


def moments(
    backend: Launcher, x: Array, weights: Array | None, centers: Array, labels: Array, previous: Array
) -> Moments:
    (n_runs, n_clusters, n_columns), n_rows = centers.shape, labels.shape[1]
    n_segments, length = segments(backend, n_rows, n_runs)
    counts, listed = (
        backend.empty((n_runs, n_segments), np.int32),
        backend.empty((n_runs, 3, n_rows), np.int32),
    )
    depth = tile_depth(n_columns, 64)
    n_strips = count_tiles(n_columns, depth)
    n_shares = min(
        backend.shares_to_fill(n_runs * n_clusters * n_strips),
        count_tiles(n_rows, _TILE_LANES * _TILE_ENTRIES),
    )
    shape = (n_runs, n_clusters, n_shares)
    sums = Moments(
        backend.empty(n_runs, backend.index),
        backend.empty(shape, backend.index),
        backend.empty(shape, backend.wide),
        backend.empty((*shape, n_columns), backend.wide),
        backend.empty((n_runs, n_clusters, n_shares * n_strips), backend.wide),
    )
    grid, rows = (n_runs, n_segments), (labels, previous, n_rows, length)
    backend.launch(_count_moves, grid, counts, *rows, CHUNK=CHUNK, num_warps=8)
    backend.launch(_list_moves, grid, listed, sums.moved, counts, *rows, CHUNK=CHUNK, num_warps=8)
    backend.launch(
        _sum_moves, (n_runs * n_clusters * n_shares, n_strips), sums, listed, x, weights, centers,
        x.shape[0], n_rows, n_clusters, n_columns, n_shares,
        LANES=_TILE_LANES, ENTRIES=_TILE_ENTRIES, DEPTH=depth,
    )  # fmt: skip
    totals = (part[:, :, 0] if part.shape[2] == 1 else backend.xp.sum(part, axis=2) for part in sums[1:])
    return Moments(sums.moved, *totals)
