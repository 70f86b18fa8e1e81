"""float32 and float64 arithmetic with constants at the operand's own precision.

Triton takes a Python float that is passed to a function for a float32, and compiles -x as 0 - x.
"""

import math
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl

from workbench.kernels.primitives import signed

Operand = Any  # a tensor or a constant. It is quoted, since Triton evaluates annotations.
INFINITY = tl.constexpr(math.inf)


@dataclass(frozen=True)
class ByPrecision:
    single: Any
    double: Any


@triton.constexpr_function
def chosen(options: ByPrecision, dtype: tl.dtype) -> Any:
    return options.double if dtype.is_fp64() else options.single


@dataclass(frozen=True)
class Precise:
    """A constant of more than float64's precision: the sum of these two."""

    nearest: float
    rest: float


@triton.constexpr_function
def high(value: Precise, dtype: tl.dtype, spare_bits: int = 0) -> float:
    """Its leading bits, such that a product with an integer of `spare_bits` is exact."""
    scaled = value.nearest * (2.0 ** (52 - dtype.fp_mantissa_width + spare_bits) + 1)
    return value.nearest if dtype.is_fp64() and not spare_bits else scaled - (scaled - value.nearest)


@triton.constexpr_function
def low(value: Precise, high_part: float) -> float:
    return value.nearest - high_part + value.rest


@triton.constexpr_function
def rounder(real: tl.dtype) -> float:
    """Adding this rounds a float of up to a third its size to an integer, kept in the low bits."""
    return 1.5 * 2.0**real.fp_mantissa_width


@triton.constexpr_function
def smallest_normal(real: tl.dtype) -> float:
    return float(2.0 ** (1 - real.exponent_bias))


@triton.jit
def like(value: "Operand", x: tl.tensor) -> tl.tensor:
    """A constant or a tensor, in x's dtype and shape."""
    if isinstance(value, tl.tensor):
        result = value
    else:
        result = tl.full(x.shape, value, x.dtype)
    return result


@triton.jit
def fma(a: tl.tensor, b: "Operand", c: "Operand") -> tl.tensor:
    """a * b + c, rounded once. `b` and `c` may be constants."""
    return tl.fma(a, like(b, a), like(c, a))


@triton.jit
def negated(x: tl.tensor) -> tl.tensor:
    return x * -1.0  # becomes a modifier of the next instruction's operand


@triton.constexpr_function
def _terms(coefficients: ByPrecision, dtype: tl.dtype) -> int:
    return len(chosen(coefficients, dtype))


@triton.constexpr_function
def _term(coefficients: ByPrecision, dtype: tl.dtype, index: int) -> float:
    return float(chosen(coefficients, dtype)[index])


@triton.jit
def polynomial(x: tl.tensor, COEFFICIENTS: tl.constexpr) -> tl.tensor:
    """Horner's rule. The coefficients go from the highest power down."""
    result = like(_term(COEFFICIENTS, x.dtype, 0), x)
    for i in tl.static_range(1, _terms(COEFFICIENTS, x.dtype)):
        result = fma(result, x, _term(COEFFICIENTS, x.dtype, i))
    return result


@triton.jit
def power_of_two(exponent: tl.tensor, REAL: tl.constexpr) -> tl.tensor:
    """For an int32 exponent in the range of normal numbers."""
    biased = (exponent + REAL.exponent_bias).to(signed(REAL))
    return (biased << REAL.fp_mantissa_width).to(REAL, bitcast=True)


@triton.jit
def rounded_to_odd(precise: tl.tensor) -> tl.tensor:
    """float64 as float32. An inexact value gets an odd last bit, and so cannot become a tie of 16 bits."""
    near = precise.to(tl.float32)
    toward_zero = near.to(tl.int32, bitcast=True) - (tl.abs(near) > tl.abs(precise))
    return (toward_zero | (near != precise)).to(tl.float32, bitcast=True)
