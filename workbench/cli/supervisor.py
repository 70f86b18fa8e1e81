"""Running a user's kernel in a child process, so that a crash or a hang is reported as a failure."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from workbench.errors import BadInput
from workbench.processes import ending, terminated_as_interrupted, watched

Work = Callable[[], Iterator[Any]]


class Died(Exception):
    """The child crashed, raised, exited or ran out of time before its work was done."""


def supervised(work: Work, timeout_s: float) -> Iterator[Any]:
    """Yield what `work` yields in a child process. Both must be picklable. Bad input is raised again here."""
    # A fork starts at once, but cannot use a GPU that its parent has opened.
    opened = "torch" in sys.modules and sys.modules["torch"].cuda.is_available()
    context: Any = multiprocessing.get_context("spawn" if opened else "fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, writer))
    child.start()
    try:
        with reader, writer, terminated_as_interrupted(), watched(lambda: child.pid, timeout_s) as watch:
            while True:
                alive = child.is_alive()
                if reader.poll(0.05):
                    item = reader.recv()
                    if isinstance(item, StopIteration):
                        # The child may still have output to flush, and files to remove.
                        child.join(5)
                        return
                    if isinstance(item, Exception):
                        raise item
                    yield item
                elif watch.killed:
                    raise Died(f"{watch.killed} (raise --timeout)")
                elif not alive:
                    raise Died(f"the process died{ending(child.exitcode)}")
    finally:
        child.join()


def _serve(work: Work, writer: Connection) -> None:
    last: Exception = StopIteration()
    with suppress(KeyboardInterrupt):
        try:
            for item in work():
                writer.send(item)
        except (ValueError, OSError) as error:
            last = BadInput(str(error))
        except (Exception, SystemExit) as error:
            last = Died(f"it raised {type(error).__name__}: {error}")
        sys.stdout.flush()
        writer.send(last)
