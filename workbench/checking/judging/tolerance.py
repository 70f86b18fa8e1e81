"""How far one output may be off, and why."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch

# An error up to this size is taken for rounding, which could strike anywhere. A larger one comes from
# cancellation or underflow at results of a certain size, and must not excuse all the others.
_ROUNDING = 4
_EXPONENTS = 1100


BY_CONTRACT, FROM_REFERENCE = "the declared ULPs", "the reference's own error"
_SAMPLED, _LEAST_SAMPLE = 1 << 16, 64

Allowance = Callable[[torch.Tensor, Mapping[str, torch.Tensor]], torch.Tensor]
"""Given an output, and all of them by name, an allowance marks the elements that it accepts."""


@dataclass(frozen=True)
class Tolerance:
    """An element passes within `ulps`, within `absolute`, within its exponent's limit, or by an allowance.

    ulps: a negative number leaves all to the allowances.
    bias: how far the elements may be too large or too small on average, as a fraction.
    contracts: the declared ones that the allowances stand for.
    interval: whether every value between two that pass passes too.
    """

    ulps: float = 0.0
    source: str = BY_CONTRACT
    absolute: float = 0.0
    ulps_by_exponent: Mapping[int, float] = field(default_factory=dict)
    bias: float | None = None
    allowances: tuple[Allowance, ...] = ()
    contracts: tuple[object, ...] = ()
    interval: bool = True

    def __str__(self) -> str:
        if self.ulps < 0:
            return "true or false"
        absolute = f" or an error of {self.absolute:.3g}" * bool(self.absolute)
        more = " (more where the reference errs more)" * bool(self.ulps_by_exponent)
        return f"{self.ulps:.10g} ULP{absolute}{more}" + "".join(f" or {each}" for each in self.contracts)

    def allowing(self, allowance: Allowance, *contract: object) -> "Tolerance":
        return replace(self, allowances=(*self.allowances, allowance), contracts=self.contracts + contract)

    def covering(self, exact: torch.Tensor, errors: torch.Tensor) -> "Tolerance":
        """Return the tolerance that also allows these errors of the reference."""
        if not exact.is_floating_point() or not errors.any():
            return self
        limits = dict(self.ulps_by_exponent)
        large = (errors > _ROUNDING) & exact.isfinite() & (exact != 0)
        exponents = _exponent(exact[large])
        for exponent in exponents.unique().tolist():
            worst = float(errors[large][exponents == exponent].max())
            for near in (exponent - 1, exponent, exponent + 1):
                limits[near] = max(limits.get(near, 0), worst)
        ulps = max(self.ulps, min(float(errors.nan_to_num(posinf=0).max()), _ROUNDING))
        return replace(self, ulps=ulps, ulps_by_exponent=limits)

    def exceeded(
        self, got: torch.Tensor, exact: torch.Tensor, errors: torch.Tensor, every: Mapping[str, torch.Tensor]
    ) -> torch.Tensor:
        failing = errors > self.ulps
        if self.absolute:
            failing &= ~near(exact, self.absolute)(got, every)
        if self.ulps_by_exponent:
            limits = errors.new_tensor([self.ulps_by_exponent.get(each, 0) for each in range(2 * _EXPONENTS)])
            failing &= (errors > limits[_exponent(exact)]) | ~exact.isfinite() | (exact == 0)
        for allowance in self.allowances:
            failing &= ~allowance(got, every)
        return failing


def near(exact: torch.Tensor, limit: torch.Tensor | float) -> Allowance:
    wide = torch.complex128 if exact.is_complex() else torch.float64
    return lambda got, _: (got.to(wide) - exact.to(wide)).abs() <= limit


def bias_of(got: torch.Tensor, exact: torch.Tensor, before: torch.Tensor | None) -> tuple[float, float]:
    """Return the typical relative error with its sign, and how far chance could move that.

    Rounding errors cancel in it, so it shows a wrong factor that is within each element's tolerance, and
    errors in the many small elements beside a few large ones. An update's error is relative to its size.
    """
    step = exact.numel() // _SAMPLED | 1
    values, right = got.flatten()[::step].double(), exact.flatten()[::step].double()
    change = right if before is None else right - before.flatten()[::step].double()
    ratios = (values - right) / torch.where(change.abs() < right.abs(), change, right)
    ratios = ratios[ratios.isfinite() & (right.abs() >= torch.finfo(exact.dtype).tiny)]
    if len(ratios) < _LEAST_SAMPLE:
        return 0.0, 0.0
    low, high = ratios.quantile(ratios.new_tensor([0.25, 0.75]))
    return float(ratios.clamp(low, high).mean()), 4 * float(high - low) / math.sqrt(len(ratios))


def _exponent(x: torch.Tensor) -> torch.Tensor:
    return torch.frexp(x.double().nan_to_num(0, 0, 0)).exponent.long() + _EXPONENTS
