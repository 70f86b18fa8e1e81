"""lgamma of positive x as one short polynomial, from a table with four of them to the octave.

Each is centred on the nearest float of three significant bits. The roots 1 and 2 are such floats, so
their polynomials have no constant term, and nothing cancels.
"""

import triton
import triton.language as tl

from workbench.kernels import logarithms
from workbench.kernels.arithmetic import ByPrecision, chosen, fma
from workbench.kernels.bases import E
from workbench.kernels.lgamma.formulas import leading_bits
from workbench.kernels.primitives import signed

# Finer steps would save a term or two, but a warp's loads would meet in the banks of the cache more often.
STEPS = tl.constexpr(4)
# The table goes from 2^-REACH to 2^REACH. Beyond that, one term of a series has all of float64's digits.
REACH = tl.constexpr(60)
ROWS = tl.constexpr(2 * REACH.value * STEPS.value + 1)
TERMS = tl.constexpr(ByPrecision(single=7, double=13))


@triton.constexpr_function
def _octave(dtype: tl.dtype) -> int:
    """The exponent's lowest bit, among the leading 32."""
    return int(1 << (dtype.fp_mantissa_width + 32 - dtype.primitive_bitwidth))


@triton.constexpr_function
def table_bytes(dtype: tl.dtype) -> int:
    return int(chosen(TERMS, dtype) * ROWS * dtype.primitive_bitwidth // 8)


@triton.jit
def covers(x: tl.tensor) -> tl.tensor:
    """Whether x is in the table, by one comparison of the bits."""
    OCTAVE: tl.constexpr = _octave(x.dtype)
    return leading_bits(x).to(tl.uint32) - (x.dtype.exponent_bias - REACH) * OCTAVE < 2 * REACH * OCTAVE


@triton.jit
def _from_leading(bits: tl.tensor, REAL: tl.constexpr) -> tl.tensor:
    return (bits.to(signed(REAL)) << (REAL.primitive_bitwidth - 32)).to(REAL, bitcast=True)


@triton.jit
def lgamma(x: tl.tensor, table: tl.tensor) -> tl.tensor:
    """The variable is twice the distance from the centre, over the centre's power of two. It is exact."""
    OCTAVE: tl.constexpr = _octave(x.dtype)
    STEP: tl.constexpr = OCTAVE // STEPS
    rounded = leading_bits(x) + STEP // 2
    scale = _from_leading(~rounded & (2 * x.dtype.exponent_bias + 1) * OCTAVE, x.dtype)
    t = (x - _from_leading(rounded & -STEP, x.dtype)) * scale
    # Each term is an array of its own, so that neighbouring rows lie in different banks of the cache.
    first = table - (x.dtype.exponent_bias - REACH) * STEPS + rounded.to(tl.uint32) // STEP
    result = tl.load(first)
    for i in tl.static_range(1, chosen(TERMS, x.dtype)):
        result = fma(result, t, tl.load(first + i * ROWS))
    return result


@triton.jit
def beyond(x: tl.tensor) -> tl.tensor:
    """For normal x outside the table: -ln x below it, and x (ln x - 1) above."""
    k, m = logarithms.split(x, False)
    count, rest = logarithms.from_parts(k, m - 1, E)
    small = x < 1
    factor = tl.where(small, -1.0, x)
    whole = fma(count, logarithms.per_k(E, x.dtype), tl.where(small, 0.0, -1.0).to(x.dtype))
    return fma(factor, whole, factor * rest)
