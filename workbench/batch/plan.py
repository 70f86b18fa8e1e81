"""This module turns the command line and YAML plans into jobs, so that a bad parameter stops a run early."""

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
"""A planned job comes with the names of its devices."""

MOST_JOBS = 1000
_MOST_BYTES = 1 << 20
_MOST_DEPTH = 20
_MOST_VALUES = 100_000
_SETTINGS = ("devices", "parameters", "grid")


def jobs(
    studies: Sequence[str], pairs: Pairs, device: str | None, resume: bool, timeout_s: float | None
) -> list[Planned]:
    """Return the jobs of these studies and plans. The options `-p` and `--device` overrule a plan."""
    planned: list[Planned] = []
    for study in studies:
        is_plan = study.lower().endswith((".yaml", ".yml"))
        folder = Path(study).parent if is_plan else Path()
        try:
            for entry in _entries(Path(study)) if is_plan else [{"name": study}]:
                planned += _jobs_of(entry, pairs, folder, MOST_JOBS - len(planned))
        except BadInput as error:
            prefix = f"{study}: " if is_plan and study not in str(error) else ""
            raise BadInput(f"{prefix}{error}") from None
    return [
        (replace(job, resume=resume, timeout_s=timeout_s), [device] if device else names)
        for job, names in planned
    ]


def _jobs_of(entry: dict[str, Any], pairs: Pairs, folder: Path, room: int) -> list[Planned]:
    name = entry["name"]
    notebook = notebooks.find(str(folder / name) if name.endswith(notebooks.SUFFIXES) else name)
    grid = {key: values for key, values in entry.get("grid", {}).items() if key not in dict(pairs)}
    if (count := prod(map(len, grid.values()))) > room:
        raise BadInput(f"{name} makes {count:,} jobs, and a run may have {MOST_JOBS:,} in all")
    given = [(key, _text(each)) for key, each in entry.get("parameters", {}).items()]
    fixed = notebooks.parameters(notebook, [*given, *pairs])
    axes = [
        [notebooks.parameters(notebook, [(key, _text(each))])[key] for each in values]
        for key, values in grid.items()
    ]
    planned = []
    for values in product(*axes):
        point = dict(zip(grid, values, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in point.items())
        planned.append((Job(notebook, fixed | point, label), entry.get("devices", ["auto"])))
    return planned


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
        # A study that fixes a parameter leaves that axis of the plan's grid.
        grid = {key: values for key, values in plan["grid"].items() if key not in own["parameters"]}
        yield plan | own | {"parameters": plan["parameters"] | own["parameters"], "grid": grid | own["grid"]}


def _section(section: Any, required: str, what: str) -> dict[str, Any]:
    known = [required, *_SETTINGS]
    if not isinstance(section, dict):
        raise BadInput(f"{what} must be a mapping with the keys {', '.join(known)}")
    for key in section:
        if key not in known:
            nearest = get_close_matches(key, known, 1, 0)[0]
            raise BadInput(f"{what} has no key {key!r}; did you mean {nearest!r}?")
    if not section.get(required):
        raise BadInput(f"{what} needs {required}")
    section = {"parameters": {}, "grid": {}} | section
    if "devices" in section:
        names = [section["devices"]] if isinstance(section["devices"], str) else section["devices"]
        if not names or not isinstance(names, list) or not all(isinstance(each, str) for each in names):
            raise BadInput("devices must be a list such as [cuda:0, cpu], or all")
        section["devices"] = names
    if not all(isinstance(section[key], dict) for key in ("parameters", "grid")):
        raise BadInput("parameters and grid must be mappings from a parameter's name")
    for key, values in section["grid"].items():
        if not values or not isinstance(values, list):
            raise BadInput(f"the grid needs a list of values for {key}")
    return section


def _load(path: Path) -> Any:
    try:
        return yaml.load(read_limited(path, _MOST_BYTES), _PlanLoader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise BadInput(f"it is not valid YAML: {cause[:300]}") from None


class _PlanLoader(yaml.BaseLoader):
    """This loader leaves scalars as text for the notebook to type, since YAML would take `no` for false."""

    depth = 0

    def get_event(self) -> yaml.Event:
        """Count the levels during the parse, because a deep plan would exhaust Python's stack."""
        event = super().get_event()
        self.depth += isinstance(event, yaml.CollectionStartEvent)
        self.depth -= isinstance(event, yaml.CollectionEndEvent)
        if self.depth > _MOST_DEPTH:
            raise BadInput(f"it is nested more than {_MOST_DEPTH} deep")
        return event

    def construct_document(self, root: yaml.Node) -> Any:
        """Check the nodes first, since aliases can make a small file vast and a repeated key silently win."""
        nodes = [root]
        for node in nodes:  # The list grows as the loop finds children.
            if isinstance(node, yaml.MappingNode):
                keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
                if len(set(keys)) < len(keys):
                    raise BadInput(f"line {node.start_mark.line + 1}: this mapping repeats a key")
                nodes += [value for _, value in node.value]
            elif isinstance(node, yaml.SequenceNode):
                nodes += node.value
            if len(nodes) > _MOST_VALUES:
                raise BadInput(f"it holds more than {_MOST_VALUES:,} values")
        return super().construct_document(root)
