"""Where a user's own state is kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("WORKBENCH_CACHE") or Path(caches, "kernel-workbench"))
