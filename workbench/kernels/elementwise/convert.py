"""Between what memory holds and what the math sees.

bfloat16, and every float of a `bits` function, is loaded and stored as an integer: the interpreter
has no bfloat16, and Iluvatar's Triton cannot store the result of a 16-bit bitcast.
"""

import triton
import triton.language as tl

from workbench.kernels import primitives
from workbench.kernels.primitives import sign_bit, signed


@triton.jit
def to_math(x: tl.tensor, SPEC: tl.constexpr, POSITION: tl.constexpr) -> tl.tensor:
    operand: tl.constexpr = SPEC.operands[POSITION]
    if operand.negated:
        x = _negate(x, operand.dtype)
    if SPEC.bits and operand.computed.is_floating():
        x = _to_bits(x, operand.dtype, operand.computed)
    elif operand.dtype == operand.computed or (operand.is_number and operand.computed.is_floating()):
        x = _decode(x, operand.dtype)  # a Python number is not narrowed to 16 bits
    else:
        x = _round(_decode(x, operand.dtype), operand.computed)
    return x


@triton.jit
def to_memory(x: tl.tensor, SPEC: tl.constexpr, POSITION: tl.constexpr) -> tl.tensor:
    operand: tl.constexpr = SPEC.operands[POSITION]
    if SPEC.bits and operand.computed.is_floating():
        tl.static_assert(
            x.dtype.is_int(), "with bits=True the function must return integers that hold the bits"
        )
        x = x.to(signed(operand.computed))
        if operand.dtype != operand.computed:
            x = _encode(_decode(x, operand.computed), operand.dtype)
    elif operand.dtype == operand.computed:
        x = _encode(x, operand.dtype)
    else:
        x = _encode(_round(x, operand.computed), operand.dtype)
    if operand.negated:
        x = _negate(x, operand.dtype)
    return x


@triton.jit
def _decode(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """The value that `x` carries, with 16-bit floats widened to float32 as in torch."""
    if DTYPE.is_bf16():
        x = primitives.from_bfloat16(x)
    elif DTYPE.is_fp16():
        x = x.to(DTYPE, bitcast=True).to(tl.float32)
    elif DTYPE.is_bool():
        x = x != 0
    else:
        x = x.to(DTYPE, bitcast=True)
    return x


@triton.jit
def _encode(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if DTYPE.is_bf16():
        x = primitives.to_bfloat16(x.to(tl.float32))
    elif DTYPE.is_fp16():
        x = x.to(tl.float32).to(DTYPE)
    elif DTYPE.is_bool():
        x = (x != 0).to(tl.int8)
    else:
        x = x.to(DTYPE)
    return x


@triton.jit
def _round(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    return _decode(_encode(x, DTYPE), DTYPE)


@triton.jit
def _to_bits(x: tl.tensor, DTYPE: tl.constexpr, WANTED: tl.constexpr) -> tl.tensor:
    if DTYPE == WANTED:
        bits = x.to(signed(WANTED), bitcast=True)
    else:
        bits = _encode(_decode(x, DTYPE), WANTED).to(signed(WANTED), bitcast=True)
        if DTYPE.is_floating():  # the hardware's conversions drop a NaN's sign
            negative = x.to(signed(DTYPE), bitcast=True) < 0
            bits = tl.where(negative, bits | sign_bit(WANTED), bits & ~sign_bit(WANTED))
    return bits


@triton.jit
def _negate(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if x.dtype.is_floating():
        x = x * -1.0  # -x is 0 - x, which loses the sign of zero
    elif DTYPE.is_floating():
        x = x ^ sign_bit(DTYPE)
    else:
        x = 0 - x
    return x


@triton.jit
def apply(
    values: tl.tuple, tables: tl.tuple, constants: tl.tuple, MATH: tl.constexpr, SPEC: tl.constexpr
) -> tl.tuple:
    """Run the math, and return the results that are to be stored, as memory holds them."""
    results = MATH(*values, *tables, *constants)
    tl.static_assert(results is not None, "the function returned nothing; so does libdevice on the CPU")
    if isinstance(results, tl.tensor):
        results = (results,)
    tl.static_assert(
        len(results) == SPEC.returned, "the function must return as many values as `outputs` says"
    )
    stored: tl.tuple = ()
    for i in tl.static_range(SPEC.outputs):
        tl.static_assert(results[SPEC.stored[i]] is not None, "a result is None; for no gradient, return 0.0")
        stored += (to_memory(results[SPEC.stored[i]], SPEC, SPEC.inputs + i),)
    return stored
