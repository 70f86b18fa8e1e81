"""A project's logs and code, as they are in a folder or as they were at a git revision."""

import io
import os
import subprocess
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.errors import BadInput
from workbench.records import record_files

COMMIT = "WORKBENCH_COMMIT"
UNCOMMITTED = "WORKBENCH_UNCOMMITTED"  # It is "1" or "0" if the sender of a copy knows.
_SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class Project:
    """The files under `root`, at a revision or else on disk. `logs` is the log folder's own place."""

    root: Path
    logs: Path
    revision: str | None = None

    def read(self, name: str) -> bytes | None:
        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            if self.revision:
                return git(self.root, "cat-file", "blob", f"{self.revision}:{name}")
            if (path := self.root / name).is_file():
                return path.read_bytes()
        return None

    def covers(self, name: str) -> bool:
        """Say whether the file would be found if it existed. A revision lacks its submodules' files."""
        if name.startswith("../"):
            return False
        folders = [str(each) for each in Path(name).parents[:-1]] if self.revision else []
        entries = (ask(self.root, "ls-tree", str(self.revision), "--", each) or "" for each in folders)
        return not any(each.startswith(_SUBMODULE_MODE) for each in entries)


@contextmanager
def logs_at(place: str, logs: Path) -> Iterator[tuple[Path, Project]]:
    """Yield a folder with the logs of a folder or a revision, and the project that they describe.

    `logs` is where the folder lies in a revision, from the current directory.
    """
    if Path(place).is_dir():
        yield Path(place), Project(project_root(Path(place)), Path(place).resolve())
        return
    root = repository(Path()) or Path.cwd()
    try:
        inside = logs.resolve().relative_to(root).as_posix()
        archive = git(root, "archive", "--end-of-options", f"{place}:{inside}")
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise BadInput(f"{place!r} is neither a folder nor a git revision that has {logs}") from None
    with TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            parts = Path(member.name).parts
            if (
                member.isfile()
                and member.name.endswith(record_files.SUFFIXES)
                and ".." not in parts
                and (file := tar.extractfile(member))
            ):
                Path(folder, *parts).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, *parts).write_bytes(file.read())
        yield Path(folder), Project(root, logs.resolve(), commit_of(root, place) or place)


def project_root(logs: Path) -> Path:
    """Return the folder from which a manifest names the user's files."""
    return repository(logs) or repository(Path()) or logs.resolve().parent


def repository(folder: Path) -> Path | None:
    root = ask(folder, "rev-parse", "--show-toplevel")
    return Path(root).resolve() if root else None


def commit_of(folder: Path, revision: str) -> str | None:
    return ask(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def provenance(folder: Path | None, files: Iterable[Path], logs: Path) -> tuple[str | None, bool | None]:
    """Return the commit of the code in `folder`, and whether that code differs from it.

    It differs if a tracked file other than the logs has changed, or if one of `files` is not tracked.
    """
    # A copy may lie over another commit's checkout, so its sender's word comes first.
    if copied_from := os.environ.get(COMMIT):
        return copied_from, {"1": True, "0": False}.get(os.environ.get(UNCOMMITTED, ""))
    if not (root := folder and repository(folder)) or not (commit := commit_of(root, "HEAD")):
        return None, None
    changed = paths(root, "diff", "--name-only", "HEAD")
    untracked = {each for each in files if each.is_relative_to(root)} - paths(
        root, "ls-files", "--recurse-submodules"
    )
    return commit, bool(untracked) or any(not each.is_relative_to(logs.resolve()) for each in changed)


def paths(root: Path, command: str, *arguments: str) -> set[Path]:
    return {root / name for name in (ask(root, command, "-z", *arguments) or "").split("\0") if name}


def ask(folder: Path, *arguments: str) -> str | None:
    """Return git's answer, or None if it has none or is not installed."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        return os.fsdecode(git(folder, *arguments)).removesuffix("\n")
    return None


def git(folder: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=True).stdout
