"""All that running a Call produces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Number
from typing import Any

import torch

from workbench.backend.ahead_of_time import EngineCall
from workbench.backend.interpreter.trace import Trace
from workbench.backend.launches import Launch
from workbench.backend.torch_compat import gradients, pytree
from workbench.calls.call import Call, Function
from workbench.checking.running.failure import IN_BACKWARD, Failure
from workbench.checking.running.fences import poisoned_like


@dataclass(frozen=True)
class Outcome:
    """`arguments` are as the call left them, and `gradients` go by the names that messages give them.

    fault: what is amiss, if the run alone shows that.
    race: if programs wrote close values to one element, the race and the run in which the others won.
    launches, trace: what its kernels did. Only the interpreter fills a trace.
    has_graph: whether autograd could go back from any of its results.
    engine_calls: its calls of the user's own `@elementwise` functions, in the interpreter.
    """

    arguments: Call
    returned: Any = None
    gradients: Mapping[str, torch.Tensor | None] = field(default_factory=dict)
    fault: Failure | None = None
    race: "tuple[Failure, Outcome] | None" = None
    launches: Sequence[Launch] = ()
    engine_calls: Sequence[EngineCall] = ()
    trace: Trace = field(default_factory=Trace)
    has_graph: bool = False

    @cached_property
    def results(self) -> tuple[Any, ...]:
        return results_in(self.returned)

    def returns(self, tensor: torch.Tensor) -> bool:
        return any(tensor is each for each in self.results)


def results_in(returned: Any) -> tuple[Any, ...]:
    """List what a function returned, however it is nested. A Python number counts as a tensor."""
    if isinstance(returned, torch.Tensor):
        return (returned,)
    leaves = (each for each in pytree.tree_leaves(returned) if each is not None)
    return tuple(torch.as_tensor(each) if isinstance(each, Number) else each for each in leaves)


def variables(call: Call) -> dict[str, torch.Tensor]:
    """Return the tensors that need a gradient, each once, under the name of that gradient."""
    names = {x: name for name, x in reversed(call.tensors().items()) if x.requires_grad}
    return {f"the gradient of {name}": x for x, name in reversed(names.items())}


def backward(call: Call, wanted: Mapping[str, torch.Tensor], returned: Any) -> dict[str, torch.Tensor | None]:
    pairs = [
        (result, incoming)
        for result, incoming in zip(results_in(returned), call.incoming or (), strict=False)
        if incoming is not None and getattr(result, "requires_grad", False) and result.shape == incoming.shape
    ]
    found = gradients(pairs, tuple(wanted.values())) if pairs else [None] * len(wanted)
    return dict(zip(wanted, found, strict=True))


def evaluate(reference: Function, call: Call) -> Outcome:
    """Run a reference on these very arguments. Its errors are the study's, so they are not caught."""
    if call.incoming is None:
        return Outcome(call, call.bind(reference)())
    with torch.enable_grad():
        returned = call.bind(reference)()
    # The results are copied, since a backward pass may use their memory again.
    results = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), returned)
    try:
        found = backward(call, variables(call), returned)
    except Exception as error:
        error.add_note(IN_BACKWARD)
        raise
    has_graph = any(getattr(each, "requires_grad", False) for each in results_in(returned))
    return Outcome(call, results, found, has_graph=has_graph)


def shared_memory(first: Outcome, second: Outcome) -> str | None:
    def addresses(outcome: Outcome) -> set[int]:
        every = (*outcome.results, *outcome.gradients.values())
        return {x.data_ptr() for x in every if isinstance(x, torch.Tensor) and x.numel()}

    if addresses(first) & addresses(second):
        return (
            "two calls returned the same memory, so a result is overwritten or remembered; allocate each anew"
        )
    return None


def with_out(call: Call, like: Sequence[torch.Tensor]) -> Call:
    """Add `out=`, laid out like these results and poisoned."""
    outs = poisoned_like(like)
    return call.changed(kwargs={**call.kwargs, "out": outs[0] if len(outs) == 1 else tuple(outs)})


def with_incoming(reference: Function, call: Call, seed: int) -> Call:
    """If any argument needs a gradient, draw a random one for each result that depends on such."""
    if not variables(call):
        return call
    with torch.enable_grad():
        results = results_in(call.copy().bind(reference)())

    def drawn(position: int, like: torch.Tensor) -> torch.Tensor:
        if like.is_meta:
            return torch.empty(like.shape, dtype=like.dtype, device=like.device)
        # Another seed than that of the inputs keeps the gradient from being a copy of one.
        generator = torch.Generator(like.device).manual_seed(seed + 7919 * (1 + position))
        values = torch.randn(like.shape, generator=generator, device=like.device)
        # A lone value near zero would scale every gradient down to nothing.
        return (values if values.numel() > 1 else values.sign() / 2 + values).to(like.dtype)

    return call.changed(
        incoming=tuple(drawn(i, x) if x.requires_grad else None for i, x in enumerate(results))
    )
