"""Running a study on the code of a git revision, without touching the working tree."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench import processes
from workbench.errors import BadInput
from workbench.provenance import revisions


def require(place: str) -> None:
    if not Path(place).is_dir() and not revisions.commit_of(Path(), place):
        raise BadInput(f"{place!r} is neither a folder nor a git revision")


@contextmanager
def fresh_logs(place: str, arguments: Sequence[str]) -> Iterator[tuple[Path, bool]]:
    """Call `workbench run` in a folder or a revision. Yield its logs, and whether the run passed."""
    with TemporaryDirectory() as name:
        logs = Path(name, "logs")
        folder, variables = (
            (Path(place), {}) if Path(place).is_dir() else _checkout(place, Path(name, "code"))
        )
        command = [sys.executable, "-m", "workbench", "run", "--logs", str(logs), *arguments]
        # Standard output is kept for the comparison.
        process, _ = processes.run(command, cwd=folder, env=os.environ | variables, stdout=2)
        if process.returncode == 2:
            raise BadInput(f"the study cannot run at {place}, for the reason above")
        yield logs, process.returncode == 0


def _checkout(revision: str, copy: Path) -> tuple[Path, dict[str, str]]:
    """Return the copy's counterpart of the current folder, and the variables to run it with."""
    root, commit = revisions.repository(Path()) or Path.cwd(), revisions.commit_of(Path(), revision) or ""
    try:
        revisions.git(root, "clone", "--quiet", "--shared", "--no-checkout", ".", str(copy))
        revisions.git(copy, "checkout", "--quiet", "--detach", commit)
    except subprocess.CalledProcessError as error:
        raise BadInput(f"git cannot check out {revision}: {os.fsdecode(error.stderr).strip()}") from None
    (folder := copy / Path.cwd().relative_to(root)).mkdir(parents=True, exist_ok=True)
    # An editable install points at the working tree, so the copy's folders must come before it.
    known = [root, root / "src", *(Path(each).resolve() for each in sys.path)]
    first = [str(copy / each.relative_to(root)) for each in known if each.is_relative_to(root)]
    path = os.pathsep.join(filter(None, [*dict.fromkeys(first), os.environ.get("PYTHONPATH")]))
    return folder, {"PYTHONPATH": path, revisions.COMMIT: ""}
