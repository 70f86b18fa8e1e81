"""How far one output may be off, and why."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

import torch

# An error up to this size is taken for rounding, which could strike anywhere. A larger one comes from
# cancellation or underflow at results of a certain size, and must not excuse all the others.
_ROUNDING = 4
_EXPONENTS = 1100

Allowance = Callable[[torch.Tensor, Mapping[str, torch.Tensor]], torch.Tensor]
"""Given an output, and all of them by name, an allowance marks the elements that it accepts."""


class Source(Enum):
    """Why a tolerance is what it is. Each value ends the sentence "It was set from"."""

    CONTRACT = "the declared ULPs"
    REFERENCE = "the reference's own error"
    MEASURED = "the reference's own error, and how far rounding moves its result"
    DTYPE = "the dtype alone, since the reference does not run in float64"
    MOVED = "the reference, which only moves these values"
    EXACT = "exact values"
    NAN = "the NaN that it depends on"
    PREDICATE = "your predicate"


@dataclass(frozen=True)
class Bound:
    """How far each element may lie from `centre`, which is the result in float64.

    relative: whether small elements are held to their own size, and not to that of a typical one.
    typical: the size of a typical element.
    usual: the error that rounding usually gives each element. The errors as a whole are held to this.
    bias: how far the elements may be too large or too small on average, as a fraction.
    mass: how far the sum of their sizes may be off, as a fraction.
    """

    centre: torch.Tensor
    limit: torch.Tensor
    relative: bool = False
    typical: float = 0.0
    usual: torch.Tensor | None = None
    bias: float | None = None
    mass: float | None = None

    def __str__(self) -> str:
        limits = self.limit
        if self.relative:
            sizes = self.centre.abs()
            limits = (limits / sizes)[sizes > limits]
        if not (limits := limits[limits.isfinite()]).numel():
            return "no error"
        least, most = (f"{float(each):.2g}" for each in limits.aminmax())
        kind = "a relative error" if self.relative else "an error"
        return f"{kind} of {least}" if least == most else f"{kind} of {least} to {most}"


@dataclass(frozen=True)
class Tolerance:
    """An element passes within `ulps`, within its bound, within its exponent's limit, or by an allowance.

    contracts: the declared ones that the allowances stand for.
    interval: whether every value between two that pass passes too.
    """

    ulps: float = 0.0
    source: Source = Source.CONTRACT
    bound: Bound | None = None
    ulps_by_exponent: Mapping[int, float] = field(default_factory=dict)
    allowances: tuple[Allowance, ...] = ()
    contracts: tuple[object, ...] = ()
    interval: bool = True

    def __str__(self) -> str:
        if self.source is Source.PREDICATE:
            return "true or false"
        text = f"{self.ulps:.10g} ULP"
        if self.ulps_by_exponent:
            text += " (more where the reference errs more)"
        return " or ".join(
            map(
                str,
                [
                    text,
                    *([self.bound] if self.bound and self.source is not Source.MOVED else []),
                    *self.contracts,
                ],
            )
        )

    def by_element(self) -> "Tolerance":
        """Return the tolerance without its tests of the errors as a whole."""
        return replace(self, bound=self.bound and replace(self.bound, usual=None, bias=None, mass=None))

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
        failing = errors > (-1 if self.source is Source.PREDICATE else self.ulps)
        if self.bound:
            failing &= ~near(self.bound.centre, self.bound.limit)(got, every)
        if self.ulps_by_exponent:
            limits = errors.new_tensor([self.ulps_by_exponent.get(each, 0) for each in range(2 * _EXPONENTS)])
            failing &= (errors > limits[_exponent(exact)]) | ~exact.isfinite() | (exact == 0)
        for allowance in self.allowances:
            failing &= ~allowance(got, every)
        return failing


def near(exact: torch.Tensor, limit: torch.Tensor | float) -> Allowance:
    wide = torch.complex128 if exact.is_complex() else torch.float64
    return lambda got, _: (got.to(wide) - exact.to(wide)).abs() <= limit


def _exponent(x: torch.Tensor) -> torch.Tensor:
    return torch.frexp(x.double().nan_to_num(0, 0, 0)).exponent.long() + _EXPONENTS
