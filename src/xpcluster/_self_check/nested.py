"""Copy and compare arrays nested in tuples, dicts and records."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from xpcluster._system.typing import Array

# An argument or field of this name is private to a backend, and never changes an answer.
_OPAQUE = "memory"


def _parts(value: Any) -> dict[Any, Any] | None:
    """The members of a container by name or position; None for anything else."""
    if isinstance(value, dict):
        return value
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def numbers_in(value: Any, path: str = "result") -> Iterator[tuple[str, Array]]:
    """Each array or Python number, and where it stands."""
    if is_array_api_obj(value) or isinstance(value, int | float):
        yield path, value
    for name, part in (_parts(value) or {}).items():
        if name != _OPAQUE:
            yield from numbers_in(part, f"{path}.{name}")


def map_arrays(convert: Callable[[Array], Array], value: Any) -> Any:
    """`value` with each array converted, and with None for whatever is opaque."""
    parts = _parts(value)
    if parts is None:
        return convert(value) if is_array_api_obj(value) else value
    parts = {name: None if name == _OPAQUE else map_arrays(convert, part) for name, part in parts.items()}
    by_position = type(value) in (tuple, list)
    return type(value)(parts.values()) if by_position else type(value)(**parts)


def difference(found: Any, expected: Any, tolerance: float) -> str | None:
    """In words, the first way in which the host arrays in `found` are not those in `expected`."""
    actual = [np.asarray(values) for _, values in numbers_in(found)]
    wanted = {path: np.asarray(values) for path, values in numbers_in(expected)}
    if len(actual) != len(wanted):
        return f"gives {len(actual)} arrays, not {len(wanted)}"
    if any(reference.dtype == np.float16 for reference in wanted.values()):
        # A sketch may round the other way, which moves all that is computed from it.
        tolerance = 4 * float(np.finfo(np.float16).eps)
    for values, (path, reference) in zip(actual, wanted.items(), strict=True):
        if values.shape != reference.shape:
            return f"gives {path} the shape {values.shape}, not {reference.shape}"
        wrong = ~_close(values, reference, tolerance)
        if wrong.any():
            example = f"{values[wrong][0].item():.7g} for {reference[wrong][0].item():.7g}"
            return f"differs in {wrong.sum():,} of {wrong.size:,} values of {path}, such as {example}"
    return None


def _close(values: np.ndarray, reference: np.ndarray, tolerance: float) -> np.ndarray:
    if reference.dtype.kind != "f":
        return np.asarray(values == reference)
    # A sum that cancels keeps the rounding of its terms, which are of order 1 or more.
    scale = np.max(np.abs(reference), where=np.isfinite(reference), initial=1.0)
    return np.asarray(np.isclose(values, reference, rtol=0, atol=tolerance * scale, equal_nan=True))
