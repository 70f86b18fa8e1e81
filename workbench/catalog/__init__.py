"""The built-in operators, and the tables of cases and published figures that ship with them."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import torch

from workbench import ops
from workbench.catalog import floats, integers
from workbench.errors import BadInput
from workbench.kernels.gcd import INTEGERS
from workbench.kernels.nextafter import FLOATS
from workbench.study.operator import Operator

__all__ = ["OPERATORS", "load", "table"]

OPERATORS = {
    each.name: each
    for each in (
        Operator("lcm", torch.lcm, integers.lcm, integers.hard_pairs, dtypes=INTEGERS),
        Operator("gcd", torch.gcd, integers.gcd, integers.hard_pairs, dtypes=INTEGERS),
        Operator("rad2deg", torch.rad2deg, floats.rad2deg, floats.hard_values),
        Operator("copysign", torch.copysign, floats.copysign, floats.hard_pairs, nan_sign=True),
        Operator("nextafter", torch.nextafter, floats.nextafter, floats.hard_pairs, dtypes=FLOATS),
    )
}

_DATA = Path(__file__).with_name("data")


def table(name: str) -> Path:
    """The path of a shipped table, such as "pr_cases", or of the user's own CSV file."""
    shipped = {path.stem: path for path in _DATA.glob("*.csv")}
    if name not in shipped and not Path(name).is_file():
        raise BadInput(f"there is no table {name!r}; give a CSV file or one of {', '.join(sorted(shipped))}")
    return shipped.get(name, Path(name))


def load(name: str) -> tuple[Operator, Any]:
    """An operator and its kernel: a built-in one by name, or FILE.py:NAME to match `torch.NAME`."""
    if name in OPERATORS:
        return OPERATORS[name], getattr(ops, name)
    file, _, function = name.rpartition(":")
    spec = (
        spec_from_file_location(f"_workbench_user_{Path(file).stem}", file) if Path(file).is_file() else None
    )
    if spec is None or spec.loader is None:
        raise BadInput(
            f"no operator {name!r}; give an existing FILE.py:NAME, or one of {', '.join(OPERATORS)}"
        )
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, function):
        raise BadInput(f"{file} defines no {function!r}")
    if function not in OPERATORS and not hasattr(torch, function):
        raise BadInput(
            f"there is no torch.{function} to compare with; name the kernel after torch's function"
        )
    return OPERATORS.get(function) or Operator(function, getattr(torch, function)), getattr(module, function)
