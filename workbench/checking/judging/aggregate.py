"""Tests of an output's errors as a whole, which show faults that each element's bound would let pass."""

import math
from typing import Literal, NamedTuple

import torch

from workbench.checking.judging.tolerance import Bound

_SAMPLED, _LEAST_SAMPLE = 1 << 16, 64
# A correct kernel may round more often than the reference does. Its RMS error is then up to about 1.1 times
# the usual one, and that of a bfloat16 matmul which rounds its accumulator 16 times is 1.5 times.
_MOST_RMS = 1.3
# The RMS counts no element for more than this, since a few large errors are for the bound to judge.
_MOST_OF_ONE = 4


class Excess(NamedTuple):
    """The `value` of the RMS is a multiple of the usual one, and the others are fractions."""

    test: Literal["bias", "mass", "rms"]
    value: float
    limit: float


def excess(got: torch.Tensor, bound: Bound, before: torch.Tensor | None) -> Excess | None:
    """Return the test that the errors fail, if there is one."""
    if bound.bias is not None:
        bias, chance = bias_of(got, bound.centre, before)
        if abs(bias) > bound.bias + chance:
            return Excess("bias", bias, bound.bias)
    if bound.mass is not None and abs(mass := mass_of(got, bound.centre)) > bound.mass:
        return Excess("mass", mass, bound.mass)
    if bound.usual is not None:
        values, right, usual = map(sample, (got, bound.centre, bound.usual))
        multiples = ((values.double() - right) / usual)[right.isfinite() & values.isfinite() & (usual > 0)]
        if len(multiples) >= _LEAST_SAMPLE:
            rms = float(multiples.nan_to_num(0).abs().clamp(max=_MOST_OF_ONE).square().mean().sqrt())
            if rms > (limit := _MOST_RMS + 3 / math.sqrt(len(multiples))):
                return Excess("rms", rms, limit)
    return None


def bias_of(got: torch.Tensor, exact: torch.Tensor, before: torch.Tensor | None) -> tuple[float, float]:
    """Return the typical relative error with its sign, and how far chance could move that.

    Rounding errors cancel in it, so it shows a wrong factor. An update's error is relative to its size.
    """
    values, right = sample(got).double(), sample(exact).double()
    change = right if before is None else right - sample(before).double()
    ratios = (values - right) / torch.where(change.abs() < right.abs(), change, right)
    # Below this, a GPU may flush an intermediate value to zero.
    ratios = ratios[ratios.isfinite() & (right.abs() >= max(torch.finfo(got.dtype).tiny, 1e-30))]
    if len(ratios) < _LEAST_SAMPLE:
        return 0.0, 0.0
    low, high = ratios.quantile(ratios.new_tensor([0.25, 0.75]))
    return float(ratios.clamp(low, high).mean()), 4 * float(high - low) / math.sqrt(len(ratios))


def mass_of(got: torch.Tensor, exact: torch.Tensor) -> float:
    """Return by what fraction the sizes of the elements are too large in sum, if there are enough to tell."""
    finite = got.isfinite() & exact.isfinite()
    total, right = (float(x[finite].double().abs().sum()) for x in (got, exact))
    return total / right - 1 if right and got.numel() >= _LEAST_SAMPLE else 0.0


def typical(x: torch.Tensor) -> float:
    """Return the RMS of the finite elements that are not zero. An outlier counts for four medians at most."""
    sizes = sample(x).abs()
    if not len(sizes := sizes[sizes.isfinite() & (sizes > 0)]):
        return 0.0
    median = sizes.median()
    return float((sizes / median).clamp(max=4).square().mean().sqrt() * median)


def sample(x: torch.Tensor) -> torch.Tensor:
    return x.flatten()[:: x.numel() // _SAMPLED | 1]
