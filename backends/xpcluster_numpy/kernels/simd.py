"""Explicit SIMD for numba, which otherwise cannot keep a tile of sums in registers.

A function marked `@simd` runs once, at compile time. Its arithmetic on `Lanes` emits LLVM vector
instructions, inlined into the calling kernel. Its first argument stands in for the ``xp`` of a formula.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from xpcluster._system.typing import DType

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = llvmlite.binding.get_host_cpu_features().flatten()

REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
N_REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def lanes_of(dtype: DType) -> int:
    return int(REGISTER_BYTES // dtype.itemsize)


def _operator(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[..., "Lanes"]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        a, b = self.xp.match(other, self) if reflected else self.xp.match(self, other)
        if self.is_float:
            return Lanes(self.xp, getattr(self.xp.builder, on_floats)(a, b, flags=["contract"]))
        return Lanes(self.xp, getattr(self.xp.builder, on_integers)(a, b))

    return apply


def _comparison(symbol: str) -> Callable[..., Any]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        builder = self.xp.builder
        compare = builder.fcmp_ordered if self.is_float else builder.icmp_signed
        return Lanes(self.xp, compare(symbol, *self.xp.match(self, other)))

    return apply


class Lanes:
    """A vector or a scalar in a register. Scalars broadcast; the left operand decides the type."""

    def __init__(self, xp: "Emitter", value: Any) -> None:
        self.xp, self.value = xp, value
        self.count = value.type.count if isinstance(value.type, ir.VectorType) else 0
        self.element = value.type.element if self.count else value.type
        self.is_float = not isinstance(self.element, ir.IntType)

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("fdiv", "sdiv"), _operator("fdiv", "sdiv", reflected=True)
    __and__, __or__ = _operator("", "and_"), _operator("", "or_")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]


class Memory:
    """A C-ordered array argument."""

    def __init__(self, xp: "Emitter", kind: Any, value: Any) -> None:
        array = xp.context.make_array(kind)(xp.context, xp.builder, value)
        self.xp, self.data, self.itemsize = xp, array.data, kind.dtype.bitwidth // 8
        self.element = xp.context.get_data_type(kind.dtype)
        self.shape = [Lanes(xp, size) for size in cgutils.unpack_tuple(xp.builder, array.shape)]

    def _pointer(self, index: Any, kind: Any) -> Any:
        offset = Lanes(self.xp, _INT64(0))
        for size, place in zip(self.shape, index if isinstance(index, tuple) else (index,), strict=True):
            offset = offset * size + place
        return self.xp.builder.bitcast(self.xp.builder.gep(self.data, [offset.value]), kind.as_pointer())

    def __getitem__(self, index: Any) -> Lanes:
        return Lanes(self.xp, self.xp.builder.load(self._pointer(index, self.element)))

    def load(self, index: Any, count: int) -> Lanes:
        """`count` neighbouring elements, from `index` on."""
        pointer = self._pointer(index, ir.VectorType(self.element, count))
        return Lanes(self.xp, self.xp.builder.load(pointer, align=self.itemsize))

    def __setitem__(self, index: Any, lanes: Lanes) -> None:
        value = self.xp.convert(lanes, self.element, lanes.count)
        self.xp.builder.store(value, self._pointer(index, value.type), align=self.itemsize)

    def prefetch(self, index: Any) -> None:
        pointer = self._pointer(index, ir.IntType(8))
        self.xp.call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))


class Emitter:
    """The functions that formulas call, and loops."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def convert(self, operand: Any, element: Any, count: int) -> Any:
        """`operand`, a Python number or `Lanes`, as `count` lanes (0 for a scalar) of this `element`."""
        builder = self.builder
        if not isinstance(operand, Lanes):
            operand = Lanes(self, element(operand))
        value = operand.value
        if operand.element != element:
            target = ir.VectorType(element, operand.count) if operand.count else element
            if operand.is_float:
                value = (builder.fpext if element == ir.DoubleType() else builder.fptrunc)(value, target)
            else:
                value = (builder.sext if element.width > operand.element.width else builder.trunc)(
                    value, target
                )
        if count and not operand.count:
            single = builder.insert_element(ir.VectorType(element, 1)(ir.Undefined), value, _INT32(0))
            value = builder.shuffle_vector(single, single, ir.VectorType(_INT32, count)([0] * count))
        return value

    def match(self, *operands: Any, count: int = 0) -> list[Any]:
        known = [operand for operand in operands if isinstance(operand, Lanes)]
        count = max(count, *(operand.count for operand in known))
        return [self.convert(operand, known[0].element, count) for operand in operands]

    def full(self, count: int, value: Any, like: Memory) -> Lanes:
        return Lanes(self, self.convert(value, like.element, count))

    def iota(self, count: int) -> Lanes:
        return Lanes(self, ir.VectorType(_INT32, count)(list(range(count))))

    def call(self, name: str, returns: Any, *values: Any, flags: Sequence[str] = ()) -> Lanes:
        signature = ir.FunctionType(returns, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Lanes(self, self.builder.call(function, values, fastmath=flags))

    def _suffix(self, lanes: Lanes) -> str:
        return f"{f'v{lanes.count}' if lanes.count else ''}{lanes.element.intrinsic_name}"

    def _elementwise(self, name: str, *operands: Any) -> Lanes:
        values = self.match(*operands)
        return self.call(f"llvm.{name}.{self._suffix(Lanes(self, values[0]))}", values[0].type, *values)

    abs = functools.partialmethod(_elementwise, "fabs")
    sqrt = functools.partialmethod(_elementwise, "sqrt")
    pow = functools.partialmethod(_elementwise, "pow")

    def where(self, condition: Lanes, chosen: Any, other: Any) -> Lanes:
        return Lanes(
            self, self.builder.select(condition.value, *self.match(chosen, other, count=condition.count))
        )

    def minimum(self, a: Lanes, b: Any) -> Lanes:
        return self.where(a < b, a, b)

    def maximum(self, a: Lanes, b: Any) -> Lanes:
        return self.where(a > b, a, b)

    def min(self, lanes: Lanes) -> Lanes:
        name = f"llvm.vector.reduce.{'fmin' if lanes.is_float else 'smin'}.{self._suffix(lanes)}"
        return self.call(name, lanes.element, lanes.value, flags=["nnan"] if lanes.is_float else [])

    def sum(self, lanes: Lanes) -> Lanes:
        name = f"llvm.vector.reduce.fadd.{self._suffix(lanes)}"
        return self.call(name, lanes.element, lanes.element(-0.0), lanes.value, flags=["reassoc"])

    def bits(self, flags: Lanes) -> Lanes:
        """One bit for each lane, in an integer."""
        return Lanes(
            self, self.builder.zext(self.builder.bitcast(flags.value, ir.IntType(flags.count)), _INT64)
        )

    def any(self, flags: Lanes) -> Lanes:
        return self.bits(flags) != 0

    def list_places(
        self, length: Lanes, count: int, flags: Callable[[Lanes, int], Lanes], out: Memory
    ) -> Lanes:
        """Write to `out` the places below `length` where ``flags(start, width)`` holds, and count them."""

        def scan(width: int, start: Lanes, n_found: Lanes) -> list[Lanes]:
            def append(_: Lanes, n_found: Lanes, bits: Lanes) -> list[Lanes]:
                out[n_found] = start + Lanes(self, self.builder.cttz(bits.value, ir.IntType(1)(0)))
                return [n_found + 1, bits & (bits - 1)]

            bits = self.bits(flags(start, width))
            return self.fold(0, Lanes(self, self.builder.ctpop(bits.value)), 1, append, [n_found, bits])[:1]

        whole = length / count * count
        found = self.fold(0, whole, count, functools.partial(scan, count), [length * 0])
        return self.fold(whole, length, 1, functools.partial(scan, 1), found)[0]

    def side_by_side(self, a: Lanes, b: Lanes) -> Lanes:
        return Lanes(self, self.builder.shuffle_vector(a.value, b.value, self.iota(2 * a.count).value))

    def transpose(self, rows: list[Lanes]) -> list[Lanes]:
        """Transpose a square of registers, by interleaving its halves log2(n) times."""
        n = len(rows)
        picks = [
            ir.VectorType(_INT32, n)([half + i // 2 + i % 2 * n for i in range(n)]) for half in (0, n // 2)
        ]
        for _ in range(n.bit_length() - 1):
            pairs = zip(rows[: n // 2], rows[n // 2 :], strict=True)
            rows = [
                Lanes(self, self.builder.shuffle_vector(a.value, b.value, pick))
                for a, b in pairs
                for pick in picks
            ]
        return rows

    @contextlib.contextmanager
    def when(self, condition: Lanes) -> Iterator[None]:
        with self.builder.if_then(condition.value):
            yield

    def fold(
        self,
        start: Any,
        stop: Any,
        stride: int,
        step: Callable[..., Sequence[Lanes]],
        state: Sequence[Lanes] = (),
    ) -> list[Lanes]:
        """``for i in range(start, stop, stride): state = step(i, *state)``, at run time."""
        builder = self.builder
        slots = [cgutils.alloca_once_value(builder, lanes.value) for lanes in state]
        bounds = [self.convert(bound, _INT64, 0) for bound in (start, stop, stride)]
        with cgutils.for_range_slice(builder, *bounds) as (i, _):
            after = step(Lanes(self, i), *(Lanes(self, builder.load(slot)) for slot in slots))
            for slot, lanes in zip(slots, after, strict=True):
                builder.store(lanes.value, slot)
        return [Lanes(self, builder.load(slot)) for slot in slots]

    def sum_along(
        self, length: Lanes, count: int, terms: Callable[[Lanes, int], Lanes], like: Memory
    ) -> Lanes:
        """Add up ``terms(start, width)`` over `length` places: `count` at a time, then in narrower steps."""
        start, total = length * 0, self.full(0, 0.0, like)
        for width in sorted({count, min(count, 4), 1}, reverse=True):
            stop = length / width * width

            def add(place: Lanes, partial: Lanes, width: int = width) -> tuple[Lanes]:
                return (partial + terms(place, width),)

            with_terms = self.fold(start, stop, width, add, [self.full(width, 0.0, like)])[0]
            start, total = stop, total + self.sum(with_terms)
        return total


def simd(*returns: str) -> Callable[[Callable[..., Any]], Any]:
    """Turn ``emit(xp, *arguments)`` into a function for kernels to call.

    It `returns` a tuple of scalars, each "int", "bool" or "float": that of the first argument. Arrays
    arrive as `Memory`, numbers as `Lanes`, and None as None.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(typing_context: Any, *kinds: Any) -> Any:
            kinds = tuple(map(types.unliteral, kinds))
            named = {"int": types.int64, "bool": types.boolean, "float": getattr(kinds[0], "dtype", kinds[0])}
            result = types.Tuple([named[name] for name in returns])

            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                xp = Emitter(context, builder)
                arguments = [
                    Memory(xp, kind, value)
                    if isinstance(kind, types.Array)
                    else None
                    if kind is types.none
                    else Lanes(xp, value)
                    for kind, value in zip(kinds, cgutils.unpack_tuple(builder, packed[0]), strict=True)
                ]
                found = zip(emit(xp, *arguments) or (), result, strict=True)
                values = [xp.convert(lanes, context.get_value_type(kind), 0) for lanes, kind in found]
                return context.make_tuple(builder, result, values)

            return result(types.StarArgTuple.from_types(kinds)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate
