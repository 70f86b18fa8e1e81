"""The checker's figures as text for the report."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.reporting.tables import markdown


def ulps(error: float) -> str:
    return "a wrong sign, zero, infinity or NaN" if error == np.inf else f"{error:,.0f} ULP"


def worst(figures: dict[str, Any] | None, dtype: str) -> str:
    """Give the worst error in ULPs, and count the errors that have no such size. Wrong integers have none."""
    if not figures or not (special := figures["special"]):
        return ulps(figures["worst_ulp"]) if figures else ""
    share = f"{special:,} of {figures['inputs']:,}"
    if special == figures["misrounded"] and "float" not in dtype:
        return f"{share} wrong"
    rest = f"{ulps(figures['worst_ulp'])}, and " * bool(figures["worst_ulp"])
    return f"{rest}{share} with {ulps(np.inf)}"


def table(rows: pd.DataFrame) -> str:
    """The checker's figures, where either side made any error."""
    checks = rows[rows.check_only & ~rows.stale]
    body = [
        [each.iteration, each.operator, each.dtype, each.accuracy["candidate"]["inputs"]]
        + [_errors(each.accuracy.get(whose), each.dtype) for whose in ("candidate", "baseline")]
        for each in checks[(checks.ulp > 0) | (checks.torch_ulp > 0)].itertuples()
        if "candidate" in each.accuracy
    ]
    return markdown.table(["Iteration", "Operator", "dtype", "Inputs", "Ours", "torch"], body)


def _errors(figures: dict[str, Any] | None, dtype: str) -> str:
    if not figures or not figures["misrounded"]:
        return "exact" if figures else ""
    misrounded = f", {figures['misrounded']} misrounded" * (figures["misrounded"] > figures["special"])
    return worst(figures, dtype) + misrounded
