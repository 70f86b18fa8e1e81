"""Oracles from MPFR, which rounds the exact value once, straight to the dtype."""

import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gmpy2
import torch

from workbench.checking.judging.exact import Oracle

# torch and MPFR both follow C for these, at zeros, infinities and NaNs too.
_ALIKE = (
    "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp exp2 expm1 hypot "
    "lgamma log log10 log1p log2 sin sinh sqrt tan tanh"
)
# Enough for a formula to add 1 to the smallest float64, and take it off again.
_FORMULA_BITS = 1280


@cache
def _format(dtype: torch.dtype) -> Any:
    info = torch.finfo(dtype)
    return gmpy2.context(
        precision=1 - round(math.log2(info.eps)),
        emin=math.frexp(info.tiny * info.eps)[1],
        emax=math.frexp(info.max)[1],
        subnormalize=True,
    )


def _rounded_last(formula: Callable[..., Any], *numbers: Any) -> Any:
    with gmpy2.context(precision=_FORMULA_BITS):
        precise = gmpy2.mpfr(formula(*numbers))
    return +precise


def mpfr_oracle(function: Callable[..., Any]) -> Oracle:
    """The oracle for an operation of gmpy2 such as `gmpy2.sin`, or for a formula made of them."""
    if not inspect.isbuiltin(function):
        function = partial(_rounded_last, function)

    def oracle(dtype: torch.dtype, *numbers: float) -> float:
        exact = [gmpy2.mpfr(each, 64) for each in numbers]
        with _format(dtype):
            result = function(*exact)
        # gmpy2's lgamma returns a pair, of which the second is gamma's sign.
        return float(result[0] if function is gmpy2.lgamma else result)

    return oracle


def equivalent(name: str | None) -> Oracle | None:
    """The oracle for torch's function of this name, if MPFR has it too."""
    return mpfr_oracle(getattr(gmpy2, str(name))) if name in _ALIKE.split() else None
