"""Running and judging one variation."""

import time
import warnings
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import torch

from workbench.backend.interpreter.trace import TooSlow
from workbench.calls.call import Function
from workbench.calls.space import Invalid, Space
from workbench.checking.judging.judge import judge
from workbench.checking.judging.tolerance import Tolerance
from workbench.checking.operator import Ulps
from workbench.checking.production.recompiles import Seen, seen_in
from workbench.checking.reference.expected import Expected
from workbench.checking.running.on_the_chip import UNFIT, as_on_the_chip
from workbench.checking.running.outcome import Outcome, with_out
from workbench.checking.running.run import Conditions, run_fenced
from workbench.checking.running.strays import Strays
from workbench.checking.variations.edits import NotApplicable
from workbench.checking.variations.fairness import expected_of
from workbench.checking.variations.variation import Origin, Variation
from workbench.checking.verdict import Verdict
from workbench.records.format import FAILED, PASSED, WRONG

_MOST_REASON = 120


class Ending(Enum):
    PASSED = auto()
    FAULTY = auto()
    REFUSED = auto()
    DROPPED = auto()
    POINTLESS = auto()


class Trial(NamedTuple):
    """`cause` says why it was refused or dropped. The rest is there as far as it got."""

    variation: Variation
    ending: Ending
    cause: str = ""
    verdict: Verdict | None = None
    space: Space | None = None
    outcome: Outcome | None = None
    expected: Expected | None = None

    @property
    def symptom(self) -> Any:
        """What two failures share if they show the same fault."""
        if self.ending is not Ending.FAULTY or self.verdict is None:
            return None
        if failure := self.verdict.failure:
            return failure.status, failure.kind, failure.line
        return WRONG, next((each.output for each in self.verdict.mismatches), "")


@dataclass(frozen=True)
class Trials:
    """`start` has an elementwise operator's tolerances. With `out`, the candidate is given `out=`.

    seen: the sizes and constexprs of each call that has passed.
    """

    function: Function
    example: Expected
    origin: Origin
    device: torch.device
    ulps: Ulps = None
    start: tuple[Tolerance, ...] = ()
    out: bool = False
    conditions: Conditions = field(default_factory=Conditions)
    seen: list[Seen] = field(default_factory=list)
    strays: Strays = field(default_factory=Strays)

    def expected(self, variation: Variation) -> tuple[Space, Expected]:
        if not variation.sizes and not variation.edits:
            return self.origin.space, self.example
        # torch warns of what it finds odd, such as the variance of one element.
        with warnings.catch_warnings(action="ignore"):
            return expected_of(variation, self.origin, self.example, self.ulps, self.start)

    def __call__(self, variation: Variation) -> Trial:
        try:
            space, expected = self.expected(variation)
        except NotApplicable:
            return Trial(variation, Ending.POINTLESS)
        except Invalid as invalid:
            return Trial(variation, Ending.DROPPED, str(invalid))
        except torch.OutOfMemoryError:
            return Trial(variation, Ending.DROPPED, "a tensor would be too large")
        call = expected.given or expected.call
        call = with_out(call, expected.reference.results) if self.out else call
        conditions = replace(self.conditions, configuration=variation.configuration)
        with warnings.catch_warnings(action="ignore"):
            try:
                outcome = run_fenced(self.function, call, self.device, conditions=conditions)
            except TooSlow:
                late = time.monotonic() > conditions.deadline
                return Trial(variation, Ending.DROPPED, "time ran out" if late else "it would take too long")
            outcome, verdict = self._judged(outcome, expected, variation)
            may_stray = verdict and self.device.type == "cuda" and outcome.launches and variation.sizes
            if may_stray and (stray := self.strays.of(self.function, call, variation.configuration)):
                verdict = judge(outcome := replace(outcome, fault=stray), expected)
            fault = outcome.fault
            if fault and fault.kind == UNFIT:
                return Trial(variation, Ending.DROPPED, UNFIT, outcome=outcome)
            if fault and expected is not self.example and (fault.refused or fault.in_interpreter):
                cause = fault.reason.strip().splitlines()[-1][:_MOST_REASON]
                if fault.in_interpreter:
                    return Trial(
                        variation,
                        Ending.DROPPED,
                        f"Triton's interpreter stopped it: {cause}",
                        outcome=outcome,
                    )
                return Trial(variation, Ending.REFUSED, cause, outcome=outcome)
        if verdict:
            self.seen.append(seen_in(space, outcome.launches))
        if expected.given:
            verdict = replace(verdict, call=verdict.call and expected.given)
        ending = {PASSED: Ending.PASSED, WRONG: Ending.FAULTY, FAILED: Ending.FAULTY}.get(
            verdict.status, Ending.DROPPED
        )
        cause = verdict.detail.partition(":")[0][:_MOST_REASON] if ending is Ending.DROPPED else ""
        return Trial(variation, ending, cause, verdict, space, outcome, expected)

    def _judged(self, outcome: Outcome, expected: Expected, variation: Variation) -> tuple[Outcome, Verdict]:
        """Judge a run, and with no GPU also hold its launches to the target.

        A full compile takes seconds, so it is only made for a failure that a GPU may have no room for.
        """
        if self.device.type != "cpu":
            return outcome, judge(outcome, expected)
        verdict = judge(outcome := as_on_the_chip(outcome, self.function, fully=False), expected)
        has_grown = any(n > self.origin.sizes.get(name, n) for name, n in variation.sizes.items())
        is_tuned = any(len(each.configurations) > 1 for each in outcome.launches)
        if verdict or not (has_grown or is_tuned):
            return outcome, verdict
        outcome = as_on_the_chip(outcome, self.function)
        return outcome, judge(outcome, expected) if outcome.fault else verdict
