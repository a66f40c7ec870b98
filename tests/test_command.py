"""`xpcluster analyze`, from a file to labels.csv."""

import csv
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import pdist, squareform
from scipy.stats import zscore
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import xpcluster as xc
from xpcluster._cli import main

ROOT = Path(__file__).resolve().parents[1]
WINE = ROOT / "docs" / "data" / "wine.csv"
REFERENCE = ROOT.parent / "shared" / "reference"
X = load_wine().data
Z = zscore(X, ddof=1)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def analyze(table, options):
    return main(["analyze", str(table), "--out", "out", "--backend", "numpy", *options.split()])


def written():
    with open("out/labels.csv", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["name", "cluster"]
    return [name for name, _ in rows], [int(label) for _, label in rows]


def scipy_labels(distances, method, n_clusters):
    return cut_tree(linkage(distances, method), n_clusters).ravel().tolist()


def test_wine_gives_labels_and_a_summary(capsys):
    assert main(["analyze", str(WINE), "-k", "3", "--scale", "--out", "out"]) == 0
    expected = scipy_labels(pdist(Z), "ward", 3)
    assert written() == ([f"wine_{row:03}" for row in range(1, 179)], expected)
    out, err = capsys.readouterr()
    sizes = ", ".join(map(str, np.bincount(expected)))
    for part in (
        "178 x 13",
        "names from column 'wine'",
        "left out: 'cultivar'",
        f"sizes: {sizes}",
        "Backend:",
    ):
        assert part in out
    assert err == ""
    assert os.listdir("out") == ["labels.csv"]


@pytest.mark.parametrize(
    ("options", "distances", "method"),
    [
        ("", pdist(X), "ward"),  # Nothing is scaled unless asked.
        ("--scale --method average --metric manhattan", pdist(Z, "cityblock"), "average"),
        ("--scale --method complete --metric minkowski --p 3", pdist(Z, "minkowski", p=3), "complete"),
        ("--scale --method flexible --beta 0", pdist(Z), "weighted"),
    ],
    ids=["ward", "manhattan", "minkowski", "flexible"],
)
def test_linkage_options_match_scipy(options, distances, method):
    assert analyze(WINE, f"-k 6 {options}") == 0
    assert written()[1] == scipy_labels(distances, method, 6)


def test_kmeans_matches_scikit_learn_and_takes_the_seed(monkeypatch):
    seeds, kmeans = [], xc.kmeans
    monkeypatch.setattr(xc, "kmeans", lambda *data, **kw: seeds.append(kw["seed"]) or kmeans(*data, **kw))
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
    options = f"--scale --metric cosine --method complete -k 5 --backend {backend} --out out".split()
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
    assert b'"a;=1+1"' in Path("out/labels.csv").read_bytes()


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
        ("none.csv", "-k 2 --p 3", "minkowski only"),
        ("none.csv", "-k 2 --beta 0", "flexible only"),
        ("none.csv", "-k 2 --metric precomputed --scale", "--scale"),
        ("none.csv", "-k 2 --separator dots", "semicolon"),
        ("none.csv", "-k 2 --decimal dot", "point or comma"),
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


def test_k_is_required(capsys):
    assert analyze(WINE, "") == 2
    assert "-k" in capsys.readouterr().err


def test_library_warnings_and_errors_are_one_line_each(capsys, monkeypatch):
    def linkage_that_fails(*_data, **_options):
        warnings.warn("This is\nslow.", stacklevel=1)
        raise MemoryError("It needs 9 TB.")

    monkeypatch.setattr(xc, "linkage", linkage_that_fails)
    assert analyze(WINE, "-k 2") == 1
    assert capsys.readouterr().err == "Warning: This is slow.\nError: It needs 9 TB.\n"


@pytest.mark.parametrize("package", ["typer", "duckdb"])
def test_a_missing_extra_names_the_install_command(capsys, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    assert analyze(WINE, "-k 2") == 1
    message = capsys.readouterr().err
    assert package in message
    assert 'pip install ".[cli]"' in message


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_earlier_output_whole(monkeypatch, failure):
    def fail(_descriptor):
        raise failure

    assert analyze(WINE, "-k 2") == 0
    earlier = written()
    monkeypatch.setattr(os, "fsync", fail)
    assert analyze(WINE, "-k 3") != 0
    assert (written(), os.listdir("out")) == (earlier, ["labels.csv"])


@pytest.mark.parametrize("out", [".", "new/..", "labels.csv"])
def test_the_input_is_never_overwritten(capsys, out):
    Path("labels.csv").write_bytes(WINE.read_bytes())
    assert analyze("labels.csv", f"-k 2 --out {out}") == 1
    assert "Give another --out" in capsys.readouterr().err
    assert Path("labels.csv").read_bytes() == WINE.read_bytes()
