"""Selections and sums over the logs' DataFrame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.records.format import FAILED, MEASURED, NOT_RUN, PASSED, PUBLISHED, WRONG
from workbench.records.frame import extra_figures, worst_error
from workbench.reporting.display import Results

SUMMARY_FIGURES = ["minimum", "geometric mean", "total", "worst over floor"]


def current(frame: pd.DataFrame) -> pd.DataFrame:
    """Our own results for today's source: neither stale nor published."""
    return frame[(frame.origin != PUBLISHED) & ~frame.stale]


def latest(frame: pd.DataFrame) -> pd.DataFrame:
    """Each operator's last iteration that has results of our own."""
    ours = frame[frame.origin != PUBLISHED]
    return ours[ours.order == ours.groupby("operator").order.transform("max")]


def missing(frame: pd.DataFrame) -> pd.DataFrame:
    """The cases of the last iterations that one GPU lacks and another has."""
    ours = frame[(frame.origin == MEASURED) & ~frame.platform.str.endswith("(interpreter)")]
    keys, final = ["operator", "case"], latest(frame)
    final = final[final.index.isin(ours.index) & ~final.check_only]
    cases = final.drop_duplicates(keys)[[*keys, "iteration", "group"]]
    wanted = cases.merge(ours[["platform"]].drop_duplicates(), how="cross")
    found = wanted.merge(final[[*keys, "platform"]], how="left", indicator=True)
    return found[found["_merge"] == "left_only"].drop(columns="_merge")


def shared(frame: pd.DataFrame) -> pd.DataFrame:
    """Timed results on the cases that more than one iteration has, so that iterations can be compared."""
    timed = current(frame).dropna(subset="ratio")
    count = timed.groupby(["operator", "case"]).order.transform("nunique")
    return timed[count > 1] if (count > 1).any() else timed


def source(rows: pd.DataFrame) -> str:
    """The current source of all operators, with the helpers that they share shown once."""
    texts = rows.sort_values("stale", kind="stable").drop_duplicates("operator").source
    return "\n\n".join(dict.fromkeys(part for each in texts for part in each.rstrip().split("\n\n\n")))


def geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def summary(frame: pd.DataFrame, by: Sequence[str] = ("platform", "operator")) -> pd.DataFrame:
    """Counts and ratios. `total` is torch's total time over ours. Stale results are only counted."""
    rows = []
    for key, group in frame.groupby(list(by), sort=False):
        fresh = current(group)
        timed = fresh.dropna(subset="ratio")
        counts = [int((fresh.status == status).sum()) for status in (PASSED, WRONG, FAILED, NOT_RUN)]
        figures = [np.nan] * len(SUMMARY_FIGURES)
        if len(timed):
            total = timed.torch_us.sum(min_count=1) / timed.time_us.sum(min_count=1)
            figures = [
                timed.ratio.min(),
                geometric_mean(timed.ratio),
                total,
                (timed.time_us / timed.floor_us).max(),
            ]
        rows.append([*key, *counts, int(group.stale.sum()), len(timed), *figures])
    return pd.DataFrame(
        rows, columns=[*by, PASSED, WRONG, FAILED, NOT_RUN, "stale", "timed", *SUMMARY_FIGURES]
    )


def _shrunk(result: dict[str, Any]) -> str | None:
    """The shape at which the interpreter ran a case that is named for another."""
    shape = "x".join(map(str, result["case"].get("shape", ())))
    on_cpu = result["environment"].get("device") == "CPU"
    return shape if on_cpu and shape and shape not in result["case"]["name"].split() else None


def just_run(results: Sequence[dict[str, Any]], several_operators: bool) -> pd.DataFrame:
    """What a notebook shows after an iteration. Columns with nothing to say are left out."""
    rows = [
        {
            "operator": result["operator"] if several_operators else None,
            "case": result["case"]["name"],
            "checked at": _shrunk(result),
            "status": result["status"],
            "ulp": worst_error(result, "candidate"),
            "torch_ulp": worst_error(result, "baseline") or None,
            "ratio": result.get("ratio"),
            **dict(zip(("low", "high"), result.get("interval", (None, None)), strict=True)),
            "verdict": result.get("verdict"),
            "time_us": result.get("time_us", {}).get("candidate"),
            "torch_us": result.get("time_us", {}).get("baseline"),
            "floor_us": result.get("time_us", {}).get("floor"),
            **extra_figures(result),
            "host_us": result.get("host_us", {}).get("candidate"),
            "host_bound": result.get("host_bound") or None,
            "reason": result.get("reason"),
        }
        for result in results
    ]
    return Results(pd.DataFrame(rows).dropna(axis="columns", how="all"))
