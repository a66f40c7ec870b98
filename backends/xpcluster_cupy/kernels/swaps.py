"""A swap in k-medoids, with no wait for the host: score the candidates, pick the best, and make it."""

import triton.language as tl

from xpcluster._primitives.medoids import Medoids, Swap, required_cost_ratio
from xpcluster._primitives.records import NearestMedoids
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel
from xpcluster_cupy.kernels.listing import NOBODY, most_pending, take_first
from xpcluster_cupy.kernels.ranking import first_lowest, keep_best_two, keep_lowest, none_found

_SWAP_LANES, _SWAP_ENTRIES, _SWAP_WIDTH = 16, 32, 128
_TILE_MEDOIDS = 16
_TILE_ROWS = 128


@kernel()
def _swap_costs(
    gains: tl.tensor, losses: tl.tensor, matrix: tl.tensor, first_column: tl.tensor, assigned: tl.tuple,
    n_rows: tl.tensor, n_columns: tl.tensor, width: tl.tensor, n_medoids: tl.tensor, n_shares: tl.tensor,
    LANES: tl.constexpr, ENTRIES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """One medoid picks its own rows out of one share, and scores one strip of candidates on them."""
    slot, share = tl.program_id(0).to(tl.int64), tl.program_id(0) % n_shares
    top, medoid = slot // n_shares // n_medoids * n_rows, slot // n_shares % n_medoids
    places = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    columns = first_column + places
    gain, loss = tl.full((LANES, WIDTH), 0.0, tl.float64), tl.full((LANES, WIDTH), 0.0, tl.float64)
    for start in range(share * (LANES * ENTRIES), n_rows, n_shares * (LANES * ENTRIES)):
        rows = start + tl.arange(0, ENTRIES)[:, None] * LANES + tl.arange(0, LANES)[None, :]
        pending = tl.where(tl.load(assigned.nearest + top + rows, rows < n_rows, -1) == medoid, rows, NOBODY)
        for _ in range(most_pending(pending, 0)):
            row, pending = take_first(pending, 0)
            present = row != NOBODY
            first = tl.load(assigned.first + top + row, present, 0.0)[:, None]
            room = tl.load(assigned.second + top + row, present, 0.0)[:, None] - first
            wanted = present[:, None] & (places[None, :] < width)
            changes = (
                tl.load(matrix + row.to(tl.int64)[:, None] * n_columns + columns[None, :], wanted, 0.0)
                - first
            )
            gain += tl.where(changes < 0, changes, 0.0).to(tl.float64)
            loss += tl.minimum(tl.where(changes > 0, changes, 0.0), room).to(tl.float64)
    tl.store(gains + slot * width + places, tl.sum(gain, 0), places < width)
    tl.store(losses + slot * width + places, tl.sum(loss, 0), places < width)


@kernel()
def _pick_swap(
    best: tl.tuple, gains: tl.tensor, losses: tl.tensor, first_row: tl.tensor, width: tl.tensor,
    n_medoids: tl.tensor, n_shares: tl.tensor, MEDOIDS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """A candidate gains from the rows of all medoids, and loses from those of the one that it replaces."""
    run, lanes = tl.program_id(0), tl.arange(0, MEDOIDS)[:, None]
    top, n_slots = run.to(tl.int64) * n_medoids * n_shares, n_medoids * n_shares
    least, row, place = tl.full((), float("inf"), tl.float64), first_row * 0, first_row * 0
    for left in range(0, width, WIDTH):
        columns = left + tl.arange(0, WIDTH)
        inside, gain = columns[None, :] < width, tl.full((MEDOIDS, WIDTH), 0.0, tl.float64)
        for start in range(0, n_slots, MEDOIDS):
            slots = start + lanes
            gain += tl.load(gains + (top + slots) * width + columns[None, :], inside & (slots < n_slots), 0.0)
        total_gain = tl.sum(gain, 0)[None, :]
        lowest = tl.full((MEDOIDS, WIDTH), float("inf"), tl.float64)
        lowest_at = tl.full((MEDOIDS, WIDTH), 0, tl.int32)
        for start in range(0, n_medoids, MEDOIDS):
            medoids = start + lanes
            wanted, loss = inside & (medoids < n_medoids), tl.full((MEDOIDS, WIDTH), 0.0, tl.float64)
            for share in range(n_shares):
                entries = (top + medoids * n_shares + share) * width + columns[None, :]
                loss += tl.load(losses + entries, wanted, 0.0)
            changes = tl.where(wanted, total_gain + loss, float("inf"))
            lowest, lowest_at = keep_lowest(lowest, lowest_at, changes, medoids)
        places, by_column = first_lowest(lowest, lowest_at, 0)
        column, change = first_lowest(by_column, columns, 0)
        if change < least:
            least, row, place = change, column, tl.max(tl.where(columns == column, places, 0), 0)
    tl.store(best.change + run, least)
    tl.store(best.row + run, first_row + row)
    tl.store(best.place + run, place)


def best_swap(
    backend: Launcher,
    matrix: Array,
    start: int,
    width: int,
    assigned: NearestMedoids,
    n_medoids: int,
    first_row: int,
) -> Swap:
    n_runs, n_rows = assigned.first.shape
    n_strips, first_column = count_tiles(width, _SWAP_WIDTH), start - first_row
    if not matrix.flags.c_contiguous:  # Only the candidates' columns are worth a copy.
        matrix, first_column = matrix[:, first_column : first_column + width], 0
    # Fewer shares than would fill the card, as one program adds them all up.
    n_shares = min(
        backend.shares_to_fill(2 * n_runs * n_medoids * n_strips),
        count_tiles(n_rows, _SWAP_LANES * _SWAP_ENTRIES),
    )
    sums = [backend.empty((n_runs, n_medoids, n_shares, width), backend.wide) for _ in range(2)]
    backend.launch(
        _swap_costs, (n_runs * n_medoids * n_shares, n_strips), *sums, matrix, first_column, assigned,
        *matrix.shape, width, n_medoids, n_shares,
        LANES=_SWAP_LANES, ENTRIES=_SWAP_ENTRIES, WIDTH=_SWAP_WIDTH,
    )  # fmt: skip
    best = Swap(*(backend.empty(n_runs, kind) for kind in (backend.wide, backend.index, backend.index)))
    backend.launch(
        _pick_swap, (n_runs,), best, *sums, start, width, n_medoids, n_shares,
        MEDOIDS=_TILE_MEDOIDS, WIDTH=256, num_warps=16,
    )  # fmt: skip
    return best


@kernel()
def _make_swap(
    new_assigned: tl.tuple, new_cost: tl.tensor, medoids: tl.tuple, swap: tl.tuple, to_new: tl.tensor,
    n_rows: tl.tensor, n_medoids: tl.tensor, time: tl.tensor, cost_ratio: tl.float64,
    STEP: tl.constexpr, ROWS: tl.constexpr, MEDOIDS: tl.constexpr,
) -> None:  # fmt: skip
    """Each program adds up the same new cost in one order, and then updates its own share of the rows."""
    run, assigned = tl.program_id(0).to(tl.int64), medoids.assigned
    top, place, cost = run * n_rows, tl.load(swap.place + run), tl.load(medoids.cost + run)
    better = tl.load(swap.change + run) < 0
    if better:
        totals = tl.full((STEP,), 0.0, tl.float64)
        for start in range(0, n_rows, STEP):
            some = start + tl.arange(0, STEP)
            entries, inside = top + some, some < n_rows
            orphaned = tl.load(assigned.nearest + entries, inside, 0) == place
            without = tl.where(
                orphaned, tl.load(assigned.second + entries, inside, 0.0),
                tl.load(assigned.first + entries, inside, 0.0),
            )  # fmt: skip
            totals += tl.minimum(tl.load(to_new + entries, inside, 0.0), without).to(tl.float64)
        total = tl.sum(totals, 0)
        better = total < cost * tl.full((), cost_ratio, tl.float64)
        cost = tl.where(better, total, cost)
    leads = tl.program_id(1) == 0
    tl.store(new_cost + run, cost, leads)
    tl.store(medoids.rows + run * n_medoids + place, tl.load(swap.row + run), leads & better)
    tl.store(medoids.last_swap, time, leads & better)

    table = medoids.table + top * n_medoids
    for start in range(tl.program_id(1) * ROWS, n_rows, tl.num_programs(1) * ROWS):
        rows = start + tl.arange(0, ROWS)
        present = rows < n_rows
        nearest = tl.load(assigned.nearest + top + rows, present, 0).to(tl.int32)
        first = tl.load(assigned.first + top + rows, present, 0.0)
        second = tl.load(assigned.second + top + rows, present, 0.0)
        if better:
            new = tl.load(to_new + top + rows, present, 0.0)
            affected = present & (tl.minimum(new, tl.load(table + place * n_rows + rows, present)) <= second)
            tl.debug_barrier()
            tl.store(table + place * n_rows + rows, new, present)
            tl.debug_barrier()
            index, best, runner_up = none_found(ROWS, new.dtype)
            for medoid in range(0, n_medoids * tl.max(affected.to(tl.int32), 0), MEDOIDS):
                others = medoid + tl.arange(0, MEDOIDS).to(tl.int64)[:, None]
                wanted = affected[None, :] & (others < n_medoids)
                distances = tl.load(table + others * n_rows + rows[None, :], wanted, float("inf"))
                index, best, runner_up = keep_best_two(index, best, runner_up, distances, medoid, 0)
            nearest = tl.where(affected, index, nearest)
            first, second = tl.where(affected, best, first), tl.where(affected, runner_up, second)
        tl.store(new_assigned.nearest + top + rows, nearest, present)
        tl.store(new_assigned.first + top + rows, first, present)
        tl.store(new_assigned.second + top + rows, second, present)


def make_swap(backend: Launcher, medoids: Medoids, swap: Swap, to_new: Array, time: int) -> Medoids:
    (n_runs, n_rows), n_medoids = to_new.shape, medoids.rows.shape[1]
    assigned = NearestMedoids(*(backend.empty(part.shape, part.dtype) for part in medoids.assigned))
    cost = backend.empty(n_runs, backend.wide)
    backend.launch(
        _make_swap, (n_runs, min(count_tiles(n_rows, _TILE_ROWS), 2 * backend.n_processors)),
        assigned, cost, medoids, swap, to_new, n_rows, n_medoids, time, required_cost_ratio(backend, to_new),
        STEP=4096, ROWS=_TILE_ROWS, MEDOIDS=_TILE_MEDOIDS, num_warps=8,
    )  # fmt: skip
    return medoids._replace(assigned=assigned, cost=cost)
