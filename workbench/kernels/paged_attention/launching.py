"""Checking the arguments of paged attention, choosing its tiles, and launching it."""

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
from workbench.kernels.paged_attention import kernels

_LARGEST_DIM = 256
_VECTOR = 8
# A token's position is an int32, and a tile or two is added to it.
_LONGEST = 2**31 - 2**12
# A warp merges this many shares in a step. Up to three steps by one warp are quicker than two warps that must
# synchronise.
_MERGED = 16
_LEAST_HEADS, _MOST_TRANSPOSED, _MOST_HEADS = 8, 16, 32
_WARPS = 4


@dataclass(frozen=True, eq=False)
class Constants:
    """A kernel's `T`.

    dim, wide: the size of a head, and the power of two that holds it.
    heads, block: the query heads and the keys of one tile.
    vector: so many elements divide every stride, and strides are passed in this unit.
    early: whether the merge may be launched while this kernel still runs.
    transposed: whether keys are the rows of each product. Hopper's wgmma wants 64 rows, and reads its
        operands straight from shared memory, so this is faster unless the heads fill those rows themselves.
    """

    page: int
    dim: int
    wide: int
    heads: int
    block: int
    vector: int
    early: bool
    transposed: bool


@cache
def _constants(*values: int) -> Constants:
    """Triton hashes these at each launch, which is quick because equal ones are the same object."""
    return Constants(*map(tl.constexpr, values))


def _resident(wide: int, heads: int) -> int:
    """Return the programs that a processor holds at once, as their shared memory and registers allow."""
    if wide > 64 or heads > _MOST_TRANSPOSED:
        return 2
    return 4 if heads == _LEAST_HEADS else 3


def _is_in_vectors(x: Tensor) -> bool:
    """Say whether each row along the last dimension is made of whole vectors of 16 bytes."""
    return math.gcd(rows.address(x) // x.itemsize, x.shape[-1], *x.stride()[:-1]) % _VECTOR == 0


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
    group, wide = heads // kv_heads, max(16, triton.next_power_of_2(dim))
    # On Hopper, Triton 3.6 gives wrong results for a wgmma on keys that came through registers, as they do
    # unless they lie in whole vectors. So other caches get a tile with too few rows for wgmma.
    in_vectors = _is_in_vectors(k_cache) and _is_in_vectors(v_cache)
    most_heads = _MOST_HEADS if in_vectors else _MOST_TRANSPOSED
    in_a_tile = min(max(_LEAST_HEADS, triton.next_power_of_2(group)), 4096 // wide, most_heads)
    across = kv_heads * triton.cdiv(group, in_a_tile)
    shares = max(1, _resident(wide, in_a_tile) * processors(q.device) // across)
    capacity = min(block_table.shape[1] * page, _LONGEST) if len(k_cache) else 0

    # The stride of a lone sequence means nothing, and must not choose another kernel.
    q_stride = q.stride(0) if seqs > 1 else 0
    vector = math.gcd(_VECTOR, q_stride, *k_cache.stride()[:3], *v_cache.stride()[:3])
    k, v = ((cache, *(stride // vector for stride in cache.stride()[:3])) for cache in (k_cache, v_cache))
    partials = q.new_empty(shares, 2, heads, wide + kernels.STATISTICS.value, dtype=torch.float32)
    owners = q.new_empty(shares, 2, dtype=torch.int32)
    block, is_transposed = min(64, 8192 // wide), in_vectors and in_a_tile <= _MOST_TRANSPOSED
    constants = _constants(
        page, dim, wide, in_a_tile, block, vector, overlaps_launches(q.device), is_transposed
    )
    tensors = (q, k, v, block_table, seq_lens.contiguous(), out, partials, owners)
    sizes = (seqs, capacity, window, block_table.stride(0), q_stride // vector, kv_heads, group)
    given = (*tensors, scale * math.log2(math.e), *sizes, constants)
    rows.launch(kernels.attend, shares * across, _WARPS, q.device, *given)
    warps, turns = 1 if shares <= 3 * _MERGED else 2, 1 + overlaps_launches(q.device)
    merging = (partials, owners, out, heads, turns, dim, wide, warps * _MERGED)
    rows.follow(kernels.merge, shares * heads, warps, *merging)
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
    if window is not None and (not isinstance(window, Integral | torch.SymInt) or window < 1):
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
            f"paged_attention needs heads to be a multiple of kv_heads, not {heads} and {kv_heads}"
        )
    if not 1 <= dim <= _LARGEST_DIM or not page:
        raise ValueError(
            f"paged_attention takes a dim of 1 to {_LARGEST_DIM} and pages that hold a token, not dim {dim} "
            f"and page {page}"
        )
    if block_table.dim() != 2 or block_table.shape[0] != seqs or seq_lens.shape != (seqs,):
        raise ValueError(
            f"paged_attention needs a block_table of [{seqs}, width] and seq_lens of [{seqs}], not "
            f"{list(block_table.shape)} and {list(seq_lens.shape)}"
        )
    if dim > 1 and (k.stride(3) != 1 or v.stride(3) != 1):
        raise ValueError("paged_attention needs caches whose last dimension has a stride of 1")
