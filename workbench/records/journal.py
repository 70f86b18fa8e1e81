"""How a notebook or script tells `workbench run` what its studies did, without raising."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from workbench.folders import naming

VARIABLE = "WORKBENCH_JOURNAL"
COMMAND = "WORKBENCH_COMMAND"  # the command that would repeat this run
NOTEBOOK = "WORKBENCH_NOTEBOOK"
NOTEBOOK_DIGEST = "WORKBENCH_NOTEBOOK_DIGEST"  # The file may be edited while its copy runs.
AGAIN = "WORKBENCH_AGAIN"  # set when a run is to measure unchanged iterations too
# These are to a script what parameters are to a notebook.
DEVICE, LOGS = "WORKBENCH_RUN_DEVICE", "WORKBENCH_RUN_LOGS"

_SECRET = re.compile(r"(.*[-_.]|-*)(token|secret|password|passwd|(api|access)[-_]?key|credentials?)", re.I)


def command() -> str | None:
    """Return what would repeat this process's work."""
    if given := os.environ.get(COMMAND):
        return _without_secrets(shlex.split(given))
    main = sys.modules["__main__"]
    module, file = getattr(getattr(main, "__spec__", None), "name", ""), getattr(main, "__file__", "")
    if module == "workbench.__main__" or Path(file).name == "workbench":
        return _without_secrets(["workbench", *sys.argv[1:]])
    is_script = file.endswith(".py") and not module
    return _without_secrets(["python", os.path.relpath(file), *sys.argv[1:]]) if is_script else None


def _without_secrets(words: list[str]) -> str:
    """Logs are committed, so they keep neither a URL's login nor a value that is named as a secret."""
    kept: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, _ = word.partition("=")
        if "=" not in before and _SECRET.fullmatch(before) and (before[0] == "-" or kept[-2:-1] == ["-p"]):
            word = "REDACTED"
        elif equals and _SECRET.fullmatch(name):
            word = f"{name}=REDACTED"
        kept.append(re.sub(r"(?<=://)[^/\s]+@", "REDACTED@", word))
    return shlex.join(kept)


def is_kept() -> bool:
    """Say whether this process is a job of `workbench run`."""
    return bool(os.environ.get(VARIABLE))


def note(**event: Any) -> None:
    if path := os.environ.get(VARIABLE):
        with naming(path), open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")


def overruled(device: Any, logs: str | Path) -> tuple[Any, str | Path]:
    """Return a Study's device and log folder, or those that `workbench run` has chosen in their place."""
    return os.environ.get(DEVICE) or device, os.environ.get(LOGS) or logs


def read(path: Path) -> list[dict[str, Any]]:
    return read_from(path, 0)[0]


def read_from(path: Path, offset: int) -> tuple[list[dict[str, Any]], int]:
    """Return the events from this byte on, and where the next begins. The last line may be half written."""
    if not path.exists():
        return [], offset
    with path.open("rb") as file:
        file.seek(offset)
        lines = [line for line in file.read().splitlines(keepends=True) if line.endswith(b"\n")]
    return [*map(json.loads, lines)], offset + sum(map(len, lines))
