"""Executing a job in a Python process of its own, whether it is a notebook or a script."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from workbench import progress
from workbench.batch import gpus, kernel, notebooks, recovery, script
from workbench.batch.job import TIMEOUT_S, Child, Job, Run, Setting
from workbench.batch.watching import Progress
from workbench.errors import BadInput
from workbench.processes import STOPPED, watched
from workbench.provenance import code_files
from workbench.records import journal


def execute(
    job: Job,
    device: str,
    logs: Path,
    scratch: Path,
    stop: threading.Event,
    say: Callable[[str], None],
    *,
    directory: Path | None = None,
    variables: dict[str, str] | None = None,
) -> Run:
    """Setting `stop` kills the process. `say` gets the lines of progress."""
    text, journal_path = notebooks.text_of(job.path), scratch / "journal"
    variables = {
        journal.VARIABLE: str(journal_path),
        journal.AGAIN: "" if job.resume else "1",
        journal.COMMAND: job.command(),
        journal.NOTEBOOK: str(job.path.resolve()),
        journal.NOTEBOOK_DIGEST: code_files.digest(job.path.name, job.path.read_bytes()),
        progress.NO_BARS: "1",
        # As in Jupyter, modules beside the notebook can be imported.
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(job.path.resolve().parent), os.environ.get("PYTHONPATH")])
        ),
        **(variables or {}),
    }
    setting = Setting(device, logs.resolve(), scratch, directory, variables)

    def place() -> str:
        return ", ".join(filter(None, [job.title(device), kernel.place(scratch)]))

    child, lines = Child(), Progress(journal_path, say, place)
    with (
        gpus.alone_on(device, stop),
        watched(child.pid, job.timeout_s or TIMEOUT_S, stop, lines.update) as watch,
    ):
        ending = (
            script.execute(job, setting, child)
            if job.is_script
            else kernel.execute(text, job, setting, child)
        )
    lines.update()
    events, stopped = journal.read(journal_path), ending.error
    if ending.death:
        cause = STOPPED if stop.is_set() else watch.killed or ending.death
        try:
            stopped = recovery.recover(events, cause + ending.where, blame=cause != STOPPED)
        except (BadInput, OSError) as error:
            stopped = f"{cause}{ending.where}, and that could not be logged: {error}"
        stopped += "; raise --timeout" * (cause == watch.killed != STOPPED)
    return Run(ending.executed, [each for each in events if "running" not in each], stopped, ending.bad_input)
