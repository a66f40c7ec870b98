"""Errors and warnings about values, which under a trace are not known until the program runs."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, cast

from xpcluster._primitives import Backend
from xpcluster._primitives.control import Function
from xpcluster._system.typing import Array

_doubts: ContextVar[list[tuple[Backend, Array]]] = ContextVar("doubts")
_category: ContextVar[type[Warning]] = ContextVar("category", default=UserWarning)


def guarded(function: Function) -> Function:
    """Make a public call give NaN and -1 for bad values that `refuse` met under a trace."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        doubts: list[tuple[Backend, Array]] = []
        token = _doubts.set(doubts)
        try:
            result = function(*arguments, **options)
        finally:
            _doubts.reset(token)
        for backend, flag in doubts:
            result = backend.invalidated(result, flag)
        return result

    return cast(Function, call)


def refuse(backend: Backend, bad: Array, message: str | Callable[[], str]) -> None:
    """Raise ValueError if the 0-d flag `bad` is true. A traced flag is left to `guarded`."""
    known = backend.read(bad)
    if known:
        raise ValueError(message if isinstance(message, str) else message())
    if known is None:
        _doubts.get().append((backend, bad))


def warn(message: str, category: type[Warning] | None = None) -> None:
    """Warn at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "xpcluster":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category or _category.get(), stacklevel=level)


@contextlib.contextmanager
def warning_as(category: type[Warning]) -> Iterator[None]:
    """Give our warnings another library's category. Catching and repeating them is not thread-safe."""
    token = _category.set(category)
    try:
        yield
    finally:
        _category.reset(token)
