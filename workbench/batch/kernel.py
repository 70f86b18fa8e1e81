"""Executing a notebook through papermill."""

import errno
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from workbench.batch import executed, notebooks
from workbench.batch.job import Child, Ending, Job, Setting
from workbench.errors import BadInput, is_disk_full
from workbench.folders import write_atomically
from workbench.processes import ending

OUTPUT = "out.ipynb"
_OUTPUT_LAG_S = 30  # Output that comes later than this after its cell has ended is dropped.


def execute(text: str, job: Job, setting: Setting, child: Child) -> Ending:
    """Run a notebook in a new kernel. What it has executed so far is `OUTPUT` in the scratch folder."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    setting.logs.mkdir(parents=True, exist_ok=True)
    source, output = setting.scratch / "in.ipynb", setting.scratch / OUTPUT
    parameters = {**job.parameters, "device": setting.device, "logs": str(setting.logs)}
    write_atomically(source, notebooks.with_parameters(text, parameters))
    failure, death, bad_input = "", "", False
    managers: list[AsyncKernelManager] = []
    child.find = lambda: next(filter(None, (getattr(x.provisioner, "process", None) for x in managers)), None)
    try:
        papermill.execute_notebook(
            # papermill reads braces in a path as a template, so it gets a copy under a plain name.
            source,
            output,
            parameters,
            kernel_name="python3",
            language="python",
            kernel_manager_class=_this_python(setting.variables, setting.directory, managers),
            progress_bar=False,
            iopub_timeout=_OUTPUT_LAG_S,
            raise_on_iopub_timeout=False,
        )
    except papermill.PapermillExecutionError as error:
        bad_input = error.ename == BadInput.__name__ or os.strerror(errno.ENOSPC) in error.evalue
        failure = (
            error.evalue if bad_input else f"cell {error.exec_count} failed: {error.ename}: {error.evalue}"
        )
    except (DeadKernelError, RuntimeError):  # A kernel that dies while it starts gives a plain RuntimeError.
        death = f"the Python kernel died{ending(child.process and child.process.poll())}"
    except Exception as error:
        if is_disk_full(error):
            raise OSError(f"{error}: {output}") from None
        death = f"papermill raised {type(error).__name__}: {error}"
    content = output.read_bytes() if output.exists() else b""
    begun = executed.cells_begun(executed.read(content)) if content else []
    if not failure and not death and begun and begun[-1].metadata.papermill.get("exception"):
        death = "sys.exit() ended the notebook"  # papermill takes this error alone for a success.
    return Ending(failure, bad_input, death, f" in cell {len(begun)}" * bool(begun), content)


def place(scratch: Path) -> str:
    """Name the cell that is running, if a notebook is."""
    with suppress(OSError, ValueError):  # papermill may be halfway through writing it.
        notebook = executed.read((scratch / OUTPUT).read_bytes())
        if begun := executed.cells_begun(notebook):
            return f"cell {len(begun)} of {len(executed.code_cells(notebook))}"
    return ""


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
            # Kernels that start together can be given the same TCP port. Abstract Unix sockets have names,
            # and leave no files when they are killed.
            super().__init__(**settings, transport="ipc", ip=f"@workbench-{uuid4().hex}")
            managers.append(self)

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            # papermill's own `cwd` would move this whole process, with its other threads.
            await super().start_kernel(**options | ({"cwd": str(directory)} if directory else {}))

    return Manager
