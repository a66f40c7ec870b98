"""The split of every group of one level in divisive analysis."""

from xpcluster._primitives.formulas import splinter_lean
from xpcluster._primitives.reductions import Reductions
from xpcluster._system.typing import Array


class Splitting(Reductions):
    """Each portable version is the specification of its overrides."""

    def splinters(
        self, matrix: Array, groups: Array, sizes: Array, totals: Array, splitting: Array
    ) -> tuple[Array, Array]:
        """Which rows leave their group, and how many of each row's group do, as a wide number.

        For each row, `groups` has the first row of its group, `sizes` the wide size of that, `totals` the
        wide sum of its distances within it, and `splitting` whether the group splits at all.

        The row farthest from the rest on average goes first. Then rows follow, one at a time, while one is
        on average nearer to those that left. Running sums make each move linear.
        """
        xp, rows = self.xp, self.arange(totals.shape[0])

        def move_one(state: tuple[Array, ...]) -> tuple[Array, ...]:
            moving, mover, in_splinter, n_splinter, to_splinter = state
            in_splinter = in_splinter | (moving & (mover == rows))
            n_splinter = n_splinter + xp.astype(moving, n_splinter.dtype)
            to_splinter = to_splinter + matrix[mover, rows]
            n_others = sizes - n_splinter - 1
            lean = xp.where(in_splinter, xp.inf, splinter_lean(xp, to_splinter, n_splinter, totals, n_others))
            mover = self.lowest_in_group(xp.where(moving & (n_others > 0), lean, xp.inf), groups)
            return moving & (n_others > 0) & (lean[mover] < 0), mover, in_splinter, n_splinter, to_splinter

        nobody = xp.zeros_like(totals)
        start = (splitting, self.lowest_in_group(-totals, groups), nobody > 0, nobody, nobody)
        _, _, in_splinter, n_splinter, _ = self.loop(lambda state: xp.any(state[0]), move_one, start)
        return in_splinter, n_splinter
