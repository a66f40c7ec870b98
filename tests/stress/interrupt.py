"""How long Ctrl-C takes to stop each kind of long fit, and whether the next call works.

    python tests/stress/interrupt.py [part of a name ...]

Times are CPU seconds, so a busy machine changes them little. "Deaf" is the longest stretch in which the
main thread ran no signal handler. "Stop" is the work of all threads between Ctrl-C and the exception.
"""

import os
import signal
import sys
import time
import traceback

import numpy as np
import threadpoolctl

import xpcluster as xc

WATCHED_SECONDS = 3

# Rows, columns and the call. Each takes longer than it is watched, or is about as large as 4 GB allow.
JOBS = {
    "kmeans": (300_000, 128, lambda x: xc.kmeans(x, len(x) // 50, init="random")),
    "kmeans, long rows": (40_000, 1024, lambda x: xc.kmeans(x, len(x) // 10, init="random")),
    "kmeans, seeding": (500_000, 64, lambda x: xc.kmeans(x, len(x) // 50)),
    "linkage, rounds on means": (200_000, 64, xc.linkage),
    "linkage, rounds on a tree": (2_000_000, 6, xc.linkage),
    "linkage, rounds on a matrix": (20_000, 64, lambda x: xc.linkage(x, "complete")),
    "linkage, steps": (20_000, 8, lambda x: xc.linkage(x, "centroid")),
    "linkage, spanning tree": (200_000, 64, lambda x: xc.linkage(x, "single")),
    "linkage, canberra": (50_000, 256, lambda x: xc.linkage(x, "single", metric="canberra")),
    "linkage, minkowski": (50_000, 256, lambda x: xc.linkage(x, "single", metric="minkowski", p=3)),
    "distances": (20_000, 1024, xc.pairwise_distances),
    "distances, minkowski": (20_000, 256, lambda x: xc.pdist(x, metric="minkowski", p=3)),
    "kmedoids": (50_000, 16, lambda x: xc.kmedoids(x, 50)),
    "kmedoids, build": (15_000, 32, lambda x: xc.kmedoids(x, 100, init="build")),
    "diana": (15_000, 8, xc.diana),
    "pca, tall": (500_000, 512, xc.pca),
    "pca, few components": (20_000, 5000, lambda x: xc.pca(x, 10)),
    "pca, all of many columns": (6000, 2500, xc.pca),
    "pca, svd": (40_000, 1000, lambda x: xc.pca(x, solver="svd")),
    "mds": (20_000, 64, lambda x: xc.mds(x, metric="manhattan")),
    "mds, spectrum": (4000, 8, lambda x: xc.mds(x, metric="manhattan").spectrum),
    "smacof": (12_000, 16, lambda x: xc.smacof(x, init="random")),
    "silhouette": (500_000, 256, lambda x: xc.silhouette(x, np.arange(len(x)) % 5)),
    "gap": (200_000, 32, lambda x: xc.gap_statistic(x, 20)),
    "gap, trees": (5000, 8, lambda x: xc.gap_statistic(x, method="average")),
    "middle_out": (1_000_000, 32, lambda x: xc.middle_out(x, 100)),
    "cluster": (100_000, 32, xc.cluster),
}


class Watch:
    """A timer's handler. It notes the longest wait for its turn, and in the end sends Ctrl-C."""

    def __init__(self):
        self.start = self.last = time.thread_time()
        self.started = time.process_time()
        self.deaf, self.place, self.interrupted = 0.0, "", None

    def __call__(self, number, frame):
        now = time.thread_time()
        if now - self.last > self.deaf:
            ours = [entry for entry in traceback.extract_stack(frame) if "xpcluster" in entry.filename]
            self.deaf, self.place = now - self.last, ours[-1].name if ours else ""
        self.last = now
        if self.interrupted is None and time.process_time() - self.started > WATCHED_SECONDS:
            self.interrupted = time.process_time()
            os.kill(os.getpid(), signal.SIGINT)


def main(wanted):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(f"{'':30}{'deaf':>6}{'stop':>6}  longest in")
    for name, (n_rows, n_columns, call) in JOBS.items():
        if wanted and not any(part in name for part in wanted):
            continue
        x = np.random.default_rng(0).random((n_rows, n_columns), np.float32)
        small = x[: 300 if name.startswith("gap") else 2000, : 600 if "pca" in name else None]
        before, limits = repr(call(small)), threadpoolctl.threadpool_info()
        watch, stop = Watch(), "done"
        signal.signal(signal.SIGALRM, watch)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        try:
            call(x)
        except KeyboardInterrupt:
            stop = f"{time.process_time() - watch.interrupted:.2f}"
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(f"{name:30}{watch.deaf:6.2f}{stop:>6}  {watch.place}", flush=True)
        assert threadpoolctl.threadpool_info() == limits
        assert repr(call(small)) == before


if __name__ == "__main__":
    main(sys.argv[1:])
