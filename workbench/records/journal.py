"""How a notebook tells `workbench run` what its studies did, without raising."""

import json
import os
from pathlib import Path
from typing import Any

VARIABLE = "WORKBENCH_JOURNAL"
COMMAND = "WORKBENCH_COMMAND"  # the command that would repeat this run
AGAIN = "WORKBENCH_AGAIN"  # set when a run is to measure unchanged iterations too


def note(**event: Any) -> None:
    if path := os.environ.get(VARIABLE):
        with open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")


def read(path: Path) -> list[dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.exists() else []
    return [
        json.loads(line) for line in lines if line.endswith("\n")
    ]  # a killed kernel may leave half a line
