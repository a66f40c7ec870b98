"""Primitives that read or update a matrix of distances."""

from xpcluster._primitives import pairs
from xpcluster._primitives.control import Control, Count, Rows
from xpcluster._primitives.formulas import Formula
from xpcluster._primitives.records import NearestMedoids, Pairs
from xpcluster._system.typing import Array


class Matrices(Control):
    """Each portable version is the specification of its overrides."""

    def asymmetry(self, matrix: Array, ratio: float) -> tuple[Array, Array]:
        """The largest ``|a - b| - ratio * max(a, b)`` over mirrored entries a and b, and the lowest entry."""
        xp = self.xp

        def block(rows: Rows) -> tuple[Array, Array]:
            a, b = matrix[rows, ...], matrix[:, rows].mT
            return xp.max(xp.abs(a - b) - ratio * xp.maximum(a, b), axis=1), xp.min(a, axis=1)

        excess, lowest = self.map_rows(block, matrix.shape[0], 5 * matrix.shape[0])
        return xp.max(excess), xp.min(lowest)

    def square_form(self, distances: Array, n_rows: int, unit: Array, squared: bool = False) -> Array:
        """A new symmetric matrix from condensed `distances`, or from the upper triangle of square ones.

        Entries are divided by `unit`, and then `squared`. The diagonal, and any negative entry, becomes 0.
        """

        def block(rows: Rows) -> tuple[Array]:
            values = (
                pairs.entries(self, distances, self.indices(rows)[:, None], self.arange(n_rows), n_rows)
                / unit
            )
            return (values * values if squared else values,)

        return self.map_rows(block, n_rows, 8 * n_rows)[0]

    def matrix_rows(self, matrix: Array, rows: Array) -> Array:
        """A copy of these `rows`, in which the diagonal and any negative entry are 0."""
        values = self.xp.maximum(self.xp.take(matrix, rows, axis=0), 0.0)
        return self.xp.where(rows[:, None] == self.arange(matrix.shape[1]), 0.0, values)

    def row_minima(self, matrix: Array, rows: Array, groups: Array) -> tuple[Array, Array]:
        """The column and value of the smallest entry in each of `rows`, the lowest column on a tie.

        Columns of the row's own group, or of a negative group, count as inf.
        """
        xp = self.xp

        def block(part: Rows) -> tuple[Array, Array]:
            barred = (groups[rows[part]][:, None] == groups) | (groups < 0)
            values = xp.where(barred, xp.inf, xp.take(matrix, rows[part], axis=0))
            return xp.argmin(values, axis=1), xp.min(values, axis=1)

        columns, values = self.map_rows(block, rows.shape[0], 3 * matrix.shape[1])
        return columns, values

    def merge_footprint(self, n_columns: int) -> int:
        """Temporary numbers that `merge_rows` needs for each pair."""
        return 8 * n_columns

    def merge_rows(self, matrix: Array, sizes: Array, merges: Pairs, formula: Formula, beta: float) -> Array:
        """Turn the rows and columns `keep` into the distances of the merged clusters.

        `sizes` are those before the merges, and 0 for dead clusters. The pairs are disjoint. `matrix`
        may be overwritten; its diagonal and its dead rows and columns are left undefined.
        """
        xp = self.xp
        keep, gone, heights = merges
        na, nb = sizes[keep], sizes[gone]
        da, db = xp.take(matrix, keep, axis=0), xp.take(matrix, gone, axis=0)
        rows = formula(xp, da, db, heights[:, None], na[:, None], nb[:, None], sizes, beta)
        if keep.shape[0] > 1:
            da, db = xp.take(rows, keep, axis=1), xp.take(rows, gone, axis=1)
            among = formula(xp, da, db, heights, na, nb, (na + nb)[:, None], beta)
            rows = self.put_columns(rows, keep, xp.maximum(among, among.mT))
        return self.put_both_ways(matrix, keep, rows)

    def put_both_ways(self, matrix: Array, ids: Array, rows: Array) -> Array:
        """`put` the `rows` as rows, and as columns."""
        return self.put_columns(self.put(matrix, ids, rows), ids, rows)

    def shrink_matrix(self, matrix: Array, kept: Array) -> Array:
        """The rows and columns `kept`, which rise. `matrix` may be overwritten."""

        def block(part: Rows) -> tuple[Array]:
            return (self.xp.take(self.xp.take(matrix, kept[part], axis=0), kept, axis=1),)

        return self.map_rows(block, kept.shape[0], 2 * matrix.shape[1])[0]

    def group_extents(self, matrix: Array, groups: Array) -> tuple[Array, Array]:
        """For each row, the wide sum of its entries within its group, and the first column of the largest."""
        xp = self.xp

        def block(rows: Rows) -> tuple[Array, Array]:
            inside, values = groups[rows][:, None] == groups, matrix[rows, ...]
            total = xp.sum(xp.where(inside, values, 0.0), axis=1, dtype=self.wide)
            return total, xp.argmax(xp.where(inside, values, -1.0), axis=1)

        totals, farthest = self.map_rows(block, groups.shape[0], 3 * groups.shape[0])
        return totals, farthest

    def swap_costs(
        self, matrix: Array, start: Count, width: int, assigned: NearestMedoids, n_medoids: int
    ) -> Array:
        """The change in total distance if a candidate replaced a medoid, as wide (r, n_medoids, width).

        The distances to the candidates are the `width` columns of `matrix` from `start` on. This is
        FasterPAM's scoring of all medoids in one pass (Schubert and Rousseeuw, 2021).
        """
        xp, medoids, columns = self.xp, self.arange(n_medoids)[:, None], start + self.arange(width)

        def block(rows: Rows) -> tuple[Array]:
            values = matrix[rows, ...]
            values = values if width == matrix.shape[1] else xp.take(values, columns, axis=1)
            first, second = assigned.first[:, rows][..., None], assigned.second[:, rows][..., None]
            changes = values - first
            gains = xp.sum(xp.minimum(changes, 0.0), axis=1, keepdims=True, dtype=self.wide)
            losses = xp.astype(xp.minimum(xp.maximum(changes, 0.0), second - first), self.wide, copy=False)
            return (gains + xp.astype(assigned.nearest[:, rows][:, None, :] == medoids, self.wide) @ losses,)

        return self.sum_rows(block, matrix.shape[0], 4 * assigned.first.shape[0] * (width + n_medoids))[0]

    def stress_pulls(self, targets: Array, weights: Array | None, points: Array) -> tuple[Array, Array]:
        """Sums over j, for each i, of ``w t / d (p_i - p_j)`` and, wide, of ``w (t - d)^2``.

        t are the `targets`, and d the distances of the (n, k) `points`. A pair at d = 0 does not pull.
        """
        xp, columns = self.xp, self.contiguous(points.mT)

        def block(rows: Rows) -> tuple[Array, Array]:
            gaps = columns[:, rows][:, :, None] - columns[:, None, :]
            wanted, actual = targets[rows, ...], xp.sqrt(xp.sum(gaps * gaps, axis=0))
            ratios, errors = wanted / xp.where(actual > 0, actual, xp.inf), (wanted - actual) ** 2
            if weights is not None:
                ratios, errors = ratios * weights[rows, ...], errors * weights[rows, ...]
            return xp.sum(ratios * gaps, axis=2).mT, xp.sum(errors, axis=1, dtype=self.wide)

        pulls, errors = self.map_rows(block, points.shape[0], (2 * points.shape[1] + 5) * points.shape[0])
        return pulls, errors
