"""Executing a job in a Python process of its own."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import papermill
from filelock import FileLock
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from workbench.batch import notebooks
from workbench.batch.job import Job, Run
from workbench.errors import BadInput
from workbench.folders import cache_folder
from workbench.records import format, journal

OUTPUT = "out.ipynb"


def execute(
    job: Job,
    device: str,
    logs: Path,
    scratch: Path,
    stop: threading.Event,
    *,
    bar: bool = False,
    directory: Path | None = None,
    variables: dict[str, str] | None = None,
) -> Run:
    """The notebook so far is `scratch / OUTPUT`. Setting `stop` kills it."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    logs.mkdir(parents=True, exist_ok=True)
    source, output, journal_path = (scratch / name for name in ("in.ipynb", OUTPUT, "journal"))
    source.write_text(notebooks.text_of(job.notebook), encoding="utf-8")
    variables = {
        journal.VARIABLE: str(journal_path),
        journal.AGAIN: "" if job.resume else "1",
        journal.COMMAND: job.command(),
        # As in Jupyter, modules beside the notebook can be imported.
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(job.notebook.resolve().parent), os.environ.get("PYTHONPATH")])
        ),
        **(variables or {}),
    }
    stopped, bad_input = "", False
    managers: list[AsyncKernelManager] = []
    with _alone_on(device), _watched(managers, job.timeout_s, stop) as killed:
        try:
            papermill.execute_notebook(
                source,  # a copy, because papermill reads braces in a path as a template
                output,
                {**job.parameters, "device": device, "logs": str(logs.resolve())},
                kernel_name="python3",
                language="python",
                kernel_manager_class=_this_python(variables, directory, managers),
                progress_bar=bar,
            )
        except papermill.PapermillExecutionError as error:
            bad_input = error.ename == BadInput.__name__
            stopped = (
                error.evalue
                if bad_input
                else f"cell {error.exec_count} failed: {error.ename}: {error.evalue}"
            )
        except (DeadKernelError, RuntimeError):  # the second if it dies while it starts
            stopped = killed[0] if killed else "the Python kernel died"
    return Run(
        output.read_bytes() if output.exists() else b"", journal.read(journal_path), stopped, bad_input
    )


def _alone_on(device: str) -> AbstractContextManager[Any]:
    """Two jobs on one GPU would spoil each other's timings, also if two commands started them."""
    if device == "cpu":
        return nullcontext()
    index, visible = int(device.partition(":")[2] or 0), os.environ.get("CUDA_VISIBLE_DEVICES")
    card = visible.split(",")[index] if visible else str(index)
    (folder := cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(folder / format.slug(f"{os.uname().nodename[:20]}-{card}"))


@contextmanager
def _watched(
    managers: list[AsyncKernelManager], timeout_s: float | None, stop: threading.Event
) -> Iterator[list[str]]:
    """The list gets the reason if the kernel is killed. papermill's own timeout is for one cell."""
    killed: list[str] = []
    done, deadline = threading.Event(), time.monotonic() + (timeout_s or float("inf"))

    def watch() -> None:
        while not done.wait(0.1):
            groups = [getattr(each.provisioner, "pgid", None) for each in managers]
            if any(groups) and (stop.is_set() or time.monotonic() > deadline):
                killed.append(
                    "it was stopped" if stop.is_set() else f"it took over {timeout_s:g} s; raise --timeout"
                )
                with suppress(ProcessLookupError):
                    os.killpg(next(filter(None, groups)), signal.SIGKILL)
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield killed
    finally:
        done.set()


def _this_python(
    variables: dict[str, str], directory: Path | None, managers: list[AsyncKernelManager]
) -> type[AsyncKernelManager]:
    """A kernel in this very environment, whatever the notebook's kernelspec names."""
    spec = KernelSpec(
        argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=ERROR"],
        env={name: value.replace("$", "$$") for name, value in variables.items()},  # it expands variables
        language="python",
    )

    class Manager(AsyncKernelManager):
        kernel_spec = spec

        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings)
            managers.append(self)

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            # papermill's own `cwd` would move this whole process, with its other threads.
            await super().start_kernel(**options | ({"cwd": str(directory)} if directory else {}))

    return Manager
