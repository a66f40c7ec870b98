"""One self-contained HTML page about an analysis."""

import hashlib
import platform
import shlex
from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path

import jinja2
import numpy as np

import xpcluster as xc
from xpcluster import plot

from ..analysis import Analysis
from .pictures import draw_pictures
from .profiles import cross_table, profile_clusters, row_widths

_LIBRARIES = ("numpy", "scipy", "numba", "matplotlib", "duckdb", "python-calamine")


def render_report(analysis: Analysis, arguments: Sequence[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "thousands": "{:,}".format}
    result, widths = analysis.result, row_widths(analysis.result)
    return environment.get_template("page.html").render(
        title=analysis.source.path.name,
        result=result,
        table=analysis.data.table,
        advice=analysis.advice,
        notes=analysis.data.notes,
        silhouette=None if result.silhouette is None else np.nanmean(widths),
        colors=plot.cluster_colors(result.n_clusters),
        pictures=draw_pictures(analysis),
        profiles=profile_clusters(analysis, widths),
        truth=analysis.comparison and cross_table(analysis.comparison),
        truth_column=analysis.source.options.truth,
        command=shlex.join(["xpcluster", *arguments]),
        settings=_settings(analysis),
        versions=_versions(analysis.data.backend),
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e12 or value == 0 else f"{value:#.3g}"


def _settings(analysis: Analysis) -> dict[str, object]:
    source, recipe, result = analysis.source, analysis.recipe, analysis.result
    chosen = "given" if result.gap is None else f"by the gap statistic, of at most {len(result.gap.gap)}"
    return {
        "method": recipe.method + f", beta = {recipe.beta:g}" * (recipe.method == "flexible"),
        "metric": recipe.metric + f", p = {recipe.p:g}" * (recipe.metric == "minkowski"),
        "k": f"{result.n_clusters}, {chosen}",
        "transform": source.transform or "none",
        "scale": "z-scores" if source.scale else "none",
        "seed": recipe.seed,
        "backend": f"{analysis.data.backend}, {analysis.data.x.dtype}",
        "input SHA-256": _digest(source.path),
    }


def _digest(path: Path) -> str:
    """For a folder, of the names and digests of what is in it."""
    if path.is_dir():
        listing = "".join(f"{_digest(entry)}  {entry.name}\n" for entry in sorted(path.iterdir()))
        return hashlib.sha256(listing.encode(errors="backslashreplace")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _versions(backend: str) -> dict[str, str]:
    versions = {"xpcluster": xc.__version__, "Python": platform.python_version()}
    versions[backend] = import_module(backend).__version__
    return versions | {library: metadata.version(library) for library in _LIBRARIES}
