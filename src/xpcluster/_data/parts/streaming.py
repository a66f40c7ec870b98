"""Parts read from a memory-mapped file, a Zarr array or host memory, while the one before is worked on."""

import functools
import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np

from xpcluster._data.parts.plan import Combine, Part, Parts, Plan, RowFormat, Source, compiled
from xpcluster._primitives import Backend
from xpcluster._primitives.control import blocks
from xpcluster._system.typing import Array

_LARGEST_PART = 2**27
# Scattered rows of a chunked store cost a pass over all of it. After this many, a flat copy is cheaper.
_MOST_SWEEPS = 3


class Selection(NamedTuple):
    data: Any
    rows: np.ndarray


class LocatedError(ValueError):
    """A fault in the data, whose message already says where it is."""


def part_rows(budget: int, n_columns: int, chunk_rows: int = 1, value_bytes: int = 8) -> int:
    """Two parts are in memory at once, and working on one may copy it twice."""
    size = max(min(budget // 8, _LARGEST_PART) // (value_bytes * n_columns), 1)
    return size // chunk_rows * chunk_rows or size


def read(data: Any, start: int, stop: int) -> np.ndarray:
    rows: Any = slice(start, stop)
    if isinstance(data, Selection):
        data, rows = data.data, data.rows[rows]
        start, stop = rows.min(), rows.max() + 1
    check_whole(data)
    try:
        if isinstance(rows, slice) or not hasattr(data, "chunks"):
            return np.asarray(getattr(data, "oindex", data)[rows])
        # Asked for all at once, a store would decode many chunks at once.
        values, chunk_of = np.empty((len(rows), *data.shape[1:]), data.dtype), rows // data.chunks[0]
        for chunk in np.unique(chunk_of):
            values[chunk_of == chunk] = getattr(data, "oindex", data)[rows[chunk_of == chunk]]
        return values
    except LocatedError:
        raise
    except (RuntimeError, ValueError, OSError, EOFError) as error:
        raise LocatedError(
            f"Rows {start:,} to {stop - 1:,} could not be read (counting from 0); "
            f"the store is damaged there ({error})."
        ) from error


def mapping_of(data: Any) -> np.memmap | None:
    """The whole mapped file that `data` is a view of, if any."""
    found = None
    while isinstance(data, np.ndarray):
        found, data = data if isinstance(data, np.memmap) and data.filename else found, data.base
    return found


def check_whole(data: Any) -> None:
    """Reading a mapping past the end of its file would kill the process."""
    mapping: Any = mapping_of(data)
    if mapping is not None and (size := mapping.base.size() - mapping.offset) < mapping.nbytes:
        row = max(size, 0) * mapping.shape[0] // mapping.nbytes
        raise ValueError(
            f"{mapping.filename} is truncated: it ends in row {row:,} of {len(mapping):,}. Copy it again."
        )


class Stream(Source):
    """Plans run on the `worker` backend, a part at a time, within `budget` bytes."""

    def __init__(
        self,
        worker: Backend,
        budget: int,
        shape: tuple[int, ...],
        chunk_rows: int = 1,
        bounds: list[int] | None = None,
        view_itemsize: int | None = None,
    ) -> None:
        """`view_itemsize` is given if parts are views, which take no time or memory to read."""
        self.worker, self.budget, self.n_columns = worker, budget, shape[1]
        self.comfortable_bytes = budget // 8
        self.views, self._sweeps, self._flat = view_itemsize is not None, 0, dict[int, np.ndarray]()
        size = part_rows(budget, shape[1], chunk_rows, 8 if view_itemsize is None else view_itemsize // 2)
        self.bounds = bounds or [*range(0, shape[0], size), shape[0]]
        self.caches: list[dict[str, Any]] = [{} for _ in self.bounds[1:]]

    def _loaded(self, inputs: list[Any]) -> Iterator[list[Array]]:
        def load(span: tuple[int, int]) -> list[Array]:
            return [self.worker.upload(read(data, *span)) for data in inputs]

        spans = itertools.pairwise(self.bounds)
        if self.views:
            yield from map(load, spans)
            return
        with ThreadPoolExecutor(1) as reader:

            def begin(span: tuple[int, int]) -> Callable[[], list[Array]]:
                try:
                    return reader.submit(load, span).result
                except RuntimeError:  # No thread can start, or the main thread has ended.
                    return functools.partial(load, span)

            loading = begin(next(spans))
            for span in spans:
                loaded, loading = loading(), begin(span)
                yield loaded
            yield loading()

    def results(self, run: Callable[[Part], Any], inputs: list[Any]) -> Iterator[Any]:
        spans, spare = itertools.pairwise(self.bounds), self.budget / 2 / self.bounds[-1]
        for (start, stop), loaded, cache in zip(spans, self._loaded(inputs), self.caches, strict=True):
            yield run(Part(self.worker, start, loaded, cache, spare * (stop - start)))

    def reduce(self, plan: Plan, inputs: list[Any], combine: Combine) -> Any:
        return functools.reduce(combine, self.results(plan.run_to_host, inputs))

    def deliver(
        self, plan: Plan, inputs: list[Any], formats: Sequence[RowFormat], out: Any
    ) -> tuple[Array, ...]:
        n_rows, held = self.bounds[-1], formats[out is not None :]
        n_bytes = sum(n_rows * math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in held)
        way_out = "Where the call takes out=, pass a memory-mapped file or a Zarr array."
        Backend(np, "cpu", self.budget).require(n_bytes, f"The result for {n_rows:,} rows", way_out)
        wholes = [out] * (out is not None) + [np.empty((n_rows, *shape), dtype) for shape, dtype in held]
        for (start, stop), parts in zip(
            itertools.pairwise(self.bounds), self.results(plan.run_to_host, inputs), strict=True
        ):
            for whole, part in zip(wholes, parts, strict=True):
                self._write(whole, start, stop, part)
        return tuple(wholes)

    def _write(self, whole: Any, start: int, stop: int, part: np.ndarray) -> None:
        def copy(rows: slice) -> None:
            whole[start + rows.start : start + rows.stop] = part[rows]

        # Fresh pages are slow to touch, so threads share them. Zarr's chunks cannot be shared.
        n_shares = 4 if isinstance(whole, np.ndarray) and part.nbytes > 2**20 else 1
        self.worker.run_all(copy, blocks(stop - start, -(-(stop - start) // n_shares)))

    def pair_matrix(self, function: Callable[..., Array], left: Parts, right: Parts, out: Any) -> Array:
        worker, columns = self.worker, right.source
        assert isinstance(columns, Stream)
        (own_plan, own_inputs), (plan, inputs) = compiled(left), compiled(right)
        out = np.empty((left.shape[0], right.shape[0]), left.dtype) if out is None else out
        columns.worker = worker
        for top, own in zip(self.bounds, self.results(own_plan.run, own_inputs), strict=False):
            for start, other in zip(columns.bounds, columns.results(plan.run, inputs), strict=False):
                width = other[0].shape[0]
                for rows in blocks(own[0].shape[0], part_rows(self.budget, width)):
                    with worker.scope():
                        block = function(worker, tuple(part[rows, ...] for part in own), other)
                    out[top + rows.start : top + rows.stop, start : start + width] = worker.to_host(block)
        return out

    def _flattened(self, data: Any) -> Any:
        """A chunked store as a mapped temporary file, which is gone when this source is."""
        if isinstance(data, np.ndarray | Selection) or getattr(data, "is_mapped", False):
            return data
        if id(data) not in self._flat:
            with tempfile.TemporaryFile() as file:
                for span in itertools.pairwise(self.bounds):
                    file.write(np.ascontiguousarray(read(data, *span)).data)
                file.flush()
                self._flat[id(data)] = np.memmap(file, data.dtype, "r", shape=data.shape)
        return self._flat[id(data)]

    def subset(self, inputs: list[Any], rows: np.ndarray, bounds: list[int] | None) -> tuple[Self, list[Any]]:
        self._sweeps += 1 if bounds is None else len(bounds) - 1
        inputs = list(map(self._flattened, inputs)) if self._sweeps > _MOST_SWEEPS else inputs
        chosen = [
            Selection(data.data, data.rows[rows]) if isinstance(data, Selection) else Selection(data, rows)
            for data in inputs
        ]
        return type(self)(self.worker, self.budget, (len(rows), self.n_columns), bounds=bounds), chosen
