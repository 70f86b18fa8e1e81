"""This module tabulates an iteration's variations, tuning, profile and assembly for the report."""

import re

import pandas as pd

from workbench.records.format import PASSED
from workbench.reporting.tables import markdown, profiles, selection, summaries, tuning
from workbench.reporting.tables.markdown import figure

_ASSEMBLY = {
    "case": "Case",
    "kernel": "Kernel",
    "target": "Target",
    "registers": "Registers",
    "spilled bytes": "Spilled bytes",
    "loads": "Loads in the code",
    "tensor instructions": "Tensor instructions in the code",
    "length of the code": "Instructions in the code",
    "instructions an element": "Instructions in the code for each element (a loop counts once)",
}
_TRAFFIC = "DRAM bytes over needed (the last writes stay in L2)"


def sections(rows: pd.DataFrame) -> list[tuple[str, str]]:
    rows = selection.with_operator_in_case(rows)
    found = (
        ("Variations", _variations(rows)),
        ("Tuning", _tuning(rows)),
        ("Profile", _profile(rows)),
        ("Assembly", _assembly(rows)),
    )
    return [(title, table) for title, table in found if table]


def _variations(rows: pd.DataFrame) -> str:
    body = [
        {
            "Platform": each.platform,
            "Case": each.case,
            "Variations": sum(each.variations.values()),
            "Kinds": summaries.kinds(each.variations),
            "Refused": "; ".join(each.refused),
        }
        for each in rows[(rows.status == PASSED) & ~rows.stale].itertuples()
        if each.variations or each.refused
    ]
    return markdown.table_of(body)


def _tuning(rows: pd.DataFrame) -> str:
    body = [
        {
            "Platform": each.platform,
            "Operator": each.operator,
            "dtype": each.dtype,
            "Settings": each.settings,
            "Fastest's gain": figure(each.gain, 3, "x"),
            "Tried": f"{each.tried} of {each.space}",
            "Wrong": each.wrong or "",
            "Failed or not run": each.other or "",
        }
        for each in tuning.summary(rows).itertuples()
    ]
    return markdown.table_of(body)


def _profile(rows: pd.DataFrame) -> str:
    table = profiles.table(rows)
    said: set[str] = set()
    reference_bounds = {(each.platform, each.case): each.bound for each in table[table.baseline].itertuples()}
    body = [
        {
            "Platform": each.platform,
            "Case": each.case,
            "Occupancy": figure(each.occupancy_pct, 0, "%"),
            "Instructions executed, by warp": f"{each.warp_instructions:,.0f}"
            if each.warp_instructions > 0
            else "",
            _TRAFFIC: figure(each.bytes_moved / each.bytes_needed, 2, "x"),
            "Diagnosis": _advice_once(each.diagnosis, said),
            "torch's bound": reference_bounds.get((each.platform, each.case), ""),
        }
        for each in table[~table.baseline].itertuples()
    ]
    return markdown.table_of(body)


def _advice_once(diagnosis: str, said: set[str]) -> str:
    """Keep the finding, and of the sentences after it those that an earlier row does not have."""
    finding, *advice = re.split(r"(?<=\.) ", diagnosis)
    new = [each for each in advice if each not in said or each.startswith("On the GPU")]
    said.update(advice)
    return " ".join([finding, *new])


def _assembly(rows: pd.DataFrame) -> str:
    kernels = profiles.assembly(rows).convert_dtypes().to_dict("records")
    return markdown.table_of(
        [{title: each.get(name) or "" for name, title in _ASSEMBLY.items()} for each in kernels]
    )
