"""Torch function modes that also reach a backward pass and the body of a custom operator.

torch switches a mode off while it handles a call. Both of those run inside such a call, and both are where a
user's launcher allocates its tensors.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import wraps
from typing import Any

import torch
from torch import overrides

from workbench.backend.patching import patched

_ENTERED: list[tuple[int, "LastingMode"]] = []


class LastingMode(overrides.TorchFunctionMode):
    def __enter__(self) -> Any:
        self._undo = undo = ExitStack()
        _ENTERED.append(entry := (threading.get_ident(), self))
        undo.callback(_ENTERED.remove, entry)
        engine = in_modes(torch.autograd._engine_run_backward)
        undo.enter_context(patched(torch.autograd, "_engine_run_backward", engine))
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._undo.close()


def in_modes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function run inside the lasting modes that torch has switched off on the way to it."""

    @wraps(function)
    def resumed(*args: Any, **kwargs: Any) -> Any:
        active = function_modes()
        with ExitStack() as undo:
            for thread, mode in _ENTERED:
                if thread == threading.get_ident() and mode not in active:
                    overrides._push_mode(mode)
                    undo.callback(overrides._pop_mode)
            return function(*args, **kwargs)

    return resumed


def without_modes() -> AbstractContextManager[Any]:
    """The workbench's own look at a tensor needs no mode, and each would slow it down."""
    return torch._C.DisableTorchFunction()


def function_modes() -> list[overrides.TorchFunctionMode]:
    return overrides._get_current_function_mode_stack()
