"""Checks of settings. Each error names the argument, the cause and the way out."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from xpcluster._primitives import Backend
from xpcluster._system.typing import Array

Choice = TypeVar("Choice")


def choose(name: str, value: Any, choices: Mapping[str, Choice]) -> Choice:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(choices)}.")
    return choices[value]


def check_count(name: str, value: Any, low: int, high: float = math.inf, limit: str = "") -> int:
    """A whole number from `low` to `high`; `limit` says where `high` comes from."""
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic):
        value = value.item() if hasattr(value, "item") else int(value)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number; got {value!r}.")
    if not low <= int(value) <= high:
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high} ({limit})"
        raise ValueError(f"{name} must be {allowed}; got {value}.")
    return int(value)


def check_concrete(backend: Backend, call: str, x: Array) -> None:
    if backend.is_traced(x):
        raise TypeError(
            f"{call} cannot run under jit, vmap or grad, as values decide its shapes. Call it outside."
        )


def check_seed(backend: Backend, seed: Any) -> Any:
    return seed if backend.is_key(seed) else check_count("seed", seed, 0)


def check_starts(n_init: Any, start_given: bool) -> int | None:
    """The number of starts; None if it is left to the method."""
    if isinstance(n_init, str):
        return choose("n_init", n_init, {"auto": 1 if start_given else None})
    n_starts = check_count("n_init", n_init, 1)
    if start_given and n_starts > 1:
        raise ValueError(f"n_init={n_starts} would repeat the one start that init gives. Leave n_init out.")
    return n_starts


def check_real(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if getattr(value, "ndim", None) == 0:
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}; got {value}.")
    return float(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got a {type(value).__name__}.")
    return bool(value)
