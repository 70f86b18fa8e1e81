"""Asking the reference what a Call must produce."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from workbench.calls.call import Call
from workbench.checking.judging import bounds, exact
from workbench.checking.judging.tolerance import Source, Tolerance
from workbench.checking.operator import Operator, Ulps
from workbench.checking.reference import oracles, sensitivity
from workbench.checking.reference.expected import ORACLE_BATCH, Expected, Output
from workbench.checking.running.outcome import Outcome, evaluate
from workbench.errors import BadInput, ReferenceRaised


def expect(
    operator: Operator,
    call: Call,
    ulps: Ulps = None,
    start: tuple[Tolerance, ...] = (),
    whole: bool = False,
    example: Expected | None = None,
) -> Expected:
    """Ask the reference, and the oracle if there is one.

    start: for an elementwise operator, the tolerances that the reference's errors here are to widen.
    whole: whether the oracle is to judge every element, however many there are.
    example: what is expected of the call from which this one is derived.
    """
    tensors = call.tensors().values()
    on_cpu = all(x.is_cpu for x in tensors)
    # On the CPU, torch.lcm of the minimum can kill the process.
    blind = on_cpu and operator.oracle is not None and not any(x.is_floating_point() for x in tensors)
    try:
        reference, random = _ask(operator, call.map(torch.ones_like) if blind else call)
    except Exception as error:
        if example is None or isinstance(error, torch.OutOfMemoryError):
            raise
        raise ReferenceRaised from error
    outputs = tuple(_outputs(operator, call, reference))
    whole_numbers = example.whole_numbers if example else sensitivity.whole_numbers(call)
    expected = Expected(operator, call, reference, outputs, blind, random, example, whole_numbers)
    if not outputs:
        return expected

    oracle = operator.oracle_for(expected.dtype) if start else operator.oracle
    results = [each for each in outputs if each.role != "gradient"] if oracle or start else []
    references = [each.reference for each in results]
    right = [None] * len(results) if oracle else oracles.from_reference(operator.reference, call, references)
    starts = start or (Tolerance(source=Source.REFERENCE),) * len(results)
    held = [
        replace(x, exact=y, tolerance=t, elementwise=True)
        for x, y, t in zip(results, right, starts, strict=True)
    ]
    rest = [*bounds.held_to_float64(expected, outputs[len(results) :])]
    expected = replace(expected, outputs=(*held, *rest))
    if oracle and (whole or on_cpu or references[0].numel() <= 2 * ORACLE_BATCH):
        flat = expected.at(torch.arange(references[0].numel())).outputs
        held = [replace(x, exact=y.right.view(x.reference.shape)) for x, y in zip(held, flat, strict=True)]
    return replace(expected, outputs=(*held, *rest)).under(ulps).learnt()


def _ask(operator: Operator, call: Call) -> tuple[Outcome, bool]:
    """Return the reference's Outcome, and whether another call gives another."""
    try:
        before = random_state()
        outcome = evaluate(operator.reference, call.copy())
    except TypeError as error:
        cause = str(error).partition("\n")[0]
        raise BadInput(
            f"{_named(operator)} does not take this case's arguments: {cause}. In a study, "
            "give it the others as in `lambda x: x.sum(-1)`, or let `workbench new` find them."
        ) from error
    if exact.same(random_state(), before):
        return outcome, False
    again = evaluate(operator.reference, call.copy())
    first, second = ([*each.results, *each.arguments.tensors().values()] for each in (outcome, again))
    return outcome, not exact.same(first, second)


def _named(operator: Operator) -> str:
    return operator.name if operator.name == "the reference" else f"the reference {operator.name}"


def random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]


def _outputs(operator: Operator, call: Call, reference: Outcome) -> Iterator[Output]:
    given, left = call.tensors(), reference.arguments.tensors()
    for position, result in enumerate(reference.results):
        if not isinstance(result, torch.Tensor):
            raise BadInput(f"{_named(operator)} returns {type(result).__name__}, which is no tensor")
        name = f"output {position}" if len(reference.results) > 1 else "the result"
        before = next((given[key] for key, x in left.items() if x is result), None)
        updated = before is not None and not exact.same([result], [before])
        yield Output(name, "result", result.detach(), before=before if updated else None)
    free = operator.tensors_named(operator.overwrites, call)
    # The oracle of a function that returns nothing gives a value for each of its tensors.
    every = operator.oracle is not None and not reference.results
    for name, x in left.items() if every or not operator.oracle else ():
        if every or not (name in free or reference.returns(x) or exact.same([x], [given[name]])):
            yield Output(name, "argument", x.detach(), before=given[name].detach())
    for name, gradient in reference.gradients.items():
        if gradient is not None:
            yield Output(name, "gradient", gradient.to_dense())
