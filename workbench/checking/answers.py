"""The right results for some inputs: an oracle's, or else the reference's in float64."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.checking import exact, ulp

Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Answers:
    inputs: Sequence[Any]
    wanted: Tensors
    own: Tensors | None
    """What the reference gives in the inputs' own precision, where it is safe to ask."""

    def at(self, positions: torch.Tensor) -> "Answers":
        """Those for these flat positions of an elementwise result, in the shape of `positions`."""
        shape = self.wanted[0].shape
        own = None if self.own is None else picked(self.own, shape, positions)
        return Answers(picked(self.inputs, shape, positions), picked(self.wanted, shape, positions), own)


def picked(values: Sequence[Any], shape: torch.Size, positions: torch.Tensor) -> list[Any]:
    """Each tensor's elements at these flat positions of `shape`. Numbers stay as they are."""

    def pick(x: torch.Tensor) -> torch.Tensor:
        as_bits = x if x.is_complex() else exact.bits(x)  # `take` lacks some dtypes
        return as_bits.broadcast_to(shape).take(positions.to(x.device)).view(x.dtype)

    return [pick(each) if isinstance(each, torch.Tensor) else each for each in values]


def from_oracle(oracle: exact.Oracle, inputs: Sequence[Any], like: Tensors) -> list[torch.Tensor]:
    """Its results for flat inputs, with the dtypes and the device of `like`."""
    count = max(len(x) for x in inputs if isinstance(x, torch.Tensor))
    columns = [x.tolist() if isinstance(x, torch.Tensor) else [x] * count for x in inputs]
    rows = [exact.as_outputs(oracle(like[0].dtype, *row)) for row in zip(*columns, strict=True)]
    return [_tensor([row[i] for row in rows], each) for i, each in enumerate(like)]


def _tensor(values: Sequence[Any], like: torch.Tensor) -> torch.Tensor:
    if not like.is_floating_point():
        return like.new_tensor(values)
    precise = torch.tensor(values, dtype=torch.float64)
    # Narrowing drops a NaN's sign, so it is put back on the bits.
    size = exact.bits(precise.to(like.dtype))
    size = size & torch.iinfo(size.dtype).max
    signed = torch.where(precise.signbit(), size | torch.iinfo(size.dtype).min, size)
    return signed.view(like.dtype).to(like.device)


def in_float64(reference: Callable[..., Any], inputs: Sequence[Any]) -> Tensors:
    wide = [x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x for x in inputs]
    return exact.as_outputs(reference(*wide))


def rounded(precise: Tensors, like: Tensors) -> list[torch.Tensor]:
    """Each rounded once to its partner's dtype. A partner that is no float is exact already."""
    return [
        ulp.round_once(x, each.dtype) if each.is_floating_point() and x.dtype == torch.float64 else each
        for x, each in zip(precise, like, strict=True)
    ]


def from_reference(reference: Callable[..., Any], inputs: Sequence[Any], own: Tensors) -> Tensors:
    if not any(each.is_floating_point() and each.itemsize < 8 for each in own):
        return own
    try:
        wanted = rounded(in_float64(reference, inputs), own)
    except (RuntimeError, TypeError):  # it takes no float64
        return own
    if exact.form_fault(wanted, own):
        return own
    # One step from nearly every result is no rounding error: like nextafter, it depends on the format.
    errors = ulp.distance(own[0], wanted[0])
    errors = errors[errors.isfinite() & ~own[0].isnan()]
    return own if len(errors) and errors.max() == 1 and errors.mean() > 0.75 else wanted
