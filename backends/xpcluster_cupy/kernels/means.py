"""`Backend.advance_means` in two launches, as dozens of small ones would take longer than the search."""

import triton.language as tl

from xpcluster._primitives.centers import SQUARE_DROP, WEIGHT_DROP, Clusters
from xpcluster._primitives.records import Moments
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth

_TILE_CLUSTERS = 4


@kernel()
def _move_centers(
    new: tl.tuple, shifts: tl.tensor, old: tl.tuple, change: tl.tuple,
    n_groups: tl.tensor, n_columns: tl.tensor,
    CLUSTERS: tl.constexpr, DEPTH: tl.constexpr, SQUARE_DROP: tl.constexpr, WEIGHT_DROP: tl.constexpr,
) -> None:  # fmt: skip
    """Move every center. The shift of a cluster that is empty or needs fresh sums is -inf."""
    groups = tl.program_id(0).to(tl.int64) * CLUSTERS + tl.arange(0, CLUSTERS)
    present, own = groups < n_groups, tl.minimum(groups, n_groups - 1)
    weight = tl.load(old.sums.weight + own) + tl.load(change.weight + own)
    square = tl.load(old.sums.square + own) + tl.load(change.square + own)
    peak_weight = tl.maximum(tl.load(old.peak_weight + own), weight)
    peak_square = tl.maximum(tl.load(old.peak_square + own), square)
    movable = (weight * WEIGHT_DROP > peak_weight) & (weight > 0)
    shift = tl.full((CLUSTERS,), 0.0, tl.float64)
    for start in range(0, n_columns, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        places, inside = own[:, None] * n_columns + columns, present[:, None] & (columns < n_columns)
        center = tl.load(old.centers + places, inside, 0.0)
        offset = tl.load(old.sums.offset + places, inside, 0.0) + tl.load(change.offset + places, inside, 0.0)
        mean = (center.to(tl.float64) + offset / tl.where(movable, weight, 1.0)[:, None]).to(center.dtype)
        step = mean.to(tl.float64) - center.to(tl.float64)
        remaining = offset - weight[:, None] * step
        square -= tl.sum(step * (offset + remaining), 1)
        shift += tl.sum(step * step, 1)
        tl.store(new.centers + places, mean, inside)
        tl.store(new.sums.offset + places, remaining, inside)
    square = tl.where(square > 0, square, 0.0)
    tl.store(new.sums.sizes + groups, tl.load(old.sums.sizes + own) + tl.load(change.sizes + own), present)
    tl.store(new.sums.weight + groups, weight, present)
    tl.store(new.sums.square + groups, square, present)
    tl.store(new.peak_weight + groups, peak_weight, present)
    tl.store(new.peak_square + groups, peak_square, present)
    sound = movable & (peak_square <= SQUARE_DROP * square)
    tl.store(shifts + groups, tl.where(sound, shift, float("-inf")), present)


@kernel()
def _restore_centers(
    new: tl.tuple, advanced: tl.tensor, shifts: tl.tensor, least_shift: tl.tensor,
    old: tl.tuple, change: tl.tuple, n_clusters: tl.tensor, n_columns: tl.tensor, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Take back the moves of a run that may not advance. Each program adds the same shifts in one order."""
    run, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    total = tl.full((TILE,), 0.0, tl.float64)
    for start in range(0, n_clusters, TILE):
        total += tl.load(shifts + run * n_clusters + start + lanes, start + lanes < n_clusters, 0.0)
    going = (tl.sum(total, 0) > tl.load(least_shift + run)) & (tl.load(change.moved + run) > 0)
    tl.store(advanced + run, going, tl.program_id(1) == 0)
    if going == 0:
        size = n_clusters * n_columns
        for start in range(tl.program_id(1) * TILE, size, tl.num_programs(1) * TILE):
            places, inside = run * size + start + lanes, start + lanes < size
            tl.store(new.centers + places, tl.load(old.centers + places, inside), inside)
            offset = tl.load(old.sums.offset + places, inside) + tl.load(change.offset + places, inside)
            tl.store(new.sums.offset + places, offset, inside)
            groups, within = run * n_clusters + start + lanes, start + lanes < n_clusters
            square = tl.load(old.sums.square + groups, within) + tl.load(change.square + groups, within)
            tl.store(new.sums.square + groups, square, within)


def advance_means(
    backend: Launcher, old: Clusters, change: Moments, least_shift: Array
) -> tuple[Clusters, Array]:
    def like(array: Array) -> Array:
        return backend.empty(array.shape, array.dtype)

    n_runs, n_clusters, n_columns = old.centers.shape
    new = Clusters(like(old.centers), Moments(change.moved, *map(like, old.sums[1:])), *map(like, old[2:]))
    shifts, advanced = like(old.peak_square), backend.empty(n_runs, backend.xp.bool)
    backend.launch(
        _move_centers, (count_tiles(n_runs * n_clusters, _TILE_CLUSTERS),),
        new, shifts, old, change, n_runs * n_clusters, n_columns, CLUSTERS=_TILE_CLUSTERS,
        DEPTH=tile_depth(n_columns, 64), SQUARE_DROP=SQUARE_DROP, WEIGHT_DROP=WEIGHT_DROP,
    )  # fmt: skip
    backend.launch(
        _restore_centers, (n_runs, min(count_tiles(n_clusters * n_columns, 1024), backend.n_processors)),
        new, advanced, shifts, least_shift, old, change, n_clusters, n_columns, TILE=1024,
    )  # fmt: skip
    return new, advanced
