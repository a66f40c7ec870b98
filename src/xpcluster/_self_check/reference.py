"""The portable primitives on the host, made to accept another backend's arguments."""

import inspect

import numpy as np
from array_api_compat import array_namespace

from xpcluster._primitives import Backend
from xpcluster._primitives.records import Points, Shortlist
from xpcluster._system.typing import Array, DType


class _Reference(Backend):
    """The sketches that it is given may be in float16."""

    def screen_error(self, dtype: DType, n_columns: int) -> tuple[float, float]:
        return self.product_error(np.float16, n_columns)

    def screen(self, queries: Points, rows: Array, candidates: Points, count: int) -> Shortlist:
        def widened(points: Points) -> Points:
            return points._replace(sketch=np.asarray(points.sketch, np.float32))

        return super().screen(widened(queries), rows, widened(candidates), count)


def reference_for(backend: Backend) -> Backend:
    """It shares the numeric settings of `backend`, as they shape arguments such as lists of candidates."""
    settings = inspect.getmembers(Backend, lambda member: type(member) is int)
    cls = type("Reference", (_Reference,), {name: getattr(backend, name) for name, _ in settings})
    reference: Backend = cls(array_namespace(np.empty(0)), "cpu", backend.budget)
    return reference
