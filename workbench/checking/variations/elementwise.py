"""Checking an elementwise function in one dtype: on its sweep, in other shapes and layouts, and on every
input.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import pandas as pd
import torch

from workbench.backend.torch_compat import pytree
from workbench.calls.call import Function
from workbench.calls.signature import Signature
from workbench.calls.space import Space
from workbench.checking.explaining import findings
from workbench.checking.explaining.reproducer import Reproducer
from workbench.checking.judging.error_stats import ErrorStats
from workbench.checking.judging.judge import compare, judge
from workbench.checking.operator import Ulps
from workbench.checking.production.limits import reach_of
from workbench.checking.reference.asking import expect
from workbench.checking.reference.expected import Expected
from workbench.checking.running.on_the_chip import as_on_the_chip
from workbench.checking.running.run import conditions_for, run_twice
from workbench.checking.variations import exhaustive as all_inputs
from workbench.checking.variations.edits import SIZES, STATE
from workbench.checking.variations.limits import Limits
from workbench.checking.variations.search import Search
from workbench.checking.variations.trials import Trials
from workbench.checking.variations.variation import Origin
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.records.format import FAILED, WRONG

_MOST_LISTED = 32
# Blocks divide this length, so that it passes as the sweep did, and a failure needs a variation.
_LENGTH = 2048


def check(
    function: Function,
    sweep: Expected,
    ulps: Ulps,
    device: torch.device,
    exhaustive: bool,
    limits: Limits,
    shape: Sequence[int] | None = None,
) -> Verdict:
    """Judge a function on a sweep, which is laid into the form of `shape` if that has several dimensions."""
    operator, dtype = sweep.operator, sweep.call.args[0].dtype
    # Each other shape has a size of its own, so none can be tried where sizes must stay.
    any_size = SIZES not in limits.skip and not limits.pin
    if shape and len(shape) > 1:
        function, any_size = partial(_in_form, function, shape), False
    verdict = _on_sweep(function, sweep, device)
    if verdict and any_size:
        verdict = _in_other_shapes(verdict, function, sweep, ulps, device, limits)
    # A kernel that only errs in value goes on, so that the counts and the smallest input are final.
    if exhaustive and all_inputs.applies(sweep.call) and (verdict or verdict.candidate.failing):
        verdict = replace(all_inputs.check(function, sweep, device), values=verdict.values)
    if verdict.candidate.failing and dtype == torch.float64 and not operator.oracle_for(dtype):
        hint = "In float64 that is only the reference's own result: allow some ULPs, or give an oracle."
        verdict = replace(verdict, detail=f"{verdict.detail} {hint}")
    return replace(verdict, title=f"{operator.name}, {dtype_name(dtype)}")


def _in_form(function: Function, shape: Sequence[int], *inputs: torch.Tensor) -> Any:
    """Call a function with flat inputs repeated to this shape, or to a multiple of its first dimension."""
    count = len(inputs[0])
    form = (shape[0] * -(-count // prod(shape)), *shape[1:])
    laid = [
        x.new_empty(form).copy_(x.repeat(-(-prod(form) // count))[: prod(form)].view(form)) for x in inputs
    ]
    returned = function(*laid)
    for x, each in zip(inputs, laid, strict=True):
        x.copy_(each.flatten()[:count])
    return pytree.tree_map_only(
        torch.Tensor, lambda x: x.flatten()[:count] if x.shape == form else x, returned
    )


def _on_sweep(function: Function, sweep: Expected, device: torch.device) -> Verdict:
    # These are read first, since a kernel that crashes the GPU leaves nothing readable.
    values = {f"input {i + 1}": x.cpu() for i, x in enumerate(sweep.call.args)}
    references = {each.name: each.reference for each in sweep.outputs}
    reference = ErrorStats() if sweep.blind else _listed(compare(references, sweep).reference, sweep)
    outcome = run_twice(function, sweep.call, device)
    verdict = judge(as_on_the_chip(outcome, function) if device.type == "cpu" else outcome, sweep)
    candidate = _listed(verdict.candidate, sweep)
    if verdict and not candidate.inputs:
        raise BadInput(f"the domain of {sweep.operator.name} holds none of the inputs that are tried")
    if candidate.inputs:
        values |= {
            "result": sweep.outputs_of(outcome)[0].detach().cpu(),
            "right result": sweep.outputs[0].right.cpu(),
        }
    first = values["input 1"].double() if values["input 1"].is_floating_point() else values["input 1"].long()
    columns = {"input": first, "reference": reference.errors, "ours": candidate.errors}
    errors = pd.DataFrame({name: column for name, column in columns.items() if column is not None})
    if verdict.status in (WRONG, FAILED):
        verdict = replace(
            verdict, subject=Reproducer(function, _telling(verdict, sweep), (), verdict.failure)
        )
    return replace(verdict, candidate=candidate, reference=reference, errors=errors, values=values)


def _telling(verdict: Verdict, sweep: Expected) -> Expected:
    """Keep the one input that the message names, if it names one."""
    return sweep.at(verdict.mismatches[0].telling()[0][None]) if verdict.mismatches else sweep


def _listed(stats: ErrorStats, sweep: Expected) -> ErrorStats:
    """A sweep of every input is in the order of their bits, so a position names a misrounded input."""
    if stats.errors is None:
        return stats
    few = sum(x.itemsize for x in sweep.call.args) <= 2 and stats.misrounded <= _MOST_LISTED
    positions = stats.errors.nonzero().flatten().tolist() if few else None
    return replace(stats, errors=stats.errors.cpu(), misrounded_bits=positions)


def _in_other_shapes(
    passed: Verdict, function: Function, sweep: Expected, ulps: Ulps, device: torch.device, limits: Limits
) -> Verdict:
    """Some of the sweep's elements make an example, which is varied as any other."""
    operator, generator = sweep.operator, torch.Generator().manual_seed(0)
    picks = torch.randint(len(sweep.call.args[0]), (_LENGTH,), generator=generator)
    call = operator.naming(sweep.at(picks).call)
    origin = Origin(Space.of(Signature(dict.fromkeys(call.tensors(), "length")), call), operator.reference)
    example = expect(operator, call, ulps, sweep.tolerances)
    conditions = conditions_for(function, few_processors=True)
    trials = Trials(function, example, origin, device, ulps, sweep.tolerances, conditions=conditions)
    found = Search(trials, Limits(skip=(*limits.skip, STATE), seconds=limits.seconds), any_shape=True).run()
    if found.faults:
        figures = {name: getattr(passed, name) for name in ("candidate", "reference", "errors", "values")}
        return replace(findings.of_faults(found, trials), **figures)
    refused = findings.of_pass(passed, found, origin).refused
    more = f". It refused {len(refused)} other calls, such as {refused[0]}" if refused else ""
    passed = replace(passed, detail=passed.detail + more, refused=refused, coverage=found.coverage)
    return findings.with_reach(passed, reach_of(function, origin.space, {}, limits.seconds_for_reach))
