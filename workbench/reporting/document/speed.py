"""This module sums up for the report how fast a kernel and its rivals are, and finds its slowest cases."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from workbench.records.format import FAILED, NOT_RUN, PASSED, WRONG
from workbench.reporting.document import correctness
from workbench.reporting.tables import markdown, rivals, selection, summaries
from workbench.reporting.tables.markdown import Bold, figure, ratio

LEVEL = ("same", "unclear")
_OVER = "Its time over ours"
_LEAST_CASES, _MOST_CASES = 3, 30
_LOOP_OVER_FLOOR, _LEAST_LOOP_US = 30, 1000
_TITLES = {"platform": "Platform", "timed_pass": "Pass", "operator": "Operator", "group": "Group"}


def timed(rows: pd.DataFrame) -> pd.DataFrame:
    """Select the current ratios. Where torch.compile alone was timed, it is the best rival."""
    rows = selection.timed(rows)
    alone = rows.over_rival.isna() & rows.over_compiled.notna()
    return rows.assign(
        over_rival=rows.over_rival.fillna(rows.over_compiled),
        best_rival=rows.best_rival.mask(alone, "torch.compile"),
    )


def spread(values: pd.Series, cases: int, worst: str = "min") -> str:
    """Give the geometric mean and the worst value, and say so if they cover only some of the cases."""
    if not (count := int(values.count())):
        return ""
    extreme = f", worst {ratio(values.agg(worst))}" * (count > 1)
    return f"{ratio(summaries.geometric_mean(values))}{extreme}" + f" ({count} of {cases})" * (count < cases)


def summary(rows: pd.DataFrame, *by: str) -> str:
    """Sum up the `timed` rows for each platform and pass, and for each value of the columns `by`."""
    keys = ["platform", *by, *["timed_pass"] * (selection.several_passes(rows) and "operator" not in by)]
    body = [
        {_TITLES[name]: value for name, value in zip(keys, key, strict=True)}
        | {
            "Cases": len(own),
            **_over_torch(own[~is_over_a_loop(own)], len(own), over_title(rows)),
            "Over the best rival": spread(own.over_rival, len(own)),
            "Best rival": _winners(own.best_rival),
            "Time over the floor": spread(own.over_floor, len(own), "max"),
        }
        for key, own in rows.groupby(keys, sort=False)
    ]
    return markdown.table_of(body)


def is_over_a_loop(rows: pd.DataFrame) -> pd.Series:
    """Mark the results whose reference is far above the floor, and spends that time on the host."""
    is_slow = (rows.torch_us > _LOOP_OVER_FLOOR * rows.floor_us) & (rows.torch_us > _LEAST_LOOP_US)
    return is_slow & (rows.torch_host_us > rows.torch_us / 2) & (rows.against == "torch")


def over_title(rows: pd.DataFrame) -> str:
    return f"Over {selection.against(rows)}"


def _over_torch(rows: pd.DataFrame, cases: int, title: str) -> dict[str, str]:
    return {
        title: spread(rows.ratio, cases),
        "In total": ratio(summaries.in_total(rows)),
        "Weighted by calls": ratio(summaries.weighted(rows)),
    }


def _winners(names: pd.Series) -> str:
    counts = names[names != ""].value_counts()
    return ", ".join(f"{name}" + f" on {count}" * (len(counts) > 1) for name, count in counts.items())


def slowest(rows: pd.DataFrame, gate: float | None) -> str:
    """List the lowest ratios of the `timed` rows, and the worst against the rivals and the floor."""
    if rows.empty:
        return ""
    # Every case that is clearly slower is named. So are the lowest ratios of all, which may be noise.
    is_behind = (rows.ratio < (gate or 0)) | ((rows.ratio < 1) & ~rows.verdict.isin(LEVEL))
    behind = rows.ratio[is_behind].nsmallest(_MOST_CASES)
    lowest = pd.concat([behind, rows.ratio.nsmallest(_LEAST_CASES)])
    extremes = {
        "worst against a rival": rows.over_rival.dropna().nsmallest(1).index,
        "furthest from the floor": rows.over_floor.dropna().nlargest(1).index,
    }
    chosen = rows.index.isin([*lowest.index, *(index for each in extremes.values() for index in each)])
    several, is_looped = rows.base_operator.nunique() > 1, is_over_a_loop(rows)
    body = [
        {
            "Platform": row.platform,
            "Case": correctness.case_name(row, several),
            over_title(rows): "" if is_looped[row.Index] else marked(row.ratio),
            "Over the best rival": marked(row.over_rival),
            "Time over the floor": ratio(row.over_floor),
            "Ours, µs": figure(row.time_us, 1),
            "GB/s": figure(row.gb_per_s, 0),
            "TFLOP/s": figure(row.tflops, 1),
            "Notes": ", ".join([*_notes(row, gate), *(x for x in extremes if row.Index in extremes[x])]),
        }
        for row in rows[chosen].sort_values("ratio", kind="stable").itertuples()
    ]
    return markdown.table_of(body)


def marked(value: float) -> str:
    """A ratio is bold if it reads as below 1."""
    return Bold(ratio(value)) if round(value, 2) < 1 else ratio(value)


def _notes(row: Any, gate: float | None) -> Iterator[str]:
    if row.ratio < (gate or 0):
        yield "below the gate"
    if row.ratio < 1:
        words = {"same": f"level with {row.against}", "unclear": "perhaps noise"}
        yield words.get(row.verdict, f"slower than {row.against}")
    if row.host_bound:
        yield "host-bound"


def by_rival(rows: pd.DataFrame) -> str:
    body = []
    for key, own in rivals.table(rows).groupby(["platform", "operator", "rival"], sort=False):
        counts = own.status.value_counts()
        body.append(
            dict(zip(("Platform", "Operator", "Rival"), key, strict=True))
            | {status.capitalize(): counts.get(status, "") for status in (PASSED, WRONG, FAILED, NOT_RUN)}
            | {_OVER: spread(own.over, len(own))}
        )
    return markdown.table_of(body)


def rival_problems(rows: pd.DataFrame) -> list[str]:
    """Say why each rival did not pass, on the first case that shows it."""
    found = rivals.table(rows)
    first = found[found.status != PASSED].drop_duplicates(["platform", "base_operator", "rival", "status"])
    return [f"{each.rival}: {correctness.problem(each)}" for each in first.itertuples()]


def rivals_by_case(rows: pd.DataFrame) -> str:
    found = rivals.table(selection.by_pass(rows)).reset_index(drop=True)
    several = selection.several_passes(found)
    body = [
        {
            "Pass": each.timed_pass * several,
            "Case": each.case,
            "Rival": each.rival,
            "Status": each.status,
            _OVER: figure(each.over, unit="x"),
            "Time, µs": figure(each.time_us, 1),
            "Peak, MB": figure(each.peak_mb),
            "Reason": each.reason,
        }
        for each in found.assign(reason=selection.reasons_once(found, "rival")).itertuples()
    ]
    return markdown.table_of(body)
