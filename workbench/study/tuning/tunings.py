"""A tuned iteration: a search for each dtype, whose winner is then run like any other attempt."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from workbench.backend.device import platform_of
from workbench.backend.source import source_of
from workbench.kernels.elementwise import Elementwise, winners
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.study import stored_winners
from workbench.study.bench import Attempt, Bench, Result
from workbench.study.case import Case
from workbench.study.tuning.space import Axes, Space, axes_of, kernel_behind, with_settings
from workbench.study.tuning.trial_log import TrialLog
from workbench.study.tuning.tuner import Tuner

_DENSE_LAYOUTS = ("contiguous", "transposed", "permuted")


class Tunings:
    def __init__(self, bench: Bench, space: Space | None, sweep: bool, store: bool) -> None:
        self._bench, self._space, self._sweep, self._store = bench, space, sweep, store
        self._axes: dict[str, Axes] = {}
        self._kernels: dict[str, Elementwise] = {}

    def prepared(self, attempt: Attempt) -> Attempt:
        """With the function that has the settings to tune, and without any winner that it had before."""
        function, operator = attempt.function, attempt.operator
        if attempt.source.configured and attempt.cases and not isinstance(function, Elementwise):
            inputs = self._bench.builder(operator, self._bench.sized(attempt.cases)[0])()
            function = kernel_behind(function, inputs)
        if isinstance(function, Elementwise):
            self._kernels[operator.name], function = function, function.configure()
        self._axes[operator.name] = axes_of(function, self._space)
        return replace(attempt, function=function, source=source_of(function), vary=with_settings)

    def run(self, attempt: Attempt, earlier: Mapping[str, Result], results: list[Result]) -> None:
        by_dtype: defaultdict[Any, list[Case]] = defaultdict(list)
        for case in attempt.cases:
            by_dtype[self._bench.dtype_of(attempt.operator, case)].append(case)
        for dtype, cases in by_dtype.items():
            own = replace(attempt, cases=cases)
            tuning = self._logged(own, dtype, earlier)
            reusable = earlier if tuning else {}
            tuning = tuning or self.tune(own, dtype)
            first = len(results)
            try:
                self._bench.run(replace(own, function=own.as_run(tuning)), reusable, results)
            finally:
                for result in results[first:]:
                    result["settings"] = tuning["settings"]
                    if result["case"]["name"] == cases[0].name:
                        result["tuning"] = tuning
            self._keep(own, dtype, tuning)

    def _heads(self, attempt: Attempt, dtype: Any) -> list[Result]:
        return list(self._bench.heads(attempt, [(case, dtype) for case in self._bench.sized(attempt.cases)]))

    def _logged(self, attempt: Attempt, dtype: Any, earlier: Mapping[str, Result]) -> dict[str, Any] | None:
        tuning = earlier.get(attempt.cases[0].name, {}).get("tuning", {})
        asked = (
            [*self._axes[attempt.operator.name].items()],
            self._sweep,
            [case.name for case in attempt.cases],
        )
        same = ([*tuning.get("space", {}).items()], tuning.get("sweep"), tuning.get("cases")) == asked
        heads = self._heads(attempt, dtype)
        current = all(self._bench.holds(earlier.get(each["case"]["name"], {}), each) for each in heads)
        return dict(tuning) if same and current else None

    def tune(self, attempt: Attempt, dtype: Any) -> dict[str, Any]:
        """The search alone, for a prepared attempt whose cases have this dtype."""
        bench, heads = self._bench, self._heads(attempt, dtype)
        work = [[each[key] for key in ("case", "source_hash", "setup_hash")] for each in heads]
        machine = [asdict(platform_of(bench.device)), heads[0]["environment"]["triton"], bench.seed]
        log = TrialLog([work, machine, self._sweep])
        tuner = Tuner(bench, attempt, self._axes[attempt.operator.name], self._sweep, log)
        tuning = tuner.run() if bench.device.type == "cuda" else tuner.check_only()
        return tuning | {"cases": [case.name for case in attempt.cases]}

    def entry(self, attempt: Attempt, dtype: Any, tuning: dict[str, Any]) -> winners.Entry:
        definition = self._kernels[attempt.operator.name].definition
        return {
            "kernel": definition.name,
            **asdict(platform_of(self._bench.device)),
            "dtype": dtype_name(dtype),
            "settings": tuning["settings"],
            "gain": tuning.get("gain") if tuning["settings"] else 1.0,
            "source_hash": definition.source_hash,
        }

    def _keep(self, attempt: Attempt, dtype: Any, tuning: dict[str, Any]) -> None:
        kernel = self._kernels.get(attempt.operator.name)
        if kernel and self._store and "fastest" in tuning and all(map(_is_dense, attempt.cases)):
            stored_winners.add(self.entry(attempt, dtype, tuning), winners.own_file())
            kernel.forget_plans()


def _is_dense(case: Case) -> bool:
    return case.build is None and case.layout in _DENSE_LAYOUTS and "number" not in case.values
