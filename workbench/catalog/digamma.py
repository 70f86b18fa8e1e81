"""The contract of digamma, which has a root between every two negative integers."""

from dataclasses import dataclass

import torch

from workbench.checking.judging.contracts import Contract
from workbench.checking.judging.tolerance import Tolerance, near
from workbench.checking.operator import Ulps
from workbench.checking.reference.expected import Expected, Output


def term_spacing(x: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return the ULP of the largest term of digamma(x) = digamma(1 - x) - pi cot(pi x), as float64.

    The result counts as a term. It is 0 unless x is negative and its right result is finite.
    """
    first, result = torch.digamma(1 - x.double()), right.double()
    largest = torch.stack([result, first, first - result]).abs().amax(0)
    power_of_two = largest / 2 / torch.frexp(largest).mantissa
    return torch.where((x < 0) & right.isfinite(), power_of_two * torch.finfo(right.dtype).eps, 0)


@dataclass(frozen=True)
class ReflectedTerms(Contract):
    """For a negative input, a float32 or float64 result may be off by this many ULP of the largest term."""

    ulps: float

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        if not output.elementwise or output.right.itemsize < 4:
            return output.tolerance
        spacing = term_spacing(expected.call.args[0], output.right)
        # A limit of 0 would excuse a zero with the wrong sign.
        limit = torch.where(spacing > 0, self.ulps * spacing, -1)
        return output.tolerance.allowing(near(output.right, limit), self)


ULPS: Ulps = {torch.float16: 0, torch.bfloat16: 0, torch.float32: 4, torch.float64: 4}
CONTRACT = ReflectedTerms(4)
