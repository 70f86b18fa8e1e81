"""A Mismatch in words."""

import math
from typing import Any

import torch

from workbench.checking.judging import exact, ulp
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.judging.tolerance import Source
from workbench.checking.running.fences import is_poison


def of_mismatch(mismatch: Mismatch, failing: int, inputs: int) -> str:
    """The counts may cover more batches than the one that the mismatch is from."""
    name, tolerance, shape = mismatch.output, mismatch.tolerance, mismatch.wrong.shape
    if excess := mismatch.excess:
        if excess.test == "rms":
            return (
                f"in {name}, the RMS error is {excess.value:.2f} times what rounding usually causes, and "
                f"{excess.limit:.2f} is allowed. Something is rounded too often, such as a 16-bit accumulator"
            )
        size = "large" if excess.value > 0 else "small"
        return (
            f"{name} is {abs(excess.value):.3%} too {size} throughout, and rounding explains "
            f"{excess.limit:.3%}"
        )
    if tolerance.source is Source.PREDICATE:
        first = mismatch.wrong.flatten().nonzero()[0, 0]
        where = "" if mismatch.wrong.all() else f", first at {_place(first, shape)}"
        return f"your predicate does not hold for {name}{where}"
    position, _ = mismatch.telling()
    values = _values(mismatch, position)
    if mismatch.inputs:
        given = ", ".join(map(_shown, exact.picked(mismatch.inputs, shape, position)))
        which = "" if name == "the result" else f" in {name}"
        return f"{failing} of {inputs} inputs exceed {tolerance}. The smallest is {given}: {values}{which}"
    if tolerance.source is Source.NAN:
        return (
            f"in {name}, {failing} elements depend on the NaN and are not NaN, such as "
            f"{_place(position, shape)}"
        )
    return (
        f"in {name}, {failing} of {inputs} elements exceed the tolerance of {tolerance}. The worst is "
        f"{_place(position, shape)}: {values}. The tolerance was set from {tolerance.source.value}"
    )


def _place(position: torch.Tensor, shape: torch.Size) -> str:
    index = [int(each) for each in torch.unravel_index(position, shape)] if len(shape) > 1 else int(position)
    return f"element {index}"


def _values(mismatch: Mismatch, position: torch.Tensor) -> str:
    got, wanted = exact.picked((mismatch.got, mismatch.wanted), mismatch.wrong.shape, position)
    if is_poison(got):
        return f"it was never written, and should be {_shown(wanted)}"
    error = ulp.distance(got, wanted, nan_sign=True)
    why = f"{float(error):.10g} ULP" if error.isfinite() else _kind(got.item(), wanted.item())
    text = f"got {_shown(got)}, wanted {_shown(wanted)}"
    return f"{text} ({why})" if why else text


def _kind(got: Any, wanted: Any) -> str:
    if not isinstance(wanted, float):
        return ""
    if math.isnan(got) != math.isnan(wanted):
        return "a NaN on one side only"
    if math.copysign(1, got) != math.copysign(1, wanted):
        return "the wrong sign of zero" if got == wanted else "the wrong sign"
    if got == 0 and math.isfinite(wanted):
        # float16 has the largest subnormals.
        return "flushed to zero" if abs(wanted) < torch.finfo(torch.float16).tiny else "zero on one side only"
    return "an infinity on one side only"


def _shown(element: Any) -> str:
    if not isinstance(element, torch.Tensor):
        return repr(element)
    if element.is_complex():
        return repr(element.item())
    pattern = int(exact.bits(element)) % (1 << 8 * element.itemsize)
    return f"{element.item()!r} (0x{pattern:0{2 * element.itemsize}X})"
