"""This module numbers the points of a roofline, so that no number covers another or a point."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox

# These lengths are in points.
_FONT, _DIGIT, _MARK, _SAME_PLACE = 8, 5.6, 9, 4
_GAPS = (5, 12, 20, 30)
_SIDES = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1))


class Track(NamedTuple):
    """One case's points, with the numbers of their iterations."""

    axes: Axes
    points: np.ndarray
    numbers: Sequence[int]
    colour: str


def write(tracks: Iterable[Track]) -> None:
    """Put each number in the nearest free place. The figure must be laid out already."""
    taken: dict[Axes, list[Bbox]] = {}
    lines: dict[Axes, list[Path]] = {}
    for track in tracks:
        axes = track.axes
        if axes not in taken:
            marks = [line.get_xydata() for line in axes.lines if line.get_marker() != "None"]
            taken[axes] = [_box(each, _MARK, _MARK) for each in _on_paper(axes, np.vstack(marks))]
            lines[axes] = [Path(_on_paper(axes, np.asarray(line.get_xydata()))) for line in axes.lines]
            for words in axes.texts:
                taken[axes].append(Bbox(words.get_window_extent().get_points() * 72 / axes.figure.dpi))
        places = _on_paper(axes, track.points)
        # Iterations that did not move the point share a label.
        firsts = (np.linalg.norm(places[:, None] - places, axis=2) <= _SAME_PLACE).argmax(1)
        for first in np.unique(firsts):
            text = ",".join(map(str, np.array(track.numbers)[firsts == first]))
            size = np.array([_DIGIT * len(text), _FONT])
            gap, offset = _free_place(places[first], size, taken[axes], lines[axes])
            taken[axes].append(_box(places[first] + offset, *size + 2))
            leader = {
                "arrowstyle": "-",
                "color": track.colour,
                "lw": 0.5,
                "shrinkA": 0,
                "patchA": None,
                "shrinkB": 2,
            }
            axes.annotate(
                text,
                tuple(track.points[first]),
                tuple(offset),
                textcoords="offset points",
                arrowprops=leader if gap > _GAPS[0] else None,
                ha="center",
                va="center_baseline",
                color=track.colour,
                fontsize=_FONT,
                weight="bold",
                path_effects=[withStroke(linewidth=2.5, foreground="w")],
                in_layout=False,
            )


def _free_place(
    point: np.ndarray, size: np.ndarray, taken: Sequence[Bbox], lines: Sequence[Path]
) -> tuple[int, np.ndarray]:
    """Return the gap and the offset. Among equally near places, it takes the one that fewest lines cross."""

    def cost(choice: tuple[int, np.ndarray]) -> tuple[int, int, int]:
        box = _box(point + choice[1], *size)
        return box.count_overlaps(taken), choice[0], sum(x.intersects_bbox(box, filled=False) for x in lines)

    return min(((gap, np.array(side) * (gap + size / 2)) for gap in _GAPS for side in _SIDES), key=cost)


def _on_paper(axes: Axes, points: np.ndarray) -> np.ndarray:
    return np.asarray(axes.transData.transform(points) * 72 / axes.figure.dpi)


def _box(centre: np.ndarray, width: float, height: float) -> Bbox:
    return Bbox.from_bounds(centre[0] - width / 2, centre[1] - height / 2, width, height)
