"""What is expected of a variation, if it is a fair test at all."""

from dataclasses import replace

import torch

from workbench.calls.call import Call
from workbench.calls.roles import Ids, Lengths
from workbench.calls.space import Invalid, Space
from workbench.checking.judging import contracts, exact
from workbench.checking.judging.judge import judge
from workbench.checking.judging.tolerance import Source, Tolerance
from workbench.checking.operator import Ulps
from workbench.checking.reference.asking import expect
from workbench.checking.reference.expected import Expected, Output
from workbench.checking.reference.sensitivity import outputs_in_float64
from workbench.checking.running.outcome import evaluate
from workbench.checking.variations.edits import Edit, NotApplicable
from workbench.checking.variations.variation import Origin, Variation
from workbench.errors import BadInput, ReferenceRaised


def expected_of(
    variation: Variation, origin: Origin, example: Expected, ulps: Ulps, start: tuple[Tolerance, ...]
) -> tuple[Space, Expected]:
    """Raise Invalid, with the cause, where the reference has no meaningful answer."""
    by_name = {each.name: each for each in variation.edits}
    space = origin.made(variation)
    if "offset" in by_name and any(x.is_cuda for x in space.call.tensors().values()):
        # Some of torch's own kernels crash the GPU on an unaligned tensor, so only the candidate gets one.
        aligned = replace(variation, edits=tuple(each for each in variation.edits if each.name != "offset"))
        _, expected = expected_of(aligned, origin, example, ulps, start)
        return space, replace(expected, given=space.call)
    try:
        expected = expect(example.operator, space.call, ulps, start, example=example)
        if "nan" in by_name:
            return space, _where_it_depends(expected, by_name["nan"], variation, origin)
        if "hard" in by_name:
            expected = expected.holding(
                x.tolerance.allowing(lambda *_, x=x: _is_unstable(x)) for x in expected.outputs
            )
        elif not start and not _is_meaningful(expected):
            raise Invalid("the reference gives NaN or overflows")
        contracts.applied(expected)
    except ReferenceRaised:
        raise Invalid("the reference raised an error") from None
    except BadInput:
        raise Invalid("the contract does not hold for the reference") from None
    if not start and not judge(expected.reference, expected.as_pure()):
        raise Invalid("the tolerance would accept a kernel that does nothing")
    if "unused nan" in by_name:
        expected = _with_unused_poisoned(expected, by_name["unused nan"], space)
    return space, expected


def _is_unstable(output: Output) -> torch.Tensor:
    return ~(output.reference.double() - output.right.double()).isfinite()


def _is_meaningful(expected: Expected) -> bool:
    """The reference must give numbers, and overflow only where it does so in float64 too."""
    for output in expected.outputs:
        if output.reference.is_floating_point() and output.reference.numel():
            narrow, right = (
                x.double()
                for x in (output.reference, output.reference if output.exact is None else output.exact)
            )
            if (
                narrow.isnan().any()
                or right.isnan().any()
                or narrow.isinf().all()
                or not torch.equal(narrow.isinf(), right.isinf())
            ):
                return False
    return bool(expected.outputs)


def _where_it_depends(expected: Expected, edit: Edit, variation: Variation, origin: Origin) -> Expected:
    """Judge only the results that are NaN, and that would change with a number in the NaN's place.

    A reference also gives NaN where it multiplies one by zero, which a kernel is free to skip.
    """
    runs = []
    for sign in (1, -1):
        edits = tuple(each._replace(parameter=sign) if each is edit else each for each in variation.edits)
        runs.append(outputs_in_float64(expected, origin.made(replace(variation, edits=edits)).call.widened()))
    outputs, any_depends = [], False
    for output in expected.outputs:
        depends = torch.zeros_like(output.reference, dtype=torch.bool)
        if (
            output.reference.is_floating_point()
            and output.role != "gradient"
            and all(output.name in x for x in runs)
        ):
            high, low = (each[output.name].double() for each in runs)
            depends = output.reference.double().isnan() & ((high - low).abs() > 1e-6 * high.abs())
        any_depends |= bool(depends.any())
        tolerance = Tolerance(0, Source.NAN).allowing(lambda *_, others=~depends: others)
        outputs.append(replace(output, exact=output.reference, tolerance=tolerance))
    if not any_depends:
        raise NotApplicable
    return replace(expected, outputs=tuple(outputs))


def _with_unused_poisoned(expected: Expected, edit: Edit, space: Space) -> Expected:
    """Put NaN wherever the reference's gradient is zero, and its results stay as they are.

    A reference may gather whole pages and then mask them, and so give NaN itself. For a tensor that ids or
    lengths point into, it is enough that any large number leaves its results alone.
    """
    unused = _without_gradient(expected, edit.targets)
    bounds = {name for role in space.having(Ids | Lengths).values() for name in role.bounds[0].names}

    def filled(names: list[str], value: float) -> Call:
        call = expected.call.copy()
        for name in names:
            call.tensors()[name].detach().masked_fill_(unused[name], value)
        return call

    def is_unused(name: str) -> bool:
        pointed_into = any(bounds.intersection(size.names) for size in space.roles[name].axes)
        # A backward pass may rightly give NaN wherever its input has one, as torch's cross entropy does.
        pointed_into &= not tensors[name].requires_grad
        wanted = [each.reference for each in expected.outputs]
        for values in ([torch.nan], [1e4, -1e4])[: 1 + pointed_into]:
            outcomes = (evaluate(expected.operator.reference, filled([name], each)) for each in values)
            if all(exact.same(expected.as_pure().outputs_of(each), wanted) for each in outcomes):
                return True
        return False

    tensors = expected.call.tensors()
    if not (
        names := [x for x in unused if unused[x].any() and 0 not in tensors[x].stride() and is_unused(x)]
    ):
        raise NotApplicable
    return replace(expected, given=filled(names, torch.nan))


def _without_gradient(expected: Expected, names: tuple[str, ...]) -> dict[str, torch.Tensor]:
    call = expected.call.changed(incoming=None).map(lambda x: x.detach().clone())
    leaves = {name: call.tensors()[name].requires_grad_() for name in names}
    try:
        with torch.enable_grad():
            outcome = evaluate(expected.operator.reference, call)
            outputs = [x for x in (*outcome.results, *call.tensors().values()) if x.grad_fn]
            weights = [torch.rand_like(x) + 0.5 for x in outputs]
            found = torch.autograd.grad(outputs, [*leaves.values()], weights, allow_unused=True)
    except RuntimeError:  # The reference has no gradient.
        return {}
    return {name: each == 0 for name, each in zip(leaves, found, strict=True) if each is not None}
