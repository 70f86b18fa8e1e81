"""Drop-in operators. Broadcasting, type promotion, strides and `out=` are as in torch."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from workbench import aten
from workbench.kernels import exponentials, logarithms
from workbench.kernels.copysign import copysign as _copysign
from workbench.kernels.gcd import gcd as _gcd
from workbench.kernels.lcm import lcm as _lcm
from workbench.kernels.lgamma.tabled import lgamma as _lgamma
from workbench.kernels.nextafter import nextafter as _nextafter
from workbench.kernels.rad2deg import rad2deg as _rad2deg

__all__ = [
    "copysign",
    "exp",
    "exp2",
    "exp10",
    "gcd",
    "lcm",
    "lgamma",
    "log",
    "log2",
    "log10",
    "nextafter",
    "override",
    "rad2deg",
]


def lcm(a: Tensor | int, b: Tensor | int, out: Tensor | None = None) -> Tensor:
    """The least common multiple of integers. It equals torch's bit for bit, overflow included."""
    return _lcm(a, b, out=out)


def gcd(a: Tensor | int, b: Tensor | int, out: Tensor | None = None) -> Tensor:
    """The greatest common divisor of integers. Unlike torch's, it is right at the type's minimum."""
    return _gcd(a, b, out=out)


def copysign(a: Tensor | float, b: Tensor | float, out: Tensor | None = None) -> Tensor:
    """The magnitude of `a` with the sign bit of `b`, also where that is a zero or a NaN."""
    return _copysign(a, b, out=out)


def nextafter(a: Tensor | float, b: Tensor | float, out: Tensor | None = None) -> Tensor:
    """The next float after `a` in the direction of `b`."""
    return _nextafter(a, b, out=out)


def rad2deg(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Radians to degrees."""
    return _rad2deg(x, out=out)


def log(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The natural logarithm."""
    return logarithms.log(x, out=out)


def log2(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2."""
    return logarithms.log2(x, out=out)


def log10(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10."""
    return logarithms.log10(x, out=out)


def exp(x: Tensor, out: Tensor | None = None) -> Tensor:
    """e to the power of `x`."""
    return exponentials.exp(x, out=out)


def exp2(x: Tensor, out: Tensor | None = None) -> Tensor:
    """2 to the power of `x`."""
    return exponentials.exp2(x, out=out)


def exp10(x: Tensor, out: Tensor | None = None) -> Tensor:
    """10 to the power of `x`."""
    return exponentials.exp10(x, out=out)


def lgamma(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The logarithm of the absolute value of the gamma function, accurate beside its roots too."""
    return _lgamma(x, out=out)


def override() -> AbstractContextManager[None]:
    """Inside this block, torch's own versions of these operators run our kernels on GPU tensors.

    It holds for the whole process, may be nested, and leaves dtypes that we lack to torch.
    """
    if not torch.cuda.is_available():
        return nullcontext()
    in_torch = (lcm, gcd, copysign, nextafter, rad2deg, log, log2, log10, exp, exp2, lgamma)
    return aten.routed({each.__name__: each for each in in_torch}, "CUDA")
