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
from workbench.backend.source import source_of
from workbench.errors import BadInput
from workbench.profiling import ncu
from workbench.profiling.timing import Timer
from workbench.records import importing
from workbench.records.csv_rows import loosely
from workbench.records.frame import platform_label, read_logs
from workbench.records.store import Store
from workbench.reporting import heat_maps, overview, plots, profiles, roofline, sizes, tables, tuning
from workbench.study import profiling
from workbench.study.bench import Attempt, Bench, Function
from workbench.study.case import Case
from workbench.study.loading import require_launcher
from workbench.study.logbook import Logbook
from workbench.study.operator import Operator, Tolerance, as_operator, check_tolerance
from workbench.study.tuning.space import Space
from workbench.study.tuning.tunings import Tunings


class Study:
    """Checks, times and logs each iteration beside a reference.

    reference: the torch function to match and beat, or an Operator, or several Operators.
    device: "cpu", "cuda:N", or None for the GPU if there is one. The CPU checks but never times.
    only: the names of the iterations to run. Others are skipped, and keep their place and their logs.
    gate: a ratio below this on any case makes `workbench run` fail.
    exhaustive: on a GPU, check all 2^32 inputs of the operators and dtypes that have that many.
    other_layouts: whether to check on awkward sizes and strides besides those of the cases.
    compiled: whether to time the reference under torch.compile too, as a second baseline.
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
        compiled: bool = False,
    ) -> None:
        self.name, self.device, self.logs = name, resolve(device), Path(logs)
        self._store = Store(self.logs, name)
        self.folder, self.platform = self._store.folder, platform_label(asdict(platform_of(self.device)))
        self.operators = _operators(name, reference)
        self.cases = self._by_operator(cases)
        self._bench = Bench(
            self.device, self.logs, timer or Timer(), seed, exhaustive, other_layouts, compiled
        )
        self._log = Logbook(self._store, self._bench, [only] if isinstance(only, str) else list(only), gate)

    def iterate(
        self,
        name: str,
        function: Function | Mapping[str, Function],
        *,
        note: str = "",
        cases: Iterable[Case] | None = None,
        ulps: Tolerance = None,
        again: bool = False,
    ) -> pd.DataFrame:
        """Check one attempt, time it if it is right, log it, and return a row for each case.

        In a study of several operators, `function` maps their names to callables. `cases` stands in
        for the study's own. `ulps` declares a looser contract than the operator's; the error is then
        shown beside each ratio. A wrong or failing attempt is logged as that and raises nothing.
        What the logs already hold for this code is not measured, unless `again`.
        """
        results = self._log.run(name, note, self._attempts(function, cases, ulps), self._bench.run, again)
        return tables.just_run(results, several_operators=len(self.operators) > 1)

    def try_out(self, function: Function | Mapping[str, Function], *, ulps: Tolerance = None) -> pd.DataFrame:
        """What `iterate` would return, with nothing logged."""
        results: list[dict[str, Any]] = []
        for attempt in self._attempts(function, None, ulps):
            with attempt.running():
                self._bench.run(attempt, {}, results)
        return tables.just_run(results, several_operators=len(self.operators) > 1)

    def tune(
        self,
        name: str,
        function: Function | Mapping[str, Function],
        space: Space | None = None,
        *,
        note: str = "",
        cases: Iterable[Case] | None = None,
        ulps: Tolerance = None,
        sweep: bool = False,
        store: bool = True,
        again: bool = False,
    ) -> pd.DataFrame:
        """Find the fastest right settings for each dtype, and log them as the iteration `name`.

        space: the values to try for block, warps, stages, registers and the constexprs of an
            `@elementwise` function, or for the keyword parameters of a launcher.
        sweep: time every configuration in full, instead of searching.
        store: whether an `@elementwise(tuned=True)` function is to use the winners from now on.
        """
        tunings = Tunings(self._bench, space, sweep, store)
        attempts = [tunings.prepared(each) for each in self._attempts(function, cases, ulps)]
        self._log.run(name, note, attempts, tunings.run, again)
        return tuning.summary(self._rows([name]))

    def profile(
        self,
        *iterations: str | Function,
        cases: Iterable[Case] | None = None,
        keep: str | Path | None = None,
        timeout_s: float = 120,
        again: bool = False,
    ) -> pd.DataFrame:
        """Run ncu on these iterations and on torch, log the figures, and say what limits each kernel.

        An iteration is a name, or a callable, which is first iterated if need be. The default is the last.
        `keep` names a .ncu-rep file to write. Where ncu cannot run, that is said and nothing raises.
        """
        names = [
            self._name_of(each) for each in iterations or [*self._log.attempts][-1:] or self._names()[-1:]
        ]
        if not names:
            raise BadInput("there is nothing to profile yet; pass a function, or call iterate first")
        wanted = None if cases is None else {c.name for own in self._by_operator(cases).values() for c in own}
        try:
            profiling.add(self._log, names, wanted, Path(keep) if keep else None, timeout_s, again)
        except ncu.Unavailable as error:
            print(f"No new profile: {error}", file=sys.stderr)
        rows = self._rows(names)
        table = profiles.table(rows if wanted is None else rows[rows.case.isin(wanted)])
        for each in table[table.iteration == names[-1]].itertuples():
            print(f"{each.platform}, {each.case}: {each.diagnosis}")
        return table

    def assembly(self) -> pd.DataFrame:
        """Registers, spills, widths and instructions by pipe, for each iteration and dtype in the logs."""
        return profiles.assembly(self.results())

    def trials(self, name: str) -> pd.DataFrame:
        """Every configuration that the tuning `name` tried, on each platform in the logs."""
        return tuning.trials(self._rows([name]))

    def heat_maps(self, name: str, marks: Mapping[str, Mapping[str, Any]] | None = None) -> plots.Plot:
        """Its times over the first two parameters of the space. `marks` has settings to ring, by operator."""
        return heat_maps.heat_maps(self._rows([name]), marks or {})

    def roofline(self) -> plots.Plot:
        """The profiled iterations as a path under the ceilings that were measured on each platform."""
        return roofline.roofline(self.results())

    def plot_sizes(self) -> plots.Plot:
        """The last iteration's ratio against the size of its cases."""
        return sizes.by_size(tables.latest(self.results()))

    def add_published(self, path: str | Path, *, credit: str, iterations: Mapping[str, str]) -> None:
        """Log others' ratios, from a CSV file, beside ours. They are labelled and never averaged in.

        The columns are those of `workbench import`. `iterations` maps the file's
        names for the iterations to this study's, and `credit` says whose kernels they are.
        """
        importing.add_selected(self._store, path, credit, iterations, set(self.operators))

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
            frame = frame[frame.order <= self._order(upto)]
        return overview.ratios(frame)

    def _names(self) -> list[str]:
        return [each["name"] for each in self._store.manifest()["iterations"]]

    def _order(self, name: str) -> int:
        if name not in (names := self._names()):
            raise BadInput(
                f"study {self.name!r} has no iteration {name!r}; it has {', '.join(names) or 'none'}"
            )
        return names.index(name)

    def _rows(self, names: Sequence[str]) -> pd.DataFrame:
        frame = self.results()
        return frame[frame.order.isin([*map(self._order, names)])]

    def _name_of(self, iteration: str | Function) -> str:
        if isinstance(iteration, str):
            self._order(iteration)
            return iteration
        hashes = [each.source.hash for each in self._attempts(iteration, None, None)]
        for name, attempts in self._log.attempts.items():
            if [each.source.hash for each in attempts] == hashes:
                return name
        self.iterate(name := getattr(iteration, "__name__", "profiled"), iteration)
        return name

    def _attempts(
        self, function: Function | Mapping[str, Function], cases: Iterable[Case] | None, ulps: Tolerance
    ) -> list[Attempt]:
        check_tolerance(ulps)
        functions = self._by_name(function)
        chosen = self.cases if cases is None else self._by_operator(cases)
        return [
            Attempt(self.operators[name], each, source_of(each), chosen[name], ulps)
            for name, each in functions.items()
        ]

    def _by_name(self, function: Function | Mapping[str, Function]) -> dict[str, Function]:
        names = ", ".join(self.operators)
        if not isinstance(function, Mapping) and len(self.operators) > 1:
            raise TypeError(
                f"this study has the operators {names}; pass a dict from their names to callables"
            )
        functions = (
            dict(function) if isinstance(function, Mapping) else dict.fromkeys(self.operators, function)
        )
        for operator, each in functions.items():
            if operator not in self.operators:
                raise BadInput(f"this study has no operator {operator!r}; it has {names}")
            if not callable(each):
                raise TypeError(f"an iteration must be callable, not {type(each).__name__}")
            require_launcher(each)
        return functions

    def _by_operator(self, cases: Iterable[Case]) -> dict[str, list[Case]]:
        cases = [cases] if isinstance(cases, Case) else list(cases)
        if not all(isinstance(case, Case) for case in cases):
            raise TypeError("cases must be a list of workbench.Case")
        sorted_cases = {
            name: [c for c in cases if loosely(c.operator) in ("", loosely(name))] for name in self.operators
        }
        if not any(sorted_cases.values()):
            raise BadInput(f"there is no case for {', '.join(self.operators)}")
        for operator, own in sorted_cases.items():
            dtypes = self.operators[operator].dtypes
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
