"""The torch operations that a call computes with."""

from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.backend.interpreter import running_on
from workbench.backend.torch_compat import uncompiled
from workbench.calls.call import Call, Function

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
    "bfloat16",
    "type_as",
}
_ALIASES = {
    "truediv": "div",
    "true_divide": "div",
    "divide": "div",
    "multiply": "mul",
    "gammaln": "lgamma",
    "mm": "matmul",
}


def calls_reference(function: Function, reference: Function, call: Call, device: torch.device) -> bool:
    """Say whether a candidate does its work with the very torch operations that it is compared with."""
    # The reference gets ones, because on the CPU some integers make torch trap.
    harmless = call.copy().map(lambda x: x if x.is_floating_point() else torch.ones_like(x))
    with suppress(Exception), uncompiled():
        needed = operations(reference, harmless)
        with running_on(device):
            return bool(needed) and needed <= operations(function, call)
    return False


def operations(function: Function, call: Call) -> set[str]:
    """A function, its method and its in-place form share a name. Allocations, views and copies have none."""
    with _Watch() as watch:
        call.bind(function)()
    return set(watch.names)


class _Watch(TorchFunctionMode):
    def __init__(self) -> None:
        self.names: list[str] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple) and result else result
        name = getattr(function, "__name__", "").partition(".")[0].strip("_").removeprefix("special_")
        foreign = str(function).startswith("workbench.") or getattr(function, "namespace", "aten") != "aten"
        if isinstance(first, torch.Tensor) and not (foreign or name in _MOVERS or name.startswith(_MAKERS)):
            in_place = any(first is each for each in (*args, *(kwargs or {}).values()))
            if in_place or not any(isinstance(each, torch.Tensor) and _views(first, each) for each in args):
                self.names.append(_ALIASES.get(name, name))
        return result


def _views(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
