"""The layouts, values, ids and numbers on which kernels break, as edits of a Call."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.calls.call import Call
from workbench.calls.resizing import drawn_ids, laid_like, resampled
from workbench.calls.roles import Data, Ids, OneOf
from workbench.calls.space import Invalid, Space

KINDS = SIZES, LENGTHS, LAYOUTS, VALUES, INTEGERS, NUMBERS, STATE = (
    "sizes", "lengths", "layouts", "values", "integers", "numbers", "state",
)  # fmt: skip
INCOMING = "the incoming gradient"


class Edit(NamedTuple):
    """Plain data: the name of a recipe, the arguments that it changes, and perhaps a parameter."""

    name: str
    targets: tuple[str, ...]
    parameter: Any = None

    @property
    def kind(self) -> str:
        return RECIPES[self.name].kind


@dataclass(frozen=True)
class Target:
    """One argument that an edit changes. Its `position` among them gives each a stride of its own."""

    name: str
    x: Tensor
    parameter: Any
    space: Space
    position: int = 0

    @property
    def role(self) -> Any:
        return self.space.roles.get(self.name)

    @property
    def bound(self) -> int:
        return int(self.role.bounds[0](self.space.sizes))

    @property
    def spread(self) -> float:
        return (float(self.x.float().std()) if self.x.numel() > 1 else 0) or 1.0

    def drawn(self, below: int, seed: int = 0) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        return torch.randint(below, self.x.shape, generator=generator).to(self.x.device)


class Recipe(NamedTuple):
    """`change` gives a target's new values, for a layout its new tensor, or None if it does not apply."""

    kind: str
    text: str
    change: Callable[[Target], Any] = lambda _: None


def _around(x: Tensor, shape: Iterable[int]) -> Tensor:
    """Make the buffer in which a strided view is to lie, full of NaNs.

    For integers it holds zeros, so that a kernel which takes one for an index does not crash.
    """
    return x.new_full(tuple(shape), torch.nan if x.is_floating_point() else 0)


def _swapped(x: Tensor, first: int, second: int) -> Tensor | None:
    if x.dim() < -first or min(x.shape[first], x.shape[second]) < 2:
        return None
    return x.transpose(first, second).contiguous().transpose(first, second)


def _spaced(x: Tensor, dim: int, step: int) -> Tensor:
    """Take slices, this far apart, of a longer buffer."""
    shape = [step * n if each == dim % x.dim() else n for each, n in enumerate(x.shape)]
    return _around(x, shape)[(slice(None),) * (dim % x.dim()) + (slice(None, None, step),)].copy_(x)


def _padded(x: Tensor, gap: int) -> Tensor | None:
    return (
        _around(x, (*x.shape[:-1], x.shape[-1] + gap))[..., : x.shape[-1]].copy_(x) if x.dim() > 1 else None
    )


def _filled(x: Tensor, dim: int, count: int, value: float) -> Tensor:
    filled = x.clone()
    filled.narrow(dim, 0, count).fill_(value)
    return filled


def _with_nan(t: Target) -> Tensor:
    values = t.x.contiguous().clone()
    values.view(-1)[values.numel() * 2 // 5] = (
        torch.nan if t.parameter is None else t.parameter * (1 + 8 * t.spread + float(t.x.abs().max()))
    )
    return values


def _sharper(t: Target) -> Tensor:
    logs = (50 * (t.x.float() if t.role.log else t.x.float().log())).log_softmax(-1)
    return logs if t.role.log else logs.exp()


def _far_below_zero(t: Target) -> Tensor:
    """Draw values below the usual paddings, and for a wider dtype beyond float16's range too."""
    sizes = 2e4 + 4e3 * (t.x.float().abs() / t.spread).clamp(max=8)
    return -sizes if t.x.dtype == torch.float16 else -4 * sizes


def _hard(t: Target) -> Tensor:
    """Draw sizes that reach past where exp overflows, and stop short of where a cube would."""
    reach = 10 if t.x.dtype == torch.float16 else 40
    exponents = torch.where(t.drawn(2, seed=1) > 0, t.drawn(16 * reach) / 8 - reach, t.drawn(64) / 8)
    return (t.drawn(11, seed=2) - 5).sign() * 2.0**exponents


def _random_state(t: Target) -> Tensor | None:
    """Disturb a module's parameters.

    Their initial ones and zeros would hide a kernel that ignores them. One that is positive, as a variance
    is, stays so.
    """
    if not t.x.is_floating_point():
        return None
    noise = t.drawn(1 << 20, seed=t.x.numel() + int((t.x > 0).sum())) / (1 << 20)
    return t.x * (0.5 + noise) if (t.x > 0).all() else t.x + (2 * noise - 1) * t.spread


def _at_both_ends(t: Target) -> Tensor:
    if isinstance(t.role, Ids) and t.role.distinct:
        ids = drawn_ids(t.x.shape, t.bound, t.role.distinct, 1).to(t.x.device)
        # Turning the range puts its last id first, where the shortest sequence uses it too.
        return _as_padded(t, (ids - ids.flatten()[0] - 1) % t.bound)
    if isinstance(t.role, Ids):
        return _as_padded(t, t.drawn(2) * (t.bound - 1))
    info = torch.iinfo(t.x.dtype)
    return torch.where(t.drawn(2) > 0, t.x, torch.where(t.drawn(2, seed=1) > 0, info.max, info.min))


def _without_zero(t: Target) -> Tensor:
    """Another id takes the place of 0: one that is free, or else the last, if ids may repeat."""
    spare = set(range(1, min(t.bound, t.x.numel() + 2))) - set(t.x.flatten().tolist())
    other = min(spare, default=0 if t.role.distinct else t.bound - 1)
    return _as_padded(t, torch.where(t.x == 0, other, t.x))


def _as_padded(t: Target, ids: Tensor) -> Tensor:
    return torch.where(t.role.live(t.x), ids.to(t.x), t.x)


def _repeats(t: Target) -> Tensor | None:
    live = t.x[t.role.live(t.x)]
    return _as_padded(t, live[t.drawn(1 + len(live) // 8)]) if len(live) else None


def _shared(t: Target) -> Tensor:
    """Every row gets the ids of the first, or in one dimension every element gets one id."""
    ids = drawn_ids(t.x.shape, t.bound, t.role.distinct or t.bound >= t.x.numel(), 2)
    return _as_padded(t, ids[:1].expand(t.x.shape))


def _with_id(t: Target) -> Tensor:
    """In a block table, padding can stand only past the lengths."""
    places = t.space.past_the_lengths(t.name, t.space.call) if t.parameter == t.role.padding else None
    if places is None:
        places = torch.arange(t.x.numel(), device=t.x.device).view(t.x.shape) % 3 == 1
    return t.x.masked_fill(places, t.parameter)


def _in_range(t: Target) -> Tensor:
    low, high = t.role.ends(t.space.sizes)
    fractions = t.drawn(2).double() if t.parameter == "ends" else t.drawn(1024).double() / 1023
    return (low + (high - low) * fractions).to(t.x.dtype).clamp(low, high)


def _other_extent(t: Target) -> Tensor:
    """An axis that may be 1 gets its full size if it is 1, and otherwise becomes 1."""
    pairs = zip(t.role.axes, t.x.shape, strict=True)
    shape = [(size(t.space.sizes) if n == 1 else 1) if size.may_be_one else n for size, n in pairs]
    return resampled(t.x, shape, t.role)


RECIPES = {
    "axis of 1": Recipe(SIZES, "the other size of the axis that may be 1 in {targets}", _other_extent),
    "lengths": Recipe(LENGTHS, "lengths of {parameter} in {targets}"),
    "folded": Recipe(
        LAYOUTS,
        "the shape {parameter}",
        lambda t: resampled(t.x, [torch.Size(t.parameter).numel()], t.role).view(t.parameter),
    ),
    "transposed": Recipe(LAYOUTS, "{targets} transposed", lambda t: _swapped(t.x, -2, -1)),
    "interleaved": Recipe(
        LAYOUTS,
        "{targets} interleaved",
        lambda t: _spaced(t.x, 0, 2 + t.position % 2) if t.x.dim() > 2 else None,
    ),
    "stepped": Recipe(LAYOUTS, "{targets} stepped", lambda t: _spaced(t.x, -1, 2 + t.position % 3)),
    "padded": Recipe(LAYOUTS, "{targets} padded", lambda t: _padded(t.x, 7 + 2 * t.position)),
    "permuted": Recipe(LAYOUTS, "{targets} permuted", lambda t: _swapped(t.x, -3, -2)),
    "broadcast": Recipe(LAYOUTS, "{targets} broadcast", lambda t: t.x[:1].clone().expand(t.x.shape)),
    "offset": Recipe(
        LAYOUTS, "{targets} offset", lambda t: _around(t.x, [t.x.numel() + 1])[1:].view(t.x.shape).copy_(t.x)
    ),
    "sharper": Recipe(VALUES, "sharper distributions", _sharper),
    "filled": Recipe(
        VALUES, "values in place of the zeros of {targets}", lambda t: (1 + t.drawn(1000)) / 500
    ),
    "times 100": Recipe(VALUES, "{targets} times 100", lambda t: t.x * 100),
    "times 8": Recipe(VALUES, "{targets} times 8", lambda t: t.x * 8),
    "times 0.001": Recipe(VALUES, "{targets} times 0.001", lambda t: t.x * 1e-3),
    "times 1e-8": Recipe(
        VALUES, "{targets} times 1e-8", lambda t: None if t.x.dtype == torch.float16 else t.x * 1e-8
    ),
    "negative": Recipe(VALUES, "{targets} all negative", lambda t: -t.x.abs() - t.spread / 4),
    "far below zero": Recipe(VALUES, "{targets} far below zero", _far_below_zero),
    "both signs": Recipe(
        VALUES,
        "{targets} of both signs",
        lambda t: t.x - t.x.float().mean() if (t.x >= 0).all() and t.x.max() > t.x.min() else None,
    ),
    "moved": Recipe(VALUES, "{targets} moved from zero", lambda t: t.x + 4 * t.spread),
    # A 16-bit float has too few digits to keep both the mean and the spread.
    "moved far": Recipe(
        VALUES, "{targets} moved far from zero", lambda t: t.x + 1000 * t.spread if t.x.itemsize > 2 else None
    ),
    "zeros": Recipe(VALUES, "{targets} zero in part", lambda t: _filled(t.x, 0, max(1, len(t.x) // 3), 0)),
    "ties": Recipe(VALUES, "{targets} full of ties", lambda t: t.x.flatten()[t.drawn(min(4, t.x.numel()))]),
    "-inf": Recipe(
        VALUES, "a run of -inf in {targets}", lambda t: _filled(t.x, -1, t.x.shape[-1] * 7 // 8, -torch.inf)
    ),
    "-inf rows": Recipe(
        VALUES,
        "-inf in the same rows of {targets}",
        lambda t: _filled(t.x, 0, max(1, len(t.x) // 3), -torch.inf),
    ),
    "nan": Recipe(VALUES, "a NaN in {targets}", _with_nan),
    "unused nan": Recipe(VALUES, "NaN in the memory that the reference does not use", lambda t: t.x),
    "hard": Recipe(VALUES, "hard values in {targets}", _hard),
    "range": Recipe(VALUES, "{targets} over its range ({parameter})", _in_range),
    "shuffled": Recipe(
        INTEGERS,
        "{targets} shuffled",
        lambda t: _as_padded(t, drawn_ids(t.x.shape, t.bound, t.role.distinct or t.bound >= t.x.numel(), 3)),
    ),
    "repeats": Recipe(INTEGERS, "repeats in {targets}", _repeats),
    "shared": Recipe(INTEGERS, "the same ids throughout {targets}", _shared),
    "ends": Recipe(INTEGERS, "both ends of the range in {targets}", _at_both_ends),
    "no zero": Recipe(INTEGERS, "no id 0 in {targets}", _without_zero),
    "id": Recipe(INTEGERS, "{parameter} in {targets}", _with_id),
    "only padding": Recipe(
        INTEGERS, "nothing but padding in {targets}", lambda t: torch.full_like(t.x, t.role.padding)
    ),
    "flag": Recipe(INTEGERS, "{targets} {parameter}"),
    "number": Recipe(NUMBERS, "{targets}={parameter}"),
    "choice": Recipe(NUMBERS, "{targets}={parameter}"),
    "random parameters": Recipe(STATE, "random parameters", _random_state),
    "no gradient": Recipe(STATE, "no gradient for {targets}"),
}


def described(edit: Edit, space: Space) -> str:
    role = space.roles.get(edit.targets[0]) if edit.targets else None
    parameter = (
        repr(role.values[edit.parameter])
        if edit.name == "choice" and isinstance(role, OneOf)
        else edit.parameter
    )
    targets = (
        " and ".join(edit.targets)
        if len(edit.targets) < 3
        else f"{', '.join(edit.targets[:-1])} and {edit.targets[-1]}"
    )
    return RECIPES[edit.name].text.format(targets=targets, parameter=parameter)


def applied(edit: Edit, space: Space) -> Call:
    """Return the space's call with this edit. It is Invalid if the edit would change nothing."""
    call, [first, *_] = space.call, edit.targets
    if edit.name in ("flag", "number"):
        return call.setting({first: edit.parameter})
    if edit.name == "choice":
        return call.setting({first: space.having(OneOf)[first].values[edit.parameter]})
    if edit.name == "no gradient":
        return call.map(lambda x: x.detach() if x is call.tensors()[first] else x)
    if edit.kind in (LAYOUTS, SIZES):
        return call.replacing(_changed(edit, space, call, least=2))
    # Values go into a copy's own tensors, which keeps their layout.
    for x, new in _changed(edit, space, call := call.copy(), least=1).items():
        if 0 in x.stride() and x.numel() > 1:
            call = call.replacing({x: laid_like(x, new)})
        else:
            x.detach().copy_(new)
    return _past_the_run(first, space, call) if edit.name == "-inf" else call


def _changed(edit: Edit, space: Space, call: Call, least: int) -> dict[Tensor, Tensor]:
    chosen = [(name, x) for name, x in call.tensors().items() if name in edit.targets]
    chosen += [(INCOMING, x) for x in call.incoming or () if x is not None and INCOMING in edit.targets]
    change = RECIPES[edit.name].change
    found = {
        x: change(Target(name, x.detach(), edit.parameter, space, position))
        for position, (name, x) in enumerate(chosen)
        if x.numel() >= least
    }
    if not (found := {x: new for x, new in found.items() if new is not None}):
        raise NotApplicable
    return found


class NotApplicable(Invalid):
    """An edit that would change nothing is left out, and is not counted as dropped."""


def _past_the_run(name: str, space: Space, call: Call) -> Call:
    """Ids into the last dimension move past a run of -inf, so that a loss stays finite."""
    width, last = call.tensors()[name].shape[-1], space.roles[name].axes[-1]
    run = width * 7 // 8
    for key, role in space.having(Ids).items():
        if role.bounds[0].text == last.text:
            ids = call.tensors()[key]
            ids.copy_(torch.where(role.live(ids), run + ids % (width - run), ids))
    return call


def free_floats(space: Space) -> list[str]:
    tensors = space.call.tensors()
    return [
        name
        for name in space.having(Data)
        if tensors[name].is_floating_point() and tensors[name].itemsize > 1 and tensors[name].numel() > 1
    ]
