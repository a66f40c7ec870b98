"""Find the primitives that a backend overrides, and intercept their calls."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from xpcluster._primitives import Backend
from xpcluster._primitives.control import Control

Watcher = Callable[[str, Callable[..., Any], dict[str, Any]], Any]
"""``watcher(name, primitive, arguments)`` runs in place of ``primitive(*arguments.values())``."""

# Loops, transfers and the like have no result that the host could repeat. The jobs' results check them.
_CONTROL_FLOW = set(vars(Control)) - {"put", "put_columns"}


def overrides(backend: Backend) -> set[str]:
    """The primitives of which `backend` has a version of its own."""
    return {
        name
        for name, portable in inspect.getmembers(Backend, inspect.isfunction)
        if not name.startswith("_")
        and name not in _CONTROL_FLOW
        and getattr(type(backend), name) is not portable
    }


def watched(backend: Backend, names: Iterable[str], watcher: Watcher) -> Backend:
    """A copy of `backend` that hands each call of these primitives to `watcher`, its own calls included."""

    def intercept(name: str) -> Callable[..., Any]:
        primitive = getattr(type(backend), name)
        signature = inspect.signature(getattr(Backend, name))

        def call(self: Backend, *positional: Any, **named: Any) -> Any:
            bound = signature.bind(self, *positional, **named)
            bound.apply_defaults()
            del bound.arguments["self"]
            return watcher(name, functools.partial(primitive, self), bound.arguments)

        return call

    members = {name: intercept(name) for name in names}
    # The size of a job must not send it to another class.
    members["for_work"] = lambda self, n_operations: self
    subclass = type(type(backend).__name__, (type(backend),), members)
    copy: Backend = subclass(
        **{field.name: getattr(backend, field.name) for field in dataclasses.fields(backend)}
    )
    return copy
