"""What a call really ran: its compiled kernels, their launch settings, its torch calls and its GPU work."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch.autograd import DeviceType, profiler
from triton import knobs
from triton.compiler import CompiledKernel
from triton.runtime import KernelInterface

from workbench.backend.ahead_of_time import compile_call
from workbench.backend.device import chip_of
from workbench.backend.launches import observing
from workbench.backend.operators import Intercepting
from workbench.backend.patching import patched
from workbench.backend.torch_compat import enter_operator, pytree, uncompiled

Run = Callable[[], Any]

_SOURCE_POSITIONS = re.compile(
    r"^\s*(\.loc|\.file|//|;).*$|\.section\s+\.debug_\w+\s*\{[^}]*\}", re.MULTILINE
)
_MARKER = "spin_kernel"


class Activity(NamedTuple):
    """A kernel, a copy or a fill, as CUPTI saw it. Times are in nanoseconds."""

    is_marker: bool
    stream: int
    start: int
    end: int


def fingerprint(calls: Iterator[Run], device: torch.device) -> str | None:
    """Hash what a call launches and asks of torch. With no GPU, its arguments must be meta tensors.

    A call that launches no Triton kernel gives None, because it may run code that cannot be seen.
    """
    if device.type == "cuda":
        next(calls)()  # The first call may compile and autotune.
        with _launches() as launches:
            next(calls)()
        kernels: list[Any] = [each[:-1] for each in launches]
    else:
        kernels = [(_code(x.kernel), x.programs) for _, x in compile_call(next(calls), chip_of(device))[1]]
    run = next(calls)
    with _TorchCalls() as seen, uncompiled(), nullcontext() if device.type == "cuda" else _no_launches():
        run()
    return hashlib.sha256(repr((kernels, seen.calls)).encode()).hexdigest()[:16] if kernels else None


def other_streams(run: Run) -> set[int]:
    """Find the side streams that a call uses. CUPTI would know for certain, but it slows later launches."""
    with _launches() as launches, _TorchCalls() as seen, uncompiled():
        run()
    return {*seen.streams, *(each[-1] for each in launches)} - {torch.cuda.current_stream().cuda_stream}


def mark(microseconds: float = 0) -> None:
    """Keep the current stream busy for about this long, with a kernel that `gpu_activities` recognises."""
    torch.cuda._sleep(int(2000 * microseconds))


@contextmanager
def gpu_activities() -> Iterator[list[Activity]]:
    """After the block, the list has its GPU work on every stream and thread, in the order of launching."""
    activities: list[Activity] = []
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Otherwise each start and stop prints a line.
    with profiler.profile(use_kineto=True, use_device="cuda", use_cpu=False) as session:
        yield activities
    for each in sorted(session.kineto_results.events(), key=lambda event: event.correlation_id()):
        if each.device_type() == DeviceType.CUDA and not each.is_user_annotation():
            activities.append(
                Activity(_MARKER in each.name(), each.device_resource_id(), each.start_ns(), each.end_ns())
            )


class _TorchCalls(Intercepting):
    def __init__(self) -> None:
        super().__init__(self._note)
        self.calls: list[Any] = []
        self.streams: set[int] = set()

    def _note(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves = pytree.tree_leaves((args, kwargs))
        devices = {x.device.type for x in leaves if isinstance(x, torch.Tensor)}
        if "cuda" in devices:
            self.streams.add(torch.cuda.current_stream().cuda_stream)
        if op.namespace == "aten":
            self.calls.append((str(op), [*map(_form, leaves)]))
        elif devices and "meta" not in devices:
            with self:  # A custom operator is entered, since its body is where its torch calls are.
                return enter_operator(op, "CUDA" if "cuda" in devices else "CPU", args, kwargs)
        return op(*args, **kwargs)


def _form(argument: Any) -> Any:
    """Describe a value by what is the same in every run.

    A storage is not given by its repr, which would read each of its bytes.
    """
    if isinstance(argument, torch.Tensor):
        return argument.dtype, argument.shape, argument.stride()
    plain = isinstance(argument, int | float | complex | str | torch.dtype | torch.memory_format)
    return argument if plain else type(argument).__name__


def _no_launches() -> AbstractContextManager[None]:
    return patched(KernelInterface, "__getitem__", lambda *_: lambda *args, **kwargs: None)


@contextmanager
def _launches() -> Iterator[list[Any]]:
    """Each launch is its code, its grid, its numbers, and last its stream."""
    launches, describe = list[Any](), CompiledKernel.launch_metadata

    def note(kernel: Any, grid: Any, stream: int, *arguments: Any) -> Any:
        numbers = _numbers(tuple(kernel.src.signature.values()), arguments)
        launches.append((_code(kernel), tuple(grid), numbers, stream))
        return describe(kernel, grid, stream, *arguments)

    # While any hook is set, the engine too launches through Triton's public path.
    knobs.runtime.launch_enter_hook.add(id)
    try:
        # An observer keeps row-wise operators from replaying, which would spell the same grid otherwise.
        with patched(CompiledKernel, "launch_metadata", note), observing(lambda _, proceed: proceed()):
            yield launches
    finally:
        knobs.runtime.launch_enter_hook.remove(id)


def _code(kernel: Any) -> tuple[str, int, int]:
    listing = kernel.asm["ptx" if "ptx" in kernel.asm else "amdgcn"]
    return (
        " ".join(_SOURCE_POSITIONS.sub("", listing).split()),
        kernel.metadata.num_warps,
        kernel.metadata.shared,
    )


def _numbers(types: Any, values: Any) -> Any:
    """Keep a launch's numbers, and leave out its addresses."""
    if isinstance(types, tuple):
        return [_numbers(*pair) for pair in zip(types, values, strict=False)]
    return values if isinstance(values, int | float) and not types.startswith("*") else None
