"""Divisive analysis on the device: one program makes all the moves of one group's split."""

import triton.language as tl

from xpcluster._primitives.formulas import splinter_lean
from xpcluster._system.typing import Array
from xpcluster_cupy.kernels.compiling import on_tiles
from xpcluster_cupy.kernels.launching import Launcher, kernel
from xpcluster_cupy.kernels.ranking import first_lowest, keep_lowest


@kernel()
def _splinters(
    in_splinter: tl.tensor, n_splinter: tl.tensor, to_splinter: tl.tensor, matrix: tl.tensor,
    members: tl.tensor, groups: tl.tensor, sizes: tl.tensor, totals: tl.tensor, splitting: tl.tensor,
    n_rows: tl.tensor,
    WIDTH: tl.constexpr, LEAN: tl.constexpr,
) -> None:  # fmt: skip
    """`members` lists the rows by group. `totals` and `to_splinter`, inf for a row that left, follow it."""
    top, lanes = tl.program_id(0), tl.arange(0, WIDTH)
    leader = tl.load(members + top)
    if (tl.load(groups + leader) == leader) & (tl.load(splitting + leader) != 0):
        size = tl.load(sizes + leader)
        end = top + size.to(tl.int32)
        far, nowhere = tl.full((WIDTH,), float("inf"), tl.float64), tl.full((WIDTH,), 0, tl.int32)
        lowest, lowest_at = far, nowhere
        for start in range(top, end, WIDTH):
            values = -tl.load(totals + start + lanes, start + lanes < end, float("-inf"))
            lowest, lowest_at = keep_lowest(lowest, lowest_at, values, start + lanes)
        mover, count, moving = first_lowest(lowest, lowest_at, 0)[0], size * 0, size > 0

        while moving:
            count += 1
            distances = matrix + tl.load(members + mover) * n_rows
            lowest, lowest_at = far, nowhere
            for start in range(top, end, WIDTH):
                places = start + lanes
                inside = places < end
                sums = tl.load(to_splinter + places, inside, 0.0)
                sums += tl.load(distances + tl.load(members + places, inside, 0), inside, 0.0).to(tl.float64)
                sums = tl.where(places == mover, float("inf"), sums)
                tl.store(to_splinter + places, sums, inside)
                lean = LEAN(sums, count, tl.load(totals + places, inside, 0.0), size - count - 1)
                lowest, lowest_at = keep_lowest(lowest, lowest_at, tl.where(inside, lean, far), places)
            mover, least = first_lowest(lowest, lowest_at, 0)
            moving = (size - count > 1) & (least < 0)
            tl.debug_barrier()

        for start in range(top, end, WIDTH):
            present = start + lanes < end
            rows = tl.load(members + start + lanes, present, 0)
            tl.store(
                in_splinter + rows,
                tl.load(to_splinter + start + lanes, present, 0.0) == float("inf"),
                present,
            )
            tl.store(n_splinter + rows, count, present)


def splinters(
    backend: Launcher, matrix: Array, groups: Array, sizes: Array, totals: Array, splitting: Array
) -> tuple[Array, Array]:
    xp, n_rows = backend.xp, groups.shape[0]
    members = xp.argsort(xp.astype(groups, xp.int32), stable=True)
    in_splinter, n_splinter, to_splinter = (
        backend.full(n_rows, 0, kind) for kind in (xp.bool, backend.wide, backend.wide)
    )
    backend.launch(
        _splinters, (n_rows,), in_splinter, n_splinter, to_splinter, matrix, members, groups, sizes,
        totals[members], splitting, n_rows, WIDTH=2048, LEAN=on_tiles(splinter_lean), num_warps=16,
    )  # fmt: skip
    return in_splinter, n_splinter
