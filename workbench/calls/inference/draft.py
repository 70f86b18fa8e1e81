"""A Signature while it is being inferred."""

import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import torch

from workbench.calls import binding
from workbench.calls.call import Call
from workbench.calls.roles import Data, Formula, Ids, Lengths, Offsets, Role
from workbench.calls.signature import Signature

Axis = tuple[str, int]
"""An axis is a tensor's name and a dimension. The dimension `TOTAL` stands for the end of some offsets."""

TOTAL = -1


@dataclass
class Guess:
    """A role whose sizes have no names yet.

    Its bound is the product of the axes in `bound`, or else `number`.
    """

    kind: Any = Data
    bound: tuple[Axis, ...] = ()
    number: int = 0
    options: dict[str, Any] = field(default_factory=dict)


class Draft:
    """`labels` has the text of each axis that is more than a number, and `sizes` the value of each name.

    The length of some offsets counts without their first element, so that it equals their number of
    sequences. `others` are further valid calls, with the same arguments in tensors of the same ranks.
    """

    def __init__(
        self, call: Call, declared: Signature, named: Mapping[str, int], others: Sequence[Call] = ()
    ) -> None:
        self.others = [each.leaves() for each in others]
        self.call, self.declared, self.named = call, declared, named
        self.roles = binding.roles_of(declared, call)
        self.sizes = binding.sizes_of(self.roles, call, named)
        every = call.tensors()
        self.tensors = {
            name: x for name, x in every.items() if name not in call.state and name not in self.roles
        }
        self.guesses = {name: Guess() for name in self.tensors}
        self.labels: dict[Axis, str] = {
            (name, dim): size.text
            for name, role in self.roles.items()
            for dim, size in enumerate(role.axes)
            if not isinstance(role, Offsets)
        }
        self.frozen: set[Axis] = {(name, dim) for name in call.state for dim in range(every[name].dim())}
        self.numbers: dict[str, Any] = {}
        self.choices: dict[str, Any] = {}
        self.preconditions: list[str] = []
        self.layouts: dict[Any, str] = {}

    @property
    def is_structured(self) -> bool:
        kinds = [*(each.kind for each in self.guesses.values()), *map(type, self.roles.values())]
        return any(each in (Offsets, Lengths) for each in kinds)

    def axes(self) -> Iterator[Axis]:
        for name, x in self.call.tensors().items():
            yield from ((name, dim) for dim in range(x.dim()))
            if name in self.guesses and self.guesses[name].kind is Offsets:
                yield name, TOTAL

    def value(self, axis: Axis) -> int:
        return self._value_in(self.tensor(axis[0]), axis)

    def history(self, axis: Axis) -> tuple[int, ...]:
        """Return its value in the example, and then in each of the other calls."""
        return self.value(axis), *(self._value_in(leaves[axis[0]], axis) for leaves in self.others)

    def values_of(self, number: str) -> tuple[Any, ...]:
        """Return a number's value in the example, and then in each of the other calls."""
        return tuple(leaves[number] for leaves in (self.call.leaves(), *self.others))

    def _value_in(self, x: torch.Tensor, axis: Axis) -> int:
        name, dim = axis
        if dim == TOTAL:
            return int(x[-1])
        return x.shape[dim] - (name in self.guesses and self.guesses[name].kind is Offsets)

    def tensor(self, name: str) -> torch.Tensor:
        return self.tensors[name] if name in self.tensors else self.call.tensors()[name]

    def new_name(self, wanted: str, value: int) -> str:
        stem = re.sub(r"[\W_]+", "_", wanted).strip("_")
        taken = {*self.sizes, *self.call.arguments(), *self.named, *keyword.kwlist}
        name = next(
            each for each in (stem + (f"_{i}" if i > 1 else "") for i in count(1)) if each not in taken
        )
        self.sizes[name] = value
        return name

    def role(self, name: str, labels: Mapping[Axis, str]) -> Role:
        def text(axis: Axis) -> str:
            return labels.get(axis) or str(self.value(axis))

        def factor(axis: Axis) -> str:
            plain = text(axis).removeprefix("#")
            return f"({plain})" if "+" in plain and len(guess.bound) > 1 else plain

        guess = self.guesses[name]
        shape = " ".join(text((name, dim)) for dim in range(self.tensors[name].dim()))
        if guess.kind is Offsets:
            shape = str(int(shape) + 1) if shape.isdecimal() else f"{shape}+1"
        if guess.kind not in (Offsets, Lengths, Ids):
            return guess.kind(shape, **guess.options)
        bound = "*".join(map(factor, guess.bound)) or str(guess.number)
        return guess.kind(shape, int(bound) if bound.isdecimal() else bound, **guess.options)

    def signature(self, labels: Mapping[Axis, str] | None = None) -> Signature:
        """With `labels` in place of the draft's own, it is for a probe, and so leaves out what only narrows
        it.
        """
        roles: dict[Any, Any] = {
            name: self.role(name, self.labels if labels is None else labels) for name in self.guesses
        }
        if labels is not None:
            relaxed = {k: replace(x, distinct=False) if isinstance(x, Ids) else x for k, x in roles.items()}
            return Signature({**self.roles, **relaxed, **self.numbers})
        declared = self.declared
        layouts = (
            declared.layouts if isinstance(declared.layouts, str) else {**self.layouts, **declared.layouts}
        )
        return replace(
            declared,
            arguments={**self.roles, **roles, **self.numbers},
            sizes={**self.choices, **declared.sizes},
            requires=[*declared.preconditions, *map(Formula.of, self.preconditions)],
            layouts=layouts,
        )
