"""From the command line and YAML plans to jobs. Every parameter is checked before anything runs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import yaml

from workbench.batch import notebooks
from workbench.batch.job import Job
from workbench.errors import BadInput
from workbench.records.format import read_limited

Pairs = Sequence[tuple[str, str]]
Planned = tuple[Job, list[str]]
"""A job, and the names of its devices."""

MOST_JOBS = 1000
_MOST_BYTES = 1 << 20
_MOST_DEPTH = 20
_MOST_VALUES = 100_000
_SETTINGS = ("devices", "parameters", "grid")


def jobs(
    studies: Sequence[str], pairs: Pairs, device: str | None, resume: bool, timeout_s: float | None
) -> list[Planned]:
    """`-p` and `--device` overrule a plan."""
    planned: list[Planned] = []
    for study in studies:
        is_plan = study.lower().endswith((".yaml", ".yml"))
        try:
            for entry in _entries(Path(study)) if is_plan else [{"name": study}]:
                planned += _jobs_of(
                    entry, pairs, Path(study).parent if is_plan else Path(), MOST_JOBS - len(planned)
                )
        except BadInput as error:
            raise BadInput(
                f"{study}: {error}" if is_plan and study not in str(error) else str(error)
            ) from None
    return [
        (replace(job, resume=resume, timeout_s=timeout_s), [device] if device else names)
        for job, names in planned
    ]


def _jobs_of(entry: dict[str, Any], pairs: Pairs, folder: Path, room: int) -> list[Planned]:
    name = entry["name"]
    notebook = notebooks.find(str(folder / name) if name.endswith(".ipynb") else name)
    grid = {key: values for key, values in entry.get("grid", {}).items() if key not in dict(pairs)}
    if (count := prod(map(len, grid.values()))) > room:
        raise BadInput(f"{name} makes {count:,} jobs, and a run may have {MOST_JOBS:,} in all")
    fixed = notebooks.parameters(
        notebook, [*((key, _text(each)) for key, each in entry.get("parameters", {}).items()), *pairs]
    )
    axes = [
        [notebooks.parameters(notebook, [(key, _text(each))])[key] for each in values]
        for key, values in grid.items()
    ]
    points = [dict(zip(grid, values, strict=True)) for values in product(*axes)]
    return [
        (
            Job(notebook, fixed | point, ", ".join(f"{key}={value}" for key, value in point.items())),
            entry.get("devices", ["auto"]),
        )
        for point in points
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _entries(path: Path) -> Iterator[dict[str, Any]]:
    plan = _section(_load(path), "studies", "the plan")
    studies = [plan["studies"]] if isinstance(plan["studies"], str) else plan["studies"]
    if not isinstance(studies, list):
        raise BadInput("studies must be a list")
    for study in studies:
        own = _section({"name": study} if isinstance(study, str) else study, "name", "a study")
        if not isinstance(own["name"], str):
            raise BadInput("a study's name must be text")
        shared = {key: plan.get(key, {}) | own.get(key, {}) for key in ("parameters", "grid")}
        shared["grid"] = {
            key: each
            for key, each in shared["grid"].items()
            if key in own.get("grid", ()) or key not in own.get("parameters", ())
        }
        yield plan | own | shared


def _section(section: Any, required: str, what: str) -> dict[str, Any]:
    known = [required, *_SETTINGS]
    if not isinstance(section, dict):
        raise BadInput(f"{what} must be a mapping with the keys {', '.join(known)}")
    for key in section:
        if key not in known:
            raise BadInput(
                f"{what} has no key {key!r}; did you mean {get_close_matches(key, known, 1, 0)[0]!r}?"
            )
    if not section.get(required):
        raise BadInput(f"{what} needs {required}")
    if "devices" in section:
        names = [section["devices"]] if isinstance(section["devices"], str) else section["devices"]
        if not names or not isinstance(names, list) or not all(isinstance(each, str) for each in names):
            raise BadInput("devices must be a list such as [cuda:0, cpu], or all")
        section = section | {"devices": names}
    if not all(isinstance(section.get(key, {}), dict) for key in ("parameters", "grid")):
        raise BadInput("parameters and grid must be mappings from a parameter's name")
    for key, values in section.get("grid", {}).items():
        if not values or not isinstance(values, list):
            raise BadInput(f"the grid needs a list of values for {key}")
    return section


def _load(path: Path) -> Any:
    """Every scalar as text, to be typed by the notebook's default. YAML would take `no` for false."""
    data = read_limited(path, _MOST_BYTES)
    try:
        depth = 0
        for event in yaml.parse(data, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MOST_DEPTH:
                raise BadInput(f"it is nested more than {_MOST_DEPTH} deep")
        _check(yaml.compose(data, yaml.BaseLoader))
        return yaml.load(data, yaml.BaseLoader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise BadInput(f"it is not valid YAML: {cause[:300]}") from None


def _check(root: yaml.Node | None) -> None:
    """Aliases can make a small file vast, and YAML lets a repeated key silently win."""
    waiting, seen = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.MappingNode):
            keys = [str(key.value) for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
            if len(set(keys)) < len(keys):
                raise BadInput(f"line {node.start_mark.line + 1}: this mapping repeats a key")
            waiting += [value for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
        if (seen := seen + 1) + len(waiting) > _MOST_VALUES:
            raise BadInput(f"it holds more than {_MOST_VALUES:,} values")
