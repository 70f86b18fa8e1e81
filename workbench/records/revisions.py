"""A log folder, or the logs as they were at a git revision."""

import io
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.errors import BadInput


@contextmanager
def logs_at(place: str, logs: Path) -> Iterator[Path]:
    """`logs` is where the folder lies in a revision, from the current directory."""
    if Path(place).is_dir():
        yield Path(place)
        return
    try:
        prefix = git("rev-parse", "--show-toplevel").decode().strip()
        inside = logs.resolve().relative_to(Path(prefix).resolve()).as_posix()
        archive = git("-C", prefix, "archive", "--end-of-options", f"{place}:{inside}")
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise BadInput(f"{place!r} is neither a folder nor a git revision that has {logs}") from None
    with TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            parts = Path(member.name).parts
            if (
                member.isfile()
                and member.name.endswith(".json")
                and ".." not in parts
                and (file := tar.extractfile(member))
            ):
                Path(folder, *parts).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, *parts).write_bytes(file.read())
        yield Path(folder)


def git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], capture_output=True, check=True).stdout
