"""SciPy's and scikit-learn's own tests, run against our calls by `outside/run.py`."""

import importlib.metadata
import subprocess
import sys

import pytest

from outside.explanations import DIFFERENT, ROWS, VERSIONS
from support.paths import ROOT, TESTS

pytestmark = pytest.mark.slow


def test_each_outside_failure_is_explained():
    for package, version in VERSIONS.items():
        if not (found := importlib.metadata.version(package)).startswith(f"{version}."):
            pytest.skip(f"The explanations are for the tests of {package} {version}, not {found}")
    # In a process of its own, as it patches both libraries.
    done = subprocess.run([sys.executable, TESTS / "outside" / "run.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    if "Left out" in done.stdout:
        pytest.skip("SciPy or scikit-learn is installed without its tests")


def test_the_migration_page_states_each_difference():
    page = (ROOT / "docs" / "migration.md").read_text(encoding="utf-8")
    assert [row.reason for row in ROWS if row.verdict == DIFFERENT and row.reason not in page] == []
