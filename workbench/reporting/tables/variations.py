"""This module tabulates the variations that a kernel passed, and those that it refused."""

from collections import Counter
from collections.abc import Iterable, Mapping

import pandas as pd

from workbench.records.format import PASSED
from workbench.reporting.tables import markdown


def total(counts: Iterable[Mapping[str, int]]) -> Counter[str]:
    return sum(map(Counter, counts), Counter())


def worded(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{kind} {count}" for kind, count in counts.items())


def by_case(rows: pd.DataFrame) -> str:
    body = [
        {"Platform": each.platform, "Case": each.case}
        | _counts(each.variations)
        | {"Refused": "; ".join(each.refused)}
        for each in _varied(rows).itertuples()
    ]
    return markdown.table_of(body)


def _varied(rows: pd.DataFrame) -> pd.DataFrame:
    varied = rows.variations.astype(bool) | rows.refused.astype(bool)
    return rows[varied & (rows.status == PASSED) & ~rows.stale]


def _counts(counts: Mapping[str, int]) -> dict[str, object]:
    return {"Variations": sum(counts.values()), "Kinds": worded(counts)}
