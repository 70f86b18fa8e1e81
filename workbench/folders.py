"""Where a user's own state is kept, and writing files so that none is ever left half written."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("WORKBENCH_CACHE") or Path(caches, "kernel-workbench"))


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader, or a crash, sees the old file or the new one and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        with naming(path), partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Name this file in an error of the block. A failed write, as on a full disk, names none by itself."""
    try:
        yield
    except OSError as error:
        if error.errno:
            error.filename = str(path)
        raise
