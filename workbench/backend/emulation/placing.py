"""Putting on the CPU the tensors that code asks to have on a GPU."""

import sys
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._device import DeviceContext

from workbench.backend.emulation.precision import as_on_a_gpu
from workbench.backend.modes import LastingMode, function_modes, without_modes
from workbench.backend.torch_compat import has_storage, pytree


def names_a_gpu(device: Any) -> bool:
    if isinstance(device, str):
        return device.partition(":")[0] == "cuda"
    return type(device) is int or (isinstance(device, torch.device) and device.type == "cuda")


def is_informed(module: str | None) -> bool:
    """Say whether code in this module is told the real device.

    Autocast's decorators are not, since they must cast the tensors that are said to be on the GPU.
    """
    is_ours = (module or "").partition(".")[0] in ("torch", "triton", "workbench")
    return is_ours and module != "torch.amp.autocast_mode"


def is_default_a_gpu() -> bool:
    contexts = [each for each in function_modes() if isinstance(each, DeviceContext)]
    return bool(contexts) and getattr(contexts[-1], "stands_for_a_gpu", False)


class AllOnTheGpu(LastingMode):
    """Every tensor counts as the GPU's, as the arguments of a check do. "cuda" means the `stand_in`."""

    def __init__(self, stand_in: str = "cpu") -> None:
        self.stand_in = stand_in

    def is_on_the_gpu(self, x: Tensor) -> bool:
        return True

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {name: each for name, each in (kwargs or {}).items() if name != "pin_memory"}
        if function is Tensor.cuda:
            return args[0].to(self.stand_in)
        if function is Tensor.pin_memory:
            return args[0]
        if function is Tensor.to:
            args = [self.stand_in if names_a_gpu(each) else each for each in args]
        if names_a_gpu(kwargs.get("device")):
            kwargs["device"] = self.stand_in
        return function(*args, **kwargs)


class HostAndGpu(AllOnTheGpu):
    """A whole program has tensors on both sides, and relies on a copy when one goes across.

    So this remembers the storages that a machine with a GPU would have on its host.
    """

    def __init__(self) -> None:
        super().__init__()
        self._on_the_host: WeakSet[torch.UntypedStorage] = WeakSet()
        self._pinned: WeakSet[torch.UntypedStorage] = WeakSet()

    def is_within_reach(self, x: Tensor) -> bool:
        """Say whether a kernel could access this tensor."""
        return self.is_on_the_gpu(x) or not x.numel() or x.untyped_storage() in self._pinned

    def is_on_the_gpu(self, x: Tensor) -> bool:
        with without_modes():
            return not x.is_meta and not (has_storage(x) and x.untyped_storage() in self._on_the_host)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(as_on_a_gpu(function), types, args, kwargs)
        if not isinstance(result, Tensor | tuple) or isinstance(result, torch.Size):
            return result
        given = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        device = _destination(function, args, kwargs or {}, is_new=not given)
        if function is Tensor.pin_memory or (kwargs or {}).get("pin_memory"):
            self._pinned |= {x.untyped_storage() for x in pytree.tree_leaves(result)}
        # In `x.to(other)` and `x.type_as(other)`, the other tensor decides.
        may_move = function in (Tensor.to, Tensor.type_as)
        deciding = given[-1:] if may_move else given
        to_the_gpu = any(map(self.is_on_the_gpu, deciding)) if device is None else names_a_gpu(device)
        is_unmoved = (may_move or device is not None) and given and result is given[0]
        if is_unmoved and self.is_on_the_gpu(given[0]) != to_the_gpu:
            result = given[0].clone()
        if not to_the_gpu:
            old = {x.untyped_storage() for x in given if has_storage(x)}
            made = (x for x in pytree.tree_leaves(result) if isinstance(x, Tensor) and has_storage(x))
            self._on_the_host |= {x.untyped_storage() for x in made} - old
        return result


def _destination(function: Any, args: Any, kwargs: dict[str, Any], is_new: bool) -> Any:
    """Return the device that a call names, or None."""
    if function in (Tensor.cuda, Tensor.cpu):
        return function.__name__
    if function is Tensor.to and len(args) > 1 and type(args[1]) in (str, int, torch.device):
        return args[1]
    if kwargs.get("device") is None:
        return "cuda" if is_new and is_default_a_gpu() else None
    # torch's own code copies the device of another tensor, and is told that it is the CPU.
    return "cuda" if is_informed(_caller()) else kwargs["device"]


def _caller() -> str:
    """Name the module that called a torch function."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name in ("_destination", "__torch_function__", "handle_torch_function"):
        # A device that torch filled in as the default counts as torch's own choice.
        if frame.f_globals["__name__"] == DeviceContext.__module__:
            break
        frame = frame.f_back
    return frame.f_globals.get("__name__", "")
