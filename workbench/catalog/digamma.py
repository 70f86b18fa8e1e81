"""The contract and the hard inputs of digamma."""

import math
from dataclasses import dataclass

import torch

from workbench.catalog.functions import _around
from workbench.checking.contracts import Contract
from workbench.checking.expected import Expected, Output
from workbench.checking.operator import Ulps
from workbench.checking.tolerance import Tolerance, near
from workbench.kernels.digamma import ROOT


def term_spacing(x: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return the ULP of the larger term of digamma(x) = digamma(1 - x) - pi cot(pi x), as float64.

    It is 0 unless x is negative and its right result is finite.
    """
    first = torch.digamma(1 - x.double())
    larger = torch.maximum(first.abs(), (first - right.double()).abs())
    spacing = larger / torch.frexp(larger).mantissa * (torch.finfo(right.dtype).eps / 2)
    return torch.where((x < 0) & right.isfinite(), spacing, 0)


@dataclass(frozen=True)
class ReflectedTerms(Contract):
    """For a negative input, a float32 or float64 result may be off by this many ULP of the larger term.

    digamma has a root between every two negative integers, where the terms of its reflection cancel.
    """

    ulps: float

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        if not output.elementwise or output.right.itemsize < 4:
            return output.tolerance
        spacing = term_spacing(expected.call.args[0], output.right)
        limit = torch.where(spacing > 0, self.ulps * spacing, -1)  # a limit of 0 would excuse a zero's sign
        return output.tolerance.allowing(near(output.right, limit), self)


ULPS: Ulps = {torch.float16: 0, torch.bfloat16: 0, torch.float32: 4, torch.float64: 4}
CONTRACT = ReflectedTerms(4)


def negative_roots(poles: torch.Tensor) -> torch.Tensor:
    """Return the root just above each of these negative integers, within a few ULP of float64."""
    x = poles.double() + 0.5
    for _ in range(60):  # At a root, tan(pi x) = pi / digamma(1 - x), and iterating that converges.
        x = poles + torch.atan2(torch.full_like(x, math.pi), torch.digamma(1 - x)) / math.pi
    return x


def hard_inputs(dtype: torch.dtype) -> list[torch.Tensor]:
    """Roots, poles, the edge of overflow, and where the logarithm or the nearest pole changes."""
    info, root = torch.finfo(dtype if dtype.is_floating_point else torch.float32), ROOT.value.nearest
    poles = -torch.tensor([*range(1, 9), 100, 10**4, 10**6, 10**12], dtype=torch.float64)
    seams = [root + 45 / 32 * 2.0**k - 2 for k in range(-1, 4)]
    edges = [info.tiny / 4, info.tiny, 0.5, 1.5, 0.5 / info.eps, 1 / info.eps, 2 / info.eps]
    negative = [1 - root, *negative_roots(poles).tolist(), *poles.tolist(), *(-each for each in edges)]
    return _around([root, *seams, *edges, *negative], dtype)
