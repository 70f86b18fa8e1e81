"""Taking one candidate through all of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.calls.call import Function
from workbench.calls.case import Case
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.operator import Operator
from workbench.checking.running.failure import is_working, require_working
from workbench.progress import progress
from workbench.provenance.source import source_of
from workbench.records.format import PASSED, WRONG
from workbench.records.schema import Result, Settings
from workbench.study import results, rows
from workbench.study.behaviours import behaviour_of
from workbench.study.logbook import Entry
from workbench.study.timed import Bench
from workbench.tuning.space import with_settings


@dataclass(frozen=True)
class Runner:
    """`bench` is None on the CPU, where nothing is timed. `rivals` has each rival's function by operator."""

    checker: Checker
    bench: Bench | None
    operators: Mapping[str, Operator]
    rivals: Mapping[str, Mapping[str, Function]]
    logs: Path

    def run(self, declared: Candidate, entry: Entry, settings: Settings | None = None) -> None:
        """Judge every row, and then time the cases if nothing was wrong. `settings` are a tuning's."""
        name, checker = declared.operator.name, self.checker
        candidate = replace(declared, function=with_settings(declared.function, settings or {}))
        rivals = {
            key: Candidate(self.operators[name], each[name], source_of(each[name]), candidate.cases)
            for key, each in self.rivals.items()
            if name in each
        }
        to_time: list[tuple[Case, list[Result]]] = []
        pending = results.pending(checker, candidate, self.logs)
        entry.plan(result for _, passes in pending for result in passes)
        for row, passes in progress(pending, f"checking {name}"):
            entry.start(passes[0], "checking")
            passes = rows.judged(checker, candidate, row, passes, entry)
            if entry.write and is_working(checker.device):
                behaviour = behaviour_of(checker, declared, row)
                passes = [each.updated(behaviour=behaviour) for each in passes]
            if timed := isinstance(row, Case) and all(x.status == PASSED for x in passes):
                to_time.append(
                    (row, passes := rows.with_rivals(checker, rivals, row, passes, bool(self.bench)))
                )
            entry.add(*passes, finished=not (timed and self.bench))
            require_working(checker.device)
        for case, passes in progress(to_time, f"timing {name}"):
            if self.bench and all(x.status != WRONG for x in entry.results.values() if x.operator == name):
                entry.start(passes[0], "timing")
                passes = rows.timed(self.bench, checker, candidate, rivals, case, passes, entry)
            entry.add(*passes)
            require_working(checker.device)
