"""Division that rounds to an integer, toward zero or down, for floats and integers."""

from typing import Any

import torch
import triton
import triton.language as tl

from workbench.kernels import primitives
from workbench.kernels.arithmetic import fma, like, rounder
from workbench.kernels.division import precise
from workbench.kernels.elementwise import Launch, elementwise
from workbench.kernels.elementwise.promotion import TRITON_DTYPES
from workbench.kernels.primitives import anywhere, sign_bit, signed
from workbench.kernels.remquo import modulus

NUMBERS = tuple(dtype for dtype in TRITON_DTYPES if dtype != torch.bool)


@triton.jit
def _signed_as(size: tl.tensor, sign: tl.tensor) -> tl.tensor:
    BITS: tl.constexpr = signed(size.dtype)
    bits = size.to(BITS, bitcast=True) | (sign.to(BITS, bitcast=True) & sign_bit(BITS))
    return bits.to(size.dtype, bitcast=True)


@triton.jit
def _of_narrow(a: tl.tensor, b: tl.tensor, FLOOR: tl.constexpr) -> tl.tensor:
    """Half a unit keeps the quotient 2^-17 of itself from an integer, far beyond the reciprocal's error."""
    x, y = a.to(tl.float32), b.to(tl.float32)
    half = like(0.5, x)
    quotient = (x + _signed_as(half, y if FLOOR else x)) * primitives.reciprocal(y)
    shifted = quotient - (half if FLOOR else _signed_as(half, quotient)) + rounder(tl.float32)
    return tl.where(y == 0, 0, shifted.to(tl.int32, bitcast=True)).to(a.dtype)


@triton.jit
def _of_wide(a: tl.tensor, b: tl.tensor, FLOOR: tl.constexpr) -> tl.tensor:
    """On the magnitudes, so the minimum over -1 wraps and cannot trap."""
    if a.dtype.is_int_signed():
        UNSIGNED: tl.constexpr = tl.uint64 if a.dtype == tl.int64 else tl.uint32
        top, bottom, negative = tl.abs(a).to(UNSIGNED), tl.abs(b).to(UNSIGNED), (a ^ b) < 0
        if FLOOR:
            top = tl.where(negative, top + bottom - 1, top)
        size = (top // tl.maximum(bottom, 1)).to(a.dtype)
        quotient = tl.where(negative, 0 - size, size)
    else:
        quotient = a // tl.maximum(b, 1)
    return tl.where(b == 0, 0, quotient).to(a.dtype)


@triton.jit
def _of_integers(a: tl.tensor, b: tl.tensor, FLOOR: tl.constexpr) -> tl.tensor:
    """Over 0 the quotient is 0."""
    return _of_narrow(a, b, FLOOR) if a.dtype.primitive_bitwidth <= 16 else _of_wide(a, b, FLOOR)


@triton.jit
def _in_dtype(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if dtype.is_bf16():
        x = primitives.from_bfloat16(primitives.to_bfloat16(x))
    elif dtype.is_fp16():
        x = x.to(dtype).to(tl.float32)
    return x


@triton.jit
def _truncated(a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """As in torch, the quotient is rounded to the dtype first."""
    quotient = _in_dtype(precise(a, b), dtype)
    return _signed_as(tl.floor(tl.abs(quotient)), quotient)


@triton.jit
def _rest(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """`modulus`, in one step for a block whose quotients are all small."""
    inverse = primitives.full_reciprocal(b)
    if anywhere(~((a * inverse < 2.0**19) & (inverse > 0))):
        rest, _ = modulus(a, b)
    else:
        negative_count = rounder(a.dtype) - fma(a, inverse, rounder(a.dtype))
        rest = fma(negative_count, b, a)
        rest = tl.where(rest < 0, fma(negative_count + 1, b, a), rest)
    return rest


@triton.jit
def _floored(a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """As in torch and Python: take off the exact remainder, so that 1 // 0.1 is 9, then divide."""
    rest = _rest(tl.abs(a), tl.abs(b))
    signs = a.to(signed(a.dtype), bitcast=True) ^ b.to(signed(a.dtype), bitcast=True)
    whole_multiple = tl.where(b == 0, tl.abs(a), tl.abs(a) - rest)
    # The division's slow path would take a zero, and half of all quotients are zero.
    size = precise(tl.where(whole_multiple == 0, tl.abs(b), whole_multiple), tl.abs(b))
    size = tl.where((whole_multiple == 0) & (b != 0), 0.0, size)
    near = _signed_as(tl.where((signs < 0) & (rest > 0), size + 1, size), signs)
    whole = _in_dtype(tl.floor(near), dtype)
    return tl.where(near - whole > 0.5, whole + 1, whole)


def _flat(grad: torch.Tensor, a: Any, b: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.zeros_like(grad), torch.zeros_like(grad)


@elementwise(dtypes=NUMBERS, backward=_flat, tuned=True)
def trunc_div(a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return _truncated(a, b, dtype) if dtype.is_floating() else _of_integers(a, b, False)


# The long division, which few blocks need, would otherwise take twice the registers.
@elementwise(
    dtypes=NUMBERS,
    backward=_flat,
    launch=dict.fromkeys((torch.float16, torch.bfloat16), Launch(512)),
    tuned=True,
)
def floor_div(a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return _floored(a, b, dtype) if dtype.is_floating() else _of_integers(a, b, True)
