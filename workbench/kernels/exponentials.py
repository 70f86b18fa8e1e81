"""exp, exp2 and exp10: a polynomial, or for 16 bits on a chip that was swept, the hardware's ex2."""

import triton
import triton.language as tl
from torch import Tensor

from workbench.kernels import fixups
from workbench.kernels.arithmetic import fma, high, like, low, polynomial, power_of_two, rounder
from workbench.kernels.bases import TEN, TWO, E, named
from workbench.kernels.coefficients import EXP_TAIL
from workbench.kernels.elementwise import elementwise
from workbench.kernels.primitives import approximate_exp2, signed

EXP_FIXUPS, EXP2_FIXUPS, EXP10_FIXUPS = map(fixups.shipped, ("exp", "exp2", "exp10"))


@triton.jit
def by_polynomial(x: tl.tensor, BASE: tl.constexpr) -> tl.tensor:
    """base^x = 2^k e^t, with t = (x - k STEP) ln(base) at most ln(2) / 2 in size."""
    STEP: tl.constexpr = high(BASE.of_two, x.dtype)
    LN: tl.constexpr = high(BASE.ln, x.dtype)
    limit = like(1.25 * x.dtype.exponent_bias * STEP, x)  # beyond it, every result is 0 or infinite
    x = tl.where(x > limit, limit, tl.where(x < -limit, -limit, x))
    shifted = fma(x, BASE.log2.nearest, rounder(x.dtype))
    count = shifted - rounder(x.dtype)
    reduced = fma(count, -STEP, x)  # exact
    lost = fma(count, -low(BASE.of_two, STEP) * LN, 0.0)
    if LN != 1:
        lost = fma(reduced, low(BASE.ln, LN), lost)
    t = fma(reduced, LN, lost)
    near_one = 1 + fma(reduced, LN, fma(t * t, polynomial(t, EXP_TAIL), lost))

    # In two halves, 2^k itself never overflows, and a subnormal result is rounded by the last product.
    k = shifted.to(signed(x.dtype), bitcast=True).to(tl.int16).to(tl.int32)
    return near_one * power_of_two(k >> 1, x.dtype) * power_of_two(k - (k >> 1), x.dtype)


@triton.jit
def by_hardware(x: tl.tensor, BASE: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    return approximate_exp2(x * BASE.log2.nearest, dtype.is_bf16())


def _second_derivatives(outer: Tensor, grad: Tensor, x: Tensor, BASE: str) -> tuple[Tensor, Tensor]:
    slope = exp_backward(outer, x, BASE=BASE)
    return slope, slope * grad * named(BASE).ln.nearest


@elementwise(backward=_second_derivatives)
def exp_backward(grad: tl.tensor, x: tl.tensor, dtype: tl.constexpr, BASE: tl.constexpr = "e") -> tl.tensor:
    """Computing the power again moves no more bytes than reading it would, and spares a rounding."""
    OF: tl.constexpr = named(BASE)
    power = by_hardware(x, OF, dtype) if dtype.primitive_bitwidth == 16 else by_polynomial(x, OF)
    return grad * power * like(OF.ln.nearest, x)


@elementwise(to_float=True, backward=exp_backward, tuned=True, autocast=True)
def exp(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return fixups.evaluate(x, by_hardware, by_polynomial, E, EXP_FIXUPS, dtype)


@elementwise(to_float=True, backward=exp_backward.configure(BASE="2"), tuned=True)
def exp2(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return fixups.evaluate(x, by_hardware, by_polynomial, TWO, EXP2_FIXUPS, dtype)


# torch has no exp10, and its autocast widens the pow that stands for it.
@elementwise(to_float=True, backward=exp_backward.configure(BASE="10"), tuned=True, autocast=True)
def exp10(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return fixups.evaluate(x, by_hardware, by_polynomial, TEN, EXP10_FIXUPS, dtype)
