"""Checking the arguments of paged attention, and launching it."""

import math
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.backend.device import overlaps_launches, processors
from workbench.kernels import rows
from workbench.kernels.paged_attention import kernels, merging
from workbench.kernels.paged_attention.tiling import WARPS, tiling_for

_LARGEST_DIM = 256
_VECTOR = rows.VECTOR_BYTES // 2
# A token's position is an int32, and a tile or two is added to it.
_LONGEST = 2**31 - 2**12


@dataclass(frozen=True, eq=False)
class Constants:
    """A kernel's `T`, which has the fields of its Tiling too.

    tokens: those of one tile.
    vector: so many elements divide every stride, and strides are passed in this unit.
    early: whether the merge may be launched while this kernel still runs.
    """

    page: int
    dim: int
    tokens: int
    vector: int
    early: bool
    wide: int
    heads: int
    block: int
    kv_heads: int
    transposed: bool


@cache
def _constants(*values: int) -> Constants:
    """Triton hashes these at each launch, which is quick because equal ones are the same object."""
    return Constants(*map(tl.constexpr, values))


def _is_in_vectors(x: Tensor) -> bool:
    """Say whether each row along the last dimension is made of whole vectors of 16 bytes."""
    return rows.vector_of(x, *x.stride()[:-1]) == _VECTOR


@rows.operator
def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    scale: float,
    window: int,
) -> Tensor:
    out = q.new_empty(q.shape)
    if not rows.has_work(q):
        return out
    (seqs, heads, dim), (_, page, kv_heads, _) = q.shape, k_cache.shape
    if q.is_neg() or not q[0].is_contiguous() or (dim % _VECTOR == 0 and not _is_in_vectors(q)):
        q = torch.empty_like(out).copy_(q)
    block_table = block_table if block_table.stride(1) == 1 else block_table.contiguous()
    group = heads // kv_heads
    tiling = tiling_for(dim, kv_heads, group, _is_in_vectors(k_cache) and _is_in_vectors(v_cache))
    across = kv_heads // tiling.kv_heads * triton.cdiv(group, tiling.heads)
    shares = max(1, tiling.resident * processors(q.device) // across)
    capacity = min(block_table.shape[1] * page, _LONGEST) if len(k_cache) else 0

    # The stride of a lone sequence means nothing, and must not choose another kernel.
    q_stride = q.stride(0) if seqs > 1 else 0
    vector = math.gcd(_VECTOR, q_stride, *k_cache.stride()[:3], *v_cache.stride()[:3])
    k, v = ((cache, *(stride // vector for stride in cache.stride()[:3])) for cache in (k_cache, v_cache))
    partials = q.new_empty(shares, 2, heads, tiling.wide + merging.STATISTICS.value, dtype=torch.float32)
    cuts = q.new_empty(shares, 3, dtype=torch.int32)
    is_hopper = overlaps_launches(q.device)
    constants = _constants(page, dim, tiling.block // tiling.kv_heads, vector, is_hopper, *tiling)
    tensors = (q, k, v, block_table, seq_lens.contiguous(), out, partials, cuts)
    sizes = (seqs, capacity, window, block_table.stride(0), q_stride // vector, kv_heads, group)
    given = (*tensors, scale * math.log2(math.e), *sizes, constants)
    options = {"maxnreg": tiling.registers} if is_hopper else {}
    rows.launch(kernels.attend, shares * across, WARPS, q.device, *given, **options)
    spans = triton.cdiv(heads * tiling.wide, merging.COLUMNS.value)
    rows.follow(merging.merge, shares * spans, 1, partials, cuts, out, heads, constants)
    return out


def attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    scale: Any,
    window: Any,
) -> Tensor:
    others = {"k_cache": k_cache, "v_cache": v_cache, "block_table": block_table, "seq_lens": seq_lens}
    rows.require("paged_attention", q, **others)
    _require_dtypes(q, k_cache, v_cache, block_table, seq_lens)
    _require_shapes(q, k_cache, v_cache, block_table, seq_lens)
    if scale is not None and not isinstance(scale, Real | torch.SymFloat):
        raise TypeError(f"paged_attention takes a number as its scale, not {type(scale).__name__}")
    is_whole = isinstance(window, Integral | torch.SymInt) and not isinstance(window, bool)
    if window is not None and not (is_whole and window >= 1):
        raise ValueError(f"paged_attention's window is a positive number of tokens or None, not {window!r}")
    if torch.is_grad_enabled() and (q.requires_grad or k_cache.requires_grad or v_cache.requires_grad):
        raise NotImplementedError("paged_attention has no gradient; call it under torch.no_grad()")
    scale = q.shape[2] ** -0.5 if scale is None else float(scale)
    window = _LONGEST if window is None else min(int(window), _LONGEST)
    return paged_attention(q, k_cache, v_cache, block_table, seq_lens, scale, window)


def _require_dtypes(q: Tensor, k: Tensor, v: Tensor, block_table: Tensor, seq_lens: Tensor) -> None:
    if q.dtype not in (torch.float16, torch.bfloat16) or not q.dtype == k.dtype == v.dtype:
        raise TypeError(
            f"paged_attention takes q and both caches in float16 or in bfloat16, not {q.dtype}, {k.dtype} "
            f"and {v.dtype}"
        )
    for name, x in (("block_table", block_table), ("seq_lens", seq_lens)):
        if x.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"paged_attention takes {name} in int32 or int64, not {x.dtype}")


def _require_shapes(q: Tensor, k: Tensor, v: Tensor, block_table: Tensor, seq_lens: Tensor) -> None:
    if q.dim() != 3 or k.dim() != 4 or k.shape != v.shape or k.shape[3] != q.shape[2]:
        raise ValueError(
            "paged_attention takes q as [seqs, heads, dim] and both caches as [pages, page, kv_heads, dim], "
            f"not {list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
        )
    (seqs, heads, dim), (_, page, kv_heads, _) = q.shape, k.shape
    if not kv_heads or heads % kv_heads:
        raise ValueError(
            f"paged_attention needs heads to be a multiple of kv_heads, not {heads} and {kv_heads}. "
            "A cache is [pages, page, kv_heads, dim]; pass one with its heads first as cache.transpose(1, 2)"
        )
    if not 1 <= dim <= _LARGEST_DIM:
        raise ValueError(f"paged_attention takes a dim of 1 to {_LARGEST_DIM}, not {dim}")
    if not page:
        raise ValueError("paged_attention needs pages that hold at least one token")
    if block_table.dim() != 2 or block_table.shape[0] != seqs or seq_lens.shape != (seqs,):
        raise ValueError(
            f"paged_attention needs a block_table of [{seqs}, width] and seq_lens of [{seqs}], not "
            f"{list(block_table.shape)} and {list(seq_lens.shape)}"
        )
    if dim > 1 and (k.stride(3) != 1 or v.stride(3) != 1):
        raise ValueError("paged_attention needs caches whose last dimension has a stride of 1")
