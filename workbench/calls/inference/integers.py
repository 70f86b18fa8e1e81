"""Telling offsets, ids and lengths apart, and finding what bounds each."""

import re
from itertools import combinations

import torch

from workbench.calls.inference.draft import TOTAL, Axis, Draft, Guess
from workbench.calls.inference.probing import Answer, Prober, differ
from workbench.calls.resizing import resampled
from workbench.calls.roles import Fixed, Ids, Lengths, Offsets

_OFFSETS = re.compile(r"cu_|cum|indptr|offs|start_loc|ptr|bounds|splits", re.IGNORECASE)
_LENGTHS = re.compile(r"len|count|num_|n_|size|used|context", re.IGNORECASE)
_IDS = re.compile(r"id|ind|slot|table|label|target|expert|pos|page|block|class|token|map|perm", re.IGNORECASE)
_IGNORED_CLASS = -100
_MOST_BOUNDS = 12


def find_roles(draft: Draft, prober: Prober) -> None:
    names = [name for name, x in draft.tensors.items() if x.dtype in (torch.int32, torch.int64)]
    for name in names:
        draft.guesses[name] = _offsets(name, draft) or Guess(Fixed)
    for name in names if prober.can_tell else ():
        if draft.guesses[name].kind is Fixed and draft.tensors[name].numel():
            draft.guesses[name] = _Probe(name, draft, prober).guess() or Guess(Fixed)
    _compare_lengths(names, draft)
    for name in names:
        if draft.guesses[name].kind is Fixed:
            _freeze_around(name, draft)


def _offsets(name: str, draft: Draft) -> Guess | None:
    x = draft.tensors[name]
    if x.dim() != 1 or len(x) < 2 or x[0] != 0 or x[-1] < 1 or (x.diff() < 0).any():
        return None
    ends_at_an_axis = any(int(x[-1]) in each.shape for each in draft.call.tensors().values() if each is not x)
    if _OFFSETS.search(name):
        # Offsets that give only where each sequence starts end short of their axis.
        is_offsets = (
            ends_at_an_axis
            or not any(each.is_floating_point() for each in draft.call.tensors().values())
            or "cu_" in name
        )
    else:
        is_offsets = ends_at_an_axis and not _IDS.search(name) and not _LENGTHS.search(name)
    return Guess(Offsets, ((name, TOTAL),)) if is_offsets else None


class _Probe:
    """It finds a tensor's bound by setting one element, and seeing where the reference stops following it."""

    def __init__(self, name: str, draft: Draft, prober: Prober) -> None:
        self._name, self._x, self._draft, self._prober = name, draft.tensors[name].detach(), draft, prober
        self._place = int(self._x.flatten().ge(0).int().argmax())

    def guess(self) -> Guess | None:
        x, negatives = self._x, self._x[self._x < 0].unique().tolist()
        in_order = (
            x.dim() == 1 and len(x) > 4 and (x.diff() >= 0).all() and (x.diff() == 0).any() and x[0] < x[-1]
        )
        # Ids that are sorted mark groups, and must keep their order.
        if len(negatives) > 1 or in_order or _OFFSETS.search(self._name):
            return None
        says_lengths = _LENGTHS.search(self._name) and not re.search("id|ind|slot|table", self._name)
        if not says_lengths and (guess := self._ids(negatives)):
            return guess
        return None if negatives else self._lengths(bool(says_lengths))

    def _with(self, value: int) -> Answer:
        x = self._x.contiguous().clone()
        x.view(-1)[self._place] = value
        return self._prober.ask(self._draft.call.setting({self._name: x}))

    def _is_cut(self, answer: Answer) -> bool:
        return any("slice" in kind for kind, _ in answer.leniencies - self._prober.example.leniencies)

    def _ids(self, negatives: list[int]) -> Guess | None:
        draft, largest = self._draft, int(self._x.max())
        axes = [axis for axis in draft.axes() if axis[0] != self._name and axis[1] != TOTAL]
        bounds: list[tuple[int, tuple[Axis, ...]]] = [(draft.value(axis), (axis,)) for axis in axes]
        # A slot counts through the pages of a cache, and through each page.
        bounds += [
            (draft.value((t, 0)) * draft.value((t, 1)), ((t, 0), (t, 1)))
            for t, dim in axes
            if dim == 1 and draft.tensor(t).dim() > 2
        ]
        bounds += [(n, ()) for n in draft.call.leaves().values() if type(n) is int]
        for n in sorted({n for n, _ in bounds if n > largest})[:_MOST_BOUNDS]:
            last, beyond = self._with(n - 1), self._with(n)
            if last.raised or self._is_cut(last):
                return None
            ignored = (
                _IDS.search(self._name) and differ(last, beyond) and not differ(beyond, self._with(2 * n + 1))
            )
            if beyond.raised or ignored:
                options = [axes for each, axes in bounds if each == n]
                options.sort(
                    key=lambda each: (
                        not each or not self._grows_with(each, n),
                        len(each) != 1,
                        each and each[0][1],
                    )
                )
                padding = negatives[0] if negatives else self._padding(n) if beyond.raised else None
                distinct = self._distinct(padding)
                if distinct is None:
                    return None
                return Guess(Ids, options[0], n, {"distinct": distinct, "padding": padding})
        return None

    def _grows_with(self, bound: tuple[Axis, ...], n: int) -> bool:
        """Say whether one more slice along this axis, in every tensor like its own, makes `n` a valid id."""
        (name, dim), call = bound[0], self._draft.call
        like, x = self._draft.tensor(name), self._x.contiguous().clone()
        x.view(-1)[self._place] = n
        shape = [size + (each == dim) for each, size in enumerate(like.shape)]
        grown = {
            key: resampled(each, shape, Fixed(""))
            for key, each in call.tensors().items()
            if each.shape == like.shape
        }
        return not self._prober.ask(call.setting({**grown, self._name: x})).raised

    def _padding(self, into: int) -> int | None:
        """Find the id that means padding.

        A negative id is padding if the reference takes it, and not merely by counting from the end.
        """
        for value in (-1, _IGNORED_CLASS):
            answer = self._with(value)
            indexes = any(kind == "a negative index" for kind, _ in answer.leniencies)
            wraps = indexes and value >= -into and not differ(answer, self._with(into + value))
            if not answer.raised and not wraps and not self._is_cut(answer):
                return value
        return None

    def _distinct(self, padding: int | None) -> bool | str | None:
        """Say whether the ids must not repeat.

        If repeated ids store to one place, any of their values may stay, and no result would be the right
        one.

        None says that nothing fits.
        """
        x, example = self._x, self._prober.example
        is_distinct = not Ids("", int(x.max()) + 1, True, padding).violation(x, {})
        in_rows = (
            x.dim() > 1
            and x.shape[-1] > 1
            and not Ids("", int(x.max()) + 1, "rows", padding).violation(x, {})
        )
        if example.stores or example.updates:
            if is_distinct:
                return True
            if not in_rows and example.stores and x.dim() > 1:
                return None
        return "rows" if in_rows else False

    def _lengths(self, says_lengths: bool) -> Guess | None:
        draft, largest = self._draft, int(self._x.max())
        axes = [axis for axis in draft.axes() if axis[0] != self._name and axis[1] != TOTAL]
        widths = [
            (t, 1)
            for t, dim in axes
            if dim == 1 and draft.tensor(t).dim() == 2 and not draft.tensor(t).is_floating_point()
        ]
        pages = sorted(
            (axis for axis in axes if axis[1] > 0 and draft.tensor(axis[0]).dim() > 2),
            key=lambda axis: -draft.tensor(axis[0]).dim(),
        )
        options = [(width, page) for width in widths for page in pages] + [
            (axis,) for axis in sorted(axes, key=lambda axis: draft.tensor(axis[0]).dim() - 1 == axis[1])
        ]
        bounds: dict[int, tuple[Axis, ...]] = {}
        for each in options:
            bounds.setdefault(torch.Size(map(draft.value, each)).numel(), each)
        for n in sorted(each for each in bounds if each >= max(largest, 1))[:_MOST_BOUNDS]:
            last, beyond = self._with(n), self._with(n + 1)
            if last.raised or self._is_cut(last):
                return None
            saturates = says_lengths and not differ(last, beyond) and differ(self._with(n - 1), last)
            if self._is_cut(beyond) or (says_lengths and beyond.raised) or saturates:
                empty = self._with(0)
                takes_zero = not empty.raised and all(x.float().isfinite().all() for x in empty.values)
                return Guess(Lengths, bounds[n], n, {"least": 0 if takes_zero or self._x.min() == 0 else 1})
        return None


def _compare_lengths(names: list[str], draft: Draft) -> None:
    """Where one argument's lengths are all within another's, as queries are within keys, they stay so."""
    kinds = {name: draft.guesses[name].kind for name in names} | {k: type(x) for k, x in draft.roles.items()}
    ragged = {
        name: kind
        for name, kind in kinds.items()
        if kind in (Offsets, Lengths, Fixed) and name.isidentifier()
    }
    texts = {name: f"{name}.diff()" if kind is Offsets else name for name, kind in ragged.items()}
    values = {
        name: draft.tensor(name).diff() if kind is Offsets else draft.tensor(name)
        for name, kind in ragged.items()
    }
    for a, b in combinations(ragged, 2):
        guessed = a in draft.guesses or b in draft.guesses
        if not guessed or values[a].shape != values[b].shape or ragged[a] is ragged[b] is Fixed:
            continue
        for low, high in ((a, b), (b, a)):
            if (values[low] <= values[high]).all():
                draft.preconditions.append(f"lambda {a}, {b}: {texts[low]} <= {texts[high]}")
                # A count that no axis bounds is taken for one within each sequence.
                if (
                    ragged[low] is Fixed
                    and low in draft.guesses
                    and _LENGTHS.search(low)
                    and values[low].min() >= 0
                    and high in draft.guesses
                ):
                    draft.guesses[low] = Guess(
                        Lengths,
                        draft.guesses[high].bound,
                        draft.guesses[high].number,
                        {"least": min(1, int(values[low].min()))},
                    )


def _freeze_around(name: str, draft: Draft) -> None:
    """Keep the sizes that integers of unknown meaning may depend on.

    Such integers may add up to a size, or end at one, and may need their own order.
    """
    x = draft.tensors[name]
    if not x.numel():
        return
    referred = {int(x.max()), int(x.max()) + 1, *([int(x.sum())] if x.min() >= 0 else [])}
    draft.frozen |= {axis for axis in draft.axes() if draft.value(axis) in referred and axis[0] != name}
    if x.dim() == 1 and ((x.diff() >= 0).all() or int(x.sum()) in map(draft.value, draft.axes())):
        draft.frozen.add((name, 0))
