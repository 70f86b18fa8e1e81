"""Compiling the launches that a function would make, for a GPU that need not be here."""

import subprocess
import threading
from collections.abc import Callable
from functools import lru_cache
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import walk_tb
from typing import Any, NamedTuple

import triton
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from workbench.backend.device import Chip
from workbench.backend.interpreter import untuned
from workbench.backend.patching import patched, watching_engine
from workbench.backend.program import LANGUAGE_LOCK, Compiled


class EngineCall(NamedTuple):
    """A call of an `@elementwise` function, which compiles itself and does not go through `kernel[grid]`."""

    function: Any
    inputs: tuple[Any, ...]
    constants: dict[str, Any]
    result: Any


def is_dry_run() -> bool:
    """Say whether launches on meta tensors are being compiled, where they would otherwise fail."""
    return hasattr(JITFunction.run, "dry")


def dry_run(call: Callable[[], Any], chip: Chip) -> tuple[Any, list[Compiled | EngineCall]]:
    """Make a call on meta tensors, and return its result with the launches that it would have made."""
    owner, launch = threading.get_ident(), JITFunction.run
    launches: list[Compiled | EngineCall] = []

    def note(
        function: Any, inputs: tuple[Any, ...], constants: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        result = run()
        if threading.get_ident() == owner:
            launches.append(EngineCall(function, inputs, constants, result))
        return result

    def run(self: Any, *args: Any, grid: Any, warmup: bool, **options: Any) -> Any:
        if threading.get_ident() != owner:
            return launch(self, *args, grid=grid, warmup=warmup, **options)
        backend = make_backend(chip.target)
        # A real launch sets this too, and can then find this binary in Triton's cache.
        options["debug"] = options.get("debug", self.debug) or triton.knobs.runtime.debug
        bind = create_function_from_signature(self.signature, self.params, backend)
        bound, specialised, given = bind(*args, **options)
        parsed, *source = self._pack_args(backend, options, bound, specialised, given)
        kernel = triton.compile(ASTSource(self, *source), target=chip.target, options=vars(parsed))
        launches.append(Compiled(kernel, prod(grid(bound) if callable(grid) else grid)))
        return kernel

    vars(run)["dry"] = True
    with LANGUAGE_LOCK, untuned(), patched(JITFunction, "run", run), watching_engine(note):
        return call(), launches


def compile_call(call: Callable[[], Any], chip: Chip) -> tuple[Any, list[tuple[str, Compiled]]]:
    """Like `dry_run`, but return the name and the binary of each launch."""
    result, launches = dry_run(call, chip)
    return result, [
        (each.function.definition.name, each.function.launch_for(chip, each.inputs, each.constants))
        if isinstance(each, EngineCall)
        else (each.kernel.name, each)
        for each in launches
    ]


def require_compiling(call: Callable[[], Any], chip: Chip) -> None:
    """Raise what the compiler would on a GPU. The interpreter accepts much that the compiler does not."""
    try:
        compile_call(call, chip)
    except Exception as error:
        frames = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
        # Any other error only means that the function cannot run on meta tensors.
        if any(each.startswith(("triton.compiler", "triton.backends")) for each in frames):
            raise


@lru_cache(maxsize=64)
def disassemble(cubin: bytes) -> tuple[str, str]:
    """Return the SASS and the use of resources. Triton's own `asm["sass"]` stops near 4,096 instructions."""
    tools = triton.knobs.nvidia
    with TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin)
        sass, usage = (
            subprocess.run([tool.path, flag, path], capture_output=True, text=True, check=True).stdout
            for tool, flag in ((tools.nvdisasm, "-c"), (tools.cuobjdump, "-res-usage"))
        )
    return sass, usage
