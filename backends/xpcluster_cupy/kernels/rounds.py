"""The merges of a round: pair the reciprocal neighbours, and merge their means."""

import functools

import triton
import triton.language as tl

from xpcluster._primitives.formulas import Means, Rule
from xpcluster._primitives.records import Frame, Ledger, Pairs, Points
from xpcluster._primitives.rounds import Round
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.listing import CHUNK, reserve
from xpcluster_cupy.kernels.pairs import parts_of
from xpcluster_cupy.kernels.sketches import sketch_rows

_TILE_MERGES = 8


@triton.jit
def _partner(index: tl.tensor, slots: tl.tensor, live: tl.tensor) -> tl.tuple:
    """The neighbour of each live slot, and whether the two are each other's."""
    other = tl.load(index + slots, live, 0)
    return other, live & (other != slots) & (tl.load(index + other, live, 0) == slots)


@kernel()
def _pair_up(
    merges: tl.tuple, counts: tl.tensor, ledger: tl.tuple, new_sizes: tl.tensor, new_height: tl.tensor,
    owner: tl.tensor, n_slots: tl.tensor, time: tl.tensor, rising: tl.tensor, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """Each lane records what happens to its own slot. What its partner reads goes to a new array."""
    slots, near = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK), ledger.near
    present = slots < n_slots
    live = tl.load(ledger.groups + slots, present, -1) >= 0
    other, paired = _partner(near.index, slots, live)
    keeps, goes = paired & (slots < other), paired & (slots > other)
    distance = tl.load(near.distance + tl.minimum(slots, other), paired, 0.0)

    height = tl.load(ledger.height + slots, present, 0.0)
    if rising != 0:
        lifted = tl.maximum(distance, tl.maximum(height, tl.load(ledger.height + other, paired, 0.0)))
        height = tl.where(paired, lifted, height)
    else:
        height = tl.where(goes, distance, height)
    size = tl.load(ledger.sizes + slots, present & ~goes, 0.0) + tl.load(ledger.sizes + other, keeps, 0.0)
    stale = _partner(near.index, other, live)[1] & ~goes
    tl.debug_barrier()  # All lanes have read which slots live.
    tl.store(new_height + slots, height, present)
    tl.store(new_sizes + slots, size, present)
    tl.store(near.stale + slots, stale, present)
    tl.store(near.distance + slots, float("inf"), goes)
    tl.store(ledger.groups + slots, -1, goes)
    tl.store(ledger.time + slots, time, goes)

    places = reserve(counts, keeps)
    tl.store(merges.keep + places, slots, keeps)
    tl.store(merges.gone + places, other, keeps)
    tl.store(merges.heights + places, distance, keeps)
    tl.atomic_add(counts + 1, tl.sum(stale.to(tl.int32), 0), sem="relaxed")
    if owner is not None:
        holder = tl.load(owner + slots, present, 0)
        successor, merged = _partner(near.index, holder, present)
        tl.store(owner + slots, successor, merged & (successor < holder))


def pair_up(
    backend: Launcher, ledger: Ledger, time: int, rule: Rule, owner: Array | None = None
) -> tuple[Pairs, Round]:
    """Record the merges of all reciprocal neighbours, and list them. This is the one wait of a round.

    The arrays of the list are longer than it is. Any `owner` of `Shortlists` follows the merges.
    """
    n_slots, dtype = ledger.sizes.shape[0], ledger.sizes.dtype
    merges = Pairs(*(backend.empty(n_slots // 2 + 1, kind) for kind in (backend.index, backend.index, dtype)))
    sizes, height, counts = backend.empty(n_slots, dtype), backend.empty(n_slots, dtype), backend.counters()
    backend.launch(
        _pair_up, (count_tiles(n_slots, CHUNK),), merges, counts, ledger, sizes, height, owner,
        n_slots, time, int(rule.rising), CHUNK=CHUNK, num_warps=8,
    )  # fmt: skip
    return merges, Round(ledger._replace(sizes=sizes, height=height), *backend.to_host(counts).tolist())


@functools.cache
def means_constants(means: Means | None) -> dict[str, object]:
    """The rule for merging means, as the constant arguments of a kernel."""
    assert means is not None
    return {name.upper(): on_tiles(formula) for name, formula in means._asdict().items()}


@triton.jit
def merge_means_of(
    anchors: tl.tensor, offsets: tl.tensor, terms: tl.tuple, sizes: tl.tensor,
    keep: tl.tensor, gone: tl.tensor, present: tl.tensor, n_columns: tl.tensor,
    DEPTH: tl.constexpr, SHARE: tl.constexpr, SPREAD: tl.constexpr, DAMPING: tl.constexpr,
) -> None:  # fmt: skip
    """`Backend.merge_means`. Afterwards all lanes of the program see the result."""
    na, nb = tl.load(sizes + keep, present, 1.0), tl.load(sizes + gone, present, 1.0)
    spreads = tl.load(terms.spread + keep, present, 0.0), tl.load(terms.spread + gone, present, 0.0)
    share, squares = SHARE(na, nb)[:, None], tl.full((keep.shape[0], DEPTH), 0.0, na.dtype)
    for start in range(0, n_columns, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        wanted = present[:, None] & (columns < n_columns)
        kept, lost = keep[:, None] * n_columns + columns, gone[:, None] * n_columns + columns
        own = tl.load(offsets + kept, wanted, 0.0)
        gaps = tl.load(anchors + lost, wanted, 0.0) - tl.load(anchors + kept, wanted, 0.0)
        gaps += tl.load(offsets + lost, wanted, 0.0) - own
        squares += gaps * gaps
        tl.debug_barrier()  # A small tile is read by more lanes than write it.
        tl.store(offsets + kept, own + share * gaps, wanted)
    tl.store(terms.spread + keep, SPREAD(spreads[0], spreads[1], tl.sum(squares, 1), na, nb), present)
    tl.store(terms.damping + keep, DAMPING(na, nb), present)
    tl.debug_barrier()


@kernel("anchors", "offsets", "sketch", "n_columns", "width")
def _merge_means(
    anchors: tl.tensor, offsets: tl.tensor, terms: tl.tuple, sketch: tl.tensor, norms: tl.tensor,
    frame: tl.tuple, sizes: tl.tensor, merges: tl.tuple, n_merges: tl.tensor, n_columns: tl.tensor,
    width: tl.tensor, MERGES: tl.constexpr, DEPTH: tl.constexpr,
    SHARE: tl.constexpr, SPREAD: tl.constexpr, DAMPING: tl.constexpr,
) -> None:  # fmt: skip
    numbers = tl.program_id(0) * MERGES + tl.arange(0, MERGES)
    present = numbers < n_merges
    keep, gone = tl.load(merges.keep + numbers, present, 0), tl.load(merges.gone + numbers, present, 0)
    merge_means_of(
        anchors, offsets, terms, sizes, keep, gone, present, n_columns, DEPTH, SHARE, SPREAD, DAMPING
    )
    if frame is not None:
        sketch_rows(sketch, norms, anchors, offsets, frame, keep, present, n_columns, width, DEPTH)


def merge_means(
    backend: Launcher, points: Points, frame: Frame | None, sizes: Array, merges: Pairs, n_merges: int,
    rule: Rule,
) -> None:  # fmt: skip
    """The first `n_merges`, in place and with their sketches."""
    n_columns, width = points.anchors.shape[1], 0 if points.sketch is None else points.sketch.shape[1]
    backend.launch(
        _merge_means, (count_tiles(n_merges, _TILE_MERGES),), *parts_of(points), points.sketch, points.norms,
        frame, sizes, merges, n_merges, n_columns, width,
        MERGES=_TILE_MERGES, DEPTH=tile_depth(n_columns, 128), **means_constants(rule.means),
    )  # fmt: skip
