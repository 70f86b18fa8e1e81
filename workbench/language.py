"""Every operator's per-element function, to call inside your own `@triton.jit` kernel.

Each takes blocks, scalars or constants and returns their dtype, with the contract of its namesake in
`ops`. None needs a table, or a setting of `enable_fp_fusion`.
"""

import triton
import triton.language as tl

from workbench.kernels import copysign as _copysign
from workbench.kernels import digamma as _digamma
from workbench.kernels import division, exponentials, logarithms, rounded_division
from workbench.kernels import gcd as _gcd
from workbench.kernels import lcm as _lcm
from workbench.kernels import nextafter as _nextafter
from workbench.kernels import rad2deg as _rad2deg
from workbench.kernels import remquo as _remquo
from workbench.kernels.arithmetic import Operand
from workbench.kernels.lgamma import formulas
from workbench.kernels.primitives import signed

__all__ = [
    "copysign",
    "digamma",
    "div",
    "exp",
    "exp2",
    "exp10",
    "gcd",
    "lcm",
    "lgamma",
    "log",
    "log2",
    "log10",
    "nextafter",
    "rad2deg",
    "reciprocal",
    "remquo",
]

# Triton can call a module's jit function, but not one that is a member of an object.
_COPYSIGN, _NEXTAFTER, _RAD2DEG = _copysign.copysign.math, _nextafter.nextafter.math, _rad2deg.rad2deg.math
_GCD, _LCM, _REMQUO = _gcd.gcd.math, _lcm.lcm.math, _remquo.remquo.math
_LOG, _LOG2, _LOG10 = logarithms.log.math, logarithms.log2.math, logarithms.log10.math
_EXP, _EXP2, _EXP10 = exponentials.exp.math, exponentials.exp2.math, exponentials.exp10.math
_FAST_DIV = division.fast_div.math
_TRUNC_DIV, _FLOOR_DIV = rounded_division.trunc_div.math, rounded_division.floor_div.math
_HIGH = tl.constexpr("high")  # Triton 3.6 takes no plain string for a default


@triton.constexpr_function
def _working(dtype: tl.dtype) -> tl.dtype:
    return tl.float32 if dtype.is_fp16() or dtype.is_bf16() else dtype


@triton.constexpr_function
def _is_negative_zero(value: float) -> bool:
    return value == 0 and repr(value).startswith("-")


@triton.jit
def _as(value: "Operand", DTYPE: tl.constexpr) -> tl.tensor:
    if isinstance(value, tl.tensor):
        result = value.to(DTYPE)
    else:
        result = tl.full((), value, DTYPE)
        if _is_negative_zero(value):  # which Triton makes positive
            result = (result.to(tl.float32) * -1.0).to(DTYPE)
    return result


@triton.jit
def _both(a: "Operand", b: "Operand", DTYPE: tl.constexpr) -> tl.tuple:
    return tl.broadcast(_as(a, DTYPE), _as(b, DTYPE))


@triton.jit
def _tensor(value: "Operand") -> tl.tensor:
    result = value  # assignment makes a tensor of a constant
    return result


@triton.jit
def _real(x: tl.tensor) -> tl.tensor:
    tl.static_assert(x.dtype.is_floating() and x.dtype.primitive_bitwidth >= 16, "this function takes floats")
    return x.to(_working(x.dtype))


@triton.jit
def _fourfold(x: tl.tensor) -> tl.tensor:
    """Joined, since Triton would move a packed instruction ahead of a broadcast, and then refuse it."""
    twice = tl.join(x, x)
    return tl.reshape(tl.join(twice, twice), (x.numel, 4))


@triton.jit
def _spread(value: "Operand", like: tl.tensor) -> tl.tensor:
    """For the same reason, a lone element is repeated as a scalar."""
    x = _as(value, like.dtype)
    if len(x.shape) > 0 and x.numel == 1:
        x = tl.max(x).to(like.dtype)
    return tl.broadcast_to(x, like.shape) if len(like.shape) > 0 else x


@triton.jit
def _of_integers(FUNCTION: tl.constexpr, a: "Operand", b: "Operand") -> tl.tensor:
    DTYPE: tl.constexpr = _tensor(a + b).dtype
    tl.static_assert(
        DTYPE.is_int_signed() or DTYPE == tl.uint8, "this function takes uint8 or signed integers"
    )
    x, y = _spread(a, _tensor(a + b)), _spread(b, _tensor(a + b))
    # Its loops ask about a whole block, and its packed instructions take up to four elements.
    if len(x.shape) == 0:
        result = tl.max(FUNCTION(tl.broadcast_to(x, (4,)), tl.broadcast_to(y, (4,))).to(DTYPE))
    elif x.numel < 4:
        result = tl.reshape(tl.max(FUNCTION(_fourfold(x), _fourfold(y)).to(DTYPE), 1), x.shape)
    else:
        result = FUNCTION(x, y)
    return result.to(DTYPE)


@triton.jit
def gcd(a: "Operand", b: "Operand") -> tl.tensor:
    return _of_integers(_GCD, a, b)


@triton.jit
def lcm(a: "Operand", b: "Operand") -> tl.tensor:
    return _of_integers(_LCM, a, b)


@triton.jit
def _float_bits(a: "Operand", b: "Operand", DTYPE: tl.constexpr) -> tl.tuple:
    tl.static_assert(DTYPE.is_floating(), "this function takes floats")
    x, y = _both(a, b, DTYPE)
    return x.to(signed(DTYPE), bitcast=True), y.to(signed(DTYPE), bitcast=True)


@triton.jit
def copysign(magnitude: "Operand", sign: "Operand") -> tl.tensor:
    DTYPE: tl.constexpr = _tensor(magnitude + sign).dtype
    return _COPYSIGN(*_float_bits(magnitude, sign, DTYPE)).to(DTYPE, bitcast=True)


@triton.jit
def nextafter(x: "Operand", toward: "Operand") -> tl.tensor:
    DTYPE: tl.constexpr = _tensor(x + toward).dtype
    return _NEXTAFTER(*_float_bits(x, toward, DTYPE), DTYPE).to(DTYPE, bitcast=True)


@triton.jit
def rad2deg(x: "Operand") -> tl.tensor:
    return _RAD2DEG(_real(_tensor(x))).to(_tensor(x).dtype)


@triton.jit
def _rounded_once(FUNCTION: tl.constexpr, value: "Operand") -> tl.tensor:
    x = _tensor(value)
    return FUNCTION(_real(x), x.dtype).to(x.dtype)


@triton.jit
def log(x: "Operand") -> tl.tensor:
    return _rounded_once(_LOG, x)


@triton.jit
def log2(x: "Operand") -> tl.tensor:
    return _rounded_once(_LOG2, x)


@triton.jit
def log10(x: "Operand") -> tl.tensor:
    return _rounded_once(_LOG10, x)


@triton.jit
def exp(x: "Operand") -> tl.tensor:
    return _rounded_once(_EXP, x)


@triton.jit
def exp2(x: "Operand") -> tl.tensor:
    return _rounded_once(_EXP2, x)


@triton.jit
def exp10(x: "Operand") -> tl.tensor:
    return _rounded_once(_EXP10, x)


@triton.jit
def lgamma(x: "Operand") -> tl.tensor:
    return _rounded_once(formulas.of_any_float, x)


@triton.jit
def digamma(x: "Operand") -> tl.tensor:
    return _rounded_once(_digamma.of_any_float, x)


@triton.jit
def div(
    a: "Operand", b: "Operand", rounding_mode: tl.constexpr = None, precision: tl.constexpr = _HIGH
) -> tl.tensor:
    tl.static_assert(precision == "high" or precision == "fast", 'precision is "high" or "fast"')
    DTYPE: tl.constexpr = _tensor(a + b).dtype
    x, y = _both(a, b, _working(DTYPE))
    if rounding_mode is None:
        quotient = _FAST_DIV(_real(x), y) if precision == "fast" else division.precise(_real(x), y)
    elif rounding_mode == "trunc":
        quotient = _TRUNC_DIV(x, y, DTYPE)
    else:
        tl.static_assert(rounding_mode == "floor", 'rounding_mode is None, "trunc" or "floor"')
        quotient = _FLOOR_DIV(x, y, DTYPE)
    return quotient.to(DTYPE)


@triton.jit
def reciprocal(x: "Operand", precision: tl.constexpr = _HIGH) -> tl.tensor:
    return div(1.0, x, None, precision)


@triton.jit
def remquo(x: "Operand", y: "Operand") -> tl.tuple:
    """The remainder, and the quotient's sign and low 31 bits as int32."""
    total = _tensor(x + y)
    remainder, quotient = _REMQUO(*_both(x, y, _real(total).dtype))
    return remainder.to(total.dtype), quotient
