"""Compare two groupings of the same rows."""

from collections.abc import Callable

from xpcluster._data.labels import count_codes, encode
from xpcluster._primitives import Backend, staged
from xpcluster._results.declaring import result
from xpcluster._results.frames import Named, Sheet, by_column
from xpcluster._results.printing import grid
from xpcluster._runtime.dispatch import library_of, running_on, to_host
from xpcluster._runtime.guards import guarded
from xpcluster._system.typing import Array, ArrayLike


@result
class Comparison(Named):
    """How two groupings agree.

    Attributes
    ----------
    table : integer array of shape (a, b)
        The number of rows with each of the `labels` and each of the `truth` values.
    adjusted_rand_index : 0-d array
        1 for the same grouping, and near 0 for a chance one.
    labels, truth : arrays of shape (a,) and (b,)
        The distinct values, sorted. Text stays on the host.
    """

    table: Array
    adjusted_rand_index: Array
    labels: Array
    truth: Array

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        return {
            "table": lambda: Sheet(
                "label", to_host(self.labels).tolist(), by_column(to_host(self.truth), self.table)
            )
        }

    def __repr__(self) -> str:
        title = f"Adjusted Rand index {float(self.adjusted_rand_index):.4f}; labels down, truth across"
        return grid(title, to_host(self.labels).tolist(), to_host(self.truth).tolist(), self.table, "d")


@guarded
def compare(labels: ArrayLike, truth: ArrayLike) -> Comparison:
    """Cross-tabulate two groupings, and compute their adjusted Rand index (Hubert and Arabie, 1985).

    Parameters
    ----------
    labels, truth : arrays or lists of shape (n,)
        Numbers or text, such as found clusters and known authors.

    Returns
    -------
    Comparison

    References
    ----------
    Hubert, L. and Arabie, P. (1985). Comparing partitions. *Journal of Classification*, 2(1), 193-218.

    Examples
    --------
    >>> import xpcluster as xc
    >>> agreement = xc.compare([0, 0, 1, 1, 1], ["a", "a", "b", "b", "c"])
    >>> print(agreement.table)
    [[2 0 0]
     [0 2 1]]
    >>> print(agreement.adjusted_rand_index.round(3))
    0.545
    """
    with running_on(truth if library_of(labels) == "numpy" else labels) as backend:
        found = encode(backend, "labels", labels)
        known = encode(backend, "truth", truth, found.codes.shape[0])
        shape = (found.names.shape[0], known.names.shape[0])
        backend.require(
            32 * shape[0] * shape[1], f"A {shape[0]:,} x {shape[1]:,} table", "Use fewer distinct labels."
        )
        return Comparison(
            *_tabulate(backend, found.codes, known.codes, shape=shape), found.names, known.names
        )


@staged
def _tabulate(
    backend: Backend, first: Array, second: Array, *, shape: tuple[int, int]
) -> tuple[Array, Array]:
    xp = backend.xp
    table = xp.reshape(count_codes(backend, first * shape[1] + second, shape[0] * shape[1]), shape)

    def pairs_within(counts: Array) -> Array:
        counts = xp.astype(counts, backend.wide)
        return xp.sum(counts * (counts - 1)) / 2

    both, by_first, by_second, everyone = (
        pairs_within(xp.sum(table, axis=axis)) for axis in ((), 1, 0, None)
    )
    expected = by_first * (by_second / xp.maximum(everyone, 1.0))
    room = (by_first + by_second) / 2 - expected
    return table, xp.where(room > 0, (both - expected) / room, 1.0)[()]
