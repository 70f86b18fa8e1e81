"""The passes that are timed and profiled apart: forward, backward, and the whole step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.calls.call import Call, Function, as_call
from workbench.checking.reference.expected import Expected
from workbench.checking.reference.touched import touched
from workbench.checking.running.outcome import Outcome, backward, variables
from workbench.profiling import floor
from workbench.profiling.events import Step
from workbench.records.format import BACKWARD, FORWARD


@dataclass(frozen=True)
class Prepared:
    """A rival whose arguments are first put into its own form, which takes no part in its time."""

    prepare: Function
    kernel: Function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.bound(*args, **kwargs)()

    def bound(self, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        return as_call(self.prepare(*args, **kwargs)).bind(self.kernel)


def step_of(function: Function, which: str, watch: Callable[[Outcome], None] | None, call: Call) -> Step:
    """Make the step that runs one pass of a function. `watch` is shown what that gave."""
    wanted = variables(call) if which != FORWARD else {}
    prepared: list[Any] = []
    results: list[Any] = []
    forward = call.bind(function)
    if isinstance(function, Prepared):
        forward = call.bind(lambda *_, **__: prepared[0]())

    def before() -> None:
        if isinstance(function, Prepared):
            prepared[:] = [call.bind(function.bound)()]
        if which == BACKWARD:
            results.append(forward())

    def after(given: Any) -> None:
        prepared.clear()
        if watch:
            watch(Outcome(call, given) if which == FORWARD else Outcome(call, gradients=given))

    if which == FORWARD:
        return Step(forward, before, after)
    if which == BACKWARD:
        return Step(lambda: backward(call, wanted, results.pop()), before, after, once=True)
    # A backward pass frees the graph that `prepare` made, so each step needs its own.
    return Step(lambda: backward(call, wanted, forward()), before, after, once=isinstance(function, Prepared))


def traffic(expected: Expected, which: str, stated: int | None) -> floor.Traffic:
    """Return the bytes that one pass must move. `stated` is the case's own count for the forward pass."""
    if which == BACKWARD:
        return _backward_traffic(expected)
    forward = floor.traffic_of(*touched(expected), stated)
    if which == FORWARD:
        return forward
    back = _backward_traffic(expected)
    return floor.Traffic(forward.read + back.read, forward.written + back.written)


def _backward_traffic(expected: Expected) -> floor.Traffic:
    """A backward pass reads the incoming gradients and what was saved, and writes the inputs' gradients."""
    call = expected.call
    inputs = list(call.tensors().values())
    saved: list[torch.Tensor] = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.detach()), lambda _: None):  # type: ignore[arg-type,return-value]
        call.copy().bind(expected.operator.reference)()
    gradients = [x.reference for x in expected.outputs if x.role == "gradient"]
    # A kernel can always work from the inputs again, where the reference saves more than those.
    options = (floor.traffic_of([*(call.incoming or ()), *each], gradients) for each in (inputs, saved))
    return min(options, key=lambda each: sum(each.read))
