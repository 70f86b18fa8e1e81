"""Timing a case that has passed, in such a way that what is timed is what was checked."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import torch

from workbench.backend.interpreter import running_on
from workbench.backend.torch_compat import compiled_afresh
from workbench.calls.call import Call, Function
from workbench.calls.case import Case
from workbench.checking.judging.envelope import Envelope
from workbench.checking.reference.expected import Expected
from workbench.checking.running import failure
from workbench.checking.running.outcome import evaluate, with_out
from workbench.checking.verdict import Verdict
from workbench.profiling.clock import Clock
from workbench.profiling.timing import Contender, ContenderError, Measurement, Timer, measure, repeat
from workbench.records.format import FORWARD, WRONG
from workbench.records.schema import contender
from workbench.study import passes


class Timed(NamedTuple):
    """The verdicts are on the results of the timed calls, by contender."""

    verdicts: dict[str, Verdict]
    measurement: Measurement | None


@dataclass(frozen=True)
class Bench:
    """`compiled` adds the reference under torch.compile as a contender.

    baseline: the rival that is timed in the reference's place, on each case that it has passed.
    """

    device: torch.device
    clock: Clock
    timer: Timer
    compiled: bool
    baseline: str | None = None
    _by_case: dict[tuple[str, str], Function] = field(default_factory=dict)

    def time(
        self, judged: Mapping[str, Function], expected: Expected, case: Case, which: str, measured: bool
    ) -> Timed:
        """Time one pass of the candidate and its rivals, or if it is `measured`, only call them."""
        envelopes = {name: Envelope(expected, gradients=which != FORWARD) for name in judged}
        watched: dict[str, Contender] = {
            name: partial(passes.step_of, each, which, envelopes[name].add) for name, each in judged.items()
        }
        call = with_out(expected.call, expected.reference.results) if case.out else expected.call
        measurement = None
        try:
            with (
                running_on(self.device),
                torch.set_grad_enabled(call.incoming is not None or torch.is_grad_enabled()),
            ):
                if measured:
                    repeat(watched, call, self.clock)
                else:
                    baselines = {
                        name: partial(passes.step_of, each, which, None)
                        for name, each in self._baselines(expected, case, call).items()
                        if name != "baseline" or not self.stand_in(judged)
                    }
                    traffic = passes.traffic(expected, which, case.bytes)
                    contenders: dict[str, Contender] = {
                        "candidate": watched["candidate"],
                        **baselines,
                        **watched,
                    }
                    measurement = measure(
                        contenders, call, traffic, self.timer_for(case), self.clock, watched
                    )
        except ContenderError as error:
            if error.name not in judged:
                raise error.__cause__ or error from None
            verdict = self._blamed(error.cause, judged[error.name])
            others = {name: each for name, each in judged.items() if name != error.name}
            rest = (
                self.time(others, expected, case, which, measured)
                if "candidate" in others
                else Timed({}, None)
            )
            return Timed(rest.verdicts | {error.name: verdict}, rest.measurement)
        return Timed({name: _over_all_calls(each) for name, each in envelopes.items()}, measurement)

    def stand_in(self, contenders: Collection[str]) -> str | None:
        """Name the rival that takes the reference's place among these contenders."""
        return self.baseline if self.baseline and contender(self.baseline) in contenders else None

    def timer_for(self, case: Case) -> Timer:
        return replace(self.timer, method=case.timer or self.timer.method)

    def _blamed(self, error: Exception | str, function: Function) -> Verdict:
        if isinstance(error, str):
            return Verdict(WRONG, error)
        found = failure.of_error(error, function)
        return Verdict(found.status, f"while it was timed: {found.reason}")

    def _baselines(self, expected: Expected, case: Case, call: Call) -> dict[str, Function]:
        found = {"baseline": expected.operator.reference}
        if self.compiled:
            afresh = compiled_afresh(expected.operator.reference)
            function = self._by_case.setdefault((expected.operator.name, case.name), afresh)
            try:
                evaluate(function, call.copy())
                found["compiled"] = function
            except Exception as error:
                warnings.warn(f"torch.compile is left out: {failure.explain(error)[:300]}", stacklevel=2)
        return found


def _over_all_calls(envelope: Envelope) -> Verdict:
    if (verdict := envelope.verdict()).status != WRONG:
        # Its errors take 16 bytes for each element, which the next contender and the next pass need.
        return Verdict(verdict.status, verdict.detail)
    return replace(
        verdict, detail=f"it passed once, but not in all of {envelope.calls} calls: {verdict.detail}"
    )
