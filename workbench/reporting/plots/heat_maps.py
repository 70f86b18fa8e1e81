"""A tuning's times over two of its parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch, Rectangle

from workbench.errors import BadInput
from workbench.records.format import PASSED
from workbench.reporting.plots.style import COLOURS, Plot, fit_legend, notice, plain
from workbench.reporting.tables import tuning
from workbench.reporting.tables.markdown import counted

_RINGS = {"fastest in a rematch": ("black", "-"), "marked": (COLOURS[5], "--")}
_TICKS = (1, 1.1, 1.25, 1.5, 2, 3)
_MAP = "cividis_r"


def heat_maps(frame: pd.DataFrame, marks: Mapping[str, Mapping[str, Any]]) -> Plot:
    """A column of panels for each platform. A cell has the best time over any further parameters."""
    rows = [row for row in tuning.tuned(frame) if "fastest" in row.tuning]
    if not rows:
        return notice("No timed tuning in the logs: run this study on a GPU.")
    names = {row.operator for row in rows}
    if not all(isinstance(each, Mapping) for each in marks.values()):
        raise BadInput(
            f"marks maps operators to settings, such as {{{min(names)!r}: {{'block': 512, 'warps': 4}}}}"
        )
    if marks and not any(set(_axes(row.tuning)) <= set(marks.get(row.operator, ())) for row in rows):
        raise BadInput(f"no mark names one of {', '.join(sorted(names))} with both of its axes")
    platforms = sorted({row.platform for row in rows})
    subjects = list(dict.fromkeys((row.iteration, row.operator, row.dtype) for row in rows))
    figure = Plot(figsize=(max(6, 5 * len(platforms)), 1 + 2.2 * len(subjects)), layout="constrained")
    grid = figure.subplots(len(subjects), len(platforms), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for row in rows:
        axes = grid[subjects.index((row.iteration, row.operator, row.dtype)), platforms.index(row.platform)]
        _panel(axes, row.tuning, marks.get(row.operator, {}))
        cases = counted(len(row.tuning["cases"]), "case")
        axes.set_title(plain(f"{row.operator} {row.dtype} ({cases}), {row.platform}: µs"), fontsize=9)
    scale = ScalarMappable(LogNorm(1, _TICKS[-1]), _MAP)
    bar = figure.colorbar(scale, ax=grid, location="top", aspect=60, shrink=0.7, extend="max", pad=0.05)
    bar.set_label("a cold call's time over the panel's best")
    bar.set_ticks(_TICKS, labels=[f"{each:g}x" for each in _TICKS])
    bar.minorticks_off()
    rings = [
        Patch(fill=False, ec=colour, ls=style, lw=2, label=name) for name, (colour, style) in _RINGS.items()
    ]
    fit_legend(figure, rings[: 1 + bool(marks)], 2, "lower")
    return figure


def _axes(found: dict[str, Any]) -> list[str]:
    """Take the first two parameters, preferring those that have several values."""
    return sorted(found["space"], key=lambda name: len(found["space"][name]) < 2)[:2]


def _panel(axes: Axes, found: dict[str, Any], marked: Mapping[str, Any]) -> None:
    x_name, y_name = [*_axes(found), ""][:2]
    xs, ys = found["space"][x_name], found["space"].get(y_name, [""])
    times, faults = np.full((len(ys), len(xs)), np.nan), {}
    for values, status, detail in found["trials"]:
        settings = dict(zip(found["space"], values, strict=True))
        cell = ys.index(settings.get(y_name, "")), xs.index(settings[x_name])
        if status == PASSED:
            times[cell] = np.fmin(times[cell], detail)
        else:
            faults[cell] = status
    relative = times / np.nanmin(times)
    axes.set_axis_on()
    axes.imshow(relative, _MAP, LogNorm(1, _TICKS[-1]), origin="lower", aspect="auto")
    for (y, x), time in np.ndenumerate(times):
        text = faults.get((y, x), "") if np.isnan(time) else f"{time:.{int(time < 1000)}f}"
        axes.text(
            x, y, text, ha="center", va="center", fontsize=7.5, color="w" if relative[y, x] > 1.6 else "k"
        )
    for ringed, (colour, style) in zip((found["fastest"], marked), _RINGS.values(), strict=True):
        if ringed.get(x_name, "") in xs and ringed.get(y_name, "") in ys:
            corner = xs.index(ringed[x_name]) - 0.47, ys.index(ringed.get(y_name, "")) - 0.45
            axes.add_patch(Rectangle(corner, 0.94, 0.9, fill=False, ec=colour, ls=style, lw=2))
    axes.set_xticks(range(len(xs)), [plain(str(each)) for each in xs], fontsize=8)
    axes.set_yticks(range(len(ys)), [plain(str(each)) for each in ys], fontsize=8)
    axes.set(xlabel=plain(x_name), ylabel=plain(y_name))
