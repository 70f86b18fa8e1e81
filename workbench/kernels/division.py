"""Division and the reciprocal: IEEE 754's result, or the hardware's approximation."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.backend.profile import has_ptx
from workbench.kernels import primitives
from workbench.kernels.arithmetic import like
from workbench.kernels.elementwise import Launch, elementwise

# Each exact division is a branch, so a thread takes its elements in turn and does best with few.
ONE_VECTOR = {("nvidia", dtype): Launch(block=1024) for dtype in (torch.float16, torch.bfloat16)}


@triton.jit
def precise(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float64:
        quotient = a / b
    else:
        quotient = tl.div_rn(a, b)  # in float32, / is approximate
    return quotient


@triton.jit
def _approximate_inverse(x: tl.tensor) -> tl.tensor:
    inverse = primitives.full_reciprocal(x)
    if x.dtype == tl.float64:  # refining the reciprocal of a zero or an infinity makes a NaN
        inverse = tl.where((inverse == inverse) | (x != x), inverse, primitives.reciprocal(x))
    return inverse


def _div_gradients(grad: Tensor, a: Any, b: Any) -> tuple[Tensor, Tensor]:
    return div(grad, b), -grad * div(div(a, b), b)


def _reciprocal_gradient(grad: Tensor, x: Tensor) -> Tensor:
    return -grad * reciprocal(x).square()


# Rounding twice does no harm to a 16-bit quotient: float32 has two more than twice its digits.
@elementwise(to_float=True, backward=_div_gradients, tuned=True)
def div(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return precise(a, b)


@elementwise(to_float=True, backward=_div_gradients, tuned=True)
def fast_div(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * _approximate_inverse(b) if has_ptx() else precise(a, b)


@elementwise(to_float=True, backward=_reciprocal_gradient, launch=ONE_VECTOR, tuned=True)
def reciprocal(x: tl.tensor) -> tl.tensor:
    return precise(like(1.0, x), x)


@elementwise(to_float=True, backward=_reciprocal_gradient, tuned=True)
def fast_reciprocal(x: tl.tensor) -> tl.tensor:
    return _approximate_inverse(x) if has_ptx() else precise(like(1.0, x), x)
