"""Errors added up over any number of batches, with the smallest input that fails."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from workbench.checking.explaining.hints import hint
from workbench.checking.judging import exact
from workbench.checking.judging.exact import picked
from workbench.checking.judging.tolerance import BY_CONTRACT
from workbench.checking.reference.expected import Expected, Output


class Example(NamedTuple):
    """`sentence` has fields for the counts, which are known only after the last batch."""

    size: float
    sentence: str
    hint: str = ""


@dataclass(frozen=True)
class ErrorStats:
    """`special` counts the misrounded elements whose error is no number of ULPs, and `worst` is of the rest.

    errors: each element's error, until batches are added up.
    """

    inputs: int = 0
    misrounded: int = 0
    special: int = 0
    worst: float = 0.0
    failing: int = 0
    smallest: Example | None = None
    errors: torch.Tensor | None = field(default=None, compare=False)
    misrounded_bits: list[int] | None = None

    def __add__(self, other: "ErrorStats") -> "ErrorStats":
        return ErrorStats(
            self.inputs + other.inputs,
            self.misrounded + other.misrounded,
            self.special + other.special,
            max(self.worst, other.worst),
            self.failing + other.failing,
            min(filter(None, (self.smallest, other.smallest)), default=None),
            None if self.inputs and other.inputs else other.errors if other.inputs else self.errors,
        )

    def __str__(self) -> str:
        special = f" and {self.special} wrong zeros, signs, infinities or NaNs" * bool(self.special)
        return f"worst error {self.worst:.10g} ULP{special}, {self.misrounded} not correctly rounded"

    def fault(self) -> str | None:
        return self.smallest and self.smallest.sentence.replace(
            _COUNTS, f"{self.failing} of {self.inputs}", 1
        )

    def as_data(self) -> dict[str, Any]:
        counts = {"inputs": self.inputs, "misrounded": self.misrounded, "special": self.special}
        listed = {} if self.misrounded_bits is None else {"misrounded_bits": self.misrounded_bits}
        return counts | {"worst_ulp": self.worst} | listed


_COUNTS = "{counts}"


def error_stats(every: Mapping[str, torch.Tensor], output: Output, expected: Expected) -> ErrorStats:
    """Count the errors of one output. A predicate may look at `every` one of them."""
    got, errors = every[output.name], expected.errors(every[output.name], output)
    inputs = int(expected.domain(output).count_nonzero()) if expected.operator.domain else got.numel()
    misrounded = int(errors.count_nonzero())
    if not misrounded and output.tolerance.ulps >= 0:
        return ErrorStats(inputs, errors=errors)
    failing = failures(every, errors, output, expected)
    count = int(failing.count_nonzero())
    example = _example(got, errors, failing, output, expected) if count else None
    counted = _as_counted(got, errors, failing, output)
    worst = float(counted.nan_to_num(posinf=0).max()) if inputs else 0.0
    return ErrorStats(inputs, misrounded, int(counted.isinf().count_nonzero()), worst, count, example, errors)


def failures(
    every: Mapping[str, torch.Tensor], errors: torch.Tensor, output: Output, expected: Expected
) -> torch.Tensor:
    got, tolerance = every[output.name], output.tolerance
    failing = tolerance.exceeded(got, output.right, errors, every)
    # Unless a contract says otherwise, the reference's own result always passes.
    if tolerance.source != BY_CONTRACT and tolerance.ulps >= 0 and not expected.blind:
        failing &= exact.differing(got, output.reference, expected.operator.nan_sign)
    return failing


def _as_counted(
    got: torch.Tensor, errors: torch.Tensor, failing: torch.Tensor, output: Output
) -> torch.Tensor:
    """Where terms cancel, an element's own ULP means nothing, so it counts in those of the largest."""
    tolerance = output.tolerance
    if not (tolerance.absolute or tolerance.allowances):
        return errors
    scaled = torch.zeros_like(errors)
    if got.is_floating_point() and tolerance.ulps >= 0 and got.numel():
        step = torch.finfo(got.dtype).eps * output.right.double().abs().nan_to_num(0, 0, 0).max()
        scaled = ((got.double() - output.right.double()).abs() / step).nan_to_num(0, 0, 0).ceil()
    counted = torch.where(failing | (errors <= tolerance.ulps), errors, scaled)
    if tolerance.absolute and got.is_floating_point() and not output.elementwise and failing.any():
        # A wrong sum may have either sign, which must not read as a fault with zeros or NaNs.
        crossed = failing & got.isfinite() & output.right.isfinite() & (got.sign() != output.right.sign())
        counted[crossed] = sum(exact.bits(x[crossed].abs()).double() for x in (got, output.right))
    return counted


def magnitude(inputs: Any) -> torch.Tensor:
    """The smallest input has the least sum of sizes, with infinities and NaNs last."""
    sizes = [x.abs() if x.is_complex() else x.double().abs() for x in inputs if isinstance(x, torch.Tensor)]
    return torch.stack(sizes).nan_to_num(math.inf, math.inf).sum(0)


def _example(
    got: torch.Tensor, errors: torch.Tensor, failing: torch.Tensor, output: Output, expected: Expected
) -> Example:
    positions, tolerance = failing.flatten().nonzero().flatten(), output.tolerance

    def at(position: torch.Tensor) -> str:
        value, wanted, error = picked((got, output.right, errors), errors.shape, position)
        why = f"{float(error):.10g} ULP" if error.isfinite() else _kind(value.item(), wanted.item())
        return f"got {_show(value)}, wanted {_show(wanted)}" + f" ({why})" * bool(why)

    def place(position: torch.Tensor) -> str:
        index = (
            [int(each) for each in torch.unravel_index(position, errors.shape)]
            if errors.dim() > 1
            else int(position)
        )
        return f"element {index}"

    advice = hint(got, output, failing, expected)
    if tolerance.ulps < 0:
        where = f", first at {place(positions[0])}" * (len(positions) < got.numel())
        return Example(math.inf, f"your predicate does not hold for {output.name}{where}")
    # Inputs of several shapes may belong to no one element.
    with suppress(RuntimeError, ValueError):
        sizes = magnitude(picked(expected.call.args if output.elementwise else (), errors.shape, positions))
        smallest = positions[sizes.argmin()]
        given = ", ".join(map(_show, picked(expected.call.args, errors.shape, smallest)))
        which = f" in {output.name}" * (output.name != "the result")
        return Example(
            float(sizes.min()),
            f"{_COUNTS} inputs exceed {tolerance}. The smallest is {given}: {at(smallest)}{which}",
            advice,
        )
    pair = picked((got, output.right), errors.shape, positions)
    gaps = pair[0] - pair[1] if got.is_complex() else pair[0].double() - pair[1].double()
    worst = positions[gaps.abs().nan_to_num(math.inf, math.inf).argmax()]
    sentence = f"in {output.name}, {_COUNTS} elements exceed the tolerance of {tolerance}. "
    sentence += f"The worst is {place(worst)}: {at(worst)}. The tolerance was set from {tolerance.source}"
    return Example(math.inf, sentence, advice)


def _kind(got: Any, wanted: Any) -> str:
    if not isinstance(wanted, float):
        return ""
    if math.isnan(got) != math.isnan(wanted):
        return "a NaN on one side only"
    if math.copysign(1, got) != math.copysign(1, wanted):
        return "the wrong sign of zero" if got == wanted else "the wrong sign"
    return "flushed to zero" if got == 0 and math.isfinite(wanted) else "an infinity on one side only"


def _show(element: Any) -> str:
    if not isinstance(element, torch.Tensor):
        return repr(element)
    if element.is_complex():
        return repr(element.item())
    pattern = int(exact.bits(element)) % (1 << 8 * element.itemsize)
    return f"{element.item()!r} (0x{pattern:0{2 * element.itemsize}X})"
