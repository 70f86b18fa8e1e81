"""log, log2 and log10: a polynomial, or for 16 bits on a chip that was swept, the hardware's lg2."""

import triton
import triton.language as tl
from torch import Tensor

from workbench.kernels import fixups
from workbench.kernels.arithmetic import INFINITY, fma, high, like, low, negated, polynomial, smallest_normal
from workbench.kernels.bases import TEN, TWO, Base, E, named
from workbench.kernels.coefficients import LOG_TAIL
from workbench.kernels.division import quotient
from workbench.kernels.elementwise import elementwise
from workbench.kernels.primitives import approximate_log2, full_reciprocal, signed

LOG_FIXUPS, LOG2_FIXUPS, LOG10_FIXUPS = map(fixups.shipped, ("log", "log2", "log10"))


@triton.jit
def split(x: tl.tensor, SUBNORMALS: tl.constexpr = True) -> tl.tuple:
    """An int32 k and m in [45/64, 90/64), which is about sqrt(2) either side of 1, with x = m 2^k."""
    WIDTH: tl.constexpr = x.dtype.fp_mantissa_width
    shift = tl.zeros(x.shape, tl.int32)
    if SUBNORMALS:
        tiny = x < like(smallest_normal(x.dtype), x)
        x, shift = tl.where(tiny, x * 2.0**WIDTH, x), tl.where(tiny, WIDTH, 0)
    bits = x.to(signed(x.dtype), bitcast=True)
    exponent = (bits - like(45 / 64, x).to(bits.dtype, bitcast=True)) >> WIDTH
    return exponent.to(tl.int32) - shift, (bits - (exponent << WIDTH)).to(x.dtype, bitcast=True)


@triton.jit
def tail(f: tl.tensor) -> tl.tuple:
    """Two factors whose product is ln(1 + f) - f, for 1 + f from `split`."""
    if f.dtype == tl.float64:  # ln(1 + f) = 2 atanh(s) needs a third of the terms, and 2 s = f - s f
        s = f * full_reciprocal(f + 2)
        return s, fma(s * s, polynomial(s * s, LOG_TAIL), negated(f))
    else:
        return f * f, polynomial(f, LOG_TAIL)


@triton.constexpr_function
def per_k(base: Base, dtype: tl.dtype) -> float:
    """The logarithm of 2, cut short so that its product with any exponent is exact."""
    return float(high(base.of_two, dtype, 11))


@triton.jit
def from_parts(k: tl.tensor, f: tl.tensor, BASE: tl.constexpr) -> tl.tuple:
    """The logarithm of (1 + f) 2^k, which is `count * per_k + rest`."""
    PER_K: tl.constexpr = per_k(BASE, f.dtype)
    PER_F: tl.constexpr = high(BASE.of_e, f.dtype)
    count = k.to(f.dtype)
    first, second = tail(f)
    rest = count * low(BASE.of_two, PER_K)
    if PER_F == 1:
        rest = f + fma(first, second, rest)
    else:
        rest = fma(f, PER_F, fma(first * second, PER_F, fma(f, low(BASE.of_e, PER_F), rest)))
    return count, rest


@triton.jit
def by_polynomial(x: tl.tensor, BASE: tl.constexpr) -> tl.tensor:
    k, m = split(x)
    count, rest = from_parts(k, m - 1, BASE)
    result = fma(count, per_k(BASE, x.dtype), rest)
    result = tl.where(x == INFINITY, x, result)
    return tl.where(x > 0, result, tl.where(x == 0, -INFINITY, INFINITY * 0))


@triton.jit
def by_hardware(x: tl.tensor, BASE: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    return approximate_log2(x, dtype.is_bf16()) * BASE.of_two.nearest


def _second_derivatives(outer: Tensor, grad: Tensor, x: Tensor, BASE: str) -> tuple[Tensor, Tensor]:
    slope = log_backward(outer, x, BASE=BASE)
    return slope, -slope * grad / x


@elementwise(backward=_second_derivatives)
def log_backward(grad: tl.tensor, x: tl.tensor, dtype: tl.constexpr, BASE: tl.constexpr = "e") -> tl.tensor:
    return quotient(grad, x * like(named(BASE).ln.nearest, x), dtype)


@elementwise(to_float=True, backward=log_backward, tuned=True, autocast=True)
def log(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return fixups.evaluate(x, by_hardware, by_polynomial, E, LOG_FIXUPS, dtype)


@elementwise(to_float=True, backward=log_backward.configure(BASE="2"), tuned=True, autocast=True)
def log2(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return fixups.evaluate(x, by_hardware, by_polynomial, TWO, LOG2_FIXUPS, dtype)


@elementwise(to_float=True, backward=log_backward.configure(BASE="10"), tuned=True, autocast=True)
def log10(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return fixups.evaluate(x, by_hardware, by_polynomial, TEN, LOG10_FIXUPS, dtype)
