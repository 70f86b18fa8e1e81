"""Launching a compiled kernel with as little Python as possible on the way."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from triton import knobs

from workbench.backend import torch_compat
from workbench.backend.program import Program


@lru_cache(maxsize=4096)
def _loaded(program: Program, _constants: str, device: int) -> Any:
    with torch.cuda.device(device):
        compiled = program.compile()
        compiled[1, 1, 1]  # loads the binary, which belongs to the device that is current now
    return compiled


def launcher(program: Program, grid: int, device: int) -> Callable[..., None]:
    """A function that runs `program` on raw arguments, on `device` and its current stream."""
    compiled = _loaded(program, repr(program.parameters), device)  # 1, 1.0 and True are equal keys
    public = compiled[grid, 1, 1]

    def launch_publicly(*arguments: Any) -> None:
        with torch.cuda.device(device):
            public(*arguments)

    try:
        run, function, metadata = _internals(compiled)
        hooks = knobs.runtime.launch_enter_hook.calls
    except AttributeError:
        return launch_publicly
    current_device, current_stream = torch_compat.current_device, torch_compat.current_stream

    def launch(*arguments: Any) -> None:
        if hooks or current_device() != device:  # a profiler that hooks Triton must see the launch
            launch_publicly(*arguments)
        else:
            run(grid, 1, 1, current_stream(device), function, metadata, None, None, None, *arguments)

    return launch


def _internals(compiled: Any) -> tuple[Any, Any, Any]:
    return compiled.run, compiled.function, compiled.packed_metadata
