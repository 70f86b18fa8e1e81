"""Triton's interpreter, chosen per call instead of by TRITON_INTERPRET at import."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import triton
from triton.compiler import code_generator  # noqa: F401  (It breaks if first imported while patched.)
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from workbench.backend.device import chip_of
from workbench.backend.emulation import pretending, queries
from workbench.backend.interpreter import launch as interpreter_launch
from workbench.backend.interpreter.language import interpreted_language
from workbench.backend.interpreter.syntax import rewritten
from workbench.backend.launches import in_this_thread, observing, untuned
from workbench.backend.patching import patched
from workbench.backend.program import LANGUAGE_LOCK, Launcher, Program, Slot

# Launchers that size their work by the device see few processors, so that their programs loop.
PROCESSORS = 4
_OWNERS: list[int] = []
_FOR_GOOD = ExitStack()


def is_interpreting() -> bool:
    return threading.get_ident() in _OWNERS


@contextmanager
def interpreting() -> Iterator[None]:
    """Send this thread's `kernel[grid]` launches, and the helpers they call, to the interpreter."""
    with LANGUAGE_LOCK, untuned(), ExitStack() as undo:
        _OWNERS.append(threading.get_ident())
        undo.callback(_OWNERS.pop)
        undo.enter_context(observing(in_this_thread(lambda launch, _: interpreter_launch.interpret(launch))))

        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            return rewritten(self.fn)(*args, **kwargs)

        def bind(self: Any, instance: Any, _owner: Any = None) -> Any:
            return self if instance is None else partial(self, instance)  # This serves x.max() and its like.

        routes: list[Any] = [(JITFunction, "__call__", call)]
        if not torch.cuda.is_available():
            stand_in = queries.driver(chip_of(torch.device("cpu")), PROCESSORS)
            routes.append((triton.runtime.driver, "_active", stand_in))
        for target, name, replacement in routes:
            undo.enter_context(patched(target, name, replacement))
        undo.enter_context(patched(JITFunction, "__get__", bind, new=True))
        undo.enter_context(interpreted_language())
        undo.enter_context(np.errstate(all="ignore"))  # A GPU overflows silently.
        yield


@cache
def interpret_without_gpu() -> None:
    """If there is no GPU, let "cuda" mean the CPU from now on, and interpret every `kernel[grid]`."""
    if torch.cuda.is_available():
        return

    def answer(launch: Any, _: Any) -> None:
        with interpreting():
            interpreter_launch.interpret(launch)

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        with interpreting():
            return Autotuner.run(tuner, *args, **kwargs)

    _FOR_GOOD.enter_context(pretending(chip_of(torch.device("cpu"))))
    _FOR_GOOD.enter_context(observing(answer))
    _FOR_GOOD.enter_context(patched(Autotuner, "run", run))


def running_on(device: torch.device) -> AbstractContextManager[Any]:
    """Send a user's own launches to the interpreter for the CPU, or else to that GPU."""
    return interpreting() if device.type == "cpu" else torch.cuda.device(device)


def launcher(program: Program) -> Launcher:
    """Make a function that interprets `program`. Pointers are addresses."""

    def launch(grid: int, first: Any, fixed: tuple[Any, ...]) -> None:
        with interpreting():
            kernel = rewritten(program.kernel.fn)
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
    return interpreter_launch.scalar(argument, parameter.type)
