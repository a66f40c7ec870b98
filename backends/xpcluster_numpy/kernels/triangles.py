"""Check, mirror and fill the triangles of a distance matrix."""

import numpy as np

from xpcluster_numpy import threads
from xpcluster_numpy.kernels.compiling import aligned, frozen, kernel, unsigned
from xpcluster_numpy.kernels.tiles import transpose

_TILE = 128


@kernel()
def _compare_tiles(
    matrix: np.ndarray, top: int, ratio: np.ndarray, rows: np.ndarray, tile: np.ndarray, found: np.ndarray
) -> None:
    """`found` holds the largest excess and the lowest entry for each column of a tile."""
    n, excess, lowest = matrix.shape[0], found[0], found[1]
    height = min(_TILE, n - top)
    for left in range(top, n, _TILE):
        width = min(_TILE, n - left)
        transpose(matrix, rows[left : left + width], top, top + height, tile, 0, 0)
        for i in range(height):
            values, mirrored = matrix[top + i, left : left + width], tile[i]
            for j in range(width):
                a, b = values[j], mirrored[j]
                low, high = (a, b) if a < b else (b, a)
                over = high - low - ratio[0] * high
                excess[j] = over if over > excess[j] else excess[j]
                lowest[j] = low if low < lowest[j] else lowest[j]


def asymmetry(matrix: np.ndarray, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    matrix, rows = frozen(matrix.T if matrix.flags.f_contiguous else matrix), np.arange(matrix.shape[0])

    def task(top: int) -> np.ndarray:
        found = np.repeat(np.array([[-np.inf], [np.inf]], matrix.dtype), _TILE, axis=1)
        _compare_tiles(
            matrix,
            top,
            np.array([ratio], matrix.dtype),
            rows,
            aligned((_TILE, _TILE + 16), matrix.dtype),
            found,
        )
        return found

    found = np.array(threads.run_all(task, range(0, matrix.shape[0], _TILE)))
    return found[:, 0].max(), found[:, 1].min()


@kernel()
def _mirror_rows(
    flat: np.ndarray,
    starts: np.ndarray,
    top: int,
    factor: np.ndarray,
    squared: bool,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Entry (i, j) of the upper triangle is ``flat[starts[i] + j]``."""
    n, inverse, zero = out.shape[0], factor[0], out.dtype.type(0)
    bottom = min(top + _TILE, n)
    for i in range(top, bottom):
        source, target = flat[starts[i] + i + 1 : starts[i] + n], out[i, i + 1 :]
        for j in range(target.shape[0]):
            value = source[j] * inverse if source[j] > 0 else zero
            target[j] = value * value if squared else value
        out[i, i] = 0
        for j in range(top, i):
            out[i, j] = out[j, i]
    transpose(out, rows[top:bottom], bottom, n, out, bottom, top)


def square_form(distances: np.ndarray, n_rows: int, unit: np.ndarray, squared: bool) -> np.ndarray:
    rows, out = np.arange(n_rows), np.empty((n_rows, n_rows), distances.dtype)
    starts = rows * n_rows if distances.ndim == 2 else rows * (2 * n_rows - rows - 3) // 2 - 1
    flat, factor = frozen(distances).reshape(-1), np.array([1 / unit], distances.dtype)
    threads.run_all(
        lambda top: _mirror_rows(flat, starts, top, factor, squared, rows, out), range(0, n_rows, _TILE)
    )
    return out


@kernel()
def _meet_rows(
    places: np.ndarray,
    spanning: np.ndarray,
    heights: np.ndarray,
    start: int,
    stop: int,
    by_place: np.ndarray,
    out: np.ndarray,
) -> None:
    n = places.shape[0]
    for i in range(start, stop):
        latest = 0
        for gap in range(places[i], n - 1):
            latest = max(latest, spanning[unsigned(gap)])
            by_place[unsigned(gap + 1)] = heights[unsigned(latest)]
        latest = 0
        for gap in range(places[i] - 1, -1, -1):
            latest = max(latest, spanning[unsigned(gap)])
            by_place[unsigned(gap)] = heights[unsigned(latest)]
        others, target = places[i + 1 :], out[i * (2 * n - i - 1) // 2 :]
        for j in range(others.shape[0]):
            target[j] = by_place[unsigned(others[j])]


def meeting_heights(places: np.ndarray, spanning: np.ndarray, heights: np.ndarray) -> np.ndarray:
    n, inputs = places.shape[0], (frozen(places, np.intp), frozen(spanning, np.intp), frozen(heights))
    out = aligned((n * (n - 1) // 2,), heights.dtype)
    threads.run_split(
        lambda start, stop: _meet_rows(*inputs, start, stop, np.empty(n, out.dtype), out), n, 64 * n
    )
    return out
