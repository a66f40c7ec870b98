"""What sets each cluster apart, and how the clusters meet the known groups. Every list has a cap."""

from typing import NamedTuple

import numpy as np

import xpcluster as xc
from xpcluster._data.parts import aligned, over_rows
from xpcluster._primitives import Backend
from xpcluster._runtime.dispatch import running_on, to_host
from xpcluster._scale import z_scores
from xpcluster._system.typing import Array

from ..analysis import Analysis

MOST_GROUPS = 30
MOST_MEMBERS = 12
MOST_TRAITS = 6


class Trait(NamedTuple):
    """A column's mean in a cluster and in the table, and their difference in standard deviations."""

    column: str
    mean: float
    overall: float
    z: float


class Profile(NamedTuple):
    cluster: int
    size: int
    silhouette: float | None
    members: list[str]
    traits: list[Trait]


class CrossTable(NamedTuple):
    adjusted_rand_index: float
    groups: list[str]
    counts: dict[int, list[int]]
    whole: bool


def row_widths(result: xc.ClusterResult) -> np.ndarray:
    """The silhouette width of every row; NaN where none was computed."""
    widths = np.full(result.labels.shape[0], np.nan)
    if result.silhouette is not None:
        rows = slice(None) if result.silhouette_rows is None else to_host(result.silhouette_rows)
        widths[rows] = to_host(result.silhouette)
    return widths


@over_rows(np.add)
def _cluster_sums(backend: Backend, x: Array, labels: Array, *, n_clusters: int) -> Array:
    return backend.segment_sum(backend.xp.astype(x, backend.wide, copy=False), labels, n_clusters)


def _cluster_means(analysis: Analysis, sizes: np.ndarray) -> list[np.ndarray]:
    """The (k, d) means in the file's units, and as z-scores."""
    x = analysis.data.untransformed
    with running_on(x) as backend:
        backend, labels = backend.for_work(0), aligned(x, analysis.labels)
        return [
            _cluster_sums(backend, values, labels, n_clusters=len(sizes)) / np.maximum(sizes, 1)[:, None]
            for values in (x, z_scores(backend, x))
        ]


def profile_clusters(analysis: Analysis, widths: np.ndarray) -> list[Profile]:
    table, sizes = analysis.data.table, np.bincount(analysis.labels)
    measured = analysis.has_measurements and np.count_nonzero(sizes) > 1
    means, shifts = _cluster_means(analysis, sizes) if measured else (None, None)

    def traits(cluster: int) -> list[Trait]:
        if means is None or shifts is None:
            return []
        overall = np.average(means, axis=0, weights=sizes)
        return [
            Trait(table.columns[c], means[cluster, c], overall[c], shifts[cluster, c])
            for c in np.argsort(-np.abs(shifts[cluster]), kind="stable")[:MOST_TRAITS]
        ]

    def profile(cluster: int) -> Profile:
        rows = np.flatnonzero(analysis.labels == cluster)
        own = widths[rows]
        members = [table.names[row] for row in rows[np.argsort(-own, kind="stable")[:MOST_MEMBERS]]]
        silhouette = None if np.isnan(own).all() else float(np.nanmean(own))
        return Profile(cluster, len(rows), silhouette, members, traits(cluster))

    return [profile(cluster) for cluster in _largest(sizes).tolist() if sizes[cluster]]


def cross_table(comparison: xc.Comparison) -> CrossTable:
    counts = comparison.table
    rows, columns = _largest(counts.sum(axis=1)), _largest(counts.sum(axis=0))
    shown = counts[np.ix_(rows, columns)]
    return CrossTable(
        float(comparison.adjusted_rand_index),
        comparison.truth[columns].tolist(),
        dict(zip(comparison.labels[rows].tolist(), shown.tolist(), strict=True)),
        whole=shown.shape == counts.shape,
    )


def _largest(sizes: np.ndarray) -> np.ndarray:
    return np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
