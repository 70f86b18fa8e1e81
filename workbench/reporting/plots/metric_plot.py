"""This module plots one metric by iteration and platform, lightly enough to redraw at every click."""

from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from workbench.records.format import FAILED, PASSES, PUBLISHED, WRONG
from workbench.reporting.plots import style
from workbench.reporting.plots.style import Plot, plain
from workbench.reporting.tables import selection, summaries
from workbench.reporting.tables.markdown import counted


class Metric(NamedTuple):
    label: str
    of: Callable[[pd.DataFrame], pd.Series]


METRICS = {
    "ratio": Metric("torch's time / ours", lambda rows: rows.ratio),
    "time_us": Metric("time, µs", lambda rows: rows.time_us),
    "over floor": Metric("our time / the floor", lambda rows: rows.time_us / rows.floor_us),
    "over best rival": Metric("the best rival's time / ours", lambda rows: rows.over_rival),
    "peak_mb": Metric("peak memory, MB", lambda rows: rows.peak_mb),
    "GB/s": Metric("bytes needed, GB/s", lambda rows: rows.gb_per_s),
    "TFLOP/s": Metric("TFLOP/s", lambda rows: rows.tflops),
    "host_us": Metric("host cost, µs", lambda rows: rows.host_us),
    "ulp": Metric("worst error, ULP", lambda rows: rows.ulp),
}
_MOST_DOTS = 4000
_MOST_LABELS = 40
_LINES = dict(zip(PASSES, ("-", "--", ":"), strict=True))
_FILLS = dict(zip(PASSES, ("full", "left", "none"), strict=True))
_RIVAL_MARKERS = "x+1234"
_LEGEND_CHARACTERS = 170
_LONGEST_CASE = 24
_FAULT = "wrong or failed"
_OFF_THE_SCALE = "passed with an error off the scale"


def plot(frame: pd.DataFrame, metric: str, rivals: Mapping[str, pd.DataFrame] | None = None) -> Plot:
    """Draw a dot for each case, and mark their geometric mean. One iteration is laid out by its parts.

    `rivals` has each rival's figures under the index of the results that it was timed beside.
    """
    frame = frame[~frame.stale].assign(value=METRICS[metric].of)
    rows = frame[np.isfinite(frame.value)]
    # A wrong kernel has no time and perhaps no finite error, and must not vanish for that.
    faults = frame[frame.status.isin((WRONG, FAILED)) | np.isinf(frame.value)]
    if rows.empty and faults.empty:
        return style.notice(f"The logs have no {metric} for this choice.")
    across, total = _across(pd.concat([rows, faults])), _count(rows)
    if across == "iteration" and metric != "ulp":
        rows = selection.shared_and_published(rows)
    drawn = pd.concat([rows, faults]).sort_values("order", kind="stable")
    places = {name: place for place, name in enumerate(drawn[across].unique())}
    labels = {
        name: style.with_contract(name, own) for name, own in drawn[[across, "looser", "ulp"]].groupby(across)
    }
    figure = Plot(figsize=(9, 4.4))
    # Laid out by operator, each pass has a place of its own already.
    apart = across != "operator" and selection.several_passes(rows)
    # A layout engine would draw everything twice.
    bottom = 0.07 + 0.008 * min(max(map(len, labels.values())), 30)
    axes = figure.add_axes((0.1, bottom, 0.88, 0.93 - bottom))
    lines = rows.groupby(["platform", rows.timed_pass if apart else rows.platform.map(lambda _: "")])
    summed = "max" if metric == "ulp" else summaries.geometric_mean
    markers = dict(zip(rivals or {}, cycle(_RIVAL_MARKERS)))
    legend: dict[str, Artist] = {}
    looks = style.platform_looks(rows)
    for number, ((platform, which), results) in enumerate(lines):
        look = looks[platform]
        x = results[across].map(places) + 0.5 * (number + 0.5) / lines.ngroups - 0.25
        step = 1 + len(results) // _MOST_DOTS
        axes.plot(x[::step], results.value[::step], ".", color=look["color"], alpha=0.35, ms=5)
        dashes = _LINES.get(which, "-") if across == "iteration" else ""
        fill = _FILLS.get(which, "full")
        [line] = axes.plot(results.value.groupby(x).agg(summed), ls=dashes, ms=7, fillstyle=fill, **look)
        legend[platform + f", {which}" * apart] = line
        for name, own in (rivals or {}).items():
            if len(values := METRICS[metric].of(own).reindex(results.index).dropna()):
                mark: dict[str, Any] = {"marker": markers[name], "ls": "", "ms": 6}
                axes.plot(values.groupby(x).agg(summed), color=look["color"], **mark)
                legend[name] = Line2D([], [], color="0.3", **mark)
    for place, wrong in faults.status.isin((WRONG, FAILED)).groupby(faults[across].map(places)).any().items():
        name, colour = (_FAULT, style.COLOURS[5]) if wrong else (_OFF_THE_SCALE, style.COLOURS[7])
        legend[name] = axes.axvspan(place - 0.4, place + 0.4, color=colour, alpha=0.2, lw=0, hatch="//")
    named = list(places)[:: 1 + len(places) // _MOST_LABELS]
    axes.set_xticks(
        [places[each] for each in named], [labels[x] for x in named], rotation=30, ha="right", fontsize=8
    )
    label = style.ratio_label(rows) if metric == "ratio" else METRICS[metric].label
    axes.set(ylabel=label, xlim=(-0.5, len(places) - 0.5))
    _scale(axes, metric, rows.value)
    looser = " Looser: it declares its own tolerance." * any(labels[x] != plain(x) for x in labels)
    axes.set_title(_caption(_count(rows), total, metric, across) + looser, fontsize=9)
    _legend_on_top(figure, axes, dict(sorted(legend.items(), key=lambda each: each[0] in markers)))
    return figure


def _across(rows: pd.DataFrame) -> str:
    if rows.iteration.nunique() > 1:
        return "iteration"
    if rows.base_operator.nunique() > 1:
        return "operator"
    if rows.case.nunique() < _MOST_LABELS and rows.case.str.len().max() <= _LONGEST_CASE:
        return "case"
    return "dtype" if rows.dtype.ne("").all() else "operator"


def _count(rows: pd.DataFrame) -> int:
    """Published cases count only where there are no others, since their names may differ from ours."""
    ours = rows[rows.origin != PUBLISHED]
    return selection.case_count(ours if len(ours) else rows)


def _caption(count: int, total: int, metric: str, across: str) -> str:
    cases = counted(count, "case")
    if count < total:
        cases = f"The {cases} of {total:,} that several iterations share"
    summed = "worst" if metric == "ulp" else "geometric mean"
    return cases + f". A dot is a case, and a mark their {summed}." * (across != "case")


def _scale(axes: Axes, metric: str, values: pd.Series) -> None:
    if metric in ("ratio", "over floor", "over best rival"):
        style.ratio_scale(axes, "y")
        return
    if metric == "ulp":
        top = max(2.0, values.max())
        style.ulp_scale(axes, top)
        axes.set_ylim(-0.2, max(1.1 * top, top**1.05))
    else:
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])  # A lone mark would otherwise lie on the edge.
    style.light_grid(axes, "y")


def _legend_on_top(figure: Plot, axes: Axes, lines: dict[str, Artist]) -> None:
    columns = max(1, min(4, _LEGEND_CHARACTERS // (max(map(len, lines)) + 8)))
    labels = [*map(plain, lines)]
    figure.legend(lines.values(), labels, loc="upper center", ncols=columns, frameon=False, fontsize=8)
    left, bottom, width, height = axes.get_position().bounds
    axes.set_position((left, bottom, width, max(0.3, height - 0.04 * -(-len(lines) // columns) - 0.01)))
