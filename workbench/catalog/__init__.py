"""The built-in operators, and the tables of cases and published figures that ship with them."""

from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from workbench import ops
from workbench.catalog import floats, integers
from workbench.errors import BadInput
from workbench.kernels.gcd import INTEGERS
from workbench.kernels.nextafter import FLOATS
from workbench.study.loading import load_function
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
    if ":" not in name:
        raise BadInput(f"no operator {name!r}; give FILE.py:NAME, or one of {', '.join(OPERATORS)}")
    kernel = load_function(name)
    return against("torch." + name.rpartition(":")[2]), kernel


def against(name: str) -> Operator:
    """The operator for a function such as torch.special.erfc, with our oracle if there is one."""
    try:
        reference = attrgetter(name.removeprefix("torch."))(torch)
    except AttributeError:
        raise BadInput(f"there is no {name} to compare with") from None
    if not callable(reference):
        raise BadInput(f"{name} is not a function")
    short = name.rpartition(".")[2]
    return OPERATORS.get(short) or Operator(short, reference)
