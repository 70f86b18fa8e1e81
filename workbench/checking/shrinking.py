"""Making a case small enough for the interpreter."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf, prod

import torch

from workbench.backend.ahead_of_time import Compiled, dry_run
from workbench.backend.device import chip_of
from workbench.calls import sizes
from workbench.calls.call import Call, Function
from workbench.calls.case import Case, reduced
from workbench.checking.operator import Operator
from workbench.checking.running.outcome import evaluate
from workbench.checking.variations.legality import Legality, elements
from workbench.checking.variations.sweep import sample_result
from workbench.errors import BadInput

Build = Callable[[Case], Call]
Pins = Collection[str | int]

_CPU = torch.device("cpu")
# A shape or named sizes of up to the first number of elements stay, and so does any call within the second.
_FEW_ELEMENTS, _MOST_ELEMENTS = 1 << 17, 1 << 20
# A size keeps its real value only within these limits on a tensor and on a launch.
_KEPT_ELEMENTS, _KEPT_PROGRAMS = 1 << 18, 512
# A kernel may walk an outer dimension one step at a time, which no count of programs shows.
_KEPT_OUTER = 4096


def shrunk(
    case: Case, cases: Sequence[Case], operator: Operator, function: Function, build: Build, pins: Pins
) -> Case:
    """Shrink one of a study's cases. The sizes that tell it from the others stay, as far as they fit."""
    if case.build is None and sample_result(operator, case.dtype, _CPU, len(case.shape)) is not None:
        return reduced(case)
    small, real = _accepted(case, operator, function, build, pins), _sizes(case)
    kept = {name: n for name, n in real.items() if name in pins or n in pins}
    alike = [each for each in map(_sizes, cases) if each.keys() == real.keys()]
    others = [each for each in alike if each != real and kept.items() <= each.items()]
    if not others or _sizes(small) == real:
        return small

    depths = _depths(small)
    for name in sorted(real, key=depths.__getitem__):
        if all(each[name] == real[name] for each in others):
            continue
        # Sizes that are equal in every case, as the sides of a square are, stay together or not at all.
        group = {key: n for key, n in real.items() if all(each[key] == each[name] for each in alike)}
        if not group.items() <= _sizes(small).items():
            forms = _keeping(small, real, kept | group, depths)
            if (found := next((x for x in forms if _fits(x, operator, function, build)), None)) is None:
                continue
            small = found
        kept |= group
        others = [each for each in others if each[name] == real[name]]
    return small


def _sizes(case: Case) -> dict[str, int]:
    return dict(case.sizes or {}) if case.build else {str(dim): n for dim, n in enumerate(case.shape)}


def _depths(case: Case) -> Mapping[str, int]:
    if case.build is None:
        return {name: depth for depth, name in enumerate(reversed(_sizes(case)))}
    return sizes.named(case.call(0, _CPU), _sizes(case), lambda x: _at(case, x).call(0, _CPU)).depths


def _at(case: Case, new: Mapping[str, int]) -> Case:
    return replace(case, sizes=new) if case.build else replace(case, shape=tuple(new.values()))


def _keeping(
    small: Case, real: Mapping[str, int], kept: Mapping[str, int], depths: Mapping[str, int]
) -> Iterator[Case]:
    """Yield it with these sizes, and the others ever smaller. The last dimensions keep their alignment."""
    if prod(kept.values()) <= _KEPT_ELEMENTS and all(n <= _KEPT_OUTER for k, n in kept.items() if depths[k]):
        now = _sizes(small)
        # A short last dimension, such as a head's, may be a constant of the kernel.
        aligned = now | {k: min(n, 16 + n % 16) for k, n in now.items() if depths[k] or n != real[k]}
        few = aligned | {name: min(n, 5) for name, n in now.items() if depths[name]}
        yield from (_at(small, {**each, **kept}) for each in (now, aligned, few))


def _fits(case: Case, operator: Operator, function: Function, build: Build) -> bool:
    with suppress(Exception):  # A case's own function, or the reference, may refuse any size.
        if _largest_input(case) <= _KEPT_ELEMENTS:
            largest = Legality(operator.reference, call := build(case)).largest(call)
            most = max([_KEPT_ELEMENTS, *(x.numel() for x in call.state.values())])
            return 0 < largest <= most and _programs(function, call) <= _KEPT_PROGRAMS
    return False


def _largest_input(case: Case) -> int:
    if case.build is None:
        return prod(case.shape)
    try:
        call = case.call(0, "meta")
    except BadInput:  # Its function may read the values that it makes.
        call = case.call(0, _CPU)
    return max((x.numel() for x in call.tensors().values()), default=0)


def _accepted(case: Case, operator: Operator, function: Function, build: Build, pins: Pins) -> Case:
    """Return the first smaller form of a case that neither the reference nor the function refuses."""
    taken = []
    for smaller in _smaller(case, operator, build, pins):
        with suppress(Exception):
            call = smaller.call(0 if smaller.build else operator.input_count(), _CPU)
            if elements(call) <= _MOST_ELEMENTS:
                evaluate(operator.reference, call := build(smaller))
            taken.append((elements(call), smaller))
            if elements(call.changed(state={})) <= _MOST_ELEMENTS and _programs(function, call) < inf:
                return smaller
    return min(taken, key=lambda each: each[0], default=(0, case))[1]


def _programs(function: Function, call: Call) -> float:
    """Count the programs of the function's largest launch. They are infinite if it refuses the call."""
    try:
        _, launches = dry_run(call.copy("meta").bind(function), chip_of(_CPU))
    except Exception as error:
        # Any other error may only mean that it cannot run on meta tensors.
        return inf if isinstance(error, AssertionError | ValueError) else 0
    return max((each.programs for each in launches if isinstance(each, Compiled)), default=0)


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
