"""Causal attention with gradients, for m queries and n >= m keys. The last query sees every key."""

import torch
import triton
import triton.language as tl

from benchmarks.faults.structured.decoding import dot_block

_BLOCK = 32


@triton.jit
def _tile(X, head, rows, length, dim, DIM: tl.constexpr):
    """Return the pointers to some rows of one head of a contiguous tensor, and their mask."""
    cols = tl.arange(0, DIM)
    pointers = X + (head * length + rows[:, None]) * dim + cols[None, :]
    return pointers, (rows < length)[:, None] & (cols < dim)[None, :]


@triton.jit
def _load(X, head, rows, length, dim, DIM: tl.constexpr):
    pointers, mask = _tile(X, head, rows, length, dim, DIM)
    return tl.load(pointers, mask, 0).to(tl.float32)


@triton.jit
def _store(X, values, head, rows, length, dim, DIM: tl.constexpr):
    pointers, mask = _tile(X, head, rows, length, dim, DIM)
    tl.store(pointers, values, mask)


@triton.jit
def _scores(q, k, rows, keys, n, shift, scale):
    """Query i sees the keys up to i + shift."""
    seen = (keys[None, :] <= rows[:, None] + shift) & (keys < n)[None, :]
    return tl.where(seen, tl.dot(q, tl.trans(k), input_precision="ieee") * scale, float("-inf"))


@triton.jit
def _forward(Q, K, V, OUT, TOP, MASS, m, n, dim, scale, DIM: tl.constexpr, BLOCK: tl.constexpr):
    head, rows = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    q = _load(Q, head, rows, m, dim, DIM)
    top, mass = tl.full([BLOCK], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, DIM], tl.float32)
    for start in range(0, n, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        k, v = _load(K, head, keys, n, dim, DIM), _load(V, head, keys, n, dim, DIM)
        scores = _scores(q, k, rows, keys, n, n - m, scale)
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        acc = acc * decay[:, None] + tl.dot(p, v, input_precision="ieee")
        top, mass = new_top, mass * decay + tl.sum(p, 1)
    _store(OUT, acc / mass[:, None], head, rows, m, dim, DIM)
    tl.store(TOP + head * m + rows, top, rows < m)
    tl.store(MASS + head * m + rows, mass, rows < m)


@triton.jit
def _backward(
    Q, K, V, OUT, TOP, MASS, DOUT, DQ, DK, DV, m, n, dim, scale,
    DIM: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr,
):  # fmt: skip
    """Each program owns a block of keys, and adds its share to the gradient of every query."""
    head, keys = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    shift = 0 if FAULT == "top left" else n - m
    k, v = _load(K, head, keys, n, dim, DIM), _load(V, head, keys, n, dim, DIM)
    dk, dv = tl.zeros([BLOCK, DIM], tl.float32), tl.zeros([BLOCK, DIM], tl.float32)
    for start in range(0, m, BLOCK):
        rows = start + tl.arange(0, BLOCK)
        q, dout = _load(Q, head, rows, m, dim, DIM), _load(DOUT, head, rows, m, dim, DIM)
        top = tl.load(TOP + head * m + rows, rows < m, 0)
        mass = tl.load(MASS + head * m + rows, rows < m, 1)
        p = tl.exp(_scores(q, k, rows, keys, n, shift, scale) - top[:, None]) / mass[:, None]
        mean = tl.sum(dout * _load(OUT, head, rows, m, dim, DIM), 1)
        dscores = p * (tl.dot(dout, tl.trans(v), input_precision="ieee") - mean[:, None]) * scale
        dv += tl.dot(tl.trans(p), dout, input_precision="ieee")
        dk += tl.dot(tl.trans(dscores), q, input_precision="ieee")
        pointers, mask = _tile(DQ, head, rows, m, dim, DIM)
        tl.atomic_add(pointers, tl.dot(dscores, k, input_precision="ieee"), mask)
    _store(DK, dk, head, keys, n, dim, DIM)
    _store(DV, dv, head, keys, n, dim, DIM)


class _CausalAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, fault):
        (batch, heads, m, dim), n = q.shape, k.shape[2]
        assert m <= n, "there must be at least as many keys as queries"
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        out = q.new_empty(q.shape, dtype=torch.float32)
        top, mass = out.new_empty(batch, heads, m), out.new_empty(batch, heads, m)
        grid = batch * heads, triton.cdiv(m, _BLOCK)
        _forward[grid](q, k, v, out, top, mass, m, n, dim, dim**-0.5, dot_block(dim), _BLOCK)
        ctx.save_for_backward(q, k, v, out, top, mass)
        ctx.fault = fault
        return out.to(q.dtype)

    @staticmethod
    def backward(ctx, dout):
        q, k, v, out, top, mass = ctx.saved_tensors
        (batch, heads, m, dim), n = q.shape, k.shape[2]
        dq, dk, dv = torch.zeros_like(out), torch.empty_like(k), torch.empty_like(v)
        _backward[batch * heads, triton.cdiv(n, _BLOCK)](
            q, k, v, out, top, mass, dout.contiguous(), dq, dk, dv, m, n, dim, dim**-0.5,
            dot_block(dim), _BLOCK, ctx.fault,
        )  # fmt: skip
        return dq.to(q.dtype), dk, dv, None


def causal_attention(q, k, v, *, fault=""):
    return _CausalAttention.apply(q, k, v, fault)
