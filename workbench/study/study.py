"""A study: operators, their cases, and the iterations in order."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from workbench.backend.device import TARGET, platform_of, resolve
from workbench.calls.call import Call, Function
from workbench.calls.case import Case
from workbench.calls.signature import Signature
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.operator import Arguments, Operator, Ulps, check_ulps
from workbench.checking.variations.limits import BUDGET, SECONDS, limits
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput
from workbench.profiling import ncu
from workbench.profiling.clock import Clock
from workbench.profiling.timing import Timer
from workbench.provenance.source import source_of
from workbench.records import importing, journal
from workbench.records.format import PASSED
from workbench.records.schema import Tuning
from workbench.reporting import tables
from workbench.reporting.tables import profiles, tuning
from workbench.study import arguments, evidence, failing_calls, results
from workbench.study.arguments import Functions
from workbench.study.logbook import Entry, Logbook
from workbench.study.runner import Runner
from workbench.study.timed import Bench
from workbench.study.views import Views
from workbench.tuning.space import Space
from workbench.tuning.tunings import Tunings


class Study(Views):
    """Checks, times and logs each iteration beside a reference.

    reference: the torch function to match and beat, or an Operator, or several Operators.
    device: "cpu", "cuda:N", or None for the GPU if there is one. The CPU checks but never times.
    only: the names of the iterations to run. Others are skipped, and keep their place and their logs.
    gate: a ratio below this on any case makes `workbench run` fail.
    exhaustive: on a GPU, check all 2^32 inputs of the operators and dtypes that have that many.
    compiled: whether to time the reference under torch.compile too, as a second baseline.
    rivals: other kernels by name, which are checked and timed beside each iteration. A rival may be a pair
        `(prepare, kernel)`, where `prepare` returns the kernel's arguments and is not timed.
    baseline: the name of the rival that ratios are taken over. The reference is then not timed.
    signature, backward, contract, overwrites, result_in: these are as in an Operator.
    budget, seconds, pin, skip: these limit the variations, as in `check`.
    target: with no GPU, the chip that launches are compiled for and held to.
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
        signature: Signature | None = None,
        compiled: bool = False,
        rivals: Mapping[str, Functions | tuple[Function, Function]] | None = None,
        baseline: str | None = None,
        backward: bool = False,
        contract: Any = None,
        overwrites: Arguments = None,
        result_in: Arguments = None,
        budget: int = BUDGET,
        seconds: float = SECONDS,
        pin: Iterable[str | int] | str | int = (),
        skip: Iterable[str] | str = (),
        target: str = TARGET,
    ) -> None:
        device, logs = journal.overruled(device, logs)
        self.device = resolve(device)
        super().__init__(name, Path(logs))
        self.folder, self.platform = self._store.folder, platform_of(self.device).label
        terms = {"backward": backward, "contract": contract, "overwrites": overwrites, "result_in": result_in}
        self.operators = {
            key: x.declaring(signature=signature, **terms)
            for key, x in arguments.operators(name, reference).items()
        }
        self._rivals = arguments.rivals(self.operators, rivals or {}, baseline)
        self.cases = arguments.cases(self.operators, cases)
        self._checker = Checker(self.device, seed, exhaustive, limits(budget, pin, skip, seconds), target)
        self._timer, self._baseline = timer or Timer(), baseline
        bench = (
            Bench(self.device, Clock(self.device), self._timer, compiled, baseline)
            if self.device.type == "cuda"
            else None
        )
        self._runner = Runner(self._checker, bench, self.operators, self._rivals, self.logs)
        self._log = Logbook(self._store, self._checker, [only] if isinstance(only, str) else list(only), gate)

    def iterate(
        self,
        name: str,
        function: Functions,
        *,
        note: str = "",
        cases: Iterable[Case] | None = None,
        ulps: Ulps = None,
        again: bool = False,
        contract: Any = None,
        overwrites: Arguments = None,
        result_in: Arguments = None,
        mistake: bool = False,
    ) -> pd.DataFrame:
        """Check one attempt, time it if it is right, log it, and return a row for each case.

        In a study of several operators, `function` maps their names to callables. `cases` stands in
        for the study's own. `ulps` declares a looser contract than the operator's; the error is then
        shown beside each ratio. `contract`, `overwrites` and `result_in` stand in for the study's.
        A wrong or failing attempt is logged as that and raises nothing. It makes `workbench run` fail,
        unless it is kept as a `mistake`.
        It is checked every time. Timings of the very same kernels come from the logs, unless `again`.
        """
        given = self._candidates(
            function, cases, ulps, contract=contract, overwrites=overwrites, result_in=result_in
        )
        candidates = [self._log.as_logged(name, each) for each in given]
        with self._log.entry(name, note, candidates, again, mistake) as entry:
            for candidate in () if self._log.skips(name) else candidates:
                with self._checker.working_on(candidate):
                    self._runner.run(candidate, entry)
            entry.add(*evidence.with_assembly(self._checker, candidates, entry.results))
        return tables.just_run(entry.finished(), several_operators=len(self.operators) > 1)

    def verdict(self, iteration: str, case: str | None = None) -> Verdict:
        """Return the verdict of a case that was wrong when this study last ran the iteration, or a pass."""
        if self._has_passed(iteration):
            return Verdict(PASSED, f"every case of {iteration} passed")
        failures = self._log.failures.get(iteration, {})
        if (found := failures.get(case or next(iter(failures), ""))) is None:
            raise BadInput(f"this study has not seen {iteration!r} go wrong on {case or 'any case'}")
        return found

    def failing_call(self, iteration: str, case: str | None = None) -> Call | None:
        """Rebuild from the logs the smallest call on which an iteration went wrong. None says it passed."""
        self._order(iteration)
        if self._has_passed(iteration):
            return None
        logged = self._log.logged(iteration).values()
        if call := failing_calls.failing_call(logged, case, self.operators, self.cases, self._checker):
            return call
        raise BadInput(
            f"the logs of {self.platform} have no failure of {iteration!r} on {case or 'any case'}"
        )

    def _has_passed(self, iteration: str) -> bool:
        """A cell that looks at a fault must not fail the notebook once the kernel is mended."""
        return {each.status for each in self._log.logged(iteration).values()} == {PASSED}

    def try_out(self, function: Functions, *, ulps: Ulps = None) -> pd.DataFrame:
        """Return what `iterate` would, and log nothing."""
        entry = Entry()
        for candidate in self._candidates(function, None, ulps):
            with self._checker.working_on(candidate):
                self._runner.run(candidate, entry)
        return tables.just_run(entry.finished(), several_operators=len(self.operators) > 1)

    def tune(
        self,
        name: str,
        function: Functions,
        space: Space | None = None,
        *,
        note: str = "",
        cases: Iterable[Case] | None = None,
        ulps: Ulps = None,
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
        searches = [
            Tunings(self._checker, self._timer, each, space, sweep)
            for each in self._candidates(function, cases, ulps)
        ]
        for search in searches:
            search.candidate = self._log.as_logged(name, search.candidate)
        candidates = [each.candidate for each in searches]
        with self._log.entry(name, note, candidates, again) as entry:
            for search in () if self._log.skips(name) else searches:
                with self._checker.working_on(search.candidate):
                    for dtype, candidate in search.by_dtype().items():
                        found = self._run_tuned(search, candidate, entry)
                        if store:
                            search.store(candidate, dtype, found)
            entry.add(*evidence.with_assembly(self._checker, candidates, entry.results))
        return tuning.summary(self._rows([name]))

    def _run_tuned(self, search: Tunings, candidate: Candidate, entry: Entry) -> Tuning:
        pending = [x for _, passes in results.pending(self._checker, candidate, self.logs) for x in passes]
        logged = entry.logged.get((candidate.operator.name, candidate.cases[0].name))
        found = logged.tuning if logged else None
        if not (
            found and search.answers(found, candidate) and found.ran == search.fingerprint(candidate, found)
        ):
            entry.plan(pending)
            entry.start(pending[-1], "tuning")
            found = search.search(candidate)
        try:
            self._runner.run(candidate, entry, found.settings)
        finally:
            for result in [entry.results[each.key] for each in pending if each.key in entry.results]:
                first = result.key == (candidate.operator.name, candidate.cases[0].name)
                entry.results[result.key] = result.updated(
                    settings=found.settings, tuning=found if first else None
                )
        return found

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
            self._name_of(each) for each in iterations or [*self._log.candidates][-1:] or self._names()[-1:]
        ]
        if not names:
            raise BadInput("there is nothing to profile yet; pass a function, or call iterate first")
        wanted = (
            None
            if cases is None
            else {c.name for each in arguments.cases(self.operators, cases).values() for c in each}
        )
        try:
            evidence.profile(
                self._checker,
                self._log,
                self.logs,
                names,
                wanted,
                Path(keep) if keep else None,
                timeout_s,
                again,
            )
        except ncu.Unavailable as error:
            print(f"No new profile: {error}", file=sys.stderr)
        logged = self._rows(names)
        table = profiles.table(logged if wanted is None else logged[logged.case.isin(wanted)])
        for each in table[table.iteration == names[-1]].itertuples():
            print(f"{each.platform}, {each.case}: {each.diagnosis}")
        return table

    def add_published(
        self, path: str | Path, *, credit: str, iterations: Mapping[str, str], encoding: str | None = None
    ) -> None:
        """Log others' ratios, from a CSV file, beside ours. They are labelled and never averaged in.

        The columns are those of `workbench import`. `iterations` maps the file's
        names for the iterations to this study's, and `credit` says whose kernels they are.
        """
        importing.add_selected(self._store, path, credit, iterations, set(self.operators), encoding)

    def _name_of(self, iteration: str | Function) -> str:
        if isinstance(iteration, str):
            self._order(iteration)
            return iteration
        hashes = [each.source.hash for each in self._candidates(iteration, None, None)]
        for name, candidates in self._log.candidates.items():
            if [each.source.hash for each in candidates] == hashes:
                return name
        self.iterate(name := getattr(iteration, "__name__", "profiled"), iteration)
        return name

    def _candidates(
        self, function: Functions, cases: Iterable[Case] | None, ulps: Ulps, **terms: Any
    ) -> list[Candidate]:
        check_ulps(ulps)
        functions = arguments.functions(self.operators, function)
        chosen = self.cases if cases is None else arguments.cases(self.operators, cases)
        return [
            Candidate(self.operators[name].declaring(**terms), f, source_of(f), chosen[name], ulps)
            for name, f in functions.items()
        ]
