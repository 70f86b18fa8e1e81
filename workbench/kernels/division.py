"""Division and the reciprocal: IEEE 754's result, or the hardware's approximation."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.backend.profile import has_ptx
from workbench.kernels import primitives
from workbench.kernels.arithmetic import like, negated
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


@triton.jit
def quotient(a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """For a gradient: the 2 ULP of float32's short division are lost in rounding to 16 bits."""
    return a / b if dtype.primitive_bitwidth == 16 else precise(a, b)


def _div_second_derivatives(outer: tuple[Tensor, Tensor], grad: Tensor, a: Any, b: Any) -> tuple[Tensor, ...]:
    of_a, of_b = div(outer[0], b), div(outer[1], b)
    slope = of_a - div(of_b * a, b)
    return slope, -div(of_b * grad, b), div(grad * (of_a - 2 * slope), b)


@elementwise(outputs=2, backward=_div_second_derivatives)
def div_backward(grad: tl.tensor, a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tuple:
    return quotient(grad, b, dtype), negated(grad) * quotient(quotient(a, b, dtype), b, dtype)


def _reciprocal_second_derivatives(outer: Tensor, grad: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    slope = reciprocal_backward(outer, x)
    return slope, -2 * div(slope * grad, x)


@elementwise(backward=_reciprocal_second_derivatives)
def reciprocal_backward(grad: tl.tensor, x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    inverse = quotient(like(1.0, x), x, dtype)
    return negated(grad) * (inverse * inverse)


# Rounding twice does no harm to a 16-bit quotient: float32 has two more than twice its digits.
@elementwise(to_float=True, backward=div_backward, tuned=True)
def div(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return precise(a, b)


@elementwise(to_float=True, backward=div_backward, tuned=True)
def fast_div(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * _approximate_inverse(b) if has_ptx() else precise(a, b)


@elementwise(to_float=True, backward=reciprocal_backward, launch=ONE_VECTOR, tuned=True, autocast=True)
def reciprocal(x: tl.tensor) -> tl.tensor:
    return precise(like(1.0, x), x)


@elementwise(to_float=True, backward=reciprocal_backward, tuned=True, autocast=True)
def fast_reciprocal(x: tl.tensor) -> tl.tensor:
    return _approximate_inverse(x) if has_ptx() else precise(like(1.0, x), x)
