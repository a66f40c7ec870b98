"""Row and column names, taken from data frames and attached to results."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from xpcluster._results.frames import Named
from xpcluster._system.typing import ArrayLike

Names: TypeAlias = str | Iterable[object] | None
Fit = TypeVar("Fit", bound="Named")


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
