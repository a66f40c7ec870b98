"""Print the peak memory that each call allocates on the client, for each source of rows."""

import tempfile
import tracemalloc
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import zarr

import xpcluster as xc
from inputs import mixture

SHAPE, CHUNK_ROWS, BUDGET = (50_000, 256), 2_000, 2**24
N_FEW, N_SILHOUETTE = 256, 12_000


def finished(result):
    """Lazy results are computed where they are, as a user's next step would have them."""
    if isinstance(result, da.Array):
        result.sum().compute()


def peak_bytes(call, rows):
    finished(
        call(rows[:4_000] if isinstance(rows, da.Array) else rows)
    )  # Imports and compiling do not count.
    tracemalloc.start()
    finished(call(rows))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def calls(x, folder):
    means, axes = xc.kmeans(x[:5_000], 16), xc.pca(x[:5_000], 10)
    labels, file = means.predict(x), np.lib.format.open_memmap(folder / "out.npy", "w+", x.dtype, SHAPE)

    def out(rows):
        return None if isinstance(rows, da.Array) else file

    def silhouette(rows):  # Its time is quadratic.
        return xc.silhouette(rows[:N_SILHOUETTE], labels[: min(rows.shape[0], N_SILHOUETTE)])

    return {
        "scale": lambda rows: xc.scale(rows, out=out(rows)),
        "pairwise_distances": lambda rows: xc.pairwise_distances(rows, rows[:N_FEW], out=out(rows)),
        "kmeans": lambda rows: xc.kmeans(rows, 16, max_iter=3).labels,
        "predict": means.predict,
        "pca": lambda rows: xc.pca(rows, 10).scores,
        "transform": axes.transform,
        "silhouette": silhouette,
        "middle_out": lambda rows: xc.middle_out(rows, 16, init=labels[: rows.shape[0]], leaf_size=512),
    }


def main():
    x = mixture(*SHAPE)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as name,
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster),
        xc.memory_budget(BUDGET),
    ):
        folder = Path(name)
        np.save(folder / "x", x)
        store = zarr.create_array(folder / "x.zarr", data=x, chunks=(CHUNK_ROWS, SHAPE[1]))
        sources = {
            "memmap": np.load(folder / "x.npy", mmap_mode="r"),
            "Zarr": store,
            "Dask": da.from_zarr(store, chunks=(3 * CHUNK_ROWS, SHAPE[1])).persist(),
        }
        print(f"{SHAPE[0]:,} x {SHAPE[1]} float32: {x.nbytes / 1e6:.0f} MB. Budget: {BUDGET / 1e6:.0f} MB.")
        print(f"The silhouette is of {N_SILHOUETTE:,} rows. Dask's figures include its scheduler.\n")
        print("| Call |", " | ".join(sources), "|\n|", " ".join(["--- |"] * (1 + len(sources))))
        for title, call in calls(x, folder).items():
            cells = (
                "" if title == "silhouette" and kind != "Dask" else f"{peak_bytes(call, rows) / 1e6:.1f} MB"
                for kind, rows in sources.items()
            )
            print(f"| {title} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
