"""The magnitude of one float with the sign of another, on the bits."""

from typing import Any

import torch
import triton.language as tl

from workbench.kernels.elementwise import elementwise
from workbench.kernels.primitives import sign_bit


def _second_derivatives(
    outer: Any, grad: torch.Tensor, magnitude: Any, sign: Any
) -> tuple[torch.Tensor, ...]:
    slope, zeros = copysign_backward(outer[0], magnitude, sign)
    return slope, zeros, zeros


@elementwise(outputs=2, bits=True, backward=_second_derivatives)
def copysign_backward(
    grad: tl.tensor, magnitude: tl.tensor, sign: tl.tensor, dtype: tl.constexpr
) -> tl.tuple:
    """torch's slope is the result over the magnitude: 1 or -1, NaN where that is not finite, and 0 at 0."""
    SIGN: tl.constexpr = sign_bit(dtype)
    INFINITE: tl.constexpr = (2 * dtype.exponent_bias + 1) << dtype.fp_mantissa_width
    size, zeros = magnitude & ~SIGN, tl.zeros_like(grad)
    flipped = tl.where(size < INFINITE, grad ^ ((magnitude ^ sign) & SIGN), zeros + ~SIGN)
    return tl.where(size == 0, zeros, flipped), zeros


@elementwise(to_float=True, bits=True, backward=copysign_backward, tuned=True)
def copysign(magnitude: tl.tensor, sign: tl.tensor) -> tl.tensor:
    SIGN: tl.constexpr = sign_bit(sign.dtype)
    return (magnitude & ~SIGN) | (sign & SIGN)
