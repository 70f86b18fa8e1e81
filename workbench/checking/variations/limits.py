"""What a user says about how far the search goes."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

from workbench.checking.variations.edits import KINDS, RECIPES, Edit
from workbench.errors import BadInput

BUDGET, SECONDS = 60, 40.0


@dataclass(frozen=True)
class Limits:
    """The most variations and seconds, the sizes that stay, and the kinds or edits that are left out."""

    budget: int = BUDGET
    pin: tuple[str | int, ...] = ()
    skip: tuple[str, ...] = ()
    seconds: float = SECONDS

    @property
    def seconds_for_reach(self) -> float:
        """The search for the sizes at which a kernel breaks comes on top of that for its faults."""
        return max(self.seconds, SECONDS) / 5

    def allows(self, edit: Edit) -> bool:
        return edit.kind not in self.skip and edit.name not in self.skip


def limits(
    budget: int = BUDGET,
    pin: Iterable[str | int] | str | int = (),
    skip: Iterable[str] | str = (),
    seconds: float = SECONDS,
) -> Limits:
    pinned, skipped = ((each,) if isinstance(each, str | int) else tuple(each) for each in (pin, skip))
    if type(budget) is not int or budget < 0:
        raise BadInput(f"budget is a number of variations from 0, not {budget!r}")
    if not isinstance(seconds, Real) or not float(seconds) > 0:
        raise BadInput(f"seconds is a positive number, not {seconds!r}")
    if unknown := [each for each in skipped if each not in (*KINDS, *RECIPES)]:
        raise BadInput(
            f"there is no kind of variation {unknown[0]!r} to skip; choose from {', '.join(KINDS)}, "
            f"or name one of {', '.join(map(repr, RECIPES))}"
        )
    return Limits(budget, pinned, tuple(map(str, skipped)), seconds)
