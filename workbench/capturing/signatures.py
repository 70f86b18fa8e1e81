"""Inferring one Signature from many calls."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from workbench.backend.device import resolve
from workbench.calls.call import Call, Function
from workbench.calls.case import Case
from workbench.calls.inference import inferred
from workbench.calls.inference.probing import Prober
from workbench.calls.signature import Signature
from workbench.calls.space import Space
from workbench.checking.checker import Checker
from workbench.checking.operator import Operator, as_operator
from workbench.errors import BadInput

_MOST_EXAMPLES = 4


def signature_of(cases: Sequence[Case], reference: Function | Operator) -> Signature:
    """The reference is probed on the most telling call, and the others are evidence without being run."""
    operator, checker = as_operator(reference), Checker(resolve(None))
    calls = {each.name: operator.naming(each.built(0, torch.device("meta"))) for each in cases}
    first = cases[0].name
    if other := next((name for name in calls if _outline(calls[name]) != _outline(calls[first])), None):
        raise BadInput(
            f"no one signature fits both {calls[first]} and {calls[other]}, whose arguments or ranks differ; "
            "give the cases no signature, and one is inferred for each kind"
        )
    problem = ""
    for case in sorted(cases, key=lambda each: _rank(calls[each.name]))[:_MOST_EXAMPLES]:
        example = checker.build(operator, case)
        others = [each.changed(state=example.state) for each in calls.values()]
        space = inferred(example, Prober(operator.reference, example), operator.signature, others=others)
        try:
            spaces = [Space.of(space.signature, each) for each in others]
        except BadInput as error:
            problem = str(error)
            continue
        largest = {name: max(each.sizes[name] for each in spaces) for name in space.free}
        varied = {name: n for name, n in largest.items() if any(each.sizes[name] < n for each in spaces)}
        return replace(space.signature, largest={**varied, **space.signature.largest})
    raise BadInput(f"no signature was found that all the calls fit, so declare one: {problem}")


def _outline(call: Call) -> dict[str, object]:
    return {name: x.dim() if torch.is_tensor(x) else type(x) for name, x in call.leaves().items()}


def _rank(call: Call) -> tuple[int, ...]:
    """Return a sort key that puts first the call which shows most about the signature.

    An axis of 1 hides its size. A negative id shows padding, and a repeated one that ids may repeat.
    """
    tensors = call.tensors().values()
    integers = [x for x in tensors if not x.is_meta and x.numel() and x.dtype in (torch.int32, torch.int64)]
    return (
        sum(n <= 1 for x in tensors for n in x.shape),
        -sum(int(x.min() < 0) + int(x.min() <= 0) + int(len(x.unique()) < x.numel()) for x in integers),
        sum(x.numel() for x in tensors),
    )
