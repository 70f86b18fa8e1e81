"""The engine that turns per-element Triton math into a torch-style function."""

from workbench.kernels.elementwise.function import Elementwise, elementwise
from workbench.kernels.elementwise.settings import Launch

__all__ = ["Elementwise", "Launch", "elementwise"]
