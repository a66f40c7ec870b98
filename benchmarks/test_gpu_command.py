"""What `gpu.py` must get right before it meets a card. None of this needs one."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

import gpu
import gpu_timing
from gpu_timing import Job


def names(stages):
    return [run.name for runs in stages.values() for run in runs]


def test_compiling_comes_before_timing_and_the_headline_rows_before_all_else():
    order = names(gpu.plan(gpu.PARTS, 16))
    assert order[:2] == ["warm-up", "targets"]
    assert order[-2:] == ["jax-warm-up", "jax-timed"]
    assert names(gpu.plan(["host"], 16, warm_up=False)) == ["host"]


@pytest.mark.parametrize("parts", [["cupy"], ["jax"], ["cupy", "jax"]])
def test_the_suite_takes_every_core(parts):
    (runs,) = gpu.plan(parts, 16).values()
    assert sum(run.workers for run in runs) == 16


def test_a_keyword_narrows_the_selection():
    (run,) = gpu.plan(["jax"], 16)["suite"]
    assert run.command("ward or single")[-2:] == ["-k", f"({run.selection}) and (ward or single)"]


def test_there_are_at_most_six_files():
    logs = {run.log for runs in gpu.plan(gpu.PARTS, 16).values() for run in runs}
    assert logs == set(gpu.LOGS)
    assert len({*logs, "results.md", "rows.jsonl"}) <= 6


def test_a_failed_install_ends_the_run(tmp_path):
    options = gpu.parse(["--rehearsal", "--packages", str(tmp_path), "--out", str(tmp_path / "out")])
    with pytest.raises(SystemExit, match="no wheels"):
        gpu.main(options, tmp_path / "site")
    (tmp_path / "peer-1.0-cp27-cp27m-win32.whl").touch()
    with pytest.raises(SystemExit, match=r"(?s)not a supported wheel.*Could not install"):
        gpu.main(options, tmp_path / "site")
    assert not options.out.exists()


def test_a_cut_run_keeps_its_failures_and_outlives_a_lost_worker(tmp_path):
    (tmp_path / "test_trouble.py").write_text(
        "import os, time\n"
        "def test_fails(): assert 1 + 1 == 3\n"
        "def test_dies(): os._exit(1)\n"
        "def test_was_queued(): pass  # xdist moves it to the end.\n"
        "def test_passes(): pass\n"
        "def test_hangs(): time.sleep(600)\n"
    )
    options, run = gpu.parse(["--out", str(tmp_path)]), gpu.Run("trouble", [str(tmp_path)])
    assert gpu.run_stage([run], time.time() + 10, options, tmp_path) == [None]
    assert gpu.outcome(run, None, 10, tmp_path)[0] == "- trouble: CUT SHORT in 10 s, 2 failed, 1 passed"
    assert "assert (1 + 1) == 3" in (tmp_path / run.log).read_text()


def test_device_tests_are_collected_without_the_optional_packages():
    hide = "import sys; from support import optional; sys.modules.update(dict.fromkeys(optional.PACKAGES)); "
    hide += "optional.MISSING.update(optional.PACKAGES); "
    collect = "import pytest; sys.exit(pytest.main())"
    options = ["tests", "--collect-only", "-q", "--libraries=cupy", "-k", gpu.SUITES["cupy"]]
    paths = os.pathsep.join(filter(None, ["tests", os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-c", hide + collect, *options],
        cwd=gpu.ROOT,
        env=os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    assert "duckdb is not installed" in done.stdout
    assert "tests/data/test_names.py::" in done.stdout
    assert "tests/data/test_large_data.py::" in done.stdout


def test_a_slow_peer_is_called_once_for_all_the_rows_that_share_it():
    calls, jobs = [], [Job("average"), Job("weighted")]

    def slow():
        calls.append(time.sleep(1))

    for job in jobs:
        job.peer("slow", slow, prepare=list, shared_as="test")
    assert len(calls) == 1
    assert jobs[0].row["peer_seconds"] == jobs[1].row["peer_seconds"]


def test_no_peer_or_profiler_costs_our_figure(monkeypatch):
    monkeypatch.setitem(gpu_timing.SETTINGS, "deadline", time.time() + 30)
    monkeypatch.setitem(sys.modules, "torch", None)
    job = Job("row")
    job.record(seconds=0.5, most_seconds=0.2)
    job.profile(list)
    assert job.peer("slow", pytest.fail, about_seconds=50) is None
    assert "no time for slow" in job.row["peer"]
    assert job.peer("broken", list, prepare=lambda: 1 / 0) is None
    line = gpu.table_row(job.row)
    for cell in ("0.5 s", "broken failed: ZeroDivisionError", "0.2 s MISSED", "torch is not installed"):
        assert cell in line


def test_a_call_that_runs_away_is_stopped(monkeypatch):
    monkeypatch.setattr(gpu_timing, "LONGEST_CALL_SECONDS", 0.05)
    job = Job("row")
    with pytest.raises(TimeoutError):
        job.ours(lambda: time.sleep(5))
    assert "unfinished" in gpu.table_row(job.row)


def test_the_table_shows_a_profile():
    events = [("a", 0.25), ("b", 0.2), ("a", 0.25), ("Memcpy DtoH", 0.18), ("c", 0.12)]
    line = gpu.table_row({"job": "row", **gpu_timing.summarize_events(events)})
    assert line.endswith("| 1 s | 4 | `a` 50%, `b` 20%, `Memcpy DtoH` 18% |")


def test_embeddings_become_float32_of_unit_length_or_skip(tmp_path, monkeypatch):
    monkeypatch.setitem(gpu_timing.SETTINGS, "embeddings", str(tmp_path / "rows.npy"))
    with pytest.raises(pytest.skip.Exception, match="there is no"):
        gpu_timing.data("embeddings", 2, 384)
    np.save(tmp_path / "rows.npy", np.full((3, 384), 0.05, np.float16))
    x = gpu_timing.data("embeddings", 2, 384)
    assert (x.shape, x.dtype) == ((2, 384), np.float32)
    assert float((x[0] ** 2).sum()) == pytest.approx(1)
