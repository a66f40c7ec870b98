"""Make and pick `Points`."""

from xpcluster._primitives.control import Control
from xpcluster._primitives.records import Points
from xpcluster._system.typing import Array

# Sketches reach this far from 0: high in float16's range, so small coordinates keep their digits.
SKETCH_REACH = 2.0**12


def select(backend: Control, points: Points, rows: Array, against_all: bool = False) -> Points:
    """The given rows; with `against_all`, shaped to broadcast against other points."""
    parts = [None if part is None else backend.xp.take(part, rows, axis=0) for part in points]
    return Points(*(part[:, None, ...] if against_all and part is not None else part for part in parts))


def plain_points(backend: Control, x: Array, groups: Array) -> Points:
    """Rows whose score is their distance."""
    n_rows = x.shape[0]
    return Points(x, backend.full(n_rows, 0, x.dtype), backend.full(n_rows, 0.5, x.dtype), groups)
