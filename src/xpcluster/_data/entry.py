"""What each fitting function does around its work: names, parts, progress, and checks under a trace."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from xpcluster._data.names import same_columns, take_names
from xpcluster._data.parts.opening import open_rows
from xpcluster._primitives.control import Function
from xpcluster._runtime.guards import guarded
from xpcluster._runtime.progress import showing


def fitting(function: Function) -> Function:
    """Give a public function what all fits share, by three keywords that its own body may ignore.

    - `names`: names are taken off `x`, and attached to the result.
    - `backend`, if declared: files and Dask arrays are opened as `Parts`, to stream through that backend.
    - `progress`: loops inside report to one bar.
    """
    checked = guarded(function)
    takes_parts = "backend" in inspect.signature(function).parameters

    @functools.wraps(function)
    def call(x: Any, *arguments: Any, **options: Any) -> Any:
        x, naming = take_names(x, options.get("names"))
        if takes_parts:
            x = open_rows("x", x, options.get("backend"))
        with showing(options.get("progress", False)):
            return naming.attach(checked(x, *arguments, **options))

    return cast(Function, call)


def with_columns_of_x(name: str) -> Callable[[Function], Function]:
    """If `x` and the keyword `name` are both data frames, match the latter's columns to those of `x`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(x: Any, *arguments: Any, **options: Any) -> Any:
            if hasattr(options.get(name), "columns"):
                names = options.get("names")
                columns = take_names(x, names if isinstance(names, str) else None)[1].columns
                options[name] = same_columns(name, options[name], columns)
            return function(x, *arguments, **options)

        return cast(Function, call)

    return decorate
