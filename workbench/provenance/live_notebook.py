"""A notebook that is open in an editor, whose cells may have run in another form than the saved one."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_ran: dict[str, tuple[str, float]] = {}
"""By its id, each cell's text and time when it last ran. The latest comes last."""


def shell() -> Any:
    """Return IPython's shell, if this process is one."""
    return vars(sys.modules["__main__"]).get("get_ipython", lambda: None)()


def history() -> bytes:
    """Return all the code that has run, for a notebook whose file is unknown."""
    return "\n".join(shell().user_ns.get("In", ())).encode()


def as_run(path: Path) -> bytes:
    """Return the saved notebook, with each cell as it last ran. A new cell follows the last that ran."""
    content, saved_at = path.read_bytes(), path.stat().st_mtime
    with suppress(ValueError, KeyError, TypeError):  # A damaged notebook stands as its bytes.
        cells = json.loads(content)["cells"]
        place = len(cells)
        for key, (text, ran_at) in _ran.items():
            known = [each.get("id") for each in cells]
            if key in known:
                place = known.index(key) + 1
                cells[place - 1]["source"] = text
            # A cell that ran before the last save and is not in it has been deleted.
            elif ran_at > saved_at and any(known):
                cells.insert(place, {"id": key, "cell_type": "code", "source": text})
                place += 1
        return json.dumps({"cells": cells}).encode()
    return content


def _note(key: str | None, text: str) -> None:
    if key:
        _ran.pop(key, None)
        _ran[key] = text, time.time()


if hasattr(shell(), "get_parent"):
    shell().events.register("pre_run_cell", lambda cell: _note(cell.cell_id, cell.raw_cell))
    _running = shell().get_parent()
    _note(_running.get("metadata", {}).get("cellId"), _running.get("content", {}).get("code", ""))
