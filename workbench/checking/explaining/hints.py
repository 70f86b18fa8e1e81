"""What a failure's message adds: the argument that declares such a difference, if it can be intended."""

import torch

from workbench.backend.interpreter.trace import Trace
from workbench.checking.judging.contracts import special_inputs
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.judging.tolerance import Source
from workbench.checking.reference.expected import Expected

# A difference of more than this share of the largest element is no matter of rounding.
_ROUNDING = 0.01


def on_approximations(trace: Trace) -> str:
    if line := trace.notes.get("approximate"):
        return f"Line {line.number} is approximate on a GPU, so only a check there gives its true ULPs."
    return ""


def hint(mismatch: Mismatch, expected: Expected, trace: Trace) -> str:
    got, failing, tolerance = mismatch.got, mismatch.wrong, mismatch.tolerance
    if tolerance.source is Source.NAN:
        return "If its inputs are always finite, declare contract=wb.FiniteInputs()."
    if expected.operator.oracle or got.is_complex() or got.dtype == torch.bool:
        return ""
    if tolerance.source in (Source.PREDICATE, Source.MOVED) or (tolerance.contracts and not mismatch.inputs):
        return ""
    gaps = (got.double() - mismatch.wanted.double()).abs()[failing].nan_to_num(torch.inf, torch.inf)
    if not got.is_floating_point():
        return _for_integers(mismatch, gaps, expected)
    if mismatch.inputs:
        special = special_inputs(mismatch.inputs).broadcast_to(failing.shape)[failing]
        excuses = {"wb.EitherZero()": (gaps[~special] == 0).any(), "wb.FiniteInputs()": special.any()}
        if (needed := [name for name, applies in excuses.items() if applies]) and not gaps[~special].any():
            return f"If that does not matter, declare contract=[{', '.join(needed)}]."
        if tolerance.source is Source.REFERENCE:
            return "That tolerance is the reference's own error; ulps= declares another."
        return ""
    if gaps.max() > _ROUNDING * mismatch.wanted.double().abs().nan_to_num(0, 0, 0).max():
        return ""
    if line := trace.notes.get("tf32"):
        return (
            f"On line {line.number}, tl.dot rounds float32 to tf32. Pass input_precision='ieee', or if that "
            "rounding is meant, declare contract=wb.Within(0.01)."
        )
    # Where the example passed, less precision is not what is amiss.
    if expected.example:
        return ""
    if got.itemsize == 2:
        return "If its formula is right, declare contract=wb.AtomicSum() for atomics, or wb.Within(0.01)."
    if trace.steps:  # The interpreter would have seen a product in tf32.
        return ""
    return (
        "If it has a tl.dot, that rounds float32 to tf32. Pass input_precision='ieee', or if that "
        "rounding is meant, declare contract=wb.Within(0.01)."
    )


def _for_integers(mismatch: Mismatch, gaps: torch.Tensor, expected: Expected) -> str:
    got, tensors = mismatch.got, expected.call.tensors().values()
    if not any(x.is_floating_point() for x in tensors):
        return ""
    longest = max(n for x in tensors for n in (x.numel(), *x.shape))
    if got.itemsize > 2 and not mismatch.inputs and ((got.long() >= 0) & (got.long() < longest)).all():
        return "If indices of equal values are as good, declare contract=wb.Indices()."
    if gaps.max() <= 1:
        return "If it may round the other way beside a tie, declare contract=wb.Quantised()."
    return ""
