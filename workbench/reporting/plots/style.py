"""This module plots ratios against torch by iteration and by case, and holds the style of all plots."""

import io
import textwrap
import zlib
from itertools import cycle
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, NullLocator

from workbench.records.format import PUBLISHED
from workbench.reporting.tables import passes, rivals, selection
from workbench.reporting.tables.markdown import counted

# The colours are Okabe and Ito's palette, which stays distinct with the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
_STYLES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))
_MODELS = ("H100", "H200", "A100")
_RIVAL_MARKERS = "Dsv^P*"
_TICKS_IN_A_DECADE = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3))
_LABEL_INCHES = (0.5, 0.22)  # A tick's label needs this width and height.
RATIO = "torch's time / ours"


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
    count, total = (
        len(x.drop_duplicates(["base_operator", "case"])) for x in map(selection.current, (shown, timed))
    )
    part = f"{count:,} of" if count < total else "all" if total > 1 else "the"
    return f"{part} {counted(total, 'timed case')}" if total else "published cases only"


def entitle(figure: Plot, text: str) -> None:
    figure.suptitle(plain(textwrap.fill(text, int(12 * figure.get_figwidth()))), fontsize=10, weight="bold")


def platform_look(platform: str) -> dict[str, Any]:
    """A platform looks the same in every plot, whichever other platforms that plot has."""
    place = next((i for i, model in enumerate(_MODELS) if model in platform and "(" not in platform), None)
    if place is not None:
        return {"color": COLOURS[place], "marker": _STYLES[place][1]}
    number = zlib.crc32(platform.encode())
    others = COLOURS[len(_MODELS) :]
    return {"color": others[number % len(others)], "marker": "v<>PXph*"[number // len(others) % 8]}


def rival_looks(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """A rival's marks are hollow, so that none is taken for ours."""
    markers = zip(rivals.ratios(rows), cycle(_RIVAL_MARKERS))
    return {name: {"marker": marker, "mfc": "w", "ms": 4.5} for name, marker in markers}


def rival_lines(
    axes: Axes, x: pd.Series, rows: pd.DataFrame, colour: str, looks: dict[str, dict[str, Any]]
) -> dict[str, Line2D]:
    """Draw a dotted line for each rival of these rows, and return the legend's entries."""
    legend = {}
    for name, ratios in rivals.ratios(rows).items():
        axes.plot(x, ratios, ls=":", lw=1, color=colour, zorder=1.9, **looks[name])
        legend[name] = Line2D([], [], ls=":", color="0.3", **looks[name])
    return legend


def by_iteration(timed: pd.DataFrame) -> Plot:
    """Draw a panel for each platform, a row of panels for each operator, and a line for each case."""
    ours = selection.shared(timed)
    data = pd.concat([ours, timed[timed.origin == PUBLISHED]])
    steps = data.drop_duplicates("order").sort_values("order")
    position = {order: place for place, order in enumerate(steps.order)}
    platforms = list(data.sort_values(["origin", "platform"]).platform.unique())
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
                *(with_contract(x.iteration, data[data.order == x.order]) for x in steps.itertuples()),
                "memory floor",
            ]
            labels += map(plain, others)
            axes.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
            axes.tick_params(labelbottom=True)
            axes.axvline(len(steps) - 0.5, color="0.8", lw=0.8)
            ratio_scale(axes, "y")
        row[0].set_ylabel(plain(f"{operator}:\n{RATIO}"))
    fit_legend(body, legend, 3 + len(platforms), "upper")
    entitle(figure, f"By iteration, on the cases that several iterations have: {coverage(ours, timed)}")
    return figure


def fit_legend(
    figure: Figure | SubFigure, handles: list[Line2D], most_columns: int, side: str, **style: Any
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
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def with_contract(name: str, rows: pd.DataFrame) -> str:
    """Label these results, and mark those whose errors passed under a looser contract."""
    return plain(name) + " (looser)" * bool((rows.looser & (rows.ulp > 0)).any())


def by_case(timed: pd.DataFrame) -> Plot:
    """Draw a panel for each platform, and a bar from 1 to the ratio for each case."""
    timed, others = passes.in_order(timed), rival_looks(timed)
    label = timed.operator + ": " + timed.case
    position = {name: place for place, name in enumerate(label.unique())}
    platforms = list(timed.sort_values(["origin", "platform"]).platform.unique())
    figure = Plot(figsize=(3.5 + 3.8 * len(platforms), 1.8 + 0.17 * len(position)), layout="constrained")
    row = figure.subplots(1, len(platforms), sharex=True, sharey=True, squeeze=False)[0]
    for platform, axes in zip(platforms, row, strict=True):
        panel = timed[timed.platform == platform]
        y = label[panel.index].map(position)
        colour = platform_look(platform)["color"]
        axes.barh(y, panel.ratio - 1, left=1, height=0.6, color=colour, xerr=_errors(panel))
        axes.plot(panel.torch_us / panel.floor_us, y, "|", color="black", mew=1.5, label="memory floor")
        ratios = rivals.ratios(panel)
        for name, look in others.items():
            axes.plot(ratios.get(name, y * np.nan), y, ls="", color="black", label=plain(name), **look)
        axes.use_sticky_edges = False
        axes.set_title(plain(textwrap.fill(platform, 36)), fontsize=10)
        axes.set_xlabel(RATIO)
        ratio_scale(axes, "x")
    row[0].set_yticks(range(len(position)), map(plain, position), fontsize=7.5)
    row[0].set_ylim(len(position), -1)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    entitle(figure, f"{timed.iteration.iloc[0]}: {coverage(timed, timed)}")
    return figure


def _looks(data: pd.DataFrame) -> tuple[Any, list[Line2D]]:
    """Colour shows one attribute and line style another, if the two tell the cases apart."""
    cases = data.drop_duplicates(["operator", "case"])
    varying = [name for name in ("layout", "dtype", "values") if cases[name].nunique() > 1][:2]
    if not varying or cases.duplicated(["operator", *varying]).any():
        varying = ["case"]
    colours = dict(zip(cases[varying[0]].unique(), cycle(COLOURS)))
    styles = dict(zip(cases[varying[1]].unique(), cycle(_STYLES))) if len(varying) > 1 else {}
    # When the colours run out, they start again in another style.
    repeated = list(enumerate(colours))[len(COLOURS) :] if len(varying) == 1 else []
    turns = {name: _STYLES[i // len(COLOURS) % len(_STYLES)] for i, name in repeated}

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
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axis.set_minor_locator(NullLocator())
    light_grid(axes, which)


def light_grid(axes: Axes, which: Literal["x", "y", "both"] = "both") -> None:
    axes.grid(axis=which, color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def plain(text: str) -> str:
    return text.replace("$", r"\$")  # matplotlib reads $...$ as mathematics.
