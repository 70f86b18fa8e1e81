"""This module tabulates the rivals' verdicts and times for the report and the plots."""

import pandas as pd

from workbench.records.format import FAILED, NOT_RUN, PASSED, WRONG
from workbench.reporting.document import speed
from workbench.reporting.tables import markdown, passes
from workbench.reporting.tables.markdown import figure

FIGURES = ["over", "time_us", "peak_mb"]
_WHERE = ["iteration", "platform", "operator", "base_operator", "timed_pass", "case"]
_OVER = "Its time over ours"


def table(rows: pd.DataFrame) -> pd.DataFrame:
    """Make a row for each rival of each result, under that result's index."""
    pairs = [
        (index, {"rival": name, **each}) for index, own in rows.rivals.items() for name, each in own.items()
    ]
    index = [index for index, _ in pairs]
    found = pd.DataFrame([each for _, each in pairs], index, ["rival", "status", "reason", *FIGURES])
    where = {name: rows[name].loc[index].to_numpy() for name in _WHERE}
    return found.astype(dict.fromkeys(FIGURES, float)).assign(**where)


def ratios(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Give torch's time over each correct rival's, by its label, so that it can share an axis with ours."""
    found = table(rows).dropna(subset="over")
    compiled = (rows.ratio / rows.over_compiled).dropna()
    return ({"torch.compile": compiled.reindex(rows.index)} if len(compiled) else {}) | {
        f"rival {name}": (rows.ratio / each.over).reindex(rows.index)
        for name, each in found[found.status == PASSED].groupby("rival", sort=False)
    }


def summary(rows: pd.DataFrame) -> str:
    body = []
    for key, own in table(rows).groupby(["platform", "operator", "rival"], sort=False):
        counts = own.status.value_counts()
        body.append(
            dict(zip(("Platform", "Operator", "Rival"), key, strict=True))
            | {status.capitalize(): counts.get(status, "") for status in (PASSED, WRONG, FAILED, NOT_RUN)}
            | {_OVER: speed.spread(own.over, len(own))}
        )
    return markdown.table_of(body)


def problems(rows: pd.DataFrame) -> list[str]:
    """Say why each rival did not pass, on the first case that shows it."""
    found = table(rows)
    first = found[found.status != PASSED].drop_duplicates(["platform", "base_operator", "rival", "status"])
    return [
        f"{each.rival}: {each.status} on {each.platform}, {each.operator}, {each.case}: {each.reason}"
        for each in first.itertuples()
    ]


def by_case(rows: pd.DataFrame) -> str:
    found = table(passes.in_order(rows)).reset_index(drop=True)
    several = passes.several(found)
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
        for each in found.assign(reason=passes.reasons_once(found, "rival")).itertuples()
    ]
    return markdown.table_of(body)
