"""This roofline counts instructions, which every kernel has, since an integer kernel has no FLOPs."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from workbench.reporting.plots import numbering, tensor_roofline
from workbench.reporting.plots.style import (
    COLOURS,
    Plot,
    coverage,
    entitle,
    fit_legend,
    light_grid,
    notice,
    plain,
)
from workbench.reporting.tables import profiles, selection

_WARP = 32
_TERA = 1e12


def roofline(frame: pd.DataFrame) -> Plot:
    """Draw the profiled results by instructions, under those that have a tensor-core ceiling by FLOPs."""
    points = profiles.table(frame).dropna(subset=["warp_instructions", "bytes_needed"])
    counted = tensor_roofline.points(frame)
    if not (parts := [each for each in (counted, points) if len(each)]):
        return notice("No profile in the logs: call study.profile on a GPU.")
    columns = max(each.platform.nunique() for each in parts)
    figure = Plot(figsize=(max(8, 6 * columns), 5.8 * len(parts)), layout="constrained")
    halves = figure.add_gridspec(2) if len(parts) > 1 else None
    upper, lower = (figure.add_subfigure(halves[i]) if halves else figure for i in range(2))
    tracks = tensor_roofline.draw(upper, counted) if len(counted) else []
    if len(points):
        legend, profiled = _draw(lower, frame, points)
        fit_legend(figure, legend, 2 + 2 * points.platform.nunique(), "lower", fontsize=8)
        tracks += profiled
    timed, keys = frame.dropna(subset="ratio"), ["operator", "case"]
    shown = timed.merge(pd.concat(each[keys] for each in parts).drop_duplicates())
    entitle(figure, f"Roofline: {coverage(shown, timed)}")
    figure.draw_without_rendering()
    numbering.write(tracks)
    return figure


def _draw(
    figure: FigureBase, frame: pd.DataFrame, points: pd.DataFrame
) -> tuple[list[Line2D], list[numbering.Track]]:
    """Draw a panel for each platform, and for each case a path through the numbered iterations."""
    instructions = _WARP * points.warp_instructions
    points = points.assign(x=instructions / points.bytes_needed, y=instructions / points.duration_s / _TERA)
    if points.operator.nunique() > 1:
        points["case"] = points.operator + ": " + points.case
    numbers = dict(zip(frame.iteration, frame.order + 1, strict=True))
    ceilings = {
        row.platform: row.profile["ceilings"] for row in selection.current(frame).itertuples() if row.profile
    }
    colours = dict(zip(points.case.unique(), cycle(COLOURS)))
    platforms = sorted(points.platform.unique())
    row = figure.subplots(1, len(platforms), sharex=True, sharey=True, squeeze=False)[0]
    span = np.array([min(points.x.min() / 1.5, 3), max(points.x.max() * 1.5, 40)])
    tracks = []
    for platform, axes in zip(platforms, row, strict=True):
        _roofs(axes, ceilings[platform], span)
        for case, rows in points[points.platform == platform].groupby("case", sort=False):
            ours, reference = rows[~rows.baseline], rows[rows.baseline]
            axes.plot(ours.x, ours.y, "-o", color=colours[case], lw=1, ms=6, mec="w")
            axes.plot(reference.x, reference.y, "*", color=colours[case], ms=13, mec="k", mew=0.5)
            steps = [numbers[each] for each in ours.iteration]
            tracks += [numbering.Track(axes, ours[["x", "y"]].to_numpy(), steps, colours[case])] * bool(steps)
        axes.set_title(plain(platform), fontsize=10)
    top = max(rate for each in ceilings.values() for name, rate in each.items() if name != "memory") / _TERA
    row[0].set(xlim=span, ylim=(min(points.y.min() / 1.3, top / 9), top * 1.25))
    row[0].set_ylabel("10¹² instructions a second")
    legend = [Line2D([], [], color=colour, lw=3, label=plain(case)) for case, colour in colours.items()]
    legend.append(Line2D([], [], color="0.3", marker="*", ms=11, ls="", label=profiles.TORCH))
    for name in points[~points.baseline].iteration.unique():
        legend.append(Line2D([], [], ls="", label=plain(f"{numbers[name]}  {name}")))
    return legend, tracks


def _roofs(axes: Axes, ceilings: dict[str, float], span: np.ndarray) -> None:
    rates = {name: rate / _TERA for name, rate in ceilings.items()}
    memory, issue = rates.pop("memory"), max(rates.values())
    axes.loglog([span[0], issue / memory], [span[0] * memory, issue], color="0.2")
    axes.annotate(f"memory {memory:.2f} TB/s", (issue / memory, 1.03 * issue), ha="center", fontsize=8)
    above = np.inf
    for name, rate in sorted(rates.items(), key=lambda each: -each[1]):
        axes.plot(
            [rate / memory, span[1]], [rate, rate], color="0.2", ls="-" if rate == issue else ":", lw=1.2
        )
        label = f"{'issue and ' * (rate == issue)}{name} pipe {rate:.1f} "
        axes.annotate(
            label, (span[1], rate), ha="right", va="top" if above < 1.1 * rate else "bottom", fontsize=8
        )
        above = rate
    axes.set_xlabel("instructions for each byte needed: further left is less work")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    light_grid(axes)
