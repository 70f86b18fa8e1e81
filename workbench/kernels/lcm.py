"""The least common multiple, wrapping on overflow as torch's does."""

import triton
import triton.language as tl

from workbench.kernels import euclid
from workbench.kernels.arithmetic import rounder
from workbench.kernels.elementwise import elementwise
from workbench.kernels.gcd import INTEGERS, LAUNCH
from workbench.kernels.primitives import low_byte_product, signed


@triton.jit
def _in_floats(x: tl.tensor, y: tl.tensor, b: tl.tensor) -> tl.tensor:
    quotient = euclid.narrow_quotient(x, euclid.real_gcd(x, y))
    if b.dtype.primitive_bitwidth == 8:
        result = low_byte_product(quotient, euclid.to_low_bits(tl.abs(y)))
    else:
        BITS: tl.constexpr = signed(x.dtype)
        whole = quotient.to(BITS, bitcast=True) - tl.full((), rounder(x.dtype), x.dtype).to(
            BITS, bitcast=True
        )
        # torch widens 8 and 16 bits first, so their product wraps after the absolute value, not before.
        if b.dtype == tl.int16:
            result = whole * euclid.to_integer(tl.abs(y))
        else:
            result = tl.abs(whole.to(b.dtype) * b)
    return result.to(b.dtype)


@triton.jit
def _in_integers(a: tl.tensor, b: tl.tensor, gcd: tl.tensor) -> tl.tensor:
    return tl.abs(euclid.wide_quotient(a, gcd) * b)


@elementwise(dtypes=INTEGERS, launch=LAUNCH, tuned=True)
def lcm(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return euclid.by_size(a, b, _in_floats, _in_integers)
