"""This module plots a study's ratios against torch, in the form that suits their number."""

import textwrap
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from workbench.records.format import PUBLISHED
from workbench.reporting.plots import spread_plot, style
from workbench.reporting.plots.style import Plot, plain
from workbench.reporting.tables import rivals, selection

_MOST_BARS = 40
_MOST_LINES = 60
_MOST_PANELS = 24


def ratios(frame: pd.DataFrame) -> Plot:
    """By iteration where several were timed, and otherwise by case. Too many cases for that are summed up."""
    timed = frame[~frame.stale].dropna(subset="ratio")
    if timed.empty:
        return style.notice("No current timings in the logs: run this study on a GPU.")
    platforms = timed.platform.nunique()
    if timed.order.nunique() > 1:
        lines = selection.shared(timed).groupby("operator").case.nunique()
        if lines.sum() <= _MOST_LINES and platforms * timed.operator.nunique() <= _MOST_PANELS:
            return _by_iteration(timed)
    elif len(timed.drop_duplicates(["operator", "case"])) <= _MOST_BARS and platforms <= _MOST_PANELS:
        return _by_case(timed)
    return spread_plot.plot(timed)


def _by_iteration(timed: pd.DataFrame) -> Plot:
    """Draw a panel for each platform, a row of panels for each operator, and a line for each case."""
    data = selection.shared_and_published(timed)
    ours = selection.current(data)
    steps = data.drop_duplicates("order").sort_values("order")
    position = {order: place for place, order in enumerate(steps.order)}
    platforms = selection.platforms(data)
    operators = list(data.operator.unique())
    looks, legend = _looks(ours if len(ours) else data)
    others = rivals.ratios(data)

    figure = Plot(figsize=(max(9, 3.9 * len(platforms)), 2.5 + 3.2 * len(operators)), layout="constrained")
    # On the figure itself, a legend at the top would lie over the title.
    body = figure.add_subfigure(figure.add_gridspec()[0])
    grid = body.subplots(len(operators), len(platforms), sharex=True, sharey="row", squeeze=False)
    for operator, row in zip(operators, grid, strict=True):
        for platform, axes in zip(platforms, row, strict=True):
            panel = data[(data.operator == operator) & (data.platform == platform)]
            for _, line in panel.groupby("case", sort=False):
                look = looks(line.iloc[0])
                errors = _errors(line)
                axes.errorbar(line.order.map(position), line.ratio, errors, ms=4, lw=1.3, capsize=2, **look)
                axes.plot(len(steps), (line.torch_us / line.floor_us).median(), ms=6, mfc="none", **look)
                for place, ratios in enumerate(others.values(), len(steps) + 1):
                    axes.plot(place, ratios[line.index].dropna().median(), ms=6, mfc="none", **look)
            axes.set_title(plain(textwrap.fill(platform, 40)), fontsize=10)
            labels = [
                *(style.with_contract(x.iteration, data[data.order == x.order]) for x in steps.itertuples()),
                "floor",
            ]
            labels += map(plain, others)
            axes.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
            axes.tick_params(labelbottom=True)
            axes.axvline(len(steps) - 0.5, color="0.8", lw=0.8)
            style.ratio_scale(axes, "y")
        row[0].set_ylabel(f"{plain(operator)}:\n{style.ratio_label(data)}")
    style.fit_legend(body, legend, 3 + len(platforms), "upper")
    style.entitle(figure, f"{style.BY_ITERATION}: {style.coverage(ours, timed)}")
    return figure


def _by_case(timed: pd.DataFrame) -> Plot:
    """Draw a panel for each platform, and a bar from 1 to the ratio for each case."""
    timed, others = selection.by_pass(timed), style.rival_looks(timed)
    label = timed.operator + ": " + timed.case
    position = {name: place for place, name in enumerate(label.unique())}
    platforms = style.platform_looks(timed)
    figure = Plot(figsize=(3.5 + 3.8 * len(platforms), 1.8 + 0.17 * len(position)), layout="constrained")
    row = figure.subplots(1, len(platforms), sharex=True, sharey=True, squeeze=False)[0]
    for platform, axes in zip(platforms, row, strict=True):
        panel = timed[timed.platform == platform]
        y = label[panel.index].map(position)
        colour = platforms[platform]["color"]
        axes.barh(y, panel.ratio - 1, left=1, height=0.6, color=colour, xerr=_errors(panel))
        axes.plot(panel.torch_us / panel.floor_us, y, "|", color="black", mew=1.5, label="floor")
        ratios = rivals.ratios(panel)
        for name, look in others.items():
            axes.plot(ratios.get(name, y * np.nan), y, ls="", color="black", label=plain(name), **look)
        axes.use_sticky_edges = False
        axes.set_title(plain(textwrap.fill(platform, 36)), fontsize=10)
        axes.set_xlabel(style.ratio_label(timed))
        style.ratio_scale(axes, "x")
    row[0].set_yticks(range(len(position)), map(plain, position), fontsize=7.5)
    row[0].set_ylim(len(position), -1)
    style.fit_legend(figure, row[0].get_legend_handles_labels()[0], 3, "lower")
    style.entitle(figure, f"{timed.iteration.iloc[0]}: {style.coverage(timed, timed)}")
    return figure


def _looks(data: pd.DataFrame) -> tuple[Any, list[Line2D]]:
    """Colour shows one attribute and line style another, if the two tell the cases apart."""
    cases = data.drop_duplicates(["operator", "case"])
    varying = [name for name in ("layout", "dtype", "values") if cases[name].nunique() > 1][:2]
    if not varying or cases.duplicated(["operator", *varying]).any():
        varying = ["case"]
    colours = dict(zip(cases[varying[0]].unique(), cycle(style.COLOURS)))
    styles = dict(zip(cases[varying[1]].unique(), cycle(style.STYLES))) if len(varying) > 1 else {}
    # When the colours run out, they start again in another style.
    repeated = list(enumerate(colours))[len(style.COLOURS) :] if len(varying) == 1 else []
    turns = {name: style.STYLES[i // len(style.COLOURS) % len(style.STYLES)] for i, name in repeated}

    def look(row: pd.Series) -> dict[str, str]:
        line, marker = (styles or turns).get(row[varying[-1]], ("-", "x" if row.origin == PUBLISHED else "o"))
        return {"color": colours.get(row[varying[0]], "0.5"), "ls": line, "marker": marker}

    legend = [
        Line2D([], [], color=colour, lw=3, ls=turns.get(name, "-")[0], label=plain(name))
        for name, colour in colours.items()
    ]
    legend += [
        Line2D([], [], color="0.3", ls=ls, marker=m, label=plain(name)) for name, (ls, m) in styles.items()
    ]
    return look, legend


def _errors(rows: pd.DataFrame) -> np.ndarray:
    return np.nan_to_num(np.array([rows.ratio - rows.low, rows.high - rows.ratio])).clip(min=0)
