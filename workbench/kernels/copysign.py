"""The magnitude of one float with the sign of another, on the bits."""

from typing import Any

import torch
import triton.language as tl

from workbench.kernels.elementwise import elementwise
from workbench.kernels.primitives import sign_bit


def _backward(grad: torch.Tensor, magnitude: Any, sign: Any) -> tuple[torch.Tensor | None, torch.Tensor]:
    if not isinstance(magnitude, torch.Tensor):
        return None, torch.zeros_like(grad)
    slope = torch.where(magnitude == 0, 0, copysign(magnitude, sign) / magnitude)
    return grad * slope, torch.zeros_like(grad)


@elementwise(to_float=True, bits=True, backward=_backward, tuned=True)
def copysign(magnitude: tl.tensor, sign: tl.tensor) -> tl.tensor:
    SIGN: tl.constexpr = sign_bit(sign.dtype)
    return (magnitude & ~SIGN) | (sign & SIGN)
