"""The gate's verdict on one case, from a row in which the base's columns end in _before."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from workbench.records.format import FAILED, MISSING, PASSED, WRONG
from workbench.reporting.tables.selection import INTERPRETER

# Between two runs do_bench's overhead moves by up to this, for one contender and not the other.
_DO_BENCH_SHIFT_US = 1.0
_WORK = ("dtype", "shape", "layout", "values")


class Finding(NamedTuple):
    """`caveat` is for the headline, where the case passes though something about it was not compared."""

    verdict: str
    fails: bool = False
    detail: str = ""
    caveat: str = ""


def judge(row: Any, min_ratio: float | None, noise: float) -> Finding:
    had = row.status_before == PASSED and not row.stale_before
    if pd.isna(row.status) or row.stale:
        verdict = "vanished" if pd.isna(row.status) else "stale"
        return Finding(verdict, had, caveat=f"Not compared, since {verdict}")
    if row.status in (WRONG, FAILED):
        known = row.status_before in (WRONG, FAILED) and not row.stale_before
        return Finding(f"{'still ' * known}{row.status}", True, row.reason)
    timeable = not row.check_only and not row.platform.endswith(INTERPRETER)
    needs_ratio = (had and pd.notna(row.ratio_before)) or (timeable and min_ratio is not None)
    if row.status != PASSED:
        fails = had or needs_ratio or row.status == MISSING
        return Finding(row.status, fails, row.reason, "Not compared, since not run")
    contract = _contract(row, had)
    speed = _speed(row, had, min_ratio, noise) if pd.notna(row.ratio) else None
    if not speed and (timeable or needs_ratio):
        speed = Finding("not timed", needs_ratio, row.reason, "Not timed")
    speed = speed or (Finding(PASSED) if had else Finding("new", caveat="New, with nothing to compare"))
    if contract and contract.fails:
        also = f"; also {speed.verdict}" * speed.fails
        return contract._replace(detail=contract.detail + also)
    return speed._replace(caveat="; ".join(filter(None, [contract and contract.caveat, speed.caveat])))


def _speed(row: Any, had: bool, min_ratio: float | None, noise: float) -> Finding:
    if min_ratio is not None and row.ratio < min_ratio:
        return Finding(f"below {min_ratio:g}x", True)
    if not had or pd.isna(row.ratio_before):
        return Finding("new", caveat="New, with no time to compare")
    if row.timer != row.timer_before:
        timers = f"{row.timer or 'none'} here and {row.timer_before or 'none'} in the base"
        return Finding("another timer", True, f"{timers}; time both sides with one")
    if row.against != row.against_before:
        baselines = f"{row.against} here and {row.against_before} in the base"
        return Finding("another baseline", True, f"{baselines}; time both sides against one")
    # Older logs may not name a case's sizes, and then a change of them cannot be told.
    work = [*_WORK, *["sizes"] * bool(row.sizes and row.sizes_before)]
    if changed := [name for name in work if getattr(row, name) != getattr(row, f"{name}_before")]:
        return Finding("another case", True, f"its {' and '.join(changed)} changed under the same name")
    change = _change(row)
    if row.timer == "do_bench":
        noise = max(noise, _DO_BENCH_SHIFT_US / row.time_us_before)
    # The two intervals are independent, so they add as squares. An imported figure has none.
    doubt = noise + np.hypot(
        *np.nan_to_num(np.log([row.high / row.low, row.high_before / row.low_before]) / 2)
    )
    return Finding("slower", True) if change > doubt else Finding("faster" if change < -doubt else "same")


def _change(row: Any) -> float:
    """The logarithm of the slowdown, as far as both our time and the ratio show it.

    A slow machine moves our time and not the ratio, and noise in torch's time only the ratio.
    """
    in_ratio, in_time = np.log(row.ratio_before / row.ratio), np.log(row.time_us / row.time_us_before)
    if np.isnan(in_time):
        return float(in_ratio)
    return float(in_time if row.torch != row.torch_before else np.median([in_ratio, in_time, 0]))


def _contract(row: Any, had: bool) -> Finding | None:
    """A change of contract fails, unless it is plainly tighter. Older records only say `looser`."""
    new, old = _terms(row.contract), _terms(row.contract_before)
    if pd.isna(row.status_before):
        caveat = f"Declares a looser contract, {_worded(new)}"
        return Finding("", caveat=caveat) if row.looser else None
    if new and old:
        change = f"from {_worded(old)} to {_worded(new)}"
        if new == old:
            return None
        if all(_is_as_tight(name, new, old) for name in new | old):
            return Finding("", caveat=f"The contract was tightened {change}")
        return Finding("contract changed", True, change)
    if row.looser and not row.looser_before:
        return Finding("contract changed", True, f"the iteration declares its own, {_worded(new)}")
    if new or old or (had and row.ulp > row.ulp_before):
        return Finding("", caveat=f"The contract is {_worded(new)}, and was {_worded(old)}")
    return None


def _terms(contract: Any) -> dict[str, Any]:
    if isinstance(contract, dict):
        return contract
    return {} if contract is None or contract != contract else {"terms": contract}


def _is_as_tight(name: str, new: dict[str, Any], old: dict[str, Any]) -> bool:
    """A dtype without a limit of its own has the general one."""
    if not name.startswith("ulps"):
        return new.get(name) == old.get(name)
    now, before = (each.get(name, each.get("ulps")) for each in (new, old))
    now, before = (math.inf if each == "inf" else each for each in (now, before))
    if isinstance(now, int | float) and isinstance(before, int | float):
        return now <= before
    return now in (before, 0)


def _worded(terms: dict[str, Any]) -> str:
    words = (f"{name}={format(x, '.10g') if isinstance(x, float) else x}" for name, x in terms.items())
    return ", ".join(words) or "not recorded"
