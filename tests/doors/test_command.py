"""The subcommands, from a file to the files they write."""

import csv
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tqdm
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import pdist, squareform
from scipy.stats import zscore
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine, make_blobs
from sklearn.decomposition import PCA, KernelPCA
from sklearn.metrics import adjusted_rand_score

import xpcluster as xc
from support.paths import REFERENCE, ROOT
from xpcluster._cli import main

WINE = ROOT / "docs" / "data" / "wine.csv"
X = load_wine().data
Z = zscore(X, ddof=1)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def analyze(table, options):
    return main(
        ["analyze", str(table), "--out", "out", "--backend", "numpy", "--no-report", *options.split()]
    )


def written():
    with open("out/labels.csv", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["name", "cluster"]
    return [name for name, _ in rows], [int(label) for _, label in rows]


def frame(name):
    return pd.read_csv(Path("out", name), index_col=0)


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def assert_equal_but_for_signs(actual, expected):
    signs = np.sign(np.sum(actual.to_numpy() * expected, axis=0))
    np.testing.assert_allclose(actual * signs, expected, atol=1e-8)


def scipy_labels(distances, method, n_clusters):
    return cut_tree(linkage(distances, method), n_clusters).ravel().tolist()


def test_wine_gives_labels_and_a_summary(capsys):
    assert main(["analyze", str(WINE), "-k", "3", "--scale", "--no-report", "--out", "out"]) == 0
    expected = scipy_labels(pdist(Z), "ward", 3)
    assert written() == ([f"wine_{row:03}" for row in range(1, 179)], expected)
    out, err = capsys.readouterr()
    sizes = ", ".join(map(str, np.bincount(expected)))
    for part in ("178 x 13", "names from column 'wine'", "left out: 'cultivar'", sizes, "Backend:"):
        assert part in out
    assert err == ""
    assert sorted(os.listdir("out")) == ["labels.csv", "map.csv", "tree.nwk"]
    points = frame("map.csv")
    assert (list(points.index), list(points.columns)) == (written()[0], ["PC1", "PC2"])
    assert_equal_but_for_signs(points, PCA(2).fit_transform(Z))
    assert sorted(re.findall(r"wine_\d+", Path("out/tree.nwk").read_text())) == written()[0]


def test_k_is_chosen_and_known_groups_are_compared(capsys):
    assert analyze(WINE, "--scale --truth cultivar --max-clusters 5") == 0
    expected = scipy_labels(pdist(Z), "ward", 3)  # The wines are of three cultivars.
    assert written()[1] == expected
    assert f"Rand index {adjusted_rand_score(load_wine().target, expected):.4f}" in capsys.readouterr().out


def test_a_choice_of_k_at_either_end_comes_with_advice(capsys):
    np.save("noise.npy", np.random.default_rng(0).uniform(size=(100, 4)))
    assert analyze("noise.npy", "--max-clusters 3") == 0
    assert "no clear clusters. Give -k" in capsys.readouterr().out
    assert analyze(WINE, "--scale --max-clusters 2") == 0
    assert "Raise --max-clusters" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["kmeans", "kmedoids", "diana", "middle-out"])
def test_each_method_finds_plain_groups(method):
    x, groups = make_blobs(60, centers=[[0, 0], [20, 0], [0, 30]], random_state=0)
    np.save("x.npy", x)
    assert analyze("x.npy", f"-k 3 --method {method}") == 0
    assert adjusted_rand_score(written()[1], groups) == 1
    assert Path("out/tree.nwk").exists() == (method in ("diana", "middle-out"))


def test_distances_match_scipy_and_mds_reads_them_back():
    np.save("x.npy", X[::6])
    assert main(["distances", "x.npy", "--scale", "--metric", "manhattan", "--out", "out"]) == 0
    expected = squareform(pdist(zscore(X[::6], ddof=1), "cityblock"))
    np.testing.assert_allclose(frame("distances.csv"), expected, rtol=1e-12)
    assert main(["mds", "out/distances.csv", "--metric", "precomputed", "-k", "3", "--out", "out"]) == 0
    mapped = KernelPCA(3, kernel="precomputed").fit_transform(-(expected**2) / 2)
    assert_equal_but_for_signs(frame("mds.csv"), mapped)


def test_pca_matches_scikit_learn():
    assert main(["pca", str(WINE), "--scale", "--components", "4", "--out", "out"]) == 0
    expected = PCA(4).fit(Z)
    assert_equal_but_for_signs(frame("pca_scores.csv"), expected.transform(Z))
    assert_equal_but_for_signs(frame("pca_loadings.csv"), expected.components_.T)
    assert list(frame("pca_loadings.csv").index[:2]) == ["alcohol", "malic_acid"]
    np.testing.assert_allclose(frame("pca_variance.csv")["share"], expected.explained_variance_ratio_)


def test_backends_are_listed(capsys):
    assert main(["backends"]) == 0
    assert f"numpy  {np.__version__}" in capsys.readouterr().out


def test_help_loads_nothing_heavy():
    script = "import sys, xpcluster._cli as c; c.main(['analyze', '--help']); print(*sys.modules, sep='\\n')"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "--drop-missing" in printed
    assert not {"duckdb", "jinja2", "matplotlib", "numba", "pandas"} & set(printed.splitlines())


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(monkeypatch, capsys, terminal):
    start = tqdm.tqdm.__init__
    monkeypatch.setattr(tqdm.tqdm, "__init__", lambda *bar, **kw: start(*bar, **kw | {"delay": 0}))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    assert analyze(WINE, "--max-clusters 2") == 0
    bars = capsys.readouterr().err
    assert ("reading" in bars and "labels.csv" in bars) if terminal else bars == ""


@pytest.mark.parametrize(
    ("options", "distances", "method"),
    [
        ("", pdist(X), "ward"),  # Nothing is scaled unless asked.
        ("--scale --method average --metric manhattan", pdist(Z, "cityblock"), "average"),
        ("--scale --method complete --metric minkowski --p 3", pdist(Z, "minkowski", p=3), "complete"),
        ("--scale --method flexible --beta 0", pdist(Z), "weighted"),
        ("--scale --transform log", pdist(zscore(np.log(X))), "ward"),
        ("--transform sqrt --columns alcohol:ash,hue", pdist(np.sqrt(X[:, [0, 1, 2, 10]])), "ward"),
    ],
    ids=["ward", "manhattan", "minkowski", "flexible", "log", "sqrt"],
)
def test_linkage_options_match_scipy(options, distances, method):
    assert analyze(WINE, f"-k 6 {options}") == 0
    assert written()[1] == scipy_labels(distances, method, 6)


def test_kmeans_matches_scikit_learn_and_takes_the_seed(monkeypatch):
    seeds, cluster = [], xc.cluster
    monkeypatch.setattr(xc, "cluster", lambda *data, **kw: seeds.append(kw["seed"]) or cluster(*data, **kw))
    assert analyze(WINE, "-k 3 --method kmeans --seed 7") == 0
    assert adjusted_rand_score(written()[1], KMeans(3, n_init=20, random_state=0).fit_predict(X)) == 1
    assert seeds == [7]


def test_precomputed_distances_from_npy_and_csv():
    distances = pdist(Z[::6], "cityblock")
    np.save("d.npy", squareform(distances))
    np.savetxt("d.csv", squareform(distances), delimiter=",")
    for table in ("d.npy", "d.csv"):
        assert analyze(table, "-k 4 --method average --metric precomputed") == 0
        assert written() == ([str(row) for row in range(1, 31)], scipy_labels(distances, "average", 4))


@pytest.mark.skipif(not REFERENCE.is_dir(), reason="R's reference answers are not in ../shared/reference")
@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_novels_give_the_groups_that_r_gives(backend):
    pytest.importorskip(backend)
    # A process of its own, in which only the command can have turned x64 on.
    environment = {name: value for name, value in os.environ.items() if name != "JAX_ENABLE_X64"}
    options = (
        f"--scale --metric cosine --method complete -k 5 --backend {backend} --no-report --out out".split()
    )
    command = [sys.executable, "-m", "xpcluster", "analyze", str(REFERENCE / "galbraith.csv"), *options]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert f"Backend: {backend}" in run.stdout
    r = json.loads((REFERENCE / "galbraith.json").read_text())
    assert written() == (r["books"], r["cosine"]["hclust"]["complete"]["cut5"])


def test_names_round_trip_but_never_as_formulas():
    ordinary = ['say "hi"', "a,b", "Юля", "Łódź", "007", "-1.5", "a-b", "two\nlines", "a\rb", "a;=1+1"]
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)"]
    with open("t.csv", "w", encoding="utf-8", newline="") as file:
        rows = [(name, row**2) for row, name in enumerate(ordinary + formulas)]
        csv.writer(file).writerows([("name", "x"), *rows])
    assert analyze("t.csv", "-k 2") == 0
    assert written()[0] == ordinary + [f"'{name}" for name in formulas]
    assert main(["distances", "t.csv", "--out", "out"]) == 0
    assert list(frame("distances.csv").columns) == written()[0]
    for name in ("labels.csv", "map.csv", "distances.csv"):
        assert b'"a;=1+1"' in contents()[name]
        assert b"'=1+1" in contents()[name]


def test_a_transform_names_the_value_that_it_cannot_take(capsys):
    Path("t.csv").write_text("name,x,y\na,1,2\nb,3,0\n")
    assert analyze("t.csv", "-k 2 --transform log") == 1
    assert "row 'b' has 0 in 'y'" in capsys.readouterr().err


def test_reading_options_reach_the_reader():
    Path("t.csv").write_text("id:2019\n10:1,000\n20:1,100\n30:900\n")
    assert analyze("t.csv", "-k 2 --separator : --decimal comma --header --names") == 0
    assert written() == (["10", "20", "30"], [0, 0, 1])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        # The file is missing, so these must have been refused before reading it.
        ("none.csv", "-k 0", "-k must be at least 1"),
        ("none.csv", "-k 2 --method wart", "complete"),
        ("none.csv", "-k 2 --metric cosinus", "cosine"),
        ("none.csv", "-k 2 --backend torch", "numpy, cupy, jax"),
        ("none.csv", "-k 2 --method kmeans --metric manhattan", "cosine"),
        ("none.csv", "-k 2 --p 3", "minkowski"),
        ("none.csv", "-k 2 --beta 0", "flexible"),
        ("none.csv", "-k 2 --metric precomputed --scale", "--scale"),
        ("none.csv", "-k 2 --separator dots", "semicolon"),
        ("none.csv", "-k 2 --decimal dot", "point, comma"),
        ("none.csv", "--transform square", "sqrt, log"),
        ("none.csv", "--metric precomputed", "give -k"),
        ("none.csv", "-k 2", "none.csv does not exist"),
        (WINE, "-k 179", "number of rows, 178"),
        (WINE, "-k 2 --metric precomputed", "square table, not 178 x 13"),
    ],
)
def test_bad_requests_get_one_line(capsys, table, options, message):
    assert analyze(table, options) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), os.listdir()) == ("", 1, [])
    assert message in err


def test_a_backend_that_cannot_start_gets_one_line(capsys, monkeypatch):
    def no_gpu(*_data):
        raise RuntimeError("CuPy found no GPU.")

    monkeypatch.setattr(xc, "asarray", no_gpu)
    assert analyze(WINE, "--backend cupy") == 1
    assert capsys.readouterr().err == "Error: CuPy found no GPU.\n"


def test_library_warnings_and_errors_are_one_line_each(capsys, monkeypatch):
    def failing(*_data, **_options):
        warnings.warn("This is\nslow.", stacklevel=1)
        raise MemoryError("It needs 9 TB.")

    monkeypatch.setattr(xc, "cluster", failing)
    assert analyze(WINE, "-k 2") == 1
    assert capsys.readouterr().err == "Warning: This is slow.\nError: It needs 9 TB.\n"


@pytest.mark.parametrize("package", ["typer", "duckdb", "matplotlib"])
def test_a_missing_extra_names_the_install_command(capsys, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    assert analyze(WINE, "-k 2") == 1
    message = capsys.readouterr().err
    assert package in message
    assert 'pip install ".[cli]"' in message


def fill_the_disk():
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (fill_the_disk, "No space left"),
        (lambda: signal.raise_signal(signal.SIGINT), "Interrupted"),
        (lambda: signal.raise_signal(signal.SIGTERM), "Interrupted"),
    ],
    ids=["full disk", "Ctrl-C", "kill"],
)
@pytest.mark.parametrize(("step", "count"), [("fsync", 2), ("replace", 2), ("replace", 5)])
def test_a_failed_run_leaves_earlier_output_whole(monkeypatch, capsys, fail, message, step, count):
    assert analyze(WINE, "-k 2") == 0
    earlier, calls, real = contents(), itertools.count(1), getattr(os, step)
    monkeypatch.setattr(os, step, lambda *files: fail() if next(calls) == count else real(*files))
    assert analyze(WINE, "-k 3 --scale") != 0
    assert contents() == earlier
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_run_removes_its_stale_files_and_no_others():
    assert analyze(WINE, "-k 2") == 0
    Path("out/report.html").touch()
    Path("out/notes.txt").touch()
    assert analyze(WINE, "-k 2 --method kmeans") == 0
    assert sorted(contents()) == ["labels.csv", "map.csv", "notes.txt"]


@pytest.mark.parametrize("out", [".", "new/..", "labels.csv"])
def test_the_input_is_never_overwritten(capsys, out):
    Path("labels.csv").write_bytes(WINE.read_bytes())
    assert analyze("labels.csv", f"-k 2 --out {out}") == 1
    assert "Give another --out" in capsys.readouterr().err
    assert Path("labels.csv").read_bytes() == WINE.read_bytes()
