"""The constants that set e, 2 and 10 apart as the base of a logarithm or a power."""

from dataclasses import dataclass
from decimal import Context, Decimal, localcontext

import triton
import triton.language as tl

from workbench.kernels.arithmetic import Precise


@dataclass(frozen=True)
class Base:
    ln: Precise
    """ln(base)"""
    log2: Precise
    """log2(base)"""
    of_e: Precise
    """The logarithm of e to this base."""
    of_two: Precise
    """The logarithm of 2 to this base."""


def _precise(value: Decimal) -> Precise:
    return Precise(float(value), float(value - Decimal(float(value))))


def _base(ln: Decimal) -> Base:
    ln_two = Decimal(2).ln()
    return Base(*map(_precise, (ln, ln / ln_two, 1 / ln, ln_two / ln)))


with localcontext(Context(prec=50)):
    E = tl.constexpr(_base(Decimal(1)))
    TWO = tl.constexpr(_base(Decimal(2).ln()))
    TEN = tl.constexpr(_base(Decimal(10).ln()))


@triton.constexpr_function
def named(base: str) -> Base:
    """A constexpr that a caller can set must be a number or a string."""
    return {"e": E, "2": TWO, "10": TEN}[base].value
