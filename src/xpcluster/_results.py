"""What all results share: they are frozen, print as a short summary, and can be JAX pytrees."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, cast, dataclass_transform

from xpcluster._dispatch import PLUGINS, backend_for, library_of, to_host
from xpcluster._primitives.records import RESULT_TYPES
from xpcluster._typing import ArrayLike

Result = TypeVar("Result")


def static(**options: Any) -> Any:
    """A field that is a setting, not an array."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def result(cls: type[Result]) -> type[Result]:
    cls = dataclasses.dataclass(frozen=True, repr=False, eq=False)(cls)
    RESULT_TYPES.append(cls)
    describe: Any = cls.__repr__

    def describe_or_list(fit: Any) -> str:
        try:
            return str(describe(fit))
        except TypeError:  # Batched by vmap, or traced: there are no single values to print.
            shapes = (
                f"{name}: {value.shape}" for name, value in vars(fit).items() if hasattr(value, "shape")
            )
            return f"{cls.__name__}({', '.join(shapes)})"

    cls.__repr__ = describe_or_list  # type: ignore[method-assign,assignment]
    cls.__setstate__ = _restore  # type: ignore[attr-defined]
    return cls


def _restore(fit: Any, state: dict[str, Any]) -> None:
    """Unpickle, and load the backend: in a new process, JAX knows results as pytrees only through that."""
    vars(fit).update(state)
    for value in state.values():
        if library_of(value) in PLUGINS:
            backend_for(value)


class lazy(Generic[Result]):
    """A property computed on first use and kept, unless traced: that value must not outlive its trace."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, fit: Any, owner: type) -> Result:
        if fit is None:
            return cast(Result, self)
        value = self.compute(fit)
        array = value[0] if isinstance(value, tuple) else value
        if library_of(array) == "dask" or not backend_for(array).is_traced(array):
            vars(fit)[self.compute.__name__] = value
        return value


def listing(values: ArrayLike, spec: str = ".5g", most: int = 8) -> str:
    """The first few values of a vector."""
    shown = [format(value, spec) for value in to_host(values[: min(most, values.shape[0])]).tolist()]
    return ", ".join(shown) + (", ..." if values.shape[0] > most else "")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def summary(title: str, lines: dict[str, str]) -> str:
    width = max(map(len, lines))
    return "\n".join([title, *(f"  {label:{width}}  {text}" for label, text in lines.items())])


def grid(
    title: str,
    rows: Sequence[object],
    columns: Sequence[object],
    values: Any,
    spec: str = ".4f",
    most: int = 12,
) -> str:
    """The first rows and columns of a table, whose `values` are a matrix or a list of its rows."""
    n_rows, n_columns = min(len(rows), most), min(len(columns), 8)
    more = ["..."] * (len(columns) > n_columns)
    cells = [["", *map(str, columns[:n_columns]), *more]]
    for i in range(n_rows):
        row = to_host((values[i] if isinstance(values, list) else values[i, :])[:n_columns])
        cells.append([str(rows[i]), *(format(value, spec) for value in row.tolist()), *more])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
    return "\n".join([title, *lines, *["  ..."] * (len(rows) > n_rows)])
