"""C's remquo: the exact remainder to the nearest multiple, and the low bits of that multiple."""

from typing import Any

import torch
import triton
import triton.language as tl

from workbench.kernels.arithmetic import INFINITY, fma, like, negated, power_of_two, rounder, smallest_normal
from workbench.kernels.division import precise
from workbench.kernels.elementwise import elementwise
from workbench.kernels.primitives import anywhere, full_reciprocal, sign_bit, signed


@triton.jit
def _normalised(x: tl.tensor) -> tl.tuple:
    """m in [1, 2), an int32 e, and whether x is subnormal. m 2^e is x, or else x scaled up to normal."""
    WIDTH: tl.constexpr = x.dtype.fp_mantissa_width
    tiny = x < like(smallest_normal(x.dtype), x)
    bits = tl.where(tiny, x * 2.0**WIDTH, x).to(signed(x.dtype), bitcast=True)
    exponent = (bits >> WIDTH) - x.dtype.exponent_bias
    return (bits - (exponent << WIDTH)).to(x.dtype, bitcast=True), exponent.to(tl.int32), tiny


@triton.jit
def _next_digits(
    rest: tl.tensor, count: tl.tensor, gap: tl.tensor, divisor: tl.tensor, inverse: tl.tensor
) -> tl.tuple:
    """One step of long division.

    Three bits short of the precision, the estimate is within 3/4 of the quotient. So the new rest is under
    the divisor in size, and being a multiple of its last place, it is exact.
    """
    shift = tl.minimum(gap, rest.dtype.fp_mantissa_width - 3)
    rest *= power_of_two(shift, rest.dtype)
    shifted = fma(rest, inverse, rounder(rest.dtype))
    digits = shifted.to(count.dtype, bitcast=True) - like(rounder(rest.dtype), rest).to(
        count.dtype, bitcast=True
    )
    return (
        fma(rounder(rest.dtype) - shifted, divisor, rest),
        (count << shift.to(count.dtype)) + digits,
        gap - shift,
    )


@triton.jit
def modulus(a: tl.tensor, b: tl.tensor) -> tl.tuple:
    """For a and b without signs: a - n b in [0, b), and n's low 32 bits. It is NaN where C's fmod is."""
    WIDTH: tl.constexpr = a.dtype.fp_mantissa_width
    rest, high, tiny_a = _normalised(a)
    divisor, low, tiny_b = _normalised(b)
    defined = (a < INFINITY) & (b > 0)
    divides = defined & (a >= b)
    gap = tl.where(divides, high - low - tl.where(tiny_a, WIDTH, 0) + tl.where(tiny_b, WIDTH, 0), 0)
    inverse = full_reciprocal(divisor)
    if a.dtype == tl.float32:
        inverse = fma(fma(negated(divisor), inverse, 1.0), inverse, inverse)
    rest, count, gap = _next_digits(rest, tl.zeros(a.shape, signed(a.dtype)), gap, divisor, inverse)
    while anywhere(gap > 0):
        rest, count, gap = _next_digits(rest, count, gap, divisor, inverse)
    rest, count = tl.where(rest < 0, rest + divisor, rest), count.to(tl.int32) - (rest < 0)
    rest *= power_of_two(low, a.dtype)
    rest = tl.where(tiny_b, rest * 2.0**-WIDTH, rest)
    return tl.where(divides, rest, tl.where(defined, a, INFINITY * 0)), tl.where(divides, count, 0)


def _second_derivatives(outer: Any, grad: torch.Tensor, x: Any, y: Any) -> tuple[torch.Tensor, None, None]:
    return outer[0] + remquo_backward(outer[1], x, y)[1], None, None


@elementwise(outputs=2, backward=_second_derivatives)
def remquo_backward(grad: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """The slope in y is the whole multiple, of which the second output has only the low bits."""
    WHOLE: tl.constexpr = 2.0**x.dtype.fp_mantissa_width
    size, divisor = tl.abs(x), tl.abs(y)
    multiple = precise(size, divisor)
    multiple = tl.where(multiple < WHOLE, multiple + WHOLE - WHOLE, multiple)
    # A quotient that was rounded onto a half has gone to the even side, and the exact rest says if rightly.
    twice = 2 * fma(negated(multiple), divisor, size)
    multiple += (twice > divisor).to(x.dtype) - (twice < negated(divisor)).to(x.dtype)
    multiple = tl.where((divisor == 0) | (size == INFINITY), INFINITY * 0, multiple)
    return grad, grad * tl.where((x < 0) == (y < 0), negated(multiple), multiple)


@elementwise(outputs=[None, torch.int32], to_float=True, backward=remquo_backward, tuned=True)
def remquo(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    rest, count = modulus(tl.abs(x), tl.abs(y))
    short = tl.abs(y) - rest  # exact where it is the smaller
    above = (short < rest) | ((short == rest) & ((count & 1) != 0))
    rest, count = tl.where(above, negated(short), rest), (count + above) & 0x7FFFFFFF
    x_bits, y_bits = x.to(signed(x.dtype), bitcast=True), y.to(signed(x.dtype), bitcast=True)
    remainder = rest.to(x_bits.dtype, bitcast=True) ^ (x_bits & sign_bit(x.dtype))
    return remainder.to(x.dtype, bitcast=True), tl.where((x_bits ^ y_bits) < 0, -count, count)
