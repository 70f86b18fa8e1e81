"""Exact comparison of tensors: their form and their bits."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Tensors = Sequence[torch.Tensor]
Oracle = Callable[..., Any]
"""`oracle(dtype, *numbers)` gives one element's exact result, or a tuple for several outputs."""

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_outputs(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_neg().view(_INTEGERS[tensor.itemsize])


def differing(got: torch.Tensor, wanted: torch.Tensor, nan_sign: bool = False) -> torch.Tensor:
    """Mark where the bits differ. All NaNs are alike, or with `nan_sign` those of one sign."""
    if got.is_sparse:
        return differing(got.to_dense(), wanted.to_dense(), nan_sign)
    if got.is_complex():
        return differing(torch.view_as_real(got), torch.view_as_real(wanted), nan_sign).any(-1)
    different = bits(got) != bits(wanted)
    if got.is_floating_point():
        alike = (
            got.isnan() & wanted.isnan() if got.itemsize > 1 else got.float().isnan() & wanted.float().isnan()
        )
        different &= ~(alike & ((bits(got) < 0) == (bits(wanted) < 0)) if nan_sign else alike)
    return different


def form_fault(got: Sequence[Any], wanted: Sequence[torch.Tensor]) -> str | None:
    """Name a wrong number of outputs, or a wrong type, dtype, shape or device."""
    if len(got) != len(wanted):
        return f"returned {len(got)} outputs, wanted {len(wanted)}"
    for result, expected in zip(got, wanted, strict=True):
        if not isinstance(result, torch.Tensor):
            return f"returned {type(result).__name__}, wanted a tensor"
        for attribute in ("dtype", "shape", "device"):
            found, right = getattr(result, attribute), getattr(expected, attribute)
            if found != right:
                return f"the result's {attribute} is {found}, wanted {right}"
    return None


def same(got: Sequence[Any], wanted: Tensors) -> bool:
    return not form_fault(got, wanted) and not any(each.any() for each in map(differing, got, wanted))


def picked(values: Sequence[Any], shape: torch.Size, positions: torch.Tensor) -> list[Any]:
    """Return each tensor's elements at these flat positions of `shape`. Numbers stay as they are."""

    def pick(x: torch.Tensor) -> torch.Tensor:
        as_bits = x if x.is_complex() else bits(x)  # `take` lacks some dtypes.
        return as_bits.broadcast_to(shape).take(positions.to(x.device)).view(x.dtype)

    return [pick(each) if isinstance(each, torch.Tensor) else each for each in values]
