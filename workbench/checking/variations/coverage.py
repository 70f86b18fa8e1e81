"""Where a pass ends: what was tried, what was not, and which code never ran."""

from collections import Counter
from dataclasses import dataclass, field

import torch

from workbench.backend.interpreter.trace import Line, Trace
from workbench.calls.space import Space
from workbench.checking.judging import exact


@dataclass
class Coverage:
    """All of it is about the calls that passed, but for `dropped` and `refused`.

    sizes: the values that each size took.
    unvaried: the arguments that always had the example's shape and values.
    dropped: by cause, how many calls were no fair test. `refused` counts those that the kernel turned down.
    branches: with no GPU, each `if` that only ever went one way, with that way.
    masks: with no GPU, the accesses whose mask never left out a lane.
    recompiles: the constexprs for which a kernel is compiled anew at each batch size or length.
    out_of_time: whether `seconds` ended the search.
    """

    sizes: dict[str, list[int]] = field(default_factory=dict)
    unvaried: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    branches: dict[Line, bool] = field(default_factory=dict)
    masks: list[Line] = field(default_factory=list)
    recompiles: list[str] = field(default_factory=list)
    out_of_time: bool = False
    _reached: set[tuple[str, Line, bool]] = field(default_factory=set, repr=False)

    @property
    def constant_sizes(self) -> list[str]:
        return [name for name, values in self.sizes.items() if len(values) == 1]

    def add(self, space: Space, example: Space) -> None:
        for name in self.sizes.keys() & space.sizes.keys():
            self.sizes[name] = sorted({*self.sizes[name], space.sizes[name]})
        old, new = example.call.leaves(), space.call.leaves()
        self.unvaried = [name for name in self.unvaried if _is_same(old[name], new.get(name))]

    def reach(self, trace: Trace) -> bool:
        """Add what a run reached, and say whether any of that is new."""
        new = trace.reached() - self._reached
        self._reached |= new
        lone = [
            (kind, line, way)
            for kind, line, way in sorted(self._reached)
            if (kind, line, not way) not in self._reached
        ]
        self.branches = {line: way for kind, line, way in lone if kind == "branch"}
        self.masks = [line for kind, line, way in lone if kind == "mask" and not way]
        return bool(new)


def _is_same(old: object, new: object) -> bool:
    if isinstance(old, torch.Tensor):
        return old is new or (old.layout == torch.strided and exact.same([new], [old]))
    return old == new
