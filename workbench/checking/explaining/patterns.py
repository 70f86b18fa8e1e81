"""Which elements are wrong and how, in words."""

from collections.abc import Sequence

import numpy as np
import torch

from workbench.backend.interpreter.recording import Access
from workbench.calls.roles import Lengths, Offsets, lengths_of
from workbench.calls.space import Space
from workbench.checking.judging import exact
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.running.fences import is_poison

# Some elements of a wrong region are right by chance, or within the tolerance.
_MOSTLY = 0.75
_MOST_LISTED, _MOST_SAMPLED = 4, 4096


def pattern_of(mismatch: Mismatch, space: Space | None, writers: np.ndarray, stores: Sequence[Access]) -> str:
    """`writers` has each element's place among the `stores`, where that is known."""
    if mismatch.excess or mismatch.wrong.numel() < 2 or mismatch.got.is_complex():
        return ""
    wrong, sentences = mismatch.wrong.cpu().numpy(), []
    if not wrong.all():
        if where := (space and _sequences(wrong, space)) or _region(wrong, _axis_names(wrong.shape, space)):
            sentences.append(f"It is wrong in {where}")
        if programs := _programs(wrong, writers, stores):
            sentences.append(f"Those elements are written by {programs}")
    if how := _how(mismatch):
        sentences.append(f"Each wrong element {how}")
    return ". ".join(sentences)


def sequence_starts(shape: Sequence[int], space: Space | None) -> list[int]:
    """Give the offsets at which sequences begin, if an output of this shape holds them packed."""
    if space is None or not shape:
        return []
    every = (space.call.leaves()[name].tolist() for name in space.having(Offsets))
    return next((offsets for offsets in every if offsets[-1] == _leading(shape)), [])


def _leading(shape: Sequence[int]) -> int:
    """Packed sequences may lie in a batch of one."""
    return shape[1] if shape[0] == 1 and len(shape) > 1 else shape[0]


def _sequences(wrong: np.ndarray, space: Space) -> str:
    rows = np.asarray(wrong.reshape(_leading(wrong.shape), -1).any(1))
    if starts := sequence_starts(wrong.shape, space):
        parts = np.split(rows, starts[1:-1])
        lengths, hit = [len(each) for each in parts], [each.any() for each in parts]
        positions = np.unique(np.concatenate([each.nonzero()[0] for each in parts]))
        alike = sum(int((positions < n).sum()) for n in lengths)
        span = _span(positions, max(lengths), "token")
        if (
            span
            and rows.sum() >= _MOSTLY * alike
            and len(positions) < max(lengths)
            and alike > len(positions)
        ):
            return f"{span} of each sequence"
        tail = (
            f", at {span}"
            if span and len(positions) < max(n for n, x in zip(lengths, hit, strict=True) if x)
            else ""
        )
    else:
        roles, leaves = space.having(Offsets | Lengths), space.call.leaves()
        options = [lengths_of(role, leaves[name]).flatten().tolist() for name, role in roles.items()]
        lengths, hit, tail = next((each for each in options if len(each) == len(rows)), []), list(rows), ""
    guilty = [n for n, is_hit in zip(lengths, hit, strict=False) if is_hit]
    if not guilty or len(guilty) == len(lengths) or len(set(guilty)) > _MOST_LISTED:
        return ""
    which = "sequence" if len(guilty) == 1 else "sequences"
    return f"only the {which} of length {' and '.join(map(str, sorted(set(guilty))))}{tail}"


def _axis_names(shape: Sequence[int], space: Space | None) -> list[str]:
    if len(shape) < 3:
        return ["row", "column"] if len(shape) == 2 else ["element"]
    sizes = space.sizes if space else {}
    options = [[name for name, size in sizes.items() if size == n] for n in shape]
    return [
        f"{each[0]} position" if len(each) == 1 else f"axis {dim} position"
        for dim, each in enumerate(options)
    ]


def _region(wrong: np.ndarray, names: Sequence[str]) -> str:
    """Describe the wrong elements, if they are some rows crossed with some columns, or the like."""
    places = [np.unique(each) for each in wrong.nonzero()]
    is_whole = [
        len(x) >= _MOSTLY * n and x[-1] - x[0] == n - 1 and n > _MOST_LISTED
        for x, n in zip(places, wrong.shape, strict=True)
    ]
    places = [np.arange(n) if whole else x for x, n, whole in zip(places, wrong.shape, is_whole, strict=True)]
    if wrong.sum() < _MOSTLY * np.prod([len(each) for each in places]):
        return ""
    spans = [_span(*each) for each in zip(places, wrong.shape, names, strict=True) if len(each[0]) < each[1]]
    if not spans or not all(spans):
        return ""
    return " of ".join(spans[::-1]) + (
        " of every row" if wrong.ndim == 2 and len(places[0]) == len(wrong) else ""
    )


def _span(places: np.ndarray, length: int, name: str) -> str:
    first, last, steps = int(places[0]), int(places[-1]), np.unique(np.diff(places))
    if len(places) == 1:
        return f"{name} {first}"
    if len(steps) == 1 and steps[0] > 1 and len(places) > 2 and last + steps[0] >= length:
        step = int(steps[0])
        ending = "th" if 10 < step % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(step % 10, "th")
        return f"every {step}{ending} {name} from {first}"
    if len(places) >= _MOSTLY * (last + 1 - first):
        return f"{name}s {first} to {last}"
    return f"{name}s {', '.join(map(str, places))}" if len(places) <= _MOST_LISTED else ""


def _programs(wrong: np.ndarray, writers: np.ndarray, stores: Sequence[Access]) -> str:
    if writers.shape != wrong.shape or (writers[wrong] < 0).any():
        return ""
    guilty, every = (
        {stores[each].program for each in np.unique(x) if each >= 0} for x in (writers[wrong], writers)
    )
    theirs = np.isin(writers, [place for place, store in enumerate(stores) if store.program in guilty])
    if guilty == every or wrong.sum() < _MOSTLY * theirs.sum() or len({*map(len, every)}) > 1:
        return ""
    axes = [
        (sorted(set(own)), set(all_of))
        for own, all_of in zip(zip(*guilty, strict=True), zip(*every, strict=True), strict=True)
    ]
    if np.prod([len(own) for own, _ in axes]) != len(guilty):
        return ""
    words = []
    for own, all_of in axes:
        if len(own) == len(all_of):
            words.append("*")
        elif len(own) == own[-1] + 1 - own[0]:
            words.append(str(own[0]) if len(own) == 1 else f"{own[0]} to {own[-1]}")
        else:
            return ""
    return ("program " if len(guilty) == 1 else "programs ") + (
        words[0] if len(words) == 1 else f"({', '.join(words)})"
    )


def _how(mismatch: Mismatch) -> str:
    positions = mismatch.wrong.flatten().nonzero().flatten()[:_MOST_SAMPLED]
    picked = exact.picked((mismatch.got, mismatch.wanted), mismatch.wrong.shape, positions)
    got, wanted = (x.double() for x in picked)
    for holds, words in (
        (is_poison(picked[0]), "was never written"),
        (got.isnan(), "is NaN"),
        (got.isinf(), "is infinite"),
        (got == 0, "is zero"),
    ):
        if holds.all():
            return words
    if len(positions) < 3:
        return ""
    close = 8 * torch.finfo(picked[0].dtype).eps if picked[0].is_floating_point() else 0
    factors = got / wanted
    if ((factors - (factor := factors.median())).abs() <= (close + 1e-5) * factor.abs()).all() and abs(
        factor - 1
    ) > 4 * close:
        return f"is {float(factor):.4g} times the right value"
    return _displaced(mismatch, positions, got, close)


def _displaced(mismatch: Mismatch, positions: torch.Tensor, got: torch.Tensor, close: float) -> str:
    """Find the one shift, if any, at which the right values match those that are wrong."""
    wanted = mismatch.wanted.double().flatten()
    sources = (wanted - got[0]).abs().nan_to_num(torch.inf).topk(min(8, len(wanted)), largest=False).indices
    for shift in (sources - positions[0]).tolist():
        others = wanted[(positions + shift).clamp(0, len(wanted) - 1)]
        if shift and ((got - others).abs() <= (close + 1e-5) * others.abs()).double().mean() > _MOSTLY:
            shape = mismatch.wrong.shape
            own, other = (
                [*map(int, np.unravel_index(int(positions[0]) + each, shape))] for each in (0, shift)
            )
            return f"holds the value that belongs at another index, as {own} holds that of {other}"
    return ""
