"""This module selects and sums rows of the logs' DataFrame."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from workbench.records.format import FAILED, FORWARD, MEASURED, NOT_RUN, PASSED, PUBLISHED, WRONG
from workbench.records.frame import best_rival, figures, latest, rival_figures
from workbench.records.schema import Result
from workbench.reporting.tables.display import Results
from workbench.reporting.tables.variations import worded

COUNTS = [PASSED, WRONG, FAILED, NOT_RUN, "stale"]
SUMMARY_FIGURES = ["minimum", "geometric mean", "total", "worst over floor"]
OVER_RIVAL = "over the best rival"
_JUST_RUN = [
    *("operator", "case", "pass", "checked at", "status", "variations", "kinds", "refused"),
    *("ulp", "torch_ulp", "ratio", "low", "high", "verdict"),
    *("time_us", "torch_us", "floor_us", "over_compiled", "best_rival", "over_rival"),
    *("gb_per_s", "tflops", "tensor_share", "peak_mb", "torch_peak_mb", "compiled_peak_mb"),
    *("host_us", "host_bound", "reason", "rivals"),
]
# An operator is named after its reference function, whose name often only says that it is the reference.
_SAYS_NOTHING = re.compile(
    r"(.*_)?(ref|reference|baseline|torch|pytorch|eager)(_.*)?|f|fn|func|function|forward"
)


def named(frame: pd.DataFrame, study: str) -> pd.DataFrame:
    """Show a study's only operator under the study's name, if its own would read as torch or say nothing."""
    names = frame.base_operator.unique()
    if len(names) != 1 or not _SAYS_NOTHING.fullmatch(names[0].lower()):
        return frame
    return frame.assign(base_operator=study, operator=study + frame.operator.str.removeprefix(names[0]))


def current(frame: pd.DataFrame) -> pd.DataFrame:
    """Select our results for today's source, which are neither stale nor published."""
    return frame[(frame.origin != PUBLISHED) & ~frame.stale]


def missing(frame: pd.DataFrame) -> pd.DataFrame:
    """List the cases of the last iterations that one GPU lacks and another has."""
    ours = frame[(frame.origin == MEASURED) & ~frame.platform.str.endswith("(interpreter)")]
    keys, final = ["operator", "case"], latest(frame)
    final = final[final.index.isin(ours.index) & ~final.check_only]
    cases = final.drop_duplicates(keys)[[*keys, "iteration", "group", "base_operator", "timed_pass"]]
    wanted = cases.merge(ours[["platform"]].drop_duplicates(), how="cross")
    found = wanted.merge(final[[*keys, "platform"]], how="left", indicator=True)
    return found[found["_merge"] == "left_only"].drop(columns="_merge")


def shared(frame: pd.DataFrame) -> pd.DataFrame:
    """Select the timed results on the cases that several iterations have, which can be compared."""
    timed = current(frame).dropna(subset="ratio")
    count = timed.groupby(["operator", "case"]).order.transform("nunique")
    return timed[count > 1] if (count > 1).any() else timed


def source(rows: pd.DataFrame) -> str:
    """Join the current source of all operators, with the helpers that they share shown once."""
    texts = rows.sort_values("stale", kind="stable").drop_duplicates("base_operator").source
    return "\n\n".join(dict.fromkeys(part for each in texts for part in each.rstrip().split("\n\n\n")))


def geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def counts(rows: pd.DataFrame) -> dict[str, int]:
    """Count the current results by status, and the stale ones apart."""
    statuses = current(rows).status
    return {name: int((rows.stale if name == "stale" else statuses == name).sum()) for name in COUNTS}


def summary(frame: pd.DataFrame, by: Sequence[str] = ("platform", "operator")) -> pd.DataFrame:
    """`total` is torch's total time over ours. Stale results are only counted.

    Where rivals were timed, a last column has the geometric mean of the best one's time over ours.
    """
    rows = []
    for key, group in frame.groupby(list(by), sort=False):
        timed = current(group).dropna(subset="ratio")
        total = timed.torch_us.sum(min_count=1) / timed.time_us.sum(min_count=1)
        ratios = [
            timed.ratio.min(),
            geometric_mean(timed.ratio),
            total,
            (timed.time_us / timed.floor_us).max(),
            geometric_mean(timed.over_rival),
        ]
        rows.append([*key, *counts(group).values(), len(timed), *ratios])
    table = pd.DataFrame(rows, columns=[*by, *COUNTS, "timed", *SUMMARY_FIGURES, OVER_RIVAL])
    return table if table[OVER_RIVAL].notna().any() else table.drop(columns=OVER_RIVAL)


def checked_at(case: str, shape: str, sizes: Mapping[str, int]) -> str:
    """Return the sizes or the shape at which a case ran, unless its name gives them."""
    if words := " ".join(f"{name}={n}" for name, n in sizes.items()):
        return words * (words != case)
    return shape * (shape not in case.split())


def _shrunk(result: Result) -> str | None:
    ran = checked_at(result.case.name, "x".join(map(str, result.case.shape)), result.case.sizes)
    return ran if ran and result.environment.device == "CPU" else None


def _rivals(result: Result, forward: Result | None) -> str:
    """A reason that the forward pass has given is not repeated."""
    parts = []
    for name, rival in result.rivals.items():
        said = forward and name in forward.rivals and forward.rivals[name].reason == rival.reason
        found = rival_figures(result, name)
        units = {"time_us": "{:.1f} µs", "peak_mb": "{:.2f} MB"}
        words = [rival.status, *(x.format(found[key]) for key, x in units.items() if found[key] is not None)]
        parts.append(f"{name}: {', '.join(words)}" + f" ({rival.reason})" * bool(rival.reason and not said))
    return "; ".join(parts)


def just_run(results: Sequence[Result], several_operators: bool) -> pd.DataFrame:
    """Make the table that a notebook shows after an iteration, without the columns that say nothing."""
    several_passes = any(each.timed_pass != FORWARD for each in results)
    first = {(x.operator, x.case.name): x for x in results if x.timed_pass == FORWARD}
    forwards = [None if x.timed_pass == FORWARD else first.get((x.operator, x.case.name)) for x in results]
    rows = [
        {
            **figures(result),
            "operator": result.operator if several_operators else None,
            "case": result.case.name,
            "pass": result.timed_pass if several_passes else None,
            "checked at": _shrunk(result),
            "variations": sum(result.variations.values()) or None,
            "kinds": worded(result.variations) or None,
            "refused": len(result.refused) or None,
            "best_rival": best_rival(result) or None,
            "rivals": _rivals(result, forward) or None,
            "status": result.status,
            "torch_ulp": figures(result)["torch_ulp"] or None,
            "verdict": result.verdict or None,
            "host_bound": result.host_bound or None,
            "reason": None if forward and forward.reason == result.reason else result.reason or None,
        }
        for result, forward in zip(results, forwards, strict=True)
    ]
    return Results(pd.DataFrame(rows, columns=_JUST_RUN).dropna(axis="columns", how="all"))
