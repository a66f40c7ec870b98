"""Decide whether an input is worked on whole or in parts, and check where results are to go."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from xpcluster._data.arrays import as_floats, require_values
from xpcluster._data.parts.plan import Parts, compiled, per_row
from xpcluster._data.parts.streaming import Stream, check_whole, mapping_of, read
from xpcluster._primitives import Backend
from xpcluster._runtime.dispatch import asarray, backend_for, library_of
from xpcluster._system.budget import streaming_budget
from xpcluster._system.typing import Array, ArrayLike, DType

# An input is streamed unless this many copies of it fit the budget.
_COPIES = 3


def fits_budget(n_bytes: int) -> bool:
    return _COPIES * n_bytes <= streaming_budget()


@per_row
def _floats(backend: Backend, x: Array) -> Array:
    return backend.contiguous(as_floats(backend, "x", x))


def open_rows(name: str, x: ArrayLike, backend: str | None = None, *, in_parts: bool = False) -> Any:
    """`Parts` for a Dask array, for a file or store beyond the budget, or on request; else an array."""
    library, stored = library_of(x), hasattr(x, "oindex") or mapping_of(x) is not None
    worker = _worker(backend)
    if worker is not None and library != "numpy":
        raise TypeError(
            f"backend={backend!r} streams host data, but {name} is a {library} array. Leave backend out."
        )
    if isinstance(x, Parts) or not (
        stored or library == "dask" or ((in_parts or worker) and library == "numpy")
    ):
        return x
    if library == "dask":
        from xpcluster._data.parts.distributed import with_known_rows

        x = with_known_rows(x)
    elif not stored:
        x = as_floats(backend_for(x), name, x)
    dtype, budget = as_floats(backend_for([]), name, np.empty(0, x.dtype)).dtype, streaming_budget()
    if x.ndim != 2 or 0 in x.shape:  # A stand-in of the same shape gets the usual message.
        return np.broadcast_to(dtype.type(0), x.shape)
    check_whole(x)
    if library == "dask":
        from xpcluster._data.parts.distributed import Chunks

        source: Any = Chunks(x, backend_for([]).budget)
    elif in_parts or worker or not fits_budget(math.prod(x.shape) * dtype.itemsize):
        views = worker is None and isinstance(x, np.ndarray) and x.dtype == dtype and x.flags.c_contiguous
        worker = worker or backend_for([]).for_work(math.prod(x.shape) * 8)
        chunk_rows = getattr(x, "chunks", (1,))[0]
        source = Stream(worker, budget, x.shape, chunk_rows, view_itemsize=dtype.itemsize if views else None)
    else:
        return read(x, 0, x.shape[0])
    return replace(_floats(source, Parts(source, x.shape, x.dtype, x)), dtype=dtype)


def in_like_parts(x: Any, y: Any) -> tuple[Any, Any]:
    """Two opened inputs, both in parts of one kind if either is in parts."""
    lazy = [isinstance(rows, Parts) and rows.source.lazy for rows in (x, y)]
    if y is not None and lazy[0] != lazy[1]:
        name, other = ("y", "x") if lazy[0] else ("x", "y")
        raise TypeError(f"{other} is a Dask array, but {name} is not. Pass dask.array.from_array({name}).")
    if y is not None and isinstance(x, Parts) != isinstance(y, Parts):
        return open_rows("x", x, in_parts=True), open_rows("y", y, in_parts=True)
    return x, y


def _worker(backend: str | None) -> Backend | None:
    """The backend to stream host data through; None for the host's own."""
    if backend == "jax":
        raise ValueError("backend='jax' cannot stream. Move the data with xpcluster.asarray(x, 'jax').")
    probe = None if backend is None else asarray(np.zeros(1, np.float32), backend)
    return None if library_of(probe) == "numpy" else backend_for(probe)


def require_rows(backend: Backend, job: str, x: Array, copies: float, row_size: float = 0) -> None:
    """Refuse a job unless these `copies` of the rows fit, and `row_size` more numbers for each row."""
    if isinstance(x, Parts):
        return
    reordered = isinstance(x, np.ndarray) and not x.flags.c_contiguous
    require_values(backend, job, x.shape[0], math.prod(x.shape), x.dtype, copies + reordered, row_size)


def check_out(out: Any, shape: tuple[int, ...], dtype: DType, *inputs: Any) -> None:
    """Refuse a bad `out` before anything is written to it."""
    if out is None:
        return
    if not isinstance(out, np.ndarray) and not hasattr(out, "oindex"):
        raise TypeError(
            f"out must be a NumPy array, a memory-mapped file or a Zarr array; got a {type(out).__name__}."
        )
    if not all(isinstance(x, Parts) for x in inputs[:1]):
        raise TypeError("out= is for host and Dask input. For an array on a device, leave it out.")
    if tuple(out.shape) != shape or out.dtype != dtype:
        raise ValueError(f"out must have shape {shape} and dtype {dtype}; got {out.shape} and {out.dtype}.")
    if getattr(out, "read_only", False) or (isinstance(out, np.ndarray) and not out.flags.writeable):
        raise ValueError("out is read-only. Open it for writing.")
    if any(
        _same_storage(out, data) for x in inputs for data in (compiled(x)[1] if isinstance(x, Parts) else [x])
    ):
        raise ValueError(
            "out shares its storage with the input, which is never modified. Pass another array."
        )
    check_whole(out)


def _same_storage(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        files = mapping_of(a), mapping_of(b)
        return np.may_share_memory(a, b) or (
            files[0] is not None and files[1] is not None and files[0].filename == files[1].filename
        )
    return hasattr(a, "store_path") and hasattr(b, "store_path") and str(a.store_path) == str(b.store_path)
