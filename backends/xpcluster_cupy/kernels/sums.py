"""Passes over rows and centers. Sums run in a fixed order, with no atomics, so they repeat exactly."""

from typing import NamedTuple

import triton.language as tl

from xpcluster._primitives.records import Moments
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.pairs import paired_squares

_TILE_ROWS = 32
_DEPTH = 32


class Members(NamedTuple):
    """The rows of all runs by cluster, and where each cluster starts. Member r * n + i is row i of run r."""

    order: Array
    bounds: Array


@kernel("x", "centers", "n_columns")
def _cluster_sums(
    weight_sums: tl.tensor, offset_sums: tl.tensor, square_sums: tl.tensor,
    x: tl.tensor, weights: tl.tensor, centers: tl.tensor, members: tl.tensor, bounds: tl.tensor,
    n_shares: tl.tensor, n_rows: tl.tensor, n_stored_rows: tl.tensor, n_columns: tl.tensor,
    ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """One share of one cluster's members, in one strip of columns."""
    slot, strip = tl.program_id(0).to(tl.int64), tl.program_id(1)
    cluster, share = slot // n_shares, slot % n_shares
    low = tl.load(bounds + cluster)
    size = tl.load(bounds + cluster + 1) - low
    first, last = low + size * share // n_shares, low + size * (share + 1) // n_shares
    columns = strip * DEPTH + tl.arange(0, DEPTH)
    inside = columns < n_columns
    center = tl.load(centers + cluster * n_columns + columns, inside, 0.0).to(tl.float64)
    weight = tl.full((ROWS,), 0.0, tl.float64)
    offset, square = tl.full((ROWS, DEPTH), 0.0, tl.float64), tl.full((ROWS, DEPTH), 0.0, tl.float64)
    for start in range(first, last, ROWS):
        places = start + tl.arange(0, ROWS).to(tl.int64)
        present = places < last
        member = tl.load(members + places, present, 0)
        if weights is None:
            mass = present.to(tl.float64)
        else:
            mass = tl.load(weights + member % n_rows, present, 0.0).to(tl.float64)
        wanted = present[:, None] & inside[None, :]
        values = tl.load(x + (member % n_stored_rows)[:, None] * n_columns + columns[None, :], wanted, 0.0)
        gaps = tl.where(wanted, values.to(tl.float64) - center[None, :], 0.0)
        weight += mass
        offset += mass[:, None] * gaps
        square += mass[:, None] * gaps * gaps
    tl.store(weight_sums + slot, tl.sum(weight, 0), strip == 0)
    tl.store(offset_sums + slot * n_columns + columns, tl.sum(offset, 0), inside)
    tl.store(square_sums + slot * tl.num_programs(1) + strip, tl.sum(tl.sum(square, 1), 0))


def sort_members(backend: Launcher, labels: Array, n_clusters: int) -> Members:
    xp, n_runs = backend.xp, labels.shape[0]
    n_groups = n_runs * n_clusters
    keys = xp.reshape(xp.where(labels < 0, -1, backend.arange(n_runs)[:, None] * n_clusters + labels), (-1,))
    keys = xp.astype(keys, xp.int32) if n_groups < 2**31 else keys  # Half the passes of a radix sort.
    order = xp.argsort(keys, stable=True)
    return Members(order, xp.searchsorted(keys[order], xp.arange(n_groups + 1, dtype=keys.dtype)))


def sums_by_share(
    backend: Launcher, x: Array, weights: Array | None, centers: Array, members: Members
) -> tuple[Array, ...]:
    """The weights, offsets and squares of `Moments`, as (r, k, shares, any) arrays yet to be added up."""
    (n_runs, n_clusters, n_columns), n_rows = centers.shape, x.shape[1]
    depth, n_groups = tile_depth(n_columns, _DEPTH), n_runs * n_clusters
    n_strips = count_tiles(n_columns, depth)
    n_shares = min(backend.shares_to_fill(n_groups * n_strips), n_rows // _TILE_ROWS + 1)
    sums = tuple(
        backend.empty((n_runs, n_clusters, n_shares, length), backend.wide)
        for length in (1, n_columns, n_strips)
    )
    backend.launch(
        _cluster_sums, (n_groups * n_shares, n_strips), *sums, x, weights, centers, *members,
        n_shares, n_rows, x.shape[0] * n_rows, n_columns, ROWS=_TILE_ROWS, DEPTH=depth,
    )  # fmt: skip
    return sums


def moments(backend: Launcher, x: Array, weights: Array | None, centers: Array, labels: Array) -> Moments:
    """The sums of all rows, which are sorted by cluster first."""
    xp, members = backend.xp, sort_members(backend, labels, centers.shape[1])
    weight, offset, square = sums_by_share(backend, x, weights, centers, members)
    sizes = xp.reshape(members.bounds[1:] - members.bounds[:-1], centers.shape[:2])
    sums = xp.sum(weight, axis=(2, 3)), xp.sum(offset, axis=2), xp.sum(square, axis=(2, 3))
    return Moments(xp.sum(sizes, axis=1), sizes, *sums)


@kernel("x", "trials", "n_columns")
def _capped_squares(
    out: tl.tensor, x: tl.tensor, weights: tl.tensor, trials: tl.tensor, caps: tl.tensor,
    n_sets: tl.tensor, n_rows: tl.tensor, n_trials: tl.tensor, n_columns: tl.tensor,
    ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    n_tiles = (n_rows + (ROWS - 1)) // ROWS
    run = (tl.program_id(0) // n_tiles).to(tl.int64)
    rows = tl.program_id(0) % n_tiles * ROWS + tl.arange(0, ROWS)
    readable = tl.minimum(rows, n_rows - 1)
    cap, stored = tl.load(caps + run * n_rows + readable), run % n_sets * n_rows + readable
    # Trials are the inner loop, so that all but the first find the rows in the cache.
    for number in range(n_trials):
        trial = run * n_trials + number
        squares = paired_squares(x, None, stored, trials, None, trial + tl.arange(0, 1), n_columns, DEPTH)
        if weights is not None:
            squares *= tl.load(weights + readable).to(squares.dtype)
        tl.store(out + trial * n_rows + rows, tl.minimum(squares, cap), rows < n_rows)


def capped_squares(backend: Launcher, x: Array, weights: Array | None, trials: Array, caps: Array) -> Array:
    (n_sets, n_rows, n_columns), (n_runs, n_trials, _) = x.shape, trials.shape
    out = backend.empty((n_runs, n_trials, n_rows), x.dtype)
    backend.launch(
        _capped_squares, (n_runs * count_tiles(n_rows, _TILE_ROWS),),
        out, x, weights, trials, caps, n_sets, n_rows, n_trials, n_columns,
        ROWS=_TILE_ROWS, DEPTH=tile_depth(n_columns, _DEPTH),
    )  # fmt: skip
    return out
