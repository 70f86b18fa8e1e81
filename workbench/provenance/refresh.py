"""Kernels that are edited while Python runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from traceback import walk_tb
from typing import Any

from triton.compiler import CompilationError
from triton.runtime import KernelInterface
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITCallable

from workbench.backend.launches import Launch, observing, watching_engine
from workbench.backend.patching import patched
from workbench.backend.torch_compat import compiling_every_shape
from workbench.errors import BadInput
from workbench.provenance.source import Source, source_of

_REFRESHED: dict[int, Any] = {}


@contextmanager
def current_code(source: Source) -> Iterator[None]:
    """Inside this block, calls use the code as it now stands, compiled for each shape."""
    _REFRESHED.clear()
    forget_old_code(source)
    with compiling_every_shape():
        yield


@contextmanager
def refreshing() -> Iterator[None]:
    """Refresh each kernel as it is first launched, since a call can reach one by routes that no walk sees."""

    def refresh(kernel: Any) -> None:
        if id(kernel) not in _REFRESHED:
            _REFRESHED[id(kernel)] = kernel
            forget_old_code(source_of(kernel))

    def launched(launch: Launch, proceed: Callable[[], Any]) -> Any:
        refresh(launch.kernel)
        return proceed()

    def tuned(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
        refresh(autotuner)
        return tune(autotuner, *args, **kwargs)

    def watch(function: Any, inputs: Any, constants: Any, run: Callable[[], Any]) -> Any:
        if not _is_installed(function.math.fn):
            refresh(function)
        return run()

    tune = Autotuner.run
    with observing(launched), patched(Autotuner, "run", tuned), watching_engine(watch):
        yield


def forget_old_code(source: Source) -> None:
    """Triton keeps a kernel's binaries after a helper or a constant that it uses was defined anew."""
    editable = [
        each for each in source.kernels if isinstance(each, JITCallable) and not _is_installed(each.fn)
    ]
    before = [each.hash for each in editable]
    for kernel in editable:
        kernel.hash, kernel.used_global_vals = None, {}
    if all(old in (None, new) for old, new in zip(before, [*map(_key, editable)], strict=True)):
        return
    for each in source.kernels:
        if isinstance(each, Autotuner):
            each.cache.clear()
        elif any(each is kernel for kernel in editable):
            getattr(each, "device_caches", {}).clear()
    for function in source.configured:
        function.forget_plans()


def require_launcher(function: Any) -> None:
    if isinstance(function, KernelInterface):
        raise BadInput(
            "a @triton.jit kernel has no grid or output of its own; pass the function that launches it, "
            "or write it with @workbench.elementwise"
        )


def _key(kernel: Any) -> str | None:
    try:
        return str(kernel.cache_key)
    except Exception:  # The launch reports the error.
        kernel.hash = None
        return None


def _is_installed(function: Any) -> bool:
    return str(function.__module__).partition(".")[0] in ("workbench", "triton", "torch")


def place_of(errors: list[BaseException], source: Source) -> str:
    """Name the innermost line of the user's own code that these errors, outermost first, passed through."""
    functions = [each for each in source.functions if not _is_installed(each)]
    files, found = {each.__code__.co_filename for each in functions}, ("", 0)
    kernels = {
        each.src: each for each in source.kernels if isinstance(each, JITCallable) and each.fn in functions
    }
    for error in errors:
        for frame, line in walk_tb(error.__traceback__):
            if frame.f_code.co_filename in files:
                found = frame.f_code.co_filename, line
        if isinstance(error, CompilationError) and error.src in kernels and hasattr(error.node, "lineno"):
            kernel = kernels[error.src]
            decorators = len(kernel.raw_src) - len(kernel.src.splitlines())
            found = (
                kernel.fn.__code__.co_filename,
                kernel.starting_line_number + decorators + error.node.lineno - 1,
            )
    return name_of_line(*found) if found[0] else ""


def name_of_line(file: str, number: int) -> str:
    return f"{_title(file)}, line {number}"


def _title(file: str) -> str:
    with suppress(AttributeError, KeyError, TypeError):
        return " ".join(sys.modules["IPython"].get_ipython().compile.format_code_name(file))
    return Path(file).name
