"""The greatest common divisor. It is never negative, except where it is 2^(n-1) and wraps."""

import torch
import triton
import triton.language as tl

from workbench.kernels import euclid
from workbench.kernels.elementwise import Launch, elementwise

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
# The loops end when a whole program is done. One warp asks that without a barrier, and waits for
# fewer stragglers. 8-bit values have no such loop. With 256 elements, a broadcast int32 program
# would end sooner than the next can be launched.
LAUNCH = {
    torch.int16: Launch(block=512, warps=1),
    torch.int32: Launch(block=512, warps=2),
    torch.int64: Launch(block=128, warps=1),
}


@triton.jit
def _in_floats(x: tl.tensor, y: tl.tensor, b: tl.tensor) -> tl.tensor:
    return euclid.to_integer(tl.abs(euclid.real_gcd(x, y))).to(b.dtype)


@triton.jit
def _in_integers(a: tl.tensor, b: tl.tensor, gcd: tl.tensor) -> tl.tensor:
    return tl.abs(gcd)


@elementwise(dtypes=INTEGERS, launch=LAUNCH, tuned=True)
def gcd(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return euclid.by_size(a, b, _in_floats, _in_integers)
