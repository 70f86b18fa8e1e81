"""One study's folder in the logs. Every write is locked and atomic."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from workbench.errors import BadInput
from workbench.folders import write_atomically
from workbench.records import format, record_files, staleness
from workbench.records.format import Platform
from workbench.records.record_files import read, read_record
from workbench.records.schema import Digests, Iteration, Manifest, Record, Result

# The file names itself, so that it never shows up as a change either.
_NOT_FOR_GIT = ".gitignore\n.lock\n.*.partial\n/*.ipynb\n"


class Store:
    def __init__(self, logs: str | Path, study: str) -> None:
        self.study = study
        self.folder = Path(logs, format.file_name(study))
        self.manifest_path = self.folder / "manifest.json"

    def manifest(self) -> Manifest:
        if not self.manifest_path.exists():
            return Manifest(format=format.VERSION, study=self.study, gate=None, iterations=[])
        return read(self.manifest_path, Manifest)

    def lost_manifest(self) -> str | None:
        if self.manifest_path.exists() or not self.record_paths():
            return None
        lost = "so the order of the iterations and what is stale are unknown"
        return f"{self.manifest_path} is missing, {lost}; restore it from git or run the study"

    def declare(
        self,
        name: str,
        note: str,
        hashes: Mapping[str, str],
        after: str | None,
        gate: float | None,
        winners: Mapping[str, Mapping[str, Any]] | None = None,
        files: Mapping[str, Digests] | None = None,
        user_hashes: Mapping[str, str] | None = None,
    ) -> None:
        """Make these an iteration's current note and hashes, and keep it later than the iteration `after`.

        `winners` is by operator and platform. Other platforms keep theirs while the source is the same.
        `files` has the digests of the user's files, by operator. Declaring them renews no result.
        """
        format.file_name(name)
        if not isinstance(note, str):
            raise TypeError(f"a note must be text, not {type(note).__name__}")
        with self._locked():
            self._mend_manifest()
            entries = {each.name: each for each in self.manifest().iterations}
            earlier = entries.get(name, Iteration(name=name, note=note, source_hashes={}))
            later = list(entries)[list(entries).index(name) + 1 :] if name in entries else []
            is_edited = any(earlier.source_hashes.get(x, new) != new for x, new in hashes.items())
            # Settings that were kept after an edited iteration are of its old code, and must not be last.
            if after in later or (is_edited and all(entries[each].from_panel for each in later)):
                entries[name] = entries.pop(name)
            known = dict(earlier.winners)
            for operator, source_hash in hashes.items():
                kept = known.get(operator, {}) if earlier.source_hashes.get(operator) == source_hash else {}
                known[operator] = _filled({**kept, **(winners or {}).get(operator, {})})
            users = earlier.user_hashes | {operator: (user_hashes or {}).get(operator) for operator in hashes}
            entry = self._with_files(earlier, files or {}, complete=False)
            entries[name] = entry.updated(
                note=note, source_hashes={**earlier.source_hashes, **hashes}
            ).having(winners=_filled(known), user_hashes=_filled(users), from_panel=False)
            self._write_manifest(self.manifest().updated(iterations=[*entries.values()]), gate=gate)

    def confirm(
        self, name: str, files: Mapping[str, Digests], found: Sequence[Result], checked: bool = True
    ) -> None:
        """Note that a run went through a declared iteration with these files, and `found` these results.

        Unless they were `checked`, the results only say which behaviour each case has.
        """
        with self._locked():
            manifest = self.manifest()
            entry = next(each for each in manifest.iterations if each.name == name)
            entry = self._with_files(entry, files, complete=checked)
            updated = staleness.with_behaviours(entry, found, checked)
            if updated.behaviours != entry.behaviours:
                self._amend(name, partial(staleness.with_own_behaviours, entry=entry, found=found))
            entry = updated.having(unchecked=[x for x in entry.unchecked if not (checked and x in files)])
            iterations = [entry if each.name == name else each for each in manifest.iterations]
            self._write_manifest(manifest.updated(iterations=iterations))

    def note_run(self, platform: Platform, unfinished: str) -> None:
        """Say why a platform's run has not reached its end, or with no reason that it has."""
        with self._locked():
            manifest = self.manifest()
            reasons = _filled(manifest.unfinished | {platform.label: unfinished})
            if reasons != manifest.unfinished:
                self._write_manifest(manifest.having(unfinished=reasons))

    def note_panel(self, name: str) -> None:
        with self._locked():
            manifest = self.manifest()
            iterations = [x.having(from_panel=True) if x.name == name else x for x in manifest.iterations]
            self._write_manifest(manifest.updated(iterations=iterations))

    def note_dtypes(self, operator: str, by_case: Mapping[str, str]) -> None:
        with self._locked():
            manifest = self.manifest()
            dtypes = _filled(manifest.dtypes | {operator: {**manifest.dtypes.get(operator, {}), **by_case}})
            if dtypes != manifest.dtypes:
                self._write_manifest(manifest.having(dtypes=dtypes))

    def forget(self, name: str, platform: Platform) -> None:
        """Take back an iteration that only this platform has begun."""
        with self._locked():
            manifest, path = self.manifest(), self._path(name, platform)
            for each in path.parent.glob(f"{platform.stem}.json*"):
                each.unlink()
            with suppress(OSError):  # The folder may be missing, or hold other files.
                path.parent.rmdir()
            self._write_manifest(
                manifest.updated(iterations=[x for x in manifest.iterations if x.name != name])
            )

    def add_iteration(self, name: str) -> None:
        """Put an iteration last, unless it is there already."""
        format.file_name(name)
        with self._locked():
            manifest = self.manifest()
            if all(each.name != name for each in manifest.iterations):
                added = Iteration(name=name, note="", source_hashes={})
                self._write_manifest(manifest.updated(iterations=[*manifest.iterations, added]))

    def put_last(self, name: str) -> None:
        """Move later iterations before this one, unless they came from the same files, as a panel's do."""
        if not self.manifest_path.exists():
            return
        with self._locked():
            manifest = self.manifest()
            if (
                place := next((i for i, x in enumerate(manifest.iterations) if x.name == name), None)
            ) is not None:
                earlier, (last, *later) = manifest.iterations[:place], manifest.iterations[place:]
                kept = [each for each in later if staleness.has_same_files(each, last)]
                moved = [each for each in later if each not in kept]
                self._write_manifest(manifest.updated(iterations=[*earlier, *moved, last, *kept]))

    def write(
        self,
        iteration: str,
        platform: Platform,
        results: Sequence[Result],
        sources: Mapping[str, str],
        files: Mapping[str, Digests] | None = None,
        quickly: bool = False,
    ) -> None:
        """Add results to a record. Each replaces the one for its operator and case, unless it is missing.

        quickly: append them beside the record, which a later write takes them into.
        """
        if not results:
            return
        new = Record(
            format=format.VERSION,
            study=self.study,
            iteration=iteration,
            platform=platform,
            sources=dict(sources),
            results=list(results),
        ).having(files=files)
        path = self._path(iteration, new.platform)
        with self._locked():
            if quickly and path.exists():
                record_files.append(path, new)
            else:
                record_files.write(
                    path, record_files.merged(read_record(path) if path.exists() else new, [new])
                )

    def remove(self, iteration: str, platform: Platform, keys: Collection[tuple[str, str]]) -> None:
        """Take results out of a record, and delete the record if it has no others."""
        path = self._path(iteration, platform)
        with self._locked():
            old = read_record(path)
            if kept := [each for each in old.results if each.key not in keys]:
                record_files.write(path, old.updated(results=kept))
            else:
                path.unlink()

    def results(self, iteration: str, platform: Platform) -> dict[tuple[str, str], Result]:
        path = self._path(iteration, platform)
        return {each.key: each for each in read_record(path).results} if path.exists() else {}

    def records(self, iteration: str) -> Iterator[Record]:
        """Yield an iteration's records. One that is damaged is left for the report to name."""
        for path in sorted((self.folder / format.file_name(iteration)).glob("*.json")):
            with suppress(BadInput):
                yield read_record(path)

    def source_text(self, iteration: str, source_hash: str) -> str:
        return next((x.sources[source_hash] for x in self.records(iteration) if source_hash in x.sources), "")

    def _with_files(self, entry: Iteration, files: Mapping[str, Digests], complete: bool) -> Iteration:
        updated = staleness.with_files(entry, files, complete)
        if updated.files != entry.files:
            self._amend(entry.name, partial(staleness.with_own_files, entry=entry))
        return updated

    def _amend(self, name: str, change: Callable[[Record], Record]) -> None:
        for record in self.records(name):
            if (changed := change(record)).results != record.results:
                record_files.write(self._path(name, record.platform), changed)

    def _mend_manifest(self) -> None:
        try:
            self.manifest()
        except format.Conflict:
            try:
                mended = Manifest(
                    **format.mended_manifest(self.manifest_path.read_text(encoding="utf-8-sig"))
                )
            except (ValueError, KeyError, TypeError, RecursionError):
                raise BadInput(
                    f"{self.manifest_path} has a merge conflict that cannot be mended; "
                    "take one side with `git checkout --ours`, and run the study again"
                ) from None
            write_atomically(self.manifest_path, format.dumps(mended.as_data()))

    def _write_manifest(self, manifest: Manifest, **fields: Any) -> None:
        write_atomically(self.manifest_path, format.dumps(Manifest(**manifest.as_data() | fields).as_data()))

    def _path(self, iteration: str, platform: Platform) -> Path:
        return self.folder / format.file_name(iteration) / f"{platform.stem}.json"

    def record_paths(self) -> list[Path]:
        return sorted(self.folder.glob("*/*.json"))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            if not (self.folder / ".gitignore").exists():
                write_atomically(self.folder / ".gitignore", _NOT_FOR_GIT)
            yield


def studies_in(logs: str | Path) -> list[str]:
    names = []
    folders = {each.parent for each in Path(logs).glob("*/manifest.json")}
    folders |= {each.parents[1] for each in Path(logs).glob("*/*/*.*.json")}
    for path in (each / "manifest.json" for each in folders):
        try:
            names.append(read(path, Manifest).study)
        except (BadInput, OSError):  # The damage is named when the study is opened.
            names.append(path.parent.name)
    return sorted(names)


def study_at(folder: str | Path) -> str | None:
    """Name the study whose own folder this is, which is easily passed in place of the logs around it."""
    path = Path(folder, "manifest.json")
    return read(path, Manifest).study if path.is_file() else None


def _filled(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}
