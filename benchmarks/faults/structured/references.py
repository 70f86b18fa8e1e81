"""What each structured kernel should compute, in PyTorch."""

from itertools import pairwise

import torch
import torch.nn.functional as F


def token_shift(x, cache, cu_seqlens):
    y = torch.empty_like(x)
    for seq, (begin, end) in enumerate(pairwise(cu_seqlens.tolist())):
        y[begin:end] = torch.cat([cache[seq, None], x[begin:end]])[:-1] - x[begin:end]
    return y


def kept_positions(cu_seqlens, num_rejected):
    positions = []
    for seq, (begin, end) in enumerate(pairwise(cu_seqlens.tolist())):
        positions += range(begin, end - int(num_rejected[seq]))
    return cu_seqlens.new_tensor(positions)


def _attend(q, k, v):
    """Attend from q [heads, dim] to k and v [keys, heads, dim]. With no keys, the result is zeros."""
    scores = torch.einsum("hd,khd->hk", q, k) * q.shape[-1] ** -0.5
    return torch.einsum("hk,khd->hd", scores.softmax(-1), v)


def paged_decode(q, k_cache, v_cache, block_table, seq_lens):
    out, group = torch.empty_like(q), q.shape[1] // k_cache.shape[2]
    for seq, length in enumerate(seq_lens.tolist()):
        k = k_cache[block_table[seq]].flatten(0, 1)[:length]
        v = v_cache[block_table[seq]].flatten(0, 1)[:length]
        out[seq] = _attend(q[seq], k.repeat_interleave(group, 1), v.repeat_interleave(group, 1))
    return out


def window_decode(q, k, v, cu_seqlens, window):
    out = torch.empty_like(q)
    for seq, (begin, end) in enumerate(pairwise(cu_seqlens.tolist())):
        oldest = max(begin, end - 1 - window)
        out[seq] = _attend(q[seq], k[oldest:end], v[oldest:end])
    return out


def conv_step(x, conv_state, weight):
    history = torch.cat([conv_state, x[:, :, None]], -1)
    conv_state.copy_(history[:, :, 1:])
    return (history[:, :, -weight.shape[1] :] * weight).sum(-1)


def moe_combine(expert_out, topk_weights, topk_ids, expert_map):
    local = (topk_ids >= 0) & (expert_map[topk_ids.clamp(min=0)] >= 0)
    terms = torch.where(local[:, :, None], expert_out * topk_weights[:, :, None], 0)
    return terms.sum(1).to(expert_out.dtype)


def causal_attention(q, k, v):
    m, n = q.shape[2], k.shape[2]
    seen = torch.ones(m, n, dtype=torch.bool, device=q.device).tril(n - m)
    return F.scaled_dot_product_attention(q, k, v, seen)


def write_cache(k, k_cache, slot_mapping):
    live = slot_mapping >= 0
    k_cache[slot_mapping[live]] = k[live]
    return k_cache


def rotary(q, cos, sin):
    (a, b), cos, sin = q.chunk(2, -1), cos[:, :, None], sin[:, :, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)
