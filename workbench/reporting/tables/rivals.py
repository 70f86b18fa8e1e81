"""This module tabulates the rivals' verdicts and times for the report, the plots and the explorer."""

import numpy as np
import pandas as pd

from workbench.records.format import PASSED

FIGURES = ["over", "time_us", "peak_mb"]
_WHERE = ["iteration", "platform", "operator", "base_operator", "timed_pass", "case"]


def table(rows: pd.DataFrame) -> pd.DataFrame:
    """Make a row for each rival of each result, under that result's index."""
    pairs = [
        (index, {"rival": name, **each}) for index, own in rows.rivals.items() for name, each in own.items()
    ]
    index = [index for index, _ in pairs]
    found = pd.DataFrame([each for _, each in pairs], index, ["rival", "status", "reason", *FIGURES])
    where = {name: rows[name].loc[index].to_numpy() for name in _WHERE}
    return found.astype(dict.fromkeys(FIGURES, float)).assign(**where)


def as_results(rows: pd.DataFrame, prefix: str = "") -> dict[str, pd.DataFrame]:
    """Restate these results as each rival's own, so that any metric applies. `over` is its time over ours.

    torch.compile comes first, and the other rivals' names start with `prefix`.
    """
    compiled = rows.dropna(subset="over_compiled")
    found = {
        "torch.compile": compiled.assign(
            status=PASSED,
            over=compiled.over_compiled,
            time_us=compiled.time_us * compiled.over_compiled,
            peak_mb=compiled.compiled_peak_mb,
        )
    }
    for name, own in table(rows).groupby("rival", sort=False):
        found[prefix + name] = rows.loc[own.index].assign(**own[["status", *FIGURES]])
    unknown = dict.fromkeys(("over_rival", "host_us", "ulp"), np.nan)
    return {
        name: each.assign(ratio=each.ratio / each.over, gb_per_s=each.gb_per_s / each.over, **unknown)
        for name, each in found.items()
        if len(each)
    }


def ratios(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Give torch's time over each correct rival's, by its label, so that it can share an axis with ours."""
    found = {label: own.ratio[own.status == PASSED] for label, own in as_results(rows, "rival ").items()}
    return {label: each.reindex(rows.index) for label, each in found.items() if each.notna().any()}
