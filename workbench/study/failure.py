"""What it means when a candidate raises: it failed, or this machine cannot run it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from triton.compiler import CompilationError
from triton.runtime.errors import OutOfResources

from workbench.backend.interpreter import running_on
from workbench.backend.live import place_of
from workbench.backend.source import source_of
from workbench.records.format import FAILED, NOT_RUN

_INTERPRETER_LACKS = ("libdevice", "inline_asm_elementwise")


class CandidateError(Exception):
    """The candidate raised, as opposed to the reference or the case, whose errors are the study's."""


@contextmanager
def blamed() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CandidateError from error


def call(function: Any, device: torch.device, *inputs: Any, **out: Any) -> Any:
    """Call a candidate and wait for it, so that whatever goes wrong in it is a CandidateError."""
    with blamed(), running_on(device):
        result = function(*inputs, **out)
        if device.type == "cuda":
            torch.cuda.synchronize()
    return result


def status_of(error: BaseException, function: Any, device: torch.device) -> tuple[str, str]:
    """The status, and its reason."""
    causes = list(_causes(error))
    if device.type == "cpu" and not any(isinstance(each, CompilationError) for each in causes[:2]):
        unsupported = any(isinstance(each, NotImplementedError) for each in causes)
        source = source_of(function).text
        for feature in _INTERPRETER_LACKS:
            # The shipped primitives name inline assembly too, behind a test that the interpreter fails.
            if feature in source and (unsupported or feature == "libdevice"):
                return NOT_RUN, f"the interpreter has no {feature}; this needs a GPU"
    cannot = any(
        isinstance(each, NotImplementedError | OutOfResources | torch.OutOfMemoryError) for each in causes
    )
    return NOT_RUN if cannot else FAILED, explain(error, function)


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
    """The innermost cause, and where in `function` it arose. Triton wraps it at each call on the way."""
    causes = list(_causes(error))
    place = place_of(causes, source_of(function)) if function else ""
    return f"{place}: " * bool(place) + f"{type(causes[-1]).__name__}: {causes[-1]}".strip()[-2000:]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
