"""The results of k-means as a differentiable function of the input, given the labels."""

from xpcluster._data.metrics import Metric, unit_length
from xpcluster._primitives import Backend
from xpcluster._system.typing import Array


def cluster_means(
    backend: Backend, x: Array, weights: Array | None, labels: Array, centers: Array, *, metric: Metric
) -> tuple[Array, ...]:
    """The centers, inertia, sums of squares within clusters and total of k-means."""
    xp, x = backend.xp, metric.transformed(backend, x)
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
