"""Parts that are the chunks of a Dask array. Each pass is one small graph, and Dask schedules it."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from xpcluster._data.parts.plan import Combine, Part, Parts, Plan, RowFormat, Source, compiled
from xpcluster._runtime.dispatch import backend_for, to_host
from xpcluster._system.budget import memory_budget
from xpcluster._system.typing import Array

_FAN_IN = 8

# On a worker: what a pass left beside a chunk, for as long as that chunk lives there. Results never
# depend on it, so a lost worker costs only time, and no pass depends on the tasks of an earlier one.
_caches: dict[tuple[int, int], dict[str, Any]] = {}


class _Task:
    """A plan to run on chunks. Dask would look inside a tuple for tasks of its own."""

    def __init__(self, plan: Plan, budget: int, to_host: bool) -> None:
        self.plan, self.budget, self.to_host = plan, budget, to_host

    def run(self, start: int, *blocks: Array) -> Any:
        data = max(blocks, key=lambda block: block.ndim)
        with memory_budget(self.budget):
            backend = backend_for(data).for_work(np.inf if data.size > 2**13 else 0)
        if (key := (id(data), start)) not in _caches:
            weakref.finalize(data, _caches.pop, key, None)
        part = Part(
            backend, start, list(map(backend.asarray, blocks)), _caches.setdefault(key, {}), data.nbytes / 2
        )
        return self.plan.run_to_host(part) if self.to_host else self.plan.run(part)


def _combined(combine: Combine, *results: Any) -> Any:
    return functools.reduce(combine, results)


def _reduced(combine: Combine, results: list[Any]) -> Any:
    while len(results) > 1:
        groups = (results[first : first + _FAN_IN] for first in range(0, len(results), _FAN_IN))
        results = [dask.delayed(_combined)(combine, *group) for group in groups]
    return results[0]


def with_known_rows(array: da.Array) -> da.Array:
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


class Chunks(Source):
    """The non-empty row chunks of a Dask array."""

    lazy = True

    def __init__(self, x: da.Array, budget: int) -> None:
        self.sizes, self.budget, self.meta = tuple(size for size in x.chunks[0] if size), budget, x._meta
        self.bounds = [0, *itertools.accumulate(self.sizes)]
        self.comfortable_bytes = min(budget // 2, 8 * max(self.sizes) * x.shape[1])
        self._blocks: dict[str, list[Any]] = {}

    def blocks_of(self, data: Any) -> list[Any]:
        if not isinstance(data, da.Array):
            return [data[start:stop] for start, stop in itertools.pairwise(self.bounds)]
        if data.name not in self._blocks:
            own = tuple(size for size in data.chunks[0] if size)
            whole = data.rechunk(
                (data.chunks[0] if own == self.sizes else self.sizes, *[-1] * (data.ndim - 1))
            )
            # An optimized graph lets go of persisted chunks, which a lazy result may still need.
            blocks = zip(whole.to_delayed(optimize_graph=False).ravel(), whole.chunks[0], strict=True)
            self._blocks[data.name] = [block for block, size in blocks if size]
        return self._blocks[data.name]

    def results(self, plan: Plan, inputs: list[Any], to_host: bool = False) -> list[Any]:
        task, run = dask.delayed(_Task(plan, self.budget, to_host)), dask.delayed(_Task.run)
        return [run(task, *part) for part in zip(self.bounds[:-1], *map(self.blocks_of, inputs), strict=True)]

    def reduce(self, plan: Plan, inputs: list[Any], combine: Combine) -> Any:
        return _reduced(combine, self.results(plan, inputs, to_host=True)).compute()

    def joined(self, parts: list[Any], layout: RowFormat) -> da.Array:
        meta = np.empty_like(self.meta, layout[1], shape=(0,) * (1 + len(layout[0])))
        pieces = zip(parts, self.sizes, strict=True)
        return da.concatenate([da.from_delayed(part, (size, *layout[0]), meta=meta) for part, size in pieces])

    def deliver(
        self, plan: Plan, inputs: list[Any], formats: Sequence[RowFormat], out: Any
    ) -> tuple[Array, ...]:
        results = self.results(plan, inputs)
        first, *rest = (
            self.joined([result[i] for result in results], layout) for i, layout in enumerate(formats)
        )
        return (stored(first, out), *rest)

    def _pairs(self, function: Callable[..., Array], left: Parts, right: Parts) -> list[list[Any]]:
        assert isinstance(right.source, Chunks)
        others, run = right.source.results(*compiled(right)), dask.delayed(_on_pair)
        return [
            [run(function, self.budget, own, other) for other in others]
            for own in self.results(*compiled(left))
        ]

    def pair_matrix(self, function: Callable[..., Array], left: Parts, right: Parts, out: Any) -> Array:
        blocks, widths = self._pairs(function, left, right), np.diff(right.source.bounds).tolist()
        columns = [
            self.joined([row[j] for row in blocks], ((width,), left.dtype)) for j, width in enumerate(widths)
        ]
        return stored(da.concatenate(columns, axis=1), out)

    def pair_sums(
        self, function: Callable[..., Array], finish: Callable[..., Array], parts: Parts
    ) -> da.Array:
        """For each part, ``finish(backend, part, sums)`` of the sum of `function` against every part."""
        pieces = zip(self.results(*compiled(parts)), self._pairs(function, parts, parts), strict=True)
        finished = [
            dask.delayed(_on_pair)(finish, self.budget, own, (_reduced(np.add, row),)) for own, row in pieces
        ]
        return self.joined(finished, ((), parts.dtype))

    def subset(self, inputs: list[Any], rows: np.ndarray, bounds: list[int] | None) -> tuple[Self, list[Any]]:
        sizes = max(self.sizes) if bounds is None else tuple(np.diff(bounds).tolist())
        chosen = [data[rows].rechunk((sizes, -1)) for data in inputs]
        # Without bounds it is for many passes, each of which would shuffle it again.
        chosen = list(dask.persist(*chosen)) if bounds is None else chosen
        return type(self)(chosen[0], self.budget), chosen


def stored(result: da.Array, out: Any) -> Any:
    if out is None:
        return result
    if isinstance(out, np.ndarray):  # A worker would write to its own copy.
        for i, (start, stop) in enumerate(itertools.pairwise([0, *itertools.accumulate(result.chunks[0])])):
            out[start:stop] = to_host(result.blocks[i])
    else:  # Writers must not share one of the store's chunks.
        da.store(result.rechunk(getattr(out, "shards", None) or out.chunks), out, lock=False)
    return out


def _on_pair(
    function: Callable[..., Any], budget: int, left: tuple[Array, ...], right: tuple[Array, ...]
) -> Any:
    with memory_budget(budget):
        backend = backend_for(left[0]).for_work(left[0].size * max(right[0].shape))
    with backend.scope():
        return function(backend, left, right)
