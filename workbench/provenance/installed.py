"""Telling an installed package's files from the user's own."""

from functools import cache
from importlib import metadata
from pathlib import Path


@cache
def is_installed(file: str) -> bool:
    """`pip install --target` puts a package in any folder, so its place alone does not tell."""
    if "site-packages" in file or "dist-packages" in file:
        return True
    path = Path(file)
    return any(path in _installed_in(folder) for folder in path.parents)


@cache
def _installed_in(folder: Path) -> frozenset[Path]:
    # Only an installer writes a RECORD. The egg-info in a checkout lists the user's own files.
    packages = [each for each in metadata.distributions(path=[str(folder)]) if each.read_text("RECORD")]
    return frozenset(folder / file for each in packages for file in each.files or ())
