"""What every fitting function does around its work: names, a progress bar, and checks under a trace."""

import functools
import inspect
from typing import Any, cast

from xpcluster._checks import guarded
from xpcluster._names import take_names
from xpcluster._primitives.control import Function
from xpcluster._progress import showing

_DOCUMENTATION = {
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
    """Act on, and document, the `names` and `progress` that the signature of `function` declares."""
    checked = guarded(function)

    @functools.wraps(function)
    def call(x: Any, *arguments: Any, **options: Any) -> Any:
        x, naming = take_names(x, options.get("names"))
        with showing(options.get("progress", False)):
            return naming.attach(checked(x, *arguments, **options))

    added = "".join(
        text for name, text in _DOCUMENTATION.items() if name in inspect.signature(function).parameters
    )
    call.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("\nReturns\n", f"{added}\nReturns\n")
    return cast(Function, call)
