"""The checks that each launch of a suite gets, in the interpreter or on a GPU."""

import linecache
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf
from typing import Any, NoReturn

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided
from triton.runtime.errors import InterpreterError

from workbench.backend import launching_rules
from workbench.backend.device import Chip
from workbench.backend.emulation.placing import HostAndGpu
from workbench.backend.interpreter import interpreting
from workbench.backend.interpreter import launch as interpreter_launch
from workbench.backend.interpreter.memory_check import CloseRaces, MemoryFault, checking_memory
from workbench.backend.interpreter.memory_shadow import memory_of
from workbench.backend.interpreter.trace import Line, TooSlow, Trace, tracing
from workbench.backend.launches import Launch
from workbench.backend.modes import without_modes
from workbench.backend.patching import patched
from workbench.backend.stand_ins import Loaded
from workbench.checking.production.launch_limits import limits_of
from workbench.checking.running.fences import POISONS, Fenced, is_dense, is_poison, poison_bits
from workbench.checking.running.on_the_chip import misaligned
from workbench.suite.findings import Findings, KernelFindings
from workbench.suite.skipping import Allocations, Budget


class Watcher:
    """`where` completes the sentence "launches are checked"."""

    where: str

    def __init__(self) -> None:
        self.findings = Findings()
        self._unwritten: dict[int, str] = {}
        self._allows_races = False
        self._probed: set[tuple[Any, ...]] = set()

    def begin_test(self, allows_races: bool) -> None:
        self._unwritten.clear()
        self._allows_races = allows_races

    def watching_memory(self) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def launch(self, launch: Launch, proceed: Callable[[], Any]) -> Any:
        raise NotImplementedError

    def unwritten(self) -> list[str]:
        """Describe the tensors that this test's launches filled only in part."""
        return list(self._unwritten.values())

    def _count(self, launch: Launch) -> KernelFindings:
        code = launch.kernel.fn.__code__
        found = self.findings.of(launch.kernel.__name__, Line(code.co_filename, code.co_firstlineno))
        found.launches += 1
        return found

    def _note_unwritten(self, launch: Launch, before: dict[str, int]) -> None:
        """`before` has the number of poisoned elements that each argument had before the launch."""
        for name, x in launch.tensors.items():
            if before[name] and (left := _poisoned(x)) < before[name]:
                self._unwritten.pop(x.data_ptr(), None)
                if left:
                    self._unwritten[x.data_ptr()] = (
                        f"{launch.kernel.__name__} never wrote {left:,} of the {x.numel():,} elements of "
                        f"{name}, which came from torch.empty"
                    )

    def _find_limits(self, launch: Launch, found: KernelFindings) -> None:
        """Probing takes many runs of a program, so one launch stands for all that use the same axes."""
        if (key := (found.line, *(n > 1 for n in launch.sizes))) not in self._probed:
            self._probed.add(key)
            for limit in limits_of(launch):
                entry = (limit.size, limit.line, limit.words)
                found.limits[limit.name] = min(entry, found.limits.get(limit.name, entry))


class InTheInterpreter(Watcher):
    def __init__(self, chip: Chip, budget: Budget, placing: HostAndGpu) -> None:
        super().__init__()
        self._chip, self._budget, self._placing = chip, budget, placing
        self.where = f"in the interpreter, as on {chip.name}"

    def begin_test(self, allows_races: bool) -> None:
        super().begin_test(allows_races)
        self._budget.start()

    def watching_memory(self) -> AbstractContextManager[Any]:
        return Allocations(self._budget)

    def launch(self, launch: Launch, proceed: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        with without_modes():
            if not launch.warmup:
                launching_rules.require_grid(launch)
                self._require_gpu_tensors(launch)
            with self._budget.paused():
                launching_rules.require_launchable(launch, self._chip)
            if not launch.warmup:
                self._run(launch)
        return Loaded(launch, self._chip)

    def _require_gpu_tensors(self, launch: Launch) -> None:
        __tracebackhide__ = True
        for name, x in launch.tensors.items():
            if not self._placing.is_within_reach(x):
                raise ValueError(f"Pointer argument {name} cannot be accessed from Triton (cpu tensor?)")

    def _run(self, launch: Launch) -> None:
        __tracebackhide__ = True
        found, races = self._count(launch), CloseRaces(allows_all=self._allows_races)
        before = {name: _poisoned(x) for name, x in launch.tensors.items()}
        # A fixture of wide scope may be torn down, or a file collected, when no test is being timed.
        deadline = self._budget.deadline if self._budget.deadline > time.monotonic() else inf
        trace = Trace(deadline=deadline, looks_ahead=True)
        fault: MemoryFault | None = None
        try:
            with interpreting(), tracing(trace), checking_memory(races):
                interpreter_launch.interpret(launch)
        except TooSlow:
            self._budget.skip()
        except InterpreterError as error:
            if not isinstance(error.__cause__, MemoryFault):
                raise
            fault = error.__cause__
        if fault:
            _fail(fault.line or found.line, str(fault))
        found.reached |= trace.reached()
        found.configurations = max(found.configurations, len(launch.configurations))
        if races.first and races.first.line:
            found.close_races.add(
                (races.first.line, "race: programs store nearly equal values to one element")
            )
        with self._budget.paused():
            if (false_hint := misaligned([launch], trace)) and false_hint.line:
                _fail(false_hint.line, false_hint.reason.partition(": ")[2])
            self._note_unwritten(launch, before)
            self._find_limits(launch, found)


class _GpuFences(Fenced):
    def applies_to(self, x: torch.Tensor) -> bool:
        return is_dense(x) and x.is_cuda and not torch.cuda.is_current_stream_capturing()


class OnTheGpu(Watcher):
    where = "on the GPU, with fences and poison"

    def __init__(self) -> None:
        super().__init__()
        self._fences = _GpuFences(POISONS[0], keeps=False)
        self._is_looking = False

    def watching_memory(self) -> AbstractContextManager[Any]:
        return self._fences

    def launch(self, launch: Launch, proceed: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        # Looking at the fences would synchronise, which a CUDA graph that is being recorded forbids.
        if launch.warmup or self._is_looking or torch.cuda.is_current_stream_capturing():
            return proceed()
        # A library may have replaced torch's operators, so looking at a tensor may launch its kernels.
        with without_modes(), patched(self, "_is_looking", True):
            found = self._count(launch)
            before = {name: _poisoned(x) for name, x in launch.tensors.items()}
            compiled = proceed()
            for name, x in launch.tensors.items():
                if self._fences.is_overrun(x.untyped_storage()):
                    _fail(found.line, f"{found.name} wrote outside the memory of {name}. {_FOR_THE_LINE}")
            self._note_unwritten(launch, before)
            self._find_limits(launch, found)
        return compiled


_FOR_THE_LINE = 'To find the line, run this test with CUDA_VISIBLE_DEVICES=""'


def _poisoned(x: torch.Tensor) -> int:
    if not x.is_cpu:
        return int(is_poison(x.detach()).sum())
    if x.itemsize not in (2, 4, 8) or not x.numel():
        return 0
    elements = as_strided(memory_of(x), x.shape, [stride * x.itemsize for stride in x.stride()])
    return int(np.count_nonzero(elements == poison_bits(x.itemsize)))


def _fail(line: Line, reason: str) -> NoReturn:
    """pytest's own failure passes through a launcher's or a test's `except Exception`."""
    __tracebackhide__ = True
    pytest.fail(f"{line.file}:{line.number}: {reason}\n    {linecache.getline(*line).strip()}")
