"""Finding which axes are one size, and how the others follow from it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import torch

from workbench.backend.ahead_of_time import without_launching
from workbench.backend.device import chip_of
from workbench.backend.emulation import pretending
from workbench.backend.emulation.placing import AllOnTheGpu
from workbench.backend.launches import Launch
from workbench.calls import shapes
from workbench.calls.call import Call, Function
from workbench.calls.inference import numbers
from workbench.calls.inference.draft import TOTAL, Axis, Draft
from workbench.calls.inference.probing import Prober
from workbench.calls.roles import Count, Data, Ids, Lengths, MultipleOf, Offsets
from workbench.calls.space import Invalid, Space
from workbench.errors import BadInput

Group = list[Axis]
Labels = Mapping[Axis, str]

_MOST_PARTS = 6
_MOST_FACTOR = 8
_STEPS = (2, 4, 8, 16, 32, 64, 128)
_NAMES = {1: ("length",), 2: ("rows", "columns")}


def find_sizes(
    draft: Draft,
    prober: Prober,
    candidate: Function | None,
    build: Callable[[Mapping[str, int]], Call] | None,
) -> None:
    numbers.find_longest(draft)
    finder = _Finder(draft, prober)
    if build and not draft.roles:
        finder.follow_case(build)
    finder.follow_declared()
    finder.find_groups()
    finder.grow_ones()
    if candidate and not draft.roles and not build:
        finder.part_queries_from_keys(candidate)


class _Finder:
    def __init__(self, draft: Draft, prober: Prober) -> None:
        self._draft, self._prober = draft, prober

    def follow_case(self, build: Callable[[Mapping[str, int]], Call]) -> None:
        """A Case's own function shows which axes each of its sizes makes."""
        draft, named = self._draft, self._draft.named
        for name, n in named.items():
            if not name.isidentifier() or name in draft.call.arguments():
                continue
            for other in (2 * n, n // 2, n + 1):
                with suppress(BadInput, torch.OutOfMemoryError):  # A case's own function may refuse any size.
                    changed = build({**named, name: other}).tensors()
                    for tensor, dim in self._open():
                        x = changed.get(tensor)
                        if dim == TOTAL or x is None or x.dim() <= dim or draft.value((tensor, dim)) != n:
                            continue
                        if x.shape[dim] - draft.tensor(tensor).shape[dim] == other - n != 0:
                            draft.labels[tensor, dim], draft.sizes[name] = name, n
                    break

    def follow_declared(self) -> None:
        """Give each undeclared axis the declared size of its value, if the reference agrees."""
        draft = self._draft
        sizes = [size for role in draft.roles.values() for size in role.axes] + [
            *map(shapes.size, draft.sizes)
        ]
        for axis in self._open() if draft.roles or draft.named else ():
            texts = list(
                dict.fromkeys(x.text for x in sizes if x.names and x(draft.sizes) == draft.value(axis) > 1)
            )
            if texts and (draft.roles or axis[1] == TOTAL):
                agreeing = (
                    x
                    for x in texts
                    if self._takes({axis: x}, {(n := shapes.size(x).names[0]): 2 * draft.sizes[n]})
                )
                draft.labels[axis] = texts[0] if len(texts) == 1 else next(agreeing, texts[0])

    def find_groups(self) -> None:
        draft, by_size = self._draft, defaultdict(list)
        for axis in draft.axes():
            if axis not in draft.labels and axis[0] not in draft.roles and draft.value(axis) > 1:
                by_size[draft.history(axis)].append(axis)
        stuck = []
        for (size, *others), axes in sorted(by_size.items()):
            # Axes that changed together from call to call are one size, whatever the reference tolerates.
            free, rest = self._parted(axes, size) if {*others} <= {size} else ([], axes)
            for group in free:
                self._name(group)
            if rest and not draft.frozen.intersection(rest):
                if self._changes(rest, size + 1) or (size > 2 and self._changes(rest, size - 1)):
                    self._name(rest)
                else:
                    stuck.append(rest)
        while stuck:
            self._relate(stuck.pop(), stuck)

    def grow_ones(self) -> None:
        """Find the axes of one element that may grow.

        Most axes of one element are there to be broadcast, but a first one may be a batch.
        """
        draft = self._draft
        rank = max((x.dim() for x in draft.tensors.values()), default=0)
        ones = [axis for axis in self._open() if draft.value(axis) == 1 and axis[1] == 0]
        highest = [name for name, x in draft.tensors.items() if x.dim() == rank > 1]
        ragged = [name for name, guess in draft.guesses.items() if guess.kind is Offsets]
        if ragged:  # Packed sequences lie in a batch of one, and a lone sequence may become many.
            groups = [[axis for axis in ones if draft.tensor(axis[0]).dim() < rank]]
        else:
            groups = (
                [[(name, 0) for name in highest], ones] if all((name, 0) in ones for name in highest) else []
            )
        if group := next((each for each in groups if each and self._changes(each, 3)), None):
            self._name(group)
        elif not ragged and highest and (batch := draft.labels.get((highest[0], 0))):
            # A table that needs no first axis in order to broadcast has one because it may differ by batch.
            tables = [
                axis
                for axis in ones
                if 2 < draft.tensor(axis[0]).dim() < rank and 1 not in draft.tensor(axis[0]).shape[1:]
            ]
            if tables and self._changes(tables, draft.value((highest[0], 0))):
                draft.labels |= dict.fromkeys(tables, f"#{batch}")

    def part_queries_from_keys(self, candidate: Function) -> None:
        """Three tensors of one shape may differ in length or in heads, if the launches take both values."""
        draft = self._draft
        alike = [
            name for name, x in draft.tensors.items() if x.dim() > 2 and draft.guesses[name].kind is Data
        ]
        if len(alike) < 3 or draft.tensors[alike[1]].shape != draft.tensors[alike[2]].shape:
            return
        for dim in range(1, draft.tensors[alike[0]].dim() - 1):
            first, name = (alike[0], dim), draft.labels.get((alike[0], dim), "")
            others = [(each, dim) for each in alike[1:3]]
            if not name.isidentifier() or any(draft.labels.get(axis) != name for axis in others):
                continue
            n = draft.sizes[name]
            for labels, value, parted, control in (
                (dict.fromkeys(others, "_b"), n, {"_b": n + 5}, {}),
                ({first: f"{name}*_b"}, 1, {"_b": 3}, {name: 3 * n}),
            ):
                calls = [self._call(labels, {"_b": value}, each) for each in (parted, control)]
                if calls[0] and calls[1] and self._prober.accepts(calls[0]):
                    seen = [_launched_numbers(candidate, each) for each in calls if each]
                    if all(seen) and seen[0] != seen[1]:
                        new = draft.new_name(
                            self._title(others[0]) if first not in labels else "group", value
                        )
                        draft.labels |= {axis: text.replace("_b", new) for axis, text in labels.items()}
                        if first not in labels:
                            draft.preconditions.append(f"lambda {name}, {new}: {name} <= {new}")
                        break

    def _open(self) -> Group:
        draft = self._draft
        return [
            x
            for x in draft.axes()
            if x[0] in draft.tensors and x not in draft.labels and x not in draft.frozen
        ]

    def _parted(self, axes: Group, size: int) -> tuple[list[Group], Group]:
        """Split equal axes into groups that can each grow and shrink alone, and return those with the rest.

        Axes at one place in tensors of one rank stay together if any others can part, as attention's lengths
        do. So do the first axes of a structured call, since a loop over sequences ignores spare ones.
        """
        draft, by_place = self._draft, defaultdict(list)
        if len(axes) > 1 and not numbers.that_equal(size, draft):
            for name, dim in axes:
                shape = draft.tensor(name).shape
                leads = dim == TOTAL or (draft.is_structured and all(n == 1 for n in shape[:dim]))
                by_place["first" if leads else (len(shape), dim)].append((name, dim))
        found = self._smallest(list(by_place.values()), size)
        if not found and 1 < len(by_place) < len(axes) and not draft.is_structured:
            found = self._joined(self._smallest([[each] for each in axes], size), axes)
        taken = {axis for group in found for axis in group}
        return [x for x in found if not draft.frozen.intersection(x)], [x for x in axes if x not in taken]

    def _joined(self, groups: list[Group], axes: Group) -> list[Group]:
        """Join the groups that lie at the same places in tensors of the same shapes.

        A reference treats keys and values apart, while its kernel may well take their sizes to be one.
        Groups that are joined with the remaining axes are left out.
        """

        def places(group: Group) -> frozenset[tuple[torch.Size, int]]:
            return frozenset((self._draft.tensor(name).shape, dim) for name, dim in group)

        by_places: defaultdict[object, Group] = defaultdict(list)
        for group in groups:
            by_places[places(group)] += group
        by_places.pop(places([x for x in axes if not any(x in group for group in groups)]), None)
        return list(by_places.values())

    def _smallest(self, parts: list[Group], size: int) -> list[Group]:
        groups, left = [], set(range(len(parts)))
        for length in range(1, len(parts)) if len(parts) <= _MOST_PARTS else ():
            for chosen in combinations(sorted(left), length):
                group = [axis for each in chosen for axis in parts[each]]
                if left > set(chosen) and all(self._changes(group, n) for n in (size + 1, size - 1)):
                    groups.append(group)
                    left -= set(chosen)
        return groups

    def _relate(self, group: Group, stuck: list[Group]) -> None:
        """Find the formula of an axis that cannot change by one alone. `stuck` has the smaller such axes."""
        draft, size = self._draft, self._draft.value(group[0])
        partners: list[tuple[Group, str, int]] = [(each, "_a", draft.value(each[0])) for each in stuck[::-1]]
        partners += [([], name, n) for name, n in draft.sizes.items()]
        for axes, name, n in partners:
            for text, start in _formulas(
                size,
                name,
                n,
                self._is_beside(group, axes or [k for k, x in draft.labels.items() if x == name]),
            ):
                labels = dict.fromkeys(axes, name) | dict.fromkeys(group, text)
                start = {name: n, **start}
                if all(self._takes(labels, {each: value + 1}, start) for each, value in start.items()):
                    new = {"_b": draft.new_name("group", start["_b"])} if "_b" in start else {}
                    if axes:
                        stuck.remove(axes)
                        new["_a"] = self._name(axes)
                    for old, each in new.items():
                        text = text.replace(old, each)
                    self._label(group, text)
                    return
        for step in (each for each in _STEPS if size % each == 0):
            if self._changes(group, size + step):
                draft.choices[self._name(group)] = MultipleOf(step)
                return

    def _is_beside(self, group: Group, others: Group) -> bool:
        """Say whether two sizes are outer axes of different tensors, as heads and key heads are."""
        depths = [{self._draft.tensor(name).dim() - dim for name, dim in each} for each in (group, others)]
        return (
            not {name for name, _ in group} & {name for name, _ in others}
            and min(depths[0]) > 1
            and bool(others)
            and min(depths[1]) > 1
        )

    def _name(self, group: Group) -> str:
        name = self._draft.new_name(self._title(*group), self._draft.value(group[0]))
        self._label(group, name)
        return name

    def _label(self, group: Group, text: str) -> None:
        draft = self._draft
        draft.labels |= dict.fromkeys(group, text)
        draft.numbers |= dict.fromkeys(numbers.that_equal(draft.value(group[0]), draft), Count(text))

    def _title(self, *group: Axis) -> str:
        draft = self._draft
        for name, dim in group:
            kind = draft.guesses[name].kind
            if kind in (Offsets, Lengths):
                return "tokens" if dim == TOTAL else "seqs"
        for guess in draft.guesses.values():
            if guess.kind is Lengths and len(guess.bound) == 2:
                table = draft.guesses.get(guess.bound[0][0], guess)
                titles = {
                    **dict.fromkeys(table.bound[:1], "pages"),
                    guess.bound[0]: "width",
                    guess.bound[1]: "page",
                }
                if known := [titles[axis] for axis in group if axis in titles]:
                    return known[0]
        name, dim = max(
            group, key=lambda axis: (draft.guesses[axis[0]].kind is not Ids, draft.tensor(axis[0]).dim())
        )
        words = _NAMES.get(draft.tensor(name).dim())
        return f"{name}_{words[dim] if words else dim}"

    def _changes(self, group: Group, size: int) -> bool:
        if any(name not in self._draft.tensors for name, _ in group):
            return False
        return self._takes(dict.fromkeys(group, "_a"), {"_a": size}, {"_a": self._draft.value(group[0])})

    def _takes(
        self, labels: Labels, changes: Mapping[str, int], start: Mapping[str, int] | None = None
    ) -> bool:
        call = self._call(labels, start or {}, changes)
        return call is not None and self._prober.accepts(call)

    def _call(self, labels: Labels, start: Mapping[str, int], changes: Mapping[str, int]) -> Call | None:
        draft = self._draft
        signature = draft.signature({**draft.labels, **labels})
        counts = {
            name: Count(text)
            for axis, text in labels.items()
            for name in numbers.that_equal(draft.value(axis), draft)
        }
        roles: dict[str, Any] = {**signature.arguments, **counts}
        with suppress(Invalid):
            return Space(signature, draft.call, roles, {**draft.sizes, **start}).at(changes).call
        return None


def _formulas(size: int, name: str, n: int, is_beside: bool) -> Iterator[tuple[str, dict[str, int]]]:
    """Yield the ways in which a size could follow from another, with the value of any new name."""
    if 0 < n < size and size % n == 0:
        if is_beside:
            yield f"{name}*_b", {"_b": size // n}
        if size // n <= _MOST_FACTOR:
            yield f"{size // n}*{name}", {}
    if size == n + 1:
        yield f"{name}+1", {}


def _launched_numbers(candidate: Function, call: Call) -> Counter[int]:
    """Count the integers that a call gives its launches, strides apart. No kernel is run for this."""
    seen: Counter[int] = Counter()

    def note(launch: Launch) -> None:
        given: Sequence[object] = [*launch.arguments.values(), *launch.sizes]
        strides = {n for x in given if isinstance(x, torch.Tensor) for n in x.stride()}
        seen.update(x for x in given if type(x) is int and x not in strides)

    run = call.changed(incoming=None).copy("meta").bind(candidate)
    try:
        with (
            without_launching(note, lambda _: None),
            pretending(chip_of(torch.device("cpu")), placing=AllOnTheGpu("meta")),
            torch.no_grad(),
        ):
            run()
    except Exception:  # A launcher that refuses the call does not tell the sizes apart.
        return Counter()
    return seen
