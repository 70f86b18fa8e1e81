"""The lgamma operator: a table of every result for 16 bits, and of short polynomials for wider types.

Those for negative x are for 1 / |gamma|, which has no poles. Beside a root of lgamma it is near 1, and the
polynomial is centred on that root, so that the distance from 1 keeps all its digits.
"""

from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl

from workbench.backend.profile import has_ptx
from workbench.kernels import digamma, logarithms
from workbench.kernels.arithmetic import INFINITY, ByPrecision, chosen, fma, like, negated, smallest_normal
from workbench.kernels.elementwise import Launch, elementwise
from workbench.kernels.lgamma import formulas, negative, octaves
from workbench.kernels.primitives import anywhere, load_vector, prefetch, signed

TABLES_FILE = Path(__file__).with_name("tables.npz")
TABLES = {getattr(torch, name): torch.from_numpy(table) for name, table in np.load(TABLES_FILE).items()}

SEGMENTS_PER_UNIT = tl.constexpr(32)
# Below minus this, no float is near enough to a pole for reflection's two terms to cancel.
REACH = tl.constexpr(ByPrecision(single=16, double=32))
# A segment has its pole, its centre, and a polynomial whose constant term is in two parts.
FIELDS = tl.constexpr(ByPrecision(single=8, double=12))


@triton.jit
def _by_segment(size: tl.tensor, table: tl.tensor) -> tl.tensor:
    """lgamma(-size), from 1 / |gamma| = e (a + b), where e is exact and b is small.

    e is the distance to the segment's pole. Other segments name a pole so far off that e is constant.
    """
    WIDTH: tl.constexpr = size.dtype.fp_mantissa_width
    COUNT: tl.constexpr = chosen(FIELDS, size.dtype)
    LANES: tl.constexpr = 128 // size.dtype.primitive_bitwidth
    # Each vector of fields is an array of its own, so that neighbouring segments lie in different banks.
    first = table + (size * SEGMENTS_PER_UNIT).to(tl.int32) * LANES
    fields: tl.tuple = ()
    for i in tl.static_range(0, COUNT, LANES):
        fields += load_vector(first + i * chosen(REACH, size.dtype) * SEGMENTS_PER_UNIT)
    offset, curve = size - fields[1], fields[COUNT - 1]
    for i in tl.static_range(COUNT - 2, 4, -1):
        curve = fma(curve, offset, fields[i])
    a, b = fields[2], fma(offset, fields[4], fma(curve * offset, offset, fields[3]))

    e = tl.abs(size - fields[0]) * 2.0 ** (WIDTH + 1)  # scaled up, a subnormal needs no test
    k, _ = logarithms.split(e * (a + b), False)
    bits = e.to(signed(e.dtype), bitcast=True) - (k.to(signed(e.dtype)) << WIDTH)
    scaled = bits.to(e.dtype, bitcast=True)
    f = fma(scaled, b, fma(scaled, a, -1.0))
    return tl.where(e == 0, INFINITY, negated(negative.log_from(k - (WIDTH + 1), f)))


@triton.constexpr_function
def _octaves_start(dtype: tl.dtype) -> int:
    return int(chosen(FIELDS, dtype) * chosen(REACH, dtype) * SEGMENTS_PER_UNIT)


@triton.jit
def _of_any(x: tl.tensor, table: tl.tensor) -> tl.tensor:
    size, near = tl.abs(x), (x < like(smallest_normal(x.dtype), x)) & (x > -chosen(REACH, x.dtype))
    result = x
    if anywhere(~near):
        covered = octaves.covers(size)
        if anywhere(~near & covered):
            result = octaves.lgamma(tl.where(covered, size, 1.0), table + _octaves_start(x.dtype))
        if anywhere(~near & ~covered):
            result = tl.where(covered, result, octaves.beyond(size))
        result = formulas.reflected(near, x, result)
    if anywhere(near):
        result = tl.where(near, _by_segment(tl.where(near, size, 0.0), table), result)
    return result


@triton.jit
def _by_range(x: tl.tensor, address: tl.tensor) -> tl.tensor:
    """The table comes as an address because map_elementwise cannot pass a pointer."""
    table = address.to(tl.pointer_type(x.dtype))
    if anywhere(~octaves.covers(x)):
        result = _of_any(x, table)
    else:
        result = octaves.lgamma(x, table + _octaves_start(x.dtype))
    return result


def _table(dtype: torch.dtype) -> torch.Tensor:
    return TABLES[dtype]


def _second_derivatives(outer: torch.Tensor, grad: torch.Tensor, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return lgamma_backward(outer, x), outer * grad * torch.polygamma(1, x)


_digamma = digamma.digamma.math


@elementwise(tables={"table": digamma.table}, launch=digamma.LAUNCH, backward=_second_derivatives)
def lgamma_backward(grad: tl.tensor, x: tl.tensor, table: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return grad * _digamma(x, table, dtype)


LAUNCH = {
    ("nvidia", torch.float16): Launch(block=2048, warps=8),
    ("nvidia", torch.bfloat16): Launch(block=2048),
    ("nvidia", torch.float64): Launch(block=512, registers=40),
    torch.float32: Launch(block=1024, registers=32),
    torch.float64: Launch(block=128, warps=1, registers=64),  # one warp votes without a barrier
}


@elementwise(
    to_float=True, bits=True, tables={"table": _table}, launch=LAUNCH, backward=lgamma_backward, tuned=True
)
def lgamma(x: tl.tensor, table: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if dtype.primitive_bitwidth == 16:
        prefetch(table, 2 << 16)
        bits = tl.load(table + x.to(tl.uint16).to(tl.int32), eviction_policy="evict_last")
    else:
        prefetch(table + _octaves_start(dtype), octaves.table_bytes(dtype))
        real, address = x.to(dtype, bitcast=True), table.to(tl.int64)
        # A branch for each element needs no vote and few registers.
        real = tl.map_elementwise(_by_range, real, address) if has_ptx() else _by_range(real, address)
        bits = real.to(x.dtype, bitcast=True)
    return bits
