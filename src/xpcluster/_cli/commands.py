"""The subcommands and their options."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .analysis import (
    BACKEND_NAMES,
    METHOD_NAMES,
    METRIC_NAMES,
    Settings,
    cluster_table,
    start_backend,
    summarize,
)
from .output import check_destination, write_labels
from .reading import read_table
from .rows import SEPARATORS
from .table import ReadOptions

DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

# Options of any subcommand that reads a table.
TablePath = Annotated[Path, Argument(metavar="TABLE", help="A CSV, TSV or .npy file; rows are observations.")]
Separator = Annotated[str | None, Option(help=f"{', '.join(SEPARATORS)} or a character. Default: guessed.")]
Decimal = Annotated[str | None, Option(help="Decimal mark: point or comma. Default: guessed.")]
Header = Annotated[bool | None, Option(help="Whether the first row names the columns. Default: guessed.")]
Names = Annotated[bool | None, Option(help="Whether the first column names the rows. Default: guessed.")]


@app.callback()
def xpcluster() -> None:
    """Exact, fast clustering on NumPy, CuPy and JAX."""


@app.command()
def analyze(
    path: TablePath,
    n_clusters: Annotated[int, Option("-k", help="Number of clusters.")],
    out: Annotated[Path, Option(metavar="DIR", help="Folder for labels.csv; made if missing.")],
    method: Annotated[str, Option(help=f"{', '.join(METHOD_NAMES)}.")] = "ward",
    metric: Annotated[str, Option(help=f"{', '.join(METRIC_NAMES)}.")] = "euclidean",
    scale: Annotated[bool, Option("--scale", help="Turn each column into z-scores first.")] = False,
    backend: Annotated[str, Option(help=f"{', '.join(BACKEND_NAMES)}.")] = "auto",
    seed: Annotated[int, Option(help="Seed of the k-means starts.")] = 0,
    p: Annotated[float | None, Option("--p", help="Power of the minkowski metric. Default: 2.")] = None,
    beta: Annotated[float | None, Option(help="Beta of the flexible method. Default: -0.25.")] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    names: Names = None,
) -> None:
    """Cluster the rows of a table and write DIR/labels.csv."""
    settings = Settings(n_clusters, method, metric, scale, backend, seed, p, beta)
    options = _read_options(separator, decimal, header, names)
    labels_path = out / "labels.csv"
    check_destination(labels_path, path)
    start_backend(backend)
    table = read_table(path, options)
    analysis = cluster_table(table, settings)
    summary = summarize(table, settings, analysis)
    write_labels(labels_path, table.names, analysis.labels.tolist())
    n_rows, n_columns = table.values.shape
    print(f"Read {path}: {n_rows} x {n_columns} numbers", *summary, f"Wrote {labels_path}", sep="\n")


def _read_options(
    separator: str | None, decimal: str | None, header: bool | None, names: bool | None
) -> ReadOptions:
    if separator is not None:
        separator = "\t" if separator == r"\t" else SEPARATORS.get(separator, separator)
        if len(separator) != 1 or separator in '"\r\n':
            raise ValueError(f"--separator must be {', '.join(SEPARATORS)} or one character, not a quote.")
    if decimal is not None and decimal not in DECIMAL_MARKS:
        raise ValueError(f"--decimal must be point or comma, not {decimal!r}.")
    return ReadOptions(separator, DECIMAL_MARKS[decimal] if decimal else None, header, names)
