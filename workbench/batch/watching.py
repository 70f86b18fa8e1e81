"""Saying how far a job has got."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.records import journal
from workbench.records.schema import Result

_SILENCE_S = 10


class Progress:
    """It says a line when an iteration ends, and another whenever it has been silent for long."""

    def __init__(self, journal_path: Path, say: Callable[[str], None], place: Callable[[], str]) -> None:
        self._path, self._say, self._place = journal_path, say, place
        self._began = self._spoke = time.monotonic()
        self._offset, self._worked = 0, False
        self._iteration = self._activity = ""

    def update(self) -> None:
        # The job's time limit must hold even when nobody reads the output any more.
        with suppress(OSError, ValueError):
            events, self._offset = journal.read_from(self._path, self._offset)
            for event in events:
                self._follow(event)
            if time.monotonic() - self._spoke >= _SILENCE_S:
                self._line(self._iteration, self._activity or "working")

    def _follow(self, event: dict[str, Any]) -> None:
        if running := event.get("running"):
            result = Result(**running["result"])
            self._activity = f"{running['activity']} {result.operator}, {result.case.name}"
            self._worked = True
        elif "entered" in event:
            # An iteration that was skipped has done no work, and so has not passed.
            if self._worked and "problems" in event:
                count = len(event["problems"])
                self._line(self._iteration, f"{count} problem{'s' * (count > 1)}" if count else "done")
            self._iteration = event["entered"]["iteration"] if event["entered"] else ""
            self._activity, self._worked = "", False

    def _line(self, *parts: str) -> None:
        self._spoke = time.monotonic()
        minutes, seconds = divmod(int(self._spoke - self._began), 60)
        self._say(f"{minutes:3}:{seconds:02}  {': '.join(filter(None, (self._place(), *parts)))}")
