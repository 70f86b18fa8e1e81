"""Finishing a sum over rows in a fixed order, so that every run gives the same bits."""

import triton
import triton.language as tl
from torch import Tensor

from workbench.kernels.rows import tile
from workbench.kernels.rows.launching import follow

_ELEMENTS, _WARPS = 8192, 8


@triton.jit(do_not_specialize=["count"])
def _sum_down(
    partials: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((ROWS, BLOCK), partials.dtype.element_ty)
    if EARLY:
        tl.extra.cuda.gdc_wait()
    for first in range(0, count, ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        total += tl.load(partials + row.to(tl.int64) * width + column, (row < count) & (column < width), 0)
    tl.store(sums + column, tl.sum(tile.precise(total, sums.dtype.element_ty), 0), column < width)


def column_sums(partials: Tensor, sums: Tensor) -> None:
    count, width = partials.shape
    # A block is one to four sectors wide, and the narrower it is, the more programs share the work.
    block = 8 if width <= 1024 else 32
    follow(
        _sum_down, triton.cdiv(width, block), _WARPS, partials, sums, count, width, _ELEMENTS // block, block
    )
