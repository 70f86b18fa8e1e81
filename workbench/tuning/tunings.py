"""A tuned iteration: a search for each dtype, whose winner is then run like any other candidate."""

from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

import torch
import triton

from workbench.backend.device import platform_of
from workbench.calls.case import Case
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.fingerprint import fingerprint
from workbench.kernels.elementwise import Elementwise, winners
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.profiling.timing import Timer
from workbench.provenance.source import source_of
from workbench.records.schema import Tuning
from workbench.tuning import stored_winners
from workbench.tuning.space import Space, axes_of, kernel_behind, with_settings
from workbench.tuning.trial_log import TrialLog
from workbench.tuning.tuner import Tuner

_DENSE_LAYOUTS = ("contiguous", "transposed", "permuted")


class Tunings:
    """`candidate` has the function whose settings are tuned, without any winner that it had before."""

    def __init__(
        self, checker: Checker, timer: Timer, given: Candidate, space: Space | None, sweep: bool
    ) -> None:
        self._checker, self._timer, self._sweep = checker, timer, sweep
        function = given.function
        if given.source.configured and given.cases and not isinstance(function, Elementwise):
            function = kernel_behind(function, checker.build(given.operator, checker.cases(given)[0]))
        self._kernel = function if isinstance(function, Elementwise) else None
        function = self._kernel.configure() if self._kernel else function
        self._axes = axes_of(function, space)
        self.candidate = replace(given, function=function, source=source_of(function), tuned=True)

    def by_dtype(self) -> dict[torch.dtype | None, Candidate]:
        cases: defaultdict[torch.dtype | None, list[Case]] = defaultdict(list)
        for case in self.candidate.cases:
            cases[self._checker.form(self.candidate, case).dtype].append(case)
        return {dtype: replace(self.candidate, cases=each) for dtype, each in cases.items()}

    def asked(self, candidate: Candidate) -> Tuning:
        return Tuning(
            settings={}, space=self._axes, sweep=self._sweep, cases=[case.name for case in candidate.cases]
        )

    def answers(self, tuning: Tuning, candidate: Candidate) -> bool:
        """Say whether a logged tuning is of this search. The order of the axes counts."""
        asked = self.asked(candidate)
        return ([*tuning.space.items()], tuning.sweep, tuning.cases) == (
            [*asked.space.items()],
            asked.sweep,
            asked.cases,
        )

    def search(self, candidate: Candidate) -> Tuning:
        checker = self._checker
        work = [
            [case.as_data(), checker.setup_hash(candidate, case.build)] for case in checker.cases(candidate)
        ]
        machine = [asdict(platform_of(checker.device)), triton.__version__, checker.seed]
        log = TrialLog([candidate.source.hash, work, machine, self._sweep])
        tuner = Tuner(checker, self._timer, candidate, self.asked(candidate), log)
        found = tuner.run() if checker.device.type == "cuda" else tuner.check_only()
        return found.updated(ran=self.fingerprint(candidate, found))

    def fingerprint(self, candidate: Candidate, tuning: Tuning) -> str:
        """Hash all that a search's answer rests on, down to what its winner runs."""
        checker, winner = (
            self._checker,
            replace(candidate, function=with_settings(candidate.function, tuning.settings)),
        )
        work = [
            (case.as_data(), checker.setup_hash(candidate, case.build), fingerprint(checker, winner, case))
            for case in checker.cases(candidate)
        ]
        return source_of((candidate.source.hash, work, triton.__version__, checker.seed)).hash

    def winner(self, dtype: Any, tuning: Tuning) -> winners.Entry:
        assert self._kernel
        return {
            "kernel": self._kernel.definition.name,
            **asdict(platform_of(self._checker.device)),
            "dtype": dtype_name(dtype),
            "settings": tuning.settings,
            "gain": tuning.gain if tuning.settings else 1.0,
            "source_hash": self._kernel.definition.source_hash,
        }

    def store(self, candidate: Candidate, dtype: Any, tuning: Tuning) -> None:
        if self._kernel and tuning.fastest is not None and all(map(_is_dense, candidate.cases)):
            stored_winners.add(self.winner(dtype, tuning), winners.own_file())
            self._kernel.forget_plans()


def _is_dense(case: Case) -> bool:
    return case.build is None and case.layout in _DENSE_LAYOUTS and "number" not in case.values
