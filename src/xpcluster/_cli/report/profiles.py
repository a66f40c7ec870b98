"""What sets each cluster apart, and how the clusters meet the known groups. Every list has a cap."""

from typing import NamedTuple

import numpy as np

import xpcluster as xc
from xpcluster._dispatch import to_host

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


def profile_clusters(analysis: Analysis, widths: np.ndarray) -> list[Profile]:
    table, sizes = analysis.data.table, np.bincount(analysis.labels)
    measured = analysis.has_measurements and np.count_nonzero(sizes) > 1
    z = xc.scale(table.values) if measured else None
    overall = table.values.mean(axis=0, dtype=float)

    def traits(rows: np.ndarray) -> list[Trait]:
        if z is None:
            return []
        shifts = z[rows].mean(axis=0, dtype=float)
        return [
            Trait(table.columns[c], table.values[rows, c].mean(dtype=float), overall[c], shifts[c])
            for c in np.argsort(-np.abs(shifts), kind="stable")[:MOST_TRAITS]
        ]

    def profile(cluster: int) -> Profile:
        rows = np.flatnonzero(analysis.labels == cluster)
        own = widths[rows]
        members = [table.names[row] for row in rows[np.argsort(-own, kind="stable")[:MOST_MEMBERS]]]
        silhouette = None if np.isnan(own).all() else float(np.nanmean(own))
        return Profile(cluster, len(rows), silhouette, members, traits(rows))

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
