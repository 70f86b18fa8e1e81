"""Exact comparison with a reference, and with an oracle that has the last word."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Oracle = Callable[..., Any]
"""`oracle(dtype, *numbers)`: one element's exact result in `dtype`, or a tuple for several outputs."""

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ORACLE_BATCH = 1 << 14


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


def reference_fault(
    inputs: Sequence[Any], got: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor], nan_sign: bool
) -> str | None:
    for ours, theirs in zip(got, wanted, strict=True):
        wrong = differing(ours, theirs, nan_sign).flatten().nonzero().flatten()
        if len(wrong):
            first = wrong[:1]
            example = _example(inputs, ours, first, _numbers(theirs, theirs.shape, first)[0])
            return f"{len(wrong)} of {ours.numel()} elements differ; {example}"
    return None


def oracle_fault(
    inputs: Sequence[Any],
    got: Sequence[torch.Tensor],
    positions: torch.Tensor,
    oracle: Oracle,
    nan_sign: bool,
) -> str | None:
    """Judge the elements at these flat positions."""
    shape = got[0].shape
    for batch in positions.split(_ORACLE_BATCH):
        columns = [_numbers(each, shape, batch) for each in inputs]
        answers = [as_outputs(oracle(got[0].dtype, *numbers)) for numbers in zip(*columns, strict=True)]
        for ours, wanted in zip(got, zip(*answers, strict=True), strict=bool(answers)):
            # float64 holds every narrower float exactly, and a NaN's sign survives the way there.
            wide = torch.float64 if ours.is_floating_point() else ours.dtype
            values = torch.tensor(_numbers(ours, shape, batch), dtype=wide)
            wrong = differing(values, torch.tensor(wanted, dtype=wide), nan_sign).nonzero().flatten()
            if len(wrong):
                return _example(inputs, ours, batch[wrong[:1]], wanted[wrong[0]])
    return None


def _numbers(value: Any, shape: torch.Size, positions: torch.Tensor) -> list[Any]:
    if not isinstance(value, torch.Tensor):
        return [value] * len(positions)
    if value.is_complex():
        return value.broadcast_to(shape).flatten()[positions].tolist()
    picked = bits(value).broadcast_to(shape).take(positions.to(value.device))
    return picked.cpu().view(value.dtype).tolist()


def _example(inputs: Sequence[Any], got: torch.Tensor, position: torch.Tensor, wanted: Any) -> str:
    where = f"element {int(position)}"
    try:
        where += f", inputs {', '.join(repr(_numbers(each, got.shape, position)[0]) for each in inputs)}"
    except RuntimeError:  # not elementwise, so no inputs belong to this element alone
        where += " (flat index)"
    return f"at {where}: got {_numbers(got, got.shape, position)[0]!r}, wanted {wanted!r}"
