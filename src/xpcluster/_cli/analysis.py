"""The analysis behind `xpcluster analyze`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import xpcluster as xc
from xpcluster._data.metrics import is_precomputed
from xpcluster._data.names import Naming
from xpcluster._methods import Recipe
from xpcluster._runtime.dispatch import to_host

from . import progress
from .inputs import Data, Input
from .interrupts import abandonable


@dataclass(frozen=True)
class Analysis:
    source: Input
    recipe: Recipe
    data: Data
    result: xc.ClusterResult
    labels: np.ndarray
    comparison: xc.Comparison | None

    @property
    def has_measurements(self) -> bool:
        return not is_precomputed(self.recipe.metric)

    @property
    def map_axes(self) -> list[str]:
        return ["Dim1", "Dim2"] if self.result.map_variance is None else ["PC1", "PC2"]

    @property
    def advice(self) -> str | None:
        if self.result.gap is None:
            return None
        if self.result.n_clusters == self.result.gap.gap.shape[0]:
            return "k is the largest that was tried. Raise --max-clusters to look further."
        if self.result.n_clusters == 1:
            return "The gap statistic finds no clear clusters. Give -k to split the rows anyway."
        return None

    def summary(self) -> list[str]:
        parts = [part for part in (self.result, self.advice, self.comparison) if part is not None]
        return self.data.summary("\n\n".join(map(str, parts)))


def run_analysis(source: Input, recipe: Recipe, n_clusters: int | None, max_clusters: int | None) -> Analysis:
    if n_clusters is None and is_precomputed(recipe.metric):
        raise ValueError("Choosing k needs measurements. With --metric precomputed, give -k.")
    data = source.load(recipe.metric, may_stream=recipe.uses_means)
    table = data.table
    if len(table.names) < 2:
        raise ValueError(f"{source.path} has one row of numbers, and clustering needs at least two.")
    if n_clusters is not None and n_clusters > len(table.names):
        raise ValueError(f"-k must be at most the number of rows, {len(table.names)}, not {n_clusters}.")
    with abandonable():
        result = xc.cluster(
            data.x,
            n_clusters,
            **recipe._asdict(),
            scale=source.scale,
            max_clusters=max_clusters,
            progress=progress.wanted(),
        )
    names: Any = table.names if data.streamed else tuple(table.names)
    result = Naming(names, tuple(table.columns)).attach(result)
    labels = to_host(result.labels)
    comparison = None if table.truth is None else xc.compare(labels, table.truth)
    return Analysis(source, recipe, data, result, labels, comparison)
