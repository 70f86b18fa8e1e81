"""Moving a call's lengths until the signature's preconditions hold.

A precondition is the user's own function, so it can only be asked, not solved. The repair finds any lengths
that it accepts, and then moves each of them back towards the length that was wanted.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING

import torch

from workbench.calls import resizing
from workbench.calls.call import Call
from workbench.calls.roles import Lengths, Offsets, lengths_of

if TYPE_CHECKING:
    from workbench.calls.space import Space

# Each length that is repaired costs a few calls of the preconditions.
_MOST_REPAIRED = 64


def repaired(space: "Space", names: Sequence[str]) -> Call:
    """Change only these Offsets and Lengths. If nothing helps, the call is returned as it is."""

    def holds(values: Mapping[str, torch.Tensor]) -> bool:
        return space.meets_preconditions(space.call.setting(values))

    if not space.signature.preconditions or holds({}):
        return space.call
    options = product(*(_anchors(space, name) for name in names))
    found = next(filter(holds, (dict(zip(names, each, strict=True)) for each in options)), {})
    for name in space.having(Lengths):
        if name in found:
            _move_towards(found[name].view(-1), space.call.leaves()[name].flatten(), lambda: holds(found))
    return space.call.setting(found)


def _move_towards(values: torch.Tensor, wanted: torch.Tensor, holds: Callable[[], bool]) -> None:
    """Move each value in place, and halve its step for as long as the preconditions fail."""
    for place, attempt in enumerate(wanted.tolist()[:_MOST_REPAIRED]):
        valid = int(values[place])
        while attempt != valid:
            values[place] = attempt
            if holds():
                valid = attempt
            attempt = valid + int((attempt - valid) / 2)
        values[place] = valid


def _anchors(space: "Space", name: str) -> Iterator[torch.Tensor]:
    """Yield values that often meet a precondition: the ends of the range, and other arguments' lengths."""
    ragged, leaves = space.having(Offsets | Lengths), space.call.leaves()
    role, x = ragged.pop(name), leaves[name]
    own, bound = lengths_of(role, x), role.bounds[0](space.sizes)
    others = [lengths_of(each, leaves[key]).to(own) for key, each in ragged.items()]
    others = [each for each in others if each.shape == own.shape]
    yield x.contiguous().clone()
    if isinstance(role, Lengths):
        yield from (torch.full(x.shape, each).to(x) for each in (role.least, bound))
        yield from (each.clamp(role.least, bound) for each in others)
        return
    for each in others:
        if (spare := bound - int(each.sum())) >= 0:
            # Each sequence gets the other argument's length, and its share of the tokens that remain.
            ends = torch.cat([each.new_zeros(1), each.cumsum(0)])
            yield resizing.offsets(own.tolist(), spare, 0).to(x) + ends.to(x)
        else:
            yield resizing.offsets(each.tolist(), bound, role.least).to(x)
