"""The arguments of one call."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from workbench.backend import modules
from workbench.backend.torch_compat import pytree

Function = Callable[..., Any]

_MOST_SHOWN = 16


class _Unquoted(str):
    __repr__ = str.__str__


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Call:
    """Positional and keyword arguments, which may be nested in lists, tuples and dicts.

    A check adds the rest.
    names: those of the reference's parameters, for the positional arguments.
    module: the reference, if it is a module, whose parameters and buffers are the `state`.
    incoming: for a backward pass, the gradient of each result, or None where it has none.
    """

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    names: tuple[str, ...]
    module: torch.nn.Module | None
    state: dict[str, torch.Tensor]
    incoming: tuple[torch.Tensor | None, ...] | None

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        vars(self).update(args=args, kwargs=kwargs, names=(), module=None, state={}, incoming=None)

    def __repr__(self) -> str:
        def shown(x: torch.Tensor) -> _Unquoted:
            strides = "" if x.is_contiguous() else f", strides {x.stride()}"
            few_integers = x.numel() <= _MOST_SHOWN and not (
                x.is_floating_point() or x.is_complex() or x.is_meta
            )
            content = x.tolist() if few_integers else tuple(x.shape)
            return _Unquoted(f"<{str(x.dtype).removeprefix('torch.')} {content}{strides}>")

        brief = self.map(shown)
        words = [*map(repr, brief.args), *(f"{name}={each!r}" for name, each in brief.kwargs.items())]
        return f"Call({', '.join(words)})"

    def changed(self, **fields: Any) -> "Call":
        other = copy.copy(self)
        vars(other).update(fields)
        return other

    def bind(self, function: Function) -> Callable[[], Any]:
        """While the bound function runs, it and the reference have this state in place of their own."""
        run = partial(function, *self.args, **self.kwargs)
        return modules.with_state(run, (self.module, function), self.state) if self.state else run

    def name_of(self, position: int) -> str:
        return self.names[position] if position < len(self.names) else f"input {position}"

    def arguments(self) -> dict[str, Any]:
        return {self.name_of(position): each for position, each in enumerate(self.args)} | dict(self.kwargs)

    def leaves(self) -> dict[str, Any]:
        """Return all that is in the arguments and the state, under names such as `weights[1]`."""
        return {
            name + pytree.keystr(path): leaf
            for name, argument in (self.arguments() | self.state).items()
            for path, leaf in pytree.tree_leaves_with_path(argument)
        }

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: leaf for name, leaf in self.leaves().items() if isinstance(leaf, torch.Tensor)}

    def setting(self, values: Mapping[str, Any]) -> "Call":
        """Give these leaves other values. A tensor that is passed twice changes in both places."""
        known, (leaves, rebuild) = self.leaves(), self.flatten()
        tensors = {known[name]: x for name, x in values.items() if isinstance(known[name], torch.Tensor)}
        for place, name in enumerate(known):
            if name in values and not isinstance(known[name], torch.Tensor):
                leaves[place] = values[name]
        return rebuild(leaves).replacing(tensors)

    def flatten(self) -> tuple[list[Any], Callable[[Sequence[Any]], "Call"]]:
        """Return the leaves, and the function that makes a Call like this one of other leaves."""
        leaves, tree = pytree.tree_flatten((self.args, self.kwargs, self.state, self.incoming))

        def rebuild(others: Sequence[Any]) -> Call:
            args, kwargs, state, incoming = pytree.tree_unflatten(others, tree)
            return self.changed(args=args, kwargs=kwargs, state=state, incoming=incoming)

        return leaves, rebuild

    def map(self, change: Callable[[Any], Any], kind: type = torch.Tensor) -> "Call":
        """Change each leaf of this kind. One that occurs twice is changed once, and stays one object."""
        leaves, rebuild = self.flatten()
        distinct = {id(leaf): leaf for leaf in leaves if isinstance(leaf, kind)}
        changed = {key: change(leaf) for key, leaf in distinct.items()}
        return rebuild([changed.get(id(leaf), leaf) for leaf in leaves])

    def replacing(self, tensors: Mapping[torch.Tensor, torch.Tensor]) -> "Call":
        """Put each of these values in the place of its key, with the key's need for a gradient."""
        return self.map(lambda x: tensors[x].detach().requires_grad_(x.requires_grad) if x in tensors else x)

    def copy(self, device: torch.device | str | None = None, floats: torch.dtype | None = None) -> "Call":
        """Make the same views of new memory, so that strides, offsets and aliasing are kept.

        `device` moves the tensors, and `floats` converts the floats of 16 bits and more.
        """
        storages: dict[tuple[torch.UntypedStorage, torch.dtype], torch.Tensor] = {}

        def copied(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return _copied_object(leaf)
            x = leaf.detach().resolve_neg().resolve_conj()
            dtype = floats if floats and x.is_floating_point() and x.itemsize > 1 else x.dtype
            if x.layout != torch.strided or x.is_nested:
                return x.to(device, dtype, copy=True).requires_grad_(leaf.requires_grad)
            # Views of several dtypes can share memory only while none of them is converted.
            old, new = (torch.uint8, torch.uint8) if dtype == x.dtype else (x.dtype, dtype)
            if (key := (x.untyped_storage(), old)) not in storages:
                whole = x.new_empty(0, dtype=old).set_(key[0])
                storages[key] = torch.empty_like(whole, dtype=new, device=device).copy_(whole)
            view = storages[key].new_empty(0, dtype=dtype)
            view.set_(storages[key].untyped_storage(), x.storage_offset(), x.shape, x.stride())
            return view.requires_grad_(leaf.requires_grad)

        return self.map(copied, object)

    def widened(self) -> "Call":
        return self.copy(floats=torch.float64)


def as_call(arguments: Any) -> Call:
    """A tuple or a list is positional, a dict holds keywords, and anything else is the one argument."""
    if isinstance(arguments, Call):
        return arguments
    if isinstance(arguments, Mapping):
        return Call(**arguments)
    return Call(*arguments) if isinstance(arguments, tuple | list | Iterator) else Call(arguments)


def _copied_object(value: Any) -> Any:
    """An object may hold state that a call changes. Functions and handles, such as streams, are shared."""
    with suppress(TypeError, RuntimeError):
        if isinstance(value, torch.nn.Module) or not callable(value):
            return copy.deepcopy(value)
    return value
