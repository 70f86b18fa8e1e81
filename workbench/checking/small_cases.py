"""The form in which the interpreter runs a Case that is too large for it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import inf

import torch

from workbench.backend.ahead_of_time import without_launching
from workbench.backend.device import chip_of
from workbench.backend.emulation import pretending
from workbench.backend.emulation.placing import AllOnTheGpu
from workbench.calls.call import Call, Function
from workbench.calls.case import Case
from workbench.calls.fitting import INTERPRETER_ELEMENTS, LEAST, Fitter, Sizes, Trial, sketched
from workbench.calls.space import Space
from workbench.checking.operator import Operator
from workbench.checking.running.failure import is_refusal
from workbench.checking.variations.sweep import sample_result

Build = Callable[[Case], Call]

_CPU = torch.device("cpu")
# A case stays as it is unless a tensor has more elements than this.
_SMALL = 1 << 18
# An elementwise case, or one of a single size, shows all that it can with fewer elements.
_ELEMENTWISE, _LONE = 1 << 14, 1 << 13
# A size keeps its real value only within these limits on a launch, and on an outer dimension that a kernel
# may walk one step at a time.
_KEPT_PROGRAMS, _KEPT_OUTER = 512, 4096
_LEAST_BESIDE_KEPT = 4
# A square of the interpreter's usual size gets this much extra room for a ragged edge.
_FITTED = INTERPRETER_ELEMENTS * 5 // 4
# A reference that loops over its sequences has shown all its shapes long before it ends.
_SKETCHED = 100


def small_case(
    case: Case,
    cases: Sequence[Case],
    operator: Operator,
    function: Function,
    build: Build,
    space_of: Callable[[Case], Space],
    pins: Collection[str | int],
) -> Case:
    """Shrink one of a study's cases. The sizes that tell it from the others stay, as far as they fit."""
    if case.build is None and sample_result(operator, case.dtype, _CPU, len(case.shape)) is not None:
        return reduced(case)
    if case.build and not case.sizes:
        if max((x.numel() for x in case.call(0, _CPU).tensors().values()), default=0) <= 4 * _SMALL:
            return case
        space = space_of(case)

        def resized(device: torch.device, **sizes: int) -> Call:
            return space.at(sizes).call.changed(module=None, state={}, incoming=None)

        found = _Shrinker(replace(case, build=resized, sizes=space.free), operator, function, build).small(
            (), pins
        )
        return replace(case, build=lambda device: resized(device, **found.sizes or {}))
    return _Shrinker(case, operator, function, build).small(cases, pins)


def reduced(case: Case) -> Case:
    """Shrink an elementwise case, which any shape suits."""
    if case.build is not None:
        return case
    real = _sizes(case)
    fitter = Fitter(lambda sizes: Trial((torch.Size(sizes.values()),), ""), dict.fromkeys(real, 1))
    return _at(case, fitter.fitted(real, _ELEMENTWISE))


def _sizes(case: Case) -> dict[str, int]:
    return dict(case.sizes or {}) if case.build else {str(dim): n for dim, n in enumerate(case.shape)}


def _at(case: Case, new: Sizes) -> Case:
    return replace(case, sizes=new) if case.build else replace(case, shape=tuple(new.values()))


class _Shrinker:
    def __init__(self, case: Case, operator: Operator, function: Function, build: Build) -> None:
        self._case, self._operator, self._function, self._build = case, operator, function, build
        self._real, self._sketch = _sizes(case), cache(self._sketched)
        self._most: float = _SKETCHED

    def small(self, cases: Sequence[Case], pins: Collection[str | int]) -> Case:
        """Return the shrunk case.

        The search only sketches the start of the reference, which is quick. If a whole sketch then disagrees,
        it is repeated with whole ones.
        """
        found = self._searched(cases, pins)
        start, self._most = self._trial(_sizes(found)), inf
        whole = self._trial(_sizes(found))
        is_right = whole.error == start.error and whole.largest <= max(start.largest, _FITTED)
        return found if is_right else self._searched(cases, pins)

    def _searched(self, cases: Sequence[Case], pins: Collection[str | int]) -> Case:
        real = self._real
        if self._trial(real).largest <= _SMALL:
            return self._case
        kept = {name for name, n in real.items() if name in pins or n in pins}
        sizes = self._keeping(kept)
        alike = [each for each in map(_sizes, cases) if each.keys() == real.keys()]
        others = [each for each in alike if each != real and all(each[name] == real[name] for name in kept)]
        for name in sorted(real, key=self._depth):
            if any(each[name] != real[name] for each in others):
                # Sizes that are always equal, as the sides of a square are, stay together or not at all.
                group = {key for key in real if all(each[key] == each[name] for each in alike)}
                if self._fits(found := self._keeping(kept | group), group):
                    sizes, kept = found, kept | group
                    others = [each for each in others if each[name] == real[name]]
        return _at(self._case, sizes)

    def _keeping(self, kept: Collection[str]) -> dict[str, int]:
        real, free = self._real, [name for name in self._real if name not in kept]
        fitter = Fitter(
            self._trial,
            {name: _LEAST_BESIDE_KEPT if kept and self._depth(name) else LEAST for name in free},
            [name for name in free if self._depth(name) > 1 and real[name] <= 128],
            free,
        )
        is_lone = len(real) == 1 and self._trial(real).largest <= 2 * max(real.values())
        sizes = fitter.fitted(real, _LONE if is_lone else _FITTED)
        # A size that was halved to whole tiles gets a ragged edge back, unless the function refuses that.
        ragged = {name: n + 16 if 128 <= n < real[name] and n % 32 == 0 else n for name, n in sizes.items()}
        takes_ragged = (
            self._trial(ragged).error == self._trial(sizes).error and self._programs(ragged) is not None
        )
        return ragged if takes_ragged else sizes

    def _fits(self, sizes: Sizes, kept: Collection[str]) -> bool:
        if self._trial(sizes).largest > _SMALL or any(
            self._depth(x) and sizes[x] > _KEPT_OUTER for x in kept
        ):
            return False
        programs = self._programs(sizes)
        return programs is not None and programs <= _KEPT_PROGRAMS

    def _trial(self, sizes: Mapping[str, int]) -> Trial:
        return self._sketch(tuple(sizes.values()), self._most)

    def _sketched(self, values: tuple[int, ...], most: float) -> Trial:
        case, operator = _at(self._case, dict(zip(self._real, values, strict=True))), self._operator
        inputs, device = (0, _CPU) if case.build else (operator.input_count(), torch.device("meta"))
        return sketched(lambda: case.built(inputs, device).bind(operator.reference)(), most=most)

    def _depth(self, name: str) -> int:
        """Say how far from the last dimension a size lies, in the first tensor that it changes."""
        old, new = (
            self._trial({**self._real, name: n}).shapes for n in (self._real[name], 2 * self._real[name])
        )
        pairs = [(a, b) for a, b in zip(old, new, strict=False) if a != b and len(a) == len(b)]
        first, second = next((each for each in pairs if len(each[0]) > 1), pairs[0] if pairs else ((), ()))
        return next(
            (depth for depth, (a, b) in enumerate(zip(first[::-1], second[::-1], strict=True)) if a != b), 1
        )

    def _programs(self, sizes: Sizes) -> int | None:
        """Count the programs of the function's largest launch, or give None if it refuses the call."""
        if self._trial(sizes).largest > 4 * _SMALL:
            return 0
        counts = [0]
        run = self._build(_at(self._case, sizes)).copy("meta").bind(self._function)
        try:
            with (
                without_launching(lambda launch: counts.append(launch.programs), lambda _: None),
                pretending(chip_of(_CPU), placing=AllOnTheGpu("meta")),
            ):
                run()
        except Exception as error:
            # Any other error may only mean that it cannot run on meta tensors.
            if is_refusal(error) and not isinstance(error, RuntimeError):
                return None
        return max(counts)
