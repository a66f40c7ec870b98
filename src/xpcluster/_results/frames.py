"""Results as data frames, with the names of the input's rows and columns."""

import dataclasses
import importlib.util
import sys
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpcluster._runtime.arguments import choose
from xpcluster._runtime.dispatch import to_host
from xpcluster._system.typing import Array


class Sheet(NamedTuple):
    """One table of a result: what its rows are, their names, and its columns."""

    heading: str
    rows: Sequence[object]
    columns: dict[str, Array]


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Named:
    """What results share: the names of the input's rows and columns, if it had any, and `to_frame`."""

    names: tuple[str, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    columns: tuple[str, ...] | None = dataclasses.field(default=None, metadata={"static": True})

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        return {}

    def _by_row(self, **columns: Array) -> Sheet:
        return Sheet("name", self.names or range(next(iter(columns.values())).shape[0]), columns)

    def to_frame(self, table: str | None = None, *, library: str | None = None) -> Any:
        """Return one of the result's tables as a data frame on the host.

        Parameters
        ----------
        table : str, optional
            Which table; the error for an unknown one lists them. By default the first.
        library : {"pandas", "polars"}, optional
            By default whichever is installed, pandas first. In pandas the row names are the index; in
            Polars they are the first column.

        Examples
        --------
        >>> import xpcluster as xc
        >>> fit = xc.kmedoids([[0], [1], [8]], 2, names=["a", "b", "c"])
        >>> fit.to_frame("labels", library="pandas")["cluster"].to_dict()
        {'a': 0, 'b': 0, 'c': 1}
        """
        import narwhals

        sheets = self._sheets()
        heading, rows, columns = choose("table", next(iter(sheets)) if table is None else table, sheets)()
        installed = [
            name for name in ("pandas", "polars") if name in sys.modules or importlib.util.find_spec(name)
        ]
        if library is not None:
            choose("library", library, dict.fromkeys(["pandas", "polars"]))
        if (library or "".join(installed[:1])) not in installed:
            raise ImportError(
                f"to_frame needs {library or 'pandas or polars'}. Run: pip install {library or 'pandas'}"
            )
        heading = unused(heading, columns)
        data = {heading: np.array(rows) if isinstance(rows, range) else list(rows)}
        data |= {name: to_host(values) for name, values in columns.items()}
        frame = narwhals.from_dict(data, backend=library or installed[0])  # type: ignore[arg-type]
        return narwhals.maybe_set_index(frame, heading).to_native()


def unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def by_column(names: Iterable[object], matrix: Array) -> dict[str, Array]:
    host = to_host(matrix)
    return {str(name): host[:, j] for j, name in enumerate(names)}


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{i + 1}" for i in range(count)]
