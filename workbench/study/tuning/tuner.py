"""The best settings for one dtype: search, race the leaders, check the winner, and time it afresh."""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from statistics import geometric_mean, median
from typing import Any

from workbench.backend.device import chip_of
from workbench.profiling import statistics
from workbench.profiling.compilers import LIMIT_S, Compilers
from workbench.profiling.sampling import Sampler
from workbench.profiling.search import Point, Search, race, ranked
from workbench.records.format import FAILED, NOT_RUN, PASSED
from workbench.study import failure
from workbench.study.bench import Attempt, Bench, Function
from workbench.study.inspection import compile_call, form_of, require_compiling
from workbench.study.progress import progress
from workbench.study.tuning.referee import Referee
from workbench.study.tuning.space import Axes, with_settings
from workbench.study.tuning.trial_log import Outcome, TrialLog

_FIRST_LOOK = 5  # samples, which tell a clear loser
_ROUND = 11
_CONTENDING = 1.05
_MOST_FINALISTS = 12
_MOST_REASON = 200
_CALL_OVERHEAD_US = 100  # of clearing the cache
_MOST_INTERPRETED = 12


class Tuner:
    def __init__(self, bench: Bench, attempt: Attempt, axes: Axes, sweep: bool, log: TrialLog) -> None:
        self._bench, self._attempt, self._axes, self._sweep, self._log = bench, attempt, axes, sweep, log
        self._referee = Referee(bench, attempt)
        self._function: Callable[[Point], Function] = cache(
            lambda point: with_settings(attempt.function, self._settings(point))
        )
        self._samplers = [Sampler(*each.arguments(), bench.device) for each in self._referee.trials]
        self._outcomes: dict[Point, Outcome] = {}

    def run(self) -> dict[str, Any]:
        """The `tuning` of a record. `settings` is empty unless they are shown to beat the function's own."""
        start = time.monotonic()
        own = self._referee.quick(self._attempt.function)
        failure.require_working(self._bench.device)
        winner = self._winner()
        found = {"settings": {}} if winner is None else self._confirmed(winner, own[0] == PASSED)
        trials = [
            [list(self._settings(point).values()), *outcome]
            for point, outcome in sorted(self._outcomes.items())
        ]
        self._log.discard()
        seconds = round(time.monotonic() - start, 1)
        return found | {"space": self._axes, "sweep": self._sweep, "seconds": seconds, "trials": trials}

    def check_only(self) -> dict[str, Any]:
        """With no GPU: a sample that has every value, interpreted and compiled."""
        points = Search([*map(len, self._axes.values())], sweep=True).wanted({})[:_MOST_INTERPRETED]
        trials, right = [], []
        for point in progress(sorted(points), "checking configurations"):
            status, reason = self._referee.quick(self._function(point))
            if status == PASSED and (reason := self._compile_error(self._function(point))):
                status = FAILED
            trials.append([list(self._settings(point).values()), status, reason[:_MOST_REASON] or None])
            right += [self._settings(point)] * (status == PASSED)
        stands_in = right and self._referee.quick(self._attempt.function)[0] != PASSED
        return {
            "settings": right[0] if stands_in else {},
            "space": self._axes,
            "sweep": self._sweep,
            "trials": trials,
        }

    def _compile_error(self, function: Function) -> str:
        try:
            require_compiling(function, self._referee.trials[0].build(), chip_of(self._bench.device))
        except Exception as error:
            return failure.explain(error)
        return ""

    def _winner(self) -> Point | None:
        search = Search([*map(len, self._axes.values())], self._sweep)
        forms = [[*map(form_of, each.build())] for each in self._referee.trials]
        chip = chip_of(self._bench.device)
        own = cache(partial(self._referee.thorough, self._attempt.function))
        with Compilers(
            lambda point: [compile_call(self._function(point), each, chip) for each in forms]
        ) as compilers:
            while times := self._explore(search, compilers):
                leaders = ranked(times)[:_MOST_FINALISTS]
                finalists = [each for each in leaders if times[each] <= _CONTENDING * times[leaders[0]]]
                winner = race(finalists, lambda point: self._time(self._function(point), _ROUND))
                verdict = self._referee.thorough(self._function(winner))
                if verdict[0] == PASSED:
                    return winner
                self._note(winner, verdict)
                if verdict == own():  # the fault is the function's, whatever its settings
                    break
        return None

    def _explore(self, search: Search, compilers: Compilers) -> dict[Point, float]:
        """The times of the right configurations, once the search wants no more."""
        title = f"tuning {self._attempt.operator.name}"
        with progress(None, title, unit=" configurations") as bar:
            while wanted := search.wanted(self._times()):
                resumed = {each: known for each in wanted if (known := self._log.get(self._settings(each)))}
                self._outcomes |= resumed
                if not resumed:
                    self._try(*compilers.next(wanted))
                bar.total = len(self._outcomes) + len(wanted)
                bar.update(len(resumed) or 1)
        return {point: each for point, each in self._times().items() if each < math.inf}

    def _try(self, point: Point, compiled: bool) -> None:
        function, timer = self._function(point), self._bench.timer
        crashed = (NOT_RUN, f"the compiler crashed, or took over {LIMIT_S} s")
        if (verdict := self._referee.quick(function) if compiled else crashed)[0] != PASSED:
            return self._note(point, verdict)
        typical = self._time(function, _FIRST_LOOK)
        if self._sweep:  # for as long as a study times a contender
            count = math.ceil(2000 * timer.rep_ms / (typical + _CALL_OVERHEAD_US))
            typical = median(self._time(function, count) for _ in range(timer.rounds))
        return self._note(point, (PASSED, float(f"{typical:.4g}")))

    def _note(self, point: Point, outcome: Outcome) -> None:
        status, detail = outcome
        self._outcomes[point] = status, detail if status == PASSED else detail[:_MOST_REASON]
        self._log.add(self._settings(point), self._outcomes[point])
        # After logging, so that a resumed search goes round a crash.
        failure.require_working(self._bench.device)

    def _confirmed(self, winner: Point, own_passed: bool) -> dict[str, Any]:
        """The samples that chose the winner flatter it, so its gain comes from new ones."""
        settings, timer = self._settings(winner), self._bench.timer
        pair = [self._function(winner), *[self._attempt.function] * own_passed]
        rounds: list[list[list[float]]] = [[] for _ in pair]
        for turn in range(timer.rounds):
            for which in list(range(len(pair)))[:: 1 if turn % 2 else -1]:
                rounds[which].append([self._time(pair[which], _ROUND)])
        found = {
            "settings": settings,
            "fastest": settings,
            "time_us": round(statistics.typical(rounds[0]), 3),
        }
        if own_passed:
            gain = statistics.compare(rounds[1], rounds[0], timer.tolerance, timer.confidence)
            found |= {"gain": round(gain.ratio, 4), "interval": [round(gain.low, 4), round(gain.high, 4)]}
            if gain.verdict != "faster" and self._referee.thorough(self._attempt.function)[0] == PASSED:
                found["settings"] = {}
        return found

    def _time(self, function: Function, count: int) -> float:
        return geometric_mean(median(each.times_us(function, count)) for each in self._samplers)

    def _times(self) -> dict[Point, float]:
        return {
            point: detail if status == PASSED else math.inf
            for point, (status, detail) in self._outcomes.items()
        }

    def _settings(self, point: Point) -> dict[str, Any]:
        return {name: values[place] for (name, values), place in zip(self._axes.items(), point, strict=True)}
