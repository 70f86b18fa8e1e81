"""Every operator's per-element function, to call inside your own `@triton.jit` kernel.

Each takes blocks and returns their dtype, with the contract of its namesake in `ops`. One of two
operands may be a scalar or a constant. None needs a table, or a setting of `enable_fp_fusion`.
"""

import triton
import triton.language as tl

from workbench.kernels import copysign as _copysign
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
_FAST_DIV, _FAST_RECIPROCAL = division.fast_div.math, division.fast_reciprocal.math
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
def _real(x: tl.tensor) -> tl.tensor:
    tl.static_assert(x.dtype.is_floating() and x.dtype.primitive_bitwidth >= 16, "this function takes floats")
    return x.to(_working(x.dtype))


@triton.jit
def _integers(a: "Operand", b: "Operand") -> tl.tuple:
    DTYPE: tl.constexpr = (a + b).dtype
    tl.static_assert(
        (DTYPE.is_int_signed() and DTYPE != tl.int1) or DTYPE == tl.uint8,
        "this function takes uint8 or signed integers",
    )
    return _both(a, b, DTYPE)


@triton.jit
def gcd(a: "Operand", b: "Operand") -> tl.tensor:
    x, y = _integers(a, b)
    return _GCD(x, y).to(x.dtype)


@triton.jit
def lcm(a: "Operand", b: "Operand") -> tl.tensor:
    x, y = _integers(a, b)
    return _LCM(x, y).to(x.dtype)


@triton.jit
def _float_bits(a: "Operand", b: "Operand") -> tl.tuple:
    _real(a + b)
    x, y = _both(a, b, (a + b).dtype)
    return x.to(signed(x.dtype), bitcast=True), y.to(signed(x.dtype), bitcast=True)


@triton.jit
def copysign(magnitude: "Operand", sign: "Operand") -> tl.tensor:
    x, y = _float_bits(magnitude, sign)
    return _COPYSIGN(x, y).to((magnitude + sign).dtype, bitcast=True)


@triton.jit
def nextafter(x: "Operand", toward: "Operand") -> tl.tensor:
    DTYPE: tl.constexpr = (x + toward).dtype
    start, target = _float_bits(x, toward)
    return _NEXTAFTER(start, target, DTYPE).to(DTYPE, bitcast=True)


@triton.jit
def rad2deg(x: tl.tensor) -> tl.tensor:
    return _RAD2DEG(_real(x)).to(x.dtype)


@triton.jit
def log(x: tl.tensor) -> tl.tensor:
    return _LOG(_real(x), x.dtype).to(x.dtype)


@triton.jit
def log2(x: tl.tensor) -> tl.tensor:
    return _LOG2(_real(x), x.dtype).to(x.dtype)


@triton.jit
def log10(x: tl.tensor) -> tl.tensor:
    return _LOG10(_real(x), x.dtype).to(x.dtype)


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    return _EXP(_real(x), x.dtype).to(x.dtype)


@triton.jit
def exp2(x: tl.tensor) -> tl.tensor:
    return _EXP2(_real(x), x.dtype).to(x.dtype)


@triton.jit
def exp10(x: tl.tensor) -> tl.tensor:
    return _EXP10(_real(x), x.dtype).to(x.dtype)


@triton.jit
def lgamma(x: tl.tensor) -> tl.tensor:
    if x.dtype.primitive_bitwidth == 16:
        # float32 would misround a few inputs, and which ones depends on the chip's reciprocal.
        precise = formulas.log_gamma(_real(x).to(tl.float64))
        near = precise.to(tl.float32)
        # An inexact value gets an odd last bit, and so cannot become a tie of 16 bits.
        bits = near.to(tl.int32, bitcast=True) - (tl.abs(near) > tl.abs(precise))
        result = (bits | (near != precise)).to(tl.float32, bitcast=True)
    else:
        result = formulas.log_gamma(_real(x))
    return result.to(x.dtype)


@triton.jit
def div(
    a: "Operand", b: "Operand", rounding_mode: tl.constexpr = None, precision: tl.constexpr = _HIGH
) -> tl.tensor:
    tl.static_assert(precision == "high" or precision == "fast", 'precision is "high" or "fast"')
    DTYPE: tl.constexpr = (a + b).dtype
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
def reciprocal(x: tl.tensor, precision: tl.constexpr = _HIGH) -> tl.tensor:
    return _FAST_RECIPROCAL(_real(x)).to(x.dtype) if precision == "fast" else div(1.0, x, None, precision)


@triton.jit
def remquo(x: "Operand", y: "Operand") -> tl.tuple:
    """The remainder, and the quotient's sign and low 31 bits as int32."""
    dividend, divisor = _both(x, y, _real(x + y).dtype)
    remainder, quotient = _REMQUO(dividend, divisor)
    return remainder.to((x + y).dtype), quotient
