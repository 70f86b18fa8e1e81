"""The passes that are timed and profiled apart: forward, backward, and the whole step."""

from collections.abc import Callable
from typing import Any

import torch

from workbench.calls.call import Call, Function
from workbench.checking.reference.expected import Expected
from workbench.checking.reference.touched import touched
from workbench.checking.running.outcome import Outcome, backward, variables
from workbench.profiling import floor
from workbench.profiling.events import Step
from workbench.records.format import BACKWARD, FORWARD


def step_of(function: Function, which: str, watch: Callable[[Outcome], None] | None, call: Call) -> Step:
    """Make the step that runs one pass of a function. `watch` is shown what that gave."""
    forward, wanted, held = call.bind(function), variables(call) if which != FORWARD else {}, []

    def after(given: Any) -> None:
        if watch:
            watch(Outcome(call, given) if which == FORWARD else Outcome(call, gradients=given))

    if which == FORWARD:
        return Step(forward, after=after)
    if which == BACKWARD:
        return Step(
            lambda: backward(call, wanted, held.pop()), lambda: held.append(forward()), after, once=True
        )
    return Step(lambda: backward(call, wanted, forward()), after=after)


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
