"""The plot of a study's ratios that suits its size."""

import pandas as pd

from workbench.reporting.plots import spread_plot, style
from workbench.reporting.tables import selection

_MOST_BARS = 40
_MOST_LINES = 60
_MOST_PANELS = 24


def ratios(frame: pd.DataFrame) -> style.Plot:
    """By iteration where several were timed, and otherwise by case. Too many cases for that are summed up."""
    timed = frame[~frame.stale].dropna(subset="ratio")
    if timed.empty:
        return style.notice("No current timings in the logs: run this study on a GPU.")
    platforms = timed.platform.nunique()
    if timed.order.nunique() > 1:
        lines = selection.shared(timed).groupby("operator").case.nunique()
        if lines.sum() <= _MOST_LINES and platforms * timed.operator.nunique() <= _MOST_PANELS:
            return style.by_iteration(timed)
    elif len(timed.drop_duplicates(["operator", "case"])) <= _MOST_BARS and platforms <= _MOST_PANELS:
        return style.by_case(timed)
    return spread_plot.plot(timed)
