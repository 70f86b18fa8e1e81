"""Logging the case that a process was in when it died, from what it had told its journal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.records.format import Platform
from workbench.records.schema import Result
from workbench.records.store import Store


def recover(events: Sequence[dict[str, Any]], reason: str, blame: bool) -> str:
    """Return the reason with what was running. With `blame`, that case is logged as failed."""
    entry: dict[str, Any] | None = None
    running: dict[str, Any] | None = None
    for event in events:
        if "entered" in event:
            entry, running = event["entered"], None
        running = event.get("running", running)
    if entry is None:
        return reason
    reason += f", in the iteration {entry['iteration']!r}"
    store, platform = Store(Path(entry["logs"]), entry["study"]), Platform(**entry["platform"])
    # Writing the finished results again takes them into the record's own file.
    results = [*store.results(entry["iteration"], platform).values()]
    if running:
        result = Result(**running["result"])
        reason += f", while {running['activity']} {result.operator}, {result.case.name}"
        if blame:
            results.append(result.died(reason))
    store.write(entry["iteration"], platform, results, entry["sources"], entry["files"])
    return reason
