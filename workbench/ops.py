"""Drop-in operators. The elementwise ones broadcast, promote and take `out=` as torch's do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from inspect import signature
from typing import Any, TypeVar

import torch
from torch import Tensor

from workbench import aten
from workbench.kernels import division, exponentials, logarithms
from workbench.kernels.copysign import copysign as _copysign
from workbench.kernels.cross_entropy.launching import loss
from workbench.kernels.digamma import digamma as _digamma
from workbench.kernels.gcd import gcd as _gcd
from workbench.kernels.lcm import lcm as _lcm
from workbench.kernels.lgamma.tabled import lgamma as _lgamma
from workbench.kernels.linear_cross_entropy.function import loss as _loss_of_a_layer
from workbench.kernels.nextafter import nextafter as _nextafter
from workbench.kernels.paged_attention.launching import attention
from workbench.kernels.rad2deg import rad2deg as _rad2deg
from workbench.kernels.remquo import remquo as _remquo
from workbench.kernels.rms_norm import normalise
from workbench.kernels.rounded_division import floor_div, trunc_div

__all__ = [
    "copysign",
    "cross_entropy",
    "digamma",
    "div",
    "exp",
    "exp2",
    "exp10",
    "gcd",
    "lcm",
    "lgamma",
    "linear_cross_entropy",
    "log",
    "log2",
    "log10",
    "nextafter",
    "override",
    "paged_attention",
    "rad2deg",
    "reciprocal",
    "remquo",
    "rms_norm",
]

_Result = TypeVar("_Result")


def _with_torchs_names(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Take the first two arguments also as `input=` and `other=`."""
    first, second, *_ = signature(function).parameters
    names = {"input": first} | ({"other": second} if second in ("b", "y") else {})

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> _Result:
        if "input" in keywords or "other" in keywords:
            renamed = {ours: keywords.pop(theirs) for theirs, ours in names.items() if theirs in keywords}
            return function(*arguments, **renamed, **keywords)
        return function(*arguments, **keywords)

    return call


@_with_torchs_names
def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight` over the last dimension."""
    return normalise(x, weight, eps)


@_with_torchs_names
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    weight: Tensor | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits against class indices, as in torch. A target out of range gives NaN."""
    return loss(logits, target, ignore_index, reduction, weight, label_smoothing)


@_with_torchs_names
def lcm(a: Tensor | int, b: Tensor | int, out: Tensor | None = None) -> Tensor:
    """The least common multiple of integers. It equals torch's bit for bit, overflow included."""
    return _lcm(a, b, out=out)


@_with_torchs_names
def gcd(a: Tensor | int, b: Tensor | int, out: Tensor | None = None) -> Tensor:
    """The greatest common divisor of integers. Unlike torch's, it is right at the type's minimum."""
    return _gcd(a, b, out=out)


@_with_torchs_names
def copysign(a: Tensor | float, b: Tensor | float, out: Tensor | None = None) -> Tensor:
    """The magnitude of `a` with the sign bit of `b`, also where that is a zero or a NaN."""
    return _copysign(a, b, out=out)


@_with_torchs_names
def nextafter(a: Tensor | float, b: Tensor | float, out: Tensor | None = None) -> Tensor:
    """The next float after `a` in the direction of `b`."""
    return _nextafter(a, b, out=out)


@_with_torchs_names
def rad2deg(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Radians to degrees."""
    return _rad2deg(x, out=out)


@_with_torchs_names
def log(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The natural logarithm."""
    return logarithms.log(x, out=out)


@_with_torchs_names
def log2(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2."""
    return logarithms.log2(x, out=out)


@_with_torchs_names
def log10(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10."""
    return logarithms.log10(x, out=out)


@_with_torchs_names
def exp(x: Tensor, out: Tensor | None = None) -> Tensor:
    """e to the power of `x`."""
    return exponentials.exp(x, out=out)


@_with_torchs_names
def exp2(x: Tensor, out: Tensor | None = None) -> Tensor:
    """2 to the power of `x`."""
    return exponentials.exp2(x, out=out)


@_with_torchs_names
def exp10(x: Tensor, out: Tensor | None = None) -> Tensor:
    """10 to the power of `x`."""
    return exponentials.exp10(x, out=out)


@_with_torchs_names
def lgamma(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The logarithm of the absolute value of the gamma function, accurate beside its roots too."""
    return _lgamma(x, out=out)


@_with_torchs_names
def digamma(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The derivative of lgamma, accurate beside its positive root too."""
    return _digamma(x, out=out)


@_with_torchs_names
def div(
    a: Tensor | float,
    b: Tensor | float,
    rounding_mode: str | None = None,
    precision: str = "high",
    out: Tensor | None = None,
) -> Tensor:
    """`a / b`: IEEE 754's result, or with precision="fast" the hardware's approximation.

    With rounding_mode "trunc" or "floor" it is an integer, whatever the precision. Integers divided by
    zero give 0, and the minimum divided by -1 gives the minimum.
    """
    fast = _is_fast(precision)
    if rounding_mode is None:
        return (division.fast_div if fast else division.div)(a, b, out=out)
    if rounding_mode not in ("trunc", "floor"):
        raise ValueError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    return (trunc_div if rounding_mode == "trunc" else floor_div)(a, b, out=out)


@_with_torchs_names
def reciprocal(x: Tensor, precision: str = "high", out: Tensor | None = None) -> Tensor:
    """`1 / x`: IEEE 754's result, or with precision="fast" the hardware's approximation."""
    return (division.fast_reciprocal if _is_fast(precision) else division.reciprocal)(x, out=out)


def _is_fast(precision: str) -> bool:
    if precision not in ("high", "fast"):
        raise ValueError(f"precision must be 'high' or 'fast', not {precision!r}")
    return precision == "fast"


@_with_torchs_names
def remquo(
    x: Tensor | float, y: Tensor | float, out: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """C's remainder `x - n * y` for the nearest integer n, and n's sign and low 31 bits as int32."""
    return _remquo(x, y, out=out)


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    scale: float | None = None,
    window: int | None = None,
) -> Tensor:
    """Attend with one query for each sequence over its keys in a paged cache. It has no gradient.

    q is [seqs, heads, dim], and each cache [pages, page, kv_heads, dim]. Token t of sequence s lies in page
    `block_table[s, t // page]`. With a `window`, only a sequence's last so many tokens count.
    """
    return attention(q, k_cache, v_cache, block_table, seq_lens, scale, window)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy((x @ weight.T).float(), target)`, without ever holding all the logits."""
    return _loss_of_a_layer(x, weight, target, ignore_index, reduction, label_smoothing)


def override() -> AbstractContextManager[None]:
    """Inside this block, torch's own versions of these operators run our kernels on GPU tensors.

    It holds for the whole process, may be nested, and leaves dtypes that we lack to torch.
    """
    in_torch: tuple[Callable[..., Tensor], ...] = (lcm, gcd, copysign, nextafter, rad2deg, div, reciprocal)
    in_torch += (log, log2, log10, exp, exp2, lgamma, digamma)
    return aten.routed({each.__name__: each for each in in_torch if torch.cuda.is_available()}, "CUDA")
