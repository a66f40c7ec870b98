"""Each call under memory limits: it must finish or be refused at once, and never be killed. Linux only.

    python tests/stress/memory.py [part of a name ...]

A job runs once without a limit, to compare the size that it states with its peak. It then runs in forks
whose RLIMIT_AS or RLIMIT_DATA leaves just more than it states, and just less. Last, a new process meets a
rising limit before the compiler is loaded. Jobs take turns in float64 and float32, unless DTYPE names one.
"""

import ctypes
import functools
import os
import resource
import subprocess
import sys
import time
import traceback
import warnings

import numpy as np

import xpcluster as xc
from xpcluster._primitives.control import Control
from xpcluster._system import budget, limits


def labels(x):
    return np.arange(len(x)) % 5


def weighted_smacof(x):
    n_pairs = len(x) * (len(x) - 1) // 2
    return xc.smacof(x, max_iter=2, weights=np.broadcast_to(np.float32(1), n_pairs))


# Rows, columns and the call.
JOBS = {
    "scale": (400_000, 128, xc.scale),
    "pairwise_distances": (7000, 8, xc.pairwise_distances),
    "pairwise_distances, thin": (400_000, 128, lambda x: xc.pairwise_distances(x, x[:99], metric="cosine")),
    "pdist": (10_000, 8, xc.pdist),
    "kmeans, short rows": (4_000_000, 2, lambda x: xc.kmeans(x, 10, max_iter=2)),
    "kmeans, cosine": (300_000, 128, lambda x: xc.kmeans(x, 40, max_iter=2, metric="cosine")),
    "kmedoids": (7000, 32, lambda x: xc.kmedoids(x, 5)),
    "ward, long rows": (6000, 1024, xc.linkage),
    "ward, short rows": (400_000, 2, xc.linkage),
    "single, long rows": (6000, 1024, lambda x: xc.linkage(x, "single")),
    "single, short rows": (400_000, 2, lambda x: xc.linkage(x, "single")),
    "complete": (7000, 8, lambda x: xc.linkage(x, "complete")),
    "diana": (5000, 8, xc.diana),
    "middle_out": (40_000, 256, lambda x: xc.middle_out(x, 2)),
    "pca": (400_000, 128, xc.pca),
    "pca, svd": (50_000, 100, lambda x: xc.pca(x, solver="svd")),
    "mds, euclidean": (400_000, 128, xc.mds),
    "mds, manhattan": (7000, 8, lambda x: xc.mds(x, metric="manhattan")),
    "smacof": (5000, 8, lambda x: xc.smacof(x, max_iter=2)),
    "smacof, weights": (1500, 8, weighted_smacof),
    "silhouette": (5000, 2048, lambda x: xc.silhouette(x, labels(x))),
    "gap_statistic": (100_000, 32, lambda x: xc.gap_statistic(x, 2, n_refs=2)),
    "cluster": (100_000, 128, lambda x: xc.cluster(x, 3, method="kmeans", scale=True)),
    "cophenetic": (10_000, 2, lambda x: xc.linkage(x).cophenetic()),
}

COLD = """
import resource, sys, numpy as np, xpcluster as xc
x = np.random.default_rng(0).random((4000, 8))
used = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(sys.argv[2]))
resource.setrlimit(getattr(resource, sys.argv[1]), (used * 1024 + int(sys.argv[3]) * 10**6, -1))
try:
    xc.mds(x, metric="manhattan")
except MemoryError as error:
    print("refused" if "is free" in str(error) else "FAILED")
else:
    print("done")
"""


def status(field):
    return int(limits._fields(limits._PROC / "self/status")[field]) * 1024


def in_fork(work):
    """What `work` returns, as text."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            ctypes.CDLL(None).malloc_trim(0)
            os.write(writer, str(work()).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    return text if os.waitpid(child, 0)[1] == 0 else "KILLED"


def stated_and_peak(call, x):
    """The most that any check asked for, on top of what the job held by then; and the most that it held."""
    (limits._PROC / "self/clear_refs").write_text("5")
    before, stated = status("RssAnon"), [0]
    Control.require = lambda _, n_bytes, *words: stated.append(n_bytes + status("RssAnon") - before)
    call(x)
    return f"{max(stated):.0f} {status('VmHWM') - (status('VmRSS') - status('RssAnon')) - before}"


def under_limit(call, x, kind, free):
    resource.setrlimit(getattr(resource, kind), (2**33, resource.RLIM_INFINITY))
    limit = 2**33 - limits.free_host_memory() + int(free)
    resource.setrlimit(getattr(resource, kind), (limit, resource.RLIM_INFINITY))
    budget._default_budgets.cache_clear()
    start = time.process_time()
    try:
        call(x)
    except MemoryError as error:
        return (
            "FAILED"
            if "is free" not in str(error)
            else "LATE"
            if time.process_time() > start + 1
            else "refused"
        )
    return "done"


def main(wanted):
    warnings.simplefilter("ignore")
    print(f"{'MB':34}{'stated':>7}{'peak':>6}  AS, above  DATA, above  AS, below")
    for number, (name, (n_rows, n_columns, call)) in enumerate(JOBS.items()):
        if wanted and not any(part in name for part in wanted):
            continue
        dtype = os.environ.get("DTYPE") or ["float64", "float32"][number % 2]
        x = np.random.default_rng(0).random((n_rows, n_columns), dtype)
        x[:, :2] *= 30
        call(x[:1200])
        stated, peak = map(int, in_fork(functools.partial(stated_and_peak, call, x)).split())
        limits = [("RLIMIT_AS", 1.02), ("RLIMIT_DATA", 1.02), ("RLIMIT_AS", 0.7)]
        ends = [
            in_fork(functools.partial(under_limit, call, x, kind, share * stated)) for kind, share in limits
        ]
        print(
            f"{name:26}{dtype:8}{stated / 1e6:7.0f}{peak / 1e6:6.0f}",
            *(f"{end:>11}" for end in ends),
            flush=True,
        )
    for kind, (usage, _) in limits._PROCESS_LIMITS.items() if not wanted or "cold" in wanted else ():
        for free in range(50, 950, 130):
            run = subprocess.run(
                [sys.executable, "-c", COLD, kind, usage, str(free)], capture_output=True, text=True
            )
            print(
                f"cold, {kind}, {free} MB free:",
                run.stdout.strip() or f"FAILED {run.stderr[-100:]}",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
