"""report.html, as text and in a browser."""

import csv
import html
import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import pdist, squareform
from scipy.stats import zscore
from sklearn.datasets import load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score

from xpcluster._cli import main

pytestmark = pytest.mark.slow

WINE = load_wine()
Z = zscore(WINE.data, ddof=1)
LABELS = cut_tree(linkage(Z, "ward"), 3).ravel()
MARKUP = '<img src=x onerror="alert(1)">$\\x$ {{ 1 }} &amp;'
GROUPS = ["</td><script>1</script>", "Łódź", "Юля" * 40]

# Opens the report at two widths, and writes down what the browser made of it.
PROBE = """<!DOCTYPE html><pre id="seen"></pre>
<iframe src="out/report.html" width="1400"></iframe><iframe src="out/report.html" width="360"></iframe>
<script>onload = () => seen.textContent = JSON.stringify(Array.from(frames, ({document, performance}) => ({
  spill: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  pictures: Array.from(document.images, image => image.naturalWidth > 0 && image.alt),
  scripts: document.scripts.length,
  requests: performance.getEntriesByType("resource").length,
  text: document.body.innerText,
})))</script>"""


def analyze(table, options):
    out = table.parent / "out"
    assert main(["analyze", str(table), "--out", str(out), *shlex.split(options)]) == 0
    return (out / "report.html").read_text(encoding="utf-8")


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def pictures_of(page):
    return re.findall(r'<img alt="([^"]*)"', page)


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """The folder and the report of the wines, under names that try to be markup."""
    table = tmp_path_factory.mktemp("report") / "wine & co.csv"
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(["name", *WINE.feature_names[:-1], "<b>proline", "<i>kind"])
        for row, (values, group) in enumerate(zip(WINE.data.tolist(), WINE.target, strict=True)):
            csv.writer(file).writerow([f"{MARKUP} {row}", *values, GROUPS[group]])
    return table.parent, analyze(table, "--scale --truth '<i>kind' --max-clusters 5")


def test_the_figures_are_those_of_scipy_and_scikit_learn(wine):
    text, first = text_of(wine[1]), LABELS == 0
    assert f"{silhouette_score(Z, LABELS):.3f} mean silhouette" in text
    assert f"{adjusted_rand_score(WINE.target, LABELS):.3f} adjusted Rand index" in text
    assert f"Cluster 0 {first.sum()} rows ({first.mean():.1%})" in text
    assert "Cluster 0 {} {} {} ".format(*np.bincount(WINE.target[first], minlength=3)) in text
    proline = WINE.data[:, -1]
    assert (
        f"z <b>proline {proline[first].mean():,.0f} {proline.mean():.0f} {Z[first, -1].mean():+.2f}" in text
    )
    assert f"numpy {np.__version__}" in text


def test_the_page_holds_no_markup_from_names_and_no_outside_link(wine):
    assert not re.search(r"<script|<img src=x|<b>proline|<i>", wine[1])
    assert set(re.findall(r'(?:src|href)="(#|\w+)', wine[1])) == {"#", "data"}


def test_the_command_in_the_report_repeats_the_run(wine, tmp_path):
    _, *arguments = shlex.split(html.unescape(re.search(r"<pre>(.*)</pre>", wine[1])[1]))
    assert main([*arguments, "--no-report", "--out", str(tmp_path)]) == 0
    for name in ("labels.csv", "map.csv", "tree.nwk"):
        assert (tmp_path / name).read_bytes() == (wine[0] / "out" / name).read_bytes()


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_shows_the_report_wide_and_narrow(wine, tmp_path):
    probe = wine[0] / "probe.html"
    probe.write_text(PROBE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files"),
        f"--user-data-dir={tmp_path}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it.
    command = ["chromium", *flags, "--dump-dom", probe.as_uri()]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    wide, narrow = json.loads(html.unescape(re.search(r'<pre id="seen">(.*?)</pre>', page)[1]))
    for seen in (wide, narrow):
        assert seen["pictures"] == ["Map", "Tree", "Silhouette", "Choice of k", "Heat map", "Columns"]
        assert (seen["spill"], seen["scripts"], seen["requests"]) == (0, 0, 0)
        for name in (MARKUP, *GROUPS, "wine & co.csv"):
            assert name in seen["text"]


@pytest.mark.parametrize(
    ("values", "options", "pictures"),
    [
        (Z[::9, :1], "-k 1", ["Map", "Tree"]),
        (squareform(pdist(Z[::9])), "-k 2 --method kmedoids --metric precomputed", ["Map", "Silhouette"]),
    ],
    ids=["one column", "distances"],
)
def test_only_the_pictures_that_apply_are_drawn(tmp_path, values, options, pictures):
    np.save(tmp_path / "x.npy", values)
    assert pictures_of(analyze(tmp_path / "x.npy", options)) == pictures


def test_many_rows_and_groups_make_a_small_report(tmp_path):
    x, _ = make_blobs(5000, 3, centers=40, random_state=0)
    np.save(tmp_path / "x.npy", np.column_stack([x, np.arange(5000)]))
    page = analyze(tmp_path / "x.npy", "-k 40 --method kmeans --truth 4")
    assert "These are the 30 largest" in page
    assert "Only the largest clusters and groups" in page
    assert len(page) < 1_500_000
