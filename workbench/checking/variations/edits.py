"""The layouts, values and indices on which kernels break, as changes to a Call."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.calls.call import Call
from workbench.calls.structure import (
    distribution,
    entangled,
    index_bound,
    is_data,
    is_half_matrix,
    is_index,
    is_offsets,
)

INCOMING = "the incoming gradient"
HARD, FOR_ZEROS = "hard values in", "values in place of the zeros of"
IGNORED_CLASS = -100

Edit = Callable[[Tensor], Tensor | None]
"""An edit gives a tensor's replacement, or None where it does not apply."""


class Change(NamedTuple):
    """`apply` gives None where the change makes no difference to a call."""

    text: str
    apply: Callable[[Call], Call | None]


def layouts(call: Call, written: Collection[str]) -> Iterator[Change]:
    """A tensor that is `written` cannot be broadcast."""
    tied = entangled(call.tensors().values())
    names = [
        name
        for name, x in call.tensors().items()
        if name not in call.state and x.numel() > 1 and x.layout == torch.strided and x not in tied
    ] + [INCOMING] * (call.incoming is not None)
    edits = {
        "transposed": _transposed,
        "stepped": _stepped,
        "padded": _padded,
        "broadcast": _broadcast,
        "offset": _offset,
    }
    for chosen in _together_and_apart(names):
        for text, edit in edits.items():
            own = [name for name in chosen if edit is not _broadcast or name not in written]
            yield Change(f"{_listed(own, names)} {text}", partial(_replaced, own, edit))


def values(call: Call, elementwise: bool) -> Iterator[Change]:
    names = [name for name, x in call.tensors().items() if name not in call.state and is_data(x)]
    edits: dict[str, Edit] = {
        "times 100": lambda x: x * 100,
        "all negative": lambda x: -x.abs() - _spread(x) / 4,
        "of both signs": lambda x: (
            x - x.float().mean().to(x.dtype) if (x >= 0).all() and x.max() > x.min() else None
        ),
        "moved from zero": lambda x: x + 4 * _spread(x),
        "zero in part": lambda x: _filled(x, 0, max(1, len(x) // 3), 0),
        "full of ties": lambda x: x.flatten()[_drawn(x, min(4, x.numel()))],
        "times 0.001": lambda x: x * 1e-3,
        "times 1e-8": lambda x: None if x.dtype == torch.float16 else x * 1e-8,
    }
    free = {name: x for name, x in call.tensors().items() if name not in call.state and x.is_floating_point()}
    if tables := [name for name, x in free.items() if distribution(x)]:
        yield Change("sharper distributions", partial(_overwritten, tables, _sharper))
    for name in (name for name, x in free.items() if x.numel() > 1 and x.itemsize > 1 and not x.any()):
        yield Change(
            f"{FOR_ZEROS} {name}", partial(_overwritten, [name], lambda x: (1 + _drawn(x, 1000)) / 500)
        )
    for position, chosen in enumerate(_together_and_apart(names)):
        for text, edit in edits.items():
            yield Change(f"{_listed(chosen, names)} {text}", partial(_overwritten, chosen, edit))
        for name in names * (position == 0):
            yield Change(f"a run of -inf in {name}", partial(_masked, name))
            yield Change(f"{name} moved far from zero", partial(_overwritten, [name], _far))
            if elementwise:
                yield Change(f"{HARD} {name}", partial(_overwritten, [name], _hard))


def integers(call: Call) -> Iterator[Change]:
    arguments: list[tuple[int | str, object]] = [*enumerate(call.args), *call.kwargs.items()]
    for key, flag in arguments:
        if type(flag) is bool:
            yield Change(
                f"{f'input {key}' if isinstance(key, int) else key} {not flag}", partial(_flipped, key)
            )
    for name, x in call.tensors().items():
        if name in call.state or x.numel() < 2 or is_offsets(x):
            continue
        if is_index(x):
            yield Change(
                f"repeats in {name}",
                partial(_overwritten, [name], lambda x: x.flatten()[_drawn(x, 1 + x.numel() // 8)]),
            )
            yield Change(f"both ends of the range in {name}", partial(_at_both_ends, name))
            # A number among the arguments may be an index to ignore, such as that of padding.
            numbers = [n for n in call.flatten()[0] if type(n) is int and -1 <= n < index_bound(x, call)]
            for special in dict.fromkeys([IGNORED_CLASS, *numbers]):
                yield Change(f"{special} in {name}", partial(with_special, name, special))
        elif x.dtype in (torch.int8, torch.uint8, torch.int16):
            ends = torch.tensor(
                [torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max], dtype=x.dtype, device=x.device
            )
            edit = partial(
                lambda x, ends: torch.where(_drawn(x, 2) > 0, x, ends[_drawn(x, 2, seed=1)]), ends=ends
            )
            yield Change(f"both ends of the range in {name}", partial(_overwritten, [name], edit))


def with_special(name: str, special: int, call: Call) -> Call | None:
    return _overwritten(
        [name],
        lambda x: x.masked_fill(torch.arange(x.numel(), device=x.device).view(x.shape) % 3 == 1, special),
        call,
    )


def state(call: Call) -> Iterator[Change]:
    if call.state:
        yield Change("random parameters", _random_state)
    names = [name for name, x in call.tensors().items() if x.requires_grad]
    for name in dict.fromkeys([names[0], names[-1]]) if len(names) > 1 else ():
        yield Change(f"no gradient for {name}", partial(_frozen, name))


def _frozen(name: str, call: Call) -> Call:
    return call.map(lambda x: x.detach() if x is call.tensors()[name] else x)


def _flipped(key: int | str, call: Call) -> Call:
    if isinstance(key, str):
        return call.changed(kwargs={**call.kwargs, key: not call.kwargs[key]})
    return call.changed(
        args=tuple(not each if place == key else each for place, each in enumerate(call.args))
    )


def _random_state(call: Call) -> Call | None:
    """A module's first ones and zeros hide a kernel that ignores them. A variance stays positive."""

    def edit(x: Tensor) -> Tensor | None:
        if not x.is_floating_point():
            return None
        noise = _drawn(x, 1 << 20, seed=x.numel() + int((x > 0).sum())) / (1 << 20)
        return x * (0.5 + noise) if (x > 0).all() else x + (2 * noise - 1) * _spread(x)

    return _overwritten(call.state, edit, call)


def _together_and_apart(names: list[str]) -> list[list[str]]:
    return [names] * bool(names) + [[name] for name in names] * (len(names) > 1)


def _listed(chosen: list[str], names: list[str]) -> str:
    return "every tensor" if len(chosen) == len(names) > 1 else " and ".join(chosen)


def _replaced(names: Collection[str], edit: Edit, call: Call) -> Call | None:
    chosen = [x for name, x in call.tensors().items() if name in names]
    chosen += [x for x in call.incoming or () if x is not None and INCOMING in names]
    edited = {x: new for x in chosen if x.numel() > 1 and (new := edit(x.detach())) is not None}
    return call.replacing(edited) if edited else None


def _overwritten(names: Collection[str], edit: Edit, call: Call) -> Call | None:
    """The values go into a copy's own tensors, which keeps their layout."""
    call = call.copy()
    chosen = {x for name, x in call.tensors().items() if name in names and 0 not in x.stride()}
    edited = {x: new for x in chosen if (new := edit(x.detach())) is not None}
    for x, new in edited.items():
        x.detach().copy_(new)
    return call if edited else None


def _masked(name: str, call: Call) -> Call | None:
    """Indices into the last dimension move past the run, so that a loss stays finite."""
    x = call.tensors()[name]
    width, run = x.shape[-1], x.shape[-1] * 7 // 8
    moved = [
        key for key, each in call.tensors().items() if is_index(each) and index_bound(each, call) == width
    ]
    masked = _overwritten([name], lambda x: _filled(x, -1, run, -torch.inf), call)
    past = masked and _overwritten(moved, lambda i: torch.where(i < 0, i, run + i % (width - run)), masked)
    return past or masked


def _at_both_ends(name: str, call: Call) -> Call | None:
    return _overwritten([name], lambda x: _drawn(x, 2) * (index_bound(x, call) - 1), call)


def _far(x: Tensor) -> Tensor | None:
    """A 16-bit float has too few digits to keep both the mean and the spread."""
    return x + 1000 * _spread(x) if x.itemsize > 2 else None


def _sharper(x: Tensor) -> Tensor | None:
    if (kind := distribution(x)) is None:
        return None
    logs = (50 * (x.float() if kind == "logarithms" else x.float().log())).log_softmax(-1)
    return logs if kind == "logarithms" else logs.exp()


def _hard(x: Tensor) -> Tensor:
    """These sizes reach past where exp overflows, and stop where a cube would."""
    reach = 10 if x.dtype == torch.float16 else 40
    exponents = torch.where(_drawn(x, 2, seed=1) > 0, _drawn(x, 16 * reach) / 8 - reach, _drawn(x, 64) / 8)
    return (_drawn(x, 11, seed=2) - 5).sign() * 2.0**exponents


def _transposed(x: Tensor) -> Tensor | None:
    return x.mT.contiguous().mT if x.dim() > 1 and min(x.shape[-2:]) > 1 else None


def _stepped(x: Tensor) -> Tensor:
    return _around(x, (*x.shape[:-1], 2 * x.shape[-1]))[..., ::2].copy_(x)


def _padded(x: Tensor) -> Tensor | None:
    return _around(x, (*x.shape[:-1], x.shape[-1] + 7))[..., : x.shape[-1]].copy_(x) if x.dim() > 1 else None


def _offset(x: Tensor) -> Tensor:
    return _around(x, (x.numel() + 1,))[1:].view(x.shape).copy_(x)


def _broadcast(x: Tensor) -> Tensor | None:
    return (
        None
        if is_offsets(x) or is_half_matrix(x) or (x.dim() == 1 and not x.is_floating_point())
        else x[:1].clone().expand(x.shape)
    )


def _around(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The gaps hold NaNs, or for integers zeros, which a misread index can follow without a crash."""
    return x.new_full(shape, torch.nan if x.is_floating_point() else 0)


def _filled(x: Tensor, dim: int, count: int, value: float) -> Tensor:
    filled = x.clone()
    filled.narrow(dim, 0, count).fill_(value)
    return filled


def _spread(x: Tensor) -> float:
    return (float(x.float().std()) if x.numel() > 1 else 0) or 1.0


def _drawn(like: Tensor, below: int, seed: int = 0) -> Tensor:
    return torch.randint(below, like.shape, generator=torch.Generator().manual_seed(seed)).to(like.device)
