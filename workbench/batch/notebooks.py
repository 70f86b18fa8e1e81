"""Finding a study's notebook or script, and checking parameters against its own before anything runs."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import nbformat
import yaml
from papermill.translators import translate_parameters

from workbench import examples
from workbench.errors import BadInput
from workbench.records.format import read_limited

_MOST_BYTES = 64 << 20
_SET_BY_FLAGS = ("device", "logs")
_INJECTED = "injected-parameters"
SUFFIXES = (".ipynb", ".py")


def find(study: str) -> Path:
    folders = (Path("notebooks"), examples.NOTEBOOKS)
    candidates = (
        [Path(study)] if study.endswith(SUFFIXES) else [folder / f"{study}.ipynb" for folder in folders]
    )
    for path in candidates:
        if path.is_file():
            return path
    if study.endswith(".py"):
        raise BadInput(f"there is no script {study!r}")
    known = sorted({path.stem for folder in folders for path in folder.glob("*.ipynb")})
    raise BadInput(
        f"there is no notebook for {study!r}; give an .ipynb or .py file, or one of {', '.join(known)}"
    )


def text_of(notebook: Path) -> str:
    return read_limited(notebook, _MOST_BYTES).decode("utf-8-sig", errors="replace")


def defaults(notebook: Path) -> dict[str, Any]:
    """The names assigned in the cells tagged `parameters`. A default that is no literal reads as None."""
    text = text_of(notebook)
    try:
        cells = nbformat.reads(text, as_version=4).cells
        tagged = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ())]
        found = {name: default for source in tagged for name, default in _assigned(source).items()}
    # nbformat answers a damaged file with errors of many types, some without text.
    except Exception as error:
        cause = (str(error) or "its format is not one that nbformat knows").splitlines()[0]
        raise BadInput(f"{notebook} is not a readable notebook: {cause}") from None
    if missing := [name for name in _SET_BY_FLAGS if name not in found]:
        raise BadInput(
            f"{notebook} needs a cell tagged 'parameters' that sets {' and '.join(missing)} for its Study"
        )
    return found


def _assigned(source: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    lines = [line for line in source.splitlines() if not line.startswith(("%", "!"))]
    for node in ast.parse("\n".join(lines)).body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                found[name := ast.unparse(target)] = None
                with suppress(ValueError):
                    found[name] = ast.literal_eval(node.value)
    return found


def with_parameters(text: str, values: Mapping[str, Any]) -> str:
    """Set these values again after each later cell tagged `parameters`. papermill follows only the first."""
    notebook = nbformat.reads(text, as_version=4)
    cells = [each for each in notebook.cells if _INJECTED not in each.metadata.get("tags", ())]
    tagged = [each for each in cells if "parameters" in each.metadata.get("tags", ())]
    for cell in tagged[1:]:
        if own := {name: values[name] for name in _assigned(cell.source) if name in values}:
            cell.source += "\n" + translate_parameters("python3", "python", own)
    # papermill would put its cell in the place of one from an earlier run, wherever that lies.
    notebook.cells = cells
    return str(nbformat.writes(notebook))


def parameters(notebook: Path, given: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """The `-p` pairs, each read as the type of the notebook's default."""
    if notebook.suffix == ".py":
        if given:
            raise BadInput(
                f"{notebook.name} is a script, so it has no parameters; put its arguments after --"
            )
        return {}
    known = defaults(notebook)
    values = {}
    for name, text in given:
        if name in _SET_BY_FLAGS:
            raise BadInput(f"set {name} with --{name}, not with -p")
        if name not in known:
            names = [each for each in known if each not in _SET_BY_FLAGS]
            nearest = get_close_matches(name, names, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it has {', '.join(names) or 'none'}"
            raise BadInput(f"{notebook.stem} has no parameter {name!r}; {hint}")
        try:
            values[name] = _read(text, known[name])
        except (ValueError, RecursionError, yaml.YAMLError):
            raise BadInput(
                f"{notebook.stem}: {name} must be like its default, {known[name]!r}, not {text!r}"
            ) from None
    return values


def _read(text: str, default: Any) -> Any:
    if isinstance(default, list | tuple):
        # Read as plain strings first: YAML would take 1:30 for a number, and `no` for false.
        items = yaml.load(text, yaml.BaseLoader) if text.lstrip().startswith("[") else text.split(",")
        if not all(isinstance(item, str) for item in items):
            return yaml.safe_load(text)
        return [_read(item.strip(), default[0] if default else "") for item in items if item.strip()]
    if isinstance(default, str):
        return text
    if type(default) in (int, float):
        return type(default)(text)
    if default is None:
        return _literal(text)
    if not isinstance(value := yaml.safe_load(text), type(default)):
        raise BadInput(text)
    return value


def _literal(text: str) -> Any:
    """Read a value as JSON or Python writes it, or else as text. YAML would take 1e-3 for text."""
    for read in (json.loads, ast.literal_eval, float):
        with suppress(ValueError, SyntaxError):
            # papermill would pass a tuple as its text.
            return list(value) if isinstance(value := read(text), tuple) else value
    return text
