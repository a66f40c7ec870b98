"""The manual's examples run as printed. Sphinx checks its links, in .ci/run."""

import importlib.util
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import xpcluster as xc
from support.oracles import blobs
from support.paths import ROOT
from xpcluster._cli import main

pytestmark = pytest.mark.slow

PAGES = {
    path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# These pages take their imports and their rows as given.
FRAGMENTS = {"gpu.md", "large-data.md"}
ADDRESS = re.compile(r"tcp://[\w.-]+:\d+")
COMMAND = re.compile(r"(?:^|/bin/)xpcluster (.+)", re.M)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.S)


def commands(page):
    return COMMAND.findall("".join(blocks(page, "sh")).replace("\\\n", " "))


def first_analysis(names):
    assert names["found"].n_clusters == 3
    assert np.array_equal(names["found"].labels, names["labels"])


def worked_examples(names):
    assert len(list(Path().glob("*.png"))) == 12
    assert all(len(code.splitlines()) <= 20 for code in blocks("examples.md", "python"))
    table = pd.crosstab(names["fit"].labels, pd.read_csv("docs/data/wine.csv")["cultivar"])
    assert (len(table), 178 - table.max(axis=1).sum()) == (3, 6)


def encoder_learns(names):
    assert len(names["gains"]) == 5
    assert np.mean(names["gains"]) >= 0.2


# What a page's text says of its examples, checked on the names that they define.
CLAIMS = {"getting-started.md": first_analysis, "examples.md": worked_examples, "jax.md": encoder_learns}


@pytest.fixture(autouse=True)
def _in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs" / "data", tmp_path / "docs" / "data")
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.fixture
def embeddings(rng):
    x = blobs(rng, 1200, 64).astype(np.float32)
    np.save("embeddings.npy", x)
    pytest.importorskip("zarr").save_array("embeddings.zarr", x)


@pytest.fixture
def scheduler():
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def localized(request):
    """Points an example at the test's own folder and cluster."""

    def localize(code):
        if "embeddings." in code:
            request.getfixturevalue("embeddings")
        return ADDRESS.sub(lambda _: request.getfixturevalue("scheduler"), code.replace('"/data/', '"'))

    return localize


def missing_for(code):
    if re.search(r'import cupy|"cupy"|--backend cupy', code) and isinstance(
        xc.asarray([0], "auto"), np.ndarray
    ):
        return "an example needs a GPU"
    if "dask_cuda" in code and importlib.util.find_spec("dask_cuda") is None:
        return "an example needs dask-cuda"
    return None


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "python")))
def test_python_examples_run(page, localized):
    examples = blocks(page, "python")
    names = {"np": np, "xc": xc, "x": blobs(np.random.default_rng(0), 60, 5)} if page in FRAGMENTS else {}
    for code in examples:
        if not missing_for(code):
            exec(compile(localized(code), page, "exec"), names)
    if "client" in names:
        names["client"].close()
    if page in CLAIMS:
        CLAIMS[page](names)
    if all(map(missing_for, examples)):
        pytest.skip(missing_for(examples[0]))


@pytest.mark.parametrize(
    "command", [command for page in sorted(PAGES) for command in commands(page)], ids=lambda line: line[:40]
)
def test_commands_run(command, localized, capsys):
    if lacks := missing_for(command):
        pytest.skip(lacks)
    assert main(shlex.split(localized(command), comments=True)) == 0, capsys.readouterr().err


def test_the_manual_shows_exactly_the_gallery():
    shown = set(re.findall(r"gallery/(\w+\.png)", "".join(PAGES.values())))
    assert shown == {path.name for path in ROOT.glob("docs/gallery/*.png")}


def test_the_api_reference_lists_every_public_name():
    text = (ROOT / "docs" / "api.rst").read_text(encoding="utf-8")
    assert sorted(re.findall(r"auto(?:class|function):: (\w+)", text)) == sorted(xc.__all__)


def test_the_readme_links_to_every_page():
    assert set(PAGES) - set(re.findall(r"\(docs/([\w-]+\.md)", PAGES["README.md"])) == {
        "README.md",
        "index.md",
    }


def test_nothing_installs_the_project_by_its_name_alone():
    """It is not on PyPI, where that name would find nothing, or a stranger's package."""
    sources = [path for folder in ("src", "backends") for path in (ROOT / folder).rglob("*.py")]
    text = "".join([*PAGES.values(), *(path.read_text(encoding="utf-8") for path in sources)])
    assert re.findall(r"""pip install ["']?xpcluster(?!\S* @ ).*""", text) == []
