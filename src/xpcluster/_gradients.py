"""Differentiable forms of results, given their discrete structure.

Solvers run on constants. `Backend.with_gradient` then gives a result the derivatives of one of these
functions, which is evaluated only under differentiation. They work on the input as given.
"""

from xpcluster._metrics import Metric, unit_length
from xpcluster._precomputed import pair_distances
from xpcluster._primitives import Backend
from xpcluster._typing import Array


def prepared(backend: Backend, x: Array, metric: Metric | None) -> Array:
    return x if metric is None or metric.transform is None else metric.transform(backend, x)[0]


def all_distances(backend: Backend, x: Array, y: Array | None, *, metric: Metric) -> Array:
    y = None if y is None else prepared(backend, y, metric)
    return backend.distance_block(prepared(backend, x, metric), y, metric.kernel)


def condensed_distances(backend: Backend, x: Array, *, metric: Metric) -> Array:
    return backend.condensed_distances(prepared(backend, x, metric), metric.kernel)


def square(
    backend: Backend, x: Array, unit: Array, *, n_rows: int, metric: Metric | None, power: int = 1
) -> Array:
    """The matrix of distances, in this `unit`."""
    if metric is None:
        return backend.square_form(x, n_rows, unit) ** power
    return (all_distances(backend, x, None, metric=metric) / unit) ** power


def edge_lengths(
    backend: Backend, x: Array, first: Array, second: Array, *, n_rows: int, metric: Metric | None
) -> Array:
    return pair_distances(backend, prepared(backend, x, metric), first, second, n_rows, metric)


def total_length(backend: Backend, x: Array, ends: Array, *, metric: Metric | None) -> Array:
    """The sum of the distances from each row to its one of `ends`."""
    n_rows = ends.shape[0]
    return backend.xp.sum(
        edge_lengths(backend, x, backend.arange(n_rows), ends, n_rows=n_rows, metric=metric)
    )


def cluster_means(
    backend: Backend, x: Array, weights: Array | None, labels: Array, centers: Array, *, metric: Metric
) -> tuple[Array, ...]:
    """The centers, inertia, sums of squares within clusters and total of k-means."""
    xp, x = backend.xp, prepared(backend, x, metric)
    weights = (xp.ones_like(x[:, 0]) if weights is None else xp.astype(weights, x.dtype))[:, None]

    def fit(labels: Array, centers: Array) -> tuple[Array, Array]:
        count = centers.shape[0]
        sums = backend.segment_sum(
            xp.concat([weights, weights * (x - xp.take(centers, labels, axis=0))], axis=1), labels, count
        )
        means = xp.astype(centers + sums[:, 1:] / xp.where(sums[:, :1] > 0, sums[:, :1], 1.0), x.dtype)
        if metric.degree == 0:
            means = unit_length(backend, means)[0]
        squares = weights * xp.sum((x - xp.take(means, labels, axis=0)) ** 2, axis=1, keepdims=True)
        return means, xp.astype(backend.segment_sum(squares, labels, count)[:, 0], x.dtype) / (
            1 if metric.degree else 2
        )

    means, within = fit(labels, backend.constant(centers))
    return means, xp.sum(within), within, fit(labels * 0, backend.constant(centers)[:1, :])[1][0]
