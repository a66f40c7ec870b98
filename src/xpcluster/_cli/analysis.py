"""The analysis behind `xpcluster analyze`: check the settings, cluster a table, summarize."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_jax_array

import xpcluster as xc
from xpcluster._kmeans.fit import MEAN_METRICS
from xpcluster._linkage import METHODS
from xpcluster._metrics import METRICS

from .table import Table

METHOD_NAMES = ["kmeans", *METHODS]
METRIC_NAMES = list(dict.fromkeys([*METRICS, "precomputed"]))
BACKEND_NAMES = ["auto", "numpy", "cupy", "jax"]


@dataclass(frozen=True)
class Settings:
    n_clusters: int
    method: str
    metric: str
    scale: bool
    backend: str
    seed: int
    p: float | None
    beta: float | None

    def __post_init__(self) -> None:
        _check_choice("--method", self.method, METHOD_NAMES)
        _check_choice("--metric", self.metric, METRIC_NAMES)
        _check_choice("--backend", self.backend, BACKEND_NAMES)
        if self.method == "kmeans":
            _check_choice("--metric of kmeans", self.metric, MEAN_METRICS)
        if self.n_clusters < 1:
            raise ValueError(f"-k must be at least 1, not {self.n_clusters}.")
        if self.seed < 0:
            raise ValueError(f"--seed must be at least 0, not {self.seed}.")
        if self.p is not None and self.metric != "minkowski":
            raise ValueError("--p applies to --metric minkowski only.")
        if self.beta is not None and self.method != "flexible":
            raise ValueError("--beta applies to --method flexible only.")
        if self.scale and self.metric == "precomputed":
            raise ValueError("--scale applies to measurements, not to --metric precomputed.")


@dataclass(frozen=True)
class Analysis:
    fit: object
    labels: np.ndarray
    backend: str


def _check_choice(option: str, value: str, valid: Collection[str]) -> None:
    if value not in valid:
        raise ValueError(f"{option} must be one of {', '.join(valid)}; not {value!r}.")


def start_backend(backend: str) -> None:
    """Load the array library, so that a missing one is reported before a large file is read."""
    if backend == "jax":
        os.environ["JAX_ENABLE_X64"] = "1"  # JAX reads this on import.
    xc.asarray(np.zeros(1), backend)


def cluster_table(table: Table, settings: Settings) -> Analysis:
    n_rows, n_columns = table.values.shape
    if settings.n_clusters > n_rows:
        raise ValueError(f"-k must be at most the number of rows, {n_rows}, not {settings.n_clusters}.")
    if settings.metric == "precomputed" and n_rows != n_columns:
        raise ValueError(f"--metric precomputed needs a square table, not {n_rows} x {n_columns} numbers.")
    x = xc.asarray(table.values, settings.backend)
    if settings.scale:
        x = xc.scale(x)
    fit: Any
    if settings.method == "kmeans":
        fit = xc.kmeans(x, settings.n_clusters, metric=settings.metric, seed=settings.seed)
        labels = fit.labels
    else:
        given = {"p": settings.p, "beta": settings.beta}
        parameters: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        fit = xc.linkage(x, settings.method, metric=settings.metric, **parameters)
        labels = fit.cut(settings.n_clusters)
    backend = "cupy" if is_cupy_array(x) else "jax" if is_jax_array(x) else "numpy"
    return Analysis(fit, xc.asarray(labels, "numpy"), backend)


def summarize(table: Table, settings: Settings, analysis: Analysis) -> list[str]:
    sizes = np.bincount(analysis.labels, minlength=settings.n_clusters)
    return [
        *(f"  {note}" for note in table.notes),
        f"  {'columns scaled to z-scores' if settings.scale else 'not scaled'}",
        "",
        str(analysis.fit),
        "",
        f"Cluster sizes: {', '.join(map(str, sizes))}",
        f"Backend: {analysis.backend}",
    ]
