"""Run the GPU tests, checks and benchmarks within a time limit, and write the table of results."""

import argparse
import collections
import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("targets", "cupy", "jax", "answers", "host", "other", "jax-timed")
# Each part's share of the time. `cupy` and `jax` run side by side, in the share of the suite.
SHARES = {
    "warm-up": 55,
    "targets": 150,
    "suite": 90,
    "answers": 55,
    "host": 100,
    "other": 35,
    "jax-warm-up": 30,
    "jax-timed": 25,
}
TIMED = {
    "targets": "TestTargets",
    "host": "TestAgainstTheHost",
    "other": "TestOtherData",
    "jax-timed": "TestJax",
}
# The tests that use each library on the card. Those of the command and the stand-in only name one.
SUITES = {
    "cupy": "(cupy or screen_bound or many_shares) and not (test_command or on_the_stand_in)",
    "jax": "jax and not test_command",
}
MOST_ANSWER_WORKERS = 12  # More could fill an 80 GB card.
NO_TESTS = 5  # pytest's exit code.
LOGS = ("timed.log", "cupy.log", "jax.log", "answers.log")
PYTEST = [
    *(sys.executable, "-m", "pytest", "-v", "--tb=short", "--no-summary"),
    *("-p", "gpu_plugin", "-p", "no:cacheprovider", "-p", "no:benchmark"),
    *("-o", "addopts=", "--continue-on-collection-errors", "--maxschedchunk=1"),
]
COLUMNS = (
    *("Job", "First call", "Warm", "Peak memory", "Checked", "Peer", "Ratio", "Target"),
    *("Device busy", "Launches", "Top kernels"),
)


@dataclasses.dataclass
class Run:
    """One pytest process and its workers. Even a timed run has one worker, which is replaced if it dies."""

    name: str
    arguments: list
    log: str = "timed.log"
    workers: int = 1
    selection: str = ""
    warming: bool = False

    def command(self, keyword):
        selection = " and ".join(f"({part})" for part in (self.selection, keyword) if part)
        return [*PYTEST, *self.arguments, "-n", str(self.workers), "-k", selection]


def plan(parts, workers, warm_up=True):
    """The stages in order, each with the runs that it makes at once. A timed run is alone."""
    rows = {part: f"benchmarks/test_gpu.py::{TIMED[part]}" for part in TIMED if part in parts}
    stages = {part: [Run(part, [tests])] for part, tests in rows.items()}
    for name, served in (("warm-up", ("targets", "host", "other")), ("jax-warm-up", ("jax-timed",))):
        tests = [rows[part] for part in served if part in rows]
        if tests and warm_up:
            stages[name] = [Run(name, tests, workers=workers, warming=True)]
    libraries = [library for library in SUITES if library in parts]
    for library in libraries:
        arguments = ["tests", f"--libraries={library}"]
        run = Run(library, arguments, f"{library}.log", max(workers // len(libraries), 1), SUITES[library])
        stages.setdefault("suite", []).append(run)
    if "answers" in parts:
        arguments = ["benchmarks/test_gpu_answers.py"]
        stages["answers"] = [Run("answers", arguments, "answers.log", min(workers, MOST_ANSWER_WORKERS))]
    return {name: stages[name] for name in SHARES if name in stages}


def output_of(task, command, environment=None):
    """What the command prints. If it fails, nothing that follows would work, so the whole run ends."""
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nCould not {task}, so nothing was run.")
    return done.stdout.strip()


def install(folder, target):
    wheels = sorted(folder.resolve().glob("*.whl"))
    if not wheels:
        sys.exit(f"There are no wheels in {folder}, so nothing was run.")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    output_of(f"install the wheels in {folder}", [*pip, "--no-cache-dir", "--target", target, *wheels])


def environment_for(options, site, run=None, deadline=None):
    settings = {
        "results": str(options.out / "rows.jsonl"),
        "rehearsal_rows": options.rows if options.rehearsal else None,
        "embeddings": options.embeddings and str(options.embeddings.resolve()),
        "profile": options.profile,
        "warming": bool(run and run.warming),
        "deadline": deadline,
    }
    paths = [ROOT / "src", ROOT / "backends", ROOT / "benchmarks", site, os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PYTHONUNBUFFERED": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XPCLUSTER_GPU_SETTINGS": json.dumps(settings),
    }
    if run and run.workers > 1:  # The workers already fill the cores.
        environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    # Triton, CuPy and numba share what they compile through the disk. JAX does so only if asked.
    if run and run.name not in SUITES:
        environment.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / "out" / "jax-cache"))
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    return environment


def run_stage(runs, deadline, options, site):
    """Make the runs at once. Returns their exit codes, with None for one that was cut."""
    processes = []
    try:
        for run in runs:
            with (options.out / run.log).open("a") as log:
                print(f"\n## {run.name}", file=log, flush=True)
                process = subprocess.Popen(
                    run.command(options.keyword),
                    cwd=ROOT,
                    env=environment_for(options, site, run, deadline),
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            processes.append(process)
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.time(), 0))
        return [process.poll() for process in processes]
    finally:
        # The logs and rows are up to date, and a process that waits for the device ignores gentler signals.
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def outcome(run, code, seconds, out):
    """Lines that say how a run ended, with its first failures and its reasons for skipping."""
    log = (out / run.log).read_text(errors="replace").rpartition(f"\n## {run.name}\n")[2]
    reports = re.findall(r"^! (passed|failed|skipped): (.*)", log, re.MULTILINE)
    counts = collections.Counter(word for word, _ in reports)
    endings = {None: "CUT SHORT", 0: "finished", NO_TESTS: "selected nothing"}
    ending = endings.get(code, f"FAILED with exit code {code}")
    tally = "".join(f", {count} {word}" for word, count in counts.items())
    lines = [f"- {run.name}: {ending} in {seconds:.0f} s{tally}"]
    for kind in ("failed", "skipped"):
        details = dict.fromkeys(detail for word, detail in reports if word == kind)
        lines += [f"  - {kind}: {detail}" for detail in list(details)[:5]]
    return lines


def verdict(row):
    """The target, and whether it was missed. A job under 5 ms need not keep pace with its peer."""
    ours = row.get("seconds")
    if "most_seconds" in row:
        target = f"{row['most_seconds']:g} s"
        missed = ours and ours > row["most_seconds"]
    elif wanted := row.get("ratio"):
        target = f"{wanted:.2g}x"
        counts = ours and "peer_seconds" in row and (ours >= 0.005 or wanted > 1)
        missed = counts and row["peer_seconds"] < wanted * ours
    else:
        return ""
    return f"{target} MISSED" if missed else target


def table_line(cells):
    return "| " + " | ".join(" ".join(str(cell).replace("|", " ").split()) for cell in cells) + " |"


def table_row(row):
    def seconds(key):
        return f"{row[key]:.3g} s" if key in row else ""

    peak = f"{row['peak'] / 1e9:.3g} GB" if "peak" in row else ""
    over = row.get("peak", 0) > (row.get("most_bytes") or float("inf"))
    kernels = ", ".join(f"`{name[:40]}` {share:.0%}" for name, share in row.get("kernels", []))
    cells = (
        row["job"],
        seconds("first"),
        seconds("seconds") or "unfinished",
        f"{peak} OVER" if over else peak,
        "yes" if row.get("checked") else "no",
        f"{row.get('peer', '')} {seconds('peer_seconds')}",
        f"{row['peer_seconds'] / row['seconds']:.2f}x" if "peer_seconds" in row else "",
        verdict(row),
        seconds("busy"),
        row.get("launches", ""),
        row.get("no_profile", kernels),
    )
    return table_line(cells)


def write_results(out, heading, outcomes):
    lines = (out / "rows.jsonl").read_text().split("\n")[:-1]  # A kill may leave half a line.
    rows = {row["job"]: row for row in map(json.loads, lines)}
    table = [table_line(COLUMNS), table_line(["---"] * len(COLUMNS)), *map(table_row, rows.values())]
    text = "\n".join([heading, "", *table, "", *outcomes, ""])
    (out / "results.md").write_text(text)
    return text


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    add("-k", dest="keyword", default="", help="run only the tests and rows that match, as in pytest")
    add("--seconds", type=float, default=540, help="the limit for the whole run")
    add("--out", type=Path, default=os.environ.get("OUT", ROOT / "out" / "gpu"))
    add("--packages", type=Path, help="a folder of wheels to install for this run")
    add("--embeddings", type=Path, help="the .npy that benchmarks/embeddings.py makes")
    add("--workers", type=int, default=len(os.sched_getaffinity(0)), help="by default one for each core")
    add("--no-warm-up", dest="warm_up", action="store_false", help="if the caches are already filled")
    add("--no-profile", dest="profile", action="store_false", help="never attach PyTorch's profiler")
    add("--rehearsal", action="store_true", help="scale the benchmarks down; with no card, run on NumPy")
    add("--rows", type=int, default=600, help="the size of a rehearsal's data, at least 128")
    options = parser.parse_intermixed_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}. Choose from: {', '.join(PARTS)}")
    if not options.parts:  # The suite cannot be scaled down.
        options.parts = [part for part in PARTS if not (options.rehearsal and part in SUITES)]
    options.out = options.out.resolve()
    return options


def main(options, site):
    end = time.time() + options.seconds
    if options.packages:
        install(options.packages, site)
    probe = [sys.executable, "-c", "import gpu_timing; print(gpu_timing.describe())"]
    heading = output_of("start the backend (--rehearsal needs no GPU)", probe, environment_for(options, site))
    options.out.mkdir(parents=True, exist_ok=True)
    for log in LOGS:
        (options.out / log).unlink(missing_ok=True)
    (options.out / "rows.jsonl").write_text("")

    stages = plan(options.parts, options.workers, options.warm_up)
    shares_left = sum(SHARES[name] for name in stages)
    outcomes, codes = [], []
    try:
        for name, runs in stages.items():
            start = time.time()
            deadline = start + (end - start) * SHARES[name] / shares_left
            shares_left -= SHARES[name]
            for run, code in zip(runs, run_stage(runs, deadline, options, site), strict=True):
                outcomes += outcome(run, code, time.time() - start, options.out)
                if not run.warming and code != NO_TESTS:
                    codes.append(code)
            write_results(options.out, heading, outcomes)
    finally:
        print(write_results(options.out, heading, outcomes))
    return 0 if set(codes) == {0} else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the runs end, and the table is kept.
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(parse(sys.argv[1:]), Path(folder)))
