"""Oracles and hard inputs for the floating-point operators, in exact fractions."""

import math
from fractions import Fraction
from functools import cache

import torch

from workbench.checking.inputs import crossed, special_values


@cache
def _format(dtype: torch.dtype) -> tuple[int, int, float]:
    """Significant bits, the exponent of the smallest subnormal, and the largest value."""
    info = torch.finfo(dtype)
    return 1 - round(math.log2(info.eps)), round(math.log2(info.tiny) + math.log2(info.eps)), info.max


def _spacing(size: float, dtype: torch.dtype) -> float:
    """The gap from a non-negative float to the next."""
    digits, least, _ = _format(dtype)
    return math.ldexp(1, max(math.frexp(size)[1] - digits, least) if size else least)


def rounded(value: Fraction, dtype: torch.dtype) -> float:
    """The nearest float, ties to even."""
    digits, least, largest = _format(dtype)
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent += size >= Fraction(2) ** exponent
    spacing = Fraction(2) ** max(exponent - digits, least)
    nearest = round(size / spacing) * spacing
    return (math.inf if nearest > largest else float(nearest)) * (-1 if value < 0 else 1)


@cache
def _degrees_per_radian(dtype: torch.dtype) -> Fraction:
    return Fraction(rounded(Fraction(180 / math.pi), dtype))


def rad2deg(dtype: torch.dtype, x: float) -> float:
    """torch's contract: one product with the nearest 180/pi, in float32 at least, rounded to the dtype."""
    if x == 0 or not math.isfinite(x):
        return float(x)
    wide = torch.promote_types(dtype, torch.float32)
    product = rounded(Fraction(x) * _degrees_per_radian(wide), wide)
    return product if math.isinf(product) else rounded(Fraction(product), dtype)


def copysign(dtype: torch.dtype, magnitude: float, sign: float) -> float:
    return math.copysign(magnitude, sign)


def nextafter(dtype: torch.dtype, x: float, toward: float) -> float:
    if math.isnan(x) or math.isnan(toward):
        return math.nan
    if x == toward:
        return toward
    largest = _format(dtype)[2]
    if x == 0:
        return math.copysign(_spacing(0, dtype), toward)
    if math.isinf(x):
        return math.copysign(largest, x)
    size = abs(x)
    if (toward > x) == (x > 0):
        return math.copysign(math.inf if size == largest else size + _spacing(size, dtype), x)
    return math.copysign(size - _spacing(math.nextafter(size, 0), dtype), x)  # finer below a power of two


def hard_values(dtype: torch.dtype) -> list[torch.Tensor]:
    return [special_values(dtype) if dtype.is_floating_point else torch.tensor([0, 1], dtype=dtype)]


def hard_pairs(dtype: torch.dtype) -> list[torch.Tensor]:
    return crossed(hard_values(dtype)[0], 2)
