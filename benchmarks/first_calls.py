"""Print how long each first large call takes in a fresh install, and the same call in a later process."""

import os
import subprocess
import sys
import tempfile

CALLS = [
    "xc.kmeans(x, 50)",
    "xc.linkage(x)",
    "xc.linkage(x[:, :2])",
    "xc.linkage(x, 'average')",
    "xc.pca(np.tile(x, (9, 1)))",
    "xc.kmedoids(x, 8)",
    "xc.middle_out(x, 1, leaf_size=500)",
    "xc.cluster(x, 8, method='kmeans')",
]
CODE = """import time, numpy as np, xpcluster as xc
x, start = np.random.default_rng(0).normal(size=(3000, 64)), time.perf_counter()
{}
print(f"{{time.perf_counter() - start:.1f}} s")"""

if __name__ == "__main__":
    for call in CALLS:
        with tempfile.TemporaryDirectory() as cache:
            command, environment = (
                [sys.executable, "-c", CODE.format(call)],
                os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            print(
                call,
                *(subprocess.check_output(command, env=environment, text=True).strip() for _ in range(2)),
            )
