"""The checker's figures as text for the report."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.reporting import markdown


def ulps(error: float) -> str:
    return "special values wrong" if error == np.inf else f"{error:,.0f} ULP"


def table(rows: pd.DataFrame) -> str:
    """The checker's figures, where either side made any error."""
    checks = rows[rows.check_only & ~rows.stale]
    body = [
        [each.iteration, each.operator, each.dtype, each.accuracy["candidate"]["inputs"]]
        + [_errors(each.accuracy.get(whose)) for whose in ("candidate", "baseline")]
        for each in checks[(checks.ulp > 0) | (checks.torch_ulp > 0)].itertuples()
        if "candidate" in each.accuracy
    ]
    return markdown.table(["Iteration", "Operator", "dtype", "Inputs", "Ours", "torch"], body)


def _errors(figures: dict[str, Any] | None) -> str:
    if not figures or not figures["misrounded"]:
        return "exact" if figures else ""
    special = f", {figures['special']} special values wrong" * bool(figures["special"])
    return f"{ulps(figures['worst_ulp'])}, {figures['misrounded']} misrounded{special}"
