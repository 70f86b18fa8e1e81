"""Running code that was written for a GPU on a machine without one.

Inside `pretending`, "cuda" means the CPU, tensors say that they are on the GPU, and `torch.cuda` answers for
the target chip. Only the user's code is told so. torch, Triton and the workbench still see what is true.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import wraps
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch.overrides import TorchFunctionMode

from workbench.backend.device import Chip
from workbench.backend.patching import patched

_INFORMED = {"torch", "triton", "workbench"}
_GPU = torch.device("cuda", 0)
_MEMORY = 80 << 30
_NOTHING = "synchronize set_device empty_cache init ipc_collect manual_seed manual_seed_all set_stream "
_NOTHING += "reset_peak_memory_stats reset_max_memory_allocated"
_ZERO = "current_device memory_allocated max_memory_allocated memory_reserved max_memory_reserved"


@contextmanager
def pretending(chip: Chip, processors: int | None = None, stand_in: str = "cpu") -> Iterator[None]:
    """`processors` replaces the chip's own count, and `stand_in` is the device that "cuda" means."""
    count = processors or chip.processors
    with ExitStack() as undo:
        for name, answer in _queries(chip, count).items():
            undo.enter_context(patched(torch.cuda, name, _for_users(answer, getattr(torch.cuda, name))))
        for name, value in (("is_cuda", True), ("device", _GPU)):
            truth = getattr(torch._C.TensorBase, name).__get__
            answer = _for_users(lambda _, value=value: value, truth)
            undo.enter_context(patched(torch.Tensor, name, property(answer)))
        undo.enter_context(patched(torch, "Generator", _AnyGenerator))
        # `torch.cuda.device` is a class, and given no index it selects nothing.
        undo.enter_context(patched(torch.cuda.device, "__init__", _select_nothing))
        if not torch.cuda.is_available():
            undo.enter_context(patched(triton.runtime.driver, "_active", driver(chip, count)))
        undo.enter_context(_Redirecting(stand_in))
        yield


def driver(chip: Chip, processors: int) -> Any:
    """Answer what launchers ask of Triton's driver."""
    limits = {
        "max_shared_mem": chip.shared_bytes,
        "max_num_regs": 65536,
        "warpSize": chip.target.warp_size,
        "multiprocessor_count": processors,
    }
    return SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _=0: 0,
        get_current_target=lambda: chip.target,
        get_active_torch_device=lambda: _GPU,
        get_device_interface=lambda: torch.cuda,
        get_benchmarker=lambda: triton.testing.do_bench,
        utils=SimpleNamespace(get_device_properties=lambda _: limits),
    )


def _queries(chip: Chip, processors: int) -> dict[str, Callable[..., Any]]:
    major, minor = divmod(chip.target.arch, 10) if chip.target.backend == "cuda" else (9, 4)
    properties = SimpleNamespace(
        name="NVIDIA H100 80GB HBM3" if chip.name == "sm_90" else chip.name,
        major=major,
        minor=minor,
        multi_processor_count=processors,
        total_memory=_MEMORY,
        warp_size=chip.target.warp_size,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=chip.shared_bytes,
        shared_memory_per_multiprocessor=chip.shared_bytes + 1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        L2_cache_size=50 << 20,
    )
    answers = {
        **dict.fromkeys(_NOTHING.split()),
        **dict.fromkeys(_ZERO.split(), 0),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("current_stream", "default_stream"), torch.cpu.current_stream()),
        "stream": nullcontext(),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "get_device_capability": (major, minor),
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "mem_get_info": (_MEMORY, _MEMORY),
    }
    return {name: lambda *_, _answer=answer, **__: _answer for name, answer in answers.items()}


def _for_users(pretence: Callable[..., Any], truth: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(truth)
    def answer(*args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        # The answers of an outer block pass through this module too.
        while frame.f_back and frame.f_globals is globals():
            frame = frame.f_back
        informed = frame.f_globals.get("__name__", "").partition(".")[0] in _INFORMED
        return (truth if informed else pretence)(*args, **kwargs)

    return answer


def _select_nothing(context: Any, device: Any) -> None:
    context.idx = context.prev_idx = -1


def _is_gpu(value: Any) -> bool:
    if isinstance(value, str):
        return value.partition(":")[0] == "cuda"
    return isinstance(value, torch.device) and value.type == "cuda"


class _Redirecting(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        self._device = device

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.Tensor.cuda:
            return args[0].to(self._device)
        if function is torch.Tensor.pin_memory:
            return args[0]
        if function is torch.Tensor.to:
            args = [self._device if _is_gpu(each) or type(each) is int else each for each in args]
        if _is_gpu(kwargs.get("device")) or type(kwargs.get("device")) is int:
            kwargs = {**kwargs, "device": self._device}
        return function(*args, **{name: each for name, each in kwargs.items() if name != "pin_memory"})


class _GeneratorType(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if _is_gpu(device) else device)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C.Generator)


class _AnyGenerator(metaclass=_GeneratorType):
    """It stands for `torch.Generator`, which no torch function mode sees."""
