"""A study: operators, their cases, and the iterations in order."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from workbench.backend.device import platform_of, resolve
from workbench.errors import BadInput
from workbench.profiling.timing import Timer
from workbench.records import journal, published
from workbench.records.csv_rows import loosely
from workbench.records.format import FAILED, WRONG
from workbench.records.frame import read_logs
from workbench.records.store import Store
from workbench.reporting import plots, tables
from workbench.study.bench import Bench, Function
from workbench.study.case import Case
from workbench.study.operator import Operator, Tolerance, as_operator, check_tolerance
from workbench.study.source import source_of

_MOST_PROBLEMS = 3


class Study:
    """Checks, times and logs each iteration beside a reference.

    reference: the torch function to match and beat, or an Operator, or several Operators.
    device: "cpu", "cuda:N", or None for the GPU if there is one. The CPU checks but never times.
    only: the names of the iterations to run. Others are skipped, and keep their place and their logs.
    gate: a ratio below this on any case makes `workbench run` fail.
    exhaustive: on a GPU, check all 2^32 inputs of the operators and dtypes that have that many.
    other_layouts: whether to check on awkward sizes and strides besides those of the cases.
    """

    def __init__(
        self,
        name: str,
        reference: Function | Operator | Sequence[Operator],
        cases: Iterable[Case],
        *,
        device: str | torch.device | None = None,
        logs: str | Path = "logs",
        timer: Timer | None = None,
        seed: int = 0,
        only: Sequence[str] = (),
        gate: float | None = None,
        exhaustive: bool = False,
        other_layouts: bool = True,
    ) -> None:
        self.name, self.device, self.logs = name, resolve(device), Path(logs)
        self._store = Store(self.logs, name)
        self._operators = _operators(name, reference)
        self._cases = self._by_operator(cases)
        self._gate = gate
        self._bench = Bench(self.device, self.logs, timer or Timer(), seed, exhaustive, other_layouts)
        self._only = [only] if isinstance(only, str) else list(only)
        self._platform = asdict(platform_of(self.device))
        self._declared: list[str] = []
        journal.note(folder=str(self._store.folder.resolve()), only=self._only)

    def iterate(
        self,
        name: str,
        function: Function | Mapping[str, Function],
        *,
        note: str = "",
        cases: Iterable[Case] | None = None,
        ulps: Tolerance = None,
    ) -> pd.DataFrame:
        """Check one attempt, time it if it is right, log it, and return a row for each case.

        In a study of several operators, `function` maps their names to callables. `cases` stands in
        for the study's own. `ulps` declares a looser contract than the operator's; the error is then
        shown beside each ratio. A wrong or failing attempt is logged as that and raises nothing.
        """
        check_tolerance(ulps)
        functions = self._by_name(function)
        chosen = self._cases if cases is None else self._by_operator(cases)
        sources = {operator: source_of(each) for operator, each in functions.items()}
        if name not in self._declared:
            self._declared.append(name)
        earlier = self._declared[: self._declared.index(name)]
        hashes = {operator: source.hash for operator, source in sources.items()}
        self._store.declare(name, note, hashes, after=earlier[-1] if earlier else None, gate=self._gate)

        results: list[dict[str, Any]] = []
        if self._only and name not in self._only:
            print(f"Skipped {name}: only {', '.join(self._only)} will run.")
        else:
            try:
                for operator, each in functions.items():
                    self._bench.run(
                        self._operators[operator], each, sources[operator], chosen[operator], ulps, results
                    )
            finally:  # an interruption keeps what had finished
                self._store.write(name, self._platform, results, {s.hash: s.text for s in sources.values()})
        problems = self._problems(results)
        journal.note(iteration=name, problems=problems)
        for problem in problems[:_MOST_PROBLEMS]:  # in full, since the table cuts a long reason short
            print(f"{name}: {problem}", file=sys.stderr)
        return tables.just_run(results, several_operators=len(self._operators) > 1)

    def add_published(self, path: str | Path, *, credit: str, iterations: Mapping[str, str]) -> None:
        """Log others' ratios, from a CSV file, beside ours. They are labelled and never averaged in.

        The columns are op, iteration, platform, dtype, shape and ratio. `iterations` maps the file's
        names for the iterations to this study's, and `credit` says whose kernels they are.
        """
        published.add(self._store, path, credit, iterations, set(self._operators))

    def results(self) -> pd.DataFrame:
        """Everything in this study's logs, from every platform: one row for each case and iteration."""
        return read_logs(self.logs, self.name)

    def summary(self) -> pd.DataFrame:
        """The last iteration on each platform and operator: minimum, geometric mean and total ratio."""
        return tables.summary(tables.latest(self.results()))

    def plot(self, upto: str | None = None) -> plots.Plot:
        """The ratios of all platforms in the logs, up to and including the iteration `upto`."""
        frame = self.results()
        if upto is not None:
            names = [each["name"] for each in self._store.manifest()["iterations"]]
            if upto not in names:
                raise BadInput(f"study {self.name!r} has no iteration {upto!r}; it has {', '.join(names)}")
            frame = frame[frame.order <= names.index(upto)]
        return plots.ratios(frame)

    def _problems(self, results: Sequence[dict[str, Any]]) -> list[str]:
        problems = []
        for result in results:
            where = f"{result['operator']}, {result['case']['name']}"
            if result["status"] in (WRONG, FAILED):
                problems.append(f"{where}: {result['status']}: {result['reason']}")
            elif self._gate is not None and result.get("ratio", self._gate) < self._gate:
                problems.append(f"{where}: {result['ratio']:.3f}x is below the gate of {self._gate}x")
        return problems

    def _by_name(self, function: Function | Mapping[str, Function]) -> dict[str, Function]:
        names = ", ".join(self._operators)
        if not isinstance(function, Mapping) and len(self._operators) > 1:
            raise TypeError(
                f"this study has the operators {names}; pass a dict from their names to callables"
            )
        functions = (
            dict(function) if isinstance(function, Mapping) else dict.fromkeys(self._operators, function)
        )
        for operator, each in functions.items():
            if operator not in self._operators:
                raise BadInput(f"this study has no operator {operator!r}; it has {names}")
            if not callable(each):
                raise TypeError(f"an iteration must be callable, not {type(each).__name__}")
        return functions

    def _by_operator(self, cases: Iterable[Case]) -> dict[str, list[Case]]:
        cases = [cases] if isinstance(cases, Case) else list(cases)
        if not all(isinstance(case, Case) for case in cases):
            raise TypeError("cases must be a list of workbench.Case")
        sorted_cases = {
            name: [c for c in cases if loosely(c.operator) in ("", loosely(name))] for name in self._operators
        }
        if not any(sorted_cases.values()):
            raise BadInput(f"there is no case for {', '.join(self._operators)}")
        for operator, own in sorted_cases.items():
            dtypes = self._operators[operator].dtypes
            for case in own:
                if dtypes is not None and case.dtype not in (None, *dtypes):
                    raise BadInput(f"case {case.name!r}: {operator} takes only {', '.join(map(str, dtypes))}")
            for name, count in Counter(case.name for case in own).items():
                if count > 1:
                    raise BadInput(
                        f"{count} cases are named {name!r}; results are kept by name, so rename one"
                    )
        return sorted_cases


def _operators(study: str, reference: Function | Operator | Sequence[Operator]) -> dict[str, Operator]:
    if isinstance(reference, Operator):
        return {reference.name: reference}
    if (
        isinstance(reference, list | tuple)
        and reference
        and all(isinstance(each, Operator) for each in reference)
    ):
        return {each.name: each for each in reference}
    if not callable(reference):
        raise TypeError(
            f"reference must be a function, an Operator or a list of Operators, not {reference!r}"
        )
    operator = as_operator(reference, study)
    return {operator.name: operator}
