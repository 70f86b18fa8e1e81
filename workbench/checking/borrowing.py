"""The torch operations that a call computes with."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_MAKERS = ("empty", "zeros", "ones", "full", "new_")
_MOVERS = {
    "get",
    "copy",
    "clone",
    "contiguous",
    "to",
    "set",
    "cpu",
    "reshape",
    "flatten",
    "detach",
    "float",
    "double",
    "half",
}
_ALIASES = {
    "truediv": "div",
    "true_divide": "div",
    "divide": "div",
    "multiply": "mul",
    "gammaln": "lgamma",
    "mm": "matmul",
}


def operations(function: Callable[..., Any], inputs: Sequence[Any]) -> set[str]:
    """By name, for a function, a method or an in-place form. Allocating, viewing and copying do not count."""
    with _Watch() as watch:
        function(*inputs)
    return watch.names


class _Watch(TorchFunctionMode):
    def __init__(self) -> None:
        self.names: set[str] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple) and result else result
        name = getattr(function, "__name__", "").partition(".")[0].strip("_").removeprefix("special_")
        foreign = str(function).startswith("workbench.") or getattr(function, "namespace", "aten") != "aten"
        if isinstance(first, torch.Tensor) and not (foreign or name in _MOVERS or name.startswith(_MAKERS)):
            in_place = any(first is each for each in (*args, *(kwargs or {}).values()))
            if in_place or not any(isinstance(each, torch.Tensor) and _views(first, each) for each in args):
                self.names.add(_ALIASES.get(name, name))
        return result


def _views(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
