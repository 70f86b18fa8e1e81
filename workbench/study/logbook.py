"""Entering an iteration in a study's logs: its place in the manifest, its results, and its problems."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

from workbench.backend.device import chip_of, platform_of
from workbench.records import journal
from workbench.records.format import FAILED, PASSED, WRONG
from workbench.records.store import Store
from workbench.study import inspection
from workbench.study.bench import Attempt, Bench, Result
from workbench.study.stored_winners import in_use

Measure = Callable[[Attempt, Mapping[str, Result], list[Result]], None]
"""Adds an attempt's results to the list, given the earlier ones that it may reuse."""

_MOST_PROBLEMS = 3


class Logbook:
    def __init__(self, store: Store, bench: Bench, only: Sequence[str], gate: float | None) -> None:
        self.bench, self._store, self._only, self._gate = bench, store, only, gate
        self._platform = asdict(platform_of(bench.device))
        self.attempts: dict[str, Sequence[Attempt]] = {}
        """Those of each iteration so far, in order."""
        journal.note(
            study=store.study, folder=str(store.folder.resolve()), platform=self._platform, only=only
        )

    def run(
        self, name: str, note: str, attempts: Sequence[Attempt], measure: Measure, again: bool
    ) -> list[Result]:
        self._declare(name, note, attempts)
        results: list[Result] = []
        if self.skips(name):
            print(f"Skipped {name}: only {', '.join(self._only)} will run.")
        else:
            again = again or bool(os.environ.get(journal.AGAIN))
            earlier = [{} if again else self.logged(name, each) for each in attempts]
            try:
                for attempt, old in zip(attempts, earlier, strict=True):
                    with attempt.running():
                        measure(attempt, old, results)
                self._add_assembly(attempts, results)
            finally:  # an interruption keeps what had finished
                self.write(name, results)
            old_ones = {id(each) for old in earlier for each in old.values()}
            if reused := sum(id(each) in old_ones for each in results):
                print(
                    f"{name}: {reused} unchanged results come from the logs; again=True measures them anew."
                )
        problems = self._problems(results)
        journal.note(iteration=name, problems=problems)
        for problem in problems[:_MOST_PROBLEMS]:  # in full, since a printed table cuts a long reason short
            print(f"{name}: {problem}", file=sys.stderr)
        return results

    def skips(self, name: str) -> bool:
        return bool(self._only) and name not in self._only

    def logged(self, name: str, attempt: Attempt) -> dict[str, Result]:
        return self._store.results(name, self._platform, attempt.operator.name)

    def write(self, name: str, results: Sequence[Result]) -> None:
        sources = {each.source.hash: each.source.text for each in self.attempts[name]}
        self._store.write(name, self._platform, results, sources)

    def _declare(self, name: str, note: str, attempts: Sequence[Attempt]) -> None:
        names = list(self.attempts)
        earlier = names[: names.index(name)] if name in names else names
        hashes = {each.operator.name: each.source.hash for each in attempts}
        winners = {each.operator.name: in_use(each.source, self.bench.device) for each in attempts}
        self._store.declare(name, note, hashes, earlier[-1] if earlier else None, self._gate, winners)
        self.attempts[name] = attempts
        journal.note(declared=name, of=self._store.study)

    def _add_assembly(self, attempts: Sequence[Attempt], results: Sequence[Result]) -> None:
        """For the first case of each dtype."""
        passed = {
            (each["operator"], each["case"]["name"]): each for each in results if each["status"] == PASSED
        }
        lacking, calls = [], []
        for attempt in attempts:
            first = {case.dtype: case for case in reversed(self.bench.sized(attempt.cases))}
            for case in first.values() if attempt.source.kernels else ():
                result = passed.get((attempt.operator.name, case.name))
                if result and "assembly" not in result:
                    inputs = self.bench.builder(attempt.operator, case)()
                    lacking.append(result)
                    calls.append((attempt.as_run(result), [*map(inspection.form_of, inputs)]))
        for result, summary in zip(
            lacking, inspection.summaries(calls, chip_of(self.bench.device)), strict=True
        ):
            result |= {"assembly": summary} if summary else {}

    def _problems(self, results: Sequence[Result]) -> list[str]:
        problems = []
        for result in results:
            where = f"{result['operator']}, {result['case']['name']}"
            if result["status"] in (WRONG, FAILED):
                problems.append(f"{where}: {result['status']}: {result['reason']}")
            elif self._gate is not None and result.get("ratio", self._gate) < self._gate:
                problems.append(f"{where}: {result['ratio']:.3f}x is below the gate of {self._gate}x")
        return problems
