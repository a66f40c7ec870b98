"""Rows that are not all in memory at once: on disk, or in a Dask array.

An algorithm touches its rows only through functions marked `per_row` or `over_rows`. On an ordinary array
those just run. On `Parts` they are planned, and a source runs the plan on each part.
"""

from xpcluster._data.parts.plan import (
    Parts,
    aligned,
    deliver,
    first_row,
    over_rows,
    pair_matrix,
    per_row,
    storage_of,
    take_rows,
)

__all__ = [
    "Parts",
    "aligned",
    "deliver",
    "first_row",
    "over_rows",
    "pair_matrix",
    "per_row",
    "storage_of",
    "take_rows",
]
