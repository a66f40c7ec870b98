"""The condensed layout: the pairs i < j of n rows, in SciPy's order."""

from collections.abc import Callable

from xpcluster._primitives.control import Control, Rows
from xpcluster._system.typing import Array


def count_pairs(n_rows: int) -> int:
    return n_rows * (n_rows - 1) // 2


def row_starts(backend: Control, n_rows: int) -> Array:
    """The position of the pair (i, i + 1), for each row i."""
    if count_pairs(n_rows) > backend.xp.iinfo(backend.index).max:
        raise ValueError(
            f"{n_rows:,} rows have {count_pairs(n_rows):,} pairs, more than 32-bit indices can number. "
            "On JAX, turn on jax_enable_x64."
        )
    # A running sum, as the closed form overflows before its result does.
    return backend.xp.cumulative_sum(n_rows - 1 - backend.arange(n_rows - 1), include_initial=True)


def positions(backend: Control, first: Array, second: Array, n_rows: int) -> Array:
    """Where the pairs of distinct rows `first` and `second` stand. The two broadcast."""
    xp, starts = backend.xp, row_starts(backend, n_rows)
    return xp.where(first < second, starts[first] + (second - first), starts[second] + (first - second)) - 1


def entries(backend: Control, distances: Array, first: Array, second: Array, n_rows: int) -> Array:
    """Look pairs up in condensed or square `distances`: in the upper triangle, and never below 0."""
    xp = backend.xp
    if distances.ndim == 1:
        values = distances[xp.maximum(positions(backend, first, second, n_rows), 0)]
    else:
        values = distances[xp.minimum(first, second), xp.maximum(first, second)]
    return xp.where((first == second) | (values < 0), 0.0, values)


def map_pairs(backend: Control, between: Callable[[Array, Array], Array], n_rows: int, size: int) -> Array:
    """The condensed vector of ``between(i, j)``, which needs `size` temporary numbers for each pair."""
    starts = row_starts(backend, n_rows)

    def block(part: Rows) -> tuple[Array]:
        places = backend.indices(part)
        first = backend.xp.searchsorted(starts, places, side="right") - 1
        return (between(first, places - starts[first] + first + 1),)

    return backend.map_rows(block, count_pairs(n_rows), size + 5)[0]
