"""What the search learns from the interpreter's traces: which values to try next, and which cost too much."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator

from workbench.backend.interpreter.trace import Line, Trace
from workbench.calls.roles import Lengths, Offsets
from workbench.calls.space import Space
from workbench.checking.variations.edits import Edit
from workbench.checking.variations.variation import Variation

_LARGEST_COMPARED = 1 << 16


class Steering:
    """`urgent` has the variations that may take a branch its other way. `sizes` are those that may change."""

    def __init__(self, sizes: Collection[str], varies_lengths: bool) -> None:
        self.urgent: deque[Variation] = deque()
        self._sizes, self._varies_lengths = sizes, varies_lengths
        self._followed: set[tuple[str, Line]] = set()
        self._steps: defaultdict[str, dict[int, int]] = defaultdict(dict)

    def learn(self, variation: Variation, space: Space, trace: Trace, one_way: Collection[Line]) -> None:
        """Take in a variation that passed. `one_way` has the branches that have only gone one way."""
        if (name := variation.about) and not variation.edits:
            self._steps[name][variation.sizes[name]] = trace.steps
        for line in one_way:
            for first, second, *_ in (each for each in trace.compared.get(line, ()) if len(each) > 1):
                self.urgent += self._across(line, first, second, space)
                self.urgent += self._across(line, second, first, space)

    def expected_steps(self, name: str, n: int) -> float:
        """Extrapolate the interpreter's work from the smallest and the largest value that a size has had."""
        if len(known := self._steps[name]) < 2:
            return 0
        low, high = min(known), max(known)
        return known[high] + (known[high] - known[low]) * (n - high) / (high - low)

    def _across(self, line: Line, own: int, other: int, space: Space) -> Iterator[Variation]:
        """A branch compared `own` with `other`. Give that value to each size that equals `own`.

        If no size does, `own` may be a sequence's length.
        """
        if own == other or not 1 < other <= _LARGEST_COMPARED:
            return
        names = [name for name in self._sizes if space.sizes.get(name) == own]
        for name in names:
            if self._is_new(name, line):
                yield from (Variation({name: n}, about=name) for n in (other + 1, other))
        ragged = tuple(space.having(Offsets | Lengths))
        if ragged and not names and self._varies_lengths and self._is_new(ragged[0], line):
            yield Variation(edits=(Edit("lengths", ragged, [other + 1, other, other - 1]),))

    def _is_new(self, name: str, line: Line) -> bool:
        is_new = (name, line) not in self._followed
        self._followed.add((name, line))
        return is_new
