"""`check` and `assert_correct`: a study's checks on one function, with no logs and no timing."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from workbench.backend.device import TARGET, resolve
from workbench.calls.call import Function, as_call
from workbench.calls.case import Case, parse_dtype
from workbench.calls.signature import Signature
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.operator import Arguments, Operator, Ulps, as_operator, check_ulps
from workbench.checking.variations import elementwise
from workbench.checking.variations.limits import BUDGET, SECONDS, limits
from workbench.checking.variations.sweep import swept
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput
from workbench.provenance.refresh import require_launcher
from workbench.provenance.source import source_of

_LENGTH_FOR_GRADIENTS = 4096


def check(
    function: Function,
    reference: Function | Operator,
    dtype: torch.dtype | str | None = None,
    *,
    example: Any = None,
    backward: bool = False,
    device: torch.device | str | None = None,
    ulps: Ulps = None,
    exhaustive: bool = False,
    signature: Signature | None = None,
    contract: Any = None,
    overwrites: Arguments = None,
    result_in: Arguments = None,
    budget: int = BUDGET,
    seconds: float = SECONDS,
    pin: Iterable[str | int] | str | int = (),
    skip: Iterable[str] | str = (),
    seed: int = 0,
    target: str = TARGET,
) -> Verdict:
    """Judge a function against a reference, on an example and on the variations that are derived from it.

    dtype: in place of an example, it declares the function elementwise, for tensors of any shape.
    example: a tuple of arguments, a Call or a Case. It is never changed, and sets the default device.
    ulps: the error allowed, in place of the operator's contract.
    exhaustive: on a GPU, go on to all 2^32 inputs of an elementwise function that has that many.
    budget, seconds: the most variations, and the time after which no more are tried.
    pin, skip: the sizes that stay, and the kinds or names of the variations that are left out.
    target: with no GPU, the chip that launches are compiled for and held to, such as "sm_80".
    signature, backward, contract, overwrites, result_in: these are as in an Operator.
    """
    terms = {"backward": backward, "contract": contract, "overwrites": overwrites, "result_in": result_in}
    operator = as_operator(reference).declaring(signature=signature, **terms)
    bounds = limits(budget, pin, skip, seconds)
    check_ulps(ulps)
    require_launcher(function)
    if not isinstance(seed, int):
        raise BadInput(f"seed is a whole number, not {seed!r}")
    if (dtype is None) == (example is None) or isinstance(dtype, torch.Tensor | tuple):
        raise BadInput(
            "give either example=(...), the arguments of one call, or a dtype for an elementwise function"
        )
    if example is None or isinstance(example, Case):
        case, place = example or Case(dtype, _LENGTH_FOR_GRADIENTS), resolve(device)
    else:
        call = as_call(example)
        on_gpus = [x.device for x in call.tensors().values() if x.is_cuda]
        place = resolve(device or (on_gpus[0] if on_gpus else "cpu"))
        # With no device named, a lone number that the example keeps on the CPU stays there.
        case = Case(name="example", build=lambda _: call.copy(place) if device else call)
    if exhaustive and place.type == "cpu":
        raise BadInput("an exhaustive check needs a GPU: the interpreter would take hours")

    candidate = Candidate(operator, function, source_of(function), [case], ulps)
    checker = Checker(place, seed, exhaustive, bounds, target)
    with checker.working_on(candidate):
        if dtype is not None:
            sweep = swept(operator, parse_dtype(dtype), place).under(ulps)
            verdict = elementwise.check(function, sweep, ulps, place, exhaustive, bounds)
            if not verdict or not operator.backward:
                return verdict
        return _on_example(checker, candidate)


def assert_correct(
    function: Function, reference: Function | Operator, dtype: Any = None, **options: Any
) -> None:
    """Raise an AssertionError with the verdict unless `check` passes."""
    __tracebackhide__ = True
    if not (verdict := check(function, reference, dtype, **options)):
        raise AssertionError(f"{verdict.status}: {verdict.detail}")


def _on_example(checker: Checker, candidate: Candidate) -> Verdict:
    *hard_inputs, case = checker.rows(candidate)
    verdict = checker.check(candidate, case)
    if isinstance(case, Case) and case != candidate.cases[0]:
        shrunk = checker.build(candidate.operator, case)
        verdict = replace(verdict, detail=f"The interpreter ran it as {shrunk}: {verdict.detail}")
    for row in hard_inputs if verdict else ():
        found = checker.check(candidate, row)
        detail = (
            f"{verdict.detail.rstrip('.')}. On hard values: {found.detail}"
            if found
            else f"on hard values: {found.detail}"
        )
        verdict = replace(
            found,
            detail=detail,
            variations=verdict.variations,
            refused=verdict.refused,
            signature=verdict.signature,
            coverage=verdict.coverage,
            limits=verdict.limits,
        )
    return verdict
