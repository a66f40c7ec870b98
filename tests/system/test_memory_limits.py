"""Limits are read from stand-in files. A job states what it needs, and offers only what would fit."""

import pytest

from xpcluster._cli import delimited
from xpcluster._cli.reading import read_table
from xpcluster._cli.table import ReadOptions
from xpcluster._primitives import control
from xpcluster._system import budget, limits, refusals

GIB = 2**30
V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
V2 = ("memory.max", "memory.current", "")


@pytest.fixture
def free(monkeypatch):
    def set_free(n_bytes):
        for module in (budget, limits, control, delimited):
            monkeypatch.setattr(module, "free_host_memory", lambda: n_bytes)
        budget._default_budgets.cache_clear()

    yield set_free
    budget._default_budgets.cache_clear()


@pytest.mark.parametrize(
    ("own", "files", "sizes", "expected"),
    [
        ("0::/", V2, {".": 4 * GIB}, [3]),
        ("0::/", V2, {".": "max"}, []),
        ("0::/slurm/job/step", V2, {"slurm": 9 * GIB, "slurm/job": 4 * GIB, "slurm/job/step": "max"}, [3, 8]),
        ("5:cpu:/a\n4:memory:/job\n0::/", V1, {"memory": 2**63 - 4096, "memory/job": 4 * GIB}, [3]),
        ("4:memory:/docker/hidden", V1, {"memory": 4 * GIB}, [3]),
    ],
    ids=["container", "no limit", "Slurm", "v1", "v1 container"],
)
def test_the_limit_of_each_enclosing_group_counts(tmp_path, monkeypatch, own, files, sizes, expected):
    monkeypatch.setattr(limits, "_PROC", tmp_path)
    monkeypatch.setattr(limits, "_CGROUP", tmp_path / "groups")
    (tmp_path / "self").mkdir()
    (tmp_path / "self/cgroup").write_text(own + "\n")
    for group, limit in sizes.items():
        folder, (limit_file, usage_file, prefix) = tmp_path / "groups" / group, files
        folder.mkdir(parents=True)
        (folder / limit_file).write_text(f"{limit}\n")
        (folder / usage_file).write_text(f"{3 * GIB}\n")
        (folder / "memory.stat").write_text(f"{prefix}inactive_file {GIB}\n{prefix}active_file {GIB}\n")
    assert [n_bytes / GIB for n_bytes, _ in limits._free_in_groups()] == expected
    assert not expected or limits.free_host_memory() < expected[0] * GIB


@pytest.mark.parametrize(("n_bytes", "cores", "block"), [(0, 2, 2**20), (GIB, 2, 2**27), (GIB, 64, 2**23)])
def test_the_blocks_of_all_threads_fit_the_free_memory(free, monkeypatch, n_bytes, cores, block):
    monkeypatch.setattr(budget, "n_cores", lambda: cores)
    free(n_bytes)
    assert budget.block_budget() == block


def test_a_table_that_cannot_fit_is_not_read(free, tmp_path):
    (tmp_path / "t.csv").write_text("1.5,2\n" * 300_000)
    free(10**7)
    with pytest.raises(MemoryError, match="Reading about 300,000 rows needs 30 MB"):
        read_table(tmp_path / "t.csv", ReadOptions())


def test_only_what_fits_is_offered():
    ways = {"small": 1e6, "large": 1e9}
    assert str(refusals.refusal("It", 2e9, 10**7, ways)).endswith("free. This would fit: small (1 MB).")
    assert str(refusals.refusal("It", 2e9, 10, ways)).endswith(refusals.LESS_DATA)
