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

_DOCUMENTATION = {
    "backend": """\
backend : {"cupy", "auto", "numpy"}, optional
    Stream host data through this backend; results are then on the host. `x` may also be a memory-mapped
    file or a Zarr array of any length, or a Dask array.
""",
    "names": """\
names : list or str, optional
    A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.
""",
    "progress": """\
progress : bool
    Show a progress bar on long work.
""",
}


def fitting(function: Function) -> Function:
    """Act on, and document, the `backend`, `names` and `progress` in the signature of `function`."""
    checked, declared = guarded(function), inspect.signature(function).parameters

    @functools.wraps(function)
    def call(x: Any, *arguments: Any, **options: Any) -> Any:
        x, naming = take_names(x, options.get("names"))
        if "backend" in declared:
            x = open_rows("x", x, options.get("backend"))
        with showing(options.get("progress", False)):
            return naming.attach(checked(x, *arguments, **options))

    added = "".join(text for name, text in _DOCUMENTATION.items() if name in declared)
    call.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("\nReturns\n", f"{added}\nReturns\n")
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
