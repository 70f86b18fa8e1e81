"""This module plots error in ULPs against input."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from workbench.reporting.plots.style import COLOURS, Plot, light_grid, plain, ulp_scale

_LOOKS = {"reference": (COLOURS[1], 34), "ours": (COLOURS[0], 7)}
_CELL = 0.04
_APART = 0.07  # Infinities and NaN stand this share of the axis beyond the finite inputs.


def errors(panels: Mapping[str, pd.DataFrame]) -> Plot:
    """Draw a panel for each title. A frame has `input`, and the ULPs of `ours` and of the `reference`."""
    figure = Plot(figsize=(9, 0.7 + 3.2 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (title, frame) in zip(column, panels.items(), strict=True):
        _panel(axes, frame)
        axes.set_title(plain(title), fontsize=10)
    return figure


def close_up(title: str, frame: pd.DataFrame) -> Plot:
    """Draw every input of a range in order, evenly spaced as floats are not."""
    figure = Plot(figsize=(9, 3.6), layout="constrained")
    axes, drawn = figure.subplots(), [name for name in _LOOKS if name in frame]
    top = max(2.0, frame[drawn].replace(np.inf, 0).max().max())
    for name in drawn:
        colour, size = _LOOKS[name]
        heights = frame[name].replace(np.inf, 1.2 * top).to_numpy()
        axes.plot(heights, "o", color=colour, ms=size**0.5, mew=0, label=name)
    if np.isinf(frame[drawn].to_numpy()).any():
        axes.axhline(1.2 * top, color="0.5", ls=":", label="wrong zero, sign, infinity or NaN")
    ticks = np.unique(np.linspace(0, len(frame) - 1, 6).astype(int))
    axes.set_xticks(ticks, [f"{frame.input.iloc[each]:.8g}" for each in ticks], fontsize=8)
    axes.set(xlabel="first input, in order", ylabel="error, ULP", ylim=(-0.05 * top, 1.3 * top))
    axes.set_title(plain(title), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, fontsize=8, loc="outside lower center", ncols=3)
    return figure


def _spread(x: np.ndarray) -> np.ndarray:
    """Map inputs to an axis on which both 1e-300 and the roots near 2 can be seen.

    Each sign is laid out by exponent, and the region near 1 is stretched.
    """
    exponent = np.log2(np.maximum(abs(x), 2.0**-1074))
    return np.sign(x) * (np.arcsinh(exponent / 2) + np.arcsinh(1100 / 2))


def _panel(axes: Axes, frame: pd.DataFrame) -> None:
    inputs = frame.input.to_numpy()
    finite = inputs[np.isfinite(inputs)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    left, right = _spread(np.array([low, high]))
    gap = _APART * max(right - left, 1)
    others = {
        "-inf": (inputs == -np.inf, left - gap),
        "inf": (inputs == np.inf, right + gap),
        "NaN": (np.isnan(inputs), right + 2 * gap),
    }
    cells = np.round(_spread(np.where(np.isfinite(inputs), inputs, 0)) / _CELL) * _CELL
    for present, place in others.values():
        cells[present] = place
    drawn = [name for name in _LOOKS if name in frame]
    top = max([2.0, *(frame[name][np.isfinite(frame[name])].max() for name in drawn)])
    for name in drawn:
        colour, size = _LOOKS[name]
        # Each cell of the axis shows its worst error, so that a lone bad input cannot hide among others.
        special = np.unique(cells[np.isinf(frame[name])])
        worst = frame[name].replace(np.inf, np.nan).groupby(cells).max()
        axes.scatter(worst.index, worst, size, colour, lw=0, label=name)
        if len(special):
            label = f"{name}: wrong zero, sign, infinity or NaN (off the scale)"
            axes.scatter(special, [top * 2] * len(special), size + 20, colour, marker="x", label=label)
    sizes = np.array([1e-9, 0.1, 1, 10, 1e9])
    if (finite == finite.round()).all():
        sizes = sizes[sizes >= 1]
    ticks = np.array([*-sizes[::-1], 0, *sizes])
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    labels = {f"{each:g}": place for each, place in zip(ticks, _spread(ticks), strict=True)}
    labels |= {name: place for name, (present, place) in others.items() if present.any()}
    axes.set_xticks([*labels.values()], [*labels], fontsize=8)
    ulp_scale(axes, top)
    axes.set(ylim=(-0.4, top * (3 if top > 5 else 2.4)), xlabel="first input", ylabel="error, ULP")
    light_grid(axes)
    if drawn:
        axes.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=4)
