"""This module plots error in ULPs against input."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from workbench.reporting.plots.style import COLOURS, Plot, light_grid, plain, ulp_scale

_LOOKS = {"reference": (COLOURS[1], 34), "ours": (COLOURS[0], 7)}
_CELL = 0.04
_WRONG = "a wrong integer, zero, sign, infinity or NaN"
_EVENLY = 1 << 16  # Integers that span no more than this get an even axis.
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
        axes.axhline(1.2 * top, color="0.5", ls=":", label=_WRONG)
        _name_the_top(axes, top, 1.2 * top)
    ticks = np.unique(np.linspace(0, len(frame) - 1, 6).astype(int))
    axes.set_xticks(ticks, [_spelt(frame.input.iloc[each]) for each in ticks], fontsize=8)
    axes.set(xlabel="first input, in order", ylabel="error, ULP", ylim=(-0.05 * top, 1.3 * top))
    axes.set_title(plain(title), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, fontsize=8, loc="outside lower center", ncols=3)
    return figure


def _spelt(x: np.number) -> str:
    return str(x) if isinstance(x, np.integer) else f"{x:.8g}"


def _name_the_top(axes: Axes, top: float, height: float) -> None:
    """Errors that are no number of ULPs stand above the scale, and must not be read off it."""
    ticks = [each for each in axes.get_yticks() if 0 <= each <= top and each == round(each)]
    axes.set_yticks([*ticks, height], [*(f"{each:g}" for each in ticks), "wrong"])


def _axis(inputs: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """Return the function that places inputs along the axis, and the inputs that may get a tick."""
    if inputs.dtype.kind == "f":
        sizes = np.array([1e-9, 0.1, 1, 10, 1e9])
        return _spread, np.array([*-sizes[::-1], 0, *sizes])
    low, high = float(inputs.min()), float(inputs.max())
    if high - low <= _EVENLY:
        ticks = np.array(MaxNLocator(integer=True).tick_values(low, high))
        return lambda x: 16 * (x - low) / max(high - low, 1), ticks
    sizes = 1000.0 ** np.arange(1, 7)
    return lambda x: np.arcsinh(x) / 4, np.array([*-sizes[::-1], 0, *sizes])


def _spread(x: np.ndarray) -> np.ndarray:
    """Map inputs to an axis on which both 1e-300 and the roots near 2 can be seen.

    Each sign is laid out by exponent, and the region near 1 is stretched.
    """
    exponent = np.log2(np.maximum(abs(x), 2.0**-1074))
    return np.sign(x) * (np.arcsinh(exponent / 2) + np.arcsinh(1100 / 2))


def _panel(axes: Axes, frame: pd.DataFrame) -> None:
    place_of, ticks = _axis(frame.input.to_numpy())
    inputs = frame.input.to_numpy(float)
    finite = inputs[np.isfinite(inputs)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    left, right = place_of(np.array([low, high]))
    gap = _APART * max(right - left, 1)
    others = {
        "-inf": (inputs == -np.inf, left - gap),
        "inf": (inputs == np.inf, right + gap),
        "NaN": (np.isnan(inputs), right + 2 * gap),
    }
    cells = np.round(place_of(np.where(np.isfinite(inputs), inputs, 0)) / _CELL) * _CELL
    for present, place in others.values():
        cells[present] = place
    drawn = [name for name in _LOOKS if name in frame]
    top = max([2.0, *(frame[name][np.isfinite(frame[name])].max() for name in drawn)])
    # On a logarithmic scale, the room above the top must grow with the scale's length.
    above, limit = (top**1.15 * 2, top**1.25 * 2.5) if top > 5 else (top + 1, top + 1.5)
    for name in drawn:
        colour, size = _LOOKS[name]
        # Each cell of the axis shows its worst error, so that a lone bad input cannot hide among others.
        special = np.unique(cells[np.isinf(frame[name])])
        worst = frame[name].replace(np.inf, np.nan).groupby(cells).max()
        axes.scatter(worst.index, worst, size, colour, lw=0, label=name)
        if len(special):
            heights, label = [above] * len(special), f"{name}: {_WRONG}"
            axes.scatter(special, heights, size + 20, colour, marker="x", label=label)
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    labels = {f"{each:g}": place for each, place in zip(ticks, place_of(ticks), strict=True)}
    labels |= {name: place for name, (present, place) in others.items() if present.any()}
    axes.set_xticks([*labels.values()], [*labels], fontsize=8)
    ulp_scale(axes, top)
    if np.isinf(frame[drawn].to_numpy()).any():
        _name_the_top(axes, top, above)
    axes.set(ylim=(-0.4, limit), xlabel="first input", ylabel="error, ULP")
    light_grid(axes)
    if drawn:
        axes.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=4)
