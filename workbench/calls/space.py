"""A Signature together with one call that fits it, from which the valid calls of other sizes are made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import torch

from workbench.calls import binding, resizing
from workbench.calls.call import Call
from workbench.calls.roles import Between, Count, Formula, Ids, Lengths, MultipleOf, Offsets, Role, lengths_of
from workbench.calls.shapes import Size
from workbench.calls.signature import CONTIGUOUS, DENSE, Signature
from workbench.errors import BadInput

Sizes = Mapping[str, int]
ByName = Mapping[str, Sequence[int]]

# Each length that is repaired costs a few calls of the preconditions.
_MOST_REPAIRED = 64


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
        if unknown := [each for each in (*signature.sizes, *signature.largest) if each not in space.sizes]:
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

    def at(
        self, changes: Sizes, lengths: ByName | None = None, most_elements: float = float("inf")
    ) -> "Space":
        """Make the call at other sizes.

        `lengths` gives some arguments their lengths, which the sizes follow.
        """
        lengths = {
            name: [max(n, self.having(Offsets | Lengths)[name].least) for n in x]
            for name, x in (lengths or {}).items()
        }
        sizes = self._settled({**self.sizes, **changes}, lengths)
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
        call = other._repaired([name for name in self.having(Offsets | Lengths) if name not in lengths])
        for name, role in self.having(Ids).items():
            if (unused := other.past_the_lengths(name, call)) is not None and not role.live(
                leaves[name]
            ).all():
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

    def _known(self, call: Call) -> dict[str, Any]:
        return {**self.sizes, **call.arguments()}

    def _holds(self, precondition: Formula, call: Call) -> bool:
        return bool(torch.as_tensor(self._evaluated(precondition, call)).all())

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

    def _settled(self, sizes: dict[str, int], lengths: ByName) -> dict[str, int]:
        """Let the free sizes follow the lengths, and grow those that have too little room."""

        def reach(size: Size, wanted: int, names: Sequence[str]) -> None:
            if name := next((each for each in names if each in size.names and each in self.free), None):
                sizes[name] = self.nearest(name, max(1, size.solved(name, wanted, sizes)))

        totals = {name for role in self.having(Offsets).values() for name in role.bounds[0].names}
        widths = [
            name for role in self.having(Ids).values() for size in role.axes[-1:] for name in size.names
        ]
        for name, wanted in lengths.items():
            role, bound = self.roles[name], self.roles[name].bounds[0]
            if len(role.axes) == 1:
                reach(role.axes[0], len(wanted) + isinstance(role, Offsets), role.axes[0].names)
            if isinstance(role, Offsets):
                reach(bound, sum(wanted), bound.names)
            else:
                reach(bound, max(wanted), [each for each in (*widths, *bound.names) if each not in totals])
        offsets = self.having(Offsets)
        for name, role in offsets.items():
            needed = role.least * (role.axes[0](sizes) - 1)
            # Offsets that others are compared with, as keys are with queries, keep their share of the tokens.
            for other in offsets.keys() & lengths.keys() if name not in lengths else ():
                share = role.bounds[0](self.sizes) / max(1, offsets[other].bounds[0](self.sizes))
                if not {*role.bounds[0].names} & {*offsets[other].bounds[0].names}:
                    reach(role.bounds[0], round(share * sum(lengths[other])), role.bounds[0].names)
            if role.bounds[0](sizes) < needed:
                reach(role.bounds[0], needed, role.bounds[0].names)
        for name, role in self.having(Lengths).items():
            needed = max([role.least, *(max(lengths[x]) for x in offsets.keys() & lengths.keys())])
            if name not in lengths and role.bounds[0](sizes) < needed:
                reach(
                    role.bounds[0],
                    needed,
                    [each for each in (*widths, *role.bounds[0].names) if each not in totals],
                )
        for name, role in self.having(Ids).items():
            shape = self.shape_of(name, sizes)
            needed = shape[-1] if role.distinct == "rows" else prod(shape) if role.distinct else 1
            if role.bounds[0](sizes) < needed:
                reach(role.bounds[0], needed + 1, role.bounds[0].names)
        return sizes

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

    def _repaired(self, names: Sequence[str]) -> Call:
        """Move these arguments' lengths until the preconditions hold, as near as may be to where they are."""

        def holds(values: Mapping[str, torch.Tensor]) -> bool:
            call = self._derived(self.call.setting(values))
            return all(self._holds(each, call) for each in self.signature.preconditions)

        if not self.signature.preconditions or holds({}):
            return self.call
        leaves = self.call.leaves()
        options = product(*(self._anchors(name) for name in names))
        found = next(filter(holds, (dict(zip(names, each, strict=True)) for each in options)), {})
        for name in self.having(Lengths).keys() & found.keys():
            values = found[name].view(-1)
            for place, wanted in enumerate(leaves[name].flatten().tolist()[:_MOST_REPAIRED]):
                valid, attempt = int(values[place]), wanted
                while attempt != valid:
                    values[place] = attempt
                    if holds(found):
                        valid = attempt
                    attempt = valid + int((attempt - valid) / 2)
                values[place] = valid
        return self.call.setting(found)

    def _anchors(self, name: str) -> Iterator[torch.Tensor]:
        """Yield values that often meet a precondition: the ends of the range, and others' own lengths."""
        role, leaves = self.having(Offsets | Lengths)[name], self.call.leaves()
        x, bound = leaves[name], role.bounds[0](self.sizes)
        own = lengths_of(role, x)
        others = [
            lengths_of(each, leaves[key]).to(own)
            for key, each in self.having(Offsets | Lengths).items()
            if key != name
        ]
        others = [each for each in others if each.shape == own.shape]
        yield x.contiguous().clone()
        if isinstance(role, Lengths):
            yield from (torch.full(x.shape, each).to(x) for each in (role.least, bound))
            yield from (each.clamp(role.least, bound) for each in others)
            return
        for each in others:
            spare = resizing.offsets(own.tolist(), max(0, bound - int(each.sum())), 0).to(x)
            yield (
                spare + torch.cat([each.new_zeros(1), each.cumsum(0)]).to(x)
                if each.sum() <= bound
                else resizing.offsets(each.tolist(), bound, role.least).to(x)
            )


def _has_layout(x: torch.Tensor, layout: str) -> bool:
    if layout == CONTIGUOUS:
        return x.is_contiguous()
    return layout != DENSE or x.dim() == 0 or x.shape[-1] < 2 or x.stride(-1) == 1
