"""Standardised rows, and the two products of PCA that BLAS does poorly: it would first copy them."""

import numpy as np

from xpcluster._primitives.formulas import DistanceFormula, Fold, as_length
from xpcluster._primitives.records import Standardizer
from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import aligned, frozen, kernel
from xpcluster_numpy.kernels.simd import Emitter, Lanes, Memory, lanes_of, simd
from xpcluster_numpy.kernels.tiles import (
    NARROW_BYTES,
    NARROW_ROWS,
    WIDE_BYTES,
    WIDE_ROWS,
    prefetch,
    tile_of,
    transpose,
    wide_lanes,
)

_ROWS = 128
_COPIED_ROWS = 2048


@kernel()
def _standardize(
    x: np.ndarray, left: int, center: np.ndarray, remainder: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    """The columns from `left` on, as many as `center` has. `scale` may be empty."""
    for i in range(x.shape[0]):
        source, target = x[i, left:], out[i]
        for j in range(center.shape[0]):
            value = (source[j] - center[j]) - remainder[j]
            target[j] = value / scale[j] if scale.shape[0] else value


def as_columns(x: np.ndarray) -> np.ndarray | None:
    """The columns of a block of a Fortran-ordered array, as the rows of one array; None for other layouts.

    Each row runs on over the gap to the next column, which must not be read.
    """
    row_step, column_step = x.strides
    if (
        x.flags.c_contiguous
        or row_step != x.itemsize
        or column_step % row_step
        or column_step < len(x) * row_step
    ):
        return None
    shape = (x.shape[1], column_step // row_step)
    return np.lib.stride_tricks.as_strided(x, shape, (column_step, row_step), writeable=False)


def in_c_order(x: np.ndarray) -> np.ndarray:
    """A Fortran-ordered block is transposed in registers, at several times NumPy's speed."""
    if (columns := as_columns(x)) is None:
        return frozen(x)
    out, numbers = np.empty(x.shape, x.dtype), np.arange(x.shape[1])
    _transpose_in_bands(columns, numbers, lanes_of(x.dtype), out)
    return frozen(out)


@kernel()
def _transpose_in_bands(columns: np.ndarray, numbers: np.ndarray, band: int, out: np.ndarray) -> None:
    """A few columns at a time: the processor can prefetch only so many streams."""
    for first in range(0, numbers.shape[0], band):
        first = max(min(first, numbers.shape[0] - band), 0)
        transpose(columns, numbers[first : first + band], 0, out.shape[0], out, 0, first)


def suits(x: np.ndarray, by: Standardizer) -> bool:
    return by.center is not None and by.center.dtype == x.dtype


def _terms(x: np.ndarray, by: Standardizer) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    scale = np.empty(0, x.dtype) if by.scale is None else np.full(x.shape[1], by.scale)
    return frozen(by.center), frozen(by.remainder), frozen(scale)


def standardize(x: np.ndarray, by: Standardizer) -> np.ndarray:
    out = aligned(x.shape, x.dtype)
    _standardize(in_c_order(x), 0, *_terms(x, by), out)
    return out


_product_tile = tile_of(
    DistanceFormula("product", Fold(lambda xp, a, b, guide, p: a * b), as_length),
    NARROW_ROWS,
    NARROW_BYTES,
    True,
)


@kernel()
def _multiply(
    matrix: np.ndarray, panels: np.ndarray, start: int, stop: int, rows: np.ndarray, out: np.ndarray
) -> None:
    for top in range(start, stop, NARROW_ROWS):
        for i in range(2 * NARROW_ROWS):
            rows[i] = min(top + i, stop - 1)
        for panel in range(panels.shape[0]):
            _product_tile(
                matrix, None, rows, 0, panels, None, panel, 0.0, 1.0, out, top, panel * panels.shape[2]
            )


def thin_product(matrix: np.ndarray, block: np.ndarray) -> np.ndarray:
    """BLAS would first repack all of the `matrix`, which costs more than multiplying it by so few columns."""
    (n_rows, n_inner), lanes, count = matrix.shape, lanes_of(matrix.dtype), block.shape[1]
    panels = aligned((-(-count // lanes), n_inner, lanes), matrix.dtype)
    for panel, left in zip(panels, range(0, count, lanes), strict=True):
        panel[:, : count - left], panel[:, count - left :] = block[:, left : left + lanes], 0
    out, matrix = np.empty((n_rows + NARROW_ROWS, panels.shape[0] * lanes), matrix.dtype), frozen(matrix)

    def task(start: int, stop: int) -> None:
        _multiply(matrix, panels, start, stop, np.empty(2 * NARROW_ROWS, np.intp), out)

    threads.run_split(task, n_rows, 4 * n_inner, NARROW_ROWS)
    return np.ascontiguousarray(out[:n_rows, :count])


@simd()
def _add_outer_products(
    xp: Emitter, panels: Memory, n_rows: Lanes, row: Lanes, panel: Lanes, totals: Memory
) -> None:
    """Add to a few rows of `totals`, from `row` on, the products of those columns with a panel's."""
    count = WIDE_BYTES // panels.itemsize
    own, lane = row / count, row - row / count * count

    def add_row(i: Lanes, *sums: Lanes) -> list[Lanes]:
        values = panels.load((panel, i, 0), count)
        return [total + values * panels[own, i, lane + j] for j, total in enumerate(sums)]

    for j, total in enumerate(xp.fold(0, n_rows, 1, add_row, [xp.full(count, 0.0, panels)] * WIDE_ROWS)):
        totals[row + j, panel * count] = totals.load((row + j, panel * count), count) + total


@kernel()
def _add_products(
    x: np.ndarray,
    center: np.ndarray,
    remainder: np.ndarray,
    scale: np.ndarray,
    panels: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Only the panels on and above the diagonal are filled."""
    n_columns, lanes = x.shape[1], panels.shape[2]
    for top in range(0, x.shape[0], _ROWS):
        for panel in range(panels.shape[0]):
            left = panel * lanes
            _standardize(
                x[top : top + _ROWS],
                left,
                center[left : left + lanes],
                remainder[left:],
                scale[left:],
                panels[panel],
            )
        n_rows, ahead = min(_ROWS, x.shape[0] - top), top + _ROWS
        for panel in range(panels.shape[0]):
            for row in range(0, min((panel + 1) * lanes, n_columns), WIDE_ROWS):
                if ahead < min(top + 2 * _ROWS, x.shape[0]):
                    prefetch(x, ahead, 0, n_columns)
                    ahead += 1
                _add_outer_products(panels, n_rows, row, panel, totals)


def column_products(x: np.ndarray, by: Standardizer) -> np.ndarray:
    n_columns, lanes, terms = x.shape[1], wide_lanes(x.dtype), _terms(x, by)
    n_panels = -(-n_columns // lanes)

    def task(rows: slice) -> np.ndarray:
        panels, totals = (
            aligned((n_panels, _ROWS, lanes), x.dtype),
            aligned((n_panels * lanes,) * 2, np.float64),
        )
        panels[...] = totals[...] = 0
        for top in range(rows.start, rows.stop, _COPIED_ROWS):
            _add_products(in_c_order(x[top : min(top + _COPIED_ROWS, rows.stop)]), *terms, panels, totals)
        return totals[:n_columns, :n_columns]

    upper = np.triu(
        sum(threads.run_all(task, threads.fixed_shares(x.shape[0], n_columns, n_columns**2)), np.zeros(()))
    )
    return upper + np.triu(upper, 1).T
