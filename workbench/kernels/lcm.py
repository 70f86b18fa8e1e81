"""The least common multiple, wrapping on overflow as torch's does."""

import triton.language as tl

from workbench.kernels import euclid
from workbench.kernels.elementwise import elementwise
from workbench.kernels.gcd import INTEGERS, LAUNCH
from workbench.kernels.primitives import low_byte_product


@elementwise(dtypes=INTEGERS, launch=LAUNCH)
def lcm(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # torch widens 8 and 16 bits first, so their product wraps after the absolute value, not before.
    if a.dtype.primitive_bitwidth <= 16:
        REAL: tl.constexpr = tl.float16 if a.dtype.primitive_bitwidth == 8 else tl.float32
        x, y = euclid.to_real(a, REAL), euclid.to_real(b, REAL)
        quotient, factor = euclid.narrow_quotient(x, euclid.real_gcd(x, y)), euclid.to_low_bits(tl.abs(y))
        if REAL == tl.float16:
            result = low_byte_product(quotient, factor)
        else:
            result = quotient.to(tl.int32, bitcast=True) * factor.to(tl.int32, bitcast=True)
    else:
        result = tl.abs(euclid.wide_quotient(a, euclid.wide_gcd(a, b)) * b)
    return result
