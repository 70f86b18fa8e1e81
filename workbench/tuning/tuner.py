"""The best settings for one dtype: search, race the leaders, check the winner, and time it afresh."""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from statistics import geometric_mean, median
from typing import Any

from workbench.backend.ahead_of_time import compile_call
from workbench.backend.device import chip_of
from workbench.calls.call import Function
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.running import failure
from workbench.checking.verdict import Verdict
from workbench.profiling import statistics
from workbench.profiling.events import CLEARING_US
from workbench.profiling.sampling import Sampler
from workbench.profiling.timing import Timer
from workbench.progress import progress
from workbench.records.format import NOT_RUN, PASSED
from workbench.records.schema import Tuning
from workbench.tuning.compilers import LIMIT_S, Compilers
from workbench.tuning.search import Point, Search, race, ranked
from workbench.tuning.space import with_settings
from workbench.tuning.trial_log import Trial, TrialLog
from workbench.tuning.trials import Trials

# This many samples are enough to tell a configuration that is clearly slower.
_FIRST_LOOK = 5
_ROUND = 11
_CONTENDING = 1.05
_MOST_FINALISTS = 12
_MOST_REASON = 200
_MOST_INTERPRETED = 12


class Tuner:
    def __init__(
        self, checker: Checker, timer: Timer, candidate: Candidate, asked: Tuning, log: TrialLog
    ) -> None:
        self._device, self._timer, self._candidate, self._asked, self._log = (
            checker.device,
            timer,
            candidate,
            asked,
            log,
        )
        self._trials = Trials(checker, candidate)
        self._function: Callable[[Point], Function] = cache(
            lambda point: with_settings(candidate.function, self._settings(point))
        )
        self._calls = [checker.build_with_out(candidate.operator, case) for case in checker.cases(candidate)]
        self._samplers = [Sampler(call, checker.device) for call in self._calls]
        self._tried: dict[Point, Trial] = {}

    def run(self) -> Tuning:
        start = time.monotonic()
        passed_as_given = self._trials.quick(self._candidate.function).status == PASSED
        failure.require_working(self._device)
        winner = self._winner()
        found = {} if winner is None else self._confirmed(winner, passed_as_given)
        self._log.discard()
        return self._tuning(**found, seconds=round(time.monotonic() - start, 1))

    def check_only(self) -> Tuning:
        """With no GPU, interpret and compile a sample of the space that has every value."""
        points = Search([*map(len, self._asked.space.values())], sweep=True).wanted({})[:_MOST_INTERPRETED]
        for point in progress(sorted(points), "checking configurations"):
            verdict = self._trials.quick(self._function(point))
            self._tried[point] = verdict.status, verdict.detail[:_MOST_REASON] or None
        right = [point for point, (status, _) in self._tried.items() if status == PASSED]
        stands_in = right and self._trials.quick(self._candidate.function).status != PASSED
        return self._tuning(settings=self._settings(right[0]) if stands_in else {})

    def _tuning(self, **found: Any) -> Tuning:
        trials = [[[*self._settings(point).values()], *trial] for point, trial in sorted(self._tried.items())]
        return self._asked.updated(**found, trials=trials)

    def _winner(self) -> Point | None:
        search = Search([*map(len, self._asked.space.values())], self._asked.sweep)
        forms, chip = [call.copy("meta") for call in self._calls], chip_of(self._device)
        as_given = cache(partial(self._trials.thorough, self._candidate.function))
        with Compilers(
            lambda point: [compile_call(x.bind(self._function(point)), chip) for x in forms]
        ) as compilers:
            while times := self._explore(search, compilers):
                leaders = ranked(times)[:_MOST_FINALISTS]
                finalists = [each for each in leaders if times[each] <= _CONTENDING * times[leaders[0]]]
                winner = race(finalists, lambda point: self._time(self._function(point), _ROUND))
                verdict = self._trials.thorough(self._function(winner))
                if verdict.status == PASSED:
                    return winner
                self._note(winner, verdict.status, verdict.detail)
                if verdict.detail == as_given().detail:  # The fault is the function's, whatever its settings.
                    break
        return None

    def _explore(self, search: Search, compilers: Compilers) -> dict[Point, float]:
        """Return the times of the right configurations, once the search wants no more."""
        title = f"tuning {self._candidate.operator.name}"
        with progress(None, title, unit=" configurations") as bar:
            while wanted := search.wanted(self._times()):
                resumed = {each: known for each in wanted if (known := self._log.get(self._settings(each)))}
                self._tried |= resumed
                if not resumed:
                    self._try(*compilers.next(wanted))
                bar.total = len(self._tried) + len(wanted)
                bar.update(len(resumed) or 1)
        return {point: each for point, each in self._times().items() if each < math.inf}

    def _try(self, point: Point, compiled: bool) -> None:
        function, timer = self._function(point), self._timer
        crashed = Verdict(NOT_RUN, f"the compiler crashed, or took over {LIMIT_S} s")
        if (verdict := self._trials.quick(function) if compiled else crashed).status != PASSED:
            return self._note(point, verdict.status, verdict.detail)
        typical = self._time(function, _FIRST_LOOK)
        if self._asked.sweep:  # A sweep times each configuration for as long as a study times a contender.
            count = math.ceil(2000 * timer.rep_ms / (typical + CLEARING_US))
            typical = median(self._time(function, count) for _ in range(timer.rounds))
        return self._note(point, PASSED, float(f"{typical:.4g}"))

    def _note(self, point: Point, status: str, detail: Any) -> None:
        self._tried[point] = status, detail if status == PASSED else detail[:_MOST_REASON]
        self._log.add(self._settings(point), self._tried[point])
        # The trial is logged first, so that a resumed search goes round a crash.
        failure.require_working(self._device)

    def _confirmed(self, winner: Point, passed_as_given: bool) -> dict[str, Any]:
        """Time the winner again. The samples that chose it flatter it, so its gain comes from new ones."""
        settings, timer = self._settings(winner), self._timer
        pair = [self._function(winner), *[self._candidate.function] * passed_as_given]
        rounds: list[list[list[float]]] = [[] for _ in pair]
        for turn in range(timer.rounds):
            for which in list(range(len(pair)))[:: 1 if turn % 2 else -1]:
                rounds[which].append([self._time(pair[which], _ROUND)])
        found = {
            "settings": settings,
            "fastest": settings,
            "time_us": round(statistics.typical(rounds[0]), 3),
        }
        if passed_as_given:
            gain = statistics.compare(rounds[1], rounds[0], timer.tolerance, timer.confidence)
            found |= {"gain": round(gain.ratio, 4), "interval": [round(gain.low, 4), round(gain.high, 4)]}
            if gain.verdict != "faster" and self._trials.thorough(self._candidate.function).status == PASSED:
                found["settings"] = {}
        return found

    def _time(self, function: Function, count: int) -> float:
        return geometric_mean(median(each.times_us(function, count)) for each in self._samplers)

    def _times(self) -> dict[Point, float]:
        return {
            point: detail if status == PASSED else math.inf for point, (status, detail) in self._tried.items()
        }

    def _settings(self, point: Point) -> dict[str, Any]:
        return {
            name: values[place]
            for (name, values), place in zip(self._asked.space.items(), point, strict=True)
        }
