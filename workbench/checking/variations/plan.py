"""From one example, the variations that break kernels, with the likeliest of each kind first."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TypeVar

import torch

from workbench.calls.roles import Between, Data, Distribution, Ids, Lengths, Offsets, OneOf
from workbench.calls.settling import settled
from workbench.calls.signature import CONTIGUOUS, FIXED
from workbench.calls.space import Space
from workbench.checking.variations.edits import INCOMING, Edit, free_floats
from workbench.checking.variations.variation import Origin, Variation

Item = TypeVar("Item")

_MOST_CHOICES = 8


@dataclass(frozen=True)
class Hints:
    """Where a kernel's own edges lie: its blocks, the sizes of its grids, and the numbers in its source."""

    blocks: Sequence[int] = ()
    grids: Sequence[int] = ()
    literals: Sequence[int] = ()


def in_turn(*queues: Iterable[Item]) -> Iterator[Item]:
    return (each for each in chain.from_iterable(zip_longest(*queues)) if each is not None)


def ragged(origin: Origin) -> dict[str, list[int]]:
    """Give each size small values to try in turn: first one that no tile divides, and then a round one."""
    space, found = origin.space, {}
    of_sequences = _of_sequences(space)
    # Unequal factors show a kernel that mistakes one for the other, as with key heads and their groups.
    leading = {name for factors in _products(space) for name in factors[:-1]}
    for name, n in origin.sizes.items():
        depth, outer = origin.depth(name), [2 if name in leading else 3, min(n, 2)]
        if name in of_sequences:
            values = [min(n, of_sequences[name])]
        elif depth == 0:
            values = [150 if n >= 128 else 38, min(n, 128)]
        else:
            values = [13, min(n, 128)] if depth == 1 and not of_sequences else outer
        # A size that makes others grow with it, as top-k does the experts, would slow all that follows.
        if values[0] > n and settled(space, {name: values[0]}, {}) != {**space.sizes, name: values[0]}:
            values = outer
        found[name] = [space.nearest(name, each) for each in values]
    return found


def _products(space: Space) -> list[tuple[str, ...]]:
    """List the names in each axis that has several, such as `kv_heads*group`."""
    return [size.names for role in space.roles.values() for size in role.axes if len(size.names) > 1]


def tied_to_lengths(origin: Origin) -> set[str]:
    """Name the sizes that change with the lengths. It is not known which of a Case's own sizes do."""
    tied = _of_sequences(origin.space)
    return set(origin.sizes if origin.build and tied else tied)


def _of_sequences(space: Space) -> dict[str, int]:
    """Map each size that the lengths depend on to the largest value that a small call needs."""
    found: dict[str, int] = {}
    for role in space.having(Offsets | Lengths).values():
        names = role.bounds[0].names
        found |= dict.fromkeys(names, 300 if len(names) == 1 else 32)
        found |= {name: 5 for size in role.axes for name in size.names}
    return {
        name: 200 for role in space.having(Ids).values() for name in role.bounds[0].names if found
    } | found


def of_sizes(origin: Origin, base: Mapping[str, int], hints: Hints, device: str) -> Iterator[Variation]:
    """Yield variations of one size at a time, taking the sizes in turn.

    The sizes that the variations of lengths change anyway share one turn.
    """
    of_sequences = _of_sequences(origin.space)
    factors = {name for names in _products(origin.space) for name in names}

    def tries(name: str) -> Iterator[Variation]:
        size, depth = origin.sizes[name], origin.depth(name)
        power = min(1 << (size - 1).bit_length(), 4096 if device == "cuda" or not depth else 32)
        hinted = [
            *(block + 1 for block in hints.blocks[:2]),
            *(2 * grid + 1 for grid in hints.grids[:1]),
            *(2 * block for block in hints.blocks[-1:]),
            *(literal + 1 for literal in hints.literals[:3]),
        ]
        if isinstance(choices := origin.space.signature.sizes.get(name), Sequence):
            wanted = [*choices[:: max(1, len(choices) // _MOST_CHOICES)], choices[-1]]
        elif name in of_sequences:
            wanted = [1, 2 * size, size + 1]
        elif name in factors:
            wanted = [1, 7, 3, 17, size + 1]
        else:
            wanted = (
                [1, power + 1, 34, *hinted[:1], power - 1, 3, *hinted[1:]] if depth < 2 else [1, size + 1]
            )
        for each in dict.fromkeys(origin.space.nearest(name, n) for n in wanted):
            if each != base.get(name, size):
                yield Variation({**base, name: each}, about=name)

    optional = [name for name, role in origin.space.roles.items() if any(x.may_be_one for x in role.axes)]
    if optional:
        yield Variation(edits=(Edit("axis of 1", tuple(optional)),))
    pages = _page_sizes(origin.space)
    following = [name for name in origin.sizes if name in of_sequences and name not in pages]
    own = [name for name in origin.sizes if name not in following]
    yield from in_turn(*map(tries, own), in_turn(*map(tries, following)))


def _page_sizes(space: Space) -> set[str]:
    """Name the sizes that bound the lengths together with a block table's width."""
    found = set[str]()
    for table, role in space.having(Ids).items():
        if span := space.span_of_entry(table):
            found |= {*space.roles[span[0]].bounds[0].names} - {*role.axes[-1].names}
    return found


def of_lengths(space: Space, hints: Hints) -> Iterator[tuple[Edit, ...]]:
    """Yield what a scheduler sends: empty, short and long sequences, and those beside a page or a block."""
    names = list(space.having(Offsets | Lengths))
    pages = [found[1] for table in space.having(Ids) if (found := space.span_of_entry(table))]
    blocks = [n for n in hints.blocks if n <= 256]
    edges = list(
        dict.fromkeys(n for n in (*pages, *blocks, *(n for n in hints.literals if n <= 256), 16) if n > 1)
    )
    long = 2 * max([128, *(n for n in hints.blocks if n <= 1024)]) + 5
    patterns = [
        [0, 5, 0, 0, edges[0] + 3, 0],
        [3, long, 2],
        [2, 3, 1],
        [edges[0] - 1, edges[0], edges[0] + 1, 1],
        [1, 1, 1, 1],
        [0, 2, 1],
        *([n + 1, n - 1, 2 * n, n] for n in edges[1:3]),
        [2 * edges[0]] * 2,
        [edges[0] + 7],
        [1 + 5 * each % 4 for each in range(19)],
        [1],
        [2, 1031],
    ]
    for lengths in patterns if names else ():
        for targets in _together_and_apart(names):
            yield (Edit("lengths", targets, lengths),)


def of_layouts(space: Space, written: Collection[str]) -> Iterator[tuple[Edit, ...]]:
    """Yield edits of the tensors' layouts. A tensor that is `written` is never broadcast."""
    for targets in _together_and_apart(laid_out(space)):
        for name in ("transposed", "padded", "interleaved", "stepped", "permuted", "broadcast", "offset"):
            # Each declared layout rules out its own tensor, and not the edit of all the others.
            own = tuple(each for each in targets if may_have_layout(name, each, space, written))
            if own:
                yield (Edit(name, own),)


def laid_out(space: Space) -> list[str]:
    """Name the tensors whose layout may change."""
    call = space.call
    names = [
        name
        for name, x in call.tensors().items()
        if name not in call.state and x.layout == torch.strided and space.layouts.get(name) != FIXED
    ]
    return names if call.incoming is None else [*names, INCOMING]


def may_have_layout(layout: str, name: str, space: Space, written: Collection[str]) -> bool:
    declared, role = space.layouts.get(name), space.roles.get(name)
    if name == INCOMING:
        return True
    if declared == CONTIGUOUS:
        return layout == "offset"
    if layout == "broadcast":
        is_vector_of_ids = isinstance(role, Ids) and (len(role.axes) < 2 or role.distinct is True)
        return (
            name not in written
            and isinstance(role, Data | Ids | Distribution)
            and not is_vector_of_ids
            and (len(role.axes) > 1 or not declared)
        )
    return not declared or layout not in ("transposed", "stepped")


def of_values(space: Space, written: Collection[str], elementwise: bool) -> Iterator[tuple[Edit, ...]]:
    tensors, free = space.call.tensors(), free_floats(space)
    zeros, names = [x for x in free if not tensors[x].any()], [x for x in free if tensors[x].any()]
    yield from ((Edit("filled", (name,)),) for name in zeros)
    if tables := tuple(space.having(Distribution)):
        yield (Edit("sharper", tables),)
    if space.having(Offsets | Lengths | Ids) and (read := tuple(x for x in names if x not in written)):
        yield (Edit("unused nan", read),)
        # An example may use all its memory. So free the ends of pages, and the id that masked loads give.
        freeing = [
            Edit("lengths", tuple(space.having(Lengths)), [19, 5, 70]),
            Edit("no zero", tuple(space.having(Ids))),
        ]
        if freeing := [each for each in freeing if each.targets]:
            yield *freeing, Edit("unused nan", read)
    found = []
    for name, role in space.having(Between).items():
        if role.shape is not None:
            found += [Edit("range", (name,), "ends"), Edit("range", (name,), "throughout")]
    by_shape = defaultdict(list)
    for name in names:
        by_shape[tensors[name].shape].append(name)
    for position, targets in enumerate(_together_and_apart(names)):
        scaled = (
            "times 100",
            "negative",
            "both signs",
            "zeros",
            "moved",
            "ties",
            "times 0.001",
            "times 8",
            "times 1e-8",
        )
        together = [Edit(name, targets) for name in scaled]
        singly = ("hard",) * elementwise + ("far below zero", "-inf", "nan", "moved far")
        apart = [Edit(edit, (name,)) for name in names for edit in singly] if position == 0 else []
        if position == 0:
            apart += [Edit("-inf rows", tuple(each)) for each in by_shape.values() if len(each) > 1]
        found += in_turn(together, apart)
    yield from ((each,) for each in found)


def of_integers(space: Space) -> Iterator[tuple[Edit, ...]]:
    leaves = space.call.leaves()
    flags = [
        name
        for name, role in space.having(OneOf).items()
        if type(leaves[name]) is bool and (not leaves[name]) in role.values
    ]
    queues = [[Edit("flag", (name,), not leaves[name]) for name in flags]]
    for name, role in space.having(Ids).items():
        # A number among the arguments may be an id to ignore.
        numbers = [n for n in leaves.values() if type(n) is int and 0 <= n < role.bounds[0](space.sizes)]
        special = ([] if role.padding is None else [role.padding]) + ([] if role.distinct else numbers)
        queue = [Edit("id", (name,), each) for each in dict.fromkeys(special)]
        queue += [
            Edit(each, (name,))
            for each in ("repeats", "shuffled", "ends", "shared")
            if _keeps_distinct(each, role)
        ]
        if role.padding is not None and not space.span_of_entry(name):
            queue.append(Edit("only padding", (name,)))
        queues.append(queue)
    narrow = (torch.int8, torch.uint8, torch.int16)
    queues.append([Edit("ends", (name,)) for name in space.having(Data) if leaves[name].dtype in narrow])
    return ((each,) for each in in_turn(*queues))


def _keeps_distinct(edit: str, role: Ids) -> bool:
    return not role.distinct or edit in ("shuffled", "ends") or (edit, role.distinct) == ("shared", "rows")


def of_numbers(space: Space) -> Iterator[tuple[Edit, ...]]:
    """Take each number to its ends, and to values between them that are not 0 or 1."""
    leaves, queues = space.call.leaves(), []
    for name, role in space.having(Between).items():
        if role.shape is None:
            low, high = role.ends(space.sizes)
            values = [
                low,
                low + 0.37 * (high - low),
                high,
                *([low + 1, min(low + 7, high)] if type(leaves[name]) is int else []),
            ]
            typed = [type(leaves[name])(each) for each in values]
            queues.append([Edit("number", (name,), x) for x in dict.fromkeys(typed) if x != leaves[name]])
    for name, role in space.having(OneOf).items():
        others = [place for place, each in enumerate(role.values) if each != leaves[name]]
        queues.append(
            [
                Edit("choice", (name,), each)
                for each in others[:_MOST_CHOICES]
                if type(leaves[name]) is not bool
            ]
        )
    return ((each,) for each in in_turn(*queues))


def of_state(space: Space) -> Iterator[tuple[Edit, ...]]:
    if space.call.state:
        yield (Edit("random parameters", tuple(space.call.state)),)
    names = [name for name, x in space.call.tensors().items() if x.requires_grad]
    for name in dict.fromkeys([names[0], names[-1]]) if len(names) > 1 else ():
        yield (Edit("no gradient", (name,)),)


def of_any_shape(space: Space) -> Iterator[tuple[Edit, ...]]:
    """An elementwise function's example has one dimension, and is folded into more."""
    every = tuple(space.call.tensors())
    matrix = Edit("folded", every, (33, 65))
    yield (Edit("folded", every, (3, 5, 7)),)
    for targets in dict.fromkeys([every[-1:], every]):
        yield matrix, Edit("transposed", targets)
    yield from ((Edit("stepped", every),), (matrix, Edit("padded", every)), (Edit("offset", every),))
    yield matrix, Edit("broadcast", every[-1:])


def _together_and_apart(names: Sequence[str]) -> list[tuple[str, ...]]:
    return list(dict.fromkeys([tuple(names), *((name,) for name in names)])) if names else []
