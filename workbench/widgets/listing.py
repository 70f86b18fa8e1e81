"""The explorer's tables. The chosen metric comes first, so that no width of window hides it."""

import numpy as np
import pandas as pd

from workbench.records.format import PASSED
from workbench.reporting.plots.metric_plot import METRICS

_WHERE = {"base_operator": "operator", "timed_pass": "pass", "case": "case", "platform": "platform"}
_LAST = ["ratio", "verdict", "time_us", "torch_us", "floor_us", "reason"]


def of_results(rows: pd.DataFrame, metric: str, others: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Make a row for each result, with the last iteration first, and a column for each rival's metric."""
    rows = rows.sort_values("order", ascending=False, kind="stable")
    columns = {metric: METRICS[metric].of(rows)}
    columns |= {f"{name}'s": _or_status(each, metric).reindex(rows.index) for name, each in others.items()}
    if metric == "over best rival":
        columns["best rival"] = rows.best_rival
    contract = rows.looser.map({True: "looser", False: ""})
    columns |= {"status": _status(rows), "contract": contract, "iteration": rows.iteration, **_where(rows)}
    table = pd.DataFrame(columns | {name: rows[name] for name in _LAST})
    empty = [name for name in table if name != metric and not table[name].dropna().ne("").any()]
    return table.drop(columns=empty)


def of_pair(rows: pd.DataFrame, metric: str, pair: list[str]) -> pd.DataFrame:
    """Make a row for each case with both iterations' metric, starting with the cases that both have."""
    rows = rows.assign(value=METRICS[metric].of(rows).mask(rows.stale), shown=_or_status(rows, metric))
    sides = (rows[rows.iteration == name].drop_duplicates([*_WHERE]) for name in pair)
    before, after = (each[[*_WHERE, "value", "shown"]] for each in sides)
    both = before.merge(after, "outer", [*_WHERE], indicator=True)
    both = both.sort_values("_merge", key=lambda found: found != "both", kind="stable")
    columns = {f"{metric}: {pair[0]}": both.shown_x, f"{metric}: {pair[1]}": both.shown_y}
    change = (both.value_y / both.value_x).replace(np.inf, np.nan)
    return pd.DataFrame(columns | {"second / first": change} | _where(both))


def _status(rows: pd.DataFrame) -> pd.Series:
    return rows.status.mask(rows.stale, "stale")


def _or_status(rows: pd.DataFrame, metric: str) -> pd.Series:
    status = _status(rows)
    return METRICS[metric].of(rows).astype(object).where(status == PASSED, status)


def _where(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """An operator or a pass that all rows share would only take up room."""
    return {
        name: rows[column]
        for column, name in _WHERE.items()
        if name in ("case", "platform") or rows[column].nunique() > 1
    }
