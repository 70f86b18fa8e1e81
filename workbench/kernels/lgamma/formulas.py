"""lgamma of float32 or float64 without a table: one formula for each of four ranges."""

import triton
import triton.language as tl

from workbench.kernels import logarithms
from workbench.kernels.arithmetic import (
    INFINITY,
    fma,
    like,
    negated,
    polynomial,
    rounded_to_odd,
    smallest_normal,
)
from workbench.kernels.bases import E
from workbench.kernels.coefficients import LGAMMA_QUOTIENT, STIRLING
from workbench.kernels.lgamma import negative
from workbench.kernels.primitives import anywhere, full_reciprocal, signed

# (ln(2 pi) - 1) / 2, written out because that formula in float64 is a bit off.
STIRLING_CONSTANT = tl.constexpr(0.41893853320467274178)


@triton.jit
def leading_bits(x: tl.tensor) -> tl.tensor:
    return (x.to(signed(x.dtype), bitcast=True) >> (x.dtype.primitive_bitwidth - 32)).to(tl.int32)


@triton.jit
def _under(x: tl.tensor, SHORT: tl.constexpr) -> tl.tensor:
    """x < SHORT for positive x, without taking a turn of the float64 unit."""
    return leading_bits(x) < leading_bits(like(SHORT, x))


@triton.jit
def _below_three(x: tl.tensor, count: tl.tensor, rest: tl.tensor) -> tl.tensor:
    """lgamma(1 + d) = d (d - 1) g(d), exact at both roots; and below 1/2, lgamma(x) = lgamma(1 + x) - ln x.

    g is singular along d < -1. The variable (d - 1/2) / (d + 9/4) moves that far off, and halves the degree.
    """
    small = _under(x, 0.5)
    d = tl.where(small, x, x - 1)
    u = (d - 0.5) * full_reciprocal(d + 2.25)
    roots = fma(d, d, negated(d))
    result = fma(roots, polynomial(u, LGAMMA_QUOTIENT), tl.where(small, negated(rest), 0.0))
    return fma(tl.where(small, count, 0.0), -logarithms.per_k(E, x.dtype), fma(roots, 0.5, result))


@triton.jit
def _stirling(x: tl.tensor, count: tl.tensor, rest: tl.tensor) -> tl.tensor:
    """(x - 1/2) (ln x - 1) and a series in 1 / x. The large part of ln x - 1 is exact."""
    inverse = full_reciprocal(x)
    series = fma(inverse, polynomial(inverse * inverse, STIRLING), STIRLING_CONSTANT)
    return fma(x - 0.5, fma(count, logarithms.per_k(E, x.dtype), -1.0), fma(x - 0.5, rest, series))


@triton.jit
def positive(x: tl.tensor) -> tl.tensor:
    """For normal, finite x. In float32 all of it hides behind the memory; float64 skips what it can."""
    EVERYTHING: tl.constexpr = x.dtype == tl.float32
    count, rest, result, low = tl.zeros_like(x), tl.zeros_like(x), x, _under(x, 3.0)
    if EVERYTHING or anywhere(_under(x, 0.5) | ~low):
        k, m = logarithms.split(x, False)
        count, rest = logarithms.from_parts(k, m - 1, E)
    if EVERYTHING or anywhere(~low):
        result = _stirling(x, count, rest)
    if EVERYTHING or anywhere(low):
        result = tl.where(low, _below_three(x, count, rest), result)
    return result


@triton.jit
def reflected(near: tl.tensor, x: tl.tensor, of_size: tl.tensor) -> tl.tensor:
    """lgamma(x) from lgamma(|x|), except where `near`, which covers zeros and `negative.cancels`."""
    # An infinity counts as a pole.
    reflect = ~near & ((x < 0) | (x == INFINITY))
    if anywhere(reflect):
        of_size = tl.where(reflect, negative.by_reflection(tl.abs(x), of_size), of_size)
    return of_size


@triton.jit
def log_gamma(x: tl.tensor) -> tl.tensor:
    near = negative.cancels(x) | (tl.abs(x) < like(smallest_normal(x.dtype), x))
    result = x
    if anywhere(~near):
        result = reflected(near, x, positive(tl.abs(x)))
    if anywhere(near):
        result = tl.where(near, negative.by_product(tl.where(near, tl.abs(x), 0.0)), result)
    return result


@triton.jit
def of_any_float(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """For x widened from `dtype`, a value that rounds to it correctly if it has 16 bits."""
    if dtype.primitive_bitwidth == 16:
        # float32 would misround a few inputs, and which ones depends on the chip's reciprocal.
        result = rounded_to_odd(log_gamma(x.to(tl.float64)))
    else:
        result = log_gamma(x)
    return result
