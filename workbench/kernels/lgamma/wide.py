"""Arithmetic at about twice an input's precision.

A wide value is a tuple: one float64 for a float32 input where float64 is fast, and otherwise two of the
input's own dtype, which stand for their sum. A product that feeds a sum is written as a multiply-add
with 0, so that no compiler setting fuses the two and counts its error twice.
"""

import triton
import triton.language as tl

from workbench.backend.profile import has_fast_float64
from workbench.kernels.arithmetic import ByPrecision, Precise, chosen, fma, like, low, negated


@triton.jit
def widened(x: tl.tensor) -> tl.tensor:
    """x in the dtype that its wide values are made of."""
    if has_fast_float64():
        x = x.to(tl.float64)
    return x


@triton.jit
def square(x: tl.tensor, PAIR: tl.constexpr) -> tl.tuple:
    leading = fma(x, x, 0.0) if PAIR else x * x
    return (leading, fma(x, x, negated(leading))) if PAIR else (leading,)


@triton.jit
def less(a: tl.tuple, SHORT: tl.constexpr) -> tl.tuple:
    """a - SHORT, for a constant of few bits and at most a's size, which leaves the leading part exact."""
    return (a[0] - SHORT,) + a[1:]


@triton.jit
def times(a: tl.tuple, b: tl.tuple, PAIR: tl.constexpr) -> tl.tuple:
    if PAIR:
        leading = fma(a[0], b[0], 0.0)
        error = fma(a[0], b[0], negated(leading))
        if len(a) == 2:
            error = fma(a[1], b[0], error)
        if len(b) == 2:
            error = fma(a[0], b[1], error)
        return leading, error
    else:
        return (a[0] * b[0],)


@triton.constexpr_function
def _count(coefficients: ByPrecision, dtype: tl.dtype) -> int:
    return len(chosen(coefficients, dtype))


@triton.constexpr_function
def _term(coefficients: ByPrecision, dtype: tl.dtype, index: int) -> Precise:
    return Precise(*chosen(coefficients, dtype)[index])


@triton.constexpr_function
def _on_grid(value: Precise, dtype: tl.dtype) -> float:
    """The nearest multiple of the spacing of floats from 1 to 2."""
    return float(round(value.nearest * 2**dtype.fp_mantissa_width) / 2**dtype.fp_mantissa_width)


@triton.jit
def polynomial(
    x: tl.tensor,
    COEFFICIENTS: tl.constexpr,
    INPUT: tl.constexpr,
    PAIR: tl.constexpr,
    WIDE_STEPS: tl.constexpr,
) -> tl.tuple:
    """Horner's rule, of which a pair takes the last steps wide. Their products must be at most 1/2."""
    COUNT: tl.constexpr = _count(COEFFICIENTS, INPUT)
    PLAIN: tl.constexpr = COUNT - WIDE_STEPS * PAIR
    leading = like(_term(COEFFICIENTS, INPUT, 0).nearest, x)
    for i in tl.static_range(1, PLAIN):
        leading = fma(leading, x, _term(COEFFICIENTS, INPUT, i).nearest)
    error = tl.zeros_like(x)
    for i in tl.static_range(PLAIN, COUNT):
        # With both on one grid, the product and the coefficient add exactly.
        product = fma(leading, x, 1.5) - 1.5
        left = low(_term(COEFFICIENTS, INPUT, i), _on_grid(_term(COEFFICIENTS, INPUT, i), INPUT))
        error = fma(error, x, fma(leading, x, negated(product)) + left)
        leading = product + _on_grid(_term(COEFFICIENTS, INPUT, i), INPUT)
    return (leading, error) if PAIR else (leading,)


@triton.jit
def where(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    parts: tl.tuple = ()
    for i in tl.static_range(len(a)):
        parts += (tl.where(condition, a[i], b[i] if i < len(b) else 0.0),)
    return parts
