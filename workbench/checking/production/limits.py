"""Finding the size at which a kernel that has passed would break."""

import time
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from workbench.backend.interpreter.far_programs import Break
from workbench.calls.call import Function
from workbench.calls.space import Space
from workbench.checking.production.large_calls import Fate, LargeCalls, Sizes

# No GPU holds more than this many bytes, so the search for a limit stops there.
_MOST_BYTES = 1 << 38
_MOST_DOUBLINGS = 36
# A stride that passes 2^31 arrives as an int64, so a kernel may be wrong at the first of these only.
_TELLING_BYTES = (1 << 34, 1 << 36, _MOST_BYTES)


@dataclass(frozen=True)
class Limit:
    """The kernel is right until `name` is `size`, with the other sizes as in `beside`.

    cause: "int32" for an index that wraps, or "grid" or "block" for one that becomes too large.
    """

    cause: str
    name: str
    size: int
    file: str
    line: int
    reason: str
    beside: Mapping[str, int] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        others = ", ".join(f"{name}={n}" for name, n in self.beside.items())
        where = f" (with {others})" if others else ""
        return f"right up to {self.size:,} {self.name}{where}: on line {self.line}, {self.reason}"


@dataclass(frozen=True)
class Reach:
    """`exceeded` is a limit below the sizes in production. The `unknown` sizes could not be probed."""

    limits: tuple[Limit, ...] = ()
    exceeded: Limit | None = None
    unknown: tuple[str, ...] = ()


def reach_of(
    function: Function, space: Space, largest: Sizes, seconds: float, searches: bool = True
) -> Reach:
    """Probe the `largest` sizes together. With `searches`, also find the limit of each free size alone."""
    calls = LargeCalls(function, space, time.monotonic() + seconds)
    while isinstance(fate := calls.fate(space.sizes), Break) and fate.line not in calls.intended:
        calls.intended.add(fate.line)
    if not calls.launches:
        return Reach()
    if fate is not Fate.SOUND:
        return Reach(unknown=tuple({**space.free, **largest}))
    largest = {name: n for name, n in largest.items() if n > space.sizes[name]}
    if largest and isinstance(fate := calls.fate({**space.sizes, **largest}), Break):
        exceeded = _exceeded(calls, largest, fate)
        return Reach((exceeded,), exceeded)
    unknown = [*largest] if fate is Fate.UNKNOWN or calls.has_guessed else []
    # A launcher that cannot be followed at all of these sizes may still show a break at all but one.
    for small in unknown:
        others = {name: n for name, n in largest.items() if name != small}
        if others and isinstance(found := calls.fate({**space.sizes, **others}), Break):
            exceeded = _exceeded(calls, others, found)
            return Reach((exceeded,), exceeded)
    limits = []
    for name in space.free if searches else ():
        if limit := _limit(calls, name):
            limits.append(limit)
        elif time.monotonic() > calls.deadline and name not in unknown:
            unknown.append(name)
    # A wrap comes first, since it gives wrong results where the others raise an error.
    limits.sort(key=lambda x: (x.cause != "int32", sum(calls.bytes_at({**space.sizes, x.name: x.size}))))
    return Reach(tuple(limits), None, tuple(unknown))


def _exceeded(calls: LargeCalls, largest: Sizes, found: Break) -> Limit:
    """Raise the sizes in turn, the one that grows most last, and search along the first that breaks it."""
    sizes = dict(calls.space.sizes)
    *others, last = sorted(largest, key=lambda name: largest[name] / max(1, sizes[name]))
    for name in others:
        if isinstance(fate := calls.fate({**sizes, name: largest[name]}), Break):
            return _refined(calls, sizes, name, largest[name], fate)
        sizes[name] = largest[name]
    return _refined(calls, sizes, last, largest[last], found)


def _limit(calls: LargeCalls, name: str) -> Limit | None:
    """Find one size's limit by doubling it, which keeps whatever alignment the kernel needs."""
    space, given = calls.space, max(1, calls.space.sizes[name])
    fate = cache(lambda n: calls.fate({**space.sizes, name: n}))
    ladder = sorted({space.nearest(name, given << k) for k in range(1, _MOST_DOUBLINGS)})
    totals = {n: sum(calls.bytes_at({**space.sizes, name: n})) for n in ladder if n > given}
    for most in _TELLING_BYTES:
        if not (rungs := [n for n, total in totals.items() if total <= most]):
            continue
        n = rungs[-1]
        if fate(n) is Fate.UNKNOWN:  # It may break at a size below those that it refuses.
            n = rungs[max(1, bisect_left(rungs, True, key=lambda each: fate(each) is Fate.UNKNOWN)) - 1]
        if isinstance(found := fate(n), Break):
            return _refined(calls, space.sizes, name, n, found)
    return None


def _refined(calls: LargeCalls, sizes: Sizes, name: str, broken: int, found: Break) -> Limit:
    """Find the last size that is sound. Each break says how far too large it is, which guides the guesses."""
    space, sound = calls.space, sizes[name]
    takes_any = calls.fate({**sizes, name: space.nearest(name, sound + 1)}) is not Fate.UNKNOWN
    step = 1 if takes_any else sound & -sound
    low, gallop = sound, 0
    while broken - low > step and time.monotonic() < calls.deadline:
        guess = _guess(low, broken, found, gallop) // step * step
        options = (space.nearest(name, each) for each in (guess, (low + broken) // 2 // step * step))
        if (n := next((each for each in options if low < each < broken), None)) is None:
            break
        fate, gallop = calls.fate({**sizes, name: n}), gallop + 1
        if isinstance(fate, Break):
            broken, found = n, fate
        else:
            low, sound = n, n if fate is Fate.SOUND else sound
    beside = {key: n for key, n in sizes.items() if key != name}
    return Limit(found.cause, name, sound, found.line.file, found.line.number, found.reason, beside)


def _guess(low: int, broken: int, found: Break, attempts: int) -> int:
    """Choose the next size to probe.

    Steps away from the estimate grow with each attempt, until they are no better than bisection.
    """
    estimate = round(broken / found.load)
    if found.cause == "block":
        estimate = 1 << (estimate - 1).bit_length()
    reach = 1 << 2 * max(0, attempts - 2)
    guess = low + reach if estimate <= low else min(estimate, broken - reach)
    return guess if attempts < 3 or 2 * reach < broken - low else (low + broken) // 2
