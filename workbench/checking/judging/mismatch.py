"""One output's wrong elements, as data."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.checking.judging.aggregate import Excess
from workbench.checking.judging.exact import picked
from workbench.checking.judging.tolerance import Tolerance


@dataclass(frozen=True)
class Mismatch:
    """`wrong` marks the elements of the output whose values `got` are beyond the tolerance of those `wanted`.

    inputs: for an elementwise output, the arguments that each element comes from.
    excess: the test that the errors fail as a whole, if each element is within its own bound.
    """

    output: str
    wrong: torch.Tensor = field(repr=False)
    got: torch.Tensor = field(repr=False)
    wanted: torch.Tensor = field(repr=False)
    tolerance: Tolerance = field(repr=False)
    inputs: tuple[Any, ...] = field(default=(), repr=False)
    excess: Excess | None = None
    is_gradient: bool = False

    def telling(self) -> tuple[torch.Tensor, float]:
        """Return the flat position that shows the fault best, and the size of its inputs if it has any.

        That is the element with the smallest inputs, or else with the largest error.
        """
        positions = self.wrong.flatten().nonzero().flatten()
        if self.inputs:
            sizes = magnitude(picked(self.inputs, self.wrong.shape, positions))
            return positions[sizes.argmin()], float(sizes.min())
        wide = torch.complex128 if self.got.is_complex() else torch.float64
        got, wanted = (x.to(wide) for x in picked((self.got, self.wanted), self.wrong.shape, positions))
        return positions[(got - wanted).abs().nan_to_num(math.inf, math.inf).argmax()], math.inf


def magnitude(inputs: Any) -> torch.Tensor:
    """The smallest input has the least sum of sizes, with infinities and NaNs last."""
    sizes = [x.abs() if x.is_complex() else x.double().abs() for x in inputs if isinstance(x, torch.Tensor)]
    return torch.stack(sizes).nan_to_num(math.inf, math.inf).sum(0)
