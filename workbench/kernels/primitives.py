"""Hardware primitives, each in a fast NVIDIA form and a portable one. The algorithms above are one text."""

import triton
import triton.language as tl

from workbench.backend.profile import has_ptx


@triton.constexpr_function
def signed(dtype: tl.dtype) -> tl.dtype:
    """The signed integer type of the same width."""
    return {8: tl.int8, 16: tl.int16, 32: tl.int32, 64: tl.int64}[dtype.primitive_bitwidth]


@triton.constexpr_function
def sign_bit(dtype: tl.dtype) -> int:
    """The top bit alone, as a value of `signed(dtype)`."""
    return -(1 << (dtype.primitive_bitwidth - 1))


@triton.jit
def from_bfloat16(bits: tl.tensor) -> tl.tensor:
    """The float32 that bfloat16 bits, held in an int16, stand for."""
    return (bits.to(tl.int32) << 16).to(tl.float32, bitcast=True)


@triton.jit
def to_bfloat16(x: tl.tensor) -> tl.tensor:
    """float32 rounded to the nearest bfloat16, ties to even, as bits in an int16."""
    if has_ptx():
        rounded = x.to(tl.bfloat16).to(tl.int16, bitcast=True)
    else:
        bits = x.to(tl.int32, bitcast=True)
        nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        rounded = tl.where(x != x, 0x7FFF, nearest).to(tl.int16)
    return rounded


@triton.jit
def bytes_to_float16(x: tl.tensor) -> tl.tensor:
    """x / 256 for int8 or uint8 x, exactly. The byte becomes the low bits of 6.0, which is then taken off."""
    FLIP: tl.constexpr = 0x80 if x.dtype.is_int_signed() else 0
    if has_ptx():
        biased = tl.inline_asm_elementwise(_spread_bytes(FLIP), "=r,=r,r", [x], tl.float16, True, 4)
    else:
        biased = ((x.to(tl.uint8).to(tl.uint16) ^ FLIP) | 0x4600).to(tl.float16, bitcast=True)
    return biased - (6 + FLIP / 256)


@triton.constexpr_function
def _spread_bytes(flip: int) -> str:
    return f"""{{
        .reg .b32 four;
        xor.b32 four, $2, {flip * 0x01010101:#x};
        prmt.b32 $0, four, 0x46, 0x4140;
        prmt.b32 $1, four, 0x46, 0x4342;
    }}"""


@triton.jit
def low_byte_product(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """The product of the low bytes of two float16, as a uint8 that wraps."""
    if has_ptx():
        product = tl.inline_asm_elementwise(
            """{
                .reg .b32 p0, p1, p2, p3, high;
                mul.lo.u32 p0, $1, $3;
                shr.u32 p1, $1, 16;
                shr.u32 high, $3, 16;
                mul.lo.u32 p1, p1, high;
                mul.lo.u32 p2, $2, $4;
                shr.u32 p3, $2, 16;
                shr.u32 high, $4, 16;
                mul.lo.u32 p3, p3, high;
                prmt.b32 p0, p0, p1, 0x40;
                prmt.b32 p2, p2, p3, 0x40;
                prmt.b32 $0, p0, p2, 0x5410;
            }""",
            "=r,r,r,r,r",
            [x, y],
            tl.uint8,
            True,
            4,
        )
    else:
        product = x.to(tl.uint16, bitcast=True).to(tl.uint8) * y.to(tl.uint16, bitcast=True).to(tl.uint8)
    return product


@triton.jit
def trailing_zeros(x: tl.tensor) -> tl.tensor:
    """The zero bits below the lowest one of a uint32 or uint64. For 0 it is some valid shift count."""
    if not has_ptx():  # the lowest one alone is a power of two, whose exponent is the count
        count = ((x & (0 - x)).to(tl.float32).to(tl.uint32, bitcast=True) >> 23) - 127
    elif x.dtype == tl.uint64:
        count = tl.inline_asm_elementwise(
            "{ .reg .b64 r; brev.b64 r, $1; bfind.shiftamt.u64 $0, r; }", "=r,l", [x], tl.uint32, True, 1
        )
    else:
        count = tl.inline_asm_elementwise(
            "{ .reg .b32 r; brev.b32 r, $1; bfind.shiftamt.u32 $0, r; }", "=r,r", [x], tl.uint32, True, 1
        )
    return (count & (x.dtype.primitive_bitwidth - 1)).to(x.dtype)


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    """1 / x for normal x and results: within 2^-22 for float32, and within 2^-19 for float64."""
    if not has_ptx():
        result = 1.0 / x
    elif x.dtype == tl.float64:
        result = tl.inline_asm_elementwise("rcp.approx.ftz.f64 $0, $1;", "=d,d", [x], tl.float64, True, 1)
    else:
        result = tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    return result


@triton.jit
def full_reciprocal(x: tl.tensor) -> tl.tensor:
    """1 / x within an ULP or so, for normal x. A result that would be subnormal may be 0."""
    result = reciprocal(x)
    if has_ptx() and x.dtype == tl.float64:  # 1 + e + e^2 cubes the error
        error = tl.fma(x * -1.0, result, tl.full((), 1, x.dtype))
        result = tl.fma(result, tl.fma(error, error, error), result)
    return result


@triton.jit
def approximate_log2(x: tl.tensor, SUBNORMALS: tl.constexpr = True) -> tl.tensor:
    """The hardware's log2 of float32. Without SUBNORMALS it may take them for 0, and is shorter."""
    if has_ptx():
        result = tl.inline_asm_elementwise(_special("lg2", SUBNORMALS), "=f,f", [x], tl.float32, True, 1)
    else:
        result = tl.log2(x)
    return result


@triton.jit
def approximate_exp2(x: tl.tensor, SUBNORMALS: tl.constexpr = True) -> tl.tensor:
    """The hardware's 2^x of float32. Without SUBNORMALS it may give 0 for them, and is shorter."""
    if has_ptx():
        result = tl.inline_asm_elementwise(_special("ex2", SUBNORMALS), "=f,f", [x], tl.float32, True, 1)
    else:
        result = tl.exp2(x)
    return result


@triton.constexpr_function
def _special(function: str, subnormals: bool) -> str:
    return f"{function}.approx{'' if subnormals else '.ftz'}.f32 $0, $1;"


@triton.jit
def prefetch(table: tl.tensor, BYTES: tl.constexpr) -> None:
    """The grid's first threads bring a table into L2, while they wait for the inputs that will index it."""
    if has_ptx():
        tl.inline_asm_elementwise(
            """{
                .reg .b32 thread, program, threads;
                .reg .b64 address;
                .reg .pred inside;
                mov.u32 thread, %tid.x;
                mov.u32 program, %ctaid.x;
                mov.u32 threads, %ntid.x;
                mad.lo.u32 $0, program, threads, thread;
                setp.lt.u32 inside, $0, $2;
                mad.wide.u32 address, $0, 32, $1;
                @inside prefetch.global.L2 [address];
            }""",
            "=&r,l,r",
            [table, tl.full((), BYTES // 32, tl.int32)],
            tl.int32,
            False,
            1,
        )


@triton.jit
def load_vector(pointer: tl.tensor) -> tl.tuple:
    """The four float32 or two float64 at each of these pointers, which must be multiples of 16 bytes."""
    REAL: tl.constexpr = pointer.dtype.element_ty
    if not has_ptx():
        values: tl.tuple = ()
        for i in tl.static_range(128 // REAL.primitive_bitwidth):
            values += (tl.load(pointer + i),)
    elif REAL == tl.float64:
        values = tl.inline_asm_elementwise(
            "ld.global.nc.v2.f64 {$0, $1}, [$2];", "=d,=d,l", [pointer], (tl.float64, tl.float64), True, 1
        )
    else:
        values = tl.inline_asm_elementwise(
            "ld.global.nc.v4.f32 {$0, $1, $2, $3}, [$4];",
            "=f,=f,=f,=f,l",
            [pointer],
            (tl.float32, tl.float32, tl.float32, tl.float32),
            True,
            1,
        )
    return values


@triton.jit
def largest(x: tl.tensor) -> tl.tensor:
    """The largest of a block of int32, or a scalar itself."""
    if len(x.shape) > 0:
        x = tl.max(x)
    return x


@triton.jit
def anywhere(condition: tl.tensor) -> tl.tensor:
    """Whether it holds for any element of the block: the one kind of test that a program can branch on."""
    return largest(condition.to(tl.int32)) != 0


@triton.jit
def rough_negative_reciprocal(x: tl.tensor) -> tl.tensor:
    """-1 / x within 5.2%, by one integer subtraction; at zero, a finite value near the type's largest.

    A float's bits are a piecewise-linear logarithm, and the constant centres that line's error. The
    special-function unit, which has an eighth of the multiply-add rate, stays idle.
    """
    if x.dtype == tl.float64:
        high = (x.to(tl.uint64, bitcast=True) >> 32).to(tl.uint32)
        result = ((0xFFDE6238 - high).to(tl.uint64) << 32).to(tl.float64, bitcast=True)
    elif x.dtype == tl.float32:
        result = (0xFEF311C7 - x.to(tl.uint32, bitcast=True)).to(tl.float32, bitcast=True)
    elif has_ptx():  # two at once: for |x| below 30784 the low half never borrows from the high
        result = tl.inline_asm_elementwise("sub.u32 $0, 0xF798F798, $1;", "=r,r", [x], tl.float16, True, 2)
    else:
        result = (0xF798 - x.to(tl.uint16, bitcast=True)).to(tl.float16, bitcast=True)
    return result


@triton.jit
def nearest_integer(x: tl.tensor, INTEGER: tl.constexpr) -> tl.tensor:
    """`x` rounded to int32 or int64. Beyond the type's range it saturates, to within a float's spacing."""
    if not has_ptx():
        TOP: tl.constexpr = 2.0 ** (INTEGER.primitive_bitwidth - 1) * (1 - 2.0**-24)
        nearest = tl.where(tl.abs(x) < 2.0**x.dtype.fp_mantissa_width, tl.floor(x + 0.5), x)
        result = tl.where(nearest < TOP, tl.where(nearest > -TOP, nearest, -TOP), TOP).to(INTEGER)
    else:
        result = tl.inline_asm_elementwise(
            _round_instruction(INTEGER, x.dtype),
            _round_registers(INTEGER, x.dtype),
            [x],
            INTEGER.scalar,
            True,
            1,
        )
    return result


@triton.constexpr_function
def _round_instruction(integer: tl.dtype, real: tl.dtype) -> str:
    return f"cvt.rni.s{integer.primitive_bitwidth}.f{real.primitive_bitwidth} $0, $1;"


@triton.constexpr_function
def _round_registers(integer: tl.dtype, real: tl.dtype) -> str:
    return ("=l," if integer.is_int64() else "=r,") + ("d" if real.is_fp64() else "f")
