"""Errors added up over any number of batches, with the smallest input that fails."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.checking import exact, ulp
from workbench.checking.allowance import Allowance
from workbench.checking.answers import Answers, Tensors, picked
from workbench.errors import BadInput


@dataclass
class Tally:
    allowed: float | Allowance = math.inf
    nan_sign: bool = False
    domain: Callable[..., torch.Tensor] | None = None
    teaches: Allowance | None = None
    """For the tally of a reference, the allowance that its errors set."""

    inputs: int = 0
    misrounded: int = 0
    special: int = 0
    """Those of the misrounded whose error is not a number of ULPs."""
    worst: float = 0.0
    failing: int = 0
    _smallest: tuple[float, str] | None = field(default=None, repr=False)

    def errors(self, answers: Answers, got: Tensors) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each output, every element's error and whether it fails."""
        found = []
        for i, (ours, wanted) in enumerate(zip(got, answers.wanted, strict=True)):
            errors = ulp.distance(ours, wanted, self.nan_sign)
            if self.domain:
                errors = torch.where(self._judged(answers), errors, 0)
            if not isinstance(self.allowed, Allowance):
                failing = errors > self.allowed
            else:
                failing = self.allowed.exceeded(ours, wanted, errors, i)
                if answers.own is not None:  # the reference's own result always passes
                    failing &= exact.differing(ours, answers.own[i], self.nan_sign)
            found.append((errors, failing))
        return found

    def add(self, answers: Answers, got: Tensors) -> torch.Tensor:
        """Count a batch in. Returns the errors of its first output."""
        self.inputs += int(self._judged(answers).count_nonzero()) if self.domain else got[0].numel()
        found = self.errors(answers, got)
        for i, ((errors, failing), ours, wanted) in enumerate(zip(found, got, answers.wanted, strict=True)):
            if misrounded := int(errors.count_nonzero()):
                self.misrounded += misrounded
                self.special += int(errors.isinf().count_nonzero())
                self.worst = max(self.worst, float(errors.nan_to_num(posinf=0).max()))
                if self.teaches:
                    self.teaches.learn(ours, wanted, errors)
                if count := int(failing.count_nonzero()):
                    self.failing += count
                    size, text = _example(answers, ours, wanted, errors, failing)
                    example = size, text + f" in output {i}" * (len(got) > 1)
                    self._smallest = min(example, self._smallest or example)
        return found[0][0]

    def _judged(self, answers: Answers) -> torch.Tensor:
        inside = self.domain(*answers.inputs) if self.domain else None
        if not isinstance(inside, torch.Tensor) or inside.dtype != torch.bool:
            raise BadInput("an operator's domain must return a bool tensor")
        return inside.broadcast_to(answers.wanted[0].shape)

    def limit(self) -> str:
        return str(self.allowed) if isinstance(self.allowed, Allowance) else f"{self.allowed:.10g} ULP"

    def fault(self) -> str | None:
        if self._smallest is None:
            return None
        _, example = self._smallest
        return f"{self.failing} of {self.inputs} inputs exceed {self.limit()}. The smallest is {example}"

    def summary(self) -> str:
        special = f" and {self.special} wrong zeros, signs, infinities or NaNs" * bool(self.special)
        return f"worst error {self.worst:.10g} ULP{special}, {self.misrounded} not correctly rounded"

    def as_data(self) -> dict[str, Any]:
        counts = {"inputs": self.inputs, "misrounded": self.misrounded, "special": self.special}
        return counts | {"worst_ulp": self.worst}


def magnitude(inputs: Any) -> torch.Tensor:
    """What "smallest" means: the sum of the inputs' sizes, with infinities and NaNs last."""
    sizes = [x.abs() if x.is_complex() else x.double().abs() for x in inputs if isinstance(x, torch.Tensor)]
    return torch.stack(sizes).nan_to_num(math.inf, math.inf).sum(0)


def _example(
    answers: Answers, got: torch.Tensor, wanted: torch.Tensor, errors: torch.Tensor, failing: torch.Tensor
) -> tuple[float, str]:
    positions = failing.flatten().nonzero().flatten()
    size, at, given = math.inf, positions[0], f"element {int(positions[0])}"
    with suppress(RuntimeError, ValueError):  # not elementwise, so no inputs are one element's
        sizes = magnitude(picked(answers.inputs, got.shape, positions))
        size, at = float(sizes.min()), positions[sizes.argmin()]
        given = ", ".join(map(_show, picked(answers.inputs, got.shape, at)))
    ours, right, error = picked((got, wanted, errors), got.shape, at)
    why = f"{float(error):.10g} ULP" if error.isfinite() else _kind(ours.item(), right.item())
    return size, f"{given}: got {_show(ours)}, wanted {_show(right)}" + f" ({why})" * bool(why)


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
