"""Find equal rows, so that they merge at once.

Ties go to the lowest index, so m equal rows hold only one reciprocal pair, and would take m - 1 rounds.
"""

import math

from xpcluster._data.labels import count_codes
from xpcluster._primitives import Backend
from xpcluster._primitives.control import Rows
from xpcluster._system.typing import Array


def equal_rows(backend: Backend, x: Array) -> tuple[Array, Array]:
    """For each row: the first row equal to it, and how many rows it is the first of.

    Equal rows are found by a random projection. If another row comes first with the same one, they are
    missed, which costs time and changes no tree.
    """
    xp, (n_rows, n_columns) = backend.xp, x.shape

    def compare(distinct: tuple[Array, Array]) -> tuple[Array, Array]:
        direction = backend.uniform(0, range(n_columns), ()) + 0.5

        def project(rows: Rows) -> tuple[Array]:
            gaps = xp.astype(x[rows, ...], backend.wide, copy=False) - x[:1, :]
            # Not a matrix product, which may round equal rows differently.
            return (xp.sum(gaps * direction, axis=1),)

        (keys,) = backend.map_rows(project, n_rows, 3 * n_columns)
        order = xp.argsort(keys, stable=True)
        candidates = order[xp.searchsorted(keys[order], keys)]

        def is_equal(rows: Rows) -> tuple[Array]:
            return (xp.all(x[rows, ...] == xp.take(x, candidates[rows], axis=0), axis=1),)

        first = xp.where(backend.map_rows(is_equal, n_rows, 2 * n_columns)[0], candidates, distinct[0])
        return first, xp.astype(count_codes(backend, first, n_rows), x.dtype)

    distinct = backend.arange(n_rows), backend.full(n_rows, 1, x.dtype)
    return backend.when(_may_repeat(backend, x), compare, distinct)


def _may_repeat(backend: Backend, x: Array) -> Array:
    """In most measured data, two columns already tell all rows apart."""
    xp = backend.xp
    keys = xp.sort(xp.astype(x[:, 0], backend.wide) * math.pi + x[:, -1], stable=False)
    return xp.any(keys[1:] == keys[:-1])
