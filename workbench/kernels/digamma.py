"""digamma: one formula for every positive x, a reflection for negative x, and a table for 16 bits.

With d the distance from the positive root, digamma(x) = ln(1 + d / 2) + h d / x. Both terms have d's sign, so
nothing cancels, and h stays within 2% of 11/16 from 0 to infinity, so one short polynomial covers it.
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl

from workbench.kernels import logarithms
from workbench.kernels.arithmetic import (
    INFINITY,
    Precise,
    fma,
    high,
    like,
    low,
    negated,
    polynomial,
    power_of_two,
    rounded_to_odd,
    smallest_normal,
)
from workbench.kernels.bases import E
from workbench.kernels.coefficients import COTANGENT_TAIL, DIGAMMA_REST
from workbench.kernels.elementwise import Launch, elementwise
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.kernels.primitives import anywhere, from_bfloat16, full_reciprocal, prefetch, signed

TABLES_FILE = Path(__file__).with_name("digamma.npz")
ROOT = tl.constexpr(Precise(1.4616321449683622, 9.549995429965697e-17))
# The hardware's reciprocal flushes subnormals, so both sides of a quotient are scaled by about 2^LIFT.
LIFT = tl.constexpr(64)


@triton.jit
def _divisor(x: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """x scale, but never 0, whose reciprocal would turn to NaN when refined. The quotient still overflows."""
    return fma(x, scale, smallest_normal(x.dtype))


@triton.jit
def _formula(x: tl.tensor, distance: tl.tensor) -> tl.tensor:
    """For finite x from +0 up. `distance` is x less the float that is nearest to the root."""
    d = distance - like(low(ROOT, high(ROOT, x.dtype)), x)
    k, _ = logarithms.split(fma(d, 0.5, 1.0), False)
    scale = power_of_two(LIFT - k, x.dtype)
    scaled = d * scale
    # This is (1 + d / 2) / 2^k - 1, formed from d so that a small one keeps its digits.
    f = fma(scaled, 2.0 ** -(LIFT + 1), fma(scale, 2.0**-LIFT, -1.0))
    count, rest = logarithms.from_parts(k, f, E)
    numerator = fma(scaled, 11 / 16, scaled * polynomial(full_reciprocal(x + 1), DIGAMMA_REST))
    logarithm = fma(count, logarithms.per_k(E, x.dtype), rest)
    return fma(numerator, full_reciprocal(_divisor(x, scale)), logarithm)


@triton.jit
def positive(x: tl.tensor) -> tl.tensor:
    """For finite x from +0 up."""
    return _formula(x, x - like(high(ROOT, x.dtype), x))


@triton.jit
def plus_cotangent(term: tl.tensor, size: tl.tensor) -> tl.tensor:
    """term + pi cot(pi size), or NaN where size is an integer other than 0.

    With e the exact distance from the nearest integer, pi cot(pi e) = (1 - 4 e^2) (1 + e^2 tail) / e.
    """
    WHOLE: tl.constexpr = 2.0**size.dtype.fp_mantissa_width  # from here on, every float is an integer
    e = size - (size + WHOLE - WHOLE)
    divisor = _divisor(e, like(2.0**LIFT, e))
    inverse = full_reciprocal(divisor)
    # The reciprocal's own error joins the small term, which corrects it at the cost of one instruction.
    small = fma(e * e, polynomial(e * e, COTANGENT_TAIL), fma(negated(divisor), inverse, 1.0))
    factor = fma(divisor, e * -4.0, 2.0**LIFT)
    total = fma(factor, inverse, fma(factor, inverse * small, term))
    return tl.where(((e == 0) & (size != 0)) | (size >= WHOLE), INFINITY * 0, total)


@triton.jit
def either_sign(x: tl.tensor) -> tl.tensor:
    """digamma(-z) = digamma(1 + z) + pi cot(pi z). The distance from the root is not rounded with 1 + z."""
    negative, size = x.to(signed(x.dtype), bitcast=True) < 0, tl.abs(x)
    step = tl.where(negative, like(1.0, x), 0.0)
    result = _formula(size + step, size + (step - like(high(ROOT, x.dtype), x)))
    return tl.where(negative, plus_cotangent(result, size), result)


@triton.jit
def by_formula(x: tl.tensor) -> tl.tensor:
    """For any float32 or float64. A block with no negative element skips the reflection."""
    if anywhere(x.to(signed(x.dtype), bitcast=True) < 0):
        result = either_sign(x)
    else:
        result = positive(tl.abs(x))  # abs is free, and keeps a caller's product from being fused in
    return tl.where(x == INFINITY, x, result)


@triton.jit
def of_any_float(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """For x widened from `dtype`, a value that rounds to it correctly if it has 16 bits."""
    if dtype.primitive_bitwidth == 16:
        result = rounded_to_odd(by_formula(x.to(tl.float64)))
    else:
        result = by_formula(x)
    return result


@triton.jit
def _looked_up(table: tl.tensor, bits: tl.tensor) -> tl.tensor:
    prefetch(table, 2 << 16)
    return tl.load(table + bits.to(tl.int32), eviction_policy="evict_last")


@cache
def table(dtype: torch.dtype) -> torch.Tensor:
    """Every result of a 16-bit dtype, with bfloat16 held as bits. The wider dtypes never read theirs."""
    if dtype.itemsize > 2:
        return torch.zeros(1, dtype=dtype)
    with np.load(TABLES_FILE) as tables:
        bits = torch.from_numpy(tables[dtype_name(dtype)])
    return bits.view(dtype) if dtype == torch.float16 else bits


def _gradient(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return grad * torch.polygamma(1, x)


LAUNCH = {
    ("nvidia", torch.float16): Launch(block=2048, warps=8),
    ("nvidia", torch.bfloat16): Launch(block=2048),
    # One warp votes without a barrier.
    torch.float32: Launch(block=256, warps=1),
    torch.float64: Launch(block=128, warps=1),
}


@elementwise(to_float=True, tables={"table": table}, launch=LAUNCH, backward=_gradient, tuned=True)
def digamma(x: tl.tensor, table: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if dtype.is_fp16():
        result = _looked_up(table, x.to(dtype).to(tl.uint16, bitcast=True))
    elif dtype.is_bf16():
        result = from_bfloat16(_looked_up(table, x.to(tl.uint32, bitcast=True) >> 16))
    else:
        result = by_formula(x)
    return result.to(x.dtype)
