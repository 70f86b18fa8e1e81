"""This module plots ratio against size."""

from math import prod

import pandas as pd

from workbench.reporting.plots import named_sizes
from workbench.reporting.plots.style import (
    RATIO,
    Plot,
    coverage,
    entitle,
    notice,
    plain,
    platform_look,
    ratio_scale,
    rival_lines,
    rival_looks,
)
from workbench.reporting.tables import selection

_COLUMNS = 3
_LEAST_SIZES = 5
_SERIES = ["operator", "dtype", "layout", "values"]


def series(frame: pd.DataFrame) -> pd.DataFrame:
    """Select timed results with their `elements`, where cases differ in nothing but a number of sizes."""
    timed = selection.current(frame).dropna(subset="ratio")
    timed = timed[timed["shape"] != ""]
    timed = timed.assign(elements=[prod(map(int, shape.split("x"))) for shape in timed["shape"]])
    return timed[timed.groupby(_SERIES).elements.transform("nunique") >= _LEAST_SIZES]


def can_plot(frame: pd.DataFrame) -> bool:
    return bool(len(series(frame)) or next(named_sizes.panels(frame), None))


def by_size(frame: pd.DataFrame) -> Plot:
    """Draw a panel for each series and each named size that varies, and a line for each platform."""
    panels = list(series(frame).groupby(_SERIES, sort=False))
    named, looks = list(named_sizes.panels(frame)), rival_looks(selection.current(frame))
    if not (count := len(panels) + len(named)):
        return notice(
            f"No timings in the logs of one kind of case at {_LEAST_SIZES} sizes or more,\n"
            "or at two values of a named size."
        )
    columns, rows = min(_COLUMNS, count), -(-count // _COLUMNS)
    figure = Plot(figsize=(max(6, 3.9 * columns), 0.9 + 2.9 * rows), layout="constrained")
    legend = {}
    for place, (kind, panel) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, place + 1)
        for platform, line in panel.sort_values("elements").groupby("platform"):
            look = platform_look(platform)
            [legend[platform]] = axes.plot(line.elements, line.ratio, ms=4, **look)
            axes.fill_between(line.elements, line.low, line.high, color=look["color"], alpha=0.2, lw=0)
            legend |= rival_lines(axes, line.elements, line, look["color"], looks)
        axes.set_xscale("log", base=2)
        axes.set(xlabel="elements", ylabel=RATIO)
        title = " ".join(each for each in kind if each not in ("contiguous", "normal"))
        axes.set_title(plain(title), fontsize=10)
        ratio_scale(axes, "y")
    for place, (operator, name, panel) in enumerate(named, len(panels)):
        axes = figure.add_subplot(rows, columns, place + 1)
        legend |= named_sizes.draw(axes, panel, looks)
        axes.set(xlabel=plain(name), ylabel=RATIO)
        axes.set_title(plain(operator), fontsize=10)
        ratio_scale(axes, "y")
    figure.legend(legend.values(), map(plain, legend), loc="outside lower center", ncols=3, frameon=False)
    shown = pd.concat([each[-1] for each in (*panels, *named)])
    covered = coverage(shown, frame.dropna(subset="ratio"))
    entitle(figure, f"{', '.join(shown.iteration.unique())}, by size: {covered}")
    return figure
