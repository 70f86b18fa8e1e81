"""One notebook on one device."""

import logging
import os
import re
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import papermill
import torch
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from workbench.backend.device import platform_of, resolve
from workbench.records import format, journal


@dataclass(frozen=True)
class Outcome:
    executed: Path
    studies: list[str]
    problems: list[str]
    """Wrong or failing kernels, ratios below the gate, and the error that stopped the notebook."""
    unknown_iterations: str
    """A message, if the notebook was asked for iterations that it does not have."""


def devices(name: str) -> list[torch.device]:
    if name != "all":
        return [resolve(name)]
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())] or [
        torch.device("cpu")
    ]


def run(notebook: Path, device: torch.device, logs: Path, parameters: dict[str, Any]) -> Outcome:
    """The executed notebook is kept in the logs, also when a cell fails."""
    stem = format.platform_stem(asdict(platform_of(device)))
    executed = logs / format.file_name(notebook.stem) / f"{stem}.ipynb"
    executed.parent.mkdir(parents=True, exist_ok=True)
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    stopped = []
    with tempfile.TemporaryDirectory() as folder:
        journal_path = Path(folder, "journal")
        try:
            papermill.execute_notebook(
                str(notebook).replace("{", "{{").replace("}", "}}"),  # papermill formats paths as templates
                str(executed).replace("{", "{{").replace("}", "}}"),
                {**parameters, "device": str(device), "logs": str(logs.resolve())},
                kernel_name="python3",
                language="python",
                kernel_manager_class=_this_python(notebook, journal_path),
                progress_bar=sys.stderr.isatty(),
            )
        except papermill.PapermillExecutionError as error:
            message = re.sub(r"\x1b\[[0-9;]*m", "", error.evalue).strip()
            stopped.append(f"cell {error.exec_count} failed: {error.ename}: {message}")
        except DeadKernelError:
            stopped.append("the Python kernel died")
        events = journal.read(journal_path)

    problems = [f"{each['iteration']}: {problem}" for each in events for problem in each.get("problems", ())]
    declared = [each["iteration"] for each in events if "iteration" in each]
    unknown = [name for each in events for name in each.get("only", ()) if name not in declared]
    message = (
        f"{notebook.stem} has no iteration {unknown[0]!r}; it has {', '.join(declared)}" if unknown else ""
    )
    studies = list(dict.fromkeys(each["study"] for each in events))
    return Outcome(executed, studies, problems + stopped, "" if stopped else message)


def _this_python(notebook: Path, journal_path: Path) -> type[AsyncKernelManager]:
    """A kernel in this very environment, whatever the notebook's kernelspec names."""
    # As in Jupyter, modules beside the notebook can be imported.
    search_path = [str(notebook.resolve().parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    spec = KernelSpec(
        argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=ERROR"],
        env={
            name: value.replace("$", "$$")  # jupyter_client expands variables in these
            for name, value in (
                (journal.VARIABLE, str(journal_path)),
                ("PYTHONPATH", os.pathsep.join(search_path)),
            )
        },
        language="python",
    )

    class Manager(AsyncKernelManager):
        kernel_spec = spec

    return Manager
