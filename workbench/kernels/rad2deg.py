"""Radians to degrees."""

import math

import torch
import triton.language as tl

from workbench.kernels.elementwise import elementwise

DEGREES_PER_RADIAN = tl.constexpr(180 / math.pi)


def _backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return rad2deg(grad)


@elementwise(to_float=True, backward=_backward, tuned=True)
def rad2deg(x: tl.tensor) -> tl.tensor:
    return x * tl.full((), DEGREES_PER_RADIAN, x.dtype)  # at x's own precision, not float32's
