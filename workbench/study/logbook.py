"""Entering an iteration in a study's logs: its place in the manifest, its results, and its problems."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial

from workbench.backend.device import platform_of
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput, is_disk_full
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.provenance import user_files
from workbench.provenance.refresh import current_code
from workbench.records import journal, staleness
from workbench.records.format import FAILED, MEASURED, NOT_RUN, WRONG
from workbench.records.schema import CaseData, Digests, Result
from workbench.records.store import Store
from workbench.study.behaviours import behaviour_of
from workbench.study.upgrades import under_its_logged_hash
from workbench.tuning.stored_winners import in_use

Key = tuple[str, str]

_MOST_PROBLEMS = 3
_FOUND = {"case", "operator", "origin", "status", "behaviour"}
_CUT_SHORT = "it was killed, or is still running"


@dataclass
class Entry:
    """The results of one iteration as they come, by operator and case.

    logged: the earlier results that may be reused.
    unfinished: those that still wait for their timing, which an interruption drops.
    write: logs results, quickly or not. An entry without it leaves no trace in the logs or the journal.
    files: gives the key of the user's files that an operator's checks have loaded.
    running: the result that is being worked on, and what is being done for it.
    failures: the verdict of each case that was wrong or failed.
    """

    logged: dict[Key, Result] = field(default_factory=dict)
    results: dict[Key, Result] = field(default_factory=dict)
    unfinished: set[Key] = field(default_factory=set)
    reused: int = 0
    write: Callable[[Sequence[Result], bool], None] | None = None
    files: Callable[[str], str] | None = None
    running: tuple[Result, str] | None = None
    failures: dict[str, Verdict] = field(default_factory=dict)

    def plan(self, results: Iterable[Result]) -> None:
        """Log the rows to come as missing, so that the logs show the gap however the run ends."""
        if self.write:
            self.write([each.missing() for each in results], False)

    def start(self, result: Result, activity: str) -> None:
        """Record which case is running, in case it crashes or hangs."""
        self.running = result, activity
        if self.write:
            journal.note(running={"result": self._with_files(result).as_data(), "activity": activity})

    def add(self, *results: Result, finished: bool = True) -> None:
        """A finished result is logged at once, so that it outlives a kill."""
        results = tuple(map(self._with_files, results))
        for result in results:
            self.results[result.key] = result
            (self.unfinished.discard if finished else self.unfinished.add)(result.key)
        self.running = None
        if self.write:
            self.write(results if finished else (), True)
            journal.note(running=None)

    def _with_files(self, result: Result) -> Result:
        return result.updated(files=self.files(result.operator)) if self.files else result

    def reuse(self, logged: Result) -> Result:
        self.reused += 1
        return logged

    def finished(self) -> list[Result]:
        return [each for key, each in self.results.items() if key not in self.unfinished]


class Logbook:
    def __init__(self, store: Store, checker: Checker, only: Sequence[str], gate: float | None) -> None:
        self._store, self._checker, self._only, self._gate = store, checker, only, gate
        self._digests: dict[str, Digests] = {}
        self._loaded: dict[tuple[str, int], dict[str, Digests]] = {}
        self._platform, self._logs = platform_of(checker.device), store.folder.parent.resolve()
        self.failures: dict[str, dict[str, Verdict]] = {}
        self.candidates: dict[str, Sequence[Candidate]] = {}
        """The candidates of each iteration so far are kept in order."""
        journal.note(
            study=store.study, folder=str(store.folder.resolve()), platform=asdict(self._platform), only=only
        )

    @contextmanager
    def entry(
        self, name: str, note: str, candidates: Sequence[Candidate], again: bool, mistake: bool = False
    ) -> Iterator[Entry]:
        """Declare the iteration, and log what the block adds to its entry, also after an interruption."""
        self._declare(name, f"Kept as a mistake. {note}".strip() if mistake else note, candidates)
        entry = Entry({} if again or os.environ.get(journal.AGAIN) else self.logged(name))
        self.failures[name] = entry.failures
        entry.write = partial(self.write, name)
        entry.files = lambda operator: staleness.key_of(self._files(name)[operator])
        place = {"logs": str(self._logs), "study": self._store.study, "platform": asdict(self._platform)}
        texts = {"sources": self._sources(name), "files": self._digests}
        journal.note(entered=place | texts | {"iteration": name})
        try:
            yield entry
            self._confirm(name, entry.finished())
        except KeyboardInterrupt as stop:
            # IPython shows these lines in place of a traceback.
            kept = f"Stopped. Results logged for {name}: {len(entry.finished())}. Run it again to finish."
            vars(stop)["_render_traceback_"] = lambda: [kept]
            raise
        except (Exception, SystemExit) as error:
            if entry.running and not isinstance(error, BadInput) and not is_disk_full(error):
                result, activity = entry.running
                entry.add(result.died(f"{activity} it raised {type(error).__name__}: {error}"[:2000]))
            raise
        finally:
            self.write(name, entry.finished())
            problems = self._problems(entry.finished())
            failing = _of_a_mistake(entry.finished()) if mistake else problems
            journal.note(entered=None, iteration=name, problems=failing, mistake=mistake)
        if entry.reused:
            print(
                f"{name}: {entry.reused} unchanged results come from the logs; again=True measures them anew."
            )
        # They are printed in full, since a printed table cuts a long reason short.
        for problem in (problems or failing)[:_MOST_PROBLEMS]:
            print(f"{name}: {problem}", file=sys.stderr)
        if entry.failures and not journal.is_kept():
            print(f"study.verdict({name!r}) shows the failing call and any suspect lines.", file=sys.stderr)

    def as_logged(self, name: str, candidate: Candidate) -> Candidate:
        # A manifest that cannot be read is mended, or named, when the iteration is declared.
        with suppress(BadInput):
            return under_its_logged_hash(candidate, self._store, name)
        return candidate

    def forget(self, name: str) -> None:
        if self.candidates.pop(name, None):
            self._store.forget(name, self._platform)

    def skips(self, name: str) -> bool:
        return bool(self._only) and name not in self._only

    def logged(self, name: str) -> dict[Key, Result]:
        return self._store.results(name, self._platform)

    def write(self, name: str, results: Sequence[Result], quickly: bool = False) -> None:
        self._store.write(name, self._platform, results, self._sources(name), self._digests, quickly)

    def _sources(self, name: str) -> dict[str, str]:
        return {each.source.hash: each.source.text for each in self.candidates[name]}

    def _files(self, name: str, candidates: Sequence[Candidate] = ()) -> dict[str, Digests]:
        """The files are found again once a module is added, since a launcher may import one as it runs."""
        if (key := (name, len(sys.modules))) not in self._loaded:
            sources = {each.operator.name: each.source for each in candidates or self.candidates[name]}
            self._loaded[key] = user_files.digests(sources, self._logs)
            self._digests |= {staleness.key_of(each): each for each in self._loaded[key].values()}
        return self._loaded[key]

    def _confirm(self, name: str, results: Sequence[Result]) -> None:
        """Tell the manifest what a run through the whole iteration found."""
        skipped = self.skips(name)
        if skipped:
            print(f"Skipped {name}: only {', '.join(self._only)} will run.")
            results = [*self._behaviours(name)] if self._is_in_doubt(name) else []
        self._store.confirm(name, self._files(name), results, checked=not skipped)
        for candidate in () if skipped else self.candidates[name]:
            self._store.note_dtypes(candidate.operator.name, self._built_dtypes(candidate))
        found = [each.model_dump(include=_FOUND, exclude_unset=True) for each in results]
        journal.note(confirmed=name, found=found, checked=not skipped, within=self._store.study)

    def _built_dtypes(self, candidate: Candidate) -> dict[str, str]:
        """A built case counts as having the dtype of its first float tensor, or else of its first."""
        forms = {x.name: self._checker.form(candidate, x) for x in self._checker.cases(candidate) if x.build}
        return {
            name: dtype_name(min(form.dtypes, key=lambda dtype: not dtype.is_floating_point))
            for name, form in forms.items()
            if form.dtypes
        }

    def _is_in_doubt(self, name: str) -> bool:
        """Say whether a logged result lacks its behaviour, or was checked with other files."""
        files = self._files(name)
        return any(
            not result.behaviour
            or staleness.differing(record.files.get(result.files or "", {}), files[result.operator])
            for record in self._store.records(name)
            for result in record.results
            if result.origin == MEASURED and result.operator in files and not result.is_missing
        )

    def _behaviours(self, name: str) -> Iterator[Result]:
        for candidate in self.candidates[name]:
            with current_code(candidate.source):
                for row in self._checker.rows(candidate):
                    case, operator = CaseData(name=row.name), candidate.operator.name
                    unchecked = Result(case=case, operator=operator, origin=MEASURED, status=NOT_RUN)
                    yield unchecked.updated(behaviour=behaviour_of(self._checker, candidate, row))

    def _declare(self, name: str, note: str, candidates: Sequence[Candidate]) -> None:
        names = list(self.candidates)
        earlier = names[: names.index(name)] if name in names else names
        hashes = {each.operator.name: each.source.hash for each in candidates}
        winners = {each.operator.name: in_use(each.source, self._checker.device) for each in candidates}
        users = {each.operator.name: each.source.users.hash for each in candidates if each.source.users}
        after = earlier[-1] if earlier else None
        self._loaded = {}
        files = self._files(name, candidates)
        self._store.declare(name, note, hashes, after, self._gate, winners, files, users)
        # `workbench run` takes this back when its job ends, so it stays if both are killed.
        self._store.note_run(self._platform, _CUT_SHORT if journal.is_kept() else "")
        self.candidates[name] = candidates
        journal.note(declared=name, of=self._store.study)

    def _problems(self, results: Sequence[Result]) -> list[str]:
        problems, said = [], set()
        for result in results:
            where = f"{result.label}, {result.case.name}"
            if result.status in (WRONG, FAILED):
                # The passes of a case share one reason, which the first of them to fail gives.
                if (key := (result.operator, result.case.name)) not in said:
                    said.add(key)
                    problems.append(f"{where}: {result.status}: {result.reason}")
            elif self._gate is not None and result.time_us and result.ratio is None:
                problems.append(f"{where}: {result.reason}")
            elif self._gate is not None and result.ratio is not None and result.ratio < self._gate:
                problems.append(f"{where}: {result.ratio:.3f}x is below the gate of {self._gate}x")
        return problems


def _of_a_mistake(results: Sequence[Result]) -> list[str]:
    """An iteration that is kept to show a fault fails a run only if it no longer shows one."""
    is_shown = not results or any(each.status in (WRONG, FAILED) for each in results)
    return [] if is_shown else ["it is declared with mistake=True, and was not found wrong"]
