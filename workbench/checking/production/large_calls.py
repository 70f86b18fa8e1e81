"""Calls at sizes that are never allocated, and what a function's launches would do with them."""

import time
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod
from typing import Any

import numpy as np
import torch

from workbench.backend.device import chip_of
from workbench.backend.emulation import pretending
from workbench.backend.interpreter.far_programs import Break, Broken, Probe, probing
from workbench.backend.interpreter.trace import Line, TooSlow
from workbench.backend.operators import Intercepting, is_too_large, kept_small, name_of
from workbench.backend.torch_compat import pytree, uncompiled
from workbench.calls.call import Call, Function
from workbench.calls.case import Case
from workbench.calls.fitting import sketched
from workbench.calls.roles import Count, Formula, Ids, Lengths, Offsets, Role
from workbench.calls.space import Space
from workbench.checking.running.outcome import backward, results_in, variables

Sizes = Mapping[str, int]

# Integer tensors up to this size are real, since a launcher may read its lengths on the host.
_MOST_REAL = 1 << 18


class Fate(Enum):
    """A call that is `UNKNOWN` was refused, or its launcher needs values that were never allocated."""

    SOUND = auto()
    UNKNOWN = auto()


@dataclass
class LargeCalls:
    """`intended` has the lines that wrap on the example too, which passed.

    has_guessed: whether the last call read integers that its launcher derived and that were too many to make.
    """

    function: Function
    space: Space
    deadline: float
    intended: set[Line] = field(default_factory=set)
    launches: int = 0
    has_guessed: bool = False

    def bytes_at(self, sizes: Sizes) -> list[int]:
        tensors = self.space.call.tensors()
        shapes = {name: self.space.shape_of(name, sizes) for name in tensors.keys() & self.space.roles.keys()}
        return [prod(shapes.get(name, x.shape)) * x.itemsize for name, x in tensors.items()]

    def fate(self, sizes: Sizes) -> Break | Fate:
        """Ids and lengths take their largest values, which give the largest addresses."""
        roles: dict[torch.UntypedStorage, Role] = {}

        def contents(x: torch.Tensor, offsets: np.ndarray) -> Any:
            if not x.is_meta:
                stored = x.new_empty(0).set_(x.untyped_storage()).numpy()
                return stored[np.clip(offsets + x.storage_offset(), 0, len(stored) - 1)]
            self.has_guessed |= x.untyped_storage() not in roles
            return _largest_values(roles.get(x.untyped_storage()), sizes, offsets + x.storage_offset())

        probe, self.has_guessed = Probe(contents, self.intended), False
        try:
            call = self._call(sizes)
            roles |= {
                x.untyped_storage(): self.space.roles.get(name, Role()) for name, x in call.tensors().items()
            }
            with (
                warnings.catch_warnings(action="ignore"),
                uncompiled(),
                pretending(chip_of(torch.device("cpu"))),
                probing(probe),
                Intercepting(self._in_time),
                torch.enable_grad() if variables(call) else nullcontext(),
            ):
                returned = call.bind(self.function)()
                if variables(call):
                    incoming = (torch.empty_like(x) for x in results_in(returned))
                    backward(call.changed(incoming=tuple(incoming)), variables(call), returned)
        except Broken as broken:
            return broken.found
        except (Exception, TooSlow):  # Whatever the user's code raises is its answer to these sizes.
            return Fate.UNKNOWN
        finally:
            self.launches += probe.launches
        return Fate.SOUND

    def _in_time(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if time.monotonic() > self.deadline:
            raise TooSlow
        result = kept_small(_MOST_REAL, op, args, kwargs)
        # An operator that is too large to run leaves a small tensor that it should have updated as it was.
        if op.overloadpacket.__name__.endswith("_") and torch.is_tensor(args[0]):
            target, operands = args[0], [x for x in pytree.tree_leaves(args) if torch.is_tensor(x)]
            if not target.is_meta and not target.is_floating_point():
                self.has_guessed |= is_too_large(_MOST_REAL, operands)
        # No kernel fills a new buffer here, so what it happens to hold must not be read as ids.
        return result.zero_() if "empty" in name_of(op) and not result.is_meta else result

    def _call(self, sizes: Sizes) -> Call:
        space, leaves = self.space, self.space.call.leaves()
        values = {name: role.bounds[0](sizes) for name, role in space.having(Count).items()}
        for name, x in space.call.tensors().items():
            role = space.roles.get(name)
            values[name] = _tensor(
                x, space.shape_of(name, sizes) if role and role.axes else x.shape, role, sizes
            )
        call = space.call.changed(incoming=None).setting(values)
        for name, formula in space.having(Formula).items():
            value = formula({**sizes, **call.arguments()})
            call = call.setting({name: value if torch.is_tensor(leaves[name]) else type(leaves[name])(value)})
        for precondition in space.signature.preconditions:
            if {*precondition.parameters} <= sizes.keys() and not precondition(sizes):
                raise ValueError("the signature does not allow these sizes")
        return call


def sizes_of_case(case: Case, inputs: int, space: Space) -> dict[str, int]:
    """Solve for the sizes of a case that is too large to build, from the shapes that it would have."""
    built: list[Call] = []
    sketched(lambda: built.append(case.built(inputs, torch.device("cpu" if case.build else "meta"))))
    sizes = {name: n for name, n in (case.sizes or {}).items() if name in space.sizes}
    tensors = built[0].changed(names=space.call.names).tensors() if built else {}
    axes = [
        pair
        for name in tensors
        if name in space.roles
        for pair in zip(space.roles[name].axes, tensors[name].shape, strict=False)
    ]
    for size, n in sorted(axes, key=lambda each: len(each[0].names)):
        if unknown := [name for name in size.names if name not in sizes]:
            sizes[unknown[-1]] = size.solved(unknown[-1], n, {**space.sizes, **sizes})
    return sizes


def _tensor(like: torch.Tensor, shape: Any, role: Role | None, sizes: Sizes) -> torch.Tensor:
    if isinstance(role, Ids | Lengths | Offsets):
        largest = role.bounds[0](sizes) - isinstance(role, Ids)
        if largest > torch.iinfo(like.dtype).max:
            raise ValueError("a value would not fit its dtype")
    strides = like.stride()
    order = sorted(range(like.dim()), key=lambda dim: 0 if like.is_contiguous() else -strides[dim])
    if (like.is_floating_point() and like.numel() > 1) or prod(shape) > _MOST_REAL:
        made = torch.empty_permuted(shape, order, dtype=like.dtype, device="meta")
    elif not isinstance(role, Ids | Lengths | Offsets):
        made = like.detach().cpu() if shape == like.shape else torch.zeros(shape, dtype=like.dtype)
    else:
        values = _largest_values(role, sizes, np.arange(prod(shape)))
        made = torch.from_numpy(np.broadcast_to(values, prod(shape)).copy()).to(like.dtype).view(shape)
    return made


def _largest_values(role: Role | None, sizes: Sizes, places: np.ndarray) -> Any:
    if isinstance(role, Offsets):
        total, steps = role.bounds[0](sizes), max(1, role.axes[0](sizes) - 1)
        each, spare = divmod(total, steps)
        places = np.clip(places, 0, steps)
        return places * each + np.maximum(0, places + spare - steps)
    if isinstance(role, Ids | Lengths):
        return role.bounds[0](sizes) - isinstance(role, Ids)
    return 0
