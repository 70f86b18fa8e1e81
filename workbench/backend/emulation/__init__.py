"""Running code that was written for a GPU on a machine without one.

Inside `pretending`, "cuda" means the CPU, tensors say that they are on the GPU, and `torch.cuda` answers for
the target chip. Only the user's code is told so. torch, Triton and the workbench still see what is true.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

import torch
import triton
from torch.utils._device import DeviceContext

from workbench.backend import device
from workbench.backend.emulation.placing import AllOnTheGpu, is_default_a_gpu, is_informed, names_a_gpu
from workbench.backend.emulation.queries import GPU, accelerator_queries, cuda_queries, driver
from workbench.backend.modes import in_modes
from workbench.backend.patching import patched

_REGISTER = torch.library.Library.impl
_REGISTERED_FOR_THE_GPU: set[tuple[str, str]] = set()

Patch = tuple[Any, str, Any]


@contextmanager
def pretending(
    chip: device.Chip, processors: int | None = None, placing: AllOnTheGpu | None = None
) -> Iterator[None]:
    """Inside this block, the user's code is told that the CPU is this GPU.

    `processors` replaces the chip's own count. By default every tensor counts as the GPU's.
    """
    count, placing = processors or chip.processors, placing or AllOnTheGpu()
    patches = [*_queries(chip, count), *_tensors(placing), *_other_takers_of_devices(placing.stand_in)]
    if not torch.cuda.is_available():
        patches += [(triton.runtime.driver, "_active", driver(chip, count)), (device, "HAS_STAND_IN", True)]
        patches.append((torch.library.Library, "impl", _register))
    with ExitStack() as undo:
        for each in patches:
            undo.enter_context(patched(*each))
        undo.enter_context(placing)
        yield


def pretending_on(place: torch.device) -> AbstractContextManager[None]:
    """Pretend to be the target chip, if code is to run on the CPU."""
    return pretending(device.chip_of(place)) if place.type == "cpu" else nullcontext()


def _queries(chip: device.Chip, processors: int) -> Iterator[Patch]:
    for module, queries in ((torch.cuda, cuda_queries), (torch.accelerator, accelerator_queries)):
        for name, answer in queries(chip, processors).items():
            yield module, name, _for_users(answer, getattr(module, name))


def _tensors(placing: AllOnTheGpu) -> Iterator[Patch]:
    def answer(value: Any, truth: Callable[..., Any]) -> Callable[..., Any]:
        return _for_users(lambda x: value if placing.is_on_the_gpu(x) else truth(x), truth)

    base = torch._C.TensorBase
    for name, value in (("is_cuda", True), ("is_cpu", False), ("device", GPU)):
        yield torch.Tensor, name, property(answer(value, getattr(base, name).__get__))
    yield torch.Tensor, "get_device", answer(0, base.get_device)


def _other_takers_of_devices(stand_in: str) -> Iterator[Patch]:
    """Yield patches for the calls that take a device and that no torch function mode sees."""
    yield torch, "Generator", _AnyGenerator
    # `torch.cuda.device` is a class, and given no index it selects nothing.
    yield torch.cuda.device, "__init__", _select_nothing
    yield torch.autocast, "__init__", _autocast_on_the_cpu(torch.autocast.__init__)
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        yield torch, name, partial(_about_the_cpu, getattr(torch, name))
    yield torch, "get_autocast_gpu_dtype", partial(torch.get_autocast_dtype, "cpu")
    default = torch.get_default_device
    yield torch, "get_default_device", _for_users(lambda: GPU if is_default_a_gpu() else default(), default)
    yield DeviceContext, "__init__", _default_device(DeviceContext.__init__, stand_in)


def _for_users(pretence: Callable[..., Any], truth: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(truth)
    def answer(*args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        # The answers of an outer block pass through this module too.
        while frame.f_back and frame.f_globals is globals():
            frame = frame.f_back
        return (truth if is_informed(frame.f_globals.get("__name__")) else pretence)(*args, **kwargs)

    return answer


def _select_nothing(context: Any, device: Any) -> None:
    context.idx = context.prev_idx = -1


def _autocast_on_the_cpu(initialise: Callable[..., None]) -> Callable[..., None]:
    def redirected(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":  # A GPU's default is float16, and the CPU's is bfloat16.
            device_type, dtype = "cpu", dtype or torch.float16
        initialise(self, device_type, dtype, *args, **kwargs)

    return redirected


def _about_the_cpu(query: Callable[..., Any], device_type: str = "cuda") -> Any:
    return query("cpu" if device_type == "cuda" else device_type)


def _default_device(initialise: Callable[..., None], stand_in: str) -> Callable[..., None]:
    def redirected(self: Any, device: Any) -> None:
        self.stands_for_a_gpu = names_a_gpu(device)
        initialise(self, stand_in if self.stands_for_a_gpu else device)

    return redirected


def _register(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
    """A user's kernel for an operator on "CUDA" is registered for the CPU, in place of any that it has."""
    module = getattr(fn, "__module__", None)
    if not callable(fn) or (is_informed(module) and module != "torch._library.custom_ops"):
        return _REGISTER(library, op_name, fn, dispatch_key, **options)
    key, operator = dispatch_key or library.dispatch_key, (library.ns, str(op_name))
    if key == "CUDA":
        _REGISTERED_FOR_THE_GPU.add(operator)
        _REGISTER(library, op_name, in_modes(fn), "CPU", **{**options, "allow_override": True})
    elif key != "CPU" or operator not in _REGISTERED_FOR_THE_GPU:
        _REGISTER(library, op_name, in_modes(fn), key, **options)


class _GeneratorType(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if names_a_gpu(device) else device)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C.Generator)


class _AnyGenerator(metaclass=_GeneratorType):
    """It stands for `torch.Generator`."""
