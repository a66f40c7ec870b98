"""scikit-learn's metric names and parameters, as arguments of the functions."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import metrics

from xpcluster._data.arrays import check_finite
from xpcluster._data.metrics import METRICS
from xpcluster._distances import pairwise_distances
from xpcluster._runtime.dispatch import running_on, to_host
from xpcluster._system.typing import Array
from xpcluster.sklearn._base import unsupported

# The estimators refuse NaN, as scikit-learn's do, which leaves nan_euclidean nothing to skip.
_ALIASES = {"l1": "manhattan", "l2": "euclidean", "nan_euclidean": "euclidean", "matching": "hamming"}


class Measure(NamedTuple):
    """A metric and its parameters. scikit-learn measures, on the host, with those that we lack."""

    name: str
    params: Mapping[str, Any]

    @classmethod
    def of(cls, metric: Any, params: Mapping[str, Any] | None, x: Array) -> Self:
        """Parameters that default to statistics of `x` are fixed here, so that new rows share them."""
        if callable(metric):
            unsupported("A callable metric", "Compute the distances first, and pass metric='precomputed'.")
        if not isinstance(metric, str):
            raise TypeError(f"metric must be the name of a metric; got {metric!r}.")
        params = {} if params is None or metric == "precomputed" else dict(params)
        if metric == "seuclidean" and "V" not in params:
            params["V"] = np.var(to_host(x), axis=0, ddof=1)
        if metric == "mahalanobis" and "VI" not in params:
            params["VI"] = np.linalg.inv(np.atleast_2d(np.cov(to_host(x), rowvar=False)))
        return cls(metric if params else _ALIASES.get(metric, metric), params)

    @property
    def is_native(self) -> bool:
        if self.name == "minkowski":
            return set(self.params) <= {"p"}
        return self.name in (*METRICS, "precomputed") and not self.params

    def distances(self, x: Array, y: Array | None = None) -> Array:
        if self.name == "precomputed":
            return x
        if self.is_native:
            return pairwise_distances(x, y, metric=self.name, **self.params)
        with running_on(x, y=y) as backend:
            # Boolean input has become floats by now, which scikit-learn would warn about.
            dtype = bool if self.name in metrics.pairwise.PAIRWISE_BOOLEAN_FUNCTIONS else None
            rows = [
                np.asarray(to_host(check_finite(backend, "X", part).values), dtype)
                for part in (x, y)
                if part is not None
            ]
            matrix = metrics.pairwise_distances(*rows, metric=self.name, **self.params)
            return backend.asarray(matrix, x.dtype)

    def arguments(self, x: Array) -> tuple[Array, dict[str, Any]]:
        """The input and keywords that give a function these distances between the rows `x`."""
        if self.is_native:
            return x, {"metric": self.name, **self.params}
        return self.distances(x), {"metric": "precomputed"}
