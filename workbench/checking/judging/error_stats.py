"""Errors added up over any number of batches, with the smallest input that fails."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.checking.judging import exact
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.judging.tolerance import Source
from workbench.checking.reference.expected import Expected, Output


@dataclass(frozen=True)
class ErrorStats:
    """`special` counts the misrounded elements whose error is no number of ULPs, and `worst` is of the rest.

    mismatch: that of the batch with the smallest failing input.
    errors: each element's error, until batches are added up.
    """

    inputs: int = 0
    misrounded: int = 0
    special: int = 0
    worst: float = 0.0
    failing: int = 0
    mismatch: Mismatch | None = field(default=None, compare=False)
    errors: torch.Tensor | None = field(default=None, compare=False)
    misrounded_bits: list[int] | None = None

    def __add__(self, other: "ErrorStats") -> "ErrorStats":
        mismatches = [each.mismatch for each in (self, other) if each.mismatch]
        return ErrorStats(
            self.inputs + other.inputs,
            self.misrounded + other.misrounded,
            self.special + other.special,
            max(self.worst, other.worst),
            self.failing + other.failing,
            min(mismatches, key=lambda each: each.telling()[1], default=None),
            None if self.inputs and other.inputs else other.errors if other.inputs else self.errors,
        )

    def __str__(self) -> str:
        special = f" and {self.special} wrong zeros, signs, infinities or NaNs" * bool(self.special)
        return f"worst error {self.worst:.10g} ULP{special}, {self.misrounded} not correctly rounded"

    def as_data(self) -> dict[str, Any]:
        counts = {"inputs": self.inputs, "misrounded": self.misrounded, "special": self.special}
        listed = {} if self.misrounded_bits is None else {"misrounded_bits": self.misrounded_bits}
        return counts | {"worst_ulp": self.worst} | listed


def error_stats(every: Mapping[str, torch.Tensor], output: Output, expected: Expected) -> ErrorStats:
    """Count the errors of one output. A predicate may look at `every` one of them."""
    got, errors = every[output.name], expected.errors(every[output.name], output)
    inputs = int(expected.domain(output).count_nonzero()) if expected.operator.domain else got.numel()
    misrounded = int(errors.count_nonzero())
    if not misrounded and output.tolerance.source is not Source.PREDICATE:
        return ErrorStats(inputs, errors=errors)
    failing = failures(every, errors, output, expected)
    count = int(failing.count_nonzero())
    mismatch = mismatch_of(got, failing, output, expected) if count else None
    counted = _as_counted(got, errors, failing, output)
    worst = float(counted.nan_to_num(posinf=0).max()) if inputs else 0.0
    return ErrorStats(
        inputs, misrounded, int(counted.isinf().count_nonzero()), worst, count, mismatch, errors
    )


def failures(
    every: Mapping[str, torch.Tensor], errors: torch.Tensor, output: Output, expected: Expected
) -> torch.Tensor:
    got, tolerance = every[output.name], output.tolerance
    failing = tolerance.exceeded(got, output.right, errors, every)
    # Unless a contract says otherwise, the reference's own result always passes.
    if tolerance.source not in (Source.CONTRACT, Source.PREDICATE) and not expected.blind:
        failing &= exact.differing(got, output.reference, expected.operator.nan_sign)
    return failing


def _as_counted(
    got: torch.Tensor, errors: torch.Tensor, failing: torch.Tensor, output: Output
) -> torch.Tensor:
    """Where terms cancel, an element's own ULP means nothing, so it counts in those of the largest."""
    tolerance = output.tolerance
    if not ((tolerance.bound and not tolerance.bound.relative) or tolerance.allowances):
        if tolerance.bound:  # A result that is flushed to zero within its bound is no special error.
            return torch.where(failing, errors, errors.nan_to_num(posinf=0))
        return errors
    scaled = torch.zeros_like(errors)
    if got.is_floating_point() and tolerance.source is not Source.PREDICATE and got.numel():
        step = torch.finfo(got.dtype).eps * output.right.double().abs().nan_to_num(0, 0, 0).max()
        scaled = ((got.double() - output.right.double()).abs() / step).nan_to_num(0, 0, 0).ceil()
    counted = torch.where(failing | (errors <= tolerance.ulps), errors, scaled)
    if tolerance.bound and got.is_floating_point() and not output.elementwise and failing.any():
        # A wrong sum may have either sign, which must not read as a fault with zeros or NaNs.
        crossed = failing & got.isfinite() & output.right.isfinite() & (got.sign() != output.right.sign())
        counted[crossed] = sum(exact.bits(x[crossed].abs()).double() for x in (got, output.right))
    return counted


def mismatch_of(got: torch.Tensor, wrong: torch.Tensor, output: Output, expected: Expected) -> Mismatch:
    """Inputs that do not broadcast to the output's shape belong to no one element."""
    inputs = expected.call.args if output.elementwise else ()
    shapes = [x.shape for x in inputs if isinstance(x, torch.Tensor)]
    fits = all(
        len(shape) <= got.dim()
        and all(n in (1, m) for n, m in zip(shape[::-1], got.shape[::-1], strict=False))
        for shape in shapes
    )
    inputs = inputs if shapes and fits else ()
    return Mismatch(
        output.name, wrong, got, output.right, output.tolerance, inputs, None, output.role == "gradient"
    )
