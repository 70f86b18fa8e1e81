"""Starting JupyterLab on this very Python."""

import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from workbench import examples
from workbench.errors import BadInput
from workbench.folders import cache_folder
from workbench.records.format import file_name
from workbench.records.store import write_atomically


def launch(options: Sequence[str]) -> None:
    """It takes this process's place. `options` go to JupyterLab."""
    if not find_spec("jupyterlab"):
        raise BadInput(f"JupyterLab is not installed; run: {sys.executable} -m pip install jupyterlab")
    if Path("notebooks").resolve() != examples.NOTEBOOKS.resolve():
        examples.add_all(Path("examples"))
    # JUPYTER_PATH comes first, so this "python3" hides one that names another environment.
    home = cache_folder().resolve() / "jupyter" / file_name(sys.prefix)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "Python 3 (workbench)", "language": "python"}
    write_atomically(home / "kernels/python3/kernel.json", json.dumps(spec))
    search_path = os.pathsep.join(filter(None, [str(home), os.environ.get("JUPYTER_PATH")]))
    command = [sys.executable, "-m", "jupyterlab", "--ServerApp.ip=127.0.0.1", *options]
    os.execve(sys.executable, command, {**os.environ, "JUPYTER_PATH": search_path})
