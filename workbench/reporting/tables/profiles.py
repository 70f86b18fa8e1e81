"""The logs' ncu figures and assembly summaries as tables."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from workbench.reporting.tables import selection
from workbench.reporting.tables.diagnosis import diagnose

TORCH = "torch"
_KEYS = ["iteration", "platform", "operator", "case"]
ASSEMBLY_KEYS = ["iteration", "operator", "case", "target"]
_SUMMED = ("duration_s", "bytes_moved", "spill_bytes", "warp_instructions")
_COLUMNS = """
    bound duration_s over_floor compute_pct memory_pct pipe pipe_pct occupancy_pct registers stalls
    bytes_moved bytes_needed issue_pct dram_pct l2_pct l1_pct possible_occupancy_pct occupancy_limit
    programs waves spill_bytes load_bytes sector_use_pct warp_instructions active_lanes host_s launches
    kernel baseline diagnosis
"""


def table(frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each profiled result, and one for torch on each case."""
    ours, theirs = [], {}
    for row in selection.timed(frame).itertuples():
        where = dict(zip(_KEYS, (row.iteration, row.platform, row.operator, row.case), strict=True))
        if launches := row.profile.get("candidate"):
            ours.append(where | _call(launches, row, row.time_us, row.host_us) | {"baseline": False})
        if launches := row.profile.get("baseline"):
            figures = _call(launches, row, row.torch_us, row.torch_host_us) | {
                "iteration": TORCH,
                "baseline": True,
            }
            theirs[row.platform, row.operator, row.case] = where | figures
    return pd.DataFrame([*theirs.values(), *ours], columns=[*_KEYS, *_COLUMNS.split()]).astype(
        {"baseline": bool}
    )


def _call(launches: Sequence[dict[str, Any]], row: Any, time_us: float, host_us: float) -> dict[str, Any]:
    """Times, bytes and instructions are summed over its launches. The rest is that of the longest."""
    known: list[dict[str, Any]] = [
        {name: math.nan if value is None else value for name, value in each.items()} for each in launches
    ]
    longest = max(known, key=lambda each: each["duration_s"])
    pipes = longest["pipes_pct"]
    pipe = max(pipes, key=pipes.get, default="")
    figures = longest | {
        **{name: sum(each[name] for each in known) for name in _SUMMED},
        "pipe": pipe,
        "pipe_pct": pipes.get(pipe, math.nan),
        "stalls": ", ".join(f"{name} {share:.0f}%" for name, share in longest["stalls_pct"].items()),
        "bytes_needed": sum(row.bytes.values()) or math.nan,
        "over_floor": time_us / row.floor_us,
        "host_s": host_us * 1e-6,
        "launches": len(launches),
    }
    return figures | dict(zip(("bound", "diagnosis"), diagnose(figures), strict=True))


def assembly(frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each kernel. Where several platforms compiled it for one target, a GPU's latest is shown."""
    chosen: dict[tuple[str, ...], Any] = {}
    for row in selection.current(frame).sort_values("order", kind="stable").itertuples():
        if row.assembly:
            where = (row.iteration, row.operator, row.case, row.assembly["target"])
            chosen[where] = max(chosen.get(where, row), row, key=_preference)
    rows = [
        dict(zip(ASSEMBLY_KEYS, where, strict=True)) | _without_guessed_share(each)
        for where, row in chosen.items()
        for each in row.assembly["kernels"]
    ]
    return with_idle_pipes(pd.DataFrame(rows, columns=None if rows else ASSEMBLY_KEYS))


def _without_guessed_share(kernel: dict[str, Any]) -> dict[str, Any]:
    """A log may count a looping kernel's elements a thread, from a grid that was chosen with no GPU."""
    is_looping = "instructions an element" not in kernel
    return {name: each for name, each in kernel.items() if not (is_looping and name == "elements a thread")}


def _preference(row: Any) -> tuple[bool, str]:
    return pd.notna(row.time_us), row.environment.get("date") or ""


def with_idle_pipes(kernels: pd.DataFrame) -> pd.DataFrame:
    """Put 0 for a pipe that a kernel does not use, if its other pipes were counted."""
    pipes = [name for name in kernels if name.endswith(" pipe")]
    is_counted = kernels[pipes].notna().any(axis=1)
    return kernels.assign(**{x: kernels[x].mask(is_counted & kernels[x].isna(), 0) for x in pipes})
