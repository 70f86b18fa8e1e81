"""This module holds what all plots share: the figure, colours and marks, scales, titles and legends."""

import io
import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import Locator, MaxNLocator, NullLocator

from workbench.reporting.tables import rivals, selection
from workbench.reporting.tables.markdown import counted

# The colours are Okabe and Ito's palette, which stays distinct with the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
STYLES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))
_MODELS = ("H100", "H200", "A100")
_OTHER_MARKERS = "p>vX<hP*d"
_RIVAL_MARKERS = "Dsv^P*"
_TICKS_IN_A_DECADE = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3))
_LABEL_INCHES = (0.5, 0.22)  # A tick's label needs this width and height.
BY_ITERATION = "By iteration, on the cases that several iterations have"


class Plot(Figure):
    """This figure shows itself in a notebook without pyplot."""

    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def notice(text: str) -> Plot:
    figure = Plot(figsize=(7, 0.8))
    figure.text(0.5, 0.5, text, ha="center", va="center")
    return figure


def coverage(shown: pd.DataFrame, timed: pd.DataFrame) -> str:
    """Say how many of our timed cases a plot shows."""
    count, total = (selection.case_count(selection.current(each)) for each in (shown, timed))
    part = f"{count:,} of" if count < total else "all" if total > 1 else "the"
    return f"{part} {counted(total, 'timed case')}" if total else "published cases only"


def entitle(figure: Plot, text: str) -> None:
    figure.suptitle(plain(textwrap.fill(text, int(12 * figure.get_figwidth()))), fontsize=10, weight="bold")


def platform_looks(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Give each platform a marker and a colour of its own. The usual cards look the same in every plot."""
    looks: dict[str, dict[str, Any]] = {}
    usual = {model: (COLOURS[place], STYLES[place][1]) for place, model in enumerate(_MODELS)}
    others = zip(cycle(COLOURS[len(_MODELS) :]), cycle(_OTHER_MARKERS))
    for platform in selection.platforms(rows):
        model = next((each for each in usual if each in platform and "(" not in platform), None)
        # A model's look is given out once, so that two cards of one model differ.
        colour, marker = usual.pop(model) if model else next(others)
        looks[platform] = {"color": colour, "marker": marker}
    return looks


def rival_looks(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """A rival's marks are hollow, so that none is taken for ours."""
    markers = zip(rivals.ratios(rows), cycle(_RIVAL_MARKERS))
    return {name: {"marker": marker, "mfc": "w", "ms": 4.5} for name, marker in markers}


def fit_legend(
    figure: Figure | SubFigure, handles: Sequence[Artist], most_columns: int, side: str, **style: Any
) -> None:
    """The legend takes fewer columns where long names would run off the figure."""
    style |= {"loc": f"outside {side} center", "frameon": False}
    for columns in range(min(len(handles), most_columns), 0, -1):
        legend = figure.legend(handles=handles, ncols=columns, **style)
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()


def ulp_scale(axes: Axes, top: float) -> None:
    """The upright axis counts single ULPs up to 5, and is logarithmic from there to `top`."""
    axes.set_yscale("symlog", linthresh=5, linscale=max(1, np.log10(top) / 2))
    axes.set_yticks([*range(5), *(10.0**n for n in range(1, 20, 1 + int(np.log10(top)) // 6))])
    axes.yaxis.set_major_formatter("{x:g}")


def with_contract(name: str, rows: pd.DataFrame) -> str:
    """Label these results, and mark those whose errors passed under a looser contract."""
    return plain(name) + " (looser)" * bool((rows.looser & (rows.ulp > 0)).any())


class _RatioTicks(Locator):
    """The ticks are as close as their labels allow, and evenly spaced over a narrow range."""

    def __call__(self) -> Any:
        axis: Any = self.axis
        (low, high), upright = sorted(axis.get_view_interval()), axis.axis_name == "y"
        inches = axis.axes.bbox.size[int(upright)] / axis.figure.dpi
        least_gap = np.log10(high / low) * _LABEL_INCHES[upright] / inches
        first, last = int(np.floor(np.log10(low))), int(np.ceil(np.log10(high)))
        choices: list[Any] = [
            MaxNLocator(n, steps=[1, 2, 5, 10]).tick_values(low, high) for n in (5, 3) if high < 3 * low
        ]
        choices += [np.outer(10.0 ** np.arange(first, last + 1), each).ravel() for each in _TICKS_IN_A_DECADE]
        for ticks in (each[each > 0] for each in choices):
            if np.diff(np.log10(ticks)).min() >= least_gap:
                return ticks
        return [10.0**power for power in range(first, last + 1) if power % np.ceil(least_gap) == 0]


def ratio_scale(axes: Axes, which: Literal["x", "y"]) -> None:
    """Mark 1 on a logarithmic axis, where twice as fast and twice as slow look equally far from it."""
    (axes.axvline if which == "x" else axes.axhline)(1, color="0.3", lw=1)
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_locator(_RatioTicks())
    axis.set_major_formatter("{x:g}x")
    axis.set_minor_locator(NullLocator())
    light_grid(axes, which)


def light_grid(axes: Axes, which: Literal["x", "y", "both"] = "both") -> None:
    axes.grid(axis=which, color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def plain(text: str) -> str:
    return text.replace("$", r"\$")  # matplotlib reads $...$ as mathematics.


def ratio_label(rows: pd.DataFrame) -> str:
    return plain(f"{selection.against(rows)}'s time / ours")
