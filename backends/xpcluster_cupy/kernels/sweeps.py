"""Sweeps over a matrix of distances that read each entry once and write only sums."""

import triton.language as tl

from xpcluster._system.typing import Array
from xpcluster_cupy.kernels import arithmetic
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel
from xpcluster_cupy.kernels.ranking import first_lowest, keep_lowest

MOST_COMPONENTS = 4


@kernel()
def _group_extents(
    totals: tl.tensor, farthest: tl.tensor, matrix: tl.tensor, groups: tl.tensor, n_rows: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    readable = tl.minimum(rows, n_rows - 1).to(tl.int64)[:, None]
    own = tl.load(groups + readable)
    total = tl.full((ROWS, WIDTH), 0.0, tl.float64)
    negated = tl.full((ROWS, WIDTH), 1.0, matrix.dtype.element_ty)  # Its lowest is the largest distance.
    found = tl.full((ROWS, WIDTH), 0, tl.int32)
    for start in range(0, n_rows, WIDTH):
        columns = start + tl.arange(0, WIDTH)[None, :]
        inside = (columns < n_rows) & (tl.load(groups + columns, columns < n_rows, 0) == own)
        values = tl.load(matrix + readable * n_rows + columns, inside, 0.0)
        total += values.to(tl.float64)
        negated, found = keep_lowest(negated, found, tl.where(inside, -values, 1.0), columns)
    first = first_lowest(negated, found, 1)[0]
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
