"""This module draws ratio against each named size that varies between cases."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from workbench.reporting.plots.style import plain, platform_look, rival_lines
from workbench.reporting.tables import selection

_MOST_TICKS = 6


def panels(frame: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield an operator, a size's name, and the timed results with that size as `x`, pass beside pass."""
    timed = selection.current(frame).dropna(subset="ratio")
    for _, own in timed[timed.sizes.astype(bool)].groupby("base_operator", sort=False):
        found = []
        for name in dict.fromkeys(name for sizes in own.sizes for name in sizes):
            sized = own.assign(x=[sizes.get(name, 0) for sizes in own.sizes])
            for operator, rows in sized[sized.x > 0].groupby("operator", sort=False):
                if rows.x.nunique() > 1:
                    found.append((operator, name, rows.assign(line=_lines(rows, name))))
        # Lone points say less than the lines of another size, and their labels would overprint.
        yield from [each for each in found if each[2].duplicated(["platform", "line"]).any()] or found


def draw(axes: Axes, rows: pd.DataFrame, looks: dict[str, dict[str, Any]]) -> dict[str, Line2D]:
    """Draw our ratios and the rivals', whose `looks` are given, and return the legend's entries."""
    legend = {}
    rows = rows.sort_values("x")
    for (platform, label), line in rows.groupby(["platform", "line"]):
        look = platform_look(platform)
        [legend[platform]] = axes.plot(line.x, line.ratio, ms=4, **look)
        axes.fill_between(line.x, line.low, line.high, color=look["color"], alpha=0.2, lw=0)
        end = line.x.iloc[-1], line.ratio.iloc[-1]
        side = "left" if end[0] == rows.x.min() else "right"
        axes.annotate(plain(label), end, (0, 4), textcoords="offset points", ha=side, fontsize=7)
        legend |= rival_lines(axes, line.x, line, look["color"], looks)
    axes.set_xscale("log", base=2)
    axes.margins(y=0.12)
    places = np.log(rows.x.unique())
    if np.diff(places).min() >= np.ptp(places) / _MOST_TICKS:
        axes.set_xticks(rows.x.unique())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0f}"))
    axes.xaxis.set_minor_locator(NullLocator())
    return legend


def _lines(rows: pd.DataFrame, name: str) -> list[str]:
    """Label each row with its line, by the least that leaves a line one case at each size."""
    others = [" ".join(f"{key}={n}" for key, n in sizes.items() if key != name) for sizes in rows.sizes]
    # Cases of the same sizes, as in two dtypes, differ only in their names.
    stems = [
        " ".join(re.sub(rf"\b{re.escape(name)}={x}\b|(?<![=\w]){x}\b", "", case, count=1).split())
        for case, x in zip(rows.case, rows.x, strict=True)
    ]
    for labels in ([""] * len(rows), others, stems):
        if not rows.assign(line=labels).duplicated(["platform", "line", "x"]).any():
            return labels
    return list(rows.case)
