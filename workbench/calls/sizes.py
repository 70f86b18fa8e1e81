"""The sizes of a Call, and the same Call at other sizes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, count, product

import torch

from workbench.calls.call import Call
from workbench.calls.structure import entangled, index_bound, is_data, is_index, is_offsets, patterned_axes

Axis = tuple[torch.Tensor, int]

# A smaller Python integer that equals a size is more likely a dimension or a count of something else.
_LEAST_NUMBER = 9
_MOST_PARTS = 6
# For the interpreter, two tiles of up to 128 and a ragged third, or eight of 1,024 for a lone size.
_LONG, _LONE = 256, 8192


@dataclass(frozen=True)
class Sizes:
    """`at` builds the Call with some of the `given` sizes changed.

    depths: how far from the last dimension each size lies.
    """

    given: Mapping[str, int]
    depths: Mapping[str, int]
    at: Callable[[Mapping[str, int]], Call]

    def without(self, pinned: Collection[str | int]) -> "Sizes":
        return replace(
            self, given={k: n for k, n in self.given.items() if k not in pinned and n not in pinned}
        )


def named(call: Call, given: Mapping[str, int], build: Callable[[Mapping[str, int]], Call]) -> Sizes:
    def at(changes: Mapping[str, int]) -> Call:
        return build({**given, **changes})

    def depth(name: str) -> int:
        size, example = given[name], call
        # Of several equal sizes, each shows its own axis once it differs from the others.
        if [*given.values()].count(size) > 1:
            other = next(n for n in count(size + 1) if n not in given.values())
            with suppress(Exception):  # A case's own function may refuse any size.
                if _depth(changed := at({name: other}), other) is not None:
                    size, example = other, changed
        return 1 if (found := _depth(example, size)) is None else found

    return Sizes(given, {name: depth(name) for name in given}, at)


def _depth(call: Call, size: int) -> int | None:
    shapes = sorted((x.shape for x in call.tensors().values()), key=len, reverse=True)
    return next((shape[::-1].index(size) for shape in shapes if size in shape), None)


def inferred(call: Call, accepts: Callable[[Call], bool]) -> Sizes:
    """Find which axes must agree, by asking the reference which can change apart from the others."""
    names = {x: name for name, x in reversed(call.tensors().items())}
    axes: defaultdict[int, list[Axis]] = defaultdict(list)
    for x in reversed(names):
        for dim, size in enumerate(x.shape):
            axes[size].append((x, dim))
    # Entangled views cannot be resized apart, and a module's parameters keep their shapes.
    tied = entangled(names)
    fixed = {(x, dim) for x in names for dim in range(x.dim()) if names[x] in call.state or x in tied}
    fixed |= {(x, dim) for x in names for dim in patterned_axes(x)}
    ends = {int(x[-1]) for x in names if is_offsets(x)}
    numbers = {each for each in call.flatten()[0] if type(each) is int and each >= _LEAST_NUMBER}

    groups: dict[str, list[Axis]] = {}
    for size in (each for each in axes if each > 1 and each not in ends):

        def changes(group: Sequence[Axis], size: int = size) -> bool:
            return accepts(_resized(call, [(group, size - 1 if size > 2 else 3)], numbers))

        found = [axes[size]] * changes(axes[size]) if size in numbers else _groups(axes[size], changes)
        for group in (each for each in found if not fixed.intersection(each)):
            x, dim = max(group, key=lambda axis: axis[0].dim())
            groups[f"dimension {dim} of {names[x]}"] = group
    # Other axes of one element are there to be broadcast, but the first may be a batch.
    rank = max((x.dim() for x in names), default=0)
    if batch := [x for x in reversed(names) if x.dim() == rank > 1]:
        for group in ([(x, 0) for x in batch], [axis for axis in axes[1] if axis[1] == 0]):
            if (
                all(len(x) == 1 for x in batch)
                and not fixed.intersection(group)
                and accepts(_resized(call, [(group, 3)], numbers))
            ):
                groups[f"dimension 0 of {names[batch[0]]}"] = group
                break
    leading = {name: max(group, key=lambda axis: axis[0].dim()) for name, group in groups.items()}
    return Sizes(
        {name: x.shape[dim] for name, (x, dim) in leading.items()},
        {name: x.dim() - 1 - dim for name, (x, dim) in leading.items()},
        lambda changed: _resized(call, [(groups[name], size) for name, size in changed.items()], numbers),
    )


def for_interpreter(sizes: Mapping[str, int], depths: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Yield ways to shrink sizes, the best first. A size keeps its remainder by 16, and so its alignment."""
    # A lone size may be that of several axes, and then the caller passes over the longer form.
    for length in (_LONE, _LONG)[len(sizes) > 1 :]:
        for batches, ragged in product((True, False), repeat=2):
            long = {name: length + (16 + n % 16) * ragged for name, n in sizes.items() if n > length + 32}
            yield long | {
                name: 2 for name, n in sizes.items() if batches and 2 < n <= 128 and depths.get(name, 0) > 1
            }


def _groups(axes: Sequence[Axis], changes: Callable[[Sequence[Axis]], bool]) -> list[list[Axis]]:
    """Axes at one place in tensors of one rank stay together, as attention's lengths do, if any can part."""
    by_place: defaultdict[tuple[int, int], list[Axis]] = defaultdict(list)
    for x, dim in axes:
        by_place[x.dim(), dim].append((x, dim))
    groups = _smallest(list(by_place.values()), changes)
    if len(groups) == 1 < len(by_place) < len(axes):
        return _smallest([[each] for each in axes], changes) or groups
    return groups


def _smallest(parts: list[list[Axis]], changes: Callable[[Sequence[Axis]], bool]) -> list[list[Axis]]:
    groups, left = [], set(range(len(parts)))
    for length in range(1, len(parts) + 1) if len(parts) <= _MOST_PARTS else [len(parts)]:
        for chosen in combinations(sorted(left), length):
            if left.issuperset(chosen) and changes(
                group := [axis for each in chosen for axis in parts[each]]
            ):
                groups.append(group)
                left -= set(chosen)
    return groups


def _resized(call: Call, changes: Sequence[tuple[Sequence[Axis], int]], numbers: Collection[int]) -> Call:
    """Cut each axis short, or lengthen it with slices drawn from itself. Indices follow their range."""
    tensors = {x: x.detach() for x in call.tensors().values()}
    new_sizes: dict[int, int] = {}
    for group, size in changes:
        old = group[0][0].shape[group[0][1]]
        drawn = torch.randint(old, (max(size - old, 0),), generator=torch.Generator().manual_seed(size))
        picks = torch.cat([torch.arange(min(old, size)), drawn])
        new_sizes[old] = min(size, new_sizes.get(old, size))
        for x, dim in group:
            if old == 1 and is_data(x):  # Copies of one slice would hide a kernel that reads only the first.
                tensors[x] = torch.cat(
                    [tensors[x].roll(shift) * (1 - shift / 16) for shift in range(min(size, 7))], dim
                )
                tensors[x] = tensors[x].index_select(dim, torch.arange(size, device=x.device) % 7)
            else:
                tensors[x] = tensors[x][(slice(None),) * dim + (picks.to(x.device),)]
    for x in tensors:
        if is_index(x) and (bound := index_bound(x, call)) in new_sizes:
            tensors[x] = _rescaled(tensors[x], bound, new_sizes[bound], distinct=len(x.unique()) == x.numel())
    laid = {x: _laid_like(x, each) for x, each in tensors.items() if each.shape != x.shape or is_index(x)}
    return call.replacing(laid).map(lambda n: new_sizes.get(n, n) if n in numbers else n, int)


def _rescaled(indices: torch.Tensor, old: int, new: int, distinct: bool) -> torch.Tensor:
    if distinct and indices.numel() <= new and indices.min() >= 0 and indices.max() < old:
        order = torch.randperm(new, generator=torch.Generator().manual_seed(new))
        return order[: indices.numel()].view(indices.shape).to(indices)
    return torch.where(indices > 0, indices.long() * new // old, indices).to(indices.dtype)


def _laid_like(x: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """The dimensions keep their order in memory, on which a kernel may rely."""
    strides, order = x.stride(), [*range(x.dim())]
    if not x.is_contiguous() and 0 not in strides:
        order.sort(key=lambda dim: -strides[dim])
    return torch.empty_permuted(values.shape, order, dtype=x.dtype, device=x.device).copy_(values)
