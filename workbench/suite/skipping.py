"""The tests that cannot run without a GPU: those that are too large, and those that need CUDA itself."""

import ctypes
import linecache
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import inf
from traceback import walk_tb
from typing import Any, NoReturn

import pytest
import torch

from workbench.backend.emulation.placing import is_informed
from workbench.backend.modes import LastingMode, without_modes
from workbench.backend.torch_compat import pytree
from workbench.checking.running.fences import ALLOCATORS, POISONS, is_dense

# The interpreter handles some millions of elements a second, and a test holds several such tensors.
_MOST_ELEMENTS = 1 << 25
_FROM_SIZES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.randint}
_FROM_SIZES |= {torch.arange, torch.empty_strided, torch.Tensor.new_empty, torch.Tensor.new_zeros}

_REASONS = {
    "it needs CUDA C++": (
        r"CUDA_HOME|\bnvcc\b|Error building extension|lib(cuda|cudart|cublas\w*|torch_cuda)\.so"
        r"|with arguments from the 'CPU' backend|No module named '[\w.]*(\._C|_cuda)'"
    ),
    "it needs a real GPU": (
        r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs are available|CUDA driver|dummy base class"
        r"|ATen_cuda|NVML|deserialize object on a CUDA device|No viable backend"
    ),
    "the interpreter cannot run it": "the interpreter has no",
    "torch cannot run it on a CPU": r"\"\w+\" not implemented for '\w+'",
}


def reason_to_skip(error: BaseException | None) -> str | None:
    """Say why this error only shows that there is no GPU here, or return None."""
    # A failed comparison is a verdict, whatever it says. Only torch's assertion that it lacks CUDA is not.
    is_verdict = isinstance(error, AssertionError | pytest.fail.Exception) and "not compiled" not in str(
        error
    )
    if error is None or is_verdict:
        return None
    if inner := reason_to_skip(error.__cause__ or error.__context__):
        return inner
    for reason, pattern in _REASONS.items():
        if line := next((each for each in str(error).splitlines() if re.search(pattern, each)), None):
            return f"workbench: {reason}: {_asking(error) if 'GPU' in reason else line[:200]}"
    return None


def _asking(error: BaseException) -> str:
    """Quote the user's line that asked for the GPU, which says more than the driver's error does."""
    own = [
        (frame, n)
        for frame, n in walk_tb(error.__traceback__)
        if not is_informed(frame.f_globals.get("__name__"))
    ]
    return linecache.getline(own[-1][0].f_code.co_filename, own[-1][1]).strip() if own else str(error)


@dataclass
class Budget:
    """The time that one test may take. The compiler's and the workbench's own do not count."""

    seconds: float
    deadline: float = inf

    def start(self) -> None:
        self.deadline = time.monotonic() + self.seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.deadline += time.monotonic() - start

    def skip(self) -> NoReturn:
        __tracebackhide__ = True
        too_large(f"it would take over {self.seconds:g} s (raise --workbench-seconds)")


def too_large(reason: str) -> NoReturn:
    __tracebackhide__ = True
    pytest.skip(f"workbench: too large for the interpreter: {reason}")


class Allocations(LastingMode):
    """This poisons uninitialised tensors, and skips a test before it allocates a huge one or runs late."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        # A call on no tensor may be the one that restores a setting, such as the gradient mode.
        if args and isinstance(args[0], torch.Tensor) and time.monotonic() > self._budget.deadline:
            self._budget.deadline = inf  # The test's own cleaning up must still run.
            self._budget.skip()
        if function in _FROM_SIZES and _elements(function, args, kwargs) > _MOST_ELEMENTS:
            too_large(f"it makes a tensor of over {_MOST_ELEMENTS:,} elements")
        made = function(*args, **kwargs)
        if function in ALLOCATORS and kwargs.get("out") is None:
            with without_modes():
                if is_dense(made):
                    ctypes.memset(made.data_ptr(), POISONS[0], made.untyped_storage().nbytes())
        return made


def _elements(function: Any, args: Any, kwargs: dict[str, Any]) -> int:
    if str(kwargs.get("device")) == "meta" or any(
        torch.is_tensor(x) and x.is_meta for x in pytree.tree_leaves(args)
    ):
        return 0
    dropped = ("generator", "out", "pin_memory")
    options = {name: each for name, each in kwargs.items() if name not in dropped}
    # The real call raises the same error, in its proper place.
    with without_modes(), suppress(RuntimeError, TypeError):
        return function(*args, **{**options, "device": "meta"}).numel()
    return 0
