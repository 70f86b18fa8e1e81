"""The right results for some inputs: an oracle's, or else the reference's in float64."""

from collections.abc import Sequence
from typing import Any

import torch

from workbench.calls.call import Call, Function
from workbench.checking.judging import exact, ulp
from workbench.checking.judging.exact import Tensors
from workbench.checking.running.outcome import evaluate


def from_oracle(oracle: exact.Oracle, inputs: Sequence[Any], like: Tensors) -> list[torch.Tensor]:
    """Return the oracle's results for flat inputs, with the dtypes and the device of `like`."""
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


def in_float64(reference: Function, call: Call) -> Tensors:
    return evaluate(reference, call.changed(incoming=None).widened()).results


def rounded(precise: Tensors, like: Tensors) -> list[torch.Tensor]:
    """Round each tensor once, to its partner's dtype. A partner that is no float is exact already."""
    return [
        ulp.round_once(x, each.dtype) if each.is_floating_point() and x.dtype == torch.float64 else each
        for x, each in zip(precise, like, strict=True)
    ]


def from_reference(reference: Function, call: Call, outputs: Tensors) -> Tensors:
    """Return the reference's results in float64, rounded once, or else its own `outputs`."""
    if not any(each.is_floating_point() and 1 < each.itemsize < 8 for each in outputs):
        return outputs
    try:
        precise = rounded(in_float64(reference, call), outputs)
    except (RuntimeError, TypeError):  # The reference takes no float64.
        return outputs
    if exact.form_fault(precise, outputs):
        return outputs
    # If nearly every result is one step off, that is no rounding error. The function depends on the format,
    # as nextafter does.
    errors = ulp.distance(outputs[0], precise[0])
    errors = errors[errors.isfinite() & ~outputs[0].isnan()]
    return outputs if len(errors) and errors.max() == 1 and errors.mean() > 0.75 else precise
