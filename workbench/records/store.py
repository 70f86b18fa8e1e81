"""One study's folder in the logs. Every write is locked and atomic."""

import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from workbench.errors import BadInput
from workbench.records import conflicts, format
from workbench.records.format import Platform
from workbench.records.schema import Iteration, Manifest, Record, Result, read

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
        files: Mapping[str, Mapping[str, str]] | None = None,
        user_hashes: Mapping[str, str] | None = None,
    ) -> None:
        """Make these an iteration's current note and hashes, and keep it later than the iteration `after`.

        `winners` is by operator and platform. Other platforms keep theirs while the source is the same.
        `files` has the digests of the user's files, by operator and path.
        """
        format.file_name(name)
        if not isinstance(note, str):
            raise TypeError(f"a note must be text, not {type(note).__name__}")
        with self._locked():
            self._mend_manifest()
            entries = {each.name: each for each in self.manifest().iterations}
            order = list(entries)
            if name in order and after in order and order.index(name) < order.index(after):
                entries[name] = entries.pop(name)
            earlier = entries.get(name, Iteration(name=name, note=note, source_hashes={}))
            known = dict(earlier.winners)
            for operator, source_hash in hashes.items():
                kept = known.get(operator, {}) if earlier.source_hashes.get(operator) == source_hash else {}
                known[operator] = _filled({**kept, **(winners or {}).get(operator, {})})
            entry = Iteration(name=name, note=note, source_hashes={**earlier.source_hashes, **hashes})
            digests = earlier.files | {operator: (files or {}).get(operator) for operator in hashes}
            users = earlier.user_hashes | {operator: (user_hashes or {}).get(operator) for operator in hashes}
            optional: dict[str, Any] = {"winners": known, "files": digests, "user_hashes": users}
            entries[name] = entry.updated(
                **{field: _filled(each) or None for field, each in optional.items()}
            )
            self._write_manifest(gate=gate, iterations=[*entries.values()])

    def add_files(self, name: str, files: Mapping[str, Mapping[str, str]]) -> None:
        """Add to the user's files of a declared iteration, by operator and path."""

        def extended(entry: Iteration) -> Iteration:
            added = {operator: {**new, **entry.files.get(operator, {})} for operator, new in files.items()}
            return entry.updated(files=_filled(entry.files | added) or None)

        with self._locked():
            known = self.manifest().iterations
            self._write_manifest(iterations=[extended(x) if x.name == name else x for x in known])

    def add_iteration(self, name: str) -> None:
        """Put an iteration last, unless it is there already."""
        format.file_name(name)
        with self._locked():
            known = self.manifest().iterations
            if all(each.name != name for each in known):
                self._write_manifest(iterations=[*known, Iteration(name=name, note="", source_hashes={})])

    def put_last(self, name: str) -> None:
        if self.manifest_path.exists():
            with self._locked():
                self._write_manifest(
                    iterations=sorted(self.manifest().iterations, key=lambda x: x.name == name)
                )

    def write(
        self, iteration: str, platform: Platform, results: Sequence[Result], sources: Mapping[str, str]
    ) -> None:
        """Add results to a record. Each replaces the one for its operator and case, unless it is missing."""
        if not results:
            return
        new = Record(
            format=format.VERSION,
            study=self.study,
            iteration=iteration,
            platform=platform,
            sources=dict(sources),
            results=list(results),
        )
        path = self._path(iteration, new.platform)
        with self._locked():
            old = read(path, Record) if path.exists() else new
            known = {each.key: each for each in old.results if not each.is_missing}
            added = [each for each in new.results if not (each.is_missing and each.key in known)]
            merged = {each.key: each for each in [*old.results, *added]}.values()
            used = {each.source_hash for each in merged}
            texts = {key: text for key, text in (old.sources | new.sources).items() if key in used}
            write_atomically(path, format.dumps(old.updated(sources=texts, results=[*merged]).as_data()))

    def remove(self, iteration: str, platform: Platform, keys: Collection[tuple[str, str]]) -> None:
        """Take results out of a record, and delete the record if it has no others."""
        path = self._path(iteration, platform)
        with self._locked():
            old = read(path, Record)
            if kept := [each for each in old.results if each.key not in keys]:
                write_atomically(path, format.dumps(old.updated(results=kept).as_data()))
            else:
                path.unlink()

    def results(self, iteration: str, platform: Platform) -> dict[tuple[str, str], Result]:
        path = self._path(iteration, platform)
        return {each.key: each for each in read(path, Record).results} if path.exists() else {}

    def source_text(self, iteration: str, source_hash: str) -> str:
        for path in (self.folder / format.file_name(iteration)).glob("*.json"):
            with suppress(BadInput, KeyError):
                return read(path, Record).sources[source_hash]
        return ""

    def _mend_manifest(self) -> None:
        try:
            self.manifest()
        except format.Conflict:
            try:
                mended = Manifest(**conflicts.mended(self.manifest_path.read_text(encoding="utf-8-sig")))
            except (ValueError, KeyError, TypeError, RecursionError):
                raise BadInput(
                    f"{self.manifest_path} has a merge conflict that cannot be mended; "
                    "take one side with `git checkout --ours`, and run the study again"
                ) from None
            write_atomically(self.manifest_path, format.dumps(mended.as_data()))

    def _write_manifest(self, **fields: Any) -> None:
        manifest = Manifest(**self.manifest().as_data() | fields)
        write_atomically(self.manifest_path, format.dumps(manifest.as_data()))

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


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader, or a crash, sees the old file or the new one and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
