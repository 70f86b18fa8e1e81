"""As much error as a reference makes, and no more."""

import math
from dataclasses import dataclass, field

import torch

# Up to this, an error is taken for rounding, which could strike anywhere. A larger one comes from
# cancellation or underflow at results of a certain size, and must not excuse all the others.
_ROUNDING = 4
# Two orders of summation err alike only on average.
_SUM_MARGIN = 4
_EXPONENTS = 1100


@dataclass
class Allowance:
    elementwise: bool = True
    """If not, a result is a sum whose terms may cancel, and its absolute error counts as well."""
    ulps: float = 0.0
    absolute: float = 0.0
    by_exponent: dict[int, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.ulps:g} ULP" + " (more where the reference errs more)" * bool(self.by_exponent)

    def learn(self, own: torch.Tensor, wanted: torch.Tensor, errors: torch.Tensor) -> None:
        """Take in the reference's errors on some more inputs."""
        if not wanted.is_floating_point() or not errors.any():
            return
        self.ulps = max(self.ulps, min(float(errors.nan_to_num(posinf=0).max()), _ROUNDING))
        if not self.elementwise:
            self.absolute = max(self.absolute, float(_gap(own, wanted).nan_to_num(0, 0).max()))
        large = (errors > _ROUNDING) & wanted.isfinite() & (wanted != 0)
        exponents = _exponent(wanted[large])
        for exponent in exponents.unique().tolist():
            worst = float(errors[large][exponents == exponent].max())
            for near in (exponent - 1, exponent, exponent + 1):
                self.by_exponent[near] = max(self.by_exponent.get(near, 0), worst)

    def exceeded(self, got: torch.Tensor, wanted: torch.Tensor, errors: torch.Tensor) -> torch.Tensor:
        failing = errors > self.ulps
        if self.by_exponent and wanted.is_floating_point():
            limits = errors.new_tensor([self.by_exponent.get(each, 0) for each in range(2 * _EXPONENTS)])
            failing &= (errors > limits[_exponent(wanted)]) | ~wanted.isfinite() | (wanted == 0)
        if self.absolute and wanted.is_floating_point():
            failing &= ~(_gap(got, wanted) <= _SUM_MARGIN * self.absolute)
        return failing


def _exponent(x: torch.Tensor) -> torch.Tensor:
    return torch.frexp(x.double().nan_to_num(0, 0, 0)).exponent.long() + _EXPONENTS


def _gap(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a.double() - b.double()).abs().nan_to_num(math.inf, math.inf)
