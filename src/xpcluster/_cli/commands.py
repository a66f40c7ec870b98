"""The subcommands."""

from typing import Annotated

import numpy as np
import typer
from typer import Option

import xpcluster as xc
from xpcluster._data.metrics import find_metric, is_precomputed
from xpcluster._linkage.methods import DEFAULT_BETA
from xpcluster._methods import METHODS, Recipe
from xpcluster._results.frames import numbered
from xpcluster._runtime.dispatch import PLUGINS, to_host

from .analysis import run_analysis
from .inputs import Input
from .interrupts import abandonable
from .options import Metric, Out, Power, RowMetric, reads_table
from .output import Destination, write_table, write_text
from .progress import timed

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"xpcluster {xc.__version__}")
        raise typer.Exit


@app.callback(epilog="Example: xpcluster analyze wine.csv --scale --out results")
def xpcluster(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Exact, fast clustering on NumPy, CuPy and JAX."""


@app.command(epilog="Example: xpcluster analyze wine.csv --scale --truth cultivar --out results")
@reads_table
def analyze(
    source: Input,
    context: typer.Context,
    out: Out,
    n_clusters: Annotated[
        int | None, Option("-k", metavar="N", help="Number of clusters. Default: by the gap statistic.")
    ] = None,
    max_clusters: Annotated[
        int | None,
        Option(
            metavar="N", help="The most clusters to try without -k. By default 10, then up to 40 if needed."
        ),
    ] = None,
    method: Annotated[str, Option(metavar="NAME", help=f"{', '.join(METHODS)}.")] = "ward",
    metric: Metric = "euclidean",
    p: Power = 2,
    beta: Annotated[float, Option(metavar="B", help="Beta of the flexible method.")] = DEFAULT_BETA,
    seed: Annotated[int, Option(metavar="N", help="Seed of random starts and samples.")] = 0,
    report: Annotated[bool, Option(help="Whether to draw the pictures and write report.html.")] = True,
) -> None:
    """Cluster the rows of a table, and write a report.

    Writes labels.csv, map.csv, report.html and, if the method builds a tree, tree.nwk.
    """
    recipe = Recipe(method, metric, p, beta, seed)
    recipe.check()
    _check_least(1, {"-k": n_clusters, "--max-clusters": max_clusters})
    _check_least(0, {"--seed": seed})
    destination = Destination(out, ["labels.csv", "map.csv", "tree.nwk", "report.html"], source.path)
    analysis = run_analysis(source, recipe, n_clusters, max_clusters)
    names, result = analysis.data.table.names, analysis.result
    with destination.replacing(analysis.summary()) as folder:
        write_table(folder / "labels.csv", ["name", "cluster"], names, analysis.labels[:, None])
        write_table(folder / "map.csv", ["name", *analysis.map_axes], names, to_host(result.map))
        if isinstance(result.fit, xc.Tree):
            write_text(folder / "tree.nwk", result.fit.to_newick() + "\n")
        if report:
            from .report import render_report

            write_text(folder / "report.html", render_report(analysis, arguments=context.obj))


@app.command()
@reads_table
def distances(source: Input, out: Out, metric: RowMetric = "euclidean", p: Power = 2) -> None:
    """Compute the distance between each pair of rows.

    Writes distances.csv, a square table that --metric precomputed reads.
    """
    find_metric(metric, p, 1)
    destination = Destination(out, ["distances.csv"], source.path)
    data = source.load()
    with abandonable(), timed("Distances"):
        matrix = to_host(xc.pairwise_distances(source.scaled(data), metric=metric, p=p))
    names = data.table.names
    with destination.replacing(data.summary(f"Distances ({metric}) between {len(names):,} rows")) as folder:
        # An empty corner marks the header and the names as such, even if they are numbers.
        write_table(folder / "distances.csv", ["", *names], names, matrix)


@app.command()
@reads_table
def pca(
    source: Input,
    out: Out,
    n_components: Annotated[
        int | None, Option("--components", "-k", metavar="N", help="Components to keep. Default: all.")
    ] = None,
) -> None:
    """Find the principal components.

    Writes pca_scores.csv, pca_loadings.csv and pca_variance.csv.
    """
    _check_least(1, {"--components": n_components})
    destination = Destination(out, ["pca_scores.csv", "pca_loadings.csv", "pca_variance.csv"], source.path)
    data = source.load(may_stream=True)
    if data.streamed and n_components is None:
        raise ValueError("Give --components: all the scores of a streamed file are as large as the file.")
    with abandonable(), timed("PCA"):
        fit = xc.pca(data.x, n_components, scale=source.scale)
        scores = to_host(fit.scores)
    axes, table = numbered("PC", fit.sdev.shape[0]), data.table
    importance = np.column_stack([to_host(column) for column in fit.summary()])
    with destination.replacing(data.summary(fit)) as folder:
        write_table(folder / "pca_scores.csv", ["name", *axes], table.names, scores)
        write_table(folder / "pca_loadings.csv", ["column", *axes], table.columns, to_host(fit.components).T)
        write_table(
            folder / "pca_variance.csv", ["component", "sdev", "share", "cumulative"], axes, importance
        )


@app.command()
@reads_table
def mds(
    source: Input,
    out: Out,
    n_components: Annotated[int, Option("--components", "-k", metavar="N", help="Dimensions.")] = 2,
    metric: Metric = "euclidean",
    p: Power = 2,
) -> None:
    """Map the rows by classical multidimensional scaling.

    Writes mds.csv.
    """
    _check_least(1, {"--components": n_components})
    if not is_precomputed(metric):
        find_metric(metric, p, 1)
    destination = Destination(out, ["mds.csv"], source.path)
    data = source.load(metric)
    with abandonable(), timed("MDS"):
        fit = xc.mds(source.scaled(data), n_components, metric=metric, p=p)
    with destination.replacing(data.summary(fit)) as folder:
        header = ["name", *numbered("Dim", n_components)]
        write_table(folder / "mds.csv", header, data.table.names, to_host(fit.points))


@app.command()
def backends(
    check: Annotated[
        bool, Option("--check", help="Compare each kernel with its portable version. Exit 1 if one fails.")
    ] = False,
    backend: Annotated[
        str | None, Option(metavar="NAME", help=f"Check only one of: {', '.join(PLUGINS)}.")
    ] = None,
) -> None:
    """Show which backends and kernels are usable."""
    if not check:
        if backend is not None:
            raise ValueError("--backend chooses what to check. Add --check.")
        xc.show_backends()
        return
    with abandonable(), timed("Checking the kernels"):
        found = xc.check_backends(backend)
    print(found)
    if not found.passed:
        raise typer.Exit(1)


def _check_least(least: int, options: dict[str, int | None]) -> None:
    for option, value in options.items():
        if value is not None and value < least:
            raise ValueError(f"{option} must be at least {least}, not {value}.")
