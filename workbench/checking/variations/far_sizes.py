"""Far larger values of one size, as far as the reference can be afforded there."""

from collections.abc import Iterator, Mapping

from workbench.calls.fitting import Trial, sketched
from workbench.calls.roles import Lengths
from workbench.calls.space import Invalid
from workbench.checking.variations.variation import Origin, Variation

# These are odd, and lie just past limits: 16 bits, a large block, and what the interpreter has time for.
_FAR = {"cuda": (70001, 16411, 4099, 1031), "cpu": (8209, 1031, 263, 67)}
# The judge runs the reference several times and cannot interrupt it. This many operators take it seconds.
_MOST_OPERATORS = 8000
# Counting the operators at two values this far past the example's shows whether the reference has a loop.
_STEPS = (1, 33)


def far(name: str, origin: Origin, base: Mapping[str, int], device: str) -> Iterator[Variation]:
    """Yield the largest value first, with the other sizes as small as the base's or smaller."""
    given, nearest = origin.sizes[name], origin.space.nearest
    others = {
        key: nearest(key, min(n, 3)) if origin.depth(key) and n != origin.sizes[key] else n
        for key, n in base.items()
    }
    values = [*_FAR[device]] if given < 1 << 14 else [4 * given + 5, *_FAR[device]]
    larger = [n for n in dict.fromkeys(nearest(name, n) for n in values) if n > given]
    if not larger:
        return
    most = max(2 * given, _most_affordable(name, origin, others))
    for n in larger:
        sizes = {**others, name: n}
        sketch = _sketch(origin, sizes) if n <= most and not _has_endless_sequences(origin, sizes) else None
        if sketch and sketch.largest <= origin.most_elements:
            yield Variation(sizes, about=name)


def _has_endless_sequences(origin: Origin, sizes: Mapping[str, int]) -> bool:
    """Say whether these sizes would make sequences too long to be a fair test.

    A wide table of few pages repeats them, and so many equal terms round alike in any kernel's sum.
    """
    bounds = [role.bounds[0] for role in origin.space.having(Lengths).values()]
    given = origin.space.sizes
    return any(each({**given, **sizes}) > max(_FAR["cuda"][0], 2 * each(given)) for each in bounds)


def _most_affordable(name: str, origin: Origin, others: Mapping[str, int]) -> float:
    """Extrapolate to the value at which a loop in the reference would run too many operators."""
    low, high = (origin.space.nearest(name, origin.sizes[name] + step) for step in _STEPS)
    first, second = (_sketch(origin, {**others, name: n}) for n in (low, high))
    growth = len(second.shapes) - len(first.shapes) if first and second and not first.error else 0
    if growth <= high - low:
        return float("inf")
    return low + _MOST_OPERATORS * (high - low) / growth


def _sketch(origin: Origin, sizes: Mapping[str, int]) -> Trial | None:
    """Note the tensors that the call and its reference would make. Return None if there is no such call."""

    def run() -> None:
        # The call is made inside the sketch, so that its large tensors are on the meta device too.
        call = origin.build({**origin.named, **sizes}) if origin.build else origin.space.at(sizes).call
        call.copy("cpu").bind(origin.reference)()

    try:
        if not origin.build:
            origin.space.at(sizes, most_elements=origin.most_elements)
    except Invalid:
        return None
    return sketched(run)
