"""Sweeps over a matrix of distances that read each entry once and write only sums."""

import triton.language as tl

from xpcluster._primitives.records import Served
from xpcluster._typing import Array
from xpcluster_cupy.kernels import arithmetic
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel
from xpcluster_cupy.kernels.listing import NOBODY, most_pending, take_first

MOST_COMPONENTS = 4
_SWAP_LANES, _SWAP_ENTRIES, _SWAP_WIDTH = 16, 32, 128


@kernel()
def _swap_costs(
    gains: tl.tensor, losses: tl.tensor, matrix: tl.tensor, first_column: tl.tensor, served: tl.tuple,
    n_rows: tl.tensor, n_columns: tl.tensor, width: tl.tensor, n_medoids: tl.tensor, n_shares: tl.tensor,
    LANES: tl.constexpr, ENTRIES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """One medoid picks its own rows out of one share, and scores one strip of candidates on them."""
    slot, share = tl.program_id(0).to(tl.int64), tl.program_id(0) % n_shares
    top, medoid = slot // n_shares // n_medoids * n_rows, slot // n_shares % n_medoids
    places = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    columns = tl.load(first_column) + places
    gain, loss = tl.full((LANES, WIDTH), 0.0, tl.float64), tl.full((LANES, WIDTH), 0.0, tl.float64)
    for start in range(share * (LANES * ENTRIES), n_rows, n_shares * (LANES * ENTRIES)):
        rows = start + tl.arange(0, ENTRIES)[:, None] * LANES + tl.arange(0, LANES)[None, :]
        pending = tl.where(tl.load(served.nearest + top + rows, rows < n_rows, -1) == medoid, rows, NOBODY)
        for _ in range(most_pending(pending, 0)):
            row, pending = take_first(pending, 0)
            present = row != NOBODY
            first = tl.load(served.first + top + row, present, 0.0)[:, None]
            room = tl.load(served.second + top + row, present, 0.0)[:, None] - first
            wanted = present[:, None] & (places[None, :] < width)
            changes = (
                tl.load(matrix + row.to(tl.int64)[:, None] * n_columns + columns[None, :], wanted, 0.0)
                - first
            )
            gain += tl.where(changes < 0, changes, 0.0).to(tl.float64)
            loss += tl.minimum(tl.where(changes > 0, changes, 0.0), room).to(tl.float64)
    tl.store(gains + slot * width + places, tl.sum(gain, 0), places < width)
    tl.store(losses + slot * width + places, tl.sum(loss, 0), places < width)


def swap_costs(
    backend: Launcher, matrix: Array, start: Array, width: int, served: Served, n_medoids: int
) -> Array:
    xp, (n_runs, n_rows), n_strips = backend.xp, served.first.shape, count_tiles(width, _SWAP_WIDTH)
    n_shares = min(
        backend.shares_to_fill(n_runs * n_medoids * n_strips),
        count_tiles(n_rows, _SWAP_LANES * _SWAP_ENTRIES),
    )
    sums = backend.empty((2, n_runs, n_medoids, n_shares, width), backend.wide)
    backend.launch(
        _swap_costs, (n_runs * n_medoids * n_shares, n_strips), sums[0], sums[1], matrix, start, served,
        *matrix.shape, width, n_medoids, n_shares,
        LANES=_SWAP_LANES, ENTRIES=_SWAP_ENTRIES, WIDTH=_SWAP_WIDTH,
    )  # fmt: skip
    sums = xp.sum(sums, axis=3)
    return xp.sum(sums[0], axis=1, keepdims=True) + sums[1]


@kernel()
def _group_extents(
    totals: tl.tensor, farthest: tl.tensor, matrix: tl.tensor, groups: tl.tensor, n_rows: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    readable = tl.minimum(rows, n_rows - 1).to(tl.int64)[:, None]
    own = tl.load(groups + readable)
    total, largest = (
        tl.full((ROWS, WIDTH), 0.0, tl.float64),
        tl.full((ROWS, WIDTH), -1.0, matrix.dtype.element_ty),
    )
    found = tl.full((ROWS, WIDTH), 0, tl.int32)
    for start in range(0, n_rows, WIDTH):
        columns = start + tl.arange(0, WIDTH)[None, :]
        inside = (columns < n_rows) & (tl.load(groups + columns, columns < n_rows, 0) == own)
        values = tl.load(matrix + readable * n_rows + columns, inside, 0.0)
        total += values.to(tl.float64)
        further = inside & (values > largest)
        found, largest = tl.where(further, columns, found), tl.where(further, values, largest)
    first = tl.min(tl.where(largest == tl.max(largest, 1)[:, None], found, NOBODY), 1)
    tl.store(totals + rows, tl.sum(total, 1), rows < n_rows)
    tl.store(farthest + rows, first, rows < n_rows)


def group_extents(backend: Launcher, matrix: Array, groups: Array) -> tuple[Array, Array]:
    n_rows = groups.shape[0]
    found = backend.empty(n_rows, backend.wide), backend.empty(n_rows, backend.index)
    backend.launch(
        _group_extents, (count_tiles(n_rows, 16),), *found, matrix, groups, n_rows, ROWS=16, WIDTH=128
    )
    return found


@kernel()
def _stress_pulls(
    pulls: tl.tensor, errors: tl.tensor, targets: tl.tensor, weights: tl.tensor, coordinates: tl.tensor,
    n_rows: tl.tensor, n_axes: tl.tensor, AXES: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """`coordinates` has a row for each axis, so that neighbouring lanes read neighbouring values."""
    rows, axes = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, AXES)[None, :]
    readable, real = tl.minimum(rows, n_rows - 1).to(tl.int64)[:, None], axes < n_axes
    own = tl.load(coordinates + axes * n_rows + readable, real, 0.0)
    pull, error = tl.full((ROWS, WIDTH, AXES), 0.0, own.dtype), tl.full((ROWS, WIDTH), 0.0, tl.float64)
    for start in range(0, n_rows, WIDTH):
        columns = start + tl.arange(0, WIDTH)
        places, present = readable * n_rows + columns[None, :], columns[None, :] < n_rows
        others = tl.load(
            coordinates + axes * n_rows + columns[:, None], real & (columns[:, None] < n_rows), 0.0
        )
        gaps = own[:, None, :] - others[None, :, :]
        wanted, actual = tl.load(targets + places, present, 0.0), arithmetic.sqrt(tl.sum(gaps * gaps, 2))
        ratios = arithmetic.divide(wanted, tl.where(actual > 0, actual, float("inf")))
        misses = tl.where(present, (wanted - actual) * (wanted - actual), 0.0)
        if weights is not None:
            weight = tl.load(weights + places, present, 0.0)
            ratios, misses = ratios * weight, misses * weight
        pull += ratios[:, :, None] * gaps
        error += misses.to(tl.float64)
    tl.store(pulls + readable * n_axes + axes, tl.sum(pull, 1), real & (rows[:, None] < n_rows))
    tl.store(errors + rows, tl.sum(error, 1), rows < n_rows)


def stress_pulls(
    backend: Launcher, targets: Array, weights: Array | None, points: Array
) -> tuple[Array, Array]:
    n_rows, n_axes = points.shape
    found = backend.empty(points.shape, points.dtype), backend.empty(n_rows, backend.wide)
    backend.launch(
        _stress_pulls, (count_tiles(n_rows, 8),), *found, targets, weights, points.T, n_rows, n_axes,
        AXES=2 if n_axes <= 2 else MOST_COMPONENTS, ROWS=8, WIDTH=128,
    )  # fmt: skip
    return found
