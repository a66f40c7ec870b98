"""Row and column names: taken from data frames, kept on results, and given back as data frames."""

import dataclasses
import importlib.util
import sys
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from xpcluster._checks import choose
from xpcluster._dispatch import to_host
from xpcluster._typing import Array, ArrayLike

Names: TypeAlias = str | Iterable[object] | None
Fit = TypeVar("Fit", bound="Named")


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


class Naming(NamedTuple):
    rows: tuple[str, ...] | None
    columns: tuple[str, ...] | None

    def attach(self, fit: Fit) -> Fit:
        """Name a result, and the fit inside it if it has one."""
        if not any(self):
            return fit
        inner: dict[str, Any] = {"fit": self.attach(fit.fit)} if hasattr(fit, "fit") else {}
        return dataclasses.replace(fit, names=self.rows, columns=self.columns, **inner)


def _as_frame(values: ArrayLike) -> Any:
    if not hasattr(values, "columns"):
        return None
    import narwhals

    frame = narwhals.from_native(values, eager_only=True, pass_through=True)
    return None if frame is values else frame


def take_names(x: ArrayLike, names: Names) -> tuple[ArrayLike, Naming]:
    """Split the row names, given by `names` or by a pandas index, and the column names from `x`."""
    frame, columns = _as_frame(x), None
    if isinstance(names, str):
        if frame is None or names not in frame.columns:
            have = (
                "x is not a data frame"
                if frame is None
                else f"x has only {', '.join(map(str, frame.columns[:20]))}"
            )
            raise ValueError(f"names={names!r} must be a column of x, but {have}. Or pass a list of names.")
        names, frame = frame[names].to_list(), frame.drop(names)
        x = frame.to_native()
    if frame is not None:
        columns, index = tuple(map(str, frame.columns)), getattr(x, "index", None)
        if names is None and index is not None and not index.equals(type(x)(index=range(len(x))).index):
            names = index
    if names is None:
        return x, Naming(None, columns)
    if not isinstance(names, Iterable):
        raise TypeError(
            f"names must be a list with a name for each row, or the name of a column; got {names!r}."
        )
    rows, shape = tuple(map(str, names)), x.shape if hasattr(x, "shape") else np.shape(x)
    # A vector holds one distance for each pair of rows.
    if shape and shape[0] != (len(rows) * (len(rows) - 1) // 2 if len(shape) == 1 else len(rows)):
        raise ValueError(
            f"names must have one name for each row of x, which has shape {shape}; got {len(rows)}."
        )
    return x, Naming(rows, columns)


def same_columns(name: str, values: ArrayLike, columns: tuple[str, ...] | None) -> ArrayLike:
    """Pick the fitted `columns` from a data frame by name, so that their order cannot mislead."""
    frame = None if columns is None else _as_frame(values)
    if frame is None or columns is None:
        return values
    places = {str(column): place for place, column in enumerate(frame.columns)}
    if missing := [column for column in columns if column not in places]:
        raise ValueError(
            f"{name} lacks the column {missing[0]!r}, which the other data has. Add it, or pass an array."
        )
    return frame[:, [places[column] for column in columns]].to_native()


def name_list(names: Sequence[str], rows: Iterable[int], most: int = 4) -> str:
    chosen = [names[row] for row in list(rows)[: most + 1]]
    return ", ".join(chosen[:most] + ["..."] * (len(chosen) > most))


def members(names: Sequence[str] | None, labels: Array, most: int = 8) -> dict[str, str]:
    """Summary lines with the first names in each cluster."""
    if names is None:
        return {}
    host = to_host(labels)
    return {
        f"cluster {k}": name_list(names, np.flatnonzero(host == k)[:5])
        for k in range(min(host.max() + 1, most))
    }
