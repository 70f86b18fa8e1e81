"""A Variation, which is plain data, and the Call that it stands for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from workbench.calls.call import Call, Function
from workbench.calls.inference.probing import Prober
from workbench.calls.roles import Ids
from workbench.calls.space import Invalid, Space
from workbench.checking.running.outcome import with_incoming
from workbench.checking.variations import edits
from workbench.checking.variations.edits import INTEGERS, LAYOUTS, LENGTHS, SIZES, STATE, Edit
from workbench.errors import BadInput

# No variation makes a tensor larger than this, or than twice the largest of the example.
_MOST_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Variation:
    """The example at other `sizes`, with `edits`, under one configuration of its autotuners.

    about: the size that it is meant to try, where the others are only small.
    """

    sizes: Mapping[str, int] = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()
    configuration: int = 0
    about: str = field(default="", compare=False)

    @property
    def kind(self) -> str:
        """The kind under which it is counted."""
        if self.edits:
            return self.edits[-1].kind
        return SIZES if self.sizes else STATE

    def __add__(self, other: "Variation") -> "Variation":
        changed = {other.about: other.sizes[other.about]} if other.about else {}
        return replace(self, sizes={**self.sizes, **changed}, edits=self.edits + other.edits)

    def as_data(self) -> dict[str, Any]:
        edits = [[each.name, list(each.targets), each.parameter] for each in self.edits]
        return {"sizes": dict(self.sizes), "edits": edits}

    @classmethod
    def of_data(cls, sizes: Mapping[str, int], edits: list[list[Any]]) -> "Variation":
        return cls(sizes, tuple(Edit(name, tuple(targets), parameter) for name, targets, parameter in edits))


@dataclass(frozen=True)
class Origin:
    """An example, and what is needed to make valid calls from it.

    prober: where part of the signature is only inferred, the reference must accept each call too.
    named, build: a Case's sizes, and what builds its call at others. They stand in for the signature's.
    """

    space: Space
    reference: Function
    seed: int = 0
    prober: Prober | None = None
    named: Mapping[str, int] = field(default_factory=dict)
    build: Callable[[Mapping[str, int]], Call] | None = None

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The sizes that may change, with the example's values."""
        if self.build:
            return {name: n for name, n in self.named.items() if name not in self.space.pinned}
        return self.space.free

    @cached_property
    def most_elements(self) -> int:
        return max([_MOST_ELEMENTS, *(2 * x.numel() for x in self.space.call.tensors().values())])

    def depth(self, name: str) -> int:
        if name in self.space.depths:
            return self.space.depths[name]
        shapes = sorted((x.shape for x in self.space.call.tensors().values()), key=len, reverse=True)
        return next((shape[::-1].index(self.named[name]) for shape in shapes if self.named[name] in shape), 1)

    def made(self, variation: Variation) -> Space:
        """Return the variation's call with its sizes, or raise Invalid."""
        space, fits = self._resized(variation)
        late = [each for each in variation.edits if each.kind == LAYOUTS and each.name != "folded"]
        early = [each for each in variation.edits if each not in late and each.kind != LENGTHS]
        if not fits and any(
            each.kind in (INTEGERS, LENGTHS) and each.name != "flag" for each in variation.edits
        ):
            raise Invalid("the case does not fit its inferred signature at these sizes")
        for edit in early:
            space = replace(space, call=edits.applied(edit, space))
        call = space.completed(space.call) if fits else space.call
        if self.prober and (early or not self.build or any(each.kind == LENGTHS for each in variation.edits)):
            wraps = any((role.padding or 0) < 0 for role in space.having(Ids).values())
            if objection := self.prober.objection(call, wraps):
                raise Invalid(objection)
        # A layout applies to the incoming gradient too, so it comes after that is drawn.
        space = replace(space, call=with_incoming(self._asked, call.changed(incoming=None), self.seed))
        return _with_layouts(space, late, fits)

    def _asked(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the reference, and take its error to mean that the call is invalid.

        An error in the checker's own code must not be hidden in that way, so only this call is guarded.
        """
        try:
            return self.reference(*args, **kwargs)
        except torch.OutOfMemoryError:
            raise
        except Exception:
            raise Invalid("the reference raised an error") from None

    def _resized(self, variation: Variation) -> tuple[Space, bool]:
        """The flag says whether the call fits the signature. One that a Case has built is valid anyway."""
        lengths = {name: x.parameter for x in variation.edits if x.kind == LENGTHS for name in x.targets}
        if not (self.build and variation.sizes):
            return self.space.at(variation.sizes, lengths, self.most_elements), True
        sizes = {**self.named, **variation.sizes}
        try:
            call = self.build(sizes)
        except (BadInput, torch.OutOfMemoryError):
            raise Invalid("the case could not be built") from None
        if any(x.numel() > self.most_elements for x in call.tensors().values()):
            raise Invalid("a tensor would be too large")
        try:
            space = replace(Space.of(self.space.signature, call, sizes), pinned=self.space.pinned)
        except BadInput:
            return replace(self.space, call=call, sizes={**self.space.sizes, **sizes}), False
        return replace(space, sizes={**sizes, **space.sizes}).at({}, lengths, self.most_elements), True


def _with_layouts(space: Space, layouts: list[Edit], fits: bool) -> Space:
    """Apply the edits of layout.

    A broadcast changes values too, so the call is completed and tested again if it `fits` a signature.
    """
    before = space.call
    for edit in layouts:
        space = replace(space, call=edits.applied(edit, space))
    if not layouts or not fits:
        return space
    if space.pads_a_needed_entry(space.call) and not space.pads_a_needed_entry(before):
        raise edits.NotApplicable
    try:
        return replace(space, call=space.completed(space.call))
    except Invalid:
        raise edits.NotApplicable from None
