"""The user's own files that this process runs: its notebook or script, and the modules that it has loaded."""

import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench import examples
from workbench.provenance import code_files, live_notebook, revisions
from workbench.provenance.installed import is_installed
from workbench.provenance.source import Source
from workbench.records import journal

_PACKAGE = Path(__file__).resolve().parents[1]
_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]
# Python itself loads these, on some machines and not on others.
_STARTUP = ("sitecustomize", "usercustomize")
_loaded: dict[Path, tuple[Any, str]] = {}


def digests(sources: dict[str, Source], logs: Path) -> dict[str, dict[str, str]]:
    """Return, for each operator, a digest of each file's code by its path from the project's root."""
    root, found = revisions.project_root(logs), {}
    loaded = _loaded_files(root)
    every = {operator: loaded | _holding(source, root) for operator, source in sources.items()}
    # A file that git ignores is in no revision, where the gate would take it for deleted.
    inside = {str(each) for files in every.values() for each in files if each.is_relative_to(root)}
    ignored = revisions.paths(root, "ls-files", "-oi", "--exclude-standard", "--", *inside) if inside else ()
    for operator, files in every.items():
        found[operator] = {os.path.relpath(x, root): files[x] for x in sorted(files) if x not in ignored}
        if _in_ipython() and not _entry_point():
            found[operator][code_files.UNKNOWN_NOTEBOOK] = code_files.digest("", live_notebook.history())
    return found


def provenance(source: Source, logs: Path) -> dict[str, Any]:
    """Name the commit of the kernel's repository, or else of the notebook's, script's or workbench's."""
    root = revisions.project_root(logs)
    own = _holding(source, root)
    otherwise = Path.cwd() / code_files.UNKNOWN_NOTEBOOK if _in_ipython() else Path(__file__)
    home = next(iter(own), None) or _entry_point() or otherwise
    files = own | _loaded_files(root)
    commit, changed = revisions.provenance(None if _is_installed(str(home)) else home.parent, files, logs)
    # A file that was edited after it was loaded is not what runs, even if the edit is committed.
    outdated = any(_digest(path) != digest for path, digest in files.items())
    return {"commit": commit, "uncommitted_changes": True if commit and outdated else changed}


def _in_ipython() -> bool:
    return live_notebook.shell() is not None


def _entry_point() -> Path | None:
    """`workbench run`, VS Code and JupyterLab each have their own way to name the notebook."""
    main = vars(sys.modules["__main__"])
    names = [os.environ.get(journal.NOTEBOOK), *map(main.get, ("__vsc_ipynb_file__", "__session__"))]
    if not _in_ipython() and not main.get("__spec__"):
        names.append(main.get("__file__"))
    paths = (Path(each) for each in names if isinstance(each, str) and each.endswith((".py", ".ipynb")))
    return next((each.resolve() for each in paths if each.is_file()), None)


def _loaded_files(root: Path) -> dict[Path, str]:
    """Take every module of the project, since a constant can reach a kernel from any of them."""
    files, folders = {}, [root]
    entry = _entry_point()
    # A built-in notebook is the user's only in a checkout of the workbench itself.
    built_in = entry and entry.parent == examples.NOTEBOOKS.resolve() and not entry.is_relative_to(root)
    if entry and not built_in and _is_users(str(entry), root):
        folders.append(entry.parent)
        files[entry] = os.environ.get(journal.NOTEBOOK_DIGEST) or _as_run(entry)
    for module in list(sys.modules.values()):
        # Plain attribute access would wake lazy modules.
        with suppress(AttributeError, TypeError):
            names = object.__getattribute__(module, "__dict__")
            file, spec = names.get("__file__"), names.get("__spec__")
            # The engine is recorded by version, also in a checkout of the workbench itself.
            ours = spec and spec.name.partition(".")[0] == _PACKAGE.name
            is_of_the_machine = spec and spec.name in _STARTUP
            if not ours and not is_of_the_machine and _is_users(file, root):
                path = Path(file).resolve()
                if any(map(path.is_relative_to, folders)) and path.suffix == ".py":
                    files[path] = _as_loaded(path, spec)
    return files


def _holding(source: Source, root: Path) -> dict[Path, str]:
    """Find the files that define a kernel's functions, which may lie outside the project."""
    homes = {each.__code__.co_filename: each.__globals__.get("__spec__") for each in source.functions}
    paths = {Path(file).resolve(): spec for file, spec in homes.items() if _is_users(file, root)}
    return {path: _as_loaded(path, spec) for path, spec in paths.items()}


def _is_installed(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) or is_installed(file)


def _is_users(file: Any, root: Path) -> bool:
    """Compilers keep the modules that they generate in hidden folders, or in torch's own."""
    if not isinstance(file, str) or _is_installed(file) or "torchinductor" in file:
        return False
    path = Path(file).resolve()
    hidden = any(part.startswith(".") and part != ".." for part in os.path.relpath(path, root).split(os.sep))
    shipped = path.is_relative_to(_PACKAGE) and root != _PACKAGE.parent
    return not hidden and not shipped and path.is_file()


def _as_run(entry: Path) -> str:
    if entry.suffix == ".ipynb":
        return code_files.digest(entry.name, live_notebook.as_run(entry))
    return _as_loaded(entry)


def _as_loaded(path: Path, spec: Any = None) -> str:
    """Keep a module's first digest, since an edit does not run until a reload gives the module a new spec."""
    if path not in _loaded or _loaded[path][0] is not spec:
        _loaded[path] = spec, _digest(path)
    return _loaded[path][1]


def _digest(path: Path) -> str:
    return code_files.digest(path.name, path.read_bytes())
