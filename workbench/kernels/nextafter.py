"""The neighbouring float in a given direction, on the bits."""

from typing import Any

import torch
import triton
import triton.language as tl

from workbench.kernels import lanes
from workbench.kernels.elementwise import elementwise

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _second_derivatives(outer: Any, grad: torch.Tensor, x: Any, toward: Any) -> tuple[torch.Tensor, ...]:
    slope, zeros = nextafter_backward(outer[0], x, toward)
    return slope, zeros, zeros


@elementwise(outputs=2, backward=_second_derivatives)
def nextafter_backward(grad: tl.tensor, x: tl.tensor, toward: tl.tensor) -> tl.tuple:
    return tl.where(x == toward, 0.0, grad), tl.zeros_like(grad)


@triton.jit
def _blend(mask: tl.tensor, where_set: tl.tensor, elsewhere: tl.tensor) -> tl.tensor:
    return (where_set & mask) | (elsewhere & ~mask)


@elementwise(dtypes=FLOATS, bits=True, backward=nextafter_backward, tuned=True)
def nextafter(x: tl.tensor, toward: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    # Each test leaves its answer in a lane's top bit and never carries out of the lane, so two
    # 16-bit values share a register. Comparisons and selects would take them one at a time.
    TOP: tl.constexpr = dtype.primitive_bitwidth - 1
    SIGN: tl.constexpr = lanes.repeated(1 << TOP, dtype)
    SIZE: tl.constexpr = lanes.repeated((1 << TOP) - 1, dtype)
    start, target = lanes.pack(x), lanes.pack(toward)
    size, target_size = start & SIZE, target & SIZE
    sign = _blend(size + SIZE, start, target) & SIGN  # a zero sets out on the target's side

    # Bits are ordered like magnitudes, so a step is plus or minus one.
    opposite = target ^ sign
    outward = ~opposite & ~((size | SIGN) - target_size) & SIGN
    inward = (opposite | ~((target_size | SIGN) - size)) & SIGN
    stepped = (size + (outward >> TOP) - (inward >> TOP)) | sign
    return lanes.unpack(_keep_nan(start, _keep_nan(target, stepped, dtype), dtype), x)


@triton.jit
def _keep_nan(x: tl.tensor, otherwise: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Where x is a NaN, x made quiet, with its sign and payload."""
    TOP: tl.constexpr = dtype.primitive_bitwidth - 1
    QUIET: tl.constexpr = 1 << (dtype.fp_mantissa_width - 1)
    size = x & lanes.repeated((1 << TOP) - 1, dtype)
    is_nan = (size + lanes.repeated(2 * QUIET - 1, dtype)) & lanes.repeated(1 << TOP, dtype)
    return _blend(is_nan | (is_nan - (is_nan >> TOP)), x | lanes.repeated(QUIET, dtype), otherwise)
