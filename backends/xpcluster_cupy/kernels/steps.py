"""The primitives of one merge, and a `Step` compiled over them, so that no merge returns to the host.

One program runs many steps. A step is a few passes over one or two rows, which would not fill more, and
within a program a barrier is all that one pass needs to see the stores of the last. Means have no stored
rows, so each is computed when it is needed, and on large input other programs help with that.

In these kernels `clusters` is (matrix, n_slots), or (scores, n_slots, anchors, offsets, terms, n_columns,
signals) with room for one row of `scores`. A `rule` is (rising, beta, formula), or rising and the three
formulas of `Means`.
"""

import sys

import triton
import triton.language as tl

from xpcluster._primitives.formulas import Rule
from xpcluster._primitives.merging import Step
from xpcluster._primitives.records import Ledger, Points
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles, over_kernels
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel
from xpcluster_cupy.kernels.pairs import parts_of, scores_of_pairs
from xpcluster_cupy.kernels.ranking import first_lowest, keep_lowest
from xpcluster_cupy.kernels.rounds import means_constants, merge_means_of

_WARPS = 32
_WIDTH = tl.constexpr(4 * 32 * _WARPS)
_DEPTH = tl.constexpr(16)
_HEIGHT = tl.constexpr(_WIDTH.value // _DEPTH.value)
_FEWEST_HELPED = 2**16


@triton.jit
def _meet(signals: tl.tensor) -> None:
    """A barrier for all programs, which count their arrivals in the first of the `signals`."""
    tl.debug_barrier()
    n_programs = tl.num_programs(0)
    if n_programs > 1:
        arrived = tl.atomic_add(signals, 1, sem="acq_rel")
        everyone = (arrived // n_programs + 1) * n_programs
        while arrived < everyone:
            arrived = tl.atomic_add(signals, 0, sem="acquire")
        tl.debug_barrier()


@triton.jit
def _score_own_share(clusters: tl.tuple, row: tl.tensor) -> None:
    scores, n_slots, anchors, offsets, terms, n_columns, signals = clusters
    for start in range(tl.program_id(0) * _HEIGHT, n_slots, tl.num_programs(0) * _HEIGHT):
        slots = start + tl.arange(0, _HEIGHT)
        others = tl.where(tl.load(terms.groups + slots, slots < n_slots, -1) >= 0, slots, row)
        found = scores_of_pairs(
            anchors, offsets, terms, others, anchors, offsets, terms, row + tl.arange(0, 1), n_columns, _DEPTH
        )
        tl.store(scores + slots, found, slots < n_slots)
    _meet(signals)


@triton.jit
def _call_helpers(signals: tl.tensor, row: tl.tensor) -> None:
    """The second of the `signals` names the row to score, or is -1 at the end."""
    tl.store(signals + 1, row)
    _meet(signals)


@triton.jit
def _scores_from(clusters: tl.tuple, row: tl.tensor) -> tl.tensor:
    """The address of the distances from `row` to every slot."""
    values = clusters[0]
    if len(clusters) == 2:
        values += row * clusters[1]
    else:
        _call_helpers(clusters[6], row)
        _score_own_share(clusters, row)
    return values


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
        found = tl.where((live >= 0) & (slots != own), found, float("inf"))
        lowest, lowest_at = keep_lowest(lowest, lowest_at, found, slots)
    index, best = first_lowest(lowest, lowest_at, 0)
    return index.to(tl.int64), best


@triton.jit
def _set_lowest(ledger: tl.tuple, row: tl.tensor, values: tl.tensor, n_slots: tl.tensor) -> None:
    index, distance = _lowest_allowed(values, row, ledger.groups, n_slots)
    tl.debug_barrier()
    tl.store(ledger.near.index + row, index)
    tl.store(ledger.near.distance + row, distance)
    tl.store(ledger.near.stale + row, False)
    tl.debug_barrier()


@triton.jit
def closest(clusters: tl.tuple, ledger: tl.tuple) -> tl.tuple:
    row, height = _lowest_allowed(ledger.near.distance, -1, ledger.groups, clusters[1])
    while tl.load(ledger.near.stale + row) != 0:
        _set_lowest(ledger, row, _scores_from(clusters, row), clusters[1])
        row, height = _lowest_allowed(ledger.near.distance, -1, ledger.groups, clusters[1])
    other = tl.load(ledger.near.index + row)
    return (tl.minimum(row, other), tl.maximum(row, other), height), ledger


@triton.jit
def _merge_in_matrix(clusters: tl.tuple, sizes: tl.tensor, merges: tl.tuple, rule: tl.tuple) -> None:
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


@triton.jit
def merge_clusters(clusters: tl.tuple, sizes: tl.tensor, merges: tl.tuple, rule: tl.tuple) -> tl.tuple:
    if len(clusters) == 2:
        _merge_in_matrix(clusters, sizes, merges, rule)
    else:
        lane = tl.arange(0, 1)
        merge_means_of(
            clusters[2], clusters[3], clusters[4], sizes, merges[0] + lane, merges[1] + lane, lane == 0,
            clusters[5], 32 * _DEPTH, rule[1], rule[2], rule[3],
        )  # fmt: skip
    return clusters


@triton.jit
def record_merges(ledger: tl.tuple, merges: tl.tuple, time: tl.tensor, rule: tl.tuple) -> tl.tuple:
    """A value is stored by the one thread that loaded it, so no barrier need come between."""
    keep, gone, height = merges
    size = tl.load(ledger.sizes + keep) + tl.load(ledger.sizes + gone)
    if rule[0] != 0:
        height = tl.maximum(height, tl.maximum(tl.load(ledger.height + keep), tl.load(ledger.height + gone)))
        tl.store(ledger.height + keep, height)
    tl.store(ledger.sizes + keep, size)
    tl.store(ledger.near.index + gone, keep)
    tl.store(ledger.near.distance + gone, float("inf"))
    tl.store(ledger.near.stale + gone, False)
    tl.store(ledger.sizes + gone, 0.0)
    tl.store(ledger.groups + gone, -1)
    tl.store(ledger.height + gone, height)
    tl.store(ledger.time + gone, time)
    tl.debug_barrier()
    return ledger


@triton.jit
def offer_neighbour(clusters: tl.tuple, ledger: tl.tuple, merges: tl.tuple) -> tl.tuple:
    keep, gone, near = merges[0], merges[1], ledger.near
    to_new, n_slots = _scores_from(clusters, keep), clusters[1]
    for start in range(0, n_slots, _WIDTH):
        slots = start + tl.arange(0, _WIDTH)
        inside = slots < n_slots
        new, old = tl.load(to_new + slots, inside), tl.load(near.distance + slots, inside)
        neighbour = tl.load(near.index + slots, inside)
        lost = (tl.load(near.stale + slots, inside) != 0) | (neighbour == keep) | (neighbour == gone)
        closer = (new < old) | ((new == old) & (lost | (keep < neighbour)))
        others = (tl.load(ledger.groups + slots, inside, -1) >= 0) & (slots != keep)
        tl.store(near.index + slots, keep, others & closer)
        tl.store(near.distance + slots, new, others & closer)
        tl.store(near.stale + slots, lost & ~closer, others)
    _set_lowest(ledger, keep, to_new, n_slots)
    return ledger


@kernel()
def _steps_on_matrix(
    matrix: tl.tensor, ledger: tl.tuple, start: tl.tensor, stop: tl.tensor, n_slots: tl.tensor,
    rising: tl.tensor, beta: tl.float64, STEP: tl.constexpr, FORMULA: tl.constexpr,
) -> None:  # fmt: skip
    for time in range(start, stop):
        STEP((matrix, n_slots), ledger, time, (rising, beta, FORMULA))


def on_matrix(
    backend: Launcher, step: Step, matrix: Array, ledger: Ledger, start: int, stop: int, rule: Rule
) -> Array:
    matrix = backend.xp.ascontiguousarray(matrix)
    backend.launch(
        _steps_on_matrix, (1,), matrix, ledger, start, stop, matrix.shape[0], int(rule.rising),
        float(rule.beta), STEP=over_kernels(step, sys.modules[__name__]), FORMULA=on_tiles(rule.formula),
        num_warps=_WARPS,
    )  # fmt: skip
    return matrix


@kernel("anchors", "offsets", "n_columns")
def _steps_on_means(
    scores: tl.tensor, anchors: tl.tensor, offsets: tl.tensor, terms: tl.tuple, signals: tl.tensor,
    ledger: tl.tuple, start: tl.tensor, stop: tl.tensor, n_slots: tl.tensor, n_columns: tl.tensor,
    rising: tl.tensor, STEP: tl.constexpr, SHARE: tl.constexpr, SPREAD: tl.constexpr, DAMPING: tl.constexpr,
) -> None:  # fmt: skip
    clusters = (scores, n_slots, anchors, offsets, terms, n_columns, signals)
    if tl.program_id(0) == 0:
        for time in range(start, stop):
            STEP(clusters, ledger, time, (rising, SHARE, SPREAD, DAMPING))
        _call_helpers(signals, -1)
    else:
        _meet(signals)
        row = tl.load(signals + 1)
        while row >= 0:
            _score_own_share(clusters, row)
            _meet(signals)
            row = tl.load(signals + 1)


def on_means(
    backend: Launcher, step: Step, points: Points, ledger: Ledger, start: int, stop: int, rule: Rule
) -> Points:
    n_slots, n_columns = points.anchors.shape
    n_values, n_programs = n_slots * max(n_columns, _DEPTH.value), 1
    if n_values > _FEWEST_HELPED:
        # Programs wait for each other, so all must run at once. A cooperative launch does that or fails.
        n_programs = min(count_tiles(n_slots, _HEIGHT.value), backend.n_cooperating)
    backend.launch(
        _steps_on_means, (n_programs,), backend.empty(n_slots, points.anchors.dtype),
        *parts_of(points._replace(groups=ledger.groups)), backend.full(2, 0, backend.index), ledger,
        start, stop, n_slots, n_columns, int(rule.rising), STEP=over_kernels(step, sys.modules[__name__]),
        **means_constants(rule.means), num_warps=_WARPS, launch_cooperative_grid=n_programs > 1,
    )  # fmt: skip
    return points
