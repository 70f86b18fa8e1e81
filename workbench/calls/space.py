"""A Signature together with one call that fits it, from which the valid calls of other sizes are made."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import torch

from workbench.calls import binding, resizing
from workbench.calls.call import Call
from workbench.calls.repairing import repaired
from workbench.calls.roles import Between, Count, Formula, Ids, Lengths, MultipleOf, Offsets, Role
from workbench.calls.settling import ByName, settled
from workbench.calls.signature import CONTIGUOUS, DENSE, Signature
from workbench.errors import BadInput

Sizes = Mapping[str, int]

# A precondition may ask for room past the lengths, as when a kernel reads its table a whole tile at a time.
_ROOMS = (1, 4, 32)


class Invalid(Exception):
    """No valid call could be made. The message is the cause, under which a verdict counts it."""


@dataclass(frozen=True)
class Space:
    """`call` fits the `signature` at these `sizes`. The `roles` go by the names of its leaves.

    pinned: the sizes that keep their values.
    """

    signature: Signature
    call: Call
    roles: Mapping[str, Role]
    sizes: Sizes
    pinned: frozenset[str] = field(default_factory=frozenset)

    @classmethod
    def of(
        cls, signature: Signature, call: Call, hints: Sizes | None = None, partial: bool = False
    ) -> "Space":
        """Raise BadInput, with the argument and the size, unless the call fits.

        partial: whether arguments that are left out may still be inferred, and bring sizes of their own.
        """
        roles = binding.roles_of(signature, call)
        firsts = {
            name: x[0] for name, x in signature.sizes.items() if isinstance(x, Sequence) and len(x) == 1
        }
        space = cls(signature, call, roles, binding.sizes_of(roles, call, {**firsts, **(hints or {})}))
        if partial and call.tensors().keys() - call.state.keys() - roles.keys():
            space = replace(space, signature=Signature(layouts=signature.layouts))
            signature = space.signature
        ends = [size for x in signature.sizes.values() if isinstance(x, Between) for size in x.bounds]
        named = [*signature.sizes, *signature.largest, *(name for size in ends for name in size.names)]
        if unknown := [each for each in named if each not in space.sizes]:
            raise BadInput(
                f"the signature has no size {unknown[0]!r}; its sizes are {', '.join(space.sizes)}"
            )
        for formula in (*signature.preconditions, *space.having(Formula).values()):
            if unknown := [each for each in formula.parameters if each not in space._known(call)]:
                raise BadInput(
                    f"{formula} names {unknown[0]!r}, which is neither a size nor an argument of the example"
                )
        if violation := space.violation(call):
            raise binding.misfit(violation)
        return space

    def having(self, kind: Any) -> dict[str, Any]:
        return {name: role for name, role in self.roles.items() if isinstance(role, kind)}

    @cached_property
    def free(self) -> dict[str, int]:
        """The sizes that may change. One that only bounds ids or lengths is a constant of the reference."""
        shown = {name for role in self.roles.values() for size in role.axes for name in size.names}
        shown |= {name for role in self.having(Count | Offsets).values() for name in role.bounds[0].names}
        single = {name for name, x in self.signature.sizes.items() if isinstance(x, Sequence) and len(x) == 1}
        return {name: n for name, n in self.sizes.items() if name in shown - single - self.pinned}

    @cached_property
    def depths(self) -> dict[str, int]:
        """How far from the last dimension each size lies, in the float tensor of the highest rank."""
        leaves, found = self.call.leaves(), dict[str, int]()
        tensors = [name for name, role in self.roles.items() if role.axes]
        for leaf in sorted(tensors, key=lambda name: (leaves[name].is_floating_point(), leaves[name].dim())):
            for depth, size in reversed(list(enumerate(reversed(self.roles[leaf].axes)))):
                # A factor of an axis counts groups or heads, as the outer dimensions do.
                found |= dict.fromkeys(size.names, depth if len(size.names) == 1 else max(depth, 2))
        return {name: found.get(name, 1) for name in self.sizes}

    @cached_property
    def layouts(self) -> dict[str, str]:
        declared = self.signature.layouts
        return (
            dict.fromkeys(self.call.tensors(), declared)
            if isinstance(declared, str)
            else binding.by_leaf(declared, self.call)
        )

    def pinning(self, pins: Sequence[str | int]) -> "Space":
        """A value pins every size that has it, and all the factors of an axis that has it."""
        axes = [size for role in self.roles.values() for size in role.axes if size(self.sizes) in pins]
        named = {name for name, n in self.sizes.items() if n in pins} | {
            x for x in pins if isinstance(x, str)
        }
        return replace(self, pinned=self.pinned | named | {name for size in axes for name in size.names})

    def nearest(self, name: str, n: int) -> int:
        """Return the value of a size that the signature allows and that is nearest to `n`."""
        choices = self.signature.sizes.get(name)
        if isinstance(choices, MultipleOf):
            return max(1, -(-n // choices.step)) * choices.step
        if isinstance(choices, Between):
            low, high = choices.ends(self.sizes)
            return int(min(max(n, low), high))
        return min(choices, key=lambda each: abs(each - n)) if choices else n

    def shape_of(self, name: str, sizes: Sizes) -> tuple[int, ...]:
        """An axis that may be 1 stays so where it is."""
        pairs = zip(self.roles[name].axes, self.call.leaves()[name].shape, strict=True)
        return tuple(1 if size.may_be_one and old == 1 else size(sizes) for size, old in pairs)

    def span_of_entry(self, table: str) -> tuple[str, int] | None:
        """For a block table, name its lengths and give the number of tokens that one entry serves."""
        width = self.roles[table].axes[-1] if len(self.roles[table].axes) > 1 else None
        for name, role in self.having(Lengths).items():
            if (
                width
                and width.names
                and {*width.names} <= {*role.bounds[0].names}
                and role.axes == self.roles[table].axes[:-1]
            ):
                return name, max(1, role.bounds[0](self.sizes) // max(1, width(self.sizes)))
        return None

    def past_the_lengths(self, table: str, call: Call) -> torch.Tensor | None:
        """Mark the entries of a block table that no token needs."""
        if not (found := self.span_of_entry(table)):
            return None
        ids, lengths = call.leaves()[table], call.leaves()[found[0]]
        return torch.arange(ids.shape[-1], device=ids.device) * found[1] >= lengths[..., None].to(ids.device)

    def pads_a_needed_entry(self, call: Call) -> bool:
        """Say whether a block table has padding where one of its sequences has tokens."""
        for name, role in self.having(Ids).items():
            unused = self.past_the_lengths(name, call)
            if unused is not None and not (unused | role.live(call.leaves()[name])).all():
                return True
        return False

    def at(
        self, changes: Sizes, lengths: ByName | None = None, most_elements: float = float("inf")
    ) -> "Space":
        """Make the call at other sizes, or raise Invalid.

        `lengths` gives some arguments their lengths, which the sizes follow as tightly as is valid.
        """
        ragged = self.having(Offsets | Lengths)
        lengths = {name: [max(n, ragged[name].least) for n in x] for name, x in (lengths or {}).items()}
        try:
            return self._at(settled(self, changes, lengths), lengths, most_elements)
        except Invalid:
            if lengths and self.signature.preconditions and self.having(Lengths):
                for room in _ROOMS:
                    with suppress(Invalid):
                        return self._at(settled(self, changes, lengths, room), lengths, most_elements)
            raise

    def _at(self, sizes: Sizes, lengths: ByName, most_elements: float) -> "Space":
        if sizes == self.sizes and not lengths:
            return self
        shapes = {
            name: self.shape_of(name, sizes) for name, role in self.roles.items() if role.shape is not None
        }
        if any(prod(shape) > most_elements for shape in shapes.values()):
            raise Invalid("a tensor would be too large")
        if any(n < 0 for shape in shapes.values() for n in shape):
            raise Invalid("the signature does not allow it")
        values = {
            name: self._resized(name, shapes.get(name, ()), sizes, lengths.get(name)) for name in self.roles
        }
        leaves = self.call.leaves()
        other = replace(
            self, sizes=sizes, call=self.call.setting({k: x for k, x in values.items() if x is not leaves[k]})
        )
        call = repaired(other, [name for name in self.having(Offsets | Lengths) if name not in lengths])
        for name, role in self.having(Ids).items():
            unused = other.past_the_lengths(name, call)
            if unused is not None and not role.live(leaves[name]).all():
                call = call.setting({name: call.leaves()[name].masked_fill(unused, role.padding)})
        return replace(other, call=other.completed(call))

    def completed(self, call: Call) -> Call:
        """Work out the arguments that follow from others, and raise Invalid unless the call is then valid."""
        if self.violation(call := self._derived(call)):
            raise Invalid("the signature does not allow it")
        return call

    def violation(self, call: Call) -> str | None:
        leaves = call.leaves()
        for name, choices in self.signature.sizes.items():
            if self.nearest(name, self.sizes[name]) != self.sizes[name]:
                return f"{name} is {self.sizes[name]}, and its values are {choices}"
        for name, role in self.roles.items():
            if violation := role.violation(leaves[name], self.sizes):
                return f"{name} {violation}"
        for name, layout in self.layouts.items():
            if isinstance(x := leaves[name], torch.Tensor) and not _has_layout(x, layout):
                return f"{name} has the strides {x.stride()}, and is declared {layout}"
        return next(
            (f"{each} is false" for each in self.signature.preconditions if not self._holds(each, call)), None
        )

    def meets_preconditions(self, call: Call) -> bool:
        call = self._derived(call)
        return all(self._holds(each, call) for each in self.signature.preconditions)

    def _known(self, call: Call) -> dict[str, Any]:
        return {**self.sizes, **call.arguments()}

    def _holds(self, precondition: Formula, call: Call) -> bool:
        answer = self._evaluated(precondition, call)
        try:
            return bool(torch.as_tensor(answer).all())
        except (RuntimeError, TypeError, ValueError):
            raise BadInput(
                f"in the signature, {precondition} gave {answer!r}, which is neither true nor false"
            ) from None

    def _evaluated(self, formula: Formula, call: Call) -> Any:
        try:
            return formula(self._known(call))
        except Exception as error:
            raise BadInput(f"in the signature, {formula} raised {type(error).__name__}: {error}") from error

    def _derived(self, call: Call) -> Call:
        for name, formula in self.having(Formula).items():
            old, new = call.leaves()[name], self._evaluated(formula, call)
            if isinstance(old, torch.Tensor):
                new = torch.as_tensor(new).to(old)
                if new.shape == old.shape and torch.equal(new, old):  # It keeps a layout that it was given.
                    continue
            call = call.setting({name: type(old)(new) if type(old) in (int, float) else new})
        return call

    def _resized(self, name: str, shape: tuple[int, ...], sizes: Sizes, lengths: Sequence[int] | None) -> Any:
        role, x = self.roles[name], self.call.leaves()[name]
        old, new = ([size(each) for size in role.bounds] for each in (self.sizes, sizes))
        if isinstance(role, Count):
            return new[0]
        if isinstance(role, Between) and role.shape is None:
            low, high = role.ends(sizes)
            return type(x)(min(max(x, low), high))
        # A table's padding depends on the lengths, which may be new.
        is_table = isinstance(role, Ids) and self.span_of_entry(name) is not None
        is_padded = is_table and isinstance(role, Ids) and not role.live(x).all()
        if role.shape is None or (shape == x.shape and old == new and lengths is None and not is_padded):
            return x
        if isinstance(role, Offsets):
            values = resizing.offsets(
                resizing.cycled(lengths or x.diff().tolist(), shape[0] - 1), new[0], role.least
            )
        elif isinstance(role, Lengths):
            scaled = [-(-n * new[0] // max(1, old[0])) for n in x.flatten().tolist()]
            values = (
                torch.tensor(resizing.cycled(lengths or scaled, prod(shape)), dtype=torch.int64)
                .view(shape)
                .clamp(role.least, new[0])
            )
        elif isinstance(role, Ids):
            ids = resizing.resampled(x, shape, role)
            if is_table:
                ids = torch.where(role.live(ids), ids, resizing.drawn_ids(shape, old[0], False, 0).to(ids))
            values = resizing.rescaled_ids(
                ids, x, replace(role, padding=None) if is_table else role, old[0], new[0]
            )
        else:
            values = resizing.resampled(x, shape, role)
        if (
            role.bounds
            and not x.is_floating_point()
            and values.numel()
            and values.max() > torch.iinfo(x.dtype).max
        ):
            raise Invalid("a value would not fit its dtype")
        return resizing.laid_like(x, values)


def _has_layout(x: torch.Tensor, layout: str) -> bool:
    if layout == CONTIGUOUS:
        return x.is_contiguous()
    return layout != DENSE or x.dim() == 0 or x.shape[-1] < 2 or x.stride(-1) == 1
