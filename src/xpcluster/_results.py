"""What all results share: they are frozen, print as a short summary, and can be JAX pytrees."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

from xpcluster._dispatch import to_host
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
    return cls


def listing(values: ArrayLike, spec: str = ".5g", most: int = 8) -> str:
    """The first few values of a vector."""
    shown = [format(value, spec) for value in to_host(values[: min(most, values.shape[0])]).tolist()]
    return ", ".join(shown) + (", ..." if values.shape[0] > most else "")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def summary(title: str, lines: dict[str, str]) -> str:
    width = max(map(len, lines))
    return "\n".join([title, *(f"  {label:{width}}  {text}" for label, text in lines.items())])
