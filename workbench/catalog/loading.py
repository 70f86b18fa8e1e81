"""A user's function or example, from FILE.py:NAME."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from workbench.errors import BadInput
from workbench.provenance.refresh import require_launcher


def load_function(location: str) -> Any:
    if not callable(function := load_all(location)[0]):
        raise BadInput("{} defines no {!r} to call".format(*location.rpartition(":")[::2]))
    require_launcher(function)
    return function


def load_all(*locations: str) -> list[Any]:
    """Each file runs once, however many of the names are in it."""
    modules, found = {}, []
    for location in locations:
        file, _, name = location.rpartition(":")
        if file not in modules:
            modules[file] = _imported(file, location)
        if not hasattr(modules[file], name):
            raise BadInput(f"{file} defines no {name!r}")
        found.append(getattr(modules[file], name))
    return found


def _imported(file: str, location: str) -> ModuleType:
    spec = (
        spec_from_file_location(f"_workbench_user_{Path(file).stem}", file) if Path(file).is_file() else None
    )
    if spec is None or spec.loader is None:
        raise BadInput(f"{location!r} is not FILE.py:NAME for an existing file")
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.insert(0, folder := str(Path(file).resolve().parent))  # It may import its neighbours.
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise BadInput(f"{file} cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    return module
