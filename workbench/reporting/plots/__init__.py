"""Figures of the logs' ratios, metrics and profiles, and of a check's errors."""

from workbench.reporting.plots.style import Plot

__all__ = ["Plot"]
