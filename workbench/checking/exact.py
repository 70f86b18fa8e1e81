"""Exact comparison of tensors: their form and their bits."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Oracle = Callable[..., Any]
"""`oracle(dtype, *numbers)`: one element's exact result in `dtype`, or a tuple for several outputs."""

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_outputs(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_neg().view(_INTEGERS[tensor.itemsize])


def differing(got: torch.Tensor, wanted: torch.Tensor, nan_sign: bool = False) -> torch.Tensor:
    """Where the bits differ, so -0.0 is not 0.0. NaNs are alike, or with `nan_sign` those of one sign."""
    if got.is_complex():
        return differing(torch.view_as_real(got), torch.view_as_real(wanted), nan_sign).any(-1)
    different = bits(got) != bits(wanted)
    if got.is_floating_point():
        alike = got.isnan() & wanted.isnan()
        different &= ~(alike & ((bits(got) < 0) == (bits(wanted) < 0)) if nan_sign else alike)
    return different


def form_fault(got: Sequence[Any], wanted: Sequence[torch.Tensor]) -> str | None:
    """A wrong number of outputs, or a wrong type, dtype, shape or device."""
    if len(got) != len(wanted):
        return f"returned {len(got)} outputs, wanted {len(wanted)}"
    for ours, theirs in zip(got, wanted, strict=True):
        if not isinstance(ours, torch.Tensor):
            return f"returned {type(ours).__name__}, wanted a tensor"
        for attribute in ("dtype", "shape", "device"):
            found, right = getattr(ours, attribute), getattr(theirs, attribute)
            if found != right:
                return f"the result's {attribute} is {found}, wanted {right}"
    return None


def input_fault(after: Sequence[Any], wanted: Sequence[Any]) -> str | None:
    """An input that the call did not leave as it should have."""
    for position, (ours, theirs) in enumerate(zip(after, wanted, strict=True)):
        if isinstance(ours, torch.Tensor) and differing(ours, theirs).any():
            return f"input {position} was changed"
    return None
