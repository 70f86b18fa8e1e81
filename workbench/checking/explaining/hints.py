"""What a failure's message adds: the argument that declares such a difference, if it can be intended."""

import torch

from workbench.checking.judging.contracts import special_inputs
from workbench.checking.judging.tolerance import FROM_REFERENCE
from workbench.checking.reference.expected import Expected, Output

# A difference of more than this share of the largest element is no matter of rounding.
_ROUNDING = 0.01


def hint(got: torch.Tensor, output: Output, failing: torch.Tensor, expected: Expected) -> str:
    if expected.operator.oracle or output.tolerance.ulps < 0 or got.is_complex() or got.dtype == torch.bool:
        return ""
    if output.tolerance.contracts and not output.elementwise:
        return ""
    gaps = (got.double() - output.right.double()).abs()[failing].nan_to_num(torch.inf, torch.inf)
    if not got.is_floating_point():
        longest = max((n for x in expected.call.tensors().values() for n in (x.numel(), *x.shape)), default=0)
        if got.itemsize > 2 and not output.elementwise and ((got.long() >= 0) & (got.long() < longest)).all():
            return " If indices of equal values are as good, declare contract=wb.Indices()."
        rounds = any(x.is_floating_point() for x in expected.call.tensors().values()) and gaps.max() <= 1
        return " If it may round the other way beside a tie, declare contract=wb.Quantised()." * bool(rounds)
    if output.elementwise:
        special = special_inputs(expected).broadcast_to(failing.shape)[failing]
        needed = ["wb.EitherZero()"] * bool((gaps[~special] == 0).any()) + ["wb.FiniteInputs()"] * bool(
            special.any()
        )
        if needed and not gaps[~special].any():
            return f" If that does not matter, declare contract=[{', '.join(needed)}]."
        return " That tolerance is the reference's own error; ulps= declares another." * (
            output.tolerance.source == FROM_REFERENCE
        )
    # Where the example passed, less precision is not what is amiss.
    if expected.variation or gaps.max() > _ROUNDING * output.right.double().abs().nan_to_num(0, 0, 0).max():
        return ""
    if got.itemsize == 2:
        return " If its formula is right, declare contract=wb.AtomicSum() for atomics, or wb.Within(0.01)."
    return " If its formula is right, it rounds as tf32 does: declare contract=wb.Within(0.01)."
