"""Choosing paged attention's tiles by rule, from the shape of the model and never from the batch."""

import math
from typing import NamedTuple

import triton

WARPS = 4
# wgmma multiplies 64 rows by at least 16 columns. A few heads are the columns, two for each head.
_ROWS, _FEWEST_HEADS, _MOST_TRANSPOSED = 64, 8, 16
# A tile of more elements leaves no room for a second program on the processor.
_MOST_ELEMENTS = 8192
# These are 128 and 256 bytes. DRAM is read fastest in whole pieces, and slowly in parts of a cache line.
_LINE, _PIECE = 64, 128
_REGISTERS = 65536


class Tiling(NamedTuple):
    """The shape of one step of a program.

    wide: the power of two that holds a head.
    heads, block: the query heads and the keys of one tile.
    kv_heads: those keys belong to so many neighbouring KV heads.
    transposed: whether keys are the rows of each product. wgmma reads its operands straight from shared
        memory, so this is faster unless the heads fill the rows themselves.
    """

    wide: int
    heads: int
    block: int
    kv_heads: int
    transposed: bool

    @property
    def resident(self) -> int:
        """The programs that a processor has shared memory and registers for."""
        if self.wide > _ROWS:
            return 2
        return 4 if self.heads == _FEWEST_HEADS else 3

    @property
    def registers(self) -> int | None:
        """The most that a thread may have, so that no program waits for a second wave. Two always fit."""
        return _REGISTERS // (self.resident * WARPS * 32) // 8 * 8 if self.resident > 2 else None


def tiling_for(dim: int, kv_heads: int, group: int, in_vectors: bool) -> Tiling:
    """`in_vectors` says whether each key and value is made of whole, aligned vectors of 16 bytes."""
    wide = max(_ROWS, triton.next_power_of_2(dim))
    block = min(_ROWS, _MOST_ELEMENTS // wide)
    if not in_vectors:
        # Such keys come through registers, and then Triton 3.6 gives wrong results for a wgmma on Hopper.
        # This tile has too few rows for one.
        return Tiling(wide, _MOST_TRANSPOSED, block, 1, transposed=False)
    if group > _MOST_TRANSPOSED:
        return Tiling(wide, block, block, 1, transposed=False)
    heads = _FEWEST_HEADS if group <= _FEWEST_HEADS else _MOST_TRANSPOSED
    for_a_piece = _PIECE // math.gcd(_PIECE, dim) if dim % _LINE else 1
    with_room = triton.next_power_of_2(heads // group + 1) // 2
    return Tiling(wide, heads, block, math.gcd(for_a_piece, with_room, kv_heads), transposed=True)
