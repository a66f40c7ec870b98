"""The command on .npy files and Zarr arrays that it streams, or leaves to a Dask cluster."""

import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore
from sklearn.decomposition import PCA

from support.oracles import first_appearance
from xpcluster._cli import main

pytestmark = pytest.mark.slow

zarr = pytest.importorskip("zarr")
distributed = pytest.importorskip("distributed")

GROUPS = np.arange(900) % 3
SMALL = "--memory 100kB --backend numpy"


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def x(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.c_[rng.normal(size=(900, 5)) + np.eye(3, 5)[GROUPS] * 40 + 100, GROUPS]


def save(name, x):
    if name.endswith(".npy"):
        np.save(name, x)
    else:
        zarr.create_array(name, data=x, chunks=(100, 6), overwrite=True)


@pytest.fixture(params=["x.npy", "x.zarr", "x.npy on Dask", "x.zarr on Dask"])
def source(request):
    """The name of the file, and the options that keep it out of memory."""
    name, *dask = request.param.split()
    return name, f"--scheduler {request.getfixturevalue('cluster').scheduler_address}" if dask else SMALL


def run(line):
    return main([*line.split(), "--out", "out"])


def frame(name):
    return pd.read_csv(Path("out", name), index_col=0)


def test_pca_of_some_transformed_columns(source, x, capsys):
    name, options = source
    save(name, x)
    assert run(f"pca {name} -k 2 --columns 4,1:3 --transform log --scale {options}") == 0
    assert re.search("streamed from disk|read by the workers", capsys.readouterr().out)
    expected = PCA(2).fit_transform(zscore(np.log(x[:, :4]), ddof=1))
    np.testing.assert_allclose(abs(frame("pca_scores.csv")), abs(expected), atol=1e-8)
    assert list(frame("pca_scores.csv").index) == list(range(1, 901))
    assert list(frame("pca_loadings.csv").index) == [f"column {c}" for c in (4, 1, 2, 3)]


@pytest.mark.parametrize(
    ("source", "method"), [("x.npy", "middle-out"), ("x.zarr on Dask", "kmeans")], indirect=["source"]
)
def test_analyze_with_a_report(source, x, method):
    name, options = source
    save(name, x)
    assert run(f"analyze {name} -k 3 --method {method} --truth 6 --transform sqrt --scale {options}") == 0
    assert np.array_equal(first_appearance(frame("labels.csv")["cluster"].to_numpy()), GROUPS)
    page, z = Path("out/report.html").read_text(encoding="utf-8"), zscore(x[:, 0], ddof=1)[::3].mean()
    assert "<b>1.000</b> adjusted Rand" in page
    assert f'column 1</th><td>140</td><td>113</td><td class="above">{z:+.2f}<' in page


def test_a_bad_value_in_a_late_row_is_located(source, x, capsys):
    name, options = source
    for value, message in (
        (np.nan, "row 872, column 5 (counting from 1) is nan"),
        (-1, "row '872' has -1 in 'column 5'"),
    ):
        x[871, 4] = value
        save(name, x)
        assert run(f"pca {name} -k 1 --columns 2:5 --transform sqrt {options}") == 1
        error = capsys.readouterr().err.splitlines()[-1]
        assert error.startswith("Error: ")
        assert message in error
        assert "damaged" not in error


def test_a_truncated_file_is_located(source, x, capsys):
    name, options = source
    save(name, x)
    os.truncate(*((name, 128 + 48 * 600 + 5) if name == "x.npy" else (f"{name}/c/8/0", 50)))
    assert run(f"analyze {name} -k 3 --method kmeans {options}") == 1
    assert re.search(r"ends in row 601 of 900|Rows \d+ to 899 could not be read", capsys.readouterr().err)


def test_what_cannot_stream_is_refused_by_name(x, cluster, capsys):
    save("x.npy", x)
    np.savetxt("x.csv", x)
    zarr.create_group("group")
    dask = f"--scheduler {cluster.scheduler_address}"
    for line, message in {
        f"pca x.npy {SMALL}": "Give --components",
        f"pca x.npy -k 2 --drop-missing {SMALL}": "--drop-missing does not apply",
        "pca x.npy --memory 4": "--memory must be a size with a unit",
        "pca group": "Zarr group",
        f"pca x.csv {dask}": "--scheduler needs a .npy file",
        f"pca x.npy {dask} --backend jax": "not with --backend jax",
        f"analyze x.npy {dask}": "--method kmeans or middle-out",
    }.items():
        assert run(line) == 1
        assert message in capsys.readouterr().err


def test_other_methods_say_that_they_load_a_large_file(x, capsys, monkeypatch):
    save("x.zarr", x)
    line = f"analyze x.zarr -k 3 --no-report {SMALL}"
    assert run(line) == 0
    assert "Warning: loading all 43.2 kB of x.zarr" in capsys.readouterr().err
    monkeypatch.setattr("xpcluster._cli.arrays.free_host_memory", lambda: 50_000)
    assert run(line) == 1
    assert "too much to work on in memory. Only pca" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["pca -k 2", "analyze -k 2 --method kmeans --no-report"])
def test_no_whole_copy_is_made(rng, command, monkeypatch):
    monkeypatch.setattr("xpcluster._cluster._SILHOUETTE_PAIRS", 1)  # It holds its sample.
    x = rng.random((8000, 300)) + np.arange(8000)[:, None] % 2
    save("x.npy", x)
    line = f"{command} x.npy --memory 2MiB --backend numpy --columns 2:201 --transform sqrt --scale"
    assert run(line) == 0
    tracemalloc.start()
    run(line)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x[:, :200].nbytes
