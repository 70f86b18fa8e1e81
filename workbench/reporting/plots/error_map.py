"""The map of one output's wrong elements, with the programs' tiles and the sequences' boundaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from workbench.records.schema import ErrorMapData
from workbench.reporting.plots.style import COLOURS, Plot, entitle

_MOST_CELLS = (64, 160)
_MOST_EDGES = 600
_RIGHT, _WRONG = "#F2F2F2", COLOURS[5]


@dataclass(frozen=True)
class ErrorMap:
    """The output's last dimension lies along the columns, and all others along the rows."""

    data: ErrorMapData

    @classmethod
    def of(
        cls, output: str, wrong: np.ndarray, programs: np.ndarray | None = None, starts: Sequence[int] = ()
    ) -> "ErrorMap":
        """`programs` has a number for the writer of each element, and `starts` the sequences' offsets."""
        rows, columns = prod(wrong.shape[:-1]), prod(wrong.shape[-1:])
        cells = wrong.reshape(rows, columns)
        for axis, most in enumerate(_MOST_CELLS if wrong.size else ()):
            firsts = np.unique(np.arange(most) * cells.shape[axis] // most)
            cells = np.logical_or.reduceat(cells, firsts, axis)
        scale = (rows if wrong.ndim > 1 else columns) // starts[-1] if starts and starts[-1] else 0
        return cls(
            ErrorMapData(
                output=output,
                shape=list(wrong.shape),
                cells=["".join(".x"[int(each)] for each in row) for row in cells],
                edges=[] if programs is None else _edges(programs.reshape(rows, columns)),
                boundaries=[each * scale for each in starts[1:-1]],
            )
        )

    def plot(self) -> Plot:
        data = self.data
        rows, columns = prod(data.shape[:-1]), prod(data.shape[-1:])
        figure = Plot(figsize=(7, 3.4 if rows > 1 else 1.8), layout="constrained")
        axes, cells = (
            figure.subplots(),
            np.array([[each == "x" for each in row] for row in data.cells], float),
        )
        colours = LinearSegmentedColormap.from_list("errors", [_RIGHT, _WRONG])
        axes.imshow(
            cells, colours, aspect="auto", interpolation="none", vmin=0, vmax=1, extent=(0, columns, rows, 0)
        )
        keys: list[Artist] = [Patch(color=_WRONG, label="wrong"), Patch(color=_RIGHT, label="right")]
        if data.edges:
            axes.add_collection(
                LineCollection([[x[:2], x[2:]] for x in data.edges], colors="#555555", lw=0.4)
            )
            keys.append(Line2D([], [], color="#555555", lw=0.6, label="a program's tile"))
        for each in data.boundaries:
            (axes.axhline if len(data.shape) > 1 else axes.axvline)(each, color=COLOURS[0], lw=1.5)
        if data.boundaries:
            keys.append(Line2D([], [], color=COLOURS[0], label="a sequence's start"))
        axes.set(xlabel="last dimension", ylabel="row" if len(data.shape) < 3 else "the other dimensions")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(8, integer=True))
        axes.yaxis.set_visible(rows > 1)
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
        finding = "Where it is wrong" if cells.any() else "No element is wrong"
        entitle(figure, f"{finding} in {data.output}, of shape {tuple(data.shape)}")
        return figure


def _edges(programs: np.ndarray) -> list[list[int]]:
    """List the lines between elements of different programs, each as x, y, x, y. Too many would hide all."""
    edges = []
    for is_upright, grid in ((False, programs), (True, programs.T)):
        steps = np.diff(np.pad(grid[1:] != grid[:-1], ((0, 0), (1, 1))).astype(np.int8))
        (places, firsts), (_, lasts) = np.nonzero(steps == 1), np.nonzero(steps == -1)
        for place, first, last in zip((places + 1).tolist(), firsts.tolist(), lasts.tolist(), strict=True):
            edges.append([place, first, place, last] if is_upright else [first, place, last, place])
    return edges if len(edges) <= _MOST_EDGES else []
