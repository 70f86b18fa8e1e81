"""The greatest common divisor. It is never negative, except where it is 2^(n-1) and wraps."""

import torch
import triton.language as tl

from workbench.kernels import euclid
from workbench.kernels.elementwise import Launch, elementwise

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
# The loops end when a whole program is done. One warp asks that without a barrier, and waits for
# fewer stragglers. 8-bit values have no such loop.
LAUNCH = {
    torch.int16: Launch(block=512, warps=1),
    torch.int32: Launch(block=256, warps=1),
    torch.int64: Launch(block=128, warps=1),
}


@elementwise(dtypes=INTEGERS, launch=LAUNCH)
def gcd(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype.primitive_bitwidth <= 16:
        REAL: tl.constexpr = tl.float16 if a.dtype.primitive_bitwidth == 8 else tl.float32
        result = euclid.to_integer(tl.abs(euclid.real_gcd(euclid.to_real(a, REAL), euclid.to_real(b, REAL))))
    else:
        result = tl.abs(euclid.wide_gcd(a, b))
    return result
