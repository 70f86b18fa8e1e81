"""This roofline counts the FLOPs that a case states, under the measured ceiling of the tensor cores."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from workbench.reporting.plots import numbering
from workbench.reporting.plots.style import COLOURS, light_grid, plain, rival_looks
from workbench.reporting.tables import rivals, selection


def points(frame: pd.DataFrame) -> pd.DataFrame:
    """Select the results that have a share of the ceiling, with their FLOPs for each byte as `x`."""
    rows = selection.current(frame).dropna(subset=["tensor_share", "gb_per_s", "ratio"])
    return rows.assign(
        x=1e3 * rows.tflops / rows.gb_per_s,
        ceiling=rows.tflops / rows.tensor_share,
        memory=rows.gb_per_s * rows.time_us / rows.floor_us / 1e3,
    )


def draw(figure: FigureBase, rows: pd.DataFrame) -> list[numbering.Track]:
    """Draw a panel for each platform, and for each case the numbered iterations with the last one's share."""
    if rows.base_operator.nunique() > 1:
        rows = rows.assign(case=rows.operator + ": " + rows.case)
    colours, looks = dict(zip(rows.case.unique(), cycle(COLOURS))), rival_looks(rows)
    row = figure.subplots(1, rows.platform.nunique(), sharey=True, squeeze=False)[0]
    tracks = []
    for (platform, panel), axes in zip(rows.groupby("platform"), row, strict=True):
        _roofs(axes, panel)
        for case, path in panel.groupby("case", sort=False):
            last, colour = path.iloc[-1], colours[case]
            label = plain(f"{last.tensor_share:.1%} of the ceiling: {case}")
            axes.plot(path.x, path.tflops, "-o", color=colour, lw=1, ms=6, mec="w", label=label)
            tracks.append(numbering.Track(axes, path[["x", "tflops"]].to_numpy(), [*path.order + 1], colour))
            torch_tflops = last.tflops / last.ratio
            axes.plot(last.x, torch_tflops, "*", color=colour, ms=13, mec="k", mew=0.5, zorder=1.9)
            for name, ratios in rivals.ratios(path[-1:]).items():
                axes.plot(last.x, torch_tflops * ratios.iloc[0], color=colour, **looks[name])
        axes.plot([], [], "*", color="0.3", ms=11, label="torch")
        for name, look in looks.items():
            axes.plot([], [], ls="", color="0.3", label=plain(name), **look)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False, fontsize=8)
        axes.set_title(plain(platform), fontsize=10)
    row[0].set_ylabel("TFLOP/s")
    return tracks


def _roofs(axes: Axes, panel: pd.DataFrame) -> None:
    """The slope is the best rate of the memory floors. Each dtype has a ceiling of its own."""
    memory = panel.memory.max()
    # Each run measures its ceiling again, so those within a tenth of a higher one are drawn as that one.
    ceilings: list[float] = []
    for ceiling in sorted(panel.ceiling, reverse=True):
        if not ceilings or ceiling < 0.9 * ceilings[-1]:
            ceilings.append(ceiling)
    low, high = min(panel.x.min(), ceilings[-1] / memory) / 2, 6 * max(panel.x.max(), ceilings[0] / memory)
    for ceiling in ceilings:
        x = np.array([low, ceiling / memory, high])
        axes.loglog(x, np.minimum(x * memory, ceiling), color="0.2", lw=1.2)
        axes.annotate(
            f"tensor cores {ceiling:.4g} TFLOP/s ", (high, ceiling), ha="right", va="bottom", fontsize=8
        )
    axes.annotate(f"    memory floor {memory:.3g} TB/s", (low, low * memory), va="top", fontsize=8)
    axes.set(xlim=(low, high), xlabel="FLOPs for each byte needed")
    axes.margins(y=0.1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=12))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    light_grid(axes)
