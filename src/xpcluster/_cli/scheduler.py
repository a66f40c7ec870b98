"""Work on the Dask cluster of --scheduler."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .stored import StoredRows

_PATIENCE_SECONDS = 30


@contextmanager
def connected_to(address: str) -> Iterator[None]:
    try:
        import distributed
    except ImportError:
        raise ImportError(
            '--scheduler needs Dask. In a clone of xpcluster, run: pip install ".[dask]"'
        ) from None
    try:
        client = distributed.Client(address)
    except (OSError, ValueError) as error:
        raise ValueError(f"--scheduler: no Dask scheduler answers at {address} ({error}).") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        except TimeoutError:
            raise ValueError(f"--scheduler: {address} has no workers. Run: dask worker {address}") from None
        try:
            yield
        except distributed.KilledWorker:
            raise RuntimeError(
                "Workers keep dying on one task. If they run out of memory, lower --memory."
            ) from None


def on_workers(rows: StoredRows) -> Any:
    """A Dask array whose chunks the workers read from the file."""
    import dask.array as da
    import distributed

    (n_rows, n_columns), n_threads = rows.shape, sum(distributed.get_client().nthreads().values())
    chunks = (min(rows.most_rows, math.ceil(n_rows / max(n_threads, 1))), n_columns)
    meta = np.empty((0, 0), rows.dtype)
    return da.from_array(rows, chunks, name=False, getitem=_read, meta=meta, inline_array=True)


def _read(rows: StoredRows, key: tuple[slice, slice]) -> np.ndarray:
    if not rows.path.exists():
        raise ValueError(f"A worker cannot see {rows.path}. Every worker needs the file at this path.")
    return np.require(rows[key[0]], requirements="O")
