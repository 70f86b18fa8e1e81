"""Child processes: how they end, and making sure that they do."""

import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import inf
from typing import Any

STOPPED = "it was stopped"
_POLL_S = 0.05
# The guard's input ends when this process does, however it ends. SIGTERM comes first, since sudo hands it on
# to the processes that we may not signal.
_GUARD = 'read -r _; kill -s TERM -- "-$0" "$0" && sleep 0.2; kill -s KILL -- "-$0" "$0"'


@dataclass
class Watch:
    """`killed` says why the child was killed, if it was."""

    killed: str = ""


@contextmanager
def watched(
    pid: Callable[[], int | None],
    timeout_s: float = inf,
    stop: threading.Event | None = None,
    tick: Callable[[], None] = lambda: None,
) -> Iterator[Watch]:
    """Kill a child with its process group when its time is up, on `stop`, or when the block ends.

    A second process does the killing, so the child ends even if this one is killed with SIGKILL.
    `pid` gives None until the child has started, and `tick` is called while it runs.
    """
    watch, done, deadline = Watch(), threading.Event(), time.monotonic() + timeout_s

    def look() -> None:
        while not (child := pid()):
            if done.wait(_POLL_S / 10):
                return
        guard = ["/bin/sh", "-c", _GUARD, str(child)]
        with subprocess.Popen(
            guard, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        ) as process:
            while not watch.killed and not done.wait(_POLL_S):
                if stop and stop.is_set():
                    watch.killed = STOPPED
                elif time.monotonic() > deadline:
                    watch.killed = f"it took over {timeout_s:g} s"
                tick()
            # A fork of this process may hold the pipe open, so closing it would not be enough.
            with suppress(BrokenPipeError):
                process.communicate(b"\n")

    (thread := threading.Thread(target=look, daemon=True)).start()
    try:
        yield watch
    finally:
        done.set()
        thread.join()


def run(
    command: Sequence[str], timeout_s: float = inf, **options: Any
) -> tuple[subprocess.CompletedProcess[Any], str]:
    """Run a command under watch, in a process group of its own. The text says why it was killed."""
    with (
        subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options) as process,
        watched(lambda: process.pid, timeout_s) as watch,
    ):
        output = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, *output), watch.killed


def ending(status: int | None) -> str:
    """Word an exit status so that it can follow "died"."""
    if status is None:
        return ""
    with suppress(ValueError):
        return f" of {signal.Signals(-status).name}"
    return f" with exit status {status}"


@contextmanager
def terminated_as_interrupted() -> Iterator[None]:
    """Treat SIGTERM and a closed terminal as Ctrl-C, so that children are stopped and their work is kept."""
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    # A signal that is ignored, as under nohup, stays so.
    taken = [each for each in numbers if signal.getsignal(each) == signal.SIG_DFL]
    for each in taken:
        signal.signal(each, signal.default_int_handler)
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
