"""The roles of the numbers among the arguments."""

import math
import re

from workbench.calls.inference.draft import Draft
from workbench.calls.roles import Between, Formula, Lengths, Offsets

# A smaller integer that equals a size is more likely a dimension or a count of something else.
_LEAST_UNNAMED = 9
_SIZE = re.compile(r"size|^n_|^num_|_dim|len|width|heads|experts|classes|^[mnd]$", re.IGNORECASE)
_LONGEST = re.compile(r"max.*len", re.IGNORECASE)
_WINDOW = re.compile(r"window|^k$|top_?k", re.IGNORECASE)
# Such a number is a constant of a format, or marks a place that is left out.
_CONSTANT = re.compile(r"max|min|fill|pad|ignore", re.IGNORECASE)


def untold(draft: Draft) -> dict[str, object]:
    leaves = draft.call.leaves()
    return {
        name: x
        for name, x in leaves.items()
        if type(x) in (bool, int, float) and name not in {*draft.roles, *draft.numbers}
    }


def find_longest(draft: Draft) -> None:
    """Find a number that equals the longest length.

    A launcher is often told the longest length, so that it need not read it from the device.
    """
    kinds = {name: guess.kind for name, guess in draft.guesses.items()} | {
        k: type(x) for k, x in draft.roles.items()
    }
    for name, n in untold(draft).items():
        options = []
        for other, kind in kinds.items():
            if type(n) is int and kind in (Offsets, Lengths) and other.isidentifier():
                lengths = draft.tensor(other).diff() if kind is Offsets else draft.tensor(other)
                longest = f"int({other}{'.diff()' if kind is Offsets else ''}.max())"
                if (
                    n == lengths.max()
                    and (_LONGEST.search(name) or n >= _LEAST_UNNAMED)
                    and not _WINDOW.search(name)
                ):
                    options.append((other[-1] != name[-1], f"lambda {other}: max(1, {longest})"))
                elif n > lengths.max() and _LONGEST.search(name):
                    options.append((True, f"lambda {other}: max({n}, {longest})"))
        if options:
            draft.numbers[name] = Formula.of(min(options, key=lambda each: each[0])[1])


def that_equal(size: int, draft: Draft) -> list[str]:
    """Name the integers that are taken for a size of this value."""
    return [
        name
        for name, n in untold(draft).items()
        if type(n) is int
        and n == size
        and not _WINDOW.search(name)
        and (n >= _LEAST_UNNAMED or _SIZE.search(name))
        and (not draft.others or draft.values_of(name) in map(draft.history, draft.axes()))
    ]


def find_roles(draft: Draft) -> None:
    """Give each number the range over which it may vary.

    A number only moves towards zero, which keeps a probability, a decay or a scale within its range.
    """
    for name, x in untold(draft).items():
        seen = sorted(set(draft.values_of(name)))
        if type(x) is bool:
            draft.numbers[name] = [False, True]
        elif isinstance(x, float) and 0 < seen[0] <= seen[-1] < math.inf and not _CONSTANT.search(name):
            draft.numbers[name] = Between(float(f"{seen[0] / 4:.3g}"), seen[-1])
        elif isinstance(x, int) and seen[0] > 1 and _WINDOW.search(name):
            draft.numbers[name] = Between(1, seen[-1])
        else:
            draft.numbers[name] = seen
