"""Watching and changing the operators that torch dispatches, on autograd's threads too."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.backend.torch_compat import pytree

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

NARROW = (torch.float16, torch.bfloat16, torch.float32)


class Intercepting(TorchDispatchMode):
    """Inside this mode, `handler(op, args, kwargs)` runs each operator."""

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self._handler = handler

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping would import dynamo, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handler(op, args, kwargs or {})


def name_of(op: Any) -> str:
    """An in-place operator has the name of its pure form."""
    return str(op.overloadpacket.__name__).strip("_")


def computes(op: Any) -> bool:
    """Say whether an operator writes values, as opposed to making a view."""
    return not op.is_view and torch.Tag.inplace_view not in op.tags


def in_float64(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an operator in float64, whatever casts the reference makes and whatever tensors it holds."""

    def widened(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dtype in NARROW:
            return value.double()
        return torch.float64 if isinstance(value, torch.dtype) and value in NARROW else value

    if op._schema.is_mutable or not computes(op):
        return op(*args, **kwargs)
    args, kwargs = pytree.tree_map(widened, (args, kwargs))
    return pytree.tree_map(widened, op(*args, **kwargs))


def _elements_made(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """Most factories take a shape. For the others, such as `arange`, the meta device tells."""
    if shape := next((x for x in args if isinstance(x, list | tuple) and {*map(type, x)} == {int}), ()):
        return prod(shape)
    return 0 if any(map(torch.is_tensor, args)) else op(*args, **_on_meta(kwargs)).numel()


def _on_meta(kwargs: dict[str, Any]) -> dict[str, Any]:
    return kwargs | {name: each for name, each in (("device", "meta"), ("generator", None)) if name in kwargs}


def is_too_large(most: int, operands: Sequence[torch.Tensor]) -> bool:
    """Say whether an operand has no data, or two of them could broadcast to far over `most` elements."""
    is_outer = len(operands) > 1 and prod(sorted(x.numel() for x in operands)[-2:]) > most << 8
    return is_outer or any(x.is_meta for x in operands)


def kept_small(most: int, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an operator on the meta device if it has an operand there, or would make over `most` elements."""
    given = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    large = "device" in kwargs and _elements_made(op, args, kwargs) > most
    if large or is_too_large(most, given):
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
        kwargs = _on_meta(kwargs)
    return op(*args, **kwargs)
