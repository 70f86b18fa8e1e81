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
from workbench.kernels.paged_attention import kernels, merging

_LARGEST_DIM = 256
_VECTOR = rows.VECTOR_BYTES // 2
# A token's position is an int32, and a tile or two is added to it.
_LONGEST = 2**31 - 2**12
_LINE = 128 // 2  # A cache line holds this many elements.
# Each product is one wgmma if the heads are its 16 columns, or its 64 rows.
_FEW_HEADS, _MANY_HEADS = 16, 64
_REGISTERS = 65536
_WARPS = 4


@dataclass(frozen=True, eq=False)
class Constants:
    """A kernel's `T`.

    dim, wide: the size of a head, and the power of two that holds it.
    heads, block: the query heads and the keys of one tile.
    tokens, kv_heads: those keys are of so many tokens, and of so many neighbouring KV heads.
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
    tokens: int
    kv_heads: int
    vector: int
    early: bool
    transposed: bool


@cache
def _constants(*values: int) -> Constants:
    """Triton hashes these at each launch, which is quick because equal ones are the same object."""
    return Constants(*map(tl.constexpr, values))


def _resident(wide: int, heads: int) -> int:
    """Return the programs that a processor holds at once, as their shared memory and registers allow."""
    return 4 if wide <= 64 and heads == _FEW_HEADS else 2


def _block(wide: int) -> int:
    return min(64, 8192 // wide)


_LEAST_WIDE = 16


def _is_in_vectors(x: Tensor) -> bool:
    """Say whether each row along the last dimension is made of whole vectors of 16 bytes."""
    return rows.vector_of(x, *x.stride()[:-1]) == _VECTOR


def _kv_heads_in_a_tile(dim: int, kv_heads: int, groups: int) -> int:
    """Return the fewest neighbouring KV heads that fill whole cache lines, but no more than `groups`."""
    wanted = math.gcd(_LINE // math.gcd(_LINE, dim), kv_heads)
    return min(wanted, triton.next_power_of_2(groups + 1) // 2) or 1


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
    group, wide = heads // kv_heads, max(_LEAST_WIDE, triton.next_power_of_2(dim))
    # On Hopper, Triton 3.6 gives wrong results for a wgmma on keys that came through registers, as they do
    # unless they lie in whole vectors. So other caches get a tile with too few rows for wgmma.
    in_vectors = _is_in_vectors(k_cache) and _is_in_vectors(v_cache)
    in_a_tile = min(_MANY_HEADS, 8192 // wide) if in_vectors and group > _FEW_HEADS else _FEW_HEADS
    block, is_transposed = _block(wide), in_vectors and in_a_tile == _FEW_HEADS
    together = _kv_heads_in_a_tile(dim, kv_heads, in_a_tile // group) if is_transposed else 1
    across = kv_heads // together * triton.cdiv(group, in_a_tile)
    resident = _resident(wide, in_a_tile)
    shares = max(1, resident * processors(q.device) // across)
    capacity = min(block_table.shape[1] * page, _LONGEST) if len(k_cache) else 0

    # The stride of a lone sequence means nothing, and must not choose another kernel.
    q_stride = q.stride(0) if seqs > 1 else 0
    vector = math.gcd(_VECTOR, q_stride, *k_cache.stride()[:3], *v_cache.stride()[:3])
    k, v = ((cache, *(stride // vector for stride in cache.stride()[:3])) for cache in (k_cache, v_cache))
    partials = q.new_empty(shares, 2, heads, wide + merging.STATISTICS.value, dtype=torch.float32)
    cuts = q.new_empty(shares, 3, dtype=torch.int32)
    tile, is_early = (in_a_tile, block, block // together, together), overlaps_launches(q.device)
    constants = _constants(page, dim, wide, *tile, vector, is_early, is_transposed)
    tensors = (q, k, v, block_table, seq_lens.contiguous(), out, partials, cuts)
    sizes = (seqs, capacity, window, block_table.stride(0), q_stride // vector, kv_heads, group)
    given = (*tensors, scale * math.log2(math.e), *sizes, constants)
    options = {"maxnreg": min(255, _REGISTERS // (resident * _WARPS * 32) // 8 * 8)} if is_early else {}
    rows.launch(kernels.attend, shares * across, _WARPS, q.device, *given, **options)
    spans = triton.cdiv(heads * wide, merging.COLUMNS.value)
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
