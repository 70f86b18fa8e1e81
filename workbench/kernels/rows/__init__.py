"""What row-wise operators share. Each has a kernel and a launcher for each pass.

tilings: a tile's shape, by rule from the width. `fitted` suits any kernel, `whole` one that keeps a row in
    registers, `persistent` a loop that also sums down the columns, and `walked` a row that is read twice.
launching: `Grid`, which passes a kernel its matrices first and `count, width, shares, T` last.
tile: `at`, `load`, `reduce`, `dot` and `store` inside the kernel, in the widest vectors that strides allow.
columns: `column_sums`, which adds the programs' partial sums in a fixed order.
registration: `operator` and `differentiable`, for autograd, torch.compile and export.
replaying: an eager call of a known form skips its launcher, and only allocates and launches.

A row that is too wide for one tile is split. The kernel is then launched once for each of its reductions, to
gather the tiles' shares, and once more to store. So take a row's sum or maximum with `dot` or `reduce`, never
with `tl.sum`. A kernel that reads a long row only once sets `walks`, and loops along it itself.
"""

from workbench.kernels.rows.columns import column_sums
from workbench.kernels.rows.launching import Grid, dense, follow, has_work, kernel, launch, real, vector_of
from workbench.kernels.rows.registration import (
    FLOATS,
    differentiable,
    is_traced,
    operator,
    refuse_transforms,
    require,
)
from workbench.kernels.rows.tilings import VECTOR_BYTES, Tiling, fitted, persistent, walked, whole

__all__ = [
    "FLOATS",
    "VECTOR_BYTES",
    "Grid",
    "Tiling",
    "column_sums",
    "dense",
    "differentiable",
    "fitted",
    "follow",
    "has_work",
    "is_traced",
    "kernel",
    "launch",
    "operator",
    "persistent",
    "real",
    "refuse_transforms",
    "require",
    "vector_of",
    "walked",
    "whole",
]
