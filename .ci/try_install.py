"""Use an installed xpcluster as a new user would: python -I .ci/try_install.py [EXTRA]

The main job must run, and so must the job of the extra. What is not installed must say how to get it.
"""

import contextlib
import importlib
import importlib.metadata
import io
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.cluster import hierarchy

import xpcluster as xc

CLONE = Path(__file__).resolve().parents[1]
WINE = CLONE / "docs" / "data" / "wine.csv"
X = np.loadtxt(WINE, delimiter=",", skiprows=1, usecols=range(1, 14))
WARD_SIZES = [64, 58, 56]


def files() -> None:
    assert CLONE / "src" not in Path(xc.__file__).parents, "This is the clone, not an install."
    installed = importlib.metadata.files("xpcluster") or []
    typed = {path.parts[0] for path in installed if path.name == "py.typed"}
    assert typed == {"xpcluster", "xpcluster_cupy", "xpcluster_jax", "xpcluster_numpy"}, typed
    assert not [path for path in installed if path.suffix in (".so", ".pyd", ".nbi", ".nbc")]
    assert importlib.metadata.version("xpcluster") == xc.__version__
    # An extra that named the project would send installers to look for it on an index.
    assert not [line for line in importlib.metadata.requires("xpcluster") or [] if "xpcluster" in line]


def main_job() -> None:
    assert xc.cluster(X, 3, scale=True).sizes.tolist() == WARD_SIZES


def kernels() -> None:
    x = np.random.default_rng(0).normal(size=(1000, 16))
    np.testing.assert_allclose(xc.linkage(x, "average").to_scipy(), hierarchy.linkage(x, "average"))
    assert "numba" in sys.modules


def run_command() -> subprocess.CompletedProcess[str]:
    options = "--method ward -k 3 --scale --truth cultivar --out out".split()  # noqa: SIM905
    command = Path(sys.executable).with_name("xpcluster")
    return subprocess.run([command, "analyze", WINE, *options], capture_output=True, text=True)


def missing_extras() -> None:
    attempts: list[tuple[str, Callable[[], object]]] = [
        ("plot", lambda: importlib.import_module("xpcluster.plot")),
        ("sklearn", lambda: importlib.import_module("xpcluster.sklearn")),
        ("jax", lambda: xc.asarray(X, "jax")),
        ("cuda13", lambda: xc.asarray(X, "cupy")),
        ("tqdm", lambda: xc.kmeans(X, 3, progress=True)),
    ]
    for extra, attempt in attempts:
        message = "No error."
        try:
            attempt()
        except ImportError as error:
            message = str(error)
        assert "pip install " + (extra if extra == "tqdm" else f'".[{extra}]"') in message, message
    done = run_command()
    assert done.returncode == 1, done
    assert done.stderr.count("\n") == 1, done
    assert 'pip install ".[cli]"' in done.stderr, done


def cli() -> None:
    done = run_command()
    assert (done.returncode, done.stderr) == (0, ""), done
    assert len(Path("out/labels.csv").read_text(encoding="utf-8").splitlines()) == len(X) + 1
    assert "data:image/png" in Path("out/report.html").read_text(encoding="utf-8")


def plot() -> None:
    from matplotlib.figure import Figure

    from xpcluster import plot

    figure = Figure()
    plot.biplot(xc.pca(X, scale=True), ax=figure)
    figure.savefig("biplot.png")


def sklearn() -> None:
    from xpcluster.sklearn import AgglomerativeClustering

    assert sorted(np.bincount(AgglomerativeClustering(3).fit_predict(xc.scale(X)))) == sorted(WARD_SIZES)


def dask() -> None:
    import dask.array as da
    import zarr

    da.from_array(X, chunks=(100, -1)).to_zarr("wine.zarr")
    for x in (da.from_zarr("wine.zarr"), zarr.open_array("wine.zarr")):
        labels = np.asarray(xc.kmeans(x, 3, init=X[:3]).labels)
        assert np.array_equal(labels, xc.kmeans(X, 3, init=X[:3]).labels)


def jax() -> None:
    labels = xc.linkage(xc.asarray(xc.scale(X), "jax", dtype="float32")).cut(3)
    assert np.bincount(labels).tolist() == WARD_SIZES


def cuda() -> None:
    x = xc.asarray(X, "auto")
    assert xc.cluster(x, 3, scale=True).sizes.tolist() == WARD_SIZES
    if isinstance(x, np.ndarray):
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            xc.show_backends()
        assert "needs an NVIDIA GPU" in shown.getvalue(), shown.getvalue()


JOBS: dict[str, list[Callable[[], None]]] = {
    "none": [kernels, missing_extras],
    "cli": [cli],
    "plot": [plot],
    "sklearn": [sklearn],
    "dask": [dask],
    "jax": [jax],
    "cuda12": [cuda],
    "cuda13": [cuda],
    "test": [],
    "bench": [],
    "docs": [],
}

if __name__ == "__main__":
    warnings.simplefilter("error", UserWarning)
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for job in (files, main_job, *JOBS[sys.argv[1] if sys.argv[1:] else "none"]):
            job()
