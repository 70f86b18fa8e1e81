"""Structured kernels over sequences that are packed end to end, and told apart by offsets."""

from itertools import pairwise

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import workbench as wb
from benchmarks.faults.examples import normal
from benchmarks.faults.structured.examples import offsets
from benchmarks.faults.table import Kernel
from benchmarks.mutants.kernels.launching import block, unit_stride


@triton.jit
def bag_mean_kernel(TABLE, IDS, OFFSETS, Y, table_stride_row, dim, BLOCK: tl.constexpr, DIM: tl.constexpr):
    bag, cols = tl.program_id(0).to(tl.int64), tl.arange(0, DIM)
    begin, end = tl.load(OFFSETS + bag), tl.load(OFFSETS + bag + 1)
    total = tl.full([DIM], 0.0, tl.float32)
    for start in range(begin, end, BLOCK):
        items = start + tl.arange(0, BLOCK)
        live = items < end
        ids = tl.load(IDS + items, mask=live, other=0).to(tl.int64)
        mask = live[:, None] & (cols[None, :] < dim)
        rows = tl.load(TABLE + ids[:, None] * table_stride_row + cols[None, :], mask=mask, other=0.0)
        total += tl.sum(rows.to(tl.float32), 0)
    tl.store(Y + bag * dim + cols, total / tl.maximum(end - begin, 1), mask=cols < dim)


def bag_mean(table, ids, offsets):
    table, bags, dim = unit_stride(table), len(offsets) - 1, table.shape[1]
    ids, offsets, y = ids.contiguous(), offsets.contiguous(), table.new_empty(bags, dim)
    bag_mean_kernel[(bags,)](table, ids, offsets, y, table.stride(0), dim, 16, block(dim))
    return y


def bag_mean_reference(table, ids, offsets):
    y = table.new_zeros(len(offsets) - 1, table.shape[1])
    for bag, (begin, end) in enumerate(pairwise(offsets.tolist())):
        if end > begin:
            y[bag] = table[ids[begin:end]].mean(0)
    return y


def bag_mean_example(device):
    ids = torch.randint(50, (24,), dtype=torch.int32, device=device)
    return *normal((50, 32), dtype=torch.float16)(device), ids, offsets((5, 12, 7), device)


BAG_MEAN = wb.Signature(
    {"table": "words dim", "ids": wb.Ids("items", into="words"), "offsets": wb.Offsets("bags+1", "items")}
)


@triton.jit
def causal_conv_kernel(X, W, OFFSETS, Y, x_stride_token, dim, taps, BLOCK: tl.constexpr, DIM: tl.constexpr):
    seq, cols = tl.program_id(0), tl.arange(0, DIM).to(tl.int64)[None, :]
    begin, end = tl.load(OFFSETS + seq), tl.load(OFFSETS + seq + 1)
    for start in range(begin, end, BLOCK):
        tokens = start + tl.arange(0, BLOCK).to(tl.int64)[:, None]
        inside = (tokens < end) & (cols < dim)
        total = tl.full([BLOCK, DIM], 0.0, tl.float32)
        for tap in range(taps):
            source = tokens + tap - (taps - 1)
            x = tl.load(X + source * x_stride_token + cols, mask=inside & (source >= begin), other=0.0)
            weight = tl.load(W + cols * taps + tap, mask=cols < dim)
            total += x.to(tl.float32) * weight
        tl.store(Y + tokens * dim + cols, total, mask=inside)


def causal_conv(x, weight, cu_seqlens):
    x, y, (dim, taps) = unit_stride(x), x.new_empty(x.shape), weight.shape
    weight, cu_seqlens, grid = weight.contiguous(), cu_seqlens.contiguous(), (len(cu_seqlens) - 1,)
    causal_conv_kernel[grid](x, weight, cu_seqlens, y, x.stride(0), dim, taps, 16, block(dim))
    return y


def causal_conv_reference(x, weight, cu_seqlens):
    y, taps = torch.empty_like(x), weight.shape[1]
    for begin, end in pairwise(cu_seqlens.tolist()):
        if end > begin:
            windows = F.pad(x[begin:end], (0, 0, taps - 1, 0)).unfold(0, taps, 1)
            y[begin:end] = (windows * weight).sum(-1)
    return y


def causal_conv_example(device):
    return *normal((32, 32), (32, 4), dtype=torch.bfloat16)(device), offsets((5, 19, 8), device)


CAUSAL_CONV = wb.Signature(
    {"x": "tokens dim", "weight": "dim taps", "cu_seqlens": wb.Offsets("seqs+1", total="tokens")}
)


@triton.jit
def grouped_matmul_kernel(
    X,
    W,
    OFFSETS,
    Y,
    x_stride_token,
    w_stride_expert,
    w_stride_row,
    w_stride_col,
    n,
    k,
    BLOCK: tl.constexpr,
):
    expert = tl.program_id(0).to(tl.int64)
    cols = tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    begin, end = tl.load(OFFSETS + expert), tl.load(OFFSETS + expert + 1)
    w_cols = W + expert * w_stride_expert + cols * w_stride_col
    for start in range(begin, end, BLOCK):
        tokens = start + tl.arange(0, BLOCK).to(tl.int64)[:, None]
        acc = tl.full([BLOCK, BLOCK], 0.0, tl.float32)
        for step in range(tl.cdiv(k, BLOCK)):
            inner = step * BLOCK + tl.arange(0, BLOCK).to(tl.int64)
            x_mask = (tokens < end) & (inner[None, :] < k)
            w_mask = (inner[:, None] < k) & (cols < n)
            x = tl.load(X + tokens * x_stride_token + inner[None, :], mask=x_mask, other=0.0)
            w = tl.load(w_cols + inner[:, None] * w_stride_row, mask=w_mask, other=0.0)
            acc += tl.dot(x, w, input_precision="ieee")
        tl.store(Y + tokens * n + cols, acc, mask=(tokens < end) & (cols < n))


def grouped_matmul(x, weights, expert_offsets):
    x, (experts, k, n) = unit_stride(x), weights.shape
    y, grid = x.new_empty(len(x), n), (experts, triton.cdiv(n, 32))
    strides = x.stride(0), *weights.stride()
    grouped_matmul_kernel[grid](x, weights, expert_offsets.contiguous(), y, *strides, n, k, 32)
    return y


def grouped_matmul_reference(x, weights, expert_offsets):
    y = x.new_empty(len(x), weights.shape[2])
    for expert, (begin, end) in enumerate(pairwise(expert_offsets.tolist())):
        y[begin:end] = x[begin:end] @ weights[expert]
    return y


def grouped_matmul_example(device):
    return *normal((48, 64), (3, 64, 32), dtype=torch.float16)(device), offsets((14, 22, 12), device)


GROUPED_MATMUL = wb.Signature(
    {"x": "tokens k", "weights": "experts k n", "expert_offsets": wb.Offsets("experts+1", total="tokens")}
)

KERNELS = [
    Kernel(bag_mean, bag_mean_reference, bag_mean_example, signature=BAG_MEAN),
    Kernel(causal_conv, causal_conv_reference, causal_conv_example, signature=CAUSAL_CONV),
    Kernel(grouped_matmul, grouped_matmul_reference, grouped_matmul_example, signature=GROUPED_MATMUL),
]
