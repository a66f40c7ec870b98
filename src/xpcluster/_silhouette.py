"""Silhouette widths (Rousseeuw, 1987)."""

from typing import Any

from xpcluster import _gradients as gradients
from xpcluster._checks import guarded, refuse
from xpcluster._dispatch import running_on
from xpcluster._labels import count_codes, encode
from xpcluster._metrics import Metric
from xpcluster._precomputed import check_source, distances_to, working_input
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Rows
from xpcluster._typing import Array, ArrayLike


@guarded
def silhouette(x: ArrayLike, labels: ArrayLike, *, metric: str = "euclidean", p: float = 2) -> Array:
    """Measure how well each row sits in its cluster, exactly and without holding all distances.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row; or their distances, square or condensed, with ``metric="precomputed"``.
    labels : array or list of shape (n,)
        Numbers or text, with 2 to n - 1 distinct values.
    metric : str
        Any of `pairwise_distances`, or "precomputed".
    p : float
        The power of the Minkowski distance.

    Returns
    -------
    array of shape (n,)
        ``(b - a) / max(a, b)``, where a is the mean distance to the row's own cluster and b that to
        the nearest other. A row alone in its cluster, or with a = b = 0, has width 0.
    """
    with running_on(x) as backend:
        source = check_source(backend, x, metric, p)
        backend, n_rows = backend.for_work(source.work), source.n_rows
        x, (codes, names) = working_input(backend, source)[0], encode(backend, "labels", labels, n_rows)
        n_groups = backend.xp.max(codes) + 1
        refuse(
            backend,
            (n_groups == 1) | (n_groups == n_rows),
            lambda: f"labels must have from 2 to n - 1 = {n_rows - 1} distinct values; got {int(n_groups)}.",
        )
        static: dict[str, Any] = {"n_groups": names.shape[0], "metric": source.metric}
        found = widths(backend, x, codes, backend.arange(n_rows), **static)
        return backend.with_gradient(found, _smooth_widths, source.values, codes, **static)


def _smooth_widths(
    backend: Backend, x: Array, codes: Array, *, n_groups: int, metric: Metric | None
) -> Array:
    x = gradients.prepared(backend, x, metric)
    return widths(backend, x, codes, backend.arange(codes.shape[0]), n_groups=n_groups, metric=metric)


@staged
def widths(
    backend: Backend, x: Array, codes: Array, rows: Array, *, n_groups: int, metric: Metric | None
) -> Array:
    """The widths of the given `rows`, each measured against all rows."""
    xp, n_rows = backend.xp, codes.shape[0]
    sizes = xp.astype(count_codes(backend, codes, n_groups), backend.wide)[:, None]

    def block(part: Rows) -> tuple[Array]:
        sums = backend.segment_sum(distances_to(backend, x, rows[part], n_rows, metric), codes, n_groups)
        own = backend.arange(n_groups)[:, None] == codes[rows[part]]
        n_peers = sizes[:, 0][codes[rows[part]]] - 1
        inside = xp.sum(xp.where(own, sums, 0.0), axis=0) / xp.maximum(n_peers, 1.0)
        outside = xp.min(xp.where(own | (sizes == 0), xp.inf, sums / xp.maximum(sizes, 1.0)), axis=0)
        larger = xp.maximum(inside, outside)
        width = (outside - inside) / xp.where(larger > 0, larger, 1.0)
        return (xp.astype(xp.where(n_peers > 0, width, 0.0), x.dtype),)

    return backend.map_rows(block, rows.shape[0], n_rows + 4 * n_groups, 64)[0]
