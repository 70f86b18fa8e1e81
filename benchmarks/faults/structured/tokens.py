"""Kernels that move or mix tokens: shifts, positions, a convolution, experts, a cache and rotations."""

import torch
import triton
import triton.language as tl

from benchmarks.faults.launching import row_block


@triton.jit
def _shift_sequences(X, CACHE, OFFSETS, Y, dim, TOKENS: tl.constexpr, DIM: tl.constexpr):
    seq, cols = tl.program_id(0).to(tl.int64), tl.arange(0, DIM)
    begin, end = tl.load(OFFSETS + seq).to(tl.int64), tl.load(OFFSETS + seq + 1).to(tl.int64)
    cached = tl.load(CACHE + seq * dim + cols, cols < dim, 0)
    for start in range(begin, end, TOKENS):
        tokens = (start + tl.arange(0, TOKENS).to(tl.int64))[:, None]
        places, mask = tokens * dim + cols[None, :], (tokens < end) & (cols < dim)[None, :]
        before = tl.load(X + places - dim, mask & (tokens > begin), 0)
        before = tl.where(tokens == begin, cached[None, :], before)
        tl.store(Y + places, before.to(tl.float32) - tl.load(X + places, mask, 0).to(tl.float32), mask)


@triton.jit
def _shift_one_step(X, CACHE, Y, dim, DIM: tl.constexpr):
    cols = tl.arange(0, DIM)
    places, mask = tl.program_id(0).to(tl.int64) * dim + cols, cols < dim
    before, x = tl.load(CACHE + places, mask, 0), tl.load(X + places, mask, 0)
    tl.store(Y + places, before.to(tl.float32) - x.to(tl.float32), mask)


@triton.jit
def _kept_positions(OFFSETS, KEPT_OFFSETS, OUT, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    seq, lanes = tl.program_id(0), tl.arange(0, BLOCK).to(tl.int64)
    first = tl.load(OFFSETS + seq)
    begin, end = tl.load(KEPT_OFFSETS + seq), tl.load(KEPT_OFFSETS + seq + 1)
    for start in range(0, end - begin, BLOCK):
        steps = lanes if FAULT == "first block repeats" else start + lanes
        tl.store(OUT + begin + start + lanes, first + steps, begin + start + lanes < end)


@triton.jit
def _conv_step(
    X, STATE, WEIGHT, Y, state_batch, state_channel, state_entry, dim, room, taps,
    CHANNELS: tl.constexpr, ROOM: tl.constexpr, FAULT: tl.constexpr,
):  # fmt: skip
    batch = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1).to(tl.int64) * CHANNELS + tl.arange(0, CHANNELS)
    entries, inside = tl.arange(0, ROOM).to(tl.int64)[None, :], (channels < dim)[:, None]
    state = STATE + batch * state_batch + channels[:, None] * state_channel
    x = tl.load(X + batch * dim + channels[:, None], inside, 0)

    oldest = 0 if FAULT == "oldest entries" else room - (taps - 1)
    past = tl.load(state + (oldest + entries) * state_entry, inside & (entries < taps - 1), 0)
    window = tl.where(entries == taps - 1, x, past).to(tl.float32)
    weight = tl.load(WEIGHT + channels[:, None] * taps + entries, inside & (entries < taps), 0)
    tl.store(Y + batch * dim + channels, tl.sum(window * weight.to(tl.float32), 1), channels < dim)

    later = tl.load(state + (entries + 1) * state_entry, inside & (entries + 1 < room), 0)
    # Every thread must have read the old state before any overwrites it.
    tl.debug_barrier()
    shifted = tl.where(entries == room - 1, x, later)
    tl.store(state + entries * state_entry, shifted, inside & (entries < room))


@triton.jit
def _moe_combine(
    EXPERT_OUT, WEIGHTS, IDS, MAP, Y, k, dim, PICKS: tl.constexpr, DIM: tl.constexpr, FAULT: tl.constexpr
):
    token, cols = tl.program_id(0).to(tl.int64), tl.arange(0, DIM)
    picks, picked = token * k + tl.arange(0, PICKS), tl.arange(0, PICKS) < k
    ids = tl.load(IDS + picks, picked, 0)
    routed = picked if FAULT == "padding indexes the map" else picked & (ids >= 0)
    local = tl.load(MAP + ids, routed, -1) >= 0
    weights = tl.load(WEIGHTS + picks, local, 0).to(tl.float32)
    mask = local[:, None] & (cols < dim)[None, :]
    values = tl.load(EXPERT_OUT + picks[:, None] * dim + cols[None, :], mask, 0).to(tl.float32)
    tl.store(Y + token * dim + cols, tl.sum(values * weights[:, None], 0), cols < dim)


@triton.jit
def _write_cache(
    K, CACHE, SLOTS, cache_slot, cache_head, cache_dim, width, dim, BLOCK: tl.constexpr, FAULT: tl.constexpr
):
    token, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK).to(tl.int64)
    slot = tl.load(SLOTS + token)
    if FAULT != "int32 offset":
        slot = slot.to(tl.int64)
    if slot >= 0:
        places = CACHE + slot * cache_slot + cols // dim * cache_head + cols % dim * cache_dim
        tl.store(places, tl.load(K + token * width + cols, cols < width), cols < width)


@triton.jit
def _rotary(
    Q, COS, SIN, Y, cos_batch, sin_batch, length, heads, half,
    ROWS: tl.constexpr, HALF: tl.constexpr, FAULT: tl.constexpr,
):  # fmt: skip
    batch, cols = tl.program_id(1).to(tl.int64), tl.arange(0, HALF)[None, :]
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    mask = (rows < length * heads) & (cols < half)
    table = 0 if FAULT == "first table" else batch
    cos = tl.load(COS + table * cos_batch + rows // heads * half + cols, mask, 0).to(tl.float32)
    sin = tl.load(SIN + table * sin_batch + rows // heads * half + cols, mask, 0).to(tl.float32)
    places = (batch * length * heads + rows) * 2 * half + cols
    a, b = tl.load(Q + places, mask, 0).to(tl.float32), tl.load(Q + places + half, mask, 0).to(tl.float32)
    tl.store(Y + places, a * cos - b * sin, mask)
    tl.store(Y + places + half, b * cos + a * sin, mask)


def token_shift(x, cache, cu_seqlens, *, fault=""):
    x, cache, cu_seqlens = x.contiguous(), cache.contiguous(), cu_seqlens.contiguous()
    (seqs, dim), lengths, y = cache.shape, cu_seqlens.diff().tolist(), torch.empty_like(x)
    if fault == "longest equals count":
        decoding = max(lengths, default=0) == seqs
    else:
        decoding = set(lengths) == {1}
    if decoding:
        _shift_one_step[(seqs,)](x, cache, y, dim, row_block(dim))
    else:
        _shift_sequences[(seqs,)](x, cache, cu_seqlens, y, dim, 16, row_block(dim))
    return y


def kept_positions(cu_seqlens, num_rejected, *, fault=""):
    kept = cu_seqlens.diff() - num_rejected
    assert ((num_rejected >= 0) & (kept >= 0)).all(), "a sequence rejects from none to all of its tokens"
    kept_offsets = torch.nn.functional.pad(kept.cumsum(0), (1, 0))
    out = cu_seqlens.new_empty(int(kept_offsets[-1]))
    _kept_positions[(len(kept),)](cu_seqlens.contiguous(), kept_offsets, out, 128, fault)
    return out


def conv_step(x, conv_state, weight, *, fault=""):
    (batch, dim, room), taps = conv_state.shape, weight.shape[1]
    assert room >= taps - 1, "the state must hold the last taps - 1 inputs"
    y = x.new_empty(batch, dim)
    _conv_step[batch, triton.cdiv(dim, 64)](
        x.contiguous(), conv_state, weight.contiguous(), y, *conv_state.stride(), dim, room, taps,
        64, row_block(room + 1), fault,
    )  # fmt: skip
    return y


def moe_combine(expert_out, topk_weights, topk_ids, expert_map, *, fault=""):
    tokens, k, dim = expert_out.shape
    inputs = (x.contiguous() for x in (expert_out, topk_weights, topk_ids, expert_map))
    y = expert_out.new_empty(tokens, dim)
    _moe_combine[(tokens,)](*inputs, y, k, dim, row_block(k), row_block(dim), fault)
    return y


def write_cache(k, k_cache, slot_mapping, *, fault=""):
    tokens, heads, dim = k.shape
    k, slot_mapping, width = k.contiguous(), slot_mapping.contiguous(), heads * dim
    _write_cache[(tokens,)](k, k_cache, slot_mapping, *k_cache.stride(), width, dim, row_block(width), fault)
    return k_cache


def rotary(q, cos, sin, *, fault=""):
    batch, length, heads, dim = q.shape
    assert dim % 2 == 0, "a head is rotated in two halves"
    # A shared table gets a batch stride of 0.
    cos, sin = (x.contiguous().expand(batch, length, dim // 2) for x in (cos, sin))
    y = q.new_empty(q.shape)
    _rotary[triton.cdiv(length * heads, 32), batch](
        q.contiguous(), cos, sin, y, cos.stride(0), sin.stride(0), length, heads, dim // 2,
        32, row_block(dim // 2), fault,
    )  # fmt: skip
    return y
