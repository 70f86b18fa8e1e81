"""The default tolerance: one bound for each element, around the reference's result in float64.

    bound = 4 * the reference's own error + 8 * the usual error + a floor

The usual error is the reference's typical one, together with how far rounding moves the element. Measuring
that takes many runs of the reference, so it counts as zero until a kernel needs it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from workbench.checking.judging import exact, ulp
from workbench.checking.judging.aggregate import bias_of, mass_of, sample, typical
from workbench.checking.judging.tolerance import Bound, Source, Tolerance
from workbench.checking.reference import sensitivity
from workbench.checking.reference.expected import Expected, Output

# A kernel sums in another order than the reference, so their errors are alike only on average.
_OWN_ERRORS = 4
# Among millions of elements one errs by six standard deviations, and the usual error is itself an estimate.
_USUAL_ERRORS = 8
_ULPS = 4
# The floor is this many steps of the accumulator, which is 128 epsilons of float32 for short sums.
_STEPS = 4
_LEAST_RELATIVE, _MOST_RELATIVE_ULPS = 256, 64
# However sensitive each element is, their sizes together stay within this share of the right ones.
_LEAST_MASS = 0.5
# The seeds of the noisy runs, a few at first and more if the kernel is still beyond its bound.
_STAGES = (range(2), range(2, 8))


@dataclass
class _Shifts:
    """How far the noisy runs moved one output: each element's sum of squares, and the most as a whole."""

    squares: torch.Tensor
    runs: int = 0
    bias: float = 0.0
    mass: float = 0.0


def held_to_float64(expected: Expected, outputs: Sequence[Output]) -> Iterator[Output]:
    """Give each output its exact values and its tolerance, before any sensitivity is measured."""
    wide = {}
    if outputs and not expected.random:
        wide = dict(sensitivity.outputs_in_float64(expected, expected.call.widened()))
    moved, on_a_gpu = None, sensitivity.gradients_as_on_a_gpu(expected)
    for output in outputs:
        precise, reference = wide.get(output.name), output.reference
        if reference.is_complex():
            limit = (
                _STEPS
                * sensitivity.accumulator_step(expected.call, reference.real.dtype)
                * typical(reference)
            )
            bound = Bound(reference, torch.tensor(limit))
            yield replace(output, exact=reference, tolerance=Tolerance(0, Source.DTYPE, bound))
        elif not reference.is_floating_point() or reference.itemsize == 1:
            tolerance = Tolerance(0, Source.EXACT)
            # An integer that depends on rounded floats may also be the one that float64 gives.
            if precise is not None and precise.dtype == reference.dtype:
                tolerance = tolerance.allowing(lambda got, _, other=precise: ~exact.differing(got, other))  # type: ignore[misc]
            yield replace(output, exact=reference, tolerance=tolerance)
        else:
            centre = (reference if precise is None else precise).double()
            right = ulp.round_once(centre, reference.dtype)
            output = replace(output, exact=right, as_on_a_gpu=on_a_gpu.get(output.name))
            example = expected.of_example(output)
            may_be_moved = example is None or example.tolerance.source is Source.MOVED
            if precise is not None and may_be_moved and exact.same([reference], [output.right]):
                moved = sensitivity.only_moved(expected, wide) if moved is None else moved
            if may_be_moved and output.name in (moved or ()):
                # Moving a value through a `where` or a maximum may change the sign of a zero.
                bound = Bound(output.right, torch.tensor(0.0))
                yield replace(output, tolerance=Tolerance(0, Source.MOVED, bound))
            else:
                source = Source.DTYPE if precise is None else Source.MEASURED
                yield replace(output, tolerance=_tolerance(output, centre, source, expected))


def with_sensitivity(expected: Expected) -> Iterator[Expected]:
    """Yield what is expected with the sensitivity measured, ever more closely."""
    chosen = [x for x in expected.outputs if x.tolerance.source is Source.MEASURED]
    # In a variation, ties that the example lacks must not make indices wrong.
    chosen += [x for x in expected.outputs if expected.example and x.tolerance.source is Source.EXACT]
    floats = [x.dtype for x in expected.call.tensors().values() if x.is_floating_point() and x.itemsize > 1]
    if not chosen or not floats or expected.is_measured:
        return
    coarsest = max(floats, key=lambda dtype: torch.finfo(dtype).eps)
    shifts = {x.name: _Shifts(torch.zeros_like(x.reference, dtype=torch.float64)) for x in chosen}
    for seeds in _STAGES:
        for amplitude, found in sensitivity.disturbed(expected, coarsest, seeds):
            for output in chosen:
                if output.name in found:
                    _add(shifts[output.name], found[output.name], amplitude, output)
        yield expected.holding(
            _widened(x, shifts[x.name], coarsest, expected) if x.name in shifts else x.tolerance
            for x in expected.outputs
        )


def fully_measured(expected: Expected) -> Expected:
    """Measure the sensitivity once, for a call on which many attempts are to be judged."""
    return replace([expected, *with_sensitivity(expected)][-1], is_measured=True)


def _add(shifts: _Shifts, noisy: torch.Tensor, amplitude: float, output: Output) -> None:
    bound = output.tolerance.bound
    centre = bound.centre if bound else output.right.double()
    shifts.squares += ((noisy.double() - centre) / amplitude).nan_to_num(0, 0, 0).square()
    shifts.runs += 1
    if bound:
        shifts.bias = max(shifts.bias, abs(bias_of(noisy, centre, output.before)[0]) / amplitude)
        shifts.mass = max(shifts.mass, abs(mass_of(noisy, centre)))


def _widened(output: Output, shifts: _Shifts, coarsest: torch.dtype, expected: Expected) -> Tolerance:
    if not (bound := output.tolerance.bound):
        return output.tolerance.allowing(lambda *_: shifts.squares > 0)
    moves = (shifts.squares / max(1, shifts.runs)).sqrt()
    tolerance = _tolerance(output, bound.centre, Source.MEASURED, expected, moves)
    assert tolerance.bound
    if bound.bias is None:
        return tolerance.by_element()
    # A factor that is rounded once or twice, such as a mean's 1/n, moves all elements alike.
    bias = max(bound.bias, torch.finfo(coarsest).eps) + 3 * shifts.bias
    return replace(tolerance, bound=replace(tolerance.bound, bias=bias, mass=_LEAST_MASS + 3 * shifts.mass))


def _tolerance(
    output: Output,
    centre: torch.Tensor,
    source: Source,
    expected: Expected,
    moves: torch.Tensor | None = None,
) -> Tolerance:
    """`moves` is each element's sensitivity to rounding, as a standard deviation."""
    dtype, sizes = output.reference.dtype, centre.abs().nan_to_num(0, 0, 0)
    info, step = torch.finfo(dtype), sensitivity.accumulator_step(expected.call, dtype)
    own = (output.reference.double() - centre).abs().nan_to_num(0, 0, 0)
    # A GPU flushes float32 subnormals in many functions, and float16's lose their digits.
    least = max(2 * info.tiny * info.eps, 1e-30 if dtype != torch.float64 else 0)
    example = found.tolerance.bound if (found := expected.of_example(output)) else None
    scale = typical(centre)

    relative = source is Source.MEASURED and _is_relative(
        output, own <= least + _MOST_RELATIVE_ULPS * info.eps * sizes, example
    )
    if relative:
        unit, noise, floor = sizes, step * sizes, _STEPS * step * sizes
    else:
        if output.before is not None:
            # An update can be far smaller than what it is added to, and must still be right.
            scale = min(scale, typical(centre - output.before.double()))
        # A variation's terms may all cancel, or be so small that a formula's constants round them away.
        unit = torch.ones((), dtype=torch.float64, device=centre.device)
        noise = unit * step * max(scale, example.typical if example else 0)
        floor = _STEPS * noise + info.eps * scale * (1 if source is Source.MEASURED else 6)

    # One element's sensitivity is an estimate from a few runs, so it counts for no less than the typical one.
    def common(errors: torch.Tensor) -> torch.Tensor:
        # An element that underflows loses all its digits, which says nothing about the others.
        return unit * typical(torch.where(unit > least / info.eps, errors / unit, 0))

    common_own, common_move = common(own), 0 * unit if moves is None else common(moves)
    moves = common_move if moves is None else moves
    least_move = common_move
    if output.role == "gradient" and not relative and moves.numel() > 1:
        # A backward pass may form other sums than autograd does, which move other elements as far as these.
        least_move = common_move.maximum(sample(moves).quantile(0.9) / 2)
    limit = _OWN_ERRORS * own + _USUAL_ERRORS * common_own.hypot(moves.maximum(least_move)) + floor + least
    ulps = 1 if output.before is not None and dtype.itemsize == 2 else _ULPS
    if source is not Source.MEASURED:
        return Tolerance(ulps, source, Bound(centre, limit, relative, scale))
    if output.as_on_a_gpu is not None:
        own = own.minimum((output.as_on_a_gpu.double() - centre).abs().nan_to_num(0, 0, 0))
        common_own = common(own)
    rounding = common_own.maximum(info.eps / 4 * sizes).maximum(own / 2)
    usual = rounding.hypot(common_move.maximum(moves / 2)) + noise + least
    bias = max(info.eps, 2 * step) + 2 * abs(bias_of(output.reference, centre, output.before)[0])
    # Where every element is below the floor, their relative errors say nothing.
    says_something = relative or scale > _STEPS * float(noise)
    return Tolerance(
        ulps, source, Bound(centre, limit, relative, scale, usual, bias if says_something else None)
    )


def _is_relative(output: Output, is_close: torch.Tensor, example: Bound | None) -> bool:
    """Say whether each element can be judged relative to its own size.

    That is so if nothing cancels: the results have one sign, and the reference gets them to their last
    digits, as in a softmax.
    """
    enough = example.relative if example else output.right.numel() >= _LEAST_RELATIVE
    one_sign = bool((output.right >= 0).all() or (output.right <= 0).all())
    return enough and one_sign and output.before is None and bool(is_close.all())
