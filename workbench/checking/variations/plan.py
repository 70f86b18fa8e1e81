"""From one example, the calls that break kernels, with the likeliest first."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from math import log2

from workbench.backend.launches import Launch
from workbench.calls.call import Call
from workbench.calls.sizes import Sizes
from workbench.checking.variations import edits as changes
from workbench.checking.variations.edits import Change
from workbench.checking.variations.legality import Legality
from workbench.errors import BadInput

KINDS = SIZES, LAYOUTS, VALUES, INTEGERS, STATE = "sizes", "layouts", "values", "integers", "state"
BUDGET = 60
# No variation makes a tensor larger than this, or than twice the largest that the example makes.
_MOST_ELEMENTS = 1 << 22
# These are odd, and lie just past limits: 16 bits, a large block, and what the interpreter has time for.
_FAR = {"cuda": (70001, 16411, 4099, 1031), "cpu": (8209, 1031, 263, 67)}


@dataclass(frozen=True)
class Limits:
    """How many variations are judged at most, the sizes that stay, and the kinds that are left out."""

    budget: int = BUDGET
    pin: tuple[str | int, ...] = ()
    skip: tuple[str, ...] = ()


def limits(
    budget: int = BUDGET,
    pin: Iterable[str | int] | str | int = (),
    skip: Iterable[str] | str = (),
    other_layouts: bool = True,
) -> Limits:
    pinned, skipped = ((each,) if isinstance(each, str | int) else tuple(each) for each in (pin, skip))
    if type(budget) is not int or budget < 0:
        raise BadInput(f"budget is a number of variations from 0, not {budget!r}")
    if unknown := [each for each in skipped if each not in KINDS]:
        raise BadInput(
            f"there is no kind of variation {unknown[0]!r} to skip; choose from {', '.join(KINDS)}"
        )
    return Limits(budget, pinned, (*map(str, skipped), *(() if other_layouts else (SIZES, LAYOUTS))))


@dataclass(frozen=True)
class Variation:
    """The example at other `sizes`, perhaps with a `change`, under one configuration of its autotuners.

    about: the size that it tries, where the others are only small.
    """

    kind: str
    sizes: Mapping[str, int] = field(default_factory=dict)
    change: Change | None = None
    about: str = ""
    configuration: int | None = None


def ragged(sizes: Sizes) -> dict[str, list[int]]:
    """Give each size small values to try in turn: first one that no tile divides, and then a round one."""
    first = {
        name: {0: 150 if n >= 128 else 38, 1: 13}.get(sizes.depths[name], 3)
        for name, n in sizes.given.items()
    }
    return {
        name: [first[name], min(n, 128 if sizes.depths[name] < 2 else 2)] for name, n in sizes.given.items()
    }


def of_sizes(
    sizes: Sizes, base: Mapping[str, int], launches: Sequence[Launch], device: str
) -> Iterator[Variation]:
    """Take the sizes in turn. The kernel's own blocks and grids say where its edges are."""
    blocks = sorted(
        {n for each in launches for n in each.constants if 16 <= n <= 8192 and not n & n - 1}, reverse=True
    )
    grids = sorted({each.programs for each in launches if 1 < each.programs <= 1024})

    def tries(name: str) -> Iterator[Variation]:
        size = sizes.given[name]
        power = min(1 << (size - 1).bit_length(), 4096 if device == "cuda" or not sizes.depths[name] else 32)
        hinted = [
            *(block + 1 for block in blocks[:2]),
            *(2 * grid + 1 for grid in grids[:1]),
            *(2 * block for block in blocks[-1:]),
        ]
        wanted = (
            [1, power + 1, 34, *hinted[:1], power - 1, 3, *hinted[1:]]
            if sizes.depths[name] < 2
            else [1, size + 1]
        )
        for each in dict.fromkeys(wanted):
            if each != base.get(name, size):
                yield Variation(SIZES, {**base, name: each}, about=name)

    return in_turn(*map(tries, sizes.given))


def far(
    name: str, sizes: Sizes, base: Mapping[str, int], legality: Legality, example: Call, device: str
) -> Iterator[Variation]:
    """Yield far larger values of one size, the largest first, of those whose tensors fit the limit."""
    others = {key: min(n, 3) if sizes.depths[key] and n != sizes.given[key] else n for key, n in base.items()}
    try:
        small, large = (legality.largest(sizes.at({**others, name: n})) for n in (256, 512))
    except Exception:  # A case's own function may refuse any size.
        return
    most = most_elements(example)
    for size in (4 * sizes.given[name] + 5, *_FAR[device])[sizes.given[name] < 1 << 14 :]:
        # A tensor that only doubles so far may hide one that grows with the square.
        if (
            small
            and large
            and size > sizes.given[name]
            and large * (size / 512) ** (2 if log2(large / small) > 1.01 else 1) <= most
        ):
            yield Variation(SIZES, {**others, name: size}, about=name)


def most_elements(example: Call) -> int:
    return max([_MOST_ELEMENTS, *(2 * x.numel() for x in example.tensors().values())])


def of_changes(call: Call, written: Collection[str], elementwise: bool) -> dict[str, list[Change]]:
    return {
        VALUES: [*changes.values(call, elementwise)],
        LAYOUTS: [*changes.layouts(call, written)],
        INTEGERS: [*changes.integers(call)],
        STATE: [*changes.state(call)],
    }


def in_turn(*queues: Iterable[Variation]) -> Iterator[Variation]:
    return filter(None, chain.from_iterable(zip_longest(*queues)))
