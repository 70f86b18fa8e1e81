"""Progress bars, for work that turns out to be long."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

NO_BARS = "WORKBENCH_NO_BARS"  # `workbench run` sets it, because it shows its jobs' progress itself.


def progress(items: Iterable[Any] | None, title: str, **options: Any) -> Any:
    if os.environ.get(NO_BARS):
        options["disable"] = True
    elif _in_a_notebook():
        options |= {"file": _NotebookLine(), "position": 0, "ncols": 100, "ascii": False}
    elif not sys.stderr.isatty():  # Each step of a bar would be a line of a log file.
        options["disable"] = True
    return tqdm(items, title, leave=False, delay=2, mininterval=1, **options)


def _in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _NotebookLine:
    """A bar's line is an output that can be emptied. A stream would keep a blank line, in red for stderr."""

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        shown = {"text/plain": text.strip()} if text.strip() else {}
        if self._handle:
            self._handle.update(shown, raw=True)
        elif shown:
            self._handle = display(shown, raw=True, display_id=True)

    def flush(self) -> None:
        """Every write has been sent already."""
