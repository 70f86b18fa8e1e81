"""Code, commands and notebooks that were written for release 0.1 still work.

The snapshot in data/released_interface.json maps each released name to its parameters, or to null if the
name only has to exist. A later release may add to the interface, so the test does not ask for equality.
"""

import ast
import inspect
import json
import pkgutil
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import click
import nbformat
import pytest
import torch
import triton
import triton.language as tl

import workbench as wb
from workbench.cli import main

TESTS = Path(__file__).parent
RELEASED = json.loads((TESTS / "data/released_interface.json").read_text())
REQUIRED = "required"
KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: ["position"],
    inspect.Parameter.POSITIONAL_OR_KEYWORD: ["position", "name"],
    inspect.Parameter.KEYWORD_ONLY: ["name"],
    inspect.Parameter.VAR_POSITIONAL: ["position", "several"],
    inspect.Parameter.VAR_KEYWORD: ["several"],
}
STARS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


@dataclass
class Parameter:
    """One form serves functions, commands and notebooks. `passed` lists the ways to give a value."""

    name: str
    passed: list[str]
    default: str = REQUIRED
    choices: list[str] = field(default_factory=list)


def function_parameters(function):
    found = []
    function = function.fn if isinstance(function, triton.JITFunction) else function
    for each in inspect.signature(function).parameters.values():
        value = each.default.value if isinstance(each.default, tl.constexpr) else each.default
        if each.kind in STARS:
            found.append(Parameter(STARS[each.kind], KINDS[each.kind], "()"))
        else:
            default = REQUIRED if value is each.empty else repr(value)
            found.append(Parameter(each.name, KINDS[each.kind], default))
    return found


def command_parameters(command):
    """An argument is named for its place, since a user never types its name."""
    found = []
    for each in command.params:
        facts = each.to_info_dict()
        if isinstance(each, click.Argument):
            names, passed = [f"argument {sum('position' in p.passed for p in found) + 1}"], ["position"]
        else:
            names, passed = each.opts + each.secondary_opts, ["flag" if each.is_flag else "name"]
        passed += ["several"] * (each.multiple or each.nargs == -1)
        # Releases of click disagree on whether a flag that is not given defaults to None or to False.
        value = bool(facts["default"]) if "flag" in passed else facts["default"]
        default = REQUIRED if each.required else repr(value)
        found += [Parameter(name, passed, default, [*facts["type"].get("choices", ())]) for name in names]
    return found


def notebook_parameters(name):
    cells = nbformat.read(TESTS.parent / f"notebooks/{name}.ipynb", 4).cells
    source = "\n".join(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    return [
        Parameter(ast.unparse(node.targets[0]), ["name"], ast.unparse(node.value))
        for node in ast.parse(source).body
        if isinstance(node, ast.Assign)
    ]


def breaks(released, current):
    """Return a sentence for each change that could stop a caller of the released parameters."""
    found = []
    by_name = {each.name: each for each in current}
    old_order, new_order = ([p.name for p in each if "position" in p.passed] for each in (released, current))
    for old in released:
        new = by_name.pop(old.name, None)
        if new is None:
            found.append(f"{old.name} is gone")
        elif not set(old.passed) <= set(new.passed):
            found.append(f"{old.name} is passed in another way")
        elif old.name in old_order and old_order.index(old.name) != new_order.index(old.name):
            found.append(f"{old.name} has moved")
        elif old.default not in (REQUIRED, new.default):
            found.append(f"{old.name} has another default")
        elif new.choices and not (old.choices and set(old.choices) <= set(new.choices)):
            found.append(f"{old.name} has fewer choices")
    return found + [f"{new.name} is new and required" for new in by_name.values() if new.default == REQUIRED]


def assert_compatible(released, current):
    assert breaks([Parameter(*each) for each in released], current) == []


@wb.elementwise
def doubled(x):
    return x + x


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """Return one object of each public kind, because some attributes exist only on an instance."""
    case = wb.Case("float32", 64)
    inspection = wb.inspect(doubled, torch.empty(4096, device="meta"))
    return {
        "case": case,
        "operator": wb.Operator("neg", torch.neg),
        "timer": wb.Timer(),
        "launch": wb.Launch(),
        "study": wb.Study("neg", torch.neg, [case], device="cpu", logs=tmp_path_factory.mktemp("logs")),
        "elementwise": doubled,
        "verdict": wb.check(doubled, lambda x: x + x, "float16", device="cpu", skip=("sizes", "layouts")),
        "inspection": inspection,
        "assembly": inspection.kernels[0],
    }


@pytest.mark.parametrize("name", RELEASED["imports"])
def test_a_released_name_imports_and_takes_the_same_calls(name):
    value = pkgutil.resolve_name(name)
    if (released := RELEASED["imports"][name]) is not None:
        assert_compatible(released, function_parameters(value))


@pytest.mark.parametrize("name", RELEASED["members"])
def test_a_released_member_exists_and_takes_the_same_calls(name, objects):
    kind, *path = name.split(".")
    value = reduce(getattr, path, objects[kind])
    if (released := RELEASED["members"][name]) is not None:
        assert_compatible(released, function_parameters(value))


@pytest.mark.parametrize("name", RELEASED["lists"])
def test_a_released_list_of_names_has_lost_none(name):
    assert set(RELEASED["lists"][name]) - set(pkgutil.resolve_name(name)) == set()


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_released_command_takes_the_same_flags(name):
    command = main if name == "workbench" else main.get_command(click.Context(main), name)
    assert command is not None
    assert_compatible(RELEASED["commands"][name], command_parameters(command))


@pytest.mark.parametrize("name", RELEASED["notebooks"])
def test_a_released_notebook_takes_the_same_parameters(name):
    assert_compatible(RELEASED["notebooks"][name], notebook_parameters(name))


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (lambda a, b, c=1, *, d=2: 0, []),
        (lambda a, b, c=1, e=0, *, f=0, d=2: 0, []),
        (lambda a, b=None, c=1, d=2: 0, []),
        (lambda a, b, c=1: 0, ["d is gone"]),
        (lambda a, x, c=1, *, d=2: 0, ["b is gone", "x is new and required"]),
        (lambda b, a, c=1, *, d=2: 0, ["a has moved", "b has moved"]),
        (lambda a, b, e=0, c=1, *, d=2: 0, ["c has moved"]),
        (lambda a, b, *, c=1, d=2: 0, ["c is passed in another way"]),
        (lambda a, /, b, c=1, *, d=2: 0, ["a is passed in another way"]),
        (lambda a, b, c=3, *, d=2: 0, ["c has another default"]),
        (lambda a, b, c, *, d=2: 0, ["c has another default"]),
        (lambda a, b, c=1, *, d=2, e: 0, ["e is new and required"]),
    ],
)
def test_the_comparison_catches_each_break_of_a_function(later, expected):
    released = function_parameters(lambda a, b, c=1, *, d=2: 0)
    assert breaks(released, function_parameters(later)) == expected


def test_the_comparison_catches_a_break_of_starred_parameters():
    released = function_parameters(lambda *inputs, **keywords: 0)
    assert breaks(released, function_parameters(lambda *values, out=None, **options: 0)) == []
    assert breaks(released, function_parameters(lambda out=None, *inputs: 0)) == ["* has moved", "** is gone"]


def format_option(*choices, flag="--format", default="md"):
    return click.Option([flag], type=click.Choice(choices), default=default)


STUDIES, FORMAT = click.Argument(["studies"], nargs=-1, required=True), format_option("md", "csv")


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([click.Argument(["names"], nargs=-1), FORMAT, click.Option(["--all"], is_flag=True)], []),
        ([STUDIES, format_option("md", "csv", "json")], []),
        ([FORMAT], ["argument 1 is gone"]),
        ([click.Argument(["study"]), FORMAT], ["argument 1 is passed in another way"]),
        ([STUDIES, format_option("md", "csv", flag="--as")], ["--format is gone"]),
        ([STUDIES, format_option("md")], ["--format has fewer choices"]),
        ([STUDIES, format_option("md", "csv", default="csv")], ["--format has another default"]),
        ([STUDIES, click.Option(["--format"], is_flag=True)], ["--format is passed in another way"]),
        ([STUDIES, FORMAT, click.Option(["--out"], required=True)], ["--out is new and required"]),
    ],
)
def test_the_comparison_catches_each_break_of_a_command(later, expected):
    released = command_parameters(click.Command("report", params=[STUDIES, FORMAT]))
    assert breaks(released, command_parameters(click.Command("report", params=later))) == expected
