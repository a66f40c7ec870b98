"""Draw rows by their mass, and try them as centers.

A trial changes the cost of few rows. So a pass reads the sketches, half the bytes of float32 rows, and
measures from differences only the pairs that they cannot rule out.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from xpcluster._primitives.centers import SAMPLING_BLOCK, Trial
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels import arithmetic, sketches
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.listing import NOBODY
from xpcluster_cupy.kernels.pairs import paired_squares
from xpcluster_cupy.kernels.sketches import Sketch, load_strip, products_of

MOST_TRIALS = 16


class Memory(NamedTuple):
    sketch: Sketch
    factor: Array


@kernel("values", "width", "x", "n_columns")
def _try_rows(
    masses: tl.tensor, sums: tl.tensor, values: tl.tensor, norms: tl.tensor, factor: tl.tensor,
    x: tl.tensor, weights: tl.tensor, trials: tl.tensor, caps: tl.tensor,
    n_rows: tl.tensor, n_columns: tl.tensor, width: tl.tensor, n_trials: tl.tensor,
    keep: tl.tensor, lost: tl.tensor, share: tl.tensor,
    BLOCK: tl.constexpr, ROWS: tl.constexpr, TRIALS: tl.constexpr, DEPTH: tl.constexpr, STEP: tl.constexpr,
    RESIDENT: tl.constexpr,
) -> None:  # fmt: skip
    """Stream one block of sketches, and note open pairs with a bit for each tile. Then measure those."""
    n_blocks = (n_rows + (BLOCK - 1)) // BLOCK
    run, block = (tl.program_id(0) // n_blocks).to(tl.int64), tl.program_id(0) % n_blocks
    numbers, lanes = tl.arange(0, TRIALS), block * BLOCK + tl.arange(0, ROWS)
    slots, real = run * n_trials + numbers, numbers < n_trials
    tried = tl.load(trials + slots, real, 0)
    tried_norms, scale = tl.load(norms + tried), tl.load(factor)
    unit = arithmetic.divide(tl.full((), 1.0, scale.dtype), scale)
    if RESIDENT:
        whole = tl.trans(load_strip(values, tried, 0, width, DEPTH))
    total, pending = tl.full((ROWS, TRIALS), 0.0, scale.dtype), tl.full((ROWS, TRIALS), 0, tl.int32)
    for tile in range((tl.minimum(n_rows - block * BLOCK, BLOCK) + (ROWS - 1)) // ROWS):
        rows = lanes + tile * ROWS
        readable, present = tl.minimum(rows, n_rows - 1), (rows < n_rows)[:, None] & real[None, :]
        if RESIDENT:
            products = tl.dot(load_strip(values, readable, 0, width, DEPTH), whole)
        else:
            products = products_of(values, readable, values, tried, width, DEPTH)
        least = (tl.load(norms + readable)[:, None] + tried_norms[None, :]) * keep - lost - 2.0 * products
        least = (tl.maximum(least, 0.0) * share).to(scale.dtype) * unit * unit
        if weights is not None:
            least *= tl.load(weights + readable).to(scale.dtype)[:, None]
        caps_here = tl.broadcast_to(tl.load(caps + run * n_rows + readable)[:, None], (ROWS, TRIALS))
        capped = present & (least >= caps_here)
        tl.store(masses + slots[None, :] * n_rows + rows[:, None], caps_here, capped)
        total += tl.where(capped, caps_here, 0.0)
        pending |= (present & ~capped).to(tl.int32) << tile
    while tl.max(tl.max(pending, 1), 0) > 0:
        number = tl.min(tl.where(pending > 0, numbers[None, :], TRIALS), 1)
        own, wanted = numbers[None, :] == number[:, None], number < TRIALS
        bit = tl.max(tl.where(own, pending & -pending, 0), 1)
        pending = tl.where(own, pending - bit[:, None], pending)
        row = lanes + ((bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127) * ROWS  # Its logarithm.
        slot = run * n_trials + number
        mass = paired_squares(
            x, None, row, x, None, tl.load(trials + slot, wanted, 0), n_columns, STEP, wanted
        )
        if weights is not None:
            mass *= tl.load(weights + row, wanted, 0.0).to(scale.dtype)
        mass = tl.minimum(mass, tl.load(caps + run * n_rows + row, wanted, 0.0))
        tl.store(masses + slot * n_rows + row, mass, wanted)
        total += tl.where(own, mass[:, None], 0.0)
    tl.store(sums + slots * n_blocks + block, tl.sum(total.to(tl.float64), 0), real)


@kernel()
def _keep_best_trial(
    chosen: tl.tensor, mass: tl.tensor, block_sums: tl.tensor, masses: tl.tensor, sums: tl.tensor,
    trials: tl.tensor, n_rows: tl.tensor, n_trials: tl.tensor, tolerance: tl.float64,
    BLOCK: tl.constexpr, TRIALS: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """Each program adds the same sums in one order, and copies its share of the winner's."""
    run, numbers, n_blocks = (
        tl.program_id(0).to(tl.int64),
        tl.arange(0, TRIALS),
        (n_rows + (BLOCK - 1)) // BLOCK,
    )
    totals = tl.full((TRIALS, STEP), 0.0, tl.float64)
    for start in range(0, n_blocks, STEP):
        blocks = start + tl.arange(0, STEP)[None, :]
        present = (numbers[:, None] < n_trials) & (blocks < n_blocks)
        totals += tl.load(sums + (run * n_trials + numbers[:, None]) * n_blocks + blocks, present, 0.0)
    costs = tl.where(numbers < n_trials, tl.sum(totals, 1), float("inf"))
    tied = costs <= tl.min(costs, 0) * (1 + tl.full((), tolerance, tl.float64))
    best = run * n_trials + tl.min(tl.where(tied, numbers, n_trials - 1), 0)
    tl.store(chosen + run, tl.load(trials + best), tl.program_id(1) == 0)
    for block in range(tl.program_id(1), n_blocks, tl.num_programs(1)):
        rows = block * BLOCK + tl.arange(0, BLOCK)
        tl.store(
            mass + run * n_rows + rows, tl.load(masses + best * n_rows + rows, rows < n_rows), rows < n_rows
        )
        tl.store(block_sums + run * n_blocks + block, tl.load(sums + best * n_blocks + block))


def best_trial(
    backend: Launcher, x: Array, weights: Array | None, trials: Array, caps: Array, memory: Memory | None
) -> Trial:
    (n_rows, n_columns), (n_runs, n_trials) = x.shape, trials.shape
    if memory is None:
        frame = sketches.frame_of(backend, x)
        memory = Memory(sketches.of_rows(backend, x, frame), frame.factor)
    n_blocks, width = count_tiles(n_rows, SAMPLING_BLOCK), memory.sketch.values.shape[1]
    masses = backend.empty((n_runs, n_trials, n_rows), x.dtype)
    sums = backend.empty((n_runs, n_trials, n_blocks), backend.wide)
    backend.launch(
        _try_rows, (n_runs * n_blocks,), masses, sums, *memory.sketch, memory.factor,
        x, weights, trials, caps, n_rows, n_columns, width, n_trials, *sketches.lowering(backend, x),
        BLOCK=SAMPLING_BLOCK, ROWS=64, TRIALS=MOST_TRIALS, DEPTH=tile_depth(width, 128),
        STEP=tile_depth(n_columns, 32), RESIDENT=width <= 128, num_stages=3,
    )  # fmt: skip
    best = Trial(
        backend.empty(n_runs, trials.dtype),
        backend.empty((n_runs, n_rows), x.dtype),
        backend.empty((n_runs, n_blocks), backend.wide),
        memory,
    )
    backend.launch(
        _keep_best_trial, (n_runs, min(n_blocks, 2 * backend.n_processors)), *best[:3], masses, sums, trials,
        n_rows, n_trials, 16 * float(np.finfo(x.dtype).eps),
        BLOCK=SAMPLING_BLOCK, TRIALS=MOST_TRIALS, STEP=256, num_warps=8,
    )  # fmt: skip
    return best


@triton.jit
def _invert(mass: tl.tensor, length: tl.tensor, draw: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Where the running sum passes a share `draw` of its total. Rounding never picks an entry of 0."""
    totals = tl.full((TILE,), 0.0, tl.float64)
    for start in range(0, length, TILE):
        places = start + tl.arange(0, TILE)
        totals += tl.load(mass + places, places < length, 0.0).to(tl.float64)
    wanted, behind = draw * tl.sum(totals, 0), tl.full((), 0.0, tl.float64)
    found, last = tl.full((), NOBODY, tl.int32), tl.full((), 0, tl.int32)
    for start in range(0, length, TILE):
        places = start + tl.arange(0, TILE)
        values = tl.load(mass + places, places < length, 0.0).to(tl.float64)
        past = (behind + tl.cumsum(values, 0) > wanted) & (values > 0)
        found = tl.minimum(found, tl.min(tl.where(past, places, NOBODY), 0))
        last = tl.maximum(last, tl.max(tl.where(values > 0, places, 0), 0))
        behind += tl.sum(values, 0)
    return tl.minimum(found, last)


@kernel()
def _sample_rows(
    out: tl.tensor, mass: tl.tensor, block_sums: tl.tensor, draws: tl.tensor,
    n_rows: tl.tensor, n_draws: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    slot, n_blocks = tl.program_id(0).to(tl.int64), (n_rows + (BLOCK - 1)) // BLOCK
    run = slot // n_draws
    top = _invert(block_sums + run * n_blocks, n_blocks, tl.load(draws + 2 * slot), BLOCK) * BLOCK
    length = tl.minimum(n_rows - top, BLOCK)
    tl.store(
        out + slot, top + _invert(mass + run * n_rows + top, length, tl.load(draws + 2 * slot + 1), BLOCK)
    )


def sample_rows(backend: Launcher, mass: Array, block_sums: Array, draws: Array) -> Array:
    n_runs, n_draws, _ = draws.shape
    out = backend.empty((n_runs, n_draws), backend.index)
    backend.launch(
        _sample_rows, (n_runs * n_draws,), out, mass, block_sums, draws, mass.shape[1], n_draws,
        BLOCK=SAMPLING_BLOCK,
    )  # fmt: skip
    return out
