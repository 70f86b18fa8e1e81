"""Euclid's algorithm with nearest-integer quotients, mostly in floating point.

Subtracting any integer multiple of b from a keeps the gcd, so a quotient only has to be close, and
only the subtraction has to be exact. With a quotient within 5.2% the new value is at most
0.052 |a| + |b| / 2, so two steps leave at most 0.56 of the larger value: every loop here ends.
"""

import triton
import triton.language as tl

from workbench.backend.profile import has_fast_float64
from workbench.kernels.arithmetic import rounder
from workbench.kernels.primitives import (
    bytes_to_float16,
    nearest_integer,
    reciprocal,
    rough_negative_reciprocal,
    signed,
)


@triton.constexpr_function
def unit(real: tl.dtype) -> float:
    """Integers are held as multiples of this. They stay below 1, so a quotient by zero is finite."""
    return {16: 2.0**-8, 32: 2.0**-32, 64: 2.0**-64}[real.primitive_bitwidth]


@triton.jit
def to_real(n: tl.tensor, REAL: tl.constexpr) -> tl.tensor:
    """n units, exactly. Two additions cost less than a conversion, which runs at an eighth of the rate."""
    if REAL == tl.float16:
        x = bytes_to_float16(n)
    else:
        origin = tl.full((), rounder(REAL) * unit(REAL), REAL)
        x = (origin.to(signed(REAL), bitcast=True) + n.to(signed(REAL))).to(REAL, bitcast=True) - origin
    return x


@triton.jit
def to_low_bits(x: tl.tensor) -> tl.tensor:
    """A float whose low bits are x's count of units."""
    return x + tl.full((), rounder(x.dtype) * unit(x.dtype), x.dtype)


@triton.jit
def to_integer(x: tl.tensor) -> tl.tensor:
    origin = to_low_bits(tl.zeros((), x.dtype))
    return to_low_bits(x).to(signed(x.dtype), bitcast=True) - origin.to(signed(x.dtype), bitcast=True)


@triton.jit
def steps(a: tl.tensor, b: tl.tensor, STEPS: tl.constexpr) -> tl.tuple:
    """Four instructions a step. b == 0 needs no test: a stays, and then b's quotient is zero.

    A product is an integer of at most 2.2 |a|, so the subtraction is exact even where fma is not fused.
    """
    big = tl.full((), rounder(a.dtype), a.dtype)
    for _ in tl.static_range(STEPS):
        negative_quotient = tl.fma(a, rough_negative_reciprocal(b), big) - big
        a, b = b, tl.fma(negative_quotient, b, a)
    return a, b


@triton.jit
def _leading_word(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float64:
        x = (x.to(tl.int64, bitcast=True) >> 32).to(tl.int32).to(tl.float32, bitcast=True)
    return tl.abs(x)


@triton.jit
def _largest(x: tl.tensor) -> tl.tensor:
    """The block's largest of non-negative float32, found on the bits, where a warp needs one instruction."""
    return tl.max(x.to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True)


@triton.jit
def _unfinished(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return _largest(tl.minimum(_leading_word(a), _leading_word(b))) > 0


@triton.jit
def real_gcd(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Plus or minus the gcd of two results of `to_real`."""
    if a.dtype == tl.float16:
        # No pair from -255 to 255 needs an eighth step, fused or not. The tests try them all.
        a, b = steps(a, b, 7)
    else:
        # These counts only space out the exit test. They are the best of a tuning on uniform values.
        a, b = steps(a, b, 16 if a.dtype == tl.float64 else 11)
        if a.dtype == tl.float64:  # noqa: SIM102  (the outer test is decided when compiling)
            if _unfinished(a, b):
                a, b = steps(a, b, 8)
        while _unfinished(a, b):
            a, b = steps(a, b, 2)
    return a + b


@triton.jit
def by_size(a: tl.tensor, b: tl.tensor, IN_FLOATS: tl.constexpr, IN_INTEGERS: tl.constexpr) -> tl.tensor:
    """`IN_FLOATS(x, y, b)` on the narrowest float that holds the block, or `IN_INTEGERS(a, b, gcd)`."""
    if a.dtype.primitive_bitwidth == 8:
        result = IN_FLOATS(to_real(a, tl.float16), to_real(b, tl.float16), b)
    else:
        if a.dtype == tl.int16:
            x, y = to_real(a, tl.float32), to_real(b, tl.float32)
        else:
            x, y = a.to(tl.float32), b.to(tl.float32)
        ONE: tl.constexpr = unit(tl.float32) if a.dtype == tl.int16 else 1.0
        largest = _largest(tl.maximum(tl.abs(x), tl.abs(y)))
        if largest < ONE / unit(tl.float16):
            result = IN_FLOATS(_rescaled(x, ONE, tl.float16), _rescaled(y, ONE, tl.float16), b)
        elif a.dtype == tl.int16:
            result = IN_FLOATS(x, y, b)
        elif largest < 2.0**20:  # a reciprocal within 2^-22 then gives a quotient within a quarter
            result = IN_FLOATS(_rescaled(x, ONE, tl.float32), _rescaled(y, ONE, tl.float32), b)
        else:
            result = IN_INTEGERS(a, b, _wide_gcd(a, b, largest))
    return result


@triton.jit
def _rescaled(x: tl.tensor, ONE: tl.constexpr, REAL: tl.constexpr) -> tl.tensor:
    """From multiples of ONE to units of REAL."""
    if ONE == 1:  # float16 takes two at a time, so narrow first
        result = x.to(REAL) * unit(REAL)
    else:
        result = (x * (unit(REAL) / ONE)).to(REAL)
    return result


@triton.jit
def _width(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """The block's largest value, or up to twice that, among pairs that hold no zero."""
    return _largest(tl.minimum(tl.abs(x) + tl.abs(y), tl.abs(x * y)))


@triton.jit
def _wide_gcd(a: tl.tensor, b: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Plus or minus the gcd of int32 or int64 values up to `width`. Integer steps shrink them for a float."""
    REAL: tl.constexpr = tl.float64 if a.dtype == tl.int64 and has_fast_float64() else tl.float32
    x, y = a.to(tl.float32), b.to(tl.float32)
    swap = tl.abs(x) < tl.abs(y)
    a, b, x, y = tl.where(swap, b, a), tl.where(swap, a, b), tl.where(swap, y, x), tl.where(swap, x, y)
    # `rounder` allows quotients up to 2^(m-1), and the rough reciprocal may add 5.2%.
    while width > 0.9 * 2.0 ** (REAL.fp_mantissa_width - 1):
        for step in tl.static_range(5 if a.dtype == tl.int64 else 4):
            # A huge quotient takes accurate steps, and a small b is the divisor of every second one.
            # The rough steps between them spare the special-function unit.
            inverse = reciprocal(-y) if step % 2 == 0 else rough_negative_reciprocal(y)
            # The true result fits the type, so it does not matter if the product wraps.
            a, b = b, a + nearest_integer(x * inverse, a.dtype) * b
            x, y = y, b.to(tl.float32)
        width = _width(x, y)
    gcd = a + b
    if width > 0:
        # A pair with a zero is finished, and its gcd may be too large for the float.
        finished = (x == 0) | (y == 0)
        if width < 1 / unit(tl.float16):
            x, y = tl.where(finished, 0, x), tl.where(finished, 0, y)
            rest = to_integer(real_gcd(_rescaled(x, 1.0, tl.float16), _rescaled(y, 1.0, tl.float16))).to(
                a.dtype
            )
        else:
            a, b = tl.where(finished, 0, a), tl.where(finished, 0, b)
            rest = to_integer(real_gcd(to_real(a, REAL), to_real(b, REAL))).to(a.dtype)
        gcd = tl.where(finished, gcd, rest)
    return gcd


@triton.jit
def narrow_quotient(a: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """|a / divisor| in the low bits of a float, for float16 or float32 that divide exactly."""
    if a.dtype == tl.float16:
        inverse = rough_negative_reciprocal(divisor)
        for _ in tl.static_range(2):  # Newton: 5%, 0.3%, then float16's 0.1%, which of 255 is under a half
            inverse = tl.fma(tl.fma(divisor, inverse, tl.full((), 1, tl.float16)), inverse, inverse)
    else:
        inverse = reciprocal(divisor)
    return tl.fma(tl.abs(a), tl.abs(inverse), tl.full((), rounder(a.dtype), a.dtype))


@triton.jit
def wide_quotient(a: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """a / divisor for int32 or int64 values that divide exactly, a float's worth of digits at a time."""
    REAL: tl.constexpr = tl.float64 if a.dtype == tl.int64 and has_fast_float64() else tl.float32
    inverse = reciprocal(divisor.to(REAL))
    if REAL == tl.float64:
        inverse = tl.fma(tl.fma(-divisor.to(REAL), inverse, tl.full((), 1, REAL)), inverse, inverse)
    # A round settles 21 bits in float32 and 37 in float64. What is left is again a multiple of the
    # divisor, so the round that leaves an error under a half is exact.
    quotient = tl.zeros_like(a)
    for _ in tl.static_range(2 * a.dtype.primitive_bitwidth // REAL.primitive_bitwidth):
        digits = nearest_integer(a.to(REAL) * inverse, a.dtype)
        quotient += digits
        a -= digits * divisor
    return quotient
