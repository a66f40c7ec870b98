"""Silhouette widths (Rousseeuw, 1987)."""

from xpcluster._data.labels import encode, group_sizes
from xpcluster._data.observations import Observations
from xpcluster._data.opening import observations_of
from xpcluster._data.parts.opening import open_rows
from xpcluster._primitives import Backend
from xpcluster._runtime.dispatch import library_of, running_on
from xpcluster._runtime.guards import guarded, refuse
from xpcluster._system.typing import Array, ArrayLike


@guarded
def silhouette(x: ArrayLike, labels: ArrayLike, *, metric: str = "euclidean", p: float = 2) -> Array:
    """Measure how well each row sits in its cluster, exactly and without holding all distances.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row; or their distances, square or condensed, with ``metric="precomputed"``.
        A Dask array of rows gives a lazy result.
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

    References
    ----------
    Rousseeuw, P. J. (1987). Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis. *Journal of Computational and Applied Mathematics*, 20, 53-65.

    Examples
    --------
    >>> import xpcluster as xc
    >>> print(xc.silhouette([[0], [1], [5], [7]], [0, 0, 1, 1]).round(2))
    [0.83 0.8  0.56 0.69]
    """
    x = open_rows("x", x) if library_of(x) == "dask" else x
    with running_on(x) as backend:
        data = observations_of(backend, x, metric, p)
        backend, n_rows = backend.for_work(data.work), data.n_rows
        prepared, _ = data.prepared(backend)
        codes, names = encode(backend, "labels", labels, n_rows, data.values)
        sizes = group_sizes(backend, codes, n_groups=names.shape[0])
        n_groups = backend.xp.count_nonzero(sizes)
        refuse(
            backend,
            (n_groups == 1) | (n_groups == n_rows),
            lambda: f"labels must have from 2 to n - 1 = {n_rows - 1} distinct values; got {int(n_groups)}.",
        )
        found = widths(backend, prepared, codes, sizes)
        return backend.with_gradient(found, _smooth_widths, data, codes, sizes)


def widths(
    backend: Backend, data: Observations, codes: Array, sizes: Array, chosen: Array | None = None
) -> Array:
    """The widths of the `chosen` rows, or of all, each measured against all rows."""
    return data.from_group_sums(backend, _from_sums, codes, sizes, chosen)


def _smooth_widths(backend: Backend, data: Observations, codes: Array, sizes: Array) -> Array:
    return widths(backend, data.differentiable(backend), codes, sizes)


def _from_sums(backend: Backend, sums: Array, codes: Array, sizes: Array) -> Array:
    """The widths of b rows, from the (k, b) sums of their distances to each group."""
    xp, sizes = backend.xp, backend.xp.astype(sizes, sums.dtype)
    own, n_peers = backend.arange(sizes.shape[0])[:, None] == codes, sizes[codes] - 1
    inside = xp.sum(xp.where(own, sums, 0.0), axis=0) / xp.maximum(n_peers, 1.0)
    outside = xp.min(
        xp.where(own | (sizes[:, None] == 0), xp.inf, sums / xp.maximum(sizes[:, None], 1.0)), axis=0
    )
    larger = xp.maximum(inside, outside)
    return xp.where(n_peers > 0, (outside - inside) / xp.where(larger > 0, larger, 1.0), 0.0)
