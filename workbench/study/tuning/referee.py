"""Checking many configurations of one function, quickly."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from workbench.checking import exact, launches
from workbench.checking.answers import Answers
from workbench.records.format import PASSED, WRONG
from workbench.study import failure
from workbench.study.bench import Attempt, Bench, Function

Verdict = tuple[str, str]
"""A status and its reason."""

_ALIGNED = 1024


class Referee:
    """For an attempt whose cases have one dtype."""

    def __init__(self, bench: Bench, attempt: Attempt) -> None:
        self._bench, self._attempt, self._device = bench, attempt, bench.device
        self.trials = [bench.trial(attempt, case) for case in bench.sized(attempt.cases)]
        self._trusted: dict[int, Sequence[Any]] = {}
        self._hard = self.trials[0].swept
        if self._hard:  # at a round length they need no binary but the cases' own
            count = len(self._hard.inputs[0])
            self._hard = self._hard.at(torch.arange(count + -count % _ALIGNED) % count)
            self._tallies = attempt.operator.tallies(self._hard.wanted[0].dtype, attempt.ulps)
            if self._hard.own is not None:
                self._tallies[1].add(self._hard, self._hard.own)

    def quick(self, function: Function) -> Verdict:
        """On the hard inputs and the cases. Results that equal an earlier pass's need no oracle."""
        try:
            for position, trial in enumerate(self.trials):
                left = self._left_by(function, *trial.arguments())
                if not _same(left, self._trusted.get(position)):
                    verdict = replace(trial, function=function).check()
                    if verdict["status"] != PASSED:
                        return verdict["status"], verdict["reason"]
                    self._trusted[position] = left
            fault = self._hard and self._fault_on(self._hard, function)
        except (failure.CandidateError, torch.OutOfMemoryError) as error:
            return failure.status_of(error, function, self._device)
        return (WRONG, fault) if fault else (PASSED, "")

    def thorough(self, function: Function) -> Verdict:
        """All that an iteration has to pass."""
        for result, _ in self._bench.verdicts(replace(self._attempt, function=function), {}):
            if result["status"] != PASSED:
                return result["status"], result["reason"]
        return PASSED, ""

    def _left_by(self, function: Function, inputs: Sequence[Any], out: dict[str, Any]) -> list[Any]:
        with launches.Fenced(0x55):  # or else an unwritten result could be the previous configuration's
            got = failure.call(function, self._device, *inputs, **out)
        return [each for each in (*exact.as_outputs(got), *inputs) if isinstance(each, torch.Tensor)]

    def _fault_on(self, hard: Answers, function: Function) -> str | None:
        # A launcher may be written for its cases' shapes alone. `thorough` says whether it had to cope.
        with suppress(failure.CandidateError):
            got, fault = launches.run_fenced(partial(failure.call, function, self._device), hard.inputs)
            if fault := fault or exact.form_fault(got, hard.wanted):
                return fault
            tally = replace(self._tallies[0])
            tally.add(hard, got)
            return tally.fault()
        return None


def _same(ours: Sequence[Any], trusted: Sequence[Any] | None) -> bool:
    return (
        trusted is not None and not exact.form_fault(ours, trusted) and not exact.input_fault(ours, trusted)
    )
