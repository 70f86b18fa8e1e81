"""The built-in operators, and the tables of cases and published figures that ship with them."""

import math
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import gmpy2
import torch

from workbench import ops
from workbench.calls.case import Case, parse_dtype
from workbench.calls.table import read_cases
from workbench.catalog import digamma, division, floats, functions, integers
from workbench.catalog.loading import load_function
from workbench.checking.operator import AS_REFERENCE, Operator, Ulps
from workbench.checking.reference.mpfr import mpfr_oracle
from workbench.errors import BadInput
from workbench.kernels.gcd import INTEGERS
from workbench.kernels.nextafter import FLOATS

__all__ = ["OPERATORS", "against", "load", "table"]


def _function(name: str, reference: Any, hard_inputs: Any, ulps: Ulps = functions.ELEMENTARY) -> Operator:
    return Operator(name, reference, mpfr_oracle(getattr(gmpy2, name)), hard_inputs, ulps=ulps)


OPERATORS = {
    each.name: each
    for each in (
        Operator("lcm", torch.lcm, integers.lcm, integers.hard_pairs, dtypes=INTEGERS),
        Operator("gcd", torch.gcd, integers.gcd, integers.hard_pairs, dtypes=INTEGERS),
        Operator("rad2deg", torch.rad2deg, floats.rad2deg, floats.hard_values),
        Operator("copysign", torch.copysign, floats.copysign, floats.hard_pairs, nan_sign=True),
        Operator("nextafter", torch.nextafter, floats.nextafter, floats.hard_pairs, dtypes=FLOATS),
        _function("log", torch.log, functions.hard_for_logarithms),
        _function("log2", torch.log2, functions.hard_for_logarithms),
        _function("log10", torch.log10, functions.hard_for_logarithms),
        _function("exp", torch.exp, functions.hard_for_powers(math.e)),
        _function("exp2", torch.exp2, functions.hard_for_powers(2)),
        _function("exp10", functions.exp10, functions.hard_for_powers(10)),
        _function("lgamma", torch.lgamma, functions.hard_for_lgamma, functions.LGAMMA),
        replace(
            _function("digamma", torch.digamma, functions.hard_for_digamma, digamma.ULPS),
            contract=digamma.CONTRACT,
        ),
        Operator("div", torch.div, division.div, division.hard_pairs, dtypes=FLOATS),
        Operator("reciprocal", torch.reciprocal, division.reciprocal, floats.hard_values, dtypes=FLOATS),
        *(
            Operator(
                f"{mode}_div",
                partial(torch.div, rounding_mode=mode),
                division.rounded(mode),
                inputs=2,
                dtypes=INTEGERS,
            )
            for mode in ("trunc", "floor")
        ),
        Operator("remquo", division.torch_remquo, division.remquo, division.hard_pairs, dtypes=FLOATS),
    )
}
OPERATORS |= {
    f"fast_{name}": replace(
        OPERATORS[name], name=f"fast_{name}", ulps=ulps, domain=division.within_fast_range
    )
    for name, ulps in (("div", 2), ("reciprocal", 1))
}
_WITH_OPTIONS = {
    "trunc_div": partial(ops.div, rounding_mode="trunc"),
    "floor_div": partial(ops.div, rounding_mode="floor"),
    "fast_div": partial(ops.div, precision="fast"),
    "fast_reciprocal": partial(ops.reciprocal, precision="fast"),
}

_DATA = Path(__file__).with_name("data")


def table(name: str) -> Path:
    """The path of a shipped table, such as "pr_cases", or of the user's own CSV file."""
    shipped = {path.stem: path for path in _DATA.glob("*.csv")}
    if name not in shipped and not Path(name).is_file():
        raise BadInput(f"there is no table {name!r}; give a CSV file or one of {', '.join(sorted(shipped))}")
    return shipped.get(name, Path(name))


def load(name: str, op: str | None = None, reference: str | None = None) -> tuple[Operator, Any]:
    """An operator and its kernel: a built-in one by name, or FILE.py:NAME to match `torch.NAME`.

    `op` names a built-in operator, or `reference` a torch function, for the kernel to match instead.
    """
    if op and reference:
        raise BadInput("give either --op NAME or --against torch.NAME")
    if op and op not in OPERATORS:
        raise BadInput(f"there is no operator {op!r}; choose from {', '.join(OPERATORS)}")
    if name in OPERATORS:
        op, kernel = op or name, _WITH_OPTIONS.get(name) or getattr(ops, name)
    elif ":" in name:
        kernel = load_function(name)
    else:
        raise BadInput(f"no operator {name!r}; give FILE.py:NAME, or one of {', '.join(OPERATORS)}")
    if op and not reference:
        return OPERATORS[op], kernel
    return against(reference or "torch." + name.rpartition(":")[2]), kernel


def usual_dtype(operator: Operator) -> torch.dtype:
    return torch.int32 if operator.dtypes == INTEGERS else torch.float32


def usual_values(operator: Operator, dtype: torch.dtype | str) -> list[str]:
    """The first and last range of values of its large cases in the shipped tables, or a Case's default."""
    cases = [case for name in ("pr_cases", "hard_cases") for case in read_cases(table(name))]
    cases = [case for case in cases if not case.timer]
    wanted = (operator.name.removeprefix("fast_"), parse_dtype(dtype))
    found = [c.values for c in cases if (c.operator, c.dtype) == wanted and "number" not in c.values]
    return list(dict.fromkeys(found[:1] + found[-1:])) or [""]


def dense_call(name: str, dtype: str | None, shape: str) -> tuple[Any, list[torch.Tensor]]:
    """A built-in operator or FILE.py:NAME, with meta tensors for a dense call."""
    if ":" in name:
        function = load_function(name)
        operator = Operator(name, function, inputs=getattr(function, "input_count", None))
    else:
        operator, function = load(name)
    chosen = parse_dtype(dtype or usual_dtype(operator))
    operator.require(chosen)
    x = torch.empty(Case(chosen, shape).shape, dtype=chosen, device="meta")
    return function, [x] * operator.input_count()


def torch_function(name: str) -> Any:
    try:
        function = attrgetter(name.removeprefix("torch."))(torch)
    except AttributeError:
        raise BadInput(f"there is no {name} to compare with; name the reference with --against") from None
    if not callable(function):
        raise BadInput(f"{name} is not a function")
    return function


def against(name: str) -> Operator:
    """The operator for a function such as torch.special.erfc, which allows as much error as that makes."""
    reference = torch_function(name)
    short = name.rpartition(".")[2]
    # A built-in operator's oracle and hard inputs serve the user's kernel too.
    known = OPERATORS.get(short)
    return replace(known, ulps=AS_REFERENCE) if known else Operator(short, reference)
