"""Triton's interpreter, chosen per call instead of by TRITON_INTERPRET at import."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.language import core  # noqa: F401  (_patch_lang patches the modules it finds here)
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from workbench.backend.program import LANGUAGE_LOCK, Program, Slot

_NUMPY_TYPES = {"i32": np.int32, "u32": np.uint32, "i64": np.int64, "fp32": np.float32, "fp64": np.float64}


@lru_cache(maxsize=1024)
def _interpreted(function: Callable[..., Any]) -> Any:
    return interpreter.InterpretedFunction(function)


def _all_ones(_builder: Any, kind: Any) -> Any:
    """Triton's own fails for unsigned types, and with it `~x`."""
    return interpreter.TensorHandle(~np.zeros(1, interpreter._get_np_dtype(kind)), kind.scalar)


@contextmanager
def interpreting() -> Iterator[None]:
    """Send this thread's `kernel[grid]` launches, and the helpers they call, to the interpreter."""
    with LANGUAGE_LOCK, ExitStack() as undo:
        owner, compiled_run = threading.get_ident(), JITFunction.run

        def run(self: Any, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != owner:
                return compiled_run(self, *args, **kwargs)
            return _interpreted(self.fn).run(*args, **kwargs)

        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            return _interpreted(self.fn).rewrite()(*args, **kwargs)

        def bind(self: Any, instance: Any, _owner: Any = None) -> Any:
            return self if instance is None else partial(self, instance)  # x.max() and its like

        for name, replacement in (("run", run), ("__call__", call), ("__get__", bind)):
            undo.enter_context(patch.object(JITFunction, name, replacement, create=True))
        undo.enter_context(patch.object(interpreter.InterpreterBuilder, "get_all_ones_value", _all_ones))
        undo.callback(interpreter._patch_lang(launcher).restore)
        undo.enter_context(np.errstate(all="ignore"))  # a GPU overflows silently
        yield


def launcher(program: Program, grid: int, fixed: tuple[Any, ...]) -> Callable[[Any], None]:
    """A function that interprets `program`, given its first argument. Pointers are addresses."""

    def launch(first: Any) -> None:
        with interpreting():
            kernel = _interpreted(program.kernel.fn).rewrite()
            values = _values(program.parameters, (first, *fixed))
            interpreter.interpreter_builder.set_grid_dim(grid, 1, 1)
            for program_id in range(grid):
                interpreter.interpreter_builder.set_grid_idx(program_id, 0, 0)
                kernel(*values)

    return launch


def _values(parameter: Any, argument: Any) -> Any:
    if isinstance(parameter, tuple):
        return tuple(_values(*pair) for pair in zip(parameter, argument, strict=True))
    if not isinstance(parameter, Slot):
        return parameter
    kind = tl.str_to_ty(parameter.type, None)
    data = np.array([argument], dtype=_NUMPY_TYPES.get(parameter.type, np.uint64))
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)
