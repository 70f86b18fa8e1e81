"""Checking an elementwise function in one dtype: on its sweep, in awkward layouts, and on every input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import pandas as pd
import torch

from workbench.backend.torch_compat import pytree
from workbench.calls.call import Call, Function
from workbench.checking.judging.error_stats import ErrorStats
from workbench.checking.judging.judge import compare, judge
from workbench.checking.judging.tolerance import FROM_REFERENCE
from workbench.checking.reference.expected import Expected
from workbench.checking.running.outcome import evaluate, run_twice
from workbench.checking.variations import exhaustive as all_inputs
from workbench.checking.variations.plan import LAYOUTS, SIZES, Limits
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput
from workbench.kernels.elementwise.promotion import dtype_name

View = Callable[[torch.Tensor], torch.Tensor]

_MOST_LISTED = 32
_LENGTHS = (1, 17, 1023, 4099)


def check(
    function: Function,
    sweep: Expected,
    device: torch.device,
    exhaustive: bool,
    limits: Limits,
    shape: Sequence[int] | None = None,
) -> Verdict:
    """Judge a function on a sweep, which is laid into the form of `shape` if that has several dimensions."""
    operator, dtype = sweep.operator, sweep.call.args[0].dtype
    # Each awkward call has a size of its own, so none can be tried where sizes must stay.
    any_size = SIZES not in limits.skip and not limits.pin
    if shape and len(shape) > 1:
        function, any_size = partial(_in_form, function, shape), False
    verdict = _on_sweep(function, sweep, device)
    if verdict and any_size and (failure := _in_layouts(function, sweep, device, limits)) is not None:
        verdict = replace(verdict, status=failure.status, detail=failure.detail, call=failure.call)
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
    verdict = judge(outcome := run_twice(function, sweep.call, device), sweep)
    candidate = _listed(verdict.candidate, sweep)
    if verdict and not candidate.inputs:
        raise BadInput(f"the domain of {sweep.operator.name} holds none of the inputs that are tried")
    if candidate.inputs:
        values |= {
            "result": sweep.outputs_of(outcome)[0].detach().cpu(),
            "right result": sweep.outputs[0].right.cpu(),
        }
    columns = {"input": values["input 1"].double(), "reference": reference.errors, "ours": candidate.errors}
    errors = pd.DataFrame({name: column for name, column in columns.items() if column is not None})
    return replace(verdict, candidate=candidate, reference=reference, errors=errors, values=values)


def _listed(stats: ErrorStats, sweep: Expected) -> ErrorStats:
    """A sweep of every input is in the order of their bits, so a position names a misrounded input."""
    if stats.errors is None:
        return stats
    few = sum(x.itemsize for x in sweep.call.args) <= 2 and stats.misrounded <= _MOST_LISTED
    positions = stats.errors.nonzero().flatten().tolist() if few else None
    return replace(stats, errors=stats.errors.cpu(), misrounded_bits=positions)


def _in_layouts(function: Function, sweep: Expected, device: torch.device, limits: Limits) -> Verdict | None:
    """Return the first failure on awkward sizes and layouts, which are filled with the sweep's elements."""
    generator = torch.Generator().manual_seed(0)
    for kind, name, shape, views in _layouts(len(sweep.call.args)):
        if kind in limits.skip:
            continue
        picks = torch.randint(len(sweep.call.args[0]), (prod(shape),), generator=generator)
        expected = sweep.at(picks.view(shape))
        call = Call(*(view(x) for view, x in zip(views, expected.call.args, strict=True)))
        outcome = run_twice(function, call, device)
        # Refusing a layout is no fault, but misreading it is.
        if outcome.refused and not all(x.is_contiguous() for x in call.args):
            continue
        if not (sweep.blind or outcome.fault) and sweep.tolerances[0].source == FROM_REFERENCE:
            # torch's vector and scalar loops can disagree, so it is asked again in this layout.
            again = evaluate(sweep.operator.reference, call).results
            expected = expected.on(call, again, [each.right for each in expected.outputs])
        if not (verdict := judge(outcome, replace(expected, call=call))):
            way_out = f"If that is never asked of it, skip={kind!r} leaves such calls out."
            return replace(verdict, detail=f"{name}: {verdict.detail.rstrip('.: ')}. {way_out}")
    return None


def _layouts(count: int) -> Iterator[tuple[str, str, tuple[int, ...], list[View]]]:
    def same(x: torch.Tensor) -> torch.Tensor:
        return x

    def transposed(x: torch.Tensor) -> torch.Tensor:
        return x.t().contiguous().t()

    for size in _LENGTHS:
        yield SIZES, f"length {size}", (size,), [same] * count
    yield LAYOUTS, "shape (3, 5, 7)", (3, 5, 7), [same] * count
    yield LAYOUTS, "last input transposed", (33, 65), [*[same] * (count - 1), transposed]
    if count > 1:
        yield LAYOUTS, "all inputs transposed", (33, 65), [transposed] * count
    yield LAYOUTS, "every second element", (515,), [lambda x: x.repeat_interleave(2)[::2]] * count
    yield LAYOUTS, "padded rows", (9, 70), [lambda x: torch.cat([x, x[:, :31]], 1)[:, :70]] * count
