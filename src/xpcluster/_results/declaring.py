"""What all results share: they are frozen, can be pickled, and can be JAX pytrees."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast, dataclass_transform

from xpcluster._primitives.records import array_record, static
from xpcluster._runtime.dispatch import PLUGINS, backend_for, library_of

Result = TypeVar("Result")


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def result(cls: type[Result]) -> type[Result]:
    cls = array_record(cls)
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
