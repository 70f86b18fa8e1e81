"""Launching a compiled kernel with as little Python as possible on the way."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
import triton
from triton import knobs

from workbench.backend import torch_compat
from workbench.backend.program import Program

# The release whose C launcher we have run without its Python wrapper. Its arguments differ in others.
_KNOWN_LAUNCHER = "3.6.0"


@lru_cache(maxsize=4096)
def _loaded(program: Program, _constants: str, device: int) -> Any:
    with torch.cuda.device(device):
        compiled = program.compile()
        compiled[1, 1, 1]  # loads the binary, which belongs to the device that is current now
    return compiled


def launcher(program: Program, grid: int, fixed: tuple[Any, ...], device: int) -> Callable[[Any], None]:
    """A function that runs `program` on the device's current stream, given its first argument."""
    # 1, 1.0 and True are equal keys, and a jitted function stays equal to itself when its helpers change.
    codes = [each.cache_key for each in program.parameters if isinstance(each, triton.JITFunction)]
    compiled = _loaded(program, repr((program.parameters, codes)), device)
    public = compiled[grid, 1, 1]

    def launch_publicly(first: Any) -> None:
        with torch.cuda.device(device):
            public(first, *fixed)

    try:
        run, settings = _entry_point(compiled)
        hooks = knobs.runtime.launch_enter_hook.calls
    except AttributeError:
        return launch_publicly
    current_device, current_stream = torch_compat.current_device, torch_compat.current_stream
    several_devices = torch.cuda.device_count() > 1

    def launch(first: Any) -> None:
        if hooks or (several_devices and current_device() != device):  # a profiler's hook must see it
            launch_publicly(first)
        else:
            run(grid, 1, 1, current_stream(device), *settings, first, *fixed)

    return launch


def _entry_point(compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """The lowest callable known for this Triton, and what it takes between the stream and the arguments."""
    run, no_hooks = compiled.run, (None, None, None)
    known = triton.__version__ == _KNOWN_LAUNCHER and type(run).__module__ == "triton.backends.nvidia.driver"
    if known and not (run.global_scratch_size or run.profile_scratch_size):
        flags = (run.launch_cooperative_grid, run.launch_pdl, None, None)
        return run.launch, (compiled.function, *flags, compiled.packed_metadata, *no_hooks)
    return run, (compiled.function, compiled.packed_metadata, *no_hooks)
