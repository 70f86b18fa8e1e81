"""The error that a reduction or a matrix product may make, given the reference's own against float64."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch

from workbench.checking import answers, ulp
from workbench.checking.answers import Tensors

# Two orders of summation err alike only on average.
MARGIN = 4
_ENOUGH_RESULTS = 1024
_SHUFFLES = 8
_MOST_STEADY_ULPS = 32
_DOUBLE_OVER_SINGLE = 2.0**-29

Reference = Callable[..., Tensors]


def limits(
    reference: Reference, build: Callable[[], Sequence[Any]], own: Tensors
) -> list[tuple[float, float]]:
    """For each output, the ULPs and the absolute error of which a result must keep within one."""
    samples = list(_samples(reference, build, own))
    found = []
    for position, result in enumerate(own):
        pairs = [(got[position], wanted[position]) for got, wanted in samples]
        found.append(_limits(result, pairs) if result.is_floating_point() and result.numel() else (0.0, 0.0))
    return found


def _limits(result: torch.Tensor, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> tuple[float, float]:
    narrowed = result.dtype == torch.float64
    pairs = [(got, wanted) for got, wanted in pairs if got.itemsize < 8]
    ulps = max(
        (float(ulp.distance(got, ulp.round_once(wanted, got.dtype)).max()) for got, wanted in pairs),
        default=1,
    )
    one_sign = bool((result >= 0).all() or (result <= 0).all())
    if one_sign and result.numel() >= _ENOUGH_RESULTS and ulps <= _MOST_STEADY_ULPS:
        return MARGIN * max(ulps, 1), 0.0  # nothing cancels, so small results must be as good as large ones
    gap = max(
        (float((got.double() - wanted).abs().nan_to_num(0, 0).max()) for got, wanted in pairs), default=0
    )
    return MARGIN, MARGIN * gap * (_DOUBLE_OVER_SINGLE if narrowed else 1)


def _samples(
    reference: Reference, build: Callable[[], Sequence[Any]], own: Tensors
) -> Iterator[tuple[Tensors, Tensors]]:
    """The reference's results beside float64's. float64 has nothing wider, so it goes by float32's error.

    A few results may all be lucky, so then the inputs are also shuffled.
    """
    few = min(each.numel() for each in own) < _ENOUGH_RESULTS
    for turn in range(1 + _SHUFFLES * few):
        with suppress(RuntimeError, TypeError):  # it refuses a dtype, or an input that has lost its structure
            inputs = [_prepared(each, turn) for each in build()]
            wanted = answers.in_float64(reference, inputs)
            got = reference(*inputs)
            if (
                [each.shape for each in got]
                == [each.shape for each in wanted]
                == [each.shape for each in own]
            ):
                yield got, wanted


def _prepared(x: Any, turn: int) -> Any:
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        return x
    if turn:
        order = torch.randperm(
            x.numel(), generator=torch.Generator(x.device).manual_seed(turn), device=x.device
        )
        x.detach().copy_(x.flatten()[order].view(x.shape))  # in place, which keeps strides and sharing
    return x.float() if x.dtype == torch.float64 else x


def beyond(
    got: torch.Tensor, wanted: torch.Tensor, errors: torch.Tensor, ulps: float, gap: float
) -> torch.Tensor:
    if not gap:
        return errors > ulps
    return (errors > ulps) & ((got.double() - wanted.double()).abs().nan_to_num(math.inf, math.inf) > gap)
