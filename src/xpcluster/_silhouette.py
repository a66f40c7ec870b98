"""Silhouette widths (Rousseeuw, 1987)."""

from functools import partial
from typing import Any

import numpy as np

from xpcluster import _gradients as gradients
from xpcluster._checks import guarded, refuse
from xpcluster._dispatch import library_of, running_on
from xpcluster._labels import count_codes, encode, group_sizes
from xpcluster._metrics import Metric
from xpcluster._parts import Parts, aligned, over_rows, take_rows
from xpcluster._parts.opening import open_rows
from xpcluster._parts.plan import as_tuple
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
        source = check_source(backend, x, metric, p)
        backend, n_rows = backend.for_work(source.work), source.n_rows
        x, (codes, names) = (
            working_input(backend, source)[0],
            encode(backend, "labels", labels, n_rows, source.values),
        )
        sizes = group_sizes(backend, codes, n_groups=names.shape[0])
        n_groups = backend.xp.count_nonzero(sizes)
        refuse(
            backend,
            (n_groups == 1) | (n_groups == n_rows),
            lambda: f"labels must have from 2 to n - 1 = {n_rows - 1} distinct values; got {int(n_groups)}.",
        )
        if isinstance(x, Parts):
            chunks: Any = x.source
            assert source.metric is not None
            against = partial(_sums_against, n_groups=names.shape[0], metric=source.metric)
            return chunks.pair_sums(against, partial(_finish_part, sizes=sizes), as_tuple(backend, x, codes))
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
    sizes, n_rows = count_codes(backend, codes, n_groups), codes.shape[0]
    memory = backend.segment_memory(codes, n_groups)

    def some_widths(part: Rows) -> tuple[Array]:
        chosen = rows[part]

        def block(few: Rows) -> tuple[Array]:
            distances = distances_to(backend, x, chosen[few], n_rows, metric)
            return (backend.segment_sum(distances, codes, n_groups, memory).mT,)

        sums = backend.map_rows(block, chosen.shape[0], n_rows + n_groups, 64)[0].mT
        return (backend.xp.astype(_from_sums(backend, sums, codes[chosen], sizes), x.dtype),)

    # Sums take far less room than distances. With no cache to stay in, many blocks are finished at once.
    row_size = 4 * n_groups + (n_rows if backend.cache_bytes < backend.budget else 0)
    return backend.map_rows(some_widths, rows.shape[0], row_size, 64)[0]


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


@over_rows(np.add)
def _sums_against(
    backend: Backend, own: tuple[Array, ...], others: tuple[Array, Array], *, n_groups: int, metric: Metric
) -> Array:
    """The (k, b) sums of the distances from some rows to each group among the `others` and their codes."""
    memory = backend.segment_memory(others[1], n_groups)

    def block(rows: Rows) -> tuple[Array]:
        distances = backend.distance_block(others[0], own[0][rows, ...], metric.kernel)
        return (backend.segment_sum(distances, others[1], n_groups, memory).mT,)

    return backend.map_rows(block, own[0].shape[0], others[0].shape[0] + n_groups, 64)[0].mT


def _finish_part(backend: Backend, own: tuple[Array, Array], sums: tuple[Array], *, sizes: Array) -> Array:
    return backend.xp.astype(_from_sums(backend, sums[0], own[1], backend.asarray(sizes)), own[0].dtype)


def sample_widths(
    backend: Backend, x: Array, codes: Array, rows: Array, sizes: Array, metric: Metric | None
) -> Array:
    """`widths`, where `x` may be in parts; `codes` are then on the host."""
    if not isinstance(x, Parts):
        return widths(backend, x, codes, rows, n_groups=sizes.shape[0], metric=metric)
    assert metric is not None
    own = (take_rows(backend, x, rows), codes[rows])
    sums = _sums_against(backend, own, (x, aligned(x, codes)), n_groups=sizes.shape[0], metric=metric)
    return _finish_part(backend, own, (sums,), sizes=sizes)
