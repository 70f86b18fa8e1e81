"""Dense kernels that reduce or scan the rows or columns of a matrix."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from benchmarks.faults.examples import normal
from benchmarks.faults.table import Kernel
from benchmarks.mutants.kernels.launching import block, unit_stride

EPS = 1e-5


@triton.jit
def softmax_kernel(X, Y, x_stride_row, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x_row, y_row = X + row * x_stride_row, Y + row * n
    top = tl.full([], float("-inf"), tl.float32)
    mass = tl.full([], 0.0, tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_row + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x))
        shift = tl.where(new_top == float("-inf"), 0.0, new_top)
        mass = mass * tl.exp(top - shift) + tl.sum(tl.exp(x - shift))
        top = new_top
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_row + cols, mask=cols < n)
        tl.store(y_row + cols, tl.exp(x - top) / mass, mask=cols < n)


def softmax(x):
    x, y = unit_stride(x), x.new_empty(x.shape)
    softmax_kernel[(len(x),)](x, y, x.stride(0), x.shape[1], 64)
    return y


def softmax_reference(x):
    return x.softmax(-1)


@triton.jit
def layer_norm_kernel(X, W, B, Y, x_stride_row, w_stride_col, b_stride_col, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK).to(tl.int64)
    inside = cols < n
    x = tl.load(X + row * x_stride_row + cols, mask=inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, x - tl.sum(x) / n, 0.0)
    variance = tl.sum(centred * centred) / n
    weight = tl.load(W + cols * w_stride_col, mask=inside)
    bias = tl.load(B + cols * b_stride_col, mask=inside)
    tl.store(Y + row * n + cols, centred / tl.sqrt(variance + eps) * weight + bias, mask=inside)


def layer_norm(x, weight, bias):
    x, y, n = unit_stride(x), x.new_empty(x.shape), x.shape[1]
    strides = x.stride(0), weight.stride(0), bias.stride(0)
    layer_norm_kernel[(len(x),)](x, weight, bias, y, *strides, n, EPS, block(n))
    return y


def layer_norm_reference(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias, EPS)


@triton.jit
def rms_norm_kernel(X, W, Y, x_stride_row, x_stride_col, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK).to(tl.int64)
    x = tl.load(X + row * x_stride_row + cols * x_stride_col, mask=cols < n, other=0.0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(x * x) / n + eps)
    weight = tl.load(W + cols, mask=cols < n)
    tl.store(Y + row * n + cols, x * scale * weight, mask=cols < n)


def rms_norm(x, weight):
    y, n = x.new_empty(x.shape), x.shape[1]
    rms_norm_kernel[(len(x),)](x, weight.contiguous(), y, *x.stride(), n, EPS, block(n))
    return y


def rms_norm_reference(x, weight):
    return F.rms_norm(x, x.shape[-1:], weight, EPS)


@triton.jit
def column_sum_kernel(X, Y, x_stride_row, m, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    cols = tl.program_id(0).to(tl.int64) * COLS + tl.arange(0, COLS)
    total = tl.full([COLS], 0.0, tl.float32)
    for step in range(tl.cdiv(m, ROWS)):
        rows = step * ROWS + tl.arange(0, ROWS).to(tl.int64)
        mask = (rows[:, None] < m) & (cols[None, :] < n)
        x = tl.load(X + rows[:, None] * x_stride_row + cols[None, :], mask=mask, other=0.0)
        total += tl.sum(x.to(tl.float32), 0)
    tl.store(Y + cols, total, mask=cols < n)


def column_sum(x):
    x, y = unit_stride(x), x.new_empty(x.shape[1])
    column_sum_kernel[(triton.cdiv(len(y), 64),)](x, y, x.stride(0), *x.shape, 16, 64)
    return y


def column_sum_reference(x):
    return x.sum(0)


@triton.jit
def cumsum_kernel(X, Y, x_stride_row, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    carry = tl.full([], 0.0, tl.float32)
    for step in range(tl.cdiv(n, BLOCK)):
        cols = step * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(X + row * x_stride_row + cols, mask=cols < n, other=0.0).to(tl.float32)
        tl.store(Y + row * n + cols, carry + tl.cumsum(x, 0), mask=cols < n)
        carry += tl.sum(x)


def cumsum(x):
    x, y = unit_stride(x), x.new_empty(x.shape)
    cumsum_kernel[(len(x),)](x, y, x.stride(0), x.shape[1], 64)
    return y


def cumsum_reference(x):
    return x.cumsum(-1)


KERNELS = [
    Kernel(softmax, softmax_reference, normal((4, 128), dtype=torch.float16)),
    Kernel(layer_norm, layer_norm_reference, normal((4, 128), 128, 128, dtype=torch.bfloat16)),
    Kernel(rms_norm, rms_norm_reference, normal((4, 128), 128, dtype=torch.float16)),
    Kernel(column_sum, column_sum_reference, normal((32, 128), dtype=torch.float16)),
    Kernel(cumsum, cumsum_reference, normal((4, 128))),
]
