"""Choosing the sizes that a call needs in order to hold its lengths and its distinct ids."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING

from workbench.calls.roles import Ids, Lengths, Offsets
from workbench.calls.shapes import Size

if TYPE_CHECKING:
    from workbench.calls.space import Space

ByName = Mapping[str, Sequence[int]]


def settled(space: "Space", changes: Mapping[str, int], lengths: ByName, room: int = 0) -> dict[str, int]:
    """Let the free sizes follow the lengths, and grow those that are too small.

    For lengths of [20, 3] and pages of 16 slots, there are 2 sequences and the block table has 2 columns.
    room: how much to add to a size that bounds some Lengths, such as the number of those columns.
    """
    settler = _Settler(space, {**space.sizes, **changes}, lengths)
    settler.follow_lengths()
    settler.fit_other_offsets()
    settler.fit_other_lengths()
    settler.add_room(room)
    settler.fit_ids()
    return settler.sizes


class _Settler:
    def __init__(self, space: "Space", sizes: dict[str, int], lengths: ByName) -> None:
        self._space, self.sizes, self._lengths = space, sizes, lengths
        self._offsets = space.having(Offsets)
        self._given_offsets = [name for name in self._offsets if name in lengths]

    def follow_lengths(self) -> None:
        for name, wanted in self._lengths.items():
            role = self._space.roles[name]
            if len(role.axes) == 1:
                self._reach(role.axes[0], len(wanted) + isinstance(role, Offsets))
            if isinstance(role, Offsets):
                self._reach(role.bounds[0], sum(wanted))
            else:
                self._reach(role.bounds[0], max(wanted), self._growing(role.bounds[0]))

    def fit_other_offsets(self) -> None:
        """Resize the totals of the offsets whose lengths were not given.

        Offsets that others are compared with, as keys are with queries, keep their share of the tokens.
        """
        old = self._space.sizes
        for name, role in self._offsets.items():
            total = role.bounds[0]
            if name not in self._lengths:
                for given in self._given_offsets:
                    other = self._offsets[given].bounds[0]
                    if not {*total.names} & {*other.names}:
                        self._reach(total, round(total(old) / max(1, other(old)) * sum(self._lengths[given])))
            if total(self.sizes) < (needed := role.least * (role.axes[0](self.sizes) - 1)):
                self._reach(total, needed)

    def fit_other_lengths(self) -> None:
        """Resize the bounds of the lengths that were not given.

        A sequence's keys include its queries, so Lengths get room for the longest step of any offsets.
        """
        for name, role in self._space.having(Lengths).items():
            needed = max([role.least, *(max(self._lengths[each]) for each in self._given_offsets)])
            if name not in self._lengths and role.bounds[0](self.sizes) < needed:
                self._reach(role.bounds[0], needed, self._growing(role.bounds[0]))

    def add_room(self, room: int) -> None:
        bounds = [role.bounds[0] for role in self._space.having(Lengths).values()]
        for name in {self._first_free(each, self._growing(each)) for each in bounds}:
            if name and room:
                self.sizes[name] = self._space.nearest(name, self.sizes[name] + room)

    def fit_ids(self) -> None:
        for name, role in self._space.having(Ids).items():
            shape, needed = self._space.shape_of(name, self.sizes), 1
            if role.distinct:
                needed = shape[-1] if role.distinct == "rows" else prod(shape)
            if role.bounds[0](self.sizes) < needed:
                self._reach(role.bounds[0], needed + 1)

    def _growing(self, bound: Size) -> list[str]:
        """Order the names in a bound of Lengths: a table gets wider before its pages get larger."""
        totals = {name for role in self._offsets.values() for name in role.bounds[0].names}
        tables = self._space.having(Ids).values()
        widths = [name for role in tables for size in role.axes[-1:] for name in size.names]
        return [name for name in (*widths, *bound.names) if name not in totals]

    def _first_free(self, size: Size, names: Sequence[str]) -> str | None:
        return next((each for each in names if each in size.names and each in self._space.free), None)

    def _reach(self, size: Size, wanted: int, names: Sequence[str] | None = None) -> None:
        """Give the first free one of these names the least value at which the size reaches `wanted`."""
        if name := self._first_free(size, size.names if names is None else names):
            self.sizes[name] = self._space.nearest(name, max(1, size.solved(name, wanted, self.sizes)))
