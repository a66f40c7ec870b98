"""Run the GPU tests, checks and benchmarks within a time limit, and write the table of results."""

import argparse
import collections
import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIMED = "benchmarks/test_gpu.py::"
# These files import packages that a GPU machine may lack. Those without tests of a device are left out.
NEEDS = {"names": "polars", "plot*": "textalloc"}
LEFT_OUT = [
    "command*",
    "table*",
    "report",
    *(name for name in NEEDS if not importlib.util.find_spec(NEEDS[name])),
]
SUITE = ["tests", "-p", "no:benchmark", *(f"--ignore-glob=tests/test_{name}.py" for name in LEFT_OUT)]
# The share of the time for each part, and the pytest runs that it makes at once. Timed parts run alone.
PARTS = {
    "tests": (
        24,
        {
            "cupy": [*SUITE, "--libraries=cupy", "-k", "cupy or screen_bound or many_shares", "-n", "7"],
            "jax": [*SUITE, "--libraries=jax", "-k", "jax", "-n", "8"],
        },
    ),
    "targets": (28, {"targets": [TIMED + "TestTargets"]}),
    "answers": (16, {"answers": ["benchmarks/test_gpu_answers.py", "-n", "8"]}),
    "host": (14, {"host": [TIMED + "TestAgainstTheHost"]}),
    "other": (9, {"other": [TIMED + "TestOtherData"]}),
    "jax": (9, {"jax-timed": [TIMED + "TestJax"]}),
}
PACKAGES = "cupy-cuda12x cupy-cuda13x triton jax torch flashlib cuhc fastcluster numpy numba"


def run_until(deadline, commands, out, environment):
    """Run the commands at once, each with its log. Returns their exit codes, or None for one that was cut."""
    running, codes = {}, {}
    try:
        for name, command in commands.items():
            with (out / f"{name}.log").open("w") as log:
                options = {"cwd": ROOT, "env": environment, "stdout": log, "stderr": log}
                running[name] = subprocess.Popen(command, start_new_session=True, **options)
        for name, process in running.items():
            codes[name] = None
            with contextlib.suppress(subprocess.TimeoutExpired):
                codes[name] = process.wait(max(deadline - time.monotonic() - 3, 0))
    finally:
        # An interrupt lets pytest print its failures. A process that waits for the device ignores one.
        for how in (signal.SIGINT, signal.SIGKILL):
            left = [process for process in running.values() if process.returncode is None]
            for process in left:
                os.killpg(process.pid, how)
            for process in left:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(3 / len(left))
    return codes


def outcome(name, code, out):
    log = (out / f"{name}.log").read_text(errors="replace").partition("short test summary")[0]
    counts = collections.Counter(re.findall(r"\b(PASSED|FAILED|ERROR|SKIPPED)\b", log))
    ending = {None: "CUT SHORT", 0: "finished"}.get(code, f"FAILED with exit code {code}")
    return f"- {name}: {ending}" + "".join(f", {count} {word.lower()}" for word, count in counts.items())


def table_row(row):
    def seconds(key):
        return f"{row[key]:.3g} s" if key in row else ""

    ours, ratio, target, missed = row.get("seconds"), "", "", False
    if row.get("ratio"):
        target = f"{row['ratio']:.2g}x"
    if ours and "peer_seconds" in row:
        ratio = f"{row['peer_seconds'] / ours:.2f}x"
        wanted = row.get("ratio") or 0
        missed = row["peer_seconds"] < wanted * ours and (ours >= 0.005 or wanted > 1)
    if "most_seconds" in row:
        target, missed = f"{row['most_seconds']:g} s", ours and ours > row["most_seconds"]
    peak = f"{row['peak'] / 1e9:.3g} GB" if "peak" in row else ""
    over = row.get("peak", 0) > (row.get("most_bytes") or float("inf"))
    cells = (
        row["job"],
        seconds("first"),
        seconds("seconds") or "unfinished",
        peak + " OVER" * over,
        "yes" if row.get("checked") else "no",
        f"{row.get('peer', '')} {seconds('peer_seconds')}",
        ratio,
        target + " MISSED" * bool(missed),
    )
    return "| " + " | ".join(cells) + " |"


def write_results(out, heading, outcomes):
    lines = (out / "rows.jsonl").read_text().split("\n")[:-1]
    rows = {row["job"]: row for row in map(json.loads, lines)}
    columns = ["Job", "First call", "Warm", "Peak memory", "Checked", "Peer", "Ratio", "Target"]
    table = ["| " + " | ".join(cells) + " |" for cells in (columns, ["---"] * len(columns))]
    text = "\n".join([heading, "", *table, *map(table_row, rows.values()), "", *outcomes, ""])
    (out / "results.md").write_text(text)
    return text


def describe(rehearsal, paths):
    versions = {
        found.name: found.version for found in importlib.metadata.distributions(path=paths + sys.path)
    }
    card = "A rehearsal on NumPy, scaled down. These times mean nothing"
    if not rehearsal:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        card = subprocess.run(query, capture_output=True, text=True, timeout=20).stdout.strip()
    return f"{card}. " + ", ".join(
        f"{name} {versions[name]}" for name in PACKAGES.split() if name in versions
    )


def main(scratch):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--seconds", type=float, default=570, help="the limit for the whole run")
    parser.add_argument("--out", type=Path, default=os.environ.get("OUT", ROOT / "out" / "gpu"))
    parser.add_argument(
        "--packages", type=Path, help="a folder of wheels and sources to install for this run"
    )
    parser.add_argument("--rehearsal", action="store_true", help="run the benchmarks on NumPy, scaled down")
    options = parser.parse_args()
    end, out = time.monotonic() + options.seconds, options.out.resolve()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    if not options.rehearsal and not shutil.which("nvidia-smi"):
        parser.error("there is no NVIDIA driver here. --rehearsal runs without one.")
    parts = [part for part in PARTS if part in (options.parts or set(PARTS) - {"tests" * options.rehearsal})]
    out.mkdir(parents=True, exist_ok=True)
    (out / "rows.jsonl").write_text("")

    paths = [str(path) for path in (ROOT / "src", ROOT / "backends", scratch / "wheels", scratch / "built")]
    paths += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONUNBUFFERED": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XPCLUSTER_GPU_RESULTS": str(out),
        "XPCLUSTER_GPU_REHEARSAL": str(int(options.rehearsal)),
    }
    for folder in ("wheels", "built"):
        (scratch / folder).mkdir()

    def installing(pattern, folder):
        files = sorted(options.packages.resolve().glob(pattern)) if options.packages else []
        pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"]
        return {f"install-{folder}": [*pip, "--target", scratch / folder, *files]} if files else {}

    codes, building = {}, installing("*.tar.gz", "built")
    # A build takes a minute or two, which the tests can share as nothing times them.
    first = installing("*.whl", "wheels") | ({} if "tests" in parts else building)
    codes |= run_until(time.monotonic() + options.seconds / 3, first, out, environment)
    for place, part in enumerate(parts):
        share, runs = PARTS[part]
        seconds = (end - time.monotonic()) * share / sum(PARTS[later][0] for later in parts[place:])
        pytest = [sys.executable, "-m", "pytest", "-vv", "--tb=short", "-p", "no:cacheprovider"]
        pytest += ["-o", "verbosity_assertions=0"]
        commands = {
            name: pytest + arguments + ["-n", "0"] * options.rehearsal for name, arguments in runs.items()
        }
        codes |= run_until(
            time.monotonic() + seconds, commands | building if part == "tests" else commands, out, environment
        )
        outcomes = [outcome(name, code, out) for name, code in codes.items()]
        outcomes += [f"- left out of the tests: {', '.join(LEFT_OUT)}"] * ("tests" in parts)
        text = write_results(out, describe(options.rehearsal, paths), outcomes)
    print(text)
    return int(any(code != 0 for code in codes.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
