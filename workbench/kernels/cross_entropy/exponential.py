"""The exponential of a softmax, whose argument is never above zero."""

import math

import triton
import triton.language as tl

from workbench.kernels.arithmetic import fma, high, low
from workbench.kernels.bases import E
from workbench.kernels.exponentials import by_polynomial
from workbench.kernels.primitives import approximate_exp2

_LOG2_E, _LN_2 = tl.constexpr(E.value.log2), tl.constexpr(math.log(2))


@triton.jit
def exp(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Return e^x for x up to 0, as precisely as logits of this dtype call for."""
    if DTYPE.is_fp64():
        result = by_polynomial(x, E)
    elif DTYPE.is_fp32():
        # The product's rounding error would grow with x, so it is carried along.
        HIGH: tl.constexpr = high(_LOG2_E, DTYPE)
        x = tl.maximum(x, -200.0, tl.PropagateNan.ALL)
        power = x * HIGH
        rough, lost = approximate_exp2(power), fma(x, low(_LOG2_E, HIGH), fma(x, HIGH, power * -1.0))
        result = fma(rough, lost * _LN_2, rough)
    else:
        result = approximate_exp2(x * high(_LOG2_E, tl.float32), False)
    return result
