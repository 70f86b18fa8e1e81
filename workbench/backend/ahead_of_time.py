"""Compiling the launches that a function would make, for a GPU that need not be here."""

import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import triton
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from workbench.backend.device import Chip
from workbench.backend.launches import Launch, Observer, in_this_thread, observing, untuned, watching_engine
from workbench.backend.program import LANGUAGE_LOCK, Compiled


class EngineCall(NamedTuple):
    """A call of an `@elementwise` function, which compiles itself and does not go through `kernel[grid]`."""

    function: Any
    inputs: tuple[Any, ...]
    constants: dict[str, Any]
    result: Any


_DRY_RUNS: list[Observer] = []


def is_dry_run() -> bool:
    """Say whether an observer answers launches on meta tensors, where they would otherwise fail."""
    return bool(_DRY_RUNS)


@contextmanager
def without_launching(answer: Callable[[Launch], Any], note: Callable[[EngineCall], None]) -> Iterator[None]:
    """Give this thread's launches to `answer` in place of a device, and show `note` the engine's calls."""
    owner = threading.get_ident()

    def watch(
        function: Any, inputs: tuple[Any, ...], constants: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        result = run()
        if threading.get_ident() == owner:
            note(EngineCall(function, inputs, constants, result))
        return result

    observer = in_this_thread(lambda launch, _: answer(launch))
    with LANGUAGE_LOCK, untuned(), observing(observer), watching_engine(watch):
        _DRY_RUNS.append(observer)
        try:
            yield
        finally:
            _DRY_RUNS.pop()


def specialised(launch: Launch, chip: Chip) -> tuple[Any, Any, Any]:
    """Return the source as a GPU would specialise it for this launch, the backend and its options."""
    kernel, backend = launch.kernel, make_backend(chip.target)
    # A real launch sets this too, and can then find this binary in Triton's cache.
    debug = launch.kwargs.get("debug", kernel.debug) or triton.knobs.runtime.debug
    options = {**launch.kwargs, "debug": debug}
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    parsed, *source = kernel._pack_args(backend, options, *bind(*launch.args, **options))
    return ASTSource(kernel, *source), backend, parsed


def compile_launch(launch: Launch, chip: Chip) -> Any:
    source, _, options = specialised(launch, chip)
    return triton.compile(source, target=chip.target, options=vars(options))


def dry_run(call: Callable[[], Any], chip: Chip) -> tuple[Any, list[Compiled | EngineCall]]:
    """Make a call on meta tensors, and return its result with the launches that it would have made."""
    launches: list[Compiled | EngineCall] = []

    def answer(launch: Launch) -> Any:
        launches.append(Compiled(binary := compile_launch(launch, chip), launch.programs))
        return binary

    with without_launching(answer, launches.append):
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
