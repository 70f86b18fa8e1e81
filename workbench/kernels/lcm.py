"""The least common multiple, wrapping on overflow as torch's does."""

import torch
import triton.language as tl

from workbench.kernels import euclid
from workbench.kernels.elementwise import elementwise

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)

@elementwise(dtypes=INTEGERS)
def lcm(a: tl.tensor, b: tl.tensor, LEAD: tl.constexpr = 8, STRIDE: tl.constexpr = 2, ISTRIDE: tl.constexpr = 4, ACCURATE: tl.constexpr = 2) -> tl.tensor:
    if a.dtype.primitive_bitwidth <= 16:
        REAL: tl.constexpr = tl.float16 if a.dtype.primitive_bitwidth == 8 else tl.float32
        x, y = euclid.to_real(a, REAL), euclid.to_real(b, REAL)
        # torch widens these types first, so their product wraps after the absolute value.
        result = euclid.narrow_quotient(x, euclid.real_gcd(x, y, LEAD, STRIDE)) * euclid.to_integer(tl.abs(y))
    else:
        result = tl.abs(euclid.wide_quotient(a, euclid.wide_gcd(a, b, LEAD, STRIDE, ISTRIDE, ACCURATE)) * b)
    return result
