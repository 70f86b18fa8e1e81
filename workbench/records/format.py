"""The words, file names and JSON text of the log format, which docs/records.md describes."""

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import BadInput

VERSION = 1

PASSED, WRONG, FAILED, NOT_RUN = "passed", "wrong", "failed", "not run"
MISSING = "missing"  # A record says "not run" and `interrupted` for it, since format 1 has four statuses.
PASSES = FORWARD, BACKWARD, STEP = "forward", "backward", "forward and backward"
TIMERS = "do_bench", "kernel", "graph"
MEASURED, IMPORTED, PUBLISHED = "measured", "imported", "published"

MOST_BYTES = 512 << 20
_CONFLICT = re.compile(
    r"^<{7}[^\n]*\n(?P<ours>.*?)(?:^\|{7}.*?)?^={7}\r?\n(?P<theirs>.*?)^>{7}[^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:60]


def file_name(name: str) -> str:
    """Make a safe folder name. Different names get different ones, even where case is ignored."""
    if not isinstance(name, str) or not name.strip():
        raise BadInput(f"a study or iteration needs a name, not {name!r}")
    if slug(name) == name:
        return name
    return f"{slug(name)}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")


@dataclass(frozen=True)
class Platform:
    """A device model, and the backend profile that its kernels are built with."""

    device: str
    profile: str

    @property
    def stem(self) -> str:
        return f"{slug(self.device)}.{slug(self.profile)}"

    @property
    def label(self) -> str:
        return self.device + ("" if self.profile == "nvidia" else f" ({self.profile})")


def read_limited(path: Path, most_bytes: int) -> bytes:
    with path.open("rb") as file:
        data = b"" if (too_large := path.stat().st_size > most_bytes) else file.read(most_bytes + 1)
    if too_large or len(data) > most_bytes:  # A pipe has no size to ask for.
        raise BadInput(f"{path} is larger than {most_bytes >> 20} MiB, the most that is read of such a file")
    return data


class Conflict(BadInput):
    """A log that two branches changed, whose merge is unresolved or has both sides in one object."""

    def __init__(self, path: Path, sign: str) -> None:
        fix = (
            "run the study again, which keeps the iterations of both sides (--device cpu is enough)"
            if path.name == "manifest.json"
            else "take one side with `git checkout --ours` or `--theirs`, and run the study again"
        )
        super().__init__(f"{path} has a merge conflict ({sign}); {fix}")


def loads(path: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise Conflict(path, f"the key {key!r} is repeated")
        return found

    data = read_limited(path, MOST_BYTES)
    if b"\n<<<<<<<" in data:
        raise Conflict(path, "git's markers are in it")
    try:
        document = json.loads(data.decode("utf-8-sig"), object_pairs_hook=without_repeats)
    except Conflict:
        raise
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON ({error}); restore it from git or delete it") from None
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise BadInput(
            f"{path} has format {version}, and this release reads {VERSION}; upgrade kernel-workbench"
        )
    if version != VERSION:
        raise BadInput(f"{path} is not a workbench log; restore it from git or move it away")
    return dict(document)


def dumps(document: dict[str, Any]) -> str:
    """Each field of a result gets one line, so that a diff is readable and samples stay compact."""

    def lines(value: Any, depth: int) -> str:
        if depth == 3 or not value or not isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        indent = "\n" + " " * depth
        if isinstance(value, list):
            return "[" + ",".join(f"{indent} {lines(each, depth + 1)}" for each in value) + indent + "]"
        fields = (f"{indent} {json.dumps(key)}: {lines(each, depth + 1)}" for key, each in value.items())
        return "{" + ",".join(fields) + indent + "}"

    return lines(document, 0) + "\n"


def mended_manifest(text: str) -> dict[str, Any]:
    """Keep both sides' iterations, where git's markers part them or they were pasted into one object."""
    ours, theirs = (
        json.loads(_CONFLICT.sub(rf"\g<{side}>", text), object_pairs_hook=_unmixed)
        for side in ("ours", "theirs")
    )
    iterations: dict[str, Any] = {}
    for entry in ours["iterations"] + theirs["iterations"]:
        for each in entry if isinstance(entry, list) else [entry]:
            iterations.setdefault(each["name"], each)
    return dict(ours, iterations=[*iterations.values()])


def _unmixed(pairs: list[tuple[str, Any]]) -> Any:
    """Split an entry into which a merge put several iterations. A line that both sides had goes to each."""
    starts = [place for place, (key, _) in enumerate(pairs) if key == "name"]
    if len(starts) < 2:
        return dict(pairs)
    return [dict(pairs + pairs[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)]
