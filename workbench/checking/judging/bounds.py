"""The default tolerance of reductions, products, fused formulas and gradients, against float64.

It starts from the reference's own error and a floor. A kernel may round in other places than the
reference does, so one that exceeds this gets a second tolerance: what such rounding can do to the output.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from workbench.backend.operators import Intercepting, computes, in_float64
from workbench.backend.torch_compat import pytree, uncompiled
from workbench.calls.call import Call
from workbench.checking.judging import exact, ulp
from workbench.checking.judging.tolerance import Allowance, Tolerance, bias_of, near
from workbench.checking.reference.expected import Expected, Output
from workbench.checking.running.outcome import evaluate

# Two orders of summation err alike only on average.
MARGIN = 4
# By the bytes of a float, the floor in epsilons of the largest element. Wide floats are accumulators too,
# and a sum of thousands of terms in sequence errs by tens of epsilons.
_FLOOR = {1: 0, 2: 1.5, 4: 32, 8: 32}
# A variation is searched for gross faults, so its floor is this many times higher.
_COARSER = {1: 0, 2: 2, 4: 32, 8: 32}
_ENOUGH_RESULTS = 1024
_MOST_STEADY_ULPS = 32
_FEW_RESULTS = 16
_SAMPLED = 1 << 16

SOURCE = "the reference's error against float64"
_WITHOUT_FLOAT64 = "the dtype alone, since the reference does not run in float64"
_ROUNDING = "how far rounding can move the reference's result"


def held_to_float64(
    expected: Expected, outputs: Sequence[Output], example: Expected | None
) -> Iterator[Output]:
    """Give each output its exact values and its first tolerance."""
    wide = outputs_in_float64(expected, expected.call.widened()) if outputs and not expected.random else {}
    examples = {each.name: each for each in example.outputs} if example else {}
    for output in outputs:
        precise, reference = wide.get(output.name), output.reference
        if reference.is_floating_point() and reference.itemsize > 1:
            right = reference if precise is None else ulp.round_once(precise.double(), reference.dtype)
            output = replace(output, exact=right)
            tolerance = _first(
                output, SOURCE if precise is not None else _WITHOUT_FLOAT64, examples.get(output.name)
            )
        elif reference.is_complex():
            output, scale = replace(output, exact=reference), _largest(reference.abs())
            tolerance = Tolerance(0, _WITHOUT_FLOAT64, _FLOOR[4] * torch.finfo(reference.dtype).eps * scale)
        else:
            # An integer that depends on rounded floats may also be the one that float64 gives.
            output, tolerance = replace(output, exact=reference), Tolerance(0, "exact values")
            if precise is not None and precise.dtype == reference.dtype:
                tolerance = tolerance.allowing(_equal_to(precise))
        yield replace(output, tolerance=tolerance)


def _equal_to(other: torch.Tensor) -> Allowance:
    return lambda got, _: ~exact.differing(got, other)


def _first(output: Output, source: str, example: Output | None) -> Tolerance:
    right, reference, info = output.right, output.reference, torch.finfo(output.reference.dtype)
    floor, coarser = _FLOOR[right.itemsize], _COARSER[right.itemsize] if example else 1
    errors, scale = ulp.distance(reference, right), _largest(right)
    # GPUs flush float32 subnormals in many functions, and float16's lose their digits.
    least = max(torch.finfo(torch.float32).tiny * (right.itemsize < 8), 2 * info.tiny * info.eps)
    one_sign = bool((right >= 0).all() or (right <= 0).all())
    steady = one_sign and right.numel() >= _ENOUGH_RESULTS and not example and output.before is None
    if steady and (worst := float(errors.max())) <= _MOST_STEADY_ULPS:
        # Nothing cancels, so small results must be as good as large ones.
        relative = max(MARGIN * worst, MARGIN, 4 * floor * (right.itemsize > 2))
        return Tolerance(relative, source, least, bias=_most_bias(output, info))
    ulps = MARGIN * coarser
    if output.before is not None and (change := _largest(right.double() - output.before.double())) < scale:
        # An update can be far smaller than what it is added to, and must still be right.
        scale, ulps = change, coarser * (1 if right.itemsize == 2 else MARGIN)
    if example and (right.numel() < _FEW_RESULTS or scale < 1e-3 * _largest(example.right)):
        # Here a few results may be small by chance, or all cancel.
        least = max(least, example.tolerance.absolute)
    gap = _largest(torch.where(errors > 1, reference.double() - right.double(), 0))
    absolute = max(MARGIN * gap, coarser * floor * info.eps * scale, least)
    return Tolerance(ulps, source, absolute, bias=None if example else _most_bias(output, info))


def _most_bias(output: Output, info: torch.finfo) -> float:
    """A factor that is rounded once or twice, such as a mean's 1/n, moves all elements alike."""
    own, _ = bias_of(output.reference, output.right, output.before)
    return (1 if info.bits == 16 else 2 * _FLOOR[4]) * info.eps + 2 * abs(own)


def with_rounding(expected: Expected) -> Expected | None:
    """Widen the first tolerances by what float64 runs show, once their inputs or their steps are rounded."""
    chosen = [each for each in expected.outputs if each.tolerance.source == SOURCE]
    # In a variation, ties that the example lacks must not make indices wrong.
    chosen += [
        each
        for each in expected.outputs
        if expected.variation and not each.reference.is_floating_point() and not each.elementwise
    ]
    floats = [x.dtype for x in expected.call.tensors().values() if x.is_floating_point() and x.itemsize > 1]
    if not chosen or not floats or not (still := outputs_in_float64(expected, expected.call.widened())):
        return None
    coarsest = max(floats, key=lambda dtype: torch.finfo(dtype).eps)
    few = expected.variation or min(each.reference.numel() for each in chosen) < _ENOUGH_RESULTS
    accumulator = _FLOOR[4] * torch.finfo(torch.promote_types(coarsest, torch.float32)).eps
    step = max(accumulator, torch.finfo(coarsest).eps / 2 * few)
    shifts = {each.name: torch.zeros_like(each.reference, dtype=torch.float64) for each in chosen}
    for seed in range(4 if few else 1):
        runs = [
            partial(outputs_in_float64, expected, _perturbed(expected.call, sign * step, seed))
            for sign in (1, -1)
        ]
        runs.append(partial(outputs_in_float64, expected, expected.call.widened(), _Rounding(coarsest, seed)))
        for found in (run() for run in runs):
            for name in shifts.keys() & found.keys() & still.keys():
                shift = (found[name].double() - still[name].double()).abs().nan_to_num(0, 0, 0)
                shifts[name] = torch.maximum(shifts[name], shift)
    return expected.holding(
        _second(each, shifts[each.name], coarsest) if each.name in shifts else each.tolerance
        for each in expected.outputs
    )


def _second(output: Output, shifts: torch.Tensor, coarsest: torch.dtype) -> Tolerance:
    tolerance, right = output.tolerance, output.right
    if not right.is_floating_point():
        return tolerance.allowing(lambda got, _: shifts > 0)
    if not shifts.numel():
        return tolerance
    if tolerance.bias is not None:
        tolerance = replace(tolerance, bias=max(tolerance.bias, _most_bias(output, torch.finfo(coarsest))))
    relative = _largest(torch.where(right.abs() > tolerance.absolute, shifts / right.double().abs(), 0))
    if tolerance.absolute < torch.finfo(right.dtype).eps ** 2 * _largest(right) and relative < 0.25:
        return replace(
            tolerance,
            ulps=max(tolerance.ulps, round(4 * relative / torch.finfo(right.dtype).eps)),
            source=_ROUNDING,
        )
    # A few elements jump, as where a ReLU's input changes sign. They get room, but give none to the rest.
    sample = shifts.flatten()[:: shifts.numel() // _SAMPLED | 1]
    usual = 2 * min(float(shifts.max()), 6 * float(sample.quantile(0.9)))
    widened = replace(tolerance, absolute=max(tolerance.absolute, usual), source=_ROUNDING)
    return widened.allowing(near(right, 2 * shifts))


class _Rounding:
    """It moves each computed value by up to half a step of the dtype, unless the dtype holds it."""

    def __init__(self, dtype: torch.dtype, seed: int) -> None:
        self._dtype, self._seed = dtype, seed

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = in_float64(op, args, kwargs)
        for x in pytree.tree_leaves(result) if computes(op) else ():
            if isinstance(x, torch.Tensor) and x.dtype == torch.float64:
                self._seed += 101
                noise = _noise(x, self._seed) * (x != x.to(self._dtype)) * torch.finfo(self._dtype).eps / 2
                x.mul_(1 + noise)
        return result


def _perturbed(call: Call, step: float, seed: int) -> Call:
    """Whole numbers, such as positions and masks, stay. A zero among others moves just off its kink."""
    call = call.widened()
    for position, x in enumerate(
        each.detach() for each in call.flatten()[0] if isinstance(each, torch.Tensor)
    ):
        if x.dtype == torch.float64 and 0 not in x.stride() and not torch.equal(x, x.round()):
            noise = _noise(x, 1000 * seed + position) * step
            x.copy_(x * (1 + noise) + noise * 1e-30 * (x == 0))
    return call


def _noise(like: torch.Tensor, seed: int) -> torch.Tensor:
    generator = torch.Generator(like.device).manual_seed(seed)
    return torch.empty(like.shape, dtype=torch.float64, device=like.device).uniform_(
        -1, 1, generator=generator
    )


def outputs_in_float64(
    expected: Expected, call: Call, handler: Any = in_float64
) -> Mapping[str, torch.Tensor]:
    """Return the reference's outputs by name, or none if it does not run in float64."""
    try:
        with Intercepting(handler), uncompiled():
            outcome = evaluate(expected.operator.reference, call)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return {}
    pairs = zip(expected.outputs, expected.as_pure().outputs_of(outcome), strict=True)
    return {x.name: y.detach().to_dense() for x, y in pairs if y is not None and y.shape == x.reference.shape}


def _largest(x: torch.Tensor) -> float:
    return float(x.abs().nan_to_num(0, 0, 0).max()) if x.numel() else 0.0
