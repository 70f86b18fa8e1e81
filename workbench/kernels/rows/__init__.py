"""What row-wise operators share: tiles of rows at any stride and width, their launch, and registration."""

from workbench.kernels.rows.columns import column_sums
from workbench.kernels.rows.launching import Grid, dense, follow, has_work, kernel, real
from workbench.kernels.rows.registration import FLOATS, differentiable, operator, require
from workbench.kernels.rows.tilings import Tiling, fitted, persistent, whole

__all__ = [
    "FLOATS",
    "Grid",
    "Tiling",
    "column_sums",
    "dense",
    "differentiable",
    "fitted",
    "follow",
    "has_work",
    "kernel",
    "operator",
    "persistent",
    "real",
    "require",
    "whole",
]
