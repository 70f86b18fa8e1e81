"""This module holds the oracles and hard inputs for rad2deg, copysign and nextafter."""

import math

import gmpy2
import torch

from workbench.checking.reference.mpfr import mpfr_oracle
from workbench.checking.variations.inputs import crossed, special_values

_product = mpfr_oracle(gmpy2.mul)


def _spacing(size: float, dtype: torch.dtype) -> float:
    """Return the gap from a non-negative float to the next."""
    info = torch.finfo(dtype)
    return math.ldexp(info.eps, math.frexp(max(size, info.tiny))[1] - 1)


def rad2deg(dtype: torch.dtype, x: float) -> float:
    """torch takes one product with the nearest 180/pi, in float32 at least, and rounds it to the dtype."""
    wide = torch.promote_types(dtype, torch.float32)
    degrees_per_radian = _product(wide, 180 / math.pi, 1)
    return _product(dtype, _product(wide, x, degrees_per_radian), 1)


def copysign(dtype: torch.dtype, magnitude: float, sign: float) -> float:
    return math.copysign(magnitude, sign)


def nextafter(dtype: torch.dtype, x: float, toward: float) -> float:
    if math.isnan(x) or math.isnan(toward):
        return math.nan
    if x == toward:
        return toward
    largest = torch.finfo(dtype).max
    if x == 0:
        return math.copysign(_spacing(0, dtype), toward)
    if math.isinf(x):
        return math.copysign(largest, x)
    size = abs(x)
    if (toward > x) == (x > 0):
        return math.copysign(math.inf if size == largest else size + _spacing(size, dtype), x)
    # The floats below a power of two are closer together than those above it.
    return math.copysign(size - _spacing(math.nextafter(size, 0), dtype), x)


def hard_values(dtype: torch.dtype) -> list[torch.Tensor]:
    return [special_values(dtype) if dtype.is_floating_point else torch.tensor([0, 1], dtype=dtype)]


def hard_pairs(dtype: torch.dtype) -> list[torch.Tensor]:
    return crossed(hard_values(dtype)[0], 2)
