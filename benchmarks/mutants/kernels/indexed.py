"""Structured kernels that take ids: labels, slots, positions and experts."""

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
def cross_entropy_kernel(X, TARGET, LOSS, x_stride_row, target_stride_row, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x_row, cols = X + row * x_stride_row, tl.arange(0, BLOCK)
    target = tl.load(TARGET + row * target_stride_row)
    counts = target >= 0
    x = tl.load(x_row + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
    top = tl.max(x)
    chosen = tl.load(x_row + target, mask=counts)
    loss = top - chosen + tl.log(tl.sum(tl.exp(x - top)))
    tl.store(LOSS + row, tl.where(counts, loss, 0.0))


def cross_entropy(logits, target):
    logits, (m, n) = unit_stride(logits), logits.shape
    loss = logits.new_empty(m)
    cross_entropy_kernel[(m,)](logits, target, loss, logits.stride(0), target.stride(0), n, block(n))
    return loss


def cross_entropy_reference(logits, target):
    return F.cross_entropy(logits, target, reduction="none")


def cross_entropy_example(device):
    return *normal((6, 128), dtype=torch.bfloat16)(device), torch.randint(128, (6,), device=device)


CROSS_ENTROPY = wb.Signature(
    {"logits": "rows classes", "target": wb.Ids("rows", into="classes", padding=-100)}
)


@triton.jit
def write_cache_kernel(
    K,
    CACHE,
    SLOTS,
    k_stride_row,
    k_stride_head,
    cache_stride_row,
    cache_stride_head,
    heads,
    dim,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    slot = tl.load(SLOTS + token).to(tl.int64)
    if slot >= 0:
        head, cols = tl.arange(0, HEADS).to(tl.int64)[:, None], tl.arange(0, DIM)[None, :]
        mask = (head < heads) & (cols < dim)
        k = tl.load(K + token * k_stride_row + head * k_stride_head + cols, mask=mask)
        tl.store(CACHE + slot * cache_stride_row + head * cache_stride_head + cols, k, mask=mask)


def write_cache(k, k_cache, slot_mapping):
    k, (tokens, heads, dim) = unit_stride(k), k.shape
    assert k_cache.stride(2) == 1 or dim == 1, "the cache must be dense along its last dimension"
    write_cache_kernel[(tokens,)](
        k, k_cache, slot_mapping.contiguous(), *k.stride()[:2], *k_cache.stride()[:2], heads, dim,
        block(heads), block(dim),
    )  # fmt: skip
    return k_cache


def write_cache_example(device):
    slot_mapping = torch.randperm(24, dtype=torch.int32, device=device)[:6]
    return *normal((6, 2, 32), (24, 2, 32), dtype=torch.float16)(device), slot_mapping


WRITE_CACHE = wb.Signature(signatures.write_cache.arguments, layouts={"k_cache": "dense"})


@triton.jit
def rotary_kernel(
    Q,
    COS,
    SIN,
    POSITIONS,
    Y,
    q_stride_token,
    q_stride_head,
    cos_stride_position,
    sin_stride_position,
    heads,
    half,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    position = tl.load(POSITIONS + token).to(tl.int64)
    head, cols = tl.arange(0, HEADS).to(tl.int64)[:, None], tl.arange(0, HALF)[None, :]
    cos = tl.load(COS + position * cos_stride_position + cols, mask=cols < half).to(tl.float32)
    sin = tl.load(SIN + position * sin_stride_position + cols, mask=cols < half).to(tl.float32)

    mask = (head < heads) & (cols < half)
    source = Q + token * q_stride_token + head * q_stride_head + cols
    first = tl.load(source, mask=mask)
    second = tl.load(source + half, mask=mask)
    target = Y + (token * heads + head) * 2 * half + cols
    tl.store(target, first * cos - second * sin, mask=mask)
    tl.store(target + half, second * cos + first * sin, mask=mask)


def rotary(q, cos, sin, positions):
    (q, cos, sin), (tokens, heads, dim) = map(unit_stride, (q, cos, sin)), q.shape
    y = q.new_empty(q.shape)
    rotary_kernel[(tokens,)](
        q, cos, sin, positions.contiguous(), y, *q.stride()[:2], cos.stride(0), sin.stride(0),
        heads, dim // 2, block(heads), block(dim // 2),
    )  # fmt: skip
    return y


def rotary_reference(q, cos, sin, positions):
    (first, second), cos, sin = q.chunk(2, -1), cos[positions, None], sin[positions, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def rotary_example(device):
    q, angles = normal((6, 4, 32), (16, 16), dtype=torch.float16)(device)
    return q, angles.cos(), angles.sin(), torch.arange(6, device=device)


ROTARY = wb.Signature(
    {
        "q": "tokens heads 2*half",
        "cos": "context half",
        "sin": "context half",
        "positions": wb.Ids("tokens", into="context"),
    }
)


@triton.jit
def moe_combine_kernel(X, WEIGHTS, IDS, MAP, Y, x_stride_token, x_stride_pick, k, dim, DIM: tl.constexpr):
    token, cols = tl.program_id(0).to(tl.int64), tl.arange(0, DIM)
    source = X + token * x_stride_token + cols
    total = tl.full([DIM], 0.0, tl.float32)
    for pick in range(k):
        expert = tl.load(IDS + token * k + pick)
        routed = expert >= 0
        local = routed & (tl.load(MAP + expert, mask=routed) >= 0)
        weight = tl.load(WEIGHTS + token * k + pick, mask=local, other=0.0).to(tl.float32)
        total += weight * tl.load(source, mask=local & (cols < dim), other=0.0)
        source += x_stride_pick
    tl.store(Y + token * dim + cols, total, mask=cols < dim)


def moe_combine(expert_out, topk_weights, topk_ids, expert_map):
    x, (tokens, k, dim) = unit_stride(expert_out), expert_out.shape
    routing = (each.contiguous() for each in (topk_weights, topk_ids, expert_map))
    y = x.new_empty(tokens, dim)
    moe_combine_kernel[(tokens,)](x, *routing, y, *x.stride()[:2], k, dim, block(dim))
    return y


KERNELS = [
    Kernel(cross_entropy, cross_entropy_reference, cross_entropy_example, signature=CROSS_ENTROPY),
    Kernel(write_cache, references.write_cache, write_cache_example, signature=WRITE_CACHE),
    Kernel(rotary, rotary_reference, rotary_example, signature=ROTARY),
    Kernel(moe_combine, references.moe_combine, examples.moe_combine, signature=signatures.moe_combine),
]
