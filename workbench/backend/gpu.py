"""Launching a compiled kernel with as little Python as possible on the way."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
import triton
from triton import knobs

from workbench.backend import torch_compat
from workbench.backend.program import Launcher, Program


@lru_cache(maxsize=4096)
def _loaded(program: Program, _constants: str, device: int) -> Any:
    with torch.cuda.device(device):
        compiled = program.compile()
        compiled[1, 1, 1]  # loads the binary, which belongs to the device that is current now
    return compiled


def launcher(program: Program, device: int) -> Launcher:
    """Make a function that runs `program` on the device's current stream."""
    # 1, 1.0 and True are equal keys, and a jitted function stays equal to itself when its helpers change.
    codes = [each.cache_key for each in program.parameters if isinstance(each, triton.JITFunction)]
    compiled = _loaded(program, repr((program.parameters, codes)), device)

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
        if hooks or (several_devices and current_device() != device):  # A profiler's hook must see it.
            launch_publicly(grid, first, fixed)
        elif packs:
            run(grid, 1, 1, current_stream(device), *settings, (first, *fixed))
        else:
            run(grid, 1, 1, current_stream(device), *settings, first, *fixed)

    return launch


def _entry_point(compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...], bool]:
    """Find the lowest callable that is known for this Triton, whose C launchers differ by release.

    With it come its arguments between the stream and the kernel's, and whether those go in one tuple.
    """
    run, metadata, no_scratch = compiled.run, (compiled.packed_metadata, None, None, None), (None, None)
    ours = type(run).__module__ == "triton.backends.nvidia.driver"
    if ours and not (run.global_scratch_size or run.profile_scratch_size):
        head = (compiled.function, run.launch_cooperative_grid, run.launch_pdl)
        if triton.__version__ == "3.6.0":
            return run.launch, (*head, *no_scratch, *metadata), False
        if triton.__version__ == "3.7.1":
            return (
                run.launch,
                (*head, *metadata, *no_scratch, run.arg_annotations, run.kernel_signature),
                True,
            )
    return run, (compiled.function, *metadata), False
