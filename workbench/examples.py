"""The built-in notebooks and their logs. A wheel has them inside the package, and a checkout beside it.

The build runs this module, so it imports only the standard library.
"""

import json
import shutil
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent
NOTEBOOKS, LOGS = _ROOT / "notebooks", _ROOT / "logs"
_LOCAL = ("*.ipynb", "cpu.*", ".*")  # Runs in a checkout leave these behind.


def add_logs(study: str, logs: Path) -> None:
    """Copy a built-in study's logs into a folder that has none for it."""
    source = next((each for each in LOGS.iterdir() if each.name in (study, f"{study}.tar.xz")), None)
    if source and not (logs / study).exists():
        logs.mkdir(parents=True, exist_ok=True)
        # An interrupted copy must not pass for a whole one.
        with TemporaryDirectory(prefix=".", dir=logs) as partial:
            copy = Path(partial, study)
            if source.is_dir():
                skipped = shutil.ignore_patterns(*_LOCAL)
                shutil.copytree(source, copy, ignore=skipped, copy_function=shutil.copyfile)
            else:
                _unpack(source, copy)
            copy.rename(logs / study)


def add_all(folder: Path) -> None:
    """Make `folder/notebooks` and `folder/logs`, and leave alone whatever is there."""
    (folder / "notebooks").mkdir(parents=True, exist_ok=True)
    for notebook in NOTEBOOKS.glob("*.ipynb"):
        if not (folder / "notebooks" / notebook.name).exists():
            shutil.copyfile(notebook, folder / "notebooks" / notebook.name)
        add_logs(notebook.stem, folder / "logs")


def for_wheel(scratch: Path) -> dict[str, str]:
    """Pack the logs into `scratch`, and map each file that a wheel needs to its path there."""
    files = {}
    for notebook in sorted(NOTEBOOKS.glob("*.ipynb")):
        files[str(notebook)] = f"workbench/notebooks/{notebook.name}"
        if (LOGS / notebook.stem / "manifest.json").exists():
            _pack(LOGS / notebook.stem, archive := scratch / f"{notebook.stem}.tar.xz")
            files[str(archive)] = f"workbench/logs/{archive.name}"
    return files


def _pack(folder: Path, archive: Path) -> None:
    """Leave out the exported reports and the raw samples, which are most of the bytes and in no plot."""
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(folder.rglob("*.json")):
            if not any(map(path.match, _LOCAL)):
                document = json.loads(path.read_bytes())
                for result in document.get("results", ()):
                    result.pop("samples_us", None)
                # A TarInfo has a fixed date, so that the same logs always give the same wheel.
                entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
                entry.size = len(content := (json.dumps(document, indent=1) + "\n").encode())
                packed.addfile(entry, BytesIO(content))


def _unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as packed:
        for entry in packed:
            if content := packed.extractfile(entry):
                (path := folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
