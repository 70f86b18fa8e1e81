"""This module sums up results: counts by status, ratios, variations, and the table of one run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from workbench.records.format import FAILED, FORWARD, NOT_RUN, PASSED, WRONG
from workbench.records.frame import best_rival, figures, rival_figures
from workbench.records.schema import Result
from workbench.reporting.tables import selection
from workbench.reporting.tables.display import Results

_COUNTS = [PASSED, WRONG, FAILED, NOT_RUN, "stale"]
_FIGURES = ["minimum", "geometric mean", "total", "worst over floor"]
_OPTIONAL = ["weighted", "over the best rival"]
_JUST_RUN = [
    *("operator", "case", "pass", "checked at", "status", "variations", "kinds", "refused"),
    *("ulp", "torch_ulp", "ratio", "low", "high", "verdict"),
    *("time_us", "torch_us", "floor_us", "over_compiled", "best_rival", "over_rival"),
    *("gb_per_s", "tflops", "tensor_share", "peak_mb", "torch_peak_mb", "compiled_peak_mb"),
    *("host_us", "host_bound", "reason", "rivals"),
]


def geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def in_total(timed: pd.DataFrame) -> float:
    """Divide torch's summed time by ours."""
    return float(timed.torch_us.sum(min_count=1) / timed.time_us.sum(min_count=1))


def weighted(timed: pd.DataFrame) -> float:
    """Divide torch's time by ours over a real run, in which each case comes as often as its count."""
    return in_total(timed.assign(torch_us=timed.torch_us * timed.calls, time_us=timed.time_us * timed.calls))


def counts(rows: pd.DataFrame) -> dict[str, int]:
    """Count the current results by status, and the stale ones apart."""
    statuses = selection.current(rows).status
    return {name: int((rows.stale if name == "stale" else statuses == name).sum()) for name in _COUNTS}


def summary(frame: pd.DataFrame, by: Sequence[str] = ("platform", "operator")) -> pd.DataFrame:
    """`total` is torch's total time over ours. Stale results are only counted.

    Where rivals were timed, a last column has the geometric mean of the best one's time over ours.
    Where cases have counts, `weighted` is the total with each case taken that often.
    """
    rows = []
    for key, group in frame.groupby(list(by), sort=False):
        timed = selection.timed(group)
        ratios = [
            timed.ratio.min(),
            geometric_mean(timed.ratio),
            in_total(timed),
            timed.over_floor.max(),
            weighted(timed),
            geometric_mean(timed.over_rival),
        ]
        rows.append([*key, *counts(group).values(), len(timed), *ratios])
    table = pd.DataFrame(rows, columns=[*by, *_COUNTS, "timed", *_FIGURES, *_OPTIONAL])
    return table.drop(columns=[name for name in _OPTIONAL if table[name].isna().all()])


def all_variations(counts: Iterable[Mapping[str, int]]) -> Counter[str]:
    return sum(map(Counter, counts), Counter())


def kinds(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{kind} {count}" for kind, count in counts.items())


def size_words(sizes: Mapping[str, int]) -> str:
    return " ".join(f"{name}={n}" for name, n in sizes.items())


def checked_at(case: str, shape: str, sizes: Mapping[str, int]) -> str:
    """Return the sizes or the shape at which a case ran, unless its name gives them."""
    if words := size_words(sizes):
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
            **figures(result, forward or result),
            "operator": result.operator if several_operators else None,
            "case": result.case.name,
            "pass": result.timed_pass if several_passes else None,
            "checked at": _shrunk(result),
            "variations": sum(result.variations.values()) or None,
            "kinds": kinds(result.variations) or None,
            "refused": len(result.refused) or None,
            "best_rival": best_rival(result) or None,
            "rivals": _rivals(result, forward) or None,
            "status": result.status,
            "torch_ulp": figures(result, result)["torch_ulp"] or None,
            "verdict": result.verdict or None,
            "host_bound": result.host_bound or None,
            "reason": None if forward and forward.reason == result.reason else result.reason or None,
        }
        for result, forward in zip(results, forwards, strict=True)
    ]
    return Results(pd.DataFrame(rows, columns=_JUST_RUN).dropna(axis="columns", how="all"))
