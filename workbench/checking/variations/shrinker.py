"""Making a failing variation as simple as still fails."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import Any, TypeVar

from workbench.checking.variations.edits import LENGTHS, Edit
from workbench.checking.variations.variation import Variation

Item = TypeVar("Item")

_MOST_ATTEMPTS = 48


def shrunk(
    start: Item,
    steps: Callable[[Item], Iterable[Item]],
    fails: Callable[[Item], bool],
    order: Callable[[Item], Any],
) -> Item:
    """Take the first step that comes earlier in the order and still fails, until there is none."""
    best, passed = start, list[Item]()
    for _ in range(_MOST_ATTEMPTS):
        untried = (each for each in steps(best) if order(each) < order(best) and each not in passed)
        if (attempt := next(untried, None)) is None:
            break
        if fails(attempt):
            best = attempt
        else:
            passed.append(attempt)
    return best


def fewer_changes(variation: Variation) -> Iterator[Variation]:
    """Yield it with one change taken back, so that what remains is what the failure needs."""
    sizes, edits = variation.sizes, variation.edits
    yield replace(variation, configuration=0)
    yield from (replace(variation, edits=edits[:i] + edits[i + 1 :]) for i in range(len(edits)))
    yield replace(variation, sizes={})
    yield from (replace(variation, sizes={k: n for k, n in sizes.items() if k != name}) for name in sizes)
    for i, edit in enumerate(edits):
        if edit.name not in ("folded", "random parameters"):
            yield from (_with_edit(variation, i, edit._replace(targets=(each,))) for each in edit.targets)


def by_changes(variation: Variation) -> int:
    return (
        len(variation.sizes)
        + bool(variation.configuration)
        + sum(1 + len(x.targets) for x in variation.edits)
    )


def smaller(
    variation: Variation, given: Mapping[str, int], nearest: Callable[[str, int], int]
) -> Iterator[Variation]:
    """Yield it with fewer or shorter sequences, or with one size smaller, the boldest steps first."""
    for i, edit in enumerate(variation.edits):
        lengths = edit.parameter if edit.kind == LENGTHS else []
        options = [lengths[:at] + lengths[at + 1 :] for at in range(len(lengths)) if len(lengths) > 1]
        options += [
            [*lengths[:at], n, *lengths[at + 1 :]]
            for at, old in enumerate(lengths)
            for n in (1, old // 2 + 1)
        ]
        yield from (_with_edit(variation, i, edit._replace(parameter=each)) for each in options)
    sizes = {**given, **variation.sizes}
    for place in range(5):
        for name, size in sizes.items():
            n = nearest(name, (1, 2, size // 16 + 2, size // 4 + 1, size // 2 + 1)[place])
            yield replace(variation, sizes={**variation.sizes, name: n})


def by_size(variation: Variation, given: Mapping[str, int]) -> tuple[int, int]:
    lengths = sum(1 + n for each in variation.edits if each.kind == LENGTHS for n in each.parameter)
    return lengths, prod(1 + n for n in {**given, **variation.sizes}.values())


def _with_edit(variation: Variation, place: int, edit: Edit) -> Variation:
    return replace(variation, edits=(*variation.edits[:place], edit, *variation.edits[place + 1 :]))
