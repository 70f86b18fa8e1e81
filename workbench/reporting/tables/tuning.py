"""The logs' tunings as tables."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import pandas as pd

from workbench.records.format import PASSED, WRONG
from workbench.reporting.tables import selection
from workbench.reporting.tables.display import Results

_KEYS = ["platform", "operator", "dtype"]
_FIGURES = ["settings", "gain", "low", "high", "time_us", "space", "tried", "wrong", "other", "seconds"]


def tuned(frame: pd.DataFrame) -> Iterator[Any]:
    return (row for row in selection.current(frame).itertuples() if row.tuning)


def words(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def summary(frame: pd.DataFrame) -> pd.DataFrame:
    """`gain` is that of the fastest configuration over the function's own settings, on fresh samples."""
    rows = []
    for row in tuned(frame):
        found, counts = row.tuning, Counter(status for _, status, _ in row.tuning["trials"])
        if "fastest" in found:
            settings = words(found["settings"]) or "its own"
        else:
            settings = "not timed" if counts[PASSED] and "seconds" not in found else "none is right"
        gain = [found.get("gain"), *found.get("interval", (None, None)), found.get("time_us")]
        tried = [counts.total(), counts[WRONG], counts.total() - counts[PASSED] - counts[WRONG]]
        size = prod(map(len, found["space"].values()))
        rows.append(
            [row.platform, row.operator, row.dtype, settings, *gain, size, *tried, found.get("seconds")]
        )
    return Results(rows, columns=[*_KEYS, *_FIGURES])


def trials(frame: pd.DataFrame) -> pd.DataFrame:
    """The fastest first. A configuration that is not right has a reason and no time."""
    parts = [
        pd.DataFrame(
            {
                **dict(zip(_KEYS, (row.platform, row.operator, row.dtype), strict=True)),
                **dict(zip(row.tuning["space"], values, strict=True)),
                "status": status,
                "time_us": detail if status == PASSED else None,
                "reason": "" if status == PASSED else detail,
            }
            for values, status, detail in row.tuning["trials"]
        )
        .astype(dict.fromkeys(row.tuning["space"], object))  # or the gaps of another space would make floats
        .astype({"time_us": float})
        .sort_values("time_us", kind="stable")
        for row in tuned(frame)
    ]
    return Results(pd.concat(parts, ignore_index=True)) if parts else Results(columns=[*_KEYS, "status"])
