"""This module draws rooflines, which count a kernel's work in one of two ways.

The FLOPs that a case states are drawn under the measured ceiling of the tensor cores. A profile's
instructions are drawn under the pipes' ceilings, since an integer kernel has no FLOPs.
"""

from collections.abc import Callable
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from workbench.reporting.plots import numbering, style
from workbench.reporting.plots.style import Plot, plain
from workbench.reporting.tables import profiles, rivals, selection

_WARP = 32
_TERA = 1e12


def roofline(frame: pd.DataFrame) -> Plot:
    """Draw the profiled results by instructions, under those that have a tensor-core ceiling by FLOPs."""
    flops, instructions = _flop_points(frame), _instruction_points(frame)
    if not (parts := [each for each in (flops, instructions) if len(each)]):
        return style.notice("No profile in the logs: call study.profile on a GPU.")
    columns = max(each.platform.nunique() for each in parts)
    figure = Plot(figsize=(max(8, 6 * columns), 5.8 * len(parts)), layout="constrained")
    halves = figure.add_gridspec(2) if len(parts) > 1 else None
    upper, lower = (figure.add_subfigure(halves[i]) if halves else figure for i in range(2))
    tracks = _draw(upper, flops, _flop_panel) + _draw(lower, instructions, _instruction_panel)
    cases = instructions.drop_duplicates("label").itertuples()
    legend = [Line2D([], [], color=each.colour, lw=3, label=plain(each.label)) for each in cases]
    if any(each.baseline.any() for each in parts):
        legend.append(Line2D([], [], color="0.3", marker="*", ms=11, ls="", label=profiles.TORCH))
    ours = pd.concat(each[~each.baseline] for each in parts)
    for order, name in ours.groupby("order").iteration.first().items():
        legend.append(Line2D([], [], ls="", label=plain(f"{order + 1:.0f}  {name}")))
    style.fit_legend(figure, legend, 2 + 2 * columns, "lower", fontsize=8)
    timed = selection.timed(frame)
    shown = timed.merge(pd.concat(each[["operator", "case"]] for each in parts).drop_duplicates())
    style.entitle(figure, f"Roofline: {style.coverage(shown, timed)}")
    figure.draw_without_rendering()
    numbering.write(tracks)
    return figure


def _flop_points(frame: pd.DataFrame) -> pd.DataFrame:
    """torch does the same work as we do, so its point lies above or below that of our last iteration."""
    rows = selection.timed(frame).dropna(subset=["tensor_share", "gb_per_s"])
    ours = rows.assign(x=1e3 * rows.tflops / rows.gb_per_s, y=rows.tflops, baseline=False)
    last = ours.drop_duplicates(["platform", "operator", "case"], keep="last")
    return _labelled(pd.concat([ours, last.assign(y=last.y / last.ratio, baseline=True)], ignore_index=True))


def _instruction_points(frame: pd.DataFrame) -> pd.DataFrame:
    points = profiles.table(frame).dropna(subset=["warp_instructions", "bytes_needed"])
    instructions = _WARP * points.warp_instructions
    profiled = (row for row in selection.current(frame).itertuples() if row.profile)
    return _labelled(points).assign(
        x=instructions / points.bytes_needed,
        y=instructions / points.duration_s / _TERA,
        order=points.iteration.map(dict(zip(frame.iteration, frame.order, strict=True))),
        ceilings=points.platform.map({row.platform: row.profile["ceilings"] for row in profiled}),
    )


def _labelled(points: pd.DataFrame) -> pd.DataFrame:
    label = selection.with_operator_in_case(points).case
    return points.assign(label=label, colour=label.map(dict(zip(label.unique(), cycle(style.COLOURS)))))


def _draw(
    figure: FigureBase, points: pd.DataFrame, background: Callable[[Axes, pd.DataFrame, str], None]
) -> list[numbering.Track]:
    """Draw a panel for each platform, and for each case a path through the iterations and torch's star.

    A point has its work for each byte as `x`, and its work for each second as `y`. `background` draws one
    platform's roofs. It is given all the points, because the panels share their limits.
    """
    if points.empty:
        return []
    row = figure.subplots(1, points.platform.nunique(), sharex=True, sharey=True, squeeze=False)[0]
    tracks = []
    for (platform, panel), axes in zip(points.groupby("platform"), row, strict=True):
        background(axes, points, platform)
        for (_, colour), case in panel.groupby(["label", "colour"], sort=False):
            ours, reference = case[~case.baseline], case[case.baseline]
            axes.plot(ours.x, ours.y, "-o", color=colour, lw=1, ms=6, mec="w")
            # The star is larger than our point, and would hide it if it lay on top.
            axes.plot(reference.x, reference.y, "*", color=colour, ms=13, mec="k", mew=0.5, zorder=1.9)
            if len(ours):
                numbers = list(ours.order.astype(int) + 1)
                tracks.append(numbering.Track(axes, ours[["x", "y"]].to_numpy(), numbers, colour))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=12))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        axes.set_title(plain(platform), fontsize=10)
        axes.label_outer()
        style.light_grid(axes)
    return tracks


def _flop_panel(axes: Axes, points: pd.DataFrame, platform: str) -> None:
    """Draw the roofs and the rivals, with a legend that gives the last iteration's share of the ceiling."""
    roofs = {name: _flop_roofs(own) for name, own in points.groupby("platform")}
    ridges = [ceiling / memory for memory, ceilings in roofs.values() for ceiling in ceilings]
    low, high = min(*points.x, *ridges) / 2, 6 * max(*points.x, *ridges)
    memory, ceilings = roofs[platform]
    for ceiling in ceilings:
        x = np.array([low, ceiling / memory, high])
        axes.loglog(x, np.minimum(x * memory, ceiling), color="0.2", lw=1.2)
        label = f"tensor cores {ceiling:.4g} TFLOP/s "
        axes.annotate(label, (high, ceiling), ha="right", va="bottom", fontsize=8)
    axes.annotate(f"    memory floor {memory:.3g} TB/s", (low, low * memory), va="top", fontsize=8)
    axes.set(xlim=(low, high), xlabel="FLOPs for each byte needed", ylabel="TFLOP/s")
    axes.margins(y=0.1)
    looks, stars = style.rival_looks(points), points[points.baseline & (points.platform == platform)]
    legend = []
    for star in stars.itertuples():
        label = plain(f"{star.tensor_share:.1%} of the ceiling: {star.label}")
        legend.append(Line2D([], [], color=star.colour, marker="o", lw=1, ms=6, mec="w", label=label))
        for name, ratios in rivals.ratios(stars.loc[[star.Index]]).items():
            axes.plot(star.x, star.y * ratios.iloc[0], color=star.colour, zorder=2.1, **looks[name])
    legend += [Line2D([], [], ls="", color="0.3", label=plain(name), **look) for name, look in looks.items()]
    axes.legend(
        handles=legend, loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False, fontsize=8
    )


def _flop_roofs(rows: pd.DataFrame) -> tuple[float, list[float]]:
    """Return the best rate of the memory floors in TB/s, and each dtype's ceiling in TFLOP/s."""
    # Each run measures its ceiling again, so those within a tenth of a higher one are drawn as that one.
    ceilings: list[float] = []
    for ceiling in sorted(rows.tflops / rows.tensor_share, reverse=True):
        if not ceilings or ceiling < 0.9 * ceilings[-1]:
            ceilings.append(ceiling)
    return (rows.gb_per_s * rows.time_us / rows.memory_floor_us).max() / 1e3, ceilings


def _instruction_panel(axes: Axes, points: pd.DataFrame, platform: str) -> None:
    """Draw the roof of instruction issue, and a dotted one for each slower pipe."""
    low, high = min(points.x.min() / 1.5, 3), max(points.x.max() * 1.5, 40)
    ceilings = points[points.platform == platform].ceilings.iloc[0]
    rates = {name: rate / _TERA for name, rate in ceilings.items()}
    memory, issue = rates.pop("memory"), max(rates.values())
    axes.loglog([low, issue / memory], [low * memory, issue], color="0.2")
    axes.annotate(f"memory {memory:.2f} TB/s", (issue / memory, 1.03 * issue), ha="center", fontsize=8)
    above = np.inf
    for name, rate in sorted(rates.items(), key=lambda each: -each[1]):
        axes.plot([rate / memory, high], [rate, rate], color="0.2", ls="-" if rate == issue else ":", lw=1.2)
        label = f"issue and {name}" if rate == issue else name
        side = "top" if above < 1.1 * rate else "bottom"
        axes.annotate(f"{label} pipe {rate:.1f} ", (high, rate), ha="right", va=side, fontsize=8)
        above = rate
    top = max(rate for each in points.ceilings for name, rate in each.items() if name != "memory") / _TERA
    axes.set(xlim=(low, high), ylim=(min(points.y.min() / 1.3, top / 9), top * 1.25))
    axes.set_xlabel("instructions for each byte needed: further left is less work")
    axes.set_ylabel("10¹² instructions a second")
