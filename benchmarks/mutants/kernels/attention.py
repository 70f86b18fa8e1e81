"""Attention: dense, over packed sequences with a sliding window, and over a paged cache."""

from itertools import pairwise

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import workbench as wb
from benchmarks.faults.examples import normal
from benchmarks.faults.structured import examples, references, signatures
from benchmarks.faults.table import Kernel
from benchmarks.mutants.kernels.launching import block, unit_stride


@triton.jit
def attention_kernel(Q, K, V, OUT, m, n, dim, scale, BLOCK: tl.constexpr, DIM: tl.constexpr):
    head = tl.program_id(0).to(tl.int64)
    rows, cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, DIM)[None, :]
    q_places = (head * m + rows[:, None]) * dim + cols
    q_mask = (rows[:, None] < m) & (cols < dim)
    q = tl.load(Q + q_places, mask=q_mask, other=0.0)

    top = tl.full([BLOCK], float("-inf"), tl.float32)
    mass = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, DIM], tl.float32)
    for start in range(0, n, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        places = (head * n + keys[:, None]) * dim + cols
        mask = (keys[:, None] < n) & (cols < dim)
        k = tl.load(K + places, mask=mask, other=0.0)
        v = tl.load(V + places, mask=mask, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where(keys[None, :] < n, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        top, mass = new_top, mass * decay + tl.sum(p, 1)
    tl.store(OUT + q_places, acc / mass[:, None], mask=q_mask)


def attention(q, k, v):
    (batch, heads, m, dim), n = q.shape, k.shape[2]
    assert k.shape == v.shape == (batch, heads, n, dim), "q, k and v may differ only in the length of q"
    assert n > 0, "there must be a key"
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    out, grid = torch.empty_like(q), (batch * heads, triton.cdiv(m, 32))
    attention_kernel[grid](q, k, v, out, m, n, dim, dim**-0.5, 32, block(dim, 16))
    return out


def attention_reference(q, k, v):
    return F.scaled_dot_product_attention(q, k, v)


@triton.jit
def window_attention_kernel(
    Q,
    K,
    V,
    OFFSETS,
    OUT,
    q_stride_token,
    q_stride_head,
    k_stride_token,
    k_stride_head,
    v_stride_token,
    v_stride_head,
    window,
    dim,
    scale,
    BLOCK: tl.constexpr,
    DIM: tl.constexpr,
):
    seq, head, heads = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.num_programs(1)
    begin, end = tl.load(OFFSETS + seq), tl.load(OFFSETS + seq + 1)
    lanes, cols = tl.arange(0, BLOCK).to(tl.int64), tl.arange(0, DIM)[None, :]
    for first in range(begin, end, BLOCK):
        rows = first + lanes[:, None]
        q_mask = (rows < end) & (cols < dim)
        q = tl.load(Q + rows * q_stride_token + head * q_stride_head + cols, mask=q_mask, other=0.0)

        top = tl.full([BLOCK], float("-inf"), tl.float32)
        mass = tl.zeros([BLOCK], tl.float32)
        acc = tl.zeros([BLOCK, DIM], tl.float32)
        oldest = tl.maximum(first - window, begin)
        for start in range(oldest, tl.minimum(first + BLOCK, end), BLOCK):
            keys = start + lanes[:, None]
            mask = (keys < end) & (cols < dim)
            k = tl.load(K + keys * k_stride_token + head * k_stride_head + cols, mask=mask, other=0.0)
            v = tl.load(V + keys * v_stride_token + head * v_stride_head + cols, mask=mask, other=0.0)
            age = rows - (start + lanes[None, :])
            scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
            scores = tl.where((age >= 0) & (age <= window), scores, float("-inf"))
            new_top = tl.maximum(top, tl.max(scores, 1))
            p, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
            acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")
            top, mass = new_top, mass * decay + tl.sum(p, 1)
        tl.store(OUT + (rows * heads + head) * dim + cols, acc / mass[:, None], mask=q_mask)


def window_attention(q, k, v, cu_seqlens, window):
    (q, k, v), (_, heads, dim) = map(unit_stride, (q, k, v)), q.shape
    out, strides = q.new_empty(q.shape), (*q.stride()[:2], *k.stride()[:2], *v.stride()[:2])
    window_attention_kernel[len(cu_seqlens) - 1, heads](
        q, k, v, cu_seqlens.contiguous(), out, *strides, window, dim, dim**-0.5, 32, block(dim, 16)
    )
    return out


def window_attention_reference(q, k, v, cu_seqlens, window):
    """Each token sees itself and the `window` tokens before it in its sequence."""
    out = torch.empty_like(q)
    for begin, end in pairwise(cu_seqlens.tolist()):
        seen = torch.ones(end - begin, end - begin, dtype=torch.bool, device=q.device).tril().triu(-window)
        by_head = (x[begin:end].transpose(0, 1) for x in (q, k, v))
        out[begin:end] = F.scaled_dot_product_attention(*by_head, seen).transpose(0, 1)
    return out


def window_attention_example(device):
    qkv = normal(*[(48, 2, 32)] * 3, dtype=torch.float16)(device)
    return *qkv, examples.offsets((21, 27), device), 16


WINDOW_ATTENTION = wb.Signature(
    {
        "q": "tokens heads dim",
        "k": "tokens heads dim",
        "v": "tokens heads dim",
        "cu_seqlens": wb.Offsets("seqs+1", total="tokens"),
        "window": wb.Between(0, 4096),
    }
)


@triton.jit
def paged_decode_kernel(
    Q,
    K,
    V,
    TABLE,
    LENGTHS,
    OUT,
    k_stride_page,
    k_stride_slot,
    k_stride_head,
    v_stride_page,
    v_stride_slot,
    v_stride_head,
    table_stride_seq,
    page,
    group,
    dim,
    scale,
    GROUP: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
):
    seq, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    members, cols = tl.arange(0, GROUP)[:, None], tl.arange(0, DIM)[None, :]
    q_places = ((seq * tl.num_programs(1) + head) * group + members) * dim + cols
    q_mask = (members < group) & (cols < dim)
    q = tl.load(Q + q_places, mask=q_mask, other=0.0)

    length = tl.load(LENGTHS + seq)
    top = tl.full([GROUP], float("-inf"), tl.float32)
    mass = tl.zeros([GROUP], tl.float32)
    acc = tl.zeros([GROUP, DIM], tl.float32)
    for step in range(tl.cdiv(length, KEYS)):
        keys = step * KEYS + tl.arange(0, KEYS)
        live = keys < length
        pages = tl.load(TABLE + seq * table_stride_seq + keys // page, mask=live).to(tl.int64)
        slots = (keys % page).to(tl.int64)
        k_rows = K + pages * k_stride_page + slots * k_stride_slot + head * k_stride_head
        v_rows = V + pages * v_stride_page + slots * v_stride_slot + head * v_stride_head
        mask = live[:, None] & (cols < dim)
        k = tl.load(k_rows[:, None] + cols, mask=mask, other=0.0)
        v = tl.load(v_rows[:, None] + cols, mask=mask, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where(live[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        top, mass = new_top, mass * decay + tl.sum(p, 1)
    tl.store(OUT + q_places, tl.where(length > 0, acc / mass[:, None], 0.0), mask=q_mask)


def paged_decode(q, k_cache, v_cache, block_table, seq_lens):
    (seqs, heads, dim), (_, page, kv_heads, _) = q.shape, k_cache.shape
    k_cache, v_cache, block_table = map(unit_stride, (k_cache, v_cache, block_table))
    out, group = q.new_empty(q.shape), heads // kv_heads
    paged_decode_kernel[seqs, kv_heads](
        q.contiguous(), k_cache, v_cache, block_table, seq_lens.contiguous(), out,
        *k_cache.stride()[:3], *v_cache.stride()[:3], block_table.stride(0),
        page, group, dim, dim**-0.5, block(group, 16), 32, block(dim, 16),
    )  # fmt: skip
    return out


KERNELS = [
    Kernel(attention, attention_reference, normal(*[(1, 2, 64, 32)] * 3, dtype=torch.float16)),
    Kernel(
        window_attention, window_attention_reference, window_attention_example, signature=WINDOW_ATTENTION
    ),
    Kernel(paged_decode, references.paged_decode, examples.paged_decode, signature=signatures.paged_decode),
]
