"""Look neighbours up in the kept lists, and merge the lists of merged clusters."""

from typing import NamedTuple

import triton.language as tl

from xpcluster._primitives.records import Neighbours, Pairs, Points
from xpcluster._primitives.shortlists import Shortlists
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.launching import Launcher, count_tiles, kernel, tile_depth
from xpcluster_cupy.kernels.listing import RowList, append_anywhere
from xpcluster_cupy.kernels.pairs import parts_of, scores_of_pairs
from xpcluster_cupy.kernels.ranking import first_lowest

_TILE_SLOTS = 4


class _Lists(NamedTuple):
    """`Shortlists`, as a kernel takes them."""

    members: Array
    beyond: Array
    owner: Array


@kernel("anchors", "offsets", "n_columns")
def _search_lists(
    near: tl.tuple, doubtful: tl.tuple, lists: tl.tuple, anchors: tl.tensor, offsets: tl.tensor,
    terms: tl.tuple, n_slots: tl.tensor, n_columns: tl.tensor,
    SLOTS: tl.constexpr, LENGTH: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    top = tl.program_id(0).to(tl.int64) * SLOTS
    slots = top + tl.arange(0, SLOTS)
    stale = tl.load(near.stale + slots, slots < n_slots, 0) != 0
    if tl.max(stale.to(tl.int32), 0) > 0:
        entries = top * LENGTH + tl.arange(0, SLOTS * LENGTH)
        wanted = tl.load(near.stale + entries // LENGTH, entries < n_slots * LENGTH, 0) != 0
        # The other lanes all read one row, which costs next to nothing.
        own = tl.where(wanted, entries // LENGTH, top)
        listed = tl.load(lists.owner + tl.load(lists.members + entries, wanted, 0))
        listed = tl.where(wanted, listed, top)
        scores = scores_of_pairs(
            anchors, offsets, terms, own, anchors, offsets, terms, listed, n_columns, DEPTH
        )
        index, best = first_lowest(
            tl.reshape(scores, (SLOTS, LENGTH)), tl.reshape(listed, (SLOTS, LENGTH)), 1
        )
        beyond = tl.load(lists.beyond + slots, stale, 0.0)
        known, sure = beyond > 0, best < beyond
        tl.debug_barrier()  # All lanes have read which slots are stale.
        tl.store(near.index + slots, tl.where(sure, index, slots), known)
        tl.store(near.distance + slots, tl.minimum(best, beyond), known)
        tl.store(near.stale + slots, ~sure, known)
        if doubtful is not None:
            append_anywhere(doubtful, slots, stale & ~(known & sure))


def search_lists(
    backend: Launcher, points: Points, lists: Shortlists, near: Neighbours, doubtful: RowList | None = None
) -> None:
    """`Backend.search_lists`, in place. The rows that stay stale are added to `doubtful`."""
    n_slots, n_columns = points.anchors.shape
    backend.launch(
        _search_lists, (count_tiles(n_slots, _TILE_SLOTS),), near, doubtful,
        _Lists(lists.index, lists.beyond, lists.owner), *parts_of(points), n_slots, n_columns,
        SLOTS=_TILE_SLOTS, LENGTH=lists.index.shape[1], DEPTH=tile_depth(n_columns, 32),
    )  # fmt: skip


@kernel("anchors", "offsets", "n_columns")
def _merge_lists(
    lists: tl.tuple, merges: tl.tuple, anchors: tl.tensor, offsets: tl.tensor, terms: tl.tuple,
    n_columns: tl.tensor, LENGTH: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    keep, gone = tl.load(merges.keep + tl.program_id(0)), tl.load(merges.gone + tl.program_id(0))
    lanes = tl.arange(0, 2 * LENGTH)
    entries = tl.where(lanes < LENGTH, keep, gone) * LENGTH + lanes % LENGTH
    both, earlier = tl.load(lists.owner + tl.load(lists.members + entries)), lanes[None, :] < lanes[:, None]
    # A repeat gives way to the cluster itself, which scores inf.
    repeated = tl.max((earlier & (both[None, :] == both[:, None])).to(tl.int32), 1) > 0
    both = tl.where(repeated, keep, both)
    scores = scores_of_pairs(
        anchors, offsets, terms, keep + lanes * 0, anchors, offsets, terms, both, n_columns, DEPTH
    )
    ahead = (scores[None, :] < scores[:, None]) | (earlier & (scores[None, :] == scores[:, None]))
    ranks = tl.sum(ahead.to(tl.int32), 1)
    beyond = tl.minimum(tl.load(lists.beyond + keep), tl.load(lists.beyond + gone))
    beyond = tl.minimum(beyond, tl.min(tl.where(ranks < LENGTH, float("inf"), scores), 0))
    tl.debug_barrier()  # All lanes have read the old lists.
    tl.store(lists.members + keep * LENGTH + ranks, both, ranks < LENGTH)
    tl.store(lists.beyond + keep, beyond)


def merge_lists(backend: Launcher, merged: Points, lists: Shortlists, merges: Pairs, n_merges: int) -> None:
    """`Shortlists.merge` for the first `n_merges`, once the owners are up to date."""
    n_columns = merged.anchors.shape[1]
    backend.launch(
        _merge_lists, (n_merges,), _Lists(lists.index, lists.beyond, lists.owner), merges, *parts_of(merged),
        n_columns, LENGTH=lists.index.shape[1], DEPTH=tile_depth(n_columns, 32), num_warps=2,
    )  # fmt: skip
