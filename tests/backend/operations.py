"""Every `tl` operation that computes, as an expression of two blocks of hard values."""

import importlib.util
import math
from itertools import product
from typing import NamedTuple

import torch

from workbench.backend.interpreter import running_on

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
WIDE = (torch.float32, torch.float64)
SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
INTEGERS = (*SIGNED, torch.uint8, torch.uint32)
NUMBERS = (*FLOATS, *INTEGERS)
EVERY = (*NUMBERS, torch.bool)
LANES = 1024


class Operation(NamedTuple):
    """`a` and `b` hold each pair of 32 values, and `p` and `q` are the same as 32 by 32 matrices.

    ulps: how far the results may differ, where the GPU's instruction is approximate.
    tame: whether the values are ordinary ones. The results may then differ by `ulps` of the largest,
        since the order of a sum is the compiler's choice.
    """

    expression: str
    dtypes: tuple
    ulps: float = 0
    tame: bool = False


def _each(expressions, *rest, **options):
    return [Operation(each.strip(), *rest, **options) for each in expressions.split(";")]


_TARGETS = "float16 bfloat16 float32 float64 int1 int16 int32 int64 uint32 uint64"
_DIVISOR = "tl.where((b == 0) | (b + 1 == 0), 3, b)"
_SHIFT = "(b & (a.dtype.primitive_bitwidth - 1))"
OPERATIONS = [
    *_each("a + b; a - b; a * b; a < b; a <= b; a > b; a >= b; a == b; a != b; tl.where(a < b, a, b)", EVERY),
    *_each("-a; tl.abs(a); tl.maximum(a, b); tl.minimum(a, b); a + 1; a * 0.5", NUMBERS),
    *_each("a & b; a | b; a ^ b; ~a", (*INTEGERS, torch.bool)),
    *_each(f"a // {_DIVISOR}; a % {_DIVISOR}; a << {_SHIFT}; a >> {_SHIFT}; tl.cdiv(a >> 2, 7)", INTEGERS),
    Operation("tl.umulhi(a, b)", (torch.int32, torch.uint32, torch.int64)),
    *_each("tl.maximum(a, b, tl.PropagateNan.ALL); tl.minimum(a, b, tl.PropagateNan.ALL)", FLOATS),
    *_each("tl.clamp(a, -1.5, 2.5); tl.clamp(a, -1.5, 2.5, tl.PropagateNan.ALL); tl.fma(a, b, b)", FLOATS),
    Operation("a % b", FLOATS),
    Operation("a / b", FLOATS, ulps=3),
    Operation("a / b", (torch.int32,), ulps=3),
    Operation("tl.fdiv(a, b)", WIDE, ulps=3),
    *_each("tl.div_rn(a, b); tl.sqrt_rn(a)", (torch.float32,)),
    *_each("tl.floor(a); tl.ceil(a)", WIDE),
    *_each("tl.sqrt(a); tl.rsqrt(a); tl.exp(a); tl.exp2(a); tl.log(a); tl.log2(a); tl.erf(a)", WIDE, ulps=4),
    *_each("tl.sin(a); tl.cos(a); tl.sigmoid(a)", WIDE, ulps=6),
    *(Operation(f"a.to(tl.{target})", EVERY) for target in _TARGETS.split()),
    # From float64, the compiler leaves the high bits of a result that is out of range in its register.
    *_each("a.to(tl.int8); a.to(tl.uint8)", tuple(each for each in EVERY if each != torch.float64)),
    *_each("a.to(tl.float8e4nv); a.to(tl.float8e5)", FLOATS[:3]),
    *_each(
        "a.to(tl.float16, 'rtz'); a.to(tl.bfloat16, 'rtz'); a.to(tl.int32, bitcast=True)", (torch.float32,)
    ),
    *_each("tl.max(p, 1); tl.min(p, 0); tl.max(q, 1); tl.min(q, 1)", NUMBERS),
    *_each("tl.sum(q, 1); tl.cumsum(q, 1); tl.cumsum(q, 1, reverse=True)", (*INTEGERS, torch.bool)),
    *_each("tl.xor_sum(q, 1); tl.reduce_or(q, 1); tl.cumprod(q, 1)", (torch.int32, torch.int64)),
    *_each("tl.sum(q, 1); tl.cumsum(q, 1); tl.cumprod(q, 1)", FLOATS, ulps=8, tame=True),
    Operation("tl.softmax(b)", WIDE, ulps=16, tame=True),
    *_each("tl.argmax(q, 1); tl.argmin(q, 1); tl.sort(q); tl.topk(q, 4)", (*FLOATS, torch.int32), tame=True),
    Operation("tl.sum(tl.where(b == b, 257, 0).to(a.dtype)).to(tl.float32)", (torch.bfloat16,), tame=True),
    Operation("tl.histogram(lanes % 19, 16)", (torch.int32,)),
    Operation("tl.histogram(lanes % 16, 16, a > 0)", (torch.int32,)),
    *_each("tl.flip(q, 1); tl.trans(q); tl.gather(a, (lanes * 7) % 1024, 0); tl.cat(a, b, True) * 0", SIGNED),
    *_each("tl.interleave(a, b); tl.join(a, b); tl.split(tl.reshape(b, (512, 2)))[1]", (torch.bfloat16,)),
    *_each("tl.randint(7, lanes); tl.rand(7, lanes)", (torch.int32,)),
    Operation("tl.randn(7, lanes)", (torch.int32,), ulps=16, tame=True),
    Operation("tl.dot(p, q)", (torch.float16, torch.bfloat16, torch.float32), ulps=16, tame=True),
    Operation("tl.dot(p, q)", (torch.int8,)),
    *_each("tl.dot(p, q, input_precision='ieee')", (torch.float32,), ulps=16, tame=True),
    *_each("tl.dot(p, q, input_precision='tf32x3')", (torch.float32,), ulps=32, tame=True),
    *_each("counted(lanes, 0); counted(lanes, 1); counted(lanes, 2)", (torch.int32,)),
    *_each("added(SCRATCH, lanes, a, b)", (torch.float16, *WIDE, torch.int32, torch.int64)),
    *_each("greatest(SCRATCH, lanes, a, b)", (torch.float32, torch.int32), tame=True),
]
CASES = [(operation, dtype) for operation in OPERATIONS for dtype in operation.dtypes]

_SOURCE = """
import triton
import triton.language as tl


@triton.jit
def counted(lanes, FORM: tl.constexpr):
    for j in range(0, 3):
        if FORM == 0:
            lanes += (j - 1) % 3
        elif FORM == 1:
            lanes += (j - 1) // 3
        else:
            lanes += j * 1500000000 < 0
    return lanes


@triton.jit
def added(SCRATCH, lanes, a, b):
    tl.store(SCRATCH + lanes, a)
    tl.debug_barrier()
    tl.atomic_add(SCRATCH + lanes, b)
    tl.debug_barrier()
    return tl.load(SCRATCH + lanes)


@triton.jit
def greatest(SCRATCH, lanes, a, b):
    tl.store(SCRATCH + lanes, a)
    tl.debug_barrier()
    tl.atomic_max(SCRATCH + lanes, b)
    tl.debug_barrier()
    return tl.load(SCRATCH + lanes)


@triton.jit
def kernel(A, B, SCRATCH, FLOATS, INTEGERS, BITS):
    lanes = tl.arange(0, 1024)
    a, b = tl.load(A + lanes), tl.load(B + lanes)
    p, q = tl.reshape(a, (32, 32)), tl.reshape(b, (32, 32))
    result = {expression}
    if len(result.shape) == 0:
        result = tl.broadcast_to(result, (2,))
    result = tl.reshape(result, (result.numel,))
    if result.dtype.is_floating():
        tl.store(BITS, result.dtype.fp_mantissa_width)
        if result.dtype.primitive_bitwidth < 32:
            result = result.to(tl.float32)
        tl.store(FLOATS + tl.arange(0, result.numel), result)
    else:
        tl.store(INTEGERS + tl.arange(0, result.numel), result)
"""


def values(dtype, tame):
    if dtype == torch.bool:
        return torch.arange(32) % 3 == 0
    if tame:
        drawn = torch.randn(32, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        return (drawn if dtype.is_floating_point else drawn * 9).to(dtype)
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        edges = [info.tiny * info.eps, info.tiny / 3, info.tiny, info.max, math.inf]
        sizes = [0, 0.1, 1, 1.5, 2.5, 87.5, 130.3, 300.7, 40000, 3e9, *edges]
        chosen = [sign * size for size in sizes for sign in (1, -1)] + [math.nan, 1e19]
        return torch.tensor(chosen, dtype=torch.float64).to(dtype)
    info = torch.iinfo(dtype)
    sizes = [1, 2, 3, 7, 15, 16, 17, 100, 255, 257, 40000, 2**24 + 1, 2**31 - 5, 2**53 + 1]
    chosen = [sign * size for size in sizes for sign in (1, -1)] + [0, info.min, info.max, info.max - 1]
    return torch.tensor(chosen).to(dtype)


def computed(operation, dtype, device, folder):
    """Return the float results, the integer results, and the number of bits in the floats' mantissa."""
    path = folder / f"operation_{OPERATIONS.index(operation)}.py"
    path.write_text(_SOURCE.replace("{expression}", operation.expression))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    pairs = torch.tensor(list(product(range(32), repeat=2))).T
    a, b = (values(dtype, operation.tame).view(torch.uint8).view(32, -1)[each] for each in pairs)
    a, b = (x.flatten().view(dtype).to(device) for x in (a, b))
    outputs = [torch.zeros(2 * LANES, dtype=each, device=device) for each in (torch.float64, torch.int64)]
    bits = torch.zeros(1, dtype=torch.int32, device=device)
    with running_on(device):
        module.kernel[(1,)](a, b, torch.empty_like(a), *outputs, bits)
    return *(each.cpu() for each in outputs), int(bits)


def differing(operation, ours, theirs):
    """Return the lanes in which the interpreter's results are not the GPU's."""
    (floats, integers, _), (right_floats, right_integers, bits) = ours, theirs
    sizes = right_floats.abs().nan_to_num(0, 0, 0)
    # A subnormal's ULP is that of the smallest normal float32, or float64.
    sizes = sizes.max() if operation.tame else sizes.clamp(min=2.0 ** (-1022 if bits == 52 else -126))
    close = (floats - right_floats).abs() <= operation.ulps * 2.0**-bits * sizes
    same_sign = (floats.signbit() == right_floats.signbit()) | operation.tame
    agree = ((floats == right_floats) | close) & same_sign | (floats.isnan() & right_floats.isnan())
    return (~agree | (integers != right_integers)).nonzero().flatten().tolist()
