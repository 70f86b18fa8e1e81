"""Contracts and hard inputs for the logarithms, the exponentials, lgamma and digamma."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import gmpy2
import torch

from workbench.checking.judging.exact import bits
from workbench.checking.operator import Ulps
from workbench.kernels.digamma import ROOT

ELEMENTARY: Ulps = {torch.float16: 0, torch.bfloat16: 0, torch.float32: 1, torch.float64: 2}
LGAMMA: Ulps = {torch.float16: 0, torch.bfloat16: 0, torch.float32: 3, torch.float64: 3}


def exp10(x: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    """torch has no exp10."""
    return torch.pow(10, x, out=out)


def _around(centres: Iterable[float], dtype: torch.dtype) -> list[torch.Tensor]:
    """The nearest floats to each centre, and others at every scale of distance."""
    if not dtype.is_floating_point:
        return [torch.tensor([0, 1], dtype=dtype)]
    patterns = bits(torch.tensor(list(centres), dtype=torch.float64).to(dtype))
    scales = [1 << n for n in range(2, -round(math.log2(torch.finfo(dtype).eps)), dtype.itemsize // 2)]
    steps = torch.tensor([0, 1, 2, 3, *scales], dtype=patterns.dtype)
    return [(patterns[:, None] + torch.cat([steps, -steps[1:]])).flatten().view(dtype)]


def hard_for_logarithms(dtype: torch.dtype) -> list[torch.Tensor]:
    """Where the result is small or exact, where the reduction changes exponent, and log2's worst known."""
    return _around(
        [1.4066134416023244, 1, 0.5, 2, 45 / 64, 45 / 32, math.e, *(10.0**n for n in range(1, 23))], dtype
    )


def hard_for_powers(base: float) -> Callable[[torch.dtype], list[torch.Tensor]]:
    """The edges of overflow and of the subnormals, exact results, and ties of the reduction."""

    def inputs(dtype: torch.dtype) -> list[torch.Tensor]:
        info = torch.finfo(dtype if dtype.is_floating_point else torch.float32)
        least = math.log2(info.tiny) + math.log2(info.eps)
        exponents = [math.log2(info.max), math.log2(info.tiny), least, least - 1, least + 10, 0.5, -0.5, 1.5]
        return _around([*(each / math.log2(base) for each in exponents), *range(1, 23)], dtype)

    return inputs


@cache
def lgamma_roots(halvings: int) -> dict[int, Any]:
    """The sizes of the negative roots, by bisection, as far as float64 can tell them from the poles.

    A root's key is twice its pole's size, and one more if it lies beyond the pole.
    """

    def root(pole: int, side: int) -> Any:
        near, far = gmpy2.mpfr(pole), gmpy2.mpfr(pole + side / 2)
        for _ in range(halvings):
            middle = (near + far) / 2
            near, far = (middle, far) if gmpy2.lgamma(-middle)[0] > 0 else (near, middle)
        return near

    places = [(2, 1), *((n, side) for n in range(3, 19) for side in (-1, 1))]
    with gmpy2.context(precision=halvings + 20):
        return {2 * pole + (side > 0): root(pole, side) for pole, side in places}


def hard_for_lgamma(dtype: torch.dtype) -> list[torch.Tensor]:
    """Roots, poles, the seams between formulas, and the edge of overflow."""
    largest = torch.finfo(dtype if dtype.is_floating_point else torch.float32).max
    overflow = largest / math.log(largest)
    for _ in range(10):
        overflow = largest / (math.log(overflow) - 1)
    seams = [0.5, 1, 2, 3, -0.5, -7.5, -15.5, -31.5, -16 - 2.0**-12, -(2.0**23), -(2.0**52), overflow]
    roots = [-float(size) for size in lgamma_roots(80).values()]
    return _around([*roots, *range(-33, 0), *seams], dtype)


def digamma_roots(poles: torch.Tensor) -> torch.Tensor:
    """The root just above each of these negative integers, within a few ULP of float64."""
    x = poles.double() + 0.5
    for _ in range(60):  # At a root, tan(pi x) = pi / digamma(1 - x), and iterating that converges.
        x = poles + torch.atan2(torch.full_like(x, math.pi), torch.digamma(1 - x)) / math.pi
    return x


def hard_for_digamma(dtype: torch.dtype) -> list[torch.Tensor]:
    """Roots, poles, the edge of overflow, and where the logarithm's exponent or the nearest pole changes."""
    info, root = torch.finfo(dtype if dtype.is_floating_point else torch.float32), ROOT.value.nearest
    poles = -torch.tensor([*range(1, 9), 100, 10**4, 10**6, 10**12], dtype=torch.float64)
    seams = [root + 45 / 32 * 2.0**k - 2 for k in range(-1, 4)]
    edges = [info.tiny / 4, info.tiny, 0.5, 1.5, 0.5 / info.eps, 1 / info.eps, 2 / info.eps]
    negative = [1 - root, *digamma_roots(poles).tolist(), *poles.tolist(), *(-each for each in edges)]
    return _around([root, *seams, *edges, *negative], dtype)
