"""The least common multiple, wrapping on overflow as torch's does."""

import torch
import triton.language as tl

from workbench.kernels import euclid
from workbench.kernels.elementwise import elementwise
from workbench.kernels.primitives import low_byte_product

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


@elementwise(dtypes=INTEGERS)
def lcm(
    a: tl.tensor,
    b: tl.tensor,
    LEAD: tl.constexpr = 8,
    STRIDE: tl.constexpr = 2,
    ISTRIDE: tl.constexpr = 4,
    ACCURATE: tl.constexpr = 2,
) -> tl.tensor:
    # torch widens 8 and 16 bits first, so their product wraps after the absolute value, not before.
    if a.dtype.primitive_bitwidth == 8:
        x, y = euclid.to_real(a, tl.float16), euclid.to_real(b, tl.float16)
        result = low_byte_product(
            euclid.narrow_quotient(x, euclid.real_gcd(x, y)), euclid.to_low_bits(tl.abs(y))
        )
    elif a.dtype.primitive_bitwidth == 16:
        x, y = euclid.to_real(a, tl.float32), euclid.to_real(b, tl.float32)
        quotient = euclid.narrow_quotient(x, euclid.real_gcd(x, y, LEAD, STRIDE))
        result = quotient.to(tl.int32, bitcast=True) * euclid.to_low_bits(tl.abs(y)).to(
            tl.int32, bitcast=True
        )
    else:
        result = tl.abs(euclid.wide_quotient(a, euclid.wide_gcd(a, b, LEAD, STRIDE, ISTRIDE, ACCURATE)) * b)
    return result
