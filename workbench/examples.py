"""The built-in notebooks and their logs. A wheel has them inside the package, and a checkout beside it."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent
NOTEBOOKS, LOGS = _ROOT / "notebooks", _ROOT / "logs"


def add_logs(study: str, logs: Path) -> None:
    """Copy a built-in study's logs into a folder that has none for it."""
    if study in {each.name for each in LOGS.iterdir()} and not (logs / study).exists():
        logs.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(
            prefix=".", dir=logs
        ) as partial:  # an interrupted copy must not pass for whole
            skipped = shutil.ignore_patterns("*.ipynb", "cpu.*", ".*")
            shutil.copytree(LOGS / study, Path(partial, study), ignore=skipped, copy_function=shutil.copyfile)
            Path(partial, study).rename(logs / study)


def add_all(folder: Path) -> None:
    """Make `folder/notebooks` and `folder/logs`, and leave alone whatever is there."""
    (folder / "notebooks").mkdir(parents=True, exist_ok=True)
    for notebook in NOTEBOOKS.glob("*.ipynb"):
        if not (folder / "notebooks" / notebook.name).exists():
            shutil.copyfile(notebook, folder / "notebooks" / notebook.name)
        add_logs(notebook.stem, folder / "logs")
