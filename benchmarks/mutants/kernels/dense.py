"""Dense kernels that work on tiles: an activation, a transpose, pooling and a matrix product."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import workbench as wb
from benchmarks.faults.examples import normal
from benchmarks.faults.table import Kernel
from benchmarks.mutants.kernels.launching import unit_stride


@triton.jit
def swiglu_kernel(GATE, UP, Y, gate_stride_row, up_stride_row, n, BLOCK: tl.constexpr):
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(n, BLOCK)
    row, cols = program // blocks, program % blocks * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(GATE + row * gate_stride_row + cols, mask=cols < n).to(tl.float32)
    up = tl.load(UP + row * up_stride_row + cols, mask=cols < n)
    tl.store(Y + row * n + cols, gate / (1 + tl.exp(-gate)) * up, mask=cols < n)


def swiglu(gate, up):
    assert gate.shape == up.shape, "gate and up must have one shape"
    gate, up, y = unit_stride(gate), unit_stride(up), gate.new_empty(gate.shape)
    m, n = y.shape
    swiglu_kernel[(m * triton.cdiv(n, 128),)](gate, up, y, gate.stride(0), up.stride(0), n, 128)
    return y


def swiglu_reference(gate, up):
    return F.silu(gate) * up


@triton.jit
def transpose_kernel(X, Y, x_stride_row, x_stride_col, m, n, BLOCK: tl.constexpr):
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(n, BLOCK)
    rows = program // across * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = program % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    mask = (rows < m) & (cols < n)
    tile = tl.load(X + rows * x_stride_row + cols * x_stride_col, mask=mask)
    tl.store(Y + cols * m + rows, tile, mask=mask)


def transpose(x):
    m, n = x.shape
    y = x.new_empty(n, m)
    transpose_kernel[(triton.cdiv(m, 32) * triton.cdiv(n, 32),)](x, y, *x.stride(), m, n, 32)
    return y


def transpose_reference(x):
    return x.t().contiguous()


@triton.jit
def max_pool_kernel(X, Y, x_stride_row, n, WINDOW: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    outputs = tl.cdiv(n, 2)
    for start in range(0, outputs, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        best = tl.full([BLOCK], float("-inf"), tl.float32)
        for tap in range(WINDOW):
            source = 2 * cols + tap - WINDOW // 2
            inside = (source >= 0) & (source < n)
            x = tl.load(X + row * x_stride_row + source, mask=inside, other=float("-inf"))
            best = tl.maximum(best, x.to(tl.float32), propagate_nan=tl.PropagateNan.ALL)
        tl.store(Y + row * outputs + cols, best, mask=cols < outputs)


def max_pool(x):
    x, (m, n) = unit_stride(x), x.shape
    y = x.new_empty(m, triton.cdiv(n, 2))
    max_pool_kernel[(m,)](x, y, x.stride(0), n, 3, 64)
    return y


def max_pool_reference(x):
    return F.max_pool1d(x, kernel_size=3, stride=2, padding=1)


@triton.jit
def matmul_kernel(
    A,
    B,
    C,
    a_stride_row,
    a_stride_col,
    b_stride_row,
    b_stride_col,
    m,
    n,
    k,
    BLOCK: tl.constexpr,
    BAND: tl.constexpr,
):
    # Programs go down a band of tiles before they go across, so that neighbours share tiles of B.
    program = tl.program_id(0).to(tl.int64)
    down, across = tl.cdiv(m, BLOCK), tl.cdiv(n, BLOCK)
    band, place = program // (BAND * across), program % (BAND * across)
    height = tl.minimum(down - band * BAND, BAND)
    rows = (band * BAND + place % height) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = place // height * BLOCK + tl.arange(0, BLOCK)[None, :]

    acc = tl.full([BLOCK, BLOCK], 0.0, tl.float32)
    for start in range(0, k, BLOCK):
        inner = start + tl.arange(0, BLOCK).to(tl.int64)
        a_mask = (rows < m) & (inner[None, :] < k)
        b_mask = (inner[:, None] < k) & (cols < n)
        a = tl.load(A + rows * a_stride_row + inner[None, :] * a_stride_col, mask=a_mask, other=0.0)
        b = tl.load(B + inner[:, None] * b_stride_row + cols * b_stride_col, mask=b_mask, other=0.0)
        acc += tl.dot(a, b, input_precision="ieee")
    tl.store(C + rows * n + cols, acc, mask=(rows < m) & (cols < n))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    assert len(b) == k, "the inner sizes must agree"
    c, grid = a.new_empty(m, n), (triton.cdiv(m, 32) * triton.cdiv(n, 32),)
    matmul_kernel[grid](a, b, c, *a.stride(), *b.stride(), m, n, k, 32, 2)
    return c


def matmul_reference(a, b):
    return a @ b


KERNELS = [
    Kernel(swiglu, swiglu_reference, normal((4, 128), (4, 128), dtype=torch.bfloat16)),
    Kernel(transpose, transpose_reference, normal((64, 64))),
    # The maximum of 0.0 and -0.0 may be either.
    Kernel(max_pool, max_pool_reference, normal((4, 128)), {"contract": wb.EitherZero()}),
    Kernel(matmul, matmul_reference, normal((64, 64), (64, 64), dtype=torch.float16)),
]
