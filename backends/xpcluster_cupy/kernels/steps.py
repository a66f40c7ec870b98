"""The primitives of one merge, and a `Step` compiled over them, so that no merge returns to the host.

One program runs many steps. A step is a few passes over one or two rows, which would not fill more, and
within a program a barrier is all that one pass needs to see the stores of the last.
"""

import sys

import triton
import triton.language as tl

from xpcluster._primitives.formulas import Rule
from xpcluster._primitives.merging import Step
from xpcluster._primitives.records import Ledger, Pairs
from xpcluster._typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles, over_kernels
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel

_WARPS = 32
_WIDTH = tl.constexpr(4 * 32 * _WARPS)
_RECORD_TILE = 128


@triton.jit
def _lowest_allowed(values: tl.tensor, own: tl.tensor, groups: tl.tensor, n_slots: tl.tensor) -> tl.tuple:
    """The first live slot other than `own` with the lowest value, and that value."""
    lowest = tl.full((_WIDTH,), float("inf"), values.dtype.element_ty)
    lowest_at = tl.full((_WIDTH,), 0, tl.int32)
    for start in range(0, n_slots, _WIDTH):
        slots = start + tl.arange(0, _WIDTH)
        # Neither load waits for the other.
        live, found = (
            tl.load(groups + slots, slots < n_slots, -1),
            tl.load(values + slots, slots < n_slots, 0.0),
        )
        lower = (found < lowest) & (live >= 0) & (slots != own)
        lowest, lowest_at = tl.where(lower, found, lowest), tl.where(lower, slots, lowest_at)
    best = tl.min(lowest, 0)
    return tl.min(tl.where(lowest == best, lowest_at, n_slots), 0).to(tl.int64), best


@triton.jit
def _search(clusters: tl.tuple, ledger: tl.tuple, row: tl.tensor) -> None:
    matrix, n_slots = clusters
    index, distance = _lowest_allowed(matrix + row * n_slots, row, ledger.groups, n_slots)
    tl.debug_barrier()
    tl.store(ledger.near.index + row, index)
    tl.store(ledger.near.distance + row, distance)
    tl.store(ledger.near.stale + row, False)
    tl.debug_barrier()


@triton.jit
def closest(clusters: tl.tuple, ledger: tl.tuple) -> tl.tuple:
    row, height = _lowest_allowed(ledger.near.distance, -1, ledger.groups, clusters[1])
    while tl.load(ledger.near.stale + row) != 0:
        _search(clusters, ledger, row)
        row, height = _lowest_allowed(ledger.near.distance, -1, ledger.groups, clusters[1])
    other = tl.load(ledger.near.index + row)
    return (tl.minimum(row, other), tl.maximum(row, other), height), ledger


@triton.jit
def merge_clusters(clusters: tl.tuple, sizes: tl.tensor, merges: tl.tuple, rule: tl.tuple) -> tl.tuple:
    matrix, n_slots = clusters
    keep, gone, height = merges
    na, nb = tl.load(sizes + keep), tl.load(sizes + gone)
    for start in range(0, n_slots, _WIDTH):
        slots = start + tl.arange(0, _WIDTH).to(tl.int64)
        n = tl.load(sizes + slots, slots < n_slots, 0.0)
        # The columns keep and gone are left out, so that no lane writes what another reads.
        wanted = (slots < n_slots) & (slots != keep) & (slots != gone)
        da = tl.load(matrix + keep * n_slots + slots, wanted, 0.0)
        db = tl.load(matrix + gone * n_slots + slots, wanted, 0.0)
        merged = rule[2](da, db, height, na, nb, n, tl.full((), rule[1], da.dtype))
        tl.store(matrix + keep * n_slots + slots, merged, wanted & (n > 0))
        tl.store(matrix + slots * n_slots + keep, merged, wanted & (n > 0))
    tl.debug_barrier()
    return clusters


@triton.jit
def _record(
    ledger: tl.tuple, merges: tl.tuple, time: tl.tensor, rising: tl.tensor, present: tl.tensor
) -> None:
    """A value is stored by the one thread that loaded it, so no barrier need come between."""
    keep, gone, height = merges
    size = tl.load(ledger.sizes + keep) + tl.load(ledger.sizes + gone)
    if rising != 0:
        height = tl.maximum(height, tl.maximum(tl.load(ledger.height + keep), tl.load(ledger.height + gone)))
        tl.store(ledger.height + keep, height, present)
    tl.store(ledger.sizes + keep, size, present)
    tl.store(ledger.near.index + gone, keep, present)
    tl.store(ledger.near.distance + gone, float("inf"), present)
    tl.store(ledger.near.stale + gone, False, present)
    tl.store(ledger.sizes + gone, 0.0, present)
    tl.store(ledger.groups + gone, -1, present)
    tl.store(ledger.height + gone, height, present)
    tl.store(ledger.time + gone, time, present)


@triton.jit
def record_merges(ledger: tl.tuple, merges: tl.tuple, time: tl.tensor, rule: tl.tuple) -> tl.tuple:
    _record(ledger, merges, time, rule[0], merges[0] >= 0)
    tl.debug_barrier()
    return ledger


@triton.jit
def offer_neighbour(clusters: tl.tuple, ledger: tl.tuple, merges: tl.tuple) -> tl.tuple:
    matrix, n_slots = clusters
    keep, gone, near = merges[0], merges[1], ledger.near
    for start in range(0, n_slots, _WIDTH):
        slots = start + tl.arange(0, _WIDTH)
        inside = slots < n_slots
        new, old = tl.load(matrix + keep * n_slots + slots, inside), tl.load(near.distance + slots, inside)
        neighbour = tl.load(near.index + slots, inside)
        lost = (tl.load(near.stale + slots, inside) != 0) | (neighbour == keep) | (neighbour == gone)
        closer = (new < old) | ((new == old) & (lost | (keep < neighbour)))
        others = (tl.load(ledger.groups + slots, inside, -1) >= 0) & (slots != keep)
        tl.store(near.index + slots, keep, others & closer)
        tl.store(near.distance + slots, new, others & closer)
        tl.store(near.stale + slots, lost & ~closer, others)
    _search(clusters, ledger, keep)
    return ledger


@kernel()
def _steps(
    matrix: tl.tensor, ledger: tl.tuple, start: tl.tensor, stop: tl.tensor, n_slots: tl.tensor,
    rising: tl.tensor, beta: tl.float64, STEP: tl.constexpr, FORMULA: tl.constexpr,
) -> None:  # fmt: skip
    for time in range(tl.load(start), tl.load(stop)):
        STEP((matrix, n_slots), ledger, time, (rising, beta, FORMULA))


def run_steps(
    backend: Launcher, step: Step, matrix: Array, ledger: Ledger, start: Array, stop: Array, rule: Rule
) -> tuple[Array, Ledger]:
    matrix = backend.xp.ascontiguousarray(matrix)
    backend.launch(
        _steps, (1,), matrix, ledger, backend.asarray(start), backend.asarray(stop), matrix.shape[0],
        int(rule.rising), float(rule.beta),
        STEP=over_kernels(step, sys.modules[__name__]), FORMULA=on_tiles(rule.formula), num_warps=_WARPS,
    )  # fmt: skip
    return matrix, ledger


@kernel()
def _record_all(
    ledger: tl.tuple, merges: tl.tuple, time: tl.tensor, n_merges: tl.tensor, rising: tl.tensor,
    TILE: tl.constexpr,
) -> None:  # fmt: skip
    numbers = tl.program_id(0) * TILE + tl.arange(0, TILE)
    readable = tl.minimum(numbers, n_merges - 1)
    chosen = (
        tl.load(merges.keep + readable),
        tl.load(merges.gone + readable),
        tl.load(merges.heights + readable),
    )
    _record(ledger, chosen, tl.load(time), rising, numbers < n_merges)


def record_all(backend: Launcher, ledger: Ledger, merges: Pairs, time: Array, rule: Rule) -> Ledger:
    n_merges = merges.keep.shape[0]
    backend.launch(
        _record_all, (count_tiles(n_merges, _RECORD_TILE),),
        ledger, merges, backend.asarray(time), n_merges, int(rule.rising), TILE=_RECORD_TILE,
    )  # fmt: skip
    return ledger
