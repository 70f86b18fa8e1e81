"""The results of many calls, folded into two that stand for them all."""

from dataclasses import replace

import torch
import triton.language as tl

from workbench.checking.judging import contracts, exact
from workbench.checking.judging.judge import compare
from workbench.checking.reference.expected import Expected
from workbench.checking.running.fences import POISONS
from workbench.checking.running.outcome import Outcome
from workbench.checking.verdict import Verdict
from workbench.kernels.elementwise import elementwise
from workbench.records.format import PASSED, WRONG


@elementwise(outputs=2)
def _widened(bits: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tuple:
    # With the other bits of negative floats flipped, integers sort as the floats do, with NaNs at both ends.
    flip = tl.full((), (1 << bits.dtype.primitive_bitwidth - 1) - 1, bits.dtype)
    key = tl.where(bits < 0, bits ^ flip, bits)
    lower = key < tl.where(low < 0, low ^ flip, low)
    higher = key > tl.where(high < 0, high ^ flip, high)
    return tl.where(lower, bits, low), tl.where(higher, bits, high)


class Envelope:
    """Each element's least and greatest value so far, kept on the device so that no call waits for it.

    A tolerance allows an element an interval, so all calls were right if these two extremes are. Indices
    and predicates are no intervals, so they are judged on the last call.
    """

    def __init__(self, expected: Expected, gradients: bool = False) -> None:
        chosen = tuple(each for each in expected.outputs if (each.role == "gradient") == gradients)
        whole = all(each.exact is not None for each in expected.outputs)
        held = contracts.applied(expected) if whole else expected
        self._intervals = [x.tolerance.interval for x in held.outputs if (x.role == "gradient") == gradients]
        self._chosen, self.calls = replace(expected, outputs=chosen), 0
        self._bounds: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._fault: str | None = None

    def add(self, outcome: Outcome) -> None:
        """Fold in a call's outputs, and poison them, since the next call may be given their memory."""
        got, self.calls = self._chosen.outputs_of(outcome), self.calls + 1
        if fault := exact.form_fault(got, [each.reference for each in self._chosen.outputs]):
            self._fault = fault
            return
        every = [*map(_bits, got)]
        self._bounds = self._bounds or [(x.clone(), x.clone()) for x in every]
        for bits, bounds, interval in zip(every, self._bounds, self._intervals, strict=True):
            if interval:
                _widened(bits, *bounds, out=bounds)
            else:
                bounds[0].copy_(bounds[1].copy_(bits))
        for bits in every:
            bits.fill_(POISONS[0])

    def verdict(self) -> Verdict:
        if self._fault:
            return Verdict(WRONG, self._fault)
        expected = self._chosen
        if expected.random and expected.outputs[0].role == "gradient":
            return Verdict(PASSED, "")  # A random gradient can be judged only beside its own results.
        steady = all(torch.equal(*bounds) for bounds in self._bounds)
        # The extremes of many calls lean to one side by their nature, so they are only judged one by one.
        expected = expected if steady else expected.holding(x.by_element() for x in expected.tolerances)
        for side in range(1 if steady else 2):
            extremes = {
                x.name: _values(each[side], x.reference)
                for x, each in zip(self._chosen.outputs, self._bounds, strict=True)
            }
            if not (verdict := compare(extremes, expected)):
                break
        return verdict


def _bits(x: torch.Tensor) -> torch.Tensor:
    return exact.bits(torch.view_as_real(x) if x.is_complex() else x.to_dense())


def _values(bits: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return torch.view_as_complex(bits.view(like.real.dtype)) if like.is_complex() else bits.view(like.dtype)
