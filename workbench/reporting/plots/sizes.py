"""This module plots ratio against size: the number of elements, or a size that the cases name."""

import re
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from workbench.reporting.plots import style
from workbench.reporting.plots.style import Plot, plain
from workbench.reporting.tables import rivals, selection, summaries

_COLUMNS = 3
_LEAST_SIZES = 5
_MOST_TICKS = 6
_LONG_LABEL = 10_000
_SERIES = ["operator", "dtype", "layout", "values"]
_Looks = dict[str, dict[str, Any]]


class _Panel(NamedTuple):
    """`rows` has each result's size as `x`, and the label of its line as `line`.

    size: the name of the size, or None for the number of elements.
    """

    title: str
    size: str | None
    rows: pd.DataFrame


def can_plot(frame: pd.DataFrame) -> bool:
    return bool(_panels(frame))


def by_size(frame: pd.DataFrame) -> Plot:
    """Draw a panel for each series and each named size that varies, and a line for each platform."""
    if not (panels := _panels(frame)):
        return style.notice(
            f"No timings in the logs of one kind of case at {_LEAST_SIZES} sizes or more,\n"
            "or at two values of a named size."
        )
    columns, rows = min(_COLUMNS, len(panels)), -(-len(panels) // _COLUMNS)
    figure = Plot(figsize=(max(6, 3.9 * columns), 0.9 + 2.9 * rows), layout="constrained")
    looks = style.rival_looks(selection.current(frame))
    platforms = style.platform_looks(selection.timed(frame))
    legend: dict[str, Line2D] = {}
    for place, panel in enumerate(panels, 1):
        legend |= _draw(figure.add_subplot(rows, columns, place), panel, platforms, looks)
    style.fit_legend(figure, list(legend.values()), 3, "lower")
    shown = pd.concat(each.rows for each in panels)
    covered = style.coverage(shown, selection.timed(frame))
    style.entitle(figure, f"{', '.join(shown.iteration.unique())}, by size: {covered}")
    return figure


def _panels(frame: pd.DataFrame) -> list[_Panel]:
    timed = selection.timed(frame)
    # Where a study's baseline did not run, the ratio is over the reference, and belongs on another scale.
    timed = timed[(timed.against != "torch") | (timed.against == "torch").all()]
    return [*_by_elements(timed), *_by_named_sizes(timed)]


def _by_elements(timed: pd.DataFrame) -> Iterator[_Panel]:
    """Yield a panel for each series of cases that differ in nothing but their shapes."""
    for kind, rows in timed[timed["shape"] != ""].groupby(_SERIES, sort=False):
        rows = rows.assign(x=[prod(map(int, shape.split("x"))) for shape in rows["shape"]], line="")
        if rows.x.nunique() >= _LEAST_SIZES:
            yield _Panel(" ".join(each for each in kind if each not in ("contiguous", "normal")), None, rows)


def _by_named_sizes(timed: pd.DataFrame) -> Iterator[_Panel]:
    """Yield a panel for each operator and each size that varies, pass beside pass."""
    for _, own in timed[timed.sizes.astype(bool)].groupby("base_operator", sort=False):
        found: list[_Panel] = []
        for name in dict.fromkeys(name for sizes in own.sizes for name in sizes):
            sized = own.assign(x=[sizes.get(name, 0) for sizes in own.sizes])
            for operator, rows in sized[sized.x > 0].groupby("operator", sort=False):
                # Sizes that are equal in every case, as a square's are, would give the same panel again.
                is_new = not any(each.title == operator and each.rows.x.equals(rows.x) for each in found)
                if rows.x.nunique() > 1 and is_new:
                    found.append(_Panel(operator, name, rows.assign(line=_lines(rows, name))))
        yield from [each for each in map(_without_clutter, found) if len(each.rows)] or found


def _without_clutter(panel: _Panel) -> _Panel:
    """Keep only the lines of a panel that is mostly lone points, since their labels would overprint."""
    is_in_a_line = panel.rows.duplicated(["platform", "line"], keep=False)
    return panel if is_in_a_line.mean() >= 0.5 else panel._replace(rows=panel.rows[is_in_a_line])


def _lines(rows: pd.DataFrame, name: str) -> list[str]:
    """Label each row with its line, by the least that leaves a line one case at each size."""
    others = [
        summaries.size_words({key: n for key, n in sizes.items() if key != name}) for sizes in rows.sizes
    ]
    # Cases of the same sizes, as in two dtypes, differ only in their names.
    stems = [
        " ".join(re.sub(rf"\b{re.escape(name)}={x}\b|(?<![=\w]){x}\b", "", case, count=1).split())
        for case, x in zip(rows.case, rows.x, strict=True)
    ]
    for labels in ([""] * len(rows), others, stems):
        if not rows.assign(line=labels).duplicated(["platform", "line", "x"]).any():
            return labels
    return list(rows.case)


def _draw(axes: Axes, panel: _Panel, platforms: _Looks, looks: _Looks) -> dict[str, Line2D]:
    """Draw our ratios and the rivals', whose `looks` are given, and return the legend's entries."""
    legend = {}
    rows = panel.rows.sort_values("x")
    for (platform, label), line in rows.groupby(["platform", "line"]):
        look = platforms[platform]
        [legend[platform]] = axes.plot(line.x, line.ratio, ms=4, label=plain(platform), **look)
        axes.fill_between(line.x, line.low, line.high, color=look["color"], alpha=0.2, lw=0)
        end = line.x.iloc[-1], line.ratio.iloc[-1]
        side = "left" if end[0] == rows.x.min() else "right"
        axes.annotate(plain(label), end, (0, 4), textcoords="offset points", ha=side, fontsize=7)
        for name, ratios in rivals.ratios(line).items():
            axes.plot(line.x, ratios, ls=":", lw=1, color=look["color"], zorder=1.9, **looks[name])
            legend[name] = Line2D([], [], ls=":", color="0.3", label=plain(name), **looks[name])
    axes.set_xscale("log", base=2)
    if panel.size is not None:
        axes.margins(y=0.12)  # The lines' labels need this room.
        _whole_number_ticks(axes, rows.x.unique())
    axes.set(xlabel=plain(panel.size or "elements"), ylabel=style.ratio_label(rows))
    axes.set_title(plain(panel.title), fontsize=10)
    style.ratio_scale(axes, "y")
    return legend


def _whole_number_ticks(axes: Axes, sizes: np.ndarray) -> None:
    """The ticks are the sizes themselves, if their labels fit."""
    places = np.log(sizes)
    if np.diff(places).min() >= np.ptp(places) / _MOST_TICKS:
        axes.set_xticks(sizes)
    axes.xaxis.set_major_formatter("{x:.0f}")
    if sizes.max() >= _LONG_LABEL:
        axes.tick_params("x", labelsize=8, labelrotation=30)
    axes.xaxis.set_minor_locator(NullLocator())
