"""Smaller sizes that a problem's own model accepts, found on the meta device, where nothing is allocated."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import torch

from workbench.backend.device import memory_of, seeded
from workbench.backend.emulation import pretending_on
from workbench.backend.modules import state_of
from workbench.backend.operators import Intercepting
from workbench.backend.torch_compat import pytree
from workbench.calls.fitting import INTERPRETER_ELEMENTS, LEAST, Fitter, Trial
from workbench.errors import BadInput
from workbench.interop.kernelbench_files import File

Numbers = Mapping[str, int]
Shapes = tuple[torch.Size, ...]

# A trial of one real size makes few calls, so it has time for more.
_RESTORED_ELEMENTS = 1 << 18
# The judge holds many float64 copies of each tensor, and a variation may double it.
_BYTES_PER_ELEMENT = 256
# The meta device does not make all of an operator's tests, so the CPU confirms a trial of up to this size.
_CONFIRMED = 1 << 21
# When one size is at its large real value, the sizes that only the inputs have shrink further.
_LEAST_OF_INPUTS = 4
# A norm over a group of one or two values hardly depends on them.
_LEAST_GROUP = 4
_MOST_PARTNERS = 2
_DEFINED = ("get_inputs", "get_init_inputs", "Model")


@dataclass(frozen=True)
class _Trial(Trial):
    """`arguments` are those of the model's constructor, as text."""

    inputs: Shapes
    state: Shapes
    arguments: str

    @property
    def stored(self) -> int:
        return sum(each.numel() for each in self.inputs + self.state)

    @property
    def lone_axes(self) -> int:
        return sum(each.count(1) for each in self.shapes)


class Shrinker:
    """It finds which of a problem's numbers are sizes, and fits those to the device.

    given: the sizes to start from, in place of the file's.
    kept: the names of those that must stay.
    """

    def __init__(self, file: File, given: Numbers, kept: Collection[str]) -> None:
        self._file, self._start, self._trials = file, {**file.numbers, **given}, dict[Any, _Trial]()
        self._first = self._trial(self._start)
        # A model that reads its values fails on the meta device at any size, and then only the CPU can tell.
        if self._first.error and "meta" not in self._first.error.lower():
            raise self._refusal(given, self._first)
        # Doubling keeps a number a multiple of whatever it must be.
        doubled = {
            name: self._trial({**self._start, name: 2 * n}) for name, n in self._start.items() if n > 0
        }
        self.sizes = [name for name, each in doubled.items() if each.stored > self._first.stored]
        self.of_inputs = [
            name
            for name in self.sizes
            if doubled[name].arguments == self._first.arguments
            and doubled[name].state in ((), self._first.state)
        ]
        """The sizes that can change while the model stays as it was built."""
        self._free = [name for name in doubled if name not in kept]
        self._batches = [
            name
            for name in self.of_inputs
            for old, new in zip(self._first.inputs, doubled[name].inputs, strict=False)
            if len(old) > 2 and old[0] != new[0]
        ]
        self._tied = [
            name
            for name in doubled
            if self._start[name] > 1
            and self._trial({**self._start, name: self._start[name] + 1}).error != self._first.error
        ]

    def fitted(self, device: torch.device) -> dict[str, int]:
        """Return all the numbers, as small as the interpreter or the GPU's memory needs them."""
        room = memory_of(device) // _BYTES_PER_ELEMENT
        limit = INTERPRETER_ELEMENTS if device.type == "cpu" else room
        now = self._shrunk(self._start, self._free, limit, device)
        if (largest := self._trial(now).largest) > room:
            raise BadInput(
                f"{self._file.path} makes a tensor of {largest:,} elements, and {device} has memory to "
                f"judge {room:,}; give smaller sizes with --size NAME=N, and pin fewer"
            )
        if largest <= _CONFIRMED and (real := self._trial(now, "cpu")).error:
            raise self._refusal({name: now[name] for name in self.sizes}, real)
        return now

    def restoring(self, name: str, fitted: Numbers, device: torch.device) -> dict[str, int] | None:
        """Return numbers in which this one is as it was, and the others small, if the device can run any."""
        room = memory_of(device) // _BYTES_PER_ELEMENT
        limit, most = (INTERPRETER_ELEMENTS, _RESTORED_ELEMENTS) if device.type == "cpu" else (room, room)
        tied = [x for x in self._tied if name in self._tied and x != name and fitted[x] != self._start[x]]
        counts = range(_MOST_PARTNERS + 1) if self._start[name] <= most else ()
        for partners in (each for count in counts for each in combinations(tied, count)):
            now = {**fitted, **{each: self._start[each] for each in (name, *partners)}}
            if not self._starves_a_group(now) and self._trial(now).error == self._first.error:
                free = [each for each in self._free if each not in (name, *partners)]
                now = self._shrunk(now, free, limit, device, _LEAST_OF_INPUTS)
                largest = self._trial(now).largest
                if largest <= most and (largest > _CONFIRMED or not self._trial(now, "cpu").error):
                    return now
                break
        return None

    def twins(self, sizes: Numbers) -> dict[str, str]:
        """Map each size of the inputs that cannot change alone to the first such size that it equals."""
        tied = [name for name in self.of_inputs if name in self._tied]
        leaders = {sizes[name]: name for name in reversed(tied)}
        return {name: leaders[sizes[name]] for name in tied if leaders[sizes[name]] != name}

    def _refusal(self, sizes: Numbers, trial: Trial) -> BadInput:
        told = ", ".join(f"{name}={n}" for name, n in sizes.items())
        return BadInput(f"{self._file.path} does not run at {told or 'its own sizes'}: {trial.error}")

    def _shrunk(
        self, now: dict[str, int], free: list[str], limit: int, device: torch.device, least: int = LEAST
    ) -> dict[str, int]:
        """`least` is where halving stops for a size that only the inputs have."""
        halving = {name: least if name in self.of_inputs else LEAST for name in free if name in self.sizes}
        batches = [name for name in self._batches if name in free and device.type == "cpu"]
        tied = [name for name in self._tied if name in free]
        return Fitter(self._trial, halving, batches, tied, self._makes_sense).fitted(now, limit)

    def _makes_sense(self, sizes: Numbers) -> bool:
        # A softmax or a norm along an axis of one element is a constant.
        if self._starves_a_group(sizes) or self._trial(sizes).lone_axes > self._first.lone_axes:
            return False
        return self._trial(sizes).largest > _CONFIRMED or not self._trial(sizes, "cpu").error

    def _starves_a_group(self, sizes: Numbers) -> bool:
        """Say whether a number of groups would leave too few elements in each.

        A tied number that is no size, and divides one, counts the groups into which that is split.
        """
        return any(
            sizes[size] < sizes[count] * min(self._start[size] // self._start[count], _LEAST_GROUP)
            for size in self._tied
            for count in self._tied
            if size in self.sizes and count not in self.sizes and self._start[size] % self._start[count] == 0
        )

    def _trial(self, sizes: Numbers, device: str = "meta") -> _Trial:
        if (key := (device, *sizes.values())) not in self._trials:
            with warnings.catch_warnings(action="ignore"), seeded(torch.device("cpu"), 0), torch.no_grad():
                self._trials[key] = _tried(self._file, sizes, torch.device(device))
        return self._trials[key]


def _tried(file: File, sizes: Numbers, device: torch.device) -> _Trial:
    made: list[torch.Size] = []

    def note(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs | ({"device": device} if "device" in kwargs else {}))
        made.extend(_shapes(result))
        return result

    inputs: Shapes = ()
    state: Shapes = ()
    arguments = error = ""
    try:
        with pretending_on(file.device), device, Intercepting(note):
            module = file.run(sizes)
            get_inputs, get_init_inputs, kind = (file.function(module, each) for each in _DEFINED)
            given = get_inputs()
            inputs = _shapes(given)
            arguments = repr(settings := get_init_inputs())
            model = kind(*settings)
            state = _shapes(state_of(model))
            model(*given)
    except BadInput as raised:
        if all(n == file.numbers[name] for name, n in sizes.items()):
            raise
        error = str(raised)
    except Exception as raised:
        error = f"{type(raised).__name__}: {str(raised).partition(chr(10))[0]}"
    return _Trial(inputs + state + tuple(made), error, inputs, state, arguments)


def _shapes(value: Any) -> Shapes:
    return tuple(x.shape for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor))
