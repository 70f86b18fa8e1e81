"""One study's folder in the logs. Every write is locked and atomic."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from workbench.errors import BadInput
from workbench.records import format


class Store:
    def __init__(self, logs: str | Path, study: str) -> None:
        self.study = study
        self.folder = Path(logs, format.file_name(study))
        self.manifest_path = self.folder / "manifest.json"

    def manifest(self) -> dict[str, Any]:
        if not self.manifest_path.exists():
            return {"format": format.VERSION, "study": self.study, "gate": None, "iterations": []}
        manifest = format.loads(self.manifest_path, study=str, iterations=list)
        for entry in manifest["iterations"]:
            fields = (("name", str), ("note", str), ("source_hashes", dict))
            if not isinstance(entry, dict) or not all(
                isinstance(entry.get(key), kind) for key, kind in fields
            ):
                raise BadInput(f"{self.manifest_path} has a damaged iteration; restore it from git")
        return manifest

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
    ) -> None:
        """Make these an iteration's current note and hashes, and keep it later than the iteration `after`.

        `winners` is by operator and platform. Other platforms keep theirs while the source is the same.
        """
        format.file_name(name)
        if not isinstance(note, str):
            raise TypeError(f"a note must be text, not {type(note).__name__}")
        with self._locked():
            manifest = self.manifest()
            entries = {each["name"]: each for each in manifest["iterations"]}
            order = list(entries)
            if name in order and after in order and order.index(name) < order.index(after):
                entries[name] = entries.pop(name)
            earlier = entries.get(name, {}).get("source_hashes", {})
            known = entries.get(name, {}).get("winners", {})
            for operator, source_hash in hashes.items():
                kept = known.get(operator, {}) if earlier.get(operator) == source_hash else {}
                known[operator] = _filled({**kept, **(winners or {}).get(operator, {})})
            entries[name] = {"name": name, "note": note, "source_hashes": {**earlier, **hashes}}
            entries[name] |= _filled({"winners": _filled(known)})
            write_atomically(
                self.manifest_path, format.dumps(manifest | {"gate": gate, "iterations": [*entries.values()]})
            )

    def add_iteration(self, name: str) -> None:
        """Put it last, unless it is there already."""
        format.file_name(name)
        with self._locked():
            manifest = self.manifest()
            if all(each["name"] != name for each in manifest["iterations"]):
                manifest["iterations"].append({"name": name, "note": "", "source_hashes": {}})
                write_atomically(self.manifest_path, format.dumps(manifest))

    def put_last(self, name: str) -> None:
        if self.manifest_path.exists():
            with self._locked():
                manifest = self.manifest()
                manifest["iterations"].sort(key=lambda each: each["name"] == name)
                write_atomically(self.manifest_path, format.dumps(manifest))

    def write(
        self,
        iteration: str,
        platform: dict[str, str],
        results: Sequence[dict[str, Any]],
        sources: Mapping[str, str],
    ) -> None:
        """Add results to a record. Each replaces only the one for its own operator and case."""
        if not results:
            return
        path = self._path(iteration, platform)
        with self._locked():
            record = read_record(path) if path.exists() else {"results": [], "sources": {}}
            merged = {
                (each["operator"], each["case"]["name"]): each for each in [*record["results"], *results]
            }
            used = {each.get("source_hash") for each in merged.values()}
            document = {
                "format": format.VERSION,
                "study": self.study,
                "iteration": iteration,
                "platform": platform,
                "sources": {
                    key: text for key, text in {**record["sources"], **sources}.items() if key in used
                },
                "results": list(merged.values()),
            }
            write_atomically(path, format.dumps(document))

    def results(self, iteration: str, platform: dict[str, str], operator: str) -> dict[str, dict[str, Any]]:
        """By case name."""
        path = self._path(iteration, platform)
        logged = read_record(path)["results"] if path.exists() else []
        return {each["case"]["name"]: each for each in logged if each["operator"] == operator}

    def _path(self, iteration: str, platform: dict[str, str]) -> Path:
        return self.folder / format.file_name(iteration) / f"{format.platform_stem(platform)}.json"

    def record_paths(self) -> list[Path]:
        return sorted(self.folder.glob("*/*.json"))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            yield


def studies_in(logs: str | Path) -> list[str]:
    names = []
    folders = {each.parent for each in Path(logs).glob("*/manifest.json")}
    folders |= {each.parents[1] for each in Path(logs).glob("*/*/*.*.json")}
    for path in (each / "manifest.json" for each in folders):
        try:
            names.append(format.loads(path, study=str)["study"])
        except (BadInput, OSError):  # it is named when its study is opened
            names.append(path.parent.name)
    return sorted(names)


def _filled(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}


def read_record(path: Path) -> dict[str, Any]:
    record = format.loads(path, iteration=str, platform=dict, sources=dict, results=list)
    try:
        words = [record["platform"]["device"], record["platform"]["profile"]]
        for each in record["results"]:
            words += [each["operator"], each["case"]["name"], each["status"], each["origin"]]
    except (KeyError, TypeError):
        words = [None]
    if not all(isinstance(word, str) for word in words):
        raise BadInput(f"{path} lacks a field that every record has; restore it from git or delete it")
    return record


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
