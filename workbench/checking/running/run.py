"""Running a candidate, watched for all that can go wrong on the way."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod
from typing import Any

import torch

from workbench.backend.ahead_of_time import EngineCall
from workbench.backend.device import chip_of
from workbench.backend.emulation import pretending
from workbench.backend.interpreter import PROCESSORS, running_on
from workbench.backend.interpreter.memory_check import CloseRaces, checking_memory
from workbench.backend.interpreter.trace import TooSlow, Trace, tracing
from workbench.backend.launches import ENGINE_WATCHERS, Launch, observing, untuned, watching_engine
from workbench.backend.launching_rules import require_grid
from workbench.backend.torch_compat import is_compiled
from workbench.calls.call import Call, Function
from workbench.checking.judging import exact
from workbench.checking.running import failure
from workbench.checking.running.failure import Failure
from workbench.checking.running.fences import POISONS, Fenced, poisoned_like
from workbench.checking.running.outcome import Outcome, evaluate, shared_memory
from workbench.provenance.refresh import refreshing
from workbench.provenance.source import source_of
from workbench.records.format import WRONG


@dataclass(frozen=True)
class Conditions:
    """How a run is made. One that would pass a limit raises `TooSlow`.

    configuration: that of each autotuner. With None, a GPU tunes as usual.
    rehearses: whether an autotuner first runs the kernel once, as it does many times when it tunes.
    largest_block, largest_tile: a larger constexpr, or product of them, would take the compiler too long.
    most_programs, most_steps, deadline: these limit the interpreter's launches, its accesses and its time.
    processors: with no GPU, the function is told that it runs on one, which has so many.
    """

    configuration: int | None = None
    largest_block: float = inf
    most_programs: float = inf
    most_steps: float = inf
    deadline: float = inf
    processors: int | None = None
    rehearses: bool = False
    largest_tile: float = inf


_PLAINLY = Conditions()


def conditions_for(function: Function, few_processors: bool = False) -> Conditions:
    """A launcher of kernels is written for a GPU. With few processors, a persistent kernel has to loop."""
    source = source_of(function)
    # A module's kernels may lie in its submodules, which its source does not show.
    may_launch = source.kernels or source.names_a_gpu or isinstance(function, torch.nn.Module)
    if not may_launch or is_compiled(function):
        return _PLAINLY
    return Conditions(processors=PROCESSORS if few_processors else chip_of(torch.device("cpu")).processors)


def run(
    candidate: Function,
    call: Call,
    device: torch.device,
    like: Sequence[torch.Tensor] = (),
    conditions: Conditions = _PLAINLY,
) -> Outcome:
    """Run a candidate on these very arguments, and wait for it. `like` has the form of its results."""
    # These tensors are freed at once, so the allocator offers their poisoned memory to the candidate.
    poisoned_like(like)
    spare, races = call.copy() if device.type == "cpu" else call, CloseRaces()
    outcome = _once(candidate, call, device, conditions, races)
    if races.first and not outcome.fault:
        other = _once(candidate, spare, device, conditions, CloseRaces(keeps_highest=True))
        return replace(outcome, race=(failure.of_error(races.first, candidate), other))
    return outcome


def _once(
    candidate: Function, call: Call, device: torch.device, conditions: Conditions, races: CloseRaces
) -> Outcome:
    launches, trace = list[Launch](), Trace(conditions.most_steps, conditions.deadline)
    engine_calls: list[EngineCall] = []

    def note(launch: Launch, proceed: Callable[[], Any]) -> Any:
        too_many = device.type == "cpu" and launch.programs > conditions.most_programs
        too_large = max(launch.blocks, default=0) > conditions.largest_block
        if too_many or too_large or prod(launch.blocks) > conditions.largest_tile:
            raise TooSlow
        if device.type == "cpu" and not launch.warmup:
            require_grid(launch)
        launches.append(launch)
        return proceed()

    def note_engine(outer: Any, function: Any, inputs: Any, constants: Any, proceed: Any) -> Any:
        if not function.is_built_in:
            engine_calls.append(EngineCall(function, inputs, constants, None))
        return outer(function, inputs, constants, proceed)

    try:
        with ExitStack() as stack:
            for each in (
                running_on(device),
                refreshing(),
                observing(note),
                tracing(trace),
                checking_memory(races),
            ):
                stack.enter_context(each)
            if device.type == "cpu" and conditions.processors:
                stack.enter_context(pretending(chip_of(device), conditions.processors))
            if device.type == "cpu":
                stack.enter_context(watching_engine(partial(note_engine, ENGINE_WATCHERS[-1])))
            if conditions.configuration is not None:
                stack.enter_context(untuned(conditions.configuration, conditions.rehearses))
            outcome = evaluate(candidate, call)
            if device.type == "cuda":
                torch.cuda.synchronize()
    except Exception as error:
        outcome = Outcome(call, fault=failure.of_error(error, candidate))
    return replace(outcome, launches=launches, engine_calls=engine_calls, trace=trace)


def run_fenced(
    candidate: Function,
    call: Call,
    device: torch.device,
    poison: int = POISONS[0],
    conditions: Conditions = _PLAINLY,
) -> Outcome:
    """Run it on a copy, with poison in and around every tensor, which shows what it should not touch."""
    with Fenced(poison) as fences:
        outcome = run(candidate, call.copy(), device, conditions=conditions)
    if not outcome.fault and fences.overrun():
        return replace(outcome, fault=Failure(WRONG, "it wrote outside a tensor", "out of bounds"))
    return outcome


def run_twice(candidate: Function, call: Call, device: torch.device) -> Outcome:
    """With two poisons, an element that is left unwritten differs between the runs."""
    outcomes, conditions = [], conditions_for(candidate, few_processors=True)
    for poison in POISONS:
        outcomes.append(outcome := run_fenced(candidate, call, device, poison, conditions))
        if outcome.fault:
            return outcome
    if reason := shared_memory(*outcomes):
        return replace(outcome, fault=Failure(WRONG, reason, "shared memory"))
    for first, second in zip(*(each.results for each in outcomes), strict=True):
        if isinstance(first, torch.Tensor) and (count := int(exact.differing(first, second).sum())):
            reason = f"{count} elements were left unwritten, or differ between runs"
            return replace(outcome, fault=Failure(WRONG, reason, "unwritten"))
    return outcome
