"""Making a case small enough for the interpreter."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from math import prod

import torch

from workbench.backend.ahead_of_time import dry_run
from workbench.backend.device import chip_of
from workbench.cases import sizes
from workbench.cases.call import Call, Function
from workbench.cases.case import Case, reduced
from workbench.checking.legality import Legality, elements
from workbench.checking.operator import Operator
from workbench.checking.outcome import evaluate
from workbench.checking.sweep import sample_result
from workbench.errors import BadInput

Build = Callable[[Case], Call]
Pins = Collection[str | int]

_CPU = torch.device("cpu")
# A shape or named sizes of up to the first number of elements stay, and so does any call within the second.
_FEW_ELEMENTS, _MOST_ELEMENTS = 1 << 17, 1 << 20


def shrunk(case: Case, operator: Operator, function: Function, build: Build, pins: Pins) -> Case:
    """Return the first smaller form of a case that neither the reference nor the function refuses."""
    if case.build is None and sample_result(operator, case.dtype, _CPU, len(case.shape)) is not None:
        return reduced(case)
    taken = []
    for smaller in _smaller(case, operator, build, pins):
        with suppress(Exception):
            call = smaller.call(0 if smaller.build else operator.input_count(), _CPU)
            if elements(call) <= _MOST_ELEMENTS:
                evaluate(operator.reference, call := build(smaller))
            taken.append((elements(call), smaller))
            if elements(call.changed(state={})) <= _MOST_ELEMENTS and not _refuses(function, call):
                return smaller
    return min(taken, key=lambda each: each[0], default=(0, case))[1]


def _refuses(function: Function, call: Call) -> bool:
    try:
        dry_run(call.copy("meta").bind(function), chip_of(_CPU))
    except Exception as error:
        # Any other error may only mean that it cannot run on meta tensors.
        return isinstance(error, AssertionError | ValueError)
    return False


def _smaller(case: Case, operator: Operator, build: Build, pins: Pins) -> Iterator[Case]:
    def unpinned(given: Mapping[str, int], depths: Mapping[str, int]) -> Iterator[dict[str, int]]:
        for each in sizes.for_interpreter(given, depths):
            yield {name: n for name, n in each.items() if not {name, given[name]}.intersection(pins)}

    if case.build is None:
        given = {str(n): n for n in case.shape}
        depths = {str(n): case.shape[::-1].index(n) for n in case.shape}
        for each in unpinned(given, depths) if prod(case.shape) > _FEW_ELEMENTS else ():
            yield replace(case, shape=tuple(each.get(str(n), n) for n in case.shape))
    elif case.sizes:
        large = prod(case.sizes.values()) > _FEW_ELEMENTS or elements(case.call(0, _CPU)) > _MOST_ELEMENTS
        for each in unpinned(case.sizes, {}) if large else ():
            # Only a build shows which sizes are batches.
            with suppress(BadInput, torch.OutOfMemoryError):
                now = {**case.sizes, **each}
                depths = dict(sizes.named(replace(case, sizes=now).call(0, _CPU), now, Call).depths)
                for fewer in (next(unpinned(now, depths)), {}):
                    yield replace(case, sizes=now | {name: n for name, n in fewer.items() if n == 2})
        # Beside a pinned size that is large, the others must give up their second tile.
        if large and (free := next(unpinned(case.sizes, {}))).keys() < case.sizes.keys():
            yield replace(case, sizes={**case.sizes, **{name: min(n, 5) for name, n in free.items()}})
    else:
        with suppress(torch.OutOfMemoryError):
            if elements(call := build(case).changed(incoming=None)) > _MOST_ELEMENTS:
                found = sizes.inferred(call, Legality(operator.reference, call).accepts)
                for each in unpinned(found.given, found.depths):
                    small = found.at(each).changed(module=None, state={})
                    yield replace(case, build=lambda _, small=small: small)
