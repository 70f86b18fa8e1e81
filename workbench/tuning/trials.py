"""Judging many configurations of one function, quickly."""

from dataclasses import replace
from typing import Any

import torch

from workbench.calls.call import Function
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.judging import exact
from workbench.checking.judging.judge import judge
from workbench.checking.running.fences import POISONS, Fenced
from workbench.checking.running.run import run_twice
from workbench.checking.verdict import Verdict
from workbench.records.format import PASSED, WRONG

_ALIGNED = 1024
_PASS = Verdict(PASSED, "")


class Trials:
    """It serves a candidate whose cases have one dtype, and asks the reference only once for each."""

    def __init__(self, checker: Checker, candidate: Candidate) -> None:
        self._checker, self._candidate = checker, candidate
        self._cases = [(case, checker.expect(candidate, case)) for case in checker.cases(candidate)]
        self._trusted: dict[str, exact.Tensors] = {}
        self._sweep = checker.sweep(candidate, candidate.cases[0])
        if self._sweep:
            # At a round length the sweep needs no binary but that of the cases.
            count = len(self._sweep.call.args[0])
            self._sweep = self._sweep.under(candidate.ulps).at(
                torch.arange(count + -count % _ALIGNED) % count
            )

    def quick(self, function: Function) -> Verdict:
        """Judge it on the cases and the sweep. Results that equal those of an earlier pass need no oracle."""
        for case, expected in self._cases:
            # Without the poison, an unwritten result could be the previous configuration's.
            with Fenced(POISONS[0]):
                outcome = self._checker.run(replace(self._candidate, function=function), expected, case.out)
            left: list[Any] = [
                *outcome.results,
                *outcome.gradients.values(),
                *outcome.arguments.tensors().values(),
            ]
            if outcome.fault or not exact.same(left, self._trusted.get(case.name, ())):
                if (verdict := judge(outcome, expected)).status != PASSED:
                    return verdict
                self._trusted[case.name] = left
        verdict = (
            judge(run_twice(function, self._sweep.call, self._checker.device), self._sweep)
            if self._sweep
            else _PASS
        )
        # A launcher may only take its cases' shapes. `thorough` decides later whether it had to take this
        # one.
        return verdict if verdict.status == WRONG else _PASS

    def thorough(self, function: Function) -> Verdict:
        """Judge it on all that an iteration has to pass."""
        candidate = replace(self._candidate, function=function)
        for row in self._checker.rows(candidate):
            if (verdict := self._checker.check(candidate, row)).status != PASSED:
                return verdict
        return _PASS
