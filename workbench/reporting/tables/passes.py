"""The forward pass, the backward pass and the whole step are shown apart, though they share a verdict."""

import pandas as pd

from workbench.records.format import FORWARD, PASSED

_CASE = ["iteration", "platform", "base_operator", "case"]


def several(rows: pd.DataFrame) -> bool:
    return bool((rows.timed_pass != FORWARD).any())


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Put the rows of each pass together, with the forward pass first."""
    return rows.sort_values("timed_pass", key=lambda names: names.mask(names == FORWARD, ""), kind="stable")


def reasons_once(rows: pd.DataFrame, *keys: str) -> pd.Series:
    """Return the reasons, without those that repeat an earlier pass's. `keys` tell more rows apart."""
    repeated = rows.duplicated([*_CASE, *keys, "status", "reason"]) & (rows.status != PASSED)
    return rows.reason.mask(repeated & (rows.timed_pass != FORWARD), "")
