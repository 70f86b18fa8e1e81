"""What it means when a candidate raises: it failed, or this machine cannot run it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from traceback import walk_tb
from typing import Any

import torch
from triton.compiler import CompilationError
from triton.runtime.errors import OutOfResources

from workbench.backend.interpreter.memory_check import MemoryFault
from workbench.backend.interpreter.syntax import lacks_source
from workbench.backend.interpreter.trace import Line, Unsupported
from workbench.errors import is_disk_full
from workbench.provenance.refresh import name_of_line, place_of
from workbench.provenance.source import source_of
from workbench.records.format import FAILED, NOT_RUN, WRONG

IN_BACKWARD = "This happened in the backward pass."


@dataclass(frozen=True)
class Failure:
    """What a run alone shows to be amiss, without a look at its results.

    kind: what tells it from other failures, such as "race" or the name of an error.
    refused: whether the function turned its input down with a clear error.
    in_interpreter: whether an assertion of Triton's interpreter stopped it, which a GPU would not make.
    """

    status: str
    reason: str
    kind: str = ""
    line: Line | None = None
    refused: bool = False
    in_interpreter: bool = False
    in_backward: bool = False


def of_error(error: BaseException, function: Any) -> Failure:
    return replace(_of_error(error, function), in_backward=IN_BACKWARD in getattr(error, "__notes__", ()))


def _of_error(error: BaseException, function: Any) -> Failure:
    causes = list(_causes(error))
    cause = causes[-1]
    if is_disk_full(cause):  # The compiler writes to its cache, and the kernel is not to blame.
        raise cause
    if isinstance(cause, MemoryFault):
        place = name_of_line(*cause.line) + ": " if cause.line else ""
        return Failure(WRONG, f"{place}{cause}", cause.kind, cause.line)
    if isinstance(cause, Unsupported):
        return Failure(NOT_RUN, str(cause), "unsupported")
    cannot = any(isinstance(each, NotImplementedError | torch.OutOfMemoryError) for each in causes)
    frames = [frame.f_globals.get("__name__") for frame, _ in walk_tb(cause.__traceback__)]
    in_interpreter = isinstance(cause, AssertionError) and frames[-1:] == ["triton.runtime.interpreter"]
    refused = is_refusal(error) and not in_interpreter
    return Failure(
        NOT_RUN if cannot else FAILED,
        explain(error, function),
        type(cause).__name__,
        None,
        refused,
        in_interpreter,
    )


def is_refusal(error: BaseException) -> bool:
    """Say whether an error turns an input down, as opposed to showing a slip or a crash of the GPU."""
    cause = list(_causes(error))[-1]
    clear = (AssertionError, ValueError, RuntimeError, CompilationError, OutOfResources)
    crash = "CUDA error" in str(cause) or "illegal" in str(cause)
    return (isinstance(error, CompilationError) or isinstance(cause, clear)) and not crash


def is_working(device: torch.device) -> bool:
    with suppress(RuntimeError):
        require_working(device)
        return True
    return False


def require_working(device: torch.device) -> None:
    """After an illegal memory access CUDA refuses all work, and only a new process helps."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError as error:
        raise RuntimeError(
            f"a kernel crashed the GPU context ({str(error).splitlines()[0]}). Restart the Python kernel; "
            "the logs are intact."
        ) from None


def explain(error: BaseException, function: Any = None) -> str:
    """Give the innermost cause and its place in `function`. Triton wraps it at each call on the way."""
    causes = list(_causes(error))
    if lacks_source(causes[-1]):
        return (
            "Triton cannot read the kernel's source, as happens when it is defined through exec; "
            "write it to a file and import that, or define it in a notebook's cell"
        )
    place = place_of(causes, source_of(function)) if function else ""
    words = str(causes[-1])
    if isinstance(causes[-1], torch.OutOfMemoryError):
        # torch goes on to list every process on the card, which has no place in a shared report.
        words = "".join(words.partition(" is free.")[:2])
    return f"{place}: " * bool(place) + f"{type(causes[-1]).__name__}: {words}".strip()[-2000:]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
