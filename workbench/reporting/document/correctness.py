"""This module says for the report whether a kernel is right, how that was checked, and to what tolerance."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.records.format import FAILED, FORWARD, IMPORTED, MEASURED, MISSING, PASSED, WRONG
from workbench.reporting.tables import markdown, selection, summaries
from workbench.reporting.tables.markdown import counted

COLUMNS = ("Error", "Tolerance", "torch's error")
_DECLARED = ("contract", "overwrites", "result_in")


def counts(rows: pd.DataFrame) -> dict[str, int]:
    """Imported timings are counted apart, if there are any, since they passed no check."""
    imported = rows.origin == IMPORTED
    found = summaries.counts(rows[~imported]) | {
        MISSING: int((selection.current(rows).status == MISSING).sum())
    }
    return found | ({IMPORTED: int(imported.sum())} if imported.any() else {})


def count_cells(rows: pd.DataFrame) -> dict[str, object]:
    return {status.capitalize(): count or "" for status, count in counts(rows).items()}


def problem(row: Any) -> str:
    return f"{row.status} on {row.platform}, {row.operator}, {row.case}: {row.reason}"


def first_limits(rows: pd.DataFrame) -> list[str]:
    """Give each operator's first limit, from the first of its cases that has any."""
    found: dict[str, str] = {}
    for row in _checked(rows).itertuples():
        if row.limits:
            found.setdefault(row.base_operator, f"{row.base_operator} is {row.limits[0]}")
    return list(found.values())


def headline(rows: pd.DataFrame, complete: bool) -> str:
    """`complete` is false if the logs have a gap that these rows do not show."""
    found = counts(rows)
    if found[WRONG] or found[FAILED]:
        return "Wrong" if found[WRONG] else "Failed"
    if not len(_checked(rows)):
        return "Not checked"
    return "Passed" if complete and len(_checked(rows)) == len(rows) else "Passed, with gaps"


def by_platform(rows: pd.DataFrame) -> str:
    body = []
    for platform, own in rows.groupby("platform", sort=False):
        body.append({"Platform": platform, **count_cells(own), "Passed on": _tried(own), **_worst_case(own)})
    return markdown.table_of(body)


def _checked(rows: pd.DataFrame) -> pd.DataFrame:
    """An imported timing has the status of a pass, but was never checked."""
    return rows[(rows.origin == MEASURED) & (rows.status == PASSED) & ~rows.stale]


def _tried(rows: pd.DataFrame) -> str:
    if (rows.origin != MEASURED).all():
        return "imported timings, not checked"
    passed = _checked(rows)
    forward = passed[passed.timed_pass == FORWARD]
    hard = sum(each.get("candidate", {}).get("inputs", 0) for each in forward[forward.check_only].accuracy)
    kinds = summaries.all_variations(filter(None, forward.variations))
    dtypes = forward[~forward.check_only].dtype.unique()
    manner = f" in {dtypes[0]}" if len(dtypes) == 1 and dtypes[0] else ""
    if len(forward) < len(passed):
        manner += " with gradients"
    parts = [
        (int((~forward.check_only).sum()), "case", manner),
        (hard, "hard input", ""),
        (kinds.total(), "variation", f" ({summaries.kinds(kinds)})"),
        (sum(map(len, forward.refused)), "other", " refused"),
    ]
    return ", ".join(counted(count, noun) + more for count, noun, more in parts if count)


def _worst_case(rows: pd.DataFrame) -> dict[str, str]:
    """Give the worst error with its case. A wrong kernel gets none, as its right cases would flatter it."""
    passed = _checked(rows)
    if (errors := own_errors(passed).dropna()).empty or counts(rows)[WRONG]:
        return {}
    row = next(passed.loc[[errors.idxmax()]].itertuples())
    where = f", on {case_name(row, rows.base_operator.nunique() > 1)}" * bool(errors.max())
    found = cells(row)
    if not errors.max():
        found["Tolerance"] = found["Tolerance"] if passed.tolerance.nunique() == 1 else "by case"
        found["torch's error"] = ""
    return {"Worst error": found.pop("Error") + where, **found}


def case_name(row: Any, several_operators: bool) -> str:
    which = f" ({row.timed_pass})" * (row.timed_pass != FORWARD)
    return str(f"{row.base_operator}: " * several_operators + row.case + which)


def own_errors(rows: pd.DataFrame) -> pd.Series:
    """Return each result's own errors. The `ulp` column also takes in its dtype's hard inputs."""
    return pd.Series([_error(each.get("candidate")) for each in rows.accuracy], rows.index, float)


def _error(figures: dict[str, Any] | None) -> float | None:
    return None if not figures else float("inf") if figures["special"] else figures["worst_ulp"]


def cells(row: Any) -> dict[str, str]:
    """Give a result's own error, what it was allowed, and torch's error on the same inputs."""
    ours, theirs = (worst(row.accuracy.get(whose), row.dtype) for whose in ("candidate", "baseline"))
    return {"Error": ours, "Tolerance": ours and _tolerance(row), "torch's error": theirs}


def worst_error(rows: pd.DataFrame) -> str:
    """Say nothing if all are exact."""
    if not (errors := own_errors(rows)).max() > 0:
        return ""
    return cells(next(rows.loc[[errors.idxmax()]].itertuples()))["Error"]


def _tolerance(row: Any) -> str:
    """Word a result's tolerance. An older record may lack it, its outputs' names or its contract."""
    if limit := row.tolerance or _declared_limit(row):
        return "by output: " * ("; " in limit and ": " not in limit) + limit
    if not row.accuracy["candidate"]["misrounded"]:
        return "none needed"
    return "as the iteration declares" if row.looser else "the operator's default"


def _declared_limit(row: Any) -> str:
    """A log without the tolerance may still have the contract."""
    terms = row.contract if isinstance(row.contract, dict) else {}
    limit = terms.get(f"ulps {row.dtype}", terms.get("ulps", ""))
    named = {"reference": "from torch's error", "inf": "any value"}
    return named.get(limit, limit) if isinstance(limit, str) else f"{limit:.10g} ULP"


def looser(rows: pd.DataFrame) -> str:
    """Name the declared terms that let more pass than the operator's default would."""
    terms = []
    for row in selection.current(rows)[["contract", "dtype", "looser", "ulp"]].itertuples():
        contract = row.contract if isinstance(row.contract, dict) else {}
        limit = _declared_limit(row)
        if limit == "any value" or (row.looser and limit != "0 ULP" and (limit or row.ulp > 0)):
            terms.append(limit or "more ULPs")
        terms += [f"{name}={contract[name]}" for name in _DECLARED if contract.get(name, []) != []]
        terms += ["only inputs in a domain are judged"] * ("domain" in contract)
    return ", ".join(dict.fromkeys(terms))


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


def on_hard_inputs(rows: pd.DataFrame) -> str:
    """Tabulate the checker's figures, where either side made any error."""
    checks = rows[rows.check_only & ~rows.stale]
    body = [
        [each.iteration, each.operator, each.dtype, each.accuracy["candidate"]["inputs"]]
        + [_misrounded(each.accuracy.get(whose), each.dtype) for whose in ("candidate", "baseline")]
        for each in checks[(checks.ulp > 0) | (checks.torch_ulp > 0)].itertuples()
        if "candidate" in each.accuracy
    ]
    return markdown.table(["Iteration", "Operator", "dtype", "Inputs", "Ours", "torch"], body)


def _misrounded(figures: dict[str, Any] | None, dtype: str) -> str:
    if not figures or not figures["misrounded"]:
        return "exact" if figures else ""
    misrounded = f", {figures['misrounded']} misrounded" * (figures["misrounded"] > figures["special"])
    return worst(figures, dtype) + misrounded
