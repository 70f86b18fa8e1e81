"""Starting JupyterLab on this very Python."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from workbench import examples
from workbench.errors import BadInput
from workbench.folders import cache_folder, write_atomically
from workbench.records.format import file_name

_CONFIG_FILES = ("jupyter_config", "jupyter_server_config", "jupyter_lab_config", "jupyter_notebook_config")
# With one of these options, JupyterLab has the answer itself or starts no server.
_SETTLED_BY = (
    "allow-root",
    "allow_root",
    "--config",
    "--help",
    "--version",
    "--generate-config",
    "--show-config",
)


def launch(options: Sequence[str]) -> None:
    """It takes this process's place. `options` go to JupyterLab."""
    if not find_spec("jupyterlab"):
        raise BadInput(f"JupyterLab is not installed; run: {sys.executable} -m pip install jupyterlab")
    if os.geteuid() == 0 and not _may_run_as_root(options):
        allowed = shlex.join(["workbench", "lab", "--allow-root", *options])
        raise BadInput(
            "JupyterLab does not start as root unless told to, since its notebooks could change any file. "
            f"Use an ordinary account, or in a container run: {allowed}"
        )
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


def _may_run_as_root(options: Sequence[str]) -> bool:
    """Images for containers often allow it in Jupyter's own settings."""
    from jupyter_core.paths import jupyter_config_path
    from traitlets.config import Application

    if "-h" in options or any(word in option for option in options for word in _SETTLED_BY):
        return True
    reader = Application()
    for name in _CONFIG_FILES:
        reader.load_config_file(name, jupyter_config_path())
    return any(reader.config[name].get("allow_root") for name in ("ServerApp", "LabApp", "NotebookApp"))
