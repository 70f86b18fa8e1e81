"""This module sums up many ratios as box plots, by operator or by iteration, and names the extremes."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from workbench.records.format import FORWARD, PUBLISHED
from workbench.reporting.plots import style
from workbench.reporting.plots.style import plain
from workbench.reporting.tables import selection, summaries
from workbench.reporting.tables.markdown import ratio

_MOST_BOXES = 80
_COLUMNS = {"cases": 0.03, "slowest": 0.135, "fastest": 0.57}
_MARKS: dict[str, dict[str, Any]] = {
    "the middle half, with whiskers": {"lw": 6, "color": "0.6"},
    "outlier": {"ls": "", "marker": ".", "color": "0.4"},
    "memory floor": {"ls": "", "marker": "|", "color": "black", "mew": 1.5},
    "best rival": {"ls": "", "marker": "x", "color": "black", "ms": 4.5},
}


def plot(timed: pd.DataFrame) -> style.Plot:
    """Draw a box for each platform in each row. Where there are too many, the slowest are kept."""
    if timed.order.nunique() > 1:
        rows = selection.shared_and_published(timed)
        rows = selection.by_pass(rows.sort_values("order", kind="stable"))
        label = rows.iteration + (" (" + rows.timed_pass + ")").mask(rows.timed_pass == FORWARD, "")
        title = style.BY_ITERATION
    else:
        rows = selection.by_pass(timed)
        label = rows.operator + (" " + rows.dtype if rows.base_operator.nunique() == 1 else "")
        title = rows.iteration.iloc[0]
    rows = rows.assign(label=label, place=pd.factorize(label)[0])
    keys = ["place", "origin", "platform"]
    lowest = rows.groupby(keys).ratio.min()
    rows = rows[rows.set_index(keys).index.isin(lowest.nsmallest(_MOST_BOXES).index)]
    cut = f", in the {_MOST_BOXES} slowest of {len(lowest)} boxes" * (len(lowest) > _MOST_BOXES)

    figure = style.Plot(layout="constrained")
    axes, names = figure.subplots(1, 2, sharey=True, width_ratios=(4, 5))
    names.set(xlim=(-0.015, 1))
    names.set_axis_off()
    y, ticks, looks = 0.0, {}, style.platform_looks(rows)
    for _, group in rows.groupby("place"):
        boxes = group.groupby(keys)
        ticks[y + (boxes.ngroups - 1) / 2] = plain(group.label.iloc[0])
        for (_, _, platform), own in boxes:
            _box(axes, y, own, looks[platform])
            names.plot(0, y, ms=5, **looks[platform])
            _extremes(names, y, own, several_operators=group.base_operator.nunique() > 1)
            y += 1
        for each in (axes, names):
            each.axhline(y - 0.25, color="0.85", lw=0.6)
        y += 0.5
    for name, x in _COLUMNS.items():
        names.text(x, -1, name, fontsize=8.5, weight="bold")
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(ylim=(y - 0.75, -0.75), xlabel=style.ratio_label(rows))
    style.ratio_scale(axes, "x")
    axes.tick_params(labeltop=True)
    legend = [Line2D([], [], ls="", label=plain(name), **look) for name, look in looks.items()]
    marks = list(_MARKS)[: None if rows.over_rival.notna().any() else -1]
    legend += [Line2D([], [], label=name, **_MARKS[name]) for name in marks]
    italics = ", and italics are others' kernels" * bool((rows.origin == PUBLISHED).any())
    figure.set_size_inches(11, 1.5 + 0.1 * len(legend) + 0.16 * y)
    style.fit_legend(figure, legend, 3, "lower", fontsize=8.5)
    style.entitle(
        figure, f"{title}: {style.coverage(rows, timed)}{cut}. Large marks are geometric means{italics}."
    )
    return figure


def _box(axes: Axes, y: float, rows: pd.DataFrame, look: dict[str, Any]) -> None:
    colour, (low, high) = look["color"], rows.ratio.quantile([0.25, 0.75])
    # Tukey's fences are taken on the logarithmic axis that the reader sees.
    reach = (high / low) ** 1.5
    inside = rows.ratio.between(low / reach, high * reach)
    axes.plot([rows.ratio[inside].min(), rows.ratio[inside].max()], [y, y], color=colour, lw=1)
    axes.plot([low, high], [y, y], color=colour, lw=6, alpha=0.5, solid_capstyle="butt")
    axes.plot(rows.ratio[~inside], [y] * int((~inside).sum()), ".", color=colour, ms=5)
    axes.plot(summaries.geometric_mean(rows.ratio), y, ms=5.5, mec="w", mew=0.5, **look)
    others = (rows.torch_us / rows.floor_us, rows.ratio / rows.over_rival)
    for ratios, mark in zip(others, list(_MARKS.values())[2:], strict=True):
        axes.plot(summaries.geometric_mean(ratios), y, **mark)


def _extremes(axes: Axes, y: float, rows: pd.DataFrame, several_operators: bool) -> None:
    texts, slant = [str(len(rows))], "italic" if rows.origin.iloc[0] == PUBLISHED else "normal"
    for row in rows.loc[[rows.ratio.idxmin(), rows.ratio.idxmax()]].itertuples():
        name = f"{row.base_operator} " * several_operators + row.case
        texts.append(f"{ratio(row.ratio)}  {name if len(name) <= 34 else name[:33] + '…'}")
    for x, text in zip(_COLUMNS.values(), texts, strict=True):
        axes.text(x, y, plain(text), va="center", fontsize=8, style=slant, in_layout=False)
