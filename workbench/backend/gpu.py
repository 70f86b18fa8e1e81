"""Launching a compiled kernel with as little Python as possible on the way."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import torch
import triton
from triton import knobs
from triton.backends.nvidia import driver as nvidia

from workbench.backend import torch_compat
from workbench.backend.interpreter import interpreting
from workbench.backend.program import Launcher, Program

# With any of these, Triton's wrapper has work of its own to do at each launch.
_PER_LAUNCH = ("global_scratch_size", "profile_scratch_size", "gsan_enabled")


@lru_cache(maxsize=4096)
def _loaded(program: Program, _constants: str, device: int) -> Any:
    with torch.cuda.device(device):
        compiled = program.compile()
        # Indexing loads the binary, onto the device that is current now.
        compiled[1, 1, 1]
    return compiled


def launcher(program: Program, device: int) -> Launcher:
    """Make a function that runs `program` on the device's current stream."""
    # 1, 1.0 and True are equal keys, and a jitted function stays equal to itself when its helpers change.
    codes = [each.cache_key for each in program.parameters if isinstance(each, triton.JITFunction)]
    return direct(_loaded(program, repr((program.parameters, codes)), device), device)


def direct(compiled: Any, device: int) -> Launcher:
    """Make a function that runs a kernel which is already compiled and loaded, with addresses as pointers."""

    def launch_publicly(grid: int, first: Any, fixed: tuple[Any, ...]) -> None:
        with torch.cuda.device(device):
            compiled[grid, 1, 1](first, *fixed)

    try:
        run, settings, packs = _entry_point(compiled)
        hooks = knobs.runtime.launch_enter_hook.calls
    except AttributeError:
        return launch_publicly
    current_device, current_stream = torch_compat.current_device, torch_compat.current_stream
    several_devices = torch_compat.gpu_count() > 1

    def launch(grid: int, first: Any, fixed: tuple[Any, ...]) -> None:
        # A profiler's hook only sees a launch that takes Triton's public path.
        if hooks or (several_devices and current_device() != device):
            launch_publicly(grid, first, fixed)
        elif packs:
            run(grid, 1, 1, current_stream(device), *settings, (first, *fixed))
        else:
            run(grid, 1, 1, current_stream(device), *settings, first, *fixed)

    return launch


def _entry_point(compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...], bool]:
    """Find the lowest callable that launches this kernel.

    With it come its arguments between the stream and the kernel's, and whether those go in one tuple.
    """
    run, given = compiled.run, (compiled.function, compiled.packed_metadata, None, None, None)
    is_nvidias = type(run).__module__ == "triton.backends.nvidia.driver"
    is_plain = is_nvidias and not any(getattr(run, name, 0) for name in _PER_LAUNCH)
    if is_plain and (found := _handed_on(type(run).__call__, copy.copy(run), given)):
        return run.launch, *found
    return run, given, False


def has_fast_path() -> bool:
    """Say whether our launches can go straight to this Triton's C launcher. It takes no GPU to tell."""
    with interpreting():  # Triton's wrapper may look at the driver, which has a stand-in here.
        return _handed_on(nvidia.CudaLauncher.__call__, _Blank(), (None,) * 5) is not None


def _handed_on(wrapper: Any, launcher: Any, given: tuple[Any, ...]) -> tuple[tuple[Any, ...], bool] | None:
    """Triton's C launcher takes other arguments in each release, so watch what its own wrapper hands it."""
    stream, argument, seen = object(), object(), list[Any]()
    launcher.launch = lambda *arguments: seen.extend(arguments)
    with suppress(AttributeError, TypeError):
        wrapper(launcher, 2, 3, 5, stream, *given, argument)
    if seen[:4] != [2, 3, 5, stream] or seen[-1] not in (argument, (argument,)):
        return None
    return tuple(seen[4:-1]), seen[-1] is not argument


class _Blank:
    """It stands for the launcher of a kernel that asks for nothing special."""

    def __getattr__(self, name: str) -> int:
        return 0
