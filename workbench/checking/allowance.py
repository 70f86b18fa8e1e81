"""As much error as a reference makes, and no more."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from workbench.checking import sums

# Up to this, an error is taken for rounding, which could strike anywhere. A larger one comes from
# cancellation or underflow at results of a certain size, and must not excuse all the others.
_ROUNDING = 4
_EXPONENTS = 1100


@dataclass
class Allowance:
    ulps: float = 0.0
    by_exponent: dict[int, float] = field(default_factory=dict)
    of_sums: Sequence[tuple[float, float]] = ()
    """For a function that is not elementwise, each output's `sums.limits`, which stand in for the rest."""

    def __str__(self) -> str:
        if self.of_sums:
            return "; ".join(
                f"{ulps:g} ULP" + f" or an error of {gap:.3g}" * bool(gap) for ulps, gap in self.of_sums
            )
        return f"{self.ulps:g} ULP" + " (more where the reference errs more)" * bool(self.by_exponent)

    def learn(self, own: torch.Tensor, wanted: torch.Tensor, errors: torch.Tensor) -> None:
        """Take in the reference's errors on some more inputs."""
        if not wanted.is_floating_point() or not errors.any():
            return
        self.ulps = max(self.ulps, min(float(errors.nan_to_num(posinf=0).max()), _ROUNDING))
        large = (errors > _ROUNDING) & wanted.isfinite() & (wanted != 0)
        exponents = _exponent(wanted[large])
        for exponent in exponents.unique().tolist():
            worst = float(errors[large][exponents == exponent].max())
            for near in (exponent - 1, exponent, exponent + 1):
                self.by_exponent[near] = max(self.by_exponent.get(near, 0), worst)

    def exceeded(
        self, got: torch.Tensor, wanted: torch.Tensor, errors: torch.Tensor, output: int
    ) -> torch.Tensor:
        if self.of_sums:
            return sums.beyond(got, wanted, errors, *self.of_sums[output])
        failing = errors > self.ulps
        if self.by_exponent and wanted.is_floating_point():
            limits = errors.new_tensor([self.by_exponent.get(each, 0) for each in range(2 * _EXPONENTS)])
            failing &= (errors > limits[_exponent(wanted)]) | ~wanted.isfinite() | (wanted == 0)
        return failing


def _exponent(x: torch.Tensor) -> torch.Tensor:
    return torch.frexp(x.double().nan_to_num(0, 0, 0)).exponent.long() + _EXPONENTS
