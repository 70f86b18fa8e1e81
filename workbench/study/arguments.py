"""Sorting a study's references, cases and functions by operator, and naming what is amiss with them."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import torch

from workbench.calls.call import Function
from workbench.calls.case import Case
from workbench.checking.operator import Operator, as_operator
from workbench.errors import BadInput
from workbench.provenance.refresh import require_launcher
from workbench.records.csv_rows import loosely
from workbench.reporting.tables.markdown import counted
from workbench.study.passes import Prepared

Functions = Function | Mapping[str, Function]
# torch lacks these built-in operators. The catalog lies above this layer, so a test holds the list to it.
_ONLY_OURS = ("exp10", "remquo", "trunc_div", "floor_div", "fast_div", "fast_reciprocal")


def operators(study: str, reference: Function | Operator | Sequence[Operator]) -> dict[str, Operator]:
    if callable(reference) or isinstance(reference, Operator):
        reference = [as_operator(reference, study)]
    if not (
        isinstance(reference, list | tuple) and reference and all(isinstance(x, Operator) for x in reference)
    ):
        raise TypeError(
            f"reference must be a function, an Operator or a list of Operators, not {reference!r}"
        )
    return {each.name: each for each in reference}


def functions(known: Mapping[str, Operator], given: Functions) -> Mapping[str, Function]:
    names = ", ".join(known)
    if not isinstance(given, Mapping) and len(known) > 1:
        raise TypeError(f"this study has the operators {names}; pass a dict from their names to callables")
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(known, given)
    for name, function in by_name.items():
        if name not in known:
            raise BadInput(f"this study has no operator {name!r}; it has {names}")
        if not callable(function):
            raise TypeError(f"an iteration must be callable, not {type(function).__name__}")
        require_launcher(function)
    return by_name


def rivals(
    known: Mapping[str, Operator], given: Mapping[str, Any], baseline: str | None
) -> dict[str, Mapping[str, Function]]:
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise TypeError(f"rivals must be a dict from names to callables, not {given!r}")
    if baseline is not None and baseline not in list(given):
        raise BadInput(
            f"the baseline {baseline!r} is not among the rivals, which are: {', '.join(given) or 'none'}"
        )
    return {name: functions(known, _joined(each)) for name, each in given.items()}


def _joined(rival: Any) -> Any:
    if callable(rival) or isinstance(rival, Mapping):
        return rival
    if not (isinstance(rival, tuple) and len(rival) == 2 and all(map(callable, rival))):
        raise TypeError(f"a rival must be callable, or a pair of callables (prepare, kernel), not {rival!r}")
    return Prepared(*rival)


def cases(known: Mapping[str, Operator], given: Iterable[Case]) -> dict[str, list[Case]]:
    given = [given] if isinstance(given, Case) else list(given)
    if not all(isinstance(case, Case) for case in given):
        raise TypeError("cases must be a list of workbench.Case")
    by_name = {name: [x for x in given if loosely(x.operator) in ("", loosely(name))] for name in known}
    others = Counter(x.operator for x in given if loosely(x.operator) not in ("", *map(loosely, known)))
    if not any(by_name.values()):
        theirs = f"; the cases are for {', '.join(others)}" * bool(others)
        raise BadInput(f"there is no case for {', '.join(known)}{theirs}")
    for other, count in others.items():
        if meant := _misspelt(loosely(other), known):
            left_out = f"{counted(count, 'case')} for {other!r}"
            warnings.warn(f"this study leaves out {left_out}; did you mean {meant!r}?", stacklevel=3)
    for name, chosen in by_name.items():
        for case in chosen:
            known[name].require(case.dtype, f"case {case.name!r}: ")
        for label, count in Counter(case.name for case in chosen).items():
            if count > 1:
                raise BadInput(f"{count} cases are named {label!r}; results are kept by name, so rename one")
    return by_name


def _misspelt(name: str, known: Iterable[str]) -> str | None:
    """A study often takes a few operators of a large table, so a real operator's name is no slip."""
    if name in _ONLY_OURS or any(hasattr(x, name) for x in (torch, torch.special, torch.nn.functional)):
        return None
    spellings = {loosely(each): each for each in known}
    return next((spellings[each] for each in get_close_matches(name, spellings, 1)), None)
