"""One notebook on one device."""

import logging
import os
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
from workbench.errors import BadInput
from workbench.records import format, journal
from workbench.records.store import write_atomically


@dataclass(frozen=True)
class Outcome:
    executed: Path
    folders: list[Path]
    """Where its studies logged."""
    problems: list[str]
    """Wrong or failing kernels, ratios below the gate, and the error that stopped the notebook."""


def devices(name: str) -> list[torch.device]:
    if name != "all":
        return [resolve(name)]
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())] or [
        torch.device("cpu")
    ]


def run(
    notebook: Path, device: torch.device, logs: Path, parameters: dict[str, Any], resume: bool = False
) -> Outcome:
    """The executed notebook is kept beside its study's logs, also when a cell fails."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    logs.mkdir(parents=True, exist_ok=True)
    stopped, bad_input = [], ""
    with tempfile.TemporaryDirectory() as scratch:
        source, output, journal_path = (Path(scratch, name) for name in ("in.ipynb", "out.ipynb", "journal"))
        source.write_text(notebook.read_text(encoding="utf-8-sig"), encoding="utf-8")
        try:
            papermill.execute_notebook(
                source,  # a copy, because papermill reads braces in a path as a template
                output,
                {**parameters, "device": str(device), "logs": str(logs.resolve())},
                kernel_name="python3",
                language="python",
                kernel_manager_class=_this_python(notebook, journal_path, resume),
                progress_bar=sys.stderr.isatty(),
            )
        except papermill.PapermillExecutionError as error:
            stopped.append(f"cell {error.exec_count} failed: {error.ename}: {error.evalue}")
            bad_input = error.evalue if error.ename == BadInput.__name__ else ""
        except DeadKernelError:
            stopped.append("the Python kernel died")
        events = journal.read(journal_path)
        folders = list(dict.fromkeys(Path(each["folder"]) for each in events if "folder" in each))
        home = folders[0] if folders else logs / format.file_name(notebook.stem)
        executed = home / f"{format.platform_stem(asdict(platform_of(device)))}.ipynb"
        write_atomically(executed, output.read_bytes())

    declared = [each["iteration"] for each in events if "iteration" in each]
    unknown = [name for each in events for name in each.get("only", ()) if name not in declared]
    if bad_input:
        raise BadInput(bad_input)
    if unknown and not stopped:
        raise BadInput(f"{notebook.stem} has no iteration {unknown[0]!r}; it has {', '.join(declared)}")
    problems = [f"{each['iteration']}: {problem}" for each in events for problem in each.get("problems", ())]
    return Outcome(executed, folders, problems + stopped)


def _this_python(notebook: Path, journal_path: Path, resume: bool) -> type[AsyncKernelManager]:
    """A kernel in this very environment, whatever the notebook's kernelspec names."""
    # As in Jupyter, modules beside the notebook can be imported.
    search_path = [str(notebook.resolve().parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    spec = KernelSpec(
        argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=ERROR"],
        env={
            name: value.replace("$", "$$")  # jupyter_client expands variables in these
            for name, value in (
                (journal.VARIABLE, str(journal_path)),
                (journal.AGAIN, "" if resume else "1"),
                ("PYTHONPATH", os.pathsep.join(search_path)),
            )
        },
        language="python",
    )

    class Manager(AsyncKernelManager):
        kernel_spec = spec

    return Manager
