"""The logs' rows, selected and summed up, and how a table looks in a notebook or in Markdown."""

from workbench.reporting.tables.selection import latest, named
from workbench.reporting.tables.summaries import just_run, summary

__all__ = ["just_run", "latest", "named", "summary"]
