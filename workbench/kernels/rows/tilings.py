"""The shape of a tile, chosen by rule from a row's width. The numbers come from sweeps on the H100."""

from functools import lru_cache
from typing import NamedTuple

import torch
from triton import cdiv, next_power_of_2

from workbench.backend.device import shared_bytes

VECTOR_BYTES = 16
# A wider row spills so many registers that reading it twice is quicker.
_WIDEST, _WIDEST_WITH_SUMS = 24576, 20480
# The sums down so many columns take half of a processor's registers.
_WIDEST_WALKED = 32768
# This much shared memory is left for sums across warps, and for the rows' statistics.
_RESERVED_BYTES = 24 << 10


class Tiling(NamedTuple):
    """A tile is `rows` by `chunks` times `block`, and a row that is wider is split among tiles.

    stages: 0 gives each tile a program. Otherwise each processor has one program, which loops over tiles
        and has so many on their way from memory.
    walks: one program walks along its rows, however wide they are.
    reverse: the last rows go first, because the pass before has left them in L2.
    """

    rows: int
    block: int
    chunks: int
    warps: int
    stages: int = 0
    walks: bool = False
    reverse: bool = False


@lru_cache(maxsize=1024)
def fitted(width: int, itemsize: int, threads: int, vectors: int) -> Tiling:
    """Make a tile of at most so many vectors, in which a thread loads one vector of each chunk."""
    vector = VECTOR_BYTES // itemsize
    block = max(vector, next_power_of_2(width))
    # Three blocks of a quarter of the size waste fewer lanes, as long as each is still a whole load of a
    # warp.
    if 4 * width <= 3 * block and block >= 128 * vector:
        block //= 4
    block = min(block, threads * vector)
    chunks = min(cdiv(width, block), vectors * vector // block)
    rows = 1 << (vectors * vector // (block * chunks)).bit_length() - 1
    return Tiling(min(rows, 512), block, chunks, threads // 32)


@lru_cache(maxsize=1024)
def whole(width: int, itemsize: int) -> Tiling:
    """Make a tile for a kernel that keeps its rows in registers between a sum and the result."""
    size = width * itemsize
    # Just past 32 KB, two programs of 512 threads no longer fit a processor's registers, and two of 256 do.
    return _holding(width, itemsize, 256 if size <= 12 << 10 or 32 << 10 < size <= 36 << 10 else 512, 768)


@lru_cache(maxsize=1024)
def persistent(width: int, itemsize: int, streamed: int, device: torch.device) -> Tiling:
    """Make a tile for a loop that also keeps sums down the columns. It loads `streamed` bytes an element."""
    registers = _registers(width, itemsize)
    if 16384 < registers <= _WIDEST_WITH_SUMS:
        # Only few threads with no pipeline leave enough registers, and the row alone hides the latency.
        return _holding(width, itemsize, 256, 1024)._replace(stages=1, reverse=True)
    threads = 256 if registers <= 8192 else 512 if registers <= 12288 else 1024
    tiling = _holding(width, itemsize, threads, 1024, _WIDEST_WITH_SUMS)
    # Hiding the memory's latency takes about 48 KB on their way to each processor.
    padded = tiling.block * tiling.chunks
    wanted = min(3, max(2, cdiv(48 << 10, tiling.rows * min(width, padded) * streamed)))
    room = max(0, shared_bytes(device) - _RESERVED_BYTES) // (tiling.rows * padded * streamed)
    return tiling._replace(stages=1 + min(wanted, room), reverse=True)


def walked(width: int, itemsize: int, with_sums: bool) -> Tiling | None:
    """Make a tile for rows that just overflow the registers, or return None for any others.

    A program walks along such a row twice. So few rows are in work at once that L2 serves the second walk.
    """
    if not (_WIDEST_WITH_SUMS if with_sums else _WIDEST) < _registers(width, itemsize) <= _WIDEST_WALKED:
        return None
    return Tiling(1, 1024 * VECTOR_BYTES // itemsize, 1, 32, int(with_sums), walks=True, reverse=with_sums)


def _holding(width: int, itemsize: int, threads: int, vectors: int, widest: int = _WIDEST) -> Tiling:
    if _registers(width, itemsize) > widest:
        return fitted(width, itemsize, 256, 1024)
    return fitted(
        width, itemsize, threads, max(vectors, threads * cdiv(width * itemsize, threads * VECTOR_BYTES))
    )


def _registers(width: int, itemsize: int) -> int:
    return width * max(1, itemsize // 4)
