"""The ``xp`` of the formulas, on Triton tiles. Either operand of a pair may be a Python number."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def abs(a: tl.tensor) -> tl.tensor:
    return tl.abs(a)


@triton.jit
def where(condition: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(condition, a, b)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(a < b, a, b)  # tl.minimum would round a Python number to float32.


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(a > b, a, b)


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # Triton's own float32 quotient is approximate, and 3 / 6 must tie with 1 / 2.
    quotient = a / b
    if quotient.dtype == tl.float32:
        quotient = tl.div_rn(a, b)
    return quotient


@triton.jit
def divide_roughly(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Within 8 ulps for b > 0, in three instructions. Triton's own quotient takes twice as many."""
    root = tl.rsqrt(b)
    return a * root * root


@triton.jit
def sqrt(a: tl.tensor) -> tl.tensor:
    return tl.sqrt_rn(a) if a.dtype == tl.float32 else tl.sqrt(a)


@triton.jit
def pow(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # libdevice takes only tiles of one type and shape, which is what where() gives.
    return libdevice.pow(tl.where(True, a, b), tl.where(True, b, a))
