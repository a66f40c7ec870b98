"""The options that several subcommands share."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from xpcluster._data.metrics import METRICS

from .inputs import BACKENDS, Input, check_choice
from .rows import SEPARATORS
from .table import ReadOptions

DECIMAL_MARKS = {"point": ".", "comma": ","}
_METRIC_NAMES = ", ".join(name for name in METRICS if name != "precomputed")

Out = Annotated[Path, Option(metavar="DIR", help="Folder for the results; made if missing.")]
RowMetric = Annotated[str, Option(metavar="NAME", help=f"{_METRIC_NAMES}.")]
Metric = Annotated[
    str, Option(metavar="NAME", help=f"{_METRIC_NAMES}; or precomputed, for a square table of distances.")
]
Power = Annotated[float, Option("--p", metavar="P", help="Power of the minkowski metric.")]


def _table_input(
    path: Annotated[
        Path,
        Argument(metavar="TABLE", help="A CSV, TSV, Excel, Parquet, .npy or Zarr table of observations."),
    ],
    transform: Annotated[
        str | None, Option(metavar="sqrt|log", help="Take the square root or natural log, before --scale.")
    ] = None,
    scale: Annotated[bool, Option("--scale", help="Turn each column into z-scores.")] = False,
    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B,C:F", help="Columns to use, by name or number. Default: all number columns."),
    ] = None,
    truth: Annotated[
        str | None, Option(metavar="COLUMN", help="A column of known groups; never used as a measurement.")
    ] = None,
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Leave out rows with an empty cell or a word among the numbers.")
    ] = False,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="Sheet of a workbook. Default: the first with cells.")
    ] = None,
    separator: Annotated[
        str | None, Option(metavar="MARK", help=f"{', '.join(SEPARATORS)} or a character. Default: guessed.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="point|comma", help="Decimal mark. Default: guessed.")
    ] = None,
    header: Annotated[
        bool | None, Option(help="Whether the first row names the columns. Default: guessed.")
    ] = None,
    names: Annotated[
        bool | None, Option(help="Whether the first column names the rows. Default: guessed.")
    ] = None,
    backend: Annotated[
        str, Option(metavar="|".join(BACKENDS), help="auto is CuPy if a GPU is usable, else NumPy.")
    ] = "auto",
    memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="Memory budget, such as 4GB. Default: a quarter of what is free."),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Work on this Dask cluster; for .npy and Zarr input.")
    ] = None,
) -> Input:
    if separator is not None:
        separator = "\t" if separator == r"\t" else SEPARATORS.get(separator, separator)
        if len(separator) != 1 or separator in '"\r\n':
            raise ValueError(f"--separator must be {', '.join(SEPARATORS)} or one character, not a quote.")
    if decimal is not None and decimal not in DECIMAL_MARKS.values():
        check_choice("--decimal", decimal, DECIMAL_MARKS)
        decimal = DECIMAL_MARKS[decimal]
    picked = tuple(columns) if columns else None
    options = ReadOptions(separator, decimal, header, names, sheet, picked, truth, drop_missing)
    return Input(
        path, options, transform, scale, backend, scheduler, None if memory is None else _n_bytes(memory)
    )


def _n_bytes(size: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([kmgt])(i?)b?", size.lower())
    n_bytes = found and int(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1))
    if not n_bytes:
        raise ValueError(f"--memory must be a size with a unit, such as 500MB or 4GiB; not {size!r}.")
    return n_bytes


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a subcommand the options of `_table_input`, gathered into its first parameter."""
    shared = inspect.signature(_table_input).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        source = _table_input(**{name: options.pop(name) for name in shared})
        with source.resources():
            command(source, **options)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
