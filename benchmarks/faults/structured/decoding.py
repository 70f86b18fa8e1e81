"""Attention for one new token of each sequence, over paged or packed keys."""

import torch
import triton
import triton.language as tl


@triton.jit
def _attend(q, k, v, live, top, mass, acc):
    """Add a block of keys, of which at least one is live, to an online softmax."""
    scores = tl.dot(q, tl.trans(k.to(tl.float32)), input_precision="ieee")
    scores = tl.where(live[None, :], scores, float("-inf"))
    new_top = tl.maximum(top, tl.max(scores, 1))
    p, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
    acc = acc * decay[:, None] + tl.dot(p, v.to(tl.float32), input_precision="ieee")
    return new_top, mass * decay + tl.sum(p, 1), acc


@triton.jit
def _paged_decode(
    Q, K, V, TABLE, LENGTHS, OUT, LSE,
    k_page, k_slot, k_head, k_dim, v_page, v_slot, v_head, v_dim,
    width, page, group, dim, scale,
    SPLITS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, KEYS: tl.constexpr, FAULT: tl.constexpr,
):  # fmt: skip
    seq, kv_head, split = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64), tl.program_id(2)
    members, cols = tl.arange(0, GROUP), tl.arange(0, DIM).to(tl.int64)
    rows = (seq * tl.num_programs(1) + kv_head) * group + members
    inside = (members < group)[:, None] & (cols < dim)[None, :]
    q = tl.load(Q + rows[:, None] * dim + cols[None, :], inside, 0).to(tl.float32) * scale

    length = tl.load(LENGTHS + seq).to(tl.int64)
    share = tl.cdiv(length, SPLITS)
    end = tl.minimum((split + 1) * share, length)
    top, mass = tl.full([GROUP], float("-inf"), tl.float32), tl.zeros([GROUP], tl.float32)
    acc = tl.zeros([GROUP, DIM], tl.float32)
    for start in range(split * share, end, KEYS):
        keys = start + tl.arange(0, KEYS).to(tl.int64)
        live = keys < end
        pages = tl.load(TABLE + seq * width + keys // page, live, 0).to(tl.int64)
        k_rows = K + pages * k_page + keys % page * k_slot + kv_head * k_head
        v_rows = V + pages * v_page + keys % page * v_slot + kv_head * v_head
        mask = live[:, None] & (cols < dim)[None, :]
        k = tl.load(k_rows[:, None] + cols[None, :] * k_dim, mask, 0)
        v = tl.load(v_rows[:, None] + cols[None, :] * v_dim, mask, 0)
        top, mass, acc = _attend(q, k, v, live, top, mass, acc)

    if FAULT != "empty split":
        mass = tl.where(mass == 0, 1.0, mass)
    parts = rows * SPLITS + split
    tl.store(OUT + parts[:, None] * dim + cols[None, :], acc / mass[:, None], inside)
    if LSE is not None:
        tl.store(LSE + parts, top + tl.log(mass), members < group)


@triton.jit
def _merge_splits(PARTS, LSE, OUT, dim, SPLITS: tl.constexpr, DIM: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64), tl.arange(0, DIM)
    parts = row * SPLITS + tl.arange(0, SPLITS)
    lse = tl.load(LSE + parts)
    top = tl.max(lse)
    weights = tl.exp(lse - tl.where(top == float("-inf"), 0.0, top))
    values = tl.load(PARTS + parts[:, None] * dim + cols[None, :], (cols < dim)[None, :], 0)
    mass = tl.sum(weights)
    merged = tl.sum(values * weights[:, None], 0) / tl.where(mass == 0, 1.0, mass)
    tl.store(OUT + row * dim + cols, merged, cols < dim)


@triton.jit
def _window_decode(
    Q, K, V, OFFSETS, OUT, window, dim, scale, DIM: tl.constexpr, KEYS: tl.constexpr, FAULT: tl.constexpr
):
    seq, head, heads = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    cols = tl.arange(0, DIM)
    row = (seq * heads + head) * dim + cols
    q = tl.load(Q + row, cols < dim, 0).to(tl.float32) * scale
    begin, end = tl.load(OFFSETS + seq).to(tl.int64), tl.load(OFFSETS + seq + 1).to(tl.int64)
    oldest = end - window if FAULT == "short window" else end - 1 - window

    top, mass = tl.full([], float("-inf"), tl.float32), tl.zeros([], tl.float32)
    acc = tl.zeros([DIM], tl.float32)
    for start in range(tl.maximum(begin, oldest), end, KEYS):
        keys = start + tl.arange(0, KEYS).to(tl.int64)
        places = (keys[:, None] * heads + head) * dim + cols[None, :]
        mask = (keys < end)[:, None] & (cols < dim)[None, :]
        k, v = tl.load(K + places, mask, 0).to(tl.float32), tl.load(V + places, mask, 0).to(tl.float32)
        scores = tl.where(keys < end, tl.sum(q[None, :] * k, 1), float("-inf"))
        new_top = tl.maximum(top, tl.max(scores))
        p, decay = tl.exp(scores - new_top), tl.exp(top - new_top)
        acc = acc * decay + tl.sum(p[:, None] * v, 0)
        top, mass = new_top, mass * decay + tl.sum(p)
    tl.store(OUT + row, acc / tl.where(mass == 0, 1.0, mass), cols < dim)


def dot_block(size):
    """tl.dot needs each side of a tile to be a power of two, and at least 16."""
    return max(16, triton.next_power_of_2(size))


def _cache_strides(cache, fault):
    between_pages, between_slots, *within_a_slot = cache.stride()
    if fault == "derived page stride":
        between_pages = cache.shape[1] * between_slots
    return between_pages, between_slots, *within_a_slot


def paged_decode(q, k_cache, v_cache, block_table, seq_lens, *, splits=1, fault=""):
    (seqs, heads, dim), (_, page, kv_heads, _) = q.shape, k_cache.shape
    q, block_table, seq_lens = q.contiguous(), block_table.contiguous(), seq_lens.contiguous()
    out, group = torch.empty_like(q), heads // kv_heads
    parts, lse = out, None
    if splits > 1:
        parts = q.new_empty(seqs, heads, splits, dim, dtype=torch.float32)
        lse = parts.new_empty(seqs, heads, splits)
    _paged_decode[seqs, kv_heads, splits](
        q, k_cache, v_cache, block_table, seq_lens, parts, lse,
        *_cache_strides(k_cache, fault), *_cache_strides(v_cache, fault),
        block_table.shape[1], page, group, dim, dim**-0.5,
        splits, dot_block(group), dot_block(dim), 32, fault,
    )  # fmt: skip
    if splits > 1:
        _merge_splits[(seqs * heads,)](parts, lse, out, dim, splits, dot_block(dim))
    return out


def window_decode(q, k, v, cu_seqlens, window, *, fault=""):
    seqs, heads, dim = q.shape
    q, k, v, cu_seqlens = (x.contiguous() for x in (q, k, v, cu_seqlens))
    out = torch.empty_like(q)
    _window_decode[seqs, heads](q, k, v, cu_seqlens, out, window, dim, dim**-0.5, dot_block(dim), 32, fault)
    return out
