"""Division that rounds to an integer, toward zero or down, for floats and integers."""

from typing import Any

import torch
import triton
import triton.language as tl

from workbench.kernels import primitives
from workbench.kernels.arithmetic import fma, rounder
from workbench.kernels.division import precise
from workbench.kernels.elementwise import elementwise
from workbench.kernels.elementwise.promotion import TRITON_DTYPES
from workbench.kernels.primitives import sign_bit, signed
from workbench.kernels.remquo import modulus

NUMBERS = tuple(dtype for dtype in TRITON_DTYPES if dtype != torch.bool)


@triton.jit
def _unsigned_quotient(a: tl.tensor, b: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    if WIDTH <= 16:
        # (a + 1/2) / b is 2^-17 of itself or more from an integer, far beyond the reciprocal's error.
        inverse = primitives.reciprocal(b.to(tl.int32).to(tl.float32))
        shifted = fma(a.to(tl.int32).to(tl.float32) + 0.5, inverse, -0.5) + rounder(tl.float32)
        quotient = shifted.to(tl.uint32, bitcast=True)  # in its low bits, which are all that is kept
    else:
        quotient = a // tl.maximum(b, 1)
    return quotient


@triton.jit
def _of_integers(a: tl.tensor, b: tl.tensor, FLOOR: tl.constexpr) -> tl.tensor:
    """On the magnitudes, so the minimum over -1 wraps to the minimum and cannot trap. Over 0 it is 0."""
    WIDTH: tl.constexpr = a.dtype.primitive_bitwidth
    UNSIGNED: tl.constexpr = tl.uint64 if WIDTH == 64 else tl.uint32
    top, bottom = a.to(UNSIGNED), b.to(UNSIGNED)
    if a.dtype.is_int_signed():
        x, y = a.to(signed(UNSIGNED)), b.to(signed(UNSIGNED))
        top, bottom, negative = tl.abs(x).to(UNSIGNED), tl.abs(y).to(UNSIGNED), (x ^ y) < 0
        if FLOOR:
            top = tl.where(negative, top + bottom - 1, top)
        quotient = _unsigned_quotient(top, bottom, WIDTH)
        quotient = tl.where(negative, 0 - quotient, quotient)
    else:
        quotient = _unsigned_quotient(top, bottom, WIDTH)
    return tl.where(bottom == 0, 0, quotient).to(a.dtype)


@triton.jit
def _signed_as(size: tl.tensor, sign: tl.tensor) -> tl.tensor:
    bits = size.to(signed(size.dtype), bitcast=True) | (
        sign.to(signed(size.dtype), bitcast=True) & sign_bit(size.dtype)
    )
    return bits.to(size.dtype, bitcast=True)


@triton.jit
def _truncated(a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """As in torch, the quotient is rounded to the dtype first."""
    quotient = precise(a, b)
    if dtype.is_bf16():
        quotient = primitives.from_bfloat16(primitives.to_bfloat16(quotient))
    elif dtype.is_fp16():
        quotient = quotient.to(dtype).to(tl.float32)
    return _signed_as(tl.floor(tl.abs(quotient)), quotient)


@triton.jit
def _floored(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """As in torch and Python: take off the exact remainder, so that 1 // 0.1 is 9, then divide."""
    rest, _ = modulus(tl.abs(a), tl.abs(b))
    signs = (a.to(signed(a.dtype), bitcast=True) ^ b.to(signed(a.dtype), bitcast=True)).to(
        a.dtype, bitcast=True
    )
    negative = signs.to(signed(a.dtype), bitcast=True) < 0
    size = precise(tl.where(b == 0, tl.abs(a), tl.abs(a) - rest), tl.abs(b))
    near = _signed_as(tl.where(negative & (rest > 0), size + 1, size), signs)
    whole = tl.floor(near)
    return tl.where(near - whole > 0.5, whole + 1, whole)


def _flat(grad: torch.Tensor, a: Any, b: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.zeros_like(grad), torch.zeros_like(grad)


@elementwise(dtypes=NUMBERS, backward=_flat)
def trunc_div(a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return _truncated(a, b, dtype) if dtype.is_floating() else _of_integers(a, b, False)


@elementwise(dtypes=NUMBERS, backward=_flat)
def floor_div(a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return _floored(a, b) if dtype.is_floating() else _of_integers(a, b, True)
