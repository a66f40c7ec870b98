"""Lazy arrays in parts, and the plan that computes one part of them."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from xpcluster._primitives import Backend
from xpcluster._primitives.control import Function, add_parts
from xpcluster._system.typing import Array, DType

Combine = Callable[[Any, Any], Any]
RowFormat = tuple[tuple[int, ...], DType]


class Part(NamedTuple):
    """One part, where it is being worked on."""

    backend: Backend
    start: int
    blocks: Sequence[Array]
    """Its rows of each of the plan's inputs."""
    cache: dict[str, Any]
    """May be kept for the next pass over this part, and may be lost at any time."""
    spare: float
    """The bytes that the cache may hold beyond labels."""


class _Ref(NamedTuple):
    step: int


class Plan(NamedTuple):
    """Steps in order, the last being the result. A step is a call, or the number of an input."""

    steps: list[Any]

    def run(self, part: Part) -> Any:
        backend, values = part.backend, list[Any]()

        def local(value: Any) -> Any:
            return values[value.step] if isinstance(value, _Ref) else backend.asarray(value)

        with backend.scope():
            for step in self.steps:
                if isinstance(step, int):
                    values.append(part.blocks[step])
                elif step is None:
                    values.append(part)
                else:
                    function, arguments, static = step
                    values.append(
                        function(backend, *mapped(local, arguments, (_Ref, np.ndarray, np.generic)), **static)
                    )
        return values[-1]

    def run_to_host(self, part: Part) -> Any:
        kinds = (type(part.blocks[0]),)
        return mapped(part.backend.to_host, self.run(part), kinds)


def mapped(function: Callable[[Any], Any], value: Any, kinds: tuple[type, ...]) -> Any:
    """`value` with `function` applied to everything of these `kinds` inside its tuples."""
    if isinstance(value, kinds):
        return function(value)
    if not isinstance(value, tuple):
        return value
    items = [mapped(function, item, kinds) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


class Source(ABC):
    """Where parts come from, and who runs plans on them. `bounds` are the first row of each, then n."""

    bounds: list[int]
    lazy: bool = False
    """Whether per-row results stay lazy."""
    comfortable_bytes: int
    """How much data may be treated as one array in memory."""

    @abstractmethod
    def reduce(self, plan: Plan, inputs: list[Any], combine: Combine) -> Any:
        """Combine the host results of all parts, in order."""

    @abstractmethod
    def deliver(
        self, plan: Plan, inputs: list[Any], formats: Sequence[RowFormat], out: Any
    ) -> tuple[Array, ...]:
        """The per-row results, each of its trailing shape and type. The first goes to `out`, if given."""

    @abstractmethod
    def pair_matrix(self, function: Callable[..., Array], left: "Parts", right: "Parts", out: Any) -> Array:
        """The matrix of the blocks ``function(backend, left_part, right_part)``. Each part is a tuple."""

    @abstractmethod
    def subset(self, inputs: list[Any], rows: np.ndarray, bounds: list[int] | None) -> tuple[Self, list[Any]]:
        """A source for these `rows` of the inputs, split at `bounds` or as suits it."""


@dataclass(frozen=True, eq=False)
class Parts:
    """An array that exists a part at a time: some `data` of the source, or a call on other `Parts`."""

    source: Source
    shape: tuple[int, ...]
    dtype: DType
    data: Any = None
    function: Callable[..., Any] | None = None
    arguments: tuple[Any, ...] = ()
    static: dict[str, Any] = field(default_factory=dict)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> "Parts":
        """For keys that take every row."""
        return replace(
            _apply(None, operator.getitem, self, key), shape=np.broadcast_to(0, self.shape)[key].shape
        )

    def __truediv__(self, divisor: Array) -> "Parts":
        return cast(Parts, _apply(None, operator.truediv, self, divisor))

    def context(self) -> Any:
        """As an argument, this becomes the `Part` being worked on."""
        return Parts(self.source, (), None)

    def subset(self, rows: np.ndarray, bounds: list[int] | None = None) -> "Parts":
        """Some rows of an (n, d) array that is computed row by row."""
        plan, inputs = compiled(self)
        source, chosen = self.source.subset(inputs, rows, bounds)
        leaves = tuple(Parts(source, (), None, data) for data in chosen)
        return Parts(
            source, (len(rows), self.shape[1]), self.dtype, None, _run_inside, leaves, {"plan": plan}
        )


class Storage(NamedTuple):
    """Where rows are kept, as far as that should shape an algorithm's plan."""

    at_hand: bool
    """Whether all are in memory, so that they can be indexed and another pass costs little."""
    lazy_results: bool
    """Whether results with a value for each row are computed only on request, and so take no memory."""
    comfortable_bytes: float
    """How much of the data may be gathered into one array."""


def storage_of(x: Array) -> Storage:
    if isinstance(x, Parts):
        return Storage(False, x.source.lazy, x.source.comfortable_bytes)
    return Storage(True, False, math.inf)


def _run_inside(backend: Backend, *blocks: Array, plan: Plan) -> Array:
    return plan.run(Part(backend, 0, blocks, {}, 0))


def _parts_in(arguments: tuple[Any, ...]) -> list[Parts]:
    found: list[Parts] = []
    for argument in arguments:
        if isinstance(argument, Parts):
            found.append(argument)
        elif isinstance(argument, tuple):
            found += [item for item in argument if isinstance(item, Parts)]
    return found


def compiled(result: Parts) -> tuple[Plan, list[Any]]:
    steps, inputs, numbers, pending = list[Any](), list[Any](), dict[Parts, _Ref](), [result]
    while pending:
        node = pending[-1]
        if waiting := [part for part in _parts_in(node.arguments) if part not in numbers]:
            pending += reversed(waiting)
        elif pending.pop() not in numbers:
            numbers[node] = _Ref(len(steps))
            if node.function is not None:
                steps.append(
                    (node.function, mapped(numbers.__getitem__, node.arguments, (Parts,)), node.static)
                )
            else:
                steps.append(None if node.data is None else len(inputs))
                inputs += [] if node.data is None else [node.data]
    return Plan(steps), inputs


def per_row(function: Function) -> Function:
    """Mark ``function(backend, *arguments)`` as giving each row's result from that row alone.

    On `Parts` it is put off. The result then claims the shape and type of the first such argument.
    """

    @functools.wraps(function)
    def call(backend: Backend, *arguments: Any, **static: Any) -> Any:
        if not (parts := _parts_in(arguments)):
            return function(backend, *arguments, **static)
        return Parts(parts[0].source, parts[0].shape, parts[0].dtype, None, call, arguments, static)

    return cast(Function, call)


def over_rows(combine: Combine = add_parts) -> Callable[[Function], Function]:
    """Mark ``function(backend, *arguments)`` as a summary of rows. `combine` joins two, on the host."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(backend: Backend, *arguments: Any, **static: Any) -> Any:
            if not (parts := _parts_in(arguments)):
                return function(backend, *arguments, **static)
            source = parts[0].source
            return source.reduce(*compiled(Parts(source, (), None, None, call, arguments, static)), combine)

        return cast(Function, call)

    return decorate


@per_row
def _apply(backend: Backend | None, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@per_row
def as_tuple(backend: Backend, *arrays: Array) -> Any:
    return arrays


def deliver(results: Any, formats: Sequence[RowFormat], out: Any = None) -> Any:
    """A tuple of per-row `results` as users get them: on the host or in `out`, or as lazy Dask arrays."""
    return results.source.deliver(*compiled(results), formats, out) if isinstance(results, Parts) else results


def pair_matrix(backend: Backend, block: Callable[..., Array], x: Parts, y: Parts, out: Any) -> Array:
    """The matrix of ``block(backend, (part_of_x,), (part_of_y,))``, delivered as `deliver` does."""
    return x.source.pair_matrix(block, as_tuple(backend, x), as_tuple(backend, y), out)


def aligned(x: Array, values: Array) -> Array:
    """Host or Dask `values`, one for each row, in the same parts as `x`."""
    if not isinstance(x, Parts) or isinstance(values, Parts):
        return values
    return Parts(x.source, values.shape, values.dtype, values)


def first_row(x: Array) -> Any:
    """As an argument, the number of the first row being worked on."""
    return _apply(None, operator.attrgetter("start"), x.context()) if isinstance(x, Parts) else 0


def joined(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return tuple(map(np.concatenate, zip(first, second, strict=True)))


@over_rows(joined)
def _gather(backend: Backend, x: Array) -> tuple[Array]:
    return (x,)


def take_rows(backend: Backend, x: Array, rows: Array) -> Array:
    """A few `rows` of the (n, d) `x`, in memory."""
    return _gather(backend, x.subset(rows))[0] if isinstance(x, Parts) else backend.xp.take(x, rows, axis=0)
