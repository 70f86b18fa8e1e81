"""An iteration's tuning, profile and assembly as tables for the report."""

import pandas as pd

from workbench.reporting import markdown, profiles, tuning
from workbench.reporting.markdown import figure


def sections(rows: pd.DataFrame) -> list[tuple[str, str]]:
    if rows.operator.nunique() > 1:
        rows = rows.assign(case=rows.operator + ": " + rows.case)
    found = (("Tuning", _tuning(rows)), ("Profile", _profile(rows)), ("Assembly", _assembly(rows)))
    return [(title, table) for title, table in found if table]


def _tuning(rows: pd.DataFrame) -> str:
    body = [
        [
            e.platform,
            e.operator,
            e.dtype,
            e.settings,
            figure(e.gain, 3, "x"),
            f"{e.tried} of {e.space}",
            e.wrong or "",
            e.other or "",
        ]
        for e in tuning.summary(rows).itertuples()
    ]
    return markdown.table(
        [
            "Platform",
            "Operator",
            "dtype",
            "Settings",
            "Fastest's gain",
            "Tried",
            "Wrong",
            "Failed or not run",
        ],
        body,
    )


def _profile(rows: pd.DataFrame) -> str:
    table = profiles.table(rows)
    theirs = {(each.platform, each.case): each.bound for each in table[table.baseline].itertuples()}
    body = [
        [
            each.platform,
            each.case,
            figure(each.occupancy_pct, 0, "%"),
            figure(each.bytes_moved / each.bytes_needed, 2, "x"),
            each.diagnosis,
            theirs.get((each.platform, each.case), ""),
        ]
        for each in table[~table.baseline].itertuples()
    ]
    return markdown.table(
        [
            "Platform",
            "Case",
            "Occupancy",
            "DRAM bytes over needed (the last writes stay in L2)",
            "Diagnosis",
            "torch's bound",
        ],
        body,
    )


def _assembly(rows: pd.DataFrame) -> str:
    shown = ["case", "target", "registers", "spilled bytes", "loads", "instructions an element"]
    body = [[each[name] or "" for name in shown] for each in profiles.assembly(rows).to_dict("records")]
    return markdown.table([name.capitalize() for name in shown], body)
